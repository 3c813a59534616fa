#include "tests/lab/programs/exact.h"

EXACT static unsigned exact_library_helper(unsigned x)
{
    return x % 3 ? x * 9 : x + 2;
}

EXACT unsigned exact_library(unsigned x)
{
    for (int i = 0; i < 3; i++)
        x += exact_library_helper(x);
    return x;
}
