/* A library that is built twice, with other code and names at the same offsets. */

#include "tests/lab/programs/exact.h"

unsigned plugin_run(unsigned x);

EXACT static unsigned STEP(unsigned x)
{
    for (unsigned i = 0; i < 8 + x % 4; i++)
        x = VARIANT ? (x & 2 ? x * 7 + 1 : x >> 1) : (x ^ x << 5) + i;
    return x;
}

unsigned plugin_run(unsigned x)
{
    for (int i = 0; i < 50 + 25 * VARIANT; i++)
        x = STEP(x + i);
    return x;
}
