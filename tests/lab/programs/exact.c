/* exact ROUNDS [stay]: a deterministic program. Each round makes the calls that test_exact.py
 * expects. With "stay" it then closes its output and sleeps, so that the agent can describe it. */

#include "tests/lab/programs/exact.h"

#include <stdlib.h>
#include <unistd.h>

EXACT static unsigned exact_leaf(unsigned x)
{
    return x * 2654435761u + 1;
}

EXACT static unsigned exact_loop(unsigned x)
{
    for (unsigned i = 0; i < 20 + x % 16; i++)
        x = x & 1 ? x ^ x >> 3 : x * 3 + i;
    return x;
}

EXACT static unsigned exact_recurse(unsigned depth, unsigned x)
{
    return depth ? exact_recurse(depth - 1, x + 1) ^ exact_recurse(depth - 1, x * 5) : x;
}

EXACT static unsigned exact_switch(unsigned x)
{
    switch (x >> 8 & 7) {
    case 0:
        return x + 11;
    case 1:
        return x * 7;
    case 2:
        return x ^ 0x5555;
    case 3:
        return x / 3;
    case 4:
        return ~x;
    case 5:
        return x << 2;
    default:
        return x - 5;
    }
}

EXACT static unsigned exact_tail(unsigned x)
{
    return exact_leaf(x + 3);
}

static unsigned (*volatile indirect[])(unsigned) = {exact_switch, exact_loop, exact_tail};

EXACT static unsigned exact_round(unsigned x)
{
    for (int i = 0; i < 6; i++)
        x = indirect[i % 3](exact_leaf(x));
    x = exact_recurse(3, x);
    return exact_library(x) + exact_library(x + 1);
}

int main(int argc, char **argv)
{
    unsigned x = 1;

    for (long round = argc > 1 ? strtol(argv[1], NULL, 10) : 0; round > 0; round--)
        x = exact_round(x);
    if (argc > 2 && !close(STDOUT_FILENO))
        pause();
    return 0;
}
