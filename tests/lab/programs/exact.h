#pragma once

/* Keeps a function whole, and its calls real. */
#ifdef __clang__
#define EXACT __attribute__((noinline))
#else
#define EXACT __attribute__((noipa))
#endif

unsigned exact_library(unsigned x);
