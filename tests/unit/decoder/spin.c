#include "decoder/why/spin.h"
#include "tests/unit/unit.h"

#define BASE 0x401000

static size_t read_code(void *code, uint64_t gva, uint8_t *bytes, size_t size_bytes)
{
    size_t all_bytes;
    const uint8_t *all = g_bytes_get_data(code, &all_bytes);

    if (gva - BASE >= all_bytes)
        return 0;
    size_bytes = MIN(size_bytes, all_bytes - (gva - BASE));
    memcpy(bytes, all + (gva - BASE), size_bytes);
    return size_bytes;
}

static bool spins(const char *code, size_t size_bytes, unsigned offset)
{
    g_autoptr(GBytes) bytes = g_bytes_new_static(code, size_bytes);

    return vt_spin_has_loop_at(BASE + offset, read_code, bytes);
}

#define SPINS(code, offset) spins(code, sizeof(code) - 1, offset)

START_TEST(a_loop_that_only_waits_is_found_from_each_of_its_instructions)
{
    /* 1: mov (%rdi),%eax; test %eax,%eax; jne 1b; ret */
    static const char polls[] = "\x8b\x07\x85\xc0\x75\xfa\xc3";
    /* 1: pause; inc %ecx; cmpl $0,(%rdi); je 2f; jmp 1b; 2: ret */
    static const char pauses[] = "\xf3\x90\xff\xc1\x83\x3f\x00\x74\x02\xeb\xf5\xc3";

    ck_assert(SPINS(polls, 0) && SPINS(polls, 2) && SPINS(polls, 4) && !SPINS(polls, 6));
    ck_assert(SPINS(pauses, 0) && SPINS(pauses, 4) && SPINS(pauses, 9) && !SPINS(pauses, 11));
}
END_TEST

START_TEST(a_loop_that_works_is_no_spin)
{
    /* 1: inc %rdi; cmpb $0,(%rdi); jne 1b */
    ck_assert(!SPINS("\x48\xff\xc7\x80\x3f\x00\x75\xf8", 0));
    /* 1: mov (%rdi),%rdi; test %rdi,%rdi; jne 1b */
    ck_assert(!SPINS("\x48\x8b\x3f\x48\x85\xff\x75\xf8", 0));
    /* 1: pause; call *%rax; jmp 1b */
    ck_assert(!SPINS("\xf3\x90\xff\xd0\xeb\xfa", 0));
    /* nop; 1: pause; jmp 1b. The first instruction only leads to the loop. */
    ck_assert(!SPINS("\x90\xf3\x90\xeb\xfc", 0));
}
END_TEST

START_TEST(code_with_many_ways_costs_bounded_time)
{
    char branches[4096];

    /* je to the next instruction, which doubles the ways each time. */
    for (size_t i = 0; i < sizeof branches; i++)
        branches[i] = i % 2 ? 0 : 0x74;
    ck_assert(!spins(branches, sizeof branches, 0));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("spin", a_loop_that_only_waits_is_found_from_each_of_its_instructions,
                    a_loop_that_works_is_no_spin, code_with_many_ways_costs_bounded_time);
}
