#pragma once

#include <check.h>

/* What a TSC packet holds. */
#define VT_TSC_MASK ((UINT64_C(1) << 56) - 1)

/* Defined once by each test program. */
Suite *vt_test_suite(void);

/* A suite of one case that holds the given tests: VT_SUITE("name", test_a, test_b). */
#define VT_SUITE(name, ...) vt_test_suite_of(name, (const TTest *const[]){__VA_ARGS__, NULL})

Suite *vt_test_suite_of(const char *name, const TTest *const *tests);
