#include "tests/lab/programs/sampled.h"

void sampled_spin(unsigned long count)
{
    for (unsigned long i = 0; i < count; i++)
        __asm__ volatile("");
}
