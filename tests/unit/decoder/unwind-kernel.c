/* The lab unwinds real kernels. These are the layouts that it lacks, and damage. The bits of each
 * ORC entry are those in Debian's kernels 6.1, 6.12 and 7.3. */

#include "decoder/image/paging.h"
#include "decoder/unwind/unwinder.h"
#include "tests/unit/unit.h"

#define TEXT UINT64_C(0xffffffff9a000000)
#define TEXT_BYTES 0x80000
#define ADDRESSES (TEXT + TEXT_BYTES + 0x1234)
#define N_ENTRIES (TEXT_BYTES / 16)
#define ENTRIES (ADDRESSES + UINT64_C(4) * N_ENTRIES)
#define MODULE UINT64_C(0xffffffffc0000000)
#define MODULE_DATA (MODULE + VT_PAGE_BYTES)
#define TASK_STACK UINT64_C(0xffffc90000010000)
#define IRQ_STACK UINT64_C(0xffffc90000000000)
#define PROGRAM UINT64_C(0x401000)
#define NO_SP UINT64_C(1)
#define SECRET UINT64_C(0x5ec2e75ec2e7)

/* Each function has 16 bytes, and returns from a call at its ninth. */
enum function {
    LEAF,
    ON_IRQ_STACK,
    IRQ_ENTRY,
    WORK,
    SYSCALL_ENTRY,
    THREAD_START,
    UNDEFINED,
    THUNK,
    IRQ_RETURN
};
#define START(function) (TEXT + UINT64_C(16) * (function))
#define RETURN(function) (START(function) + 8)

static const struct layout {
    uint16_t plain, indirect, registers, end;
} layouts[] = {
    {0x005, 0x009, 0x105, 0x400},
    {0x205, 0x209, 0xb05, 0x100},
    {0x203, 0x209, 0xb03, 0x100},
};

static uint8_t image[2 * TEXT_BYTES], module[2 * VT_PAGE_BYTES];
static uint64_t task_stack[512], irq_stack[4];
static struct vt_orc_tables *orc;

static uint8_t *at(uint64_t gva)
{
    if (gva - TEXT < sizeof image)
        return image + (gva - TEXT);
    return gva - MODULE < sizeof module ? module + (gva - MODULE) : NULL;
}

static bool is_code(uint64_t gva)
{
    return gva - TEXT < TEXT_BYTES || gva - MODULE < VT_PAGE_BYTES;
}

static bool read_page(G_GNUC_UNUSED void *context, uint64_t gva, bool code, uint8_t *page)
{
    if (!at(gva) || (code && !is_code(gva)))
        return false;
    if (page)
        memcpy(page, at(gva), VT_PAGE_BYTES);
    return true;
}

static size_t read_code(G_GNUC_UNUSED void *context, G_GNUC_UNUSED void *space, uint64_t gva,
                        uint8_t *bytes, size_t size)
{
    size = is_code(gva) ? MIN(size, VT_PAGE_BYTES - gva % VT_PAGE_BYTES) : 0;
    if (size)
        memcpy(bytes, at(gva), size);
    return size;
}

static bool locate(G_GNUC_UNUSED void *context, void *space, uint64_t gva,
                   struct vt_unwind_place *place)
{
    if (space)
        return gva == PROGRAM;
    *place = (struct vt_unwind_place){
        .orc = orc, .function_gva = gva & ~UINT64_C(15), .function_bytes = 16};
    place->function = place->function_gva == START(SYSCALL_ENTRY) ? "entry_SYSCALL_64" : "other";
    if (place->function_gva == START(THUNK))
        place->function = "__x86_indirect_thunk_rax";
    if (place->function_gva == START(IRQ_RETURN))
        place->function = "common_interrupt_return";
    return is_code(gva);
}

static void put_address(uint64_t gva, uint64_t target)
{
    memcpy(at(gva), &(int32_t){(int32_t)(target - gva)}, sizeof(int32_t));
}

static void put_entry(uint64_t entries, uint64_t index, int16_t sp_offset, uint16_t bits)
{
    memcpy(at(entries + 6 * index), (uint16_t[]){sp_offset, 0, bits}, 6);
}

static void put_tables(const struct layout *layout)
{
    static const uint8_t call[] = {0xe8, 0, 0, 0, 0};

    for (unsigned i = 0; i < N_ENTRIES; i++) {
        memcpy(at(RETURN(i) - sizeof call), call, sizeof call);
        put_address(ADDRESSES + UINT64_C(4) * i, START(i));
        put_entry(ENTRIES, i, 16, layout->plain);
    }
    put_entry(ENTRIES, ON_IRQ_STACK, 16, layout->indirect);
    put_entry(ENTRIES, IRQ_ENTRY, 0, layout->registers);
    put_entry(ENTRIES, SYSCALL_ENTRY, 0, layout->registers);
    put_entry(ENTRIES, THREAD_START, 0, layout->end);
    put_entry(ENTRIES, UNDEFINED, 0, 0);
    put_entry(ENTRIES, THUNK, 0, 0);
    put_entry(ENTRIES, IRQ_RETURN, 0, layout->end);
    put_entry(ENTRIES, N_ENTRIES - 1, 0, 0);

    memcpy(at(MODULE_DATA + 0x200), (uint64_t[]){2, MODULE_DATA + 0x800, MODULE_DATA + 0x900}, 24);
    put_address(MODULE_DATA + 0x800, MODULE);
    put_address(MODULE_DATA + 0x804, MODULE + 16);
    put_entry(MODULE_DATA + 0x900, 0, 16, layout->plain);

    g_clear_pointer(&orc, vt_orc_tables_free);
    orc = vt_orc_tables_find(read_page, NULL, TEXT);
    ck_assert_ptr_nonnull(orc);
    vt_orc_tables_add_module(orc, &(struct vt_loaded_module){MODULE_DATA, MODULE, MODULE + 16});
}

static void put_registers(unsigned index, uint64_t ip, uint64_t sp, uint64_t bp)
{
    task_stack[index + 4] = bp;
    task_stack[index + 16] = ip;
    task_stack[index + 17] = ip >> 63 ? 0x10 : 0x33;
    task_stack[index + 19] = sp;
}

static uint64_t in_task(uint64_t index)
{
    return TASK_STACK + 8 * index;
}

/* A handler on its own stack has interrupted a system call. */
static void put_stacks(void)
{
    irq_stack[0] = SECRET;
    irq_stack[1] = RETURN(ON_IRQ_STACK);
    irq_stack[2] = in_task(0);
    task_stack[1] = RETURN(IRQ_ENTRY);
    put_registers(2, START(WORK), in_task(30), 0);
    task_stack[31] = RETURN(SYSCALL_ENTRY);
    put_registers(32, PROGRAM, 0x7ffc0000, 0);
}

/* Each frame as its function's number and how it was entered, and then the end. */
static void assert_stack(uint64_t ip, uint64_t sp, uint64_t bp, bool is_kernel_only,
                         const char *wanted)
{
    static const char *const ends[] = {"whole", "not-copied", "no-table"};
    const struct vt_stack_range ranges[] = {{IRQ_STACK, sizeof irq_stack, (void *)irq_stack},
                                            {TASK_STACK, sizeof task_stack, (void *)task_stack}};
    g_autoptr(vt_unwinder) unwinder =
        vt_unwinder_new(&(struct vt_unwind_source){locate, read_code, NULL, is_kernel_only});
    g_autoptr(GString) text = g_string_new(NULL);
    struct vt_registers registers = {
        {[VT_RIP] = ip, [VT_RSP] = sp, [VT_RBP] = bp, [VT_RCX] = PROGRAM},
        sp == NO_SP ? 1u << VT_RIP | 1u << VT_RBP : VT_ALL_REGISTERS};
    struct vt_unwound_stack stack;

    vt_unwinder_unwind(unwinder, text, &registers, &(struct vt_stack_copy){ranges, 2}, &stack);
    for (unsigned i = 0; i < MIN(stack.n_frames, 8); i++) {
        uint64_t gva = stack.frames[i].gva;

        if (gva - TEXT < TEXT_BYTES)
            g_string_append_printf(text, "%u", (unsigned)(gva - TEXT) / 16);
        else
            g_string_append(text, gva == PROGRAM ? "program" : "module");
        g_string_append_printf(text, "%c ", "<si"[stack.frames[i].entry]);
    }
    g_string_append(text, ends[stack.end]);
    ck_assert_str_eq(text->str, wanted);
}

START_TEST(each_layout_leads_through_an_interrupt_and_a_system_call)
{
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        put_tables(&layouts[i]);
        put_stacks();
        assert_stack(START(LEAF), IRQ_STACK, 0, false, "0< 1< 2i 3< 4s program< no-table");
        assert_stack(MODULE, IRQ_STACK, 0, true, "module< 1< 2i 3< 4s whole");
        task_stack[31] = RETURN(THREAD_START);
        assert_stack(START(WORK), in_task(30), 0, false, "3< 5< whole");
    }
}
END_TEST

START_TEST(entry_code_is_not_the_start_of_a_stack)
{
    put_tables(layouts);
    assert_stack(START(THREAD_START), in_task(0), 0, false, "5< no-table");
    assert_stack(START(UNDEFINED), in_task(0), 0, false, "6< no-table");
}
END_TEST

START_TEST(stubs_that_the_table_leaves_out_have_callers)
{
    put_tables(layouts);
    *at(START(THUNK)) = 0xe8;
    task_stack[1] = RETURN(THREAD_START);
    assert_stack(START(THUNK), in_task(1), 0, false, "7< 5< whole");
    assert_stack(START(THUNK) + 6, in_task(0), 0, false, "7< 5< whole");

    put_entry(ENTRIES, SYSCALL_ENTRY, 0, layouts->end);
    put_entry(ENTRIES, IRQ_ENTRY, 8, 0x205);
    vt_orc_tables_free(orc);
    orc = vt_orc_tables_find(read_page, NULL, TEXT);
    assert_stack(START(SYSCALL_ENTRY), 0x7ffc0000, 0, false, "4s program< no-table");
    assert_stack(START(SYSCALL_ENTRY), in_task(0), 0, false, "4< no-table");
    task_stack[1] = RETURN(IRQ_ENTRY);
    put_registers(2, PROGRAM, 0x7ffc0000, 0);
    assert_stack(START(LEAF), in_task(0), 0, true, "0< 2i whole");
}
END_TEST

START_TEST(the_entry_stack_leads_to_the_program_once_its_frame_is_whole)
{
    put_tables(layouts);
    put_registers(512 - 21, PROGRAM, 0x7ffc0000, 0);
    assert_stack(START(IRQ_RETURN), in_task(512 - 6), 0, false, "8i program< no-table");
    assert_stack(START(IRQ_RETURN), in_task(512 - 4), 0, false, "8< no-table");
}
END_TEST

START_TEST(only_a_return_address_becomes_a_frame)
{
    const uint64_t words[] = {SECRET, PROGRAM, MODULE_DATA, START(WORK) + 1};

    put_tables(layouts);
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        task_stack[1] = words[i];
        assert_stack(START(LEAF), in_task(0), 0, false, "0< no-table");
    }
    put_registers(0, SECRET, 0, 0);
    assert_stack(START(IRQ_ENTRY), in_task(0), 0, false, "2i no-table");
}
END_TEST

START_TEST(a_loop_and_a_wild_pointer_end)
{
    put_tables(layouts);
    put_registers(0, START(IRQ_ENTRY), in_task(0), 0);
    assert_stack(START(IRQ_ENTRY), in_task(0), 0, false, "2i 2i 2i 2i 2i 2i 2i 2i not-copied");
    assert_stack(START(LEAF), UINT64_MAX - 3, 0, false, "0< not-copied");
}
END_TEST

START_TEST(a_table_that_is_off_by_one_is_refused)
{
    put_tables(layouts);
    put_address(ADDRESSES - 4, TEXT);
    put_entry(ENTRIES, N_ENTRIES, 16, layouts->plain);
    ck_assert_ptr_null(vt_orc_tables_find(read_page, NULL, TEXT));
}
END_TEST

START_TEST(frame_pointers_lead_through_a_kernel_without_tables)
{
    /* push %rbp; mov %rsp, %rbp; nop; nop; call *%rax; pop %rbp; ret */
    static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0x90, 0x90, 0xff, 0xd0, 0x5d, 0xc3};

    g_clear_pointer(&orc, vt_orc_tables_free);
    for (enum function function = LEAF; function < UNDEFINED; function++)
        memcpy(at(START(function)), code, sizeof code);
    task_stack[0] = in_task(2) + 1;
    task_stack[1] = RETURN(IRQ_ENTRY);
    put_registers(2, START(WORK), in_task(31), 0);
    task_stack[31] = RETURN(SYSCALL_ENTRY);
    put_registers(32, PROGRAM, 0x7ffc0000, 0);
    assert_stack(START(LEAF) + 4, in_task(0), in_task(0), true, "0< 2i 3< 4s whole");
}
END_TEST

/* As on Intel. RBP points to a frame whose caller is the entry code. */
START_TEST(without_a_stack_pointer_only_a_frame_that_is_set_up_has_callers)
{
    static const struct {
        uint8_t code[16];
        const char *has_callers; /* at each byte that starts an instruction */
    } functions[] = {
        /* push %rbp; mov %rsp, %rbp; push %rbx; call *%rax; pop %rbx; pop %rbp; ret */
        {{0x55, 0x48, 0x89, 0xe5, 0x53, 0xff, 0xd0, 0x5b, 0x5d, 0xc3}, "nn  yy yyn"},
        /* jnz 1f; ret; 1: push %rbp; mov %rsp, %rbp; nop; pop %rbp; ret */
        {{0x75, 0x01, 0xc3, 0x55, 0x48, 0x89, 0xe5, 0x90, 0x5d, 0xc3}, "n nnn  yyn"},
        /* push %rbp; mov %rdi, %rbp; call *%rax; pop %rbp; ret */
        {{0x55, 0x48, 0x89, 0xfd, 0xff, 0xd0, 0x5d, 0xc3}, "nn  n nn"},
        /* push %rbp; mov %rdi, %rbp; pop %rbp; jmp to the next function, which has a frame */
        {{0x55, 0x48, 0x89, 0xfd, 0x5d, 0xeb, 0x09}, "nn  nn"},
        /* rep movsb; ret */
        {{0xf3, 0xa4, 0xc3}, "n n"},
    };

    g_clear_pointer(&orc, vt_orc_tables_free);
    memcpy(at(START(LEAF + 1)), functions->code, sizeof functions->code);
    memcpy(at(RETURN(SYSCALL_ENTRY) - 2), (uint8_t[]){0xff, 0xd0}, 2);
    task_stack[31] = RETURN(SYSCALL_ENTRY);
    put_registers(32, PROGRAM, 0x7ffc0000, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++) {
        const char *has_callers = functions[i].has_callers;

        memcpy(at(START(LEAF)), functions[i].code, sizeof functions[i].code);
        for (size_t j = 0; has_callers[j]; j++)
            if (has_callers[j] != ' ')
                assert_stack(START(LEAF) + j, NO_SP, in_task(30), true,
                             has_callers[j] == 'y' ? "0< 4s whole" : "0< no-table");
    }
}
END_TEST

static uint8_t table[64];

static bool read_table(G_GNUC_UNUSED void *context, uint64_t address, void *bytes, size_t size)
{
    return address <= sizeof table && size <= sizeof table - address &&
           memcpy(bytes, table + address, size);
}

START_TEST(a_huge_register_number_is_refused)
{
    static const uint8_t cie[] = {20, 0,    0,  0, 0,    0,    0, 0, 1,    'z', 'R', 0,
                                  1,  0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1,   0,   0};
    /* DW_CFA_undefined, for a function at 0x100. */
    static const uint8_t fde[] = {20,   0, 0, 0, 28, 0, 0, 0, 0xe0, 0, 0, 0,
                                  0x10, 0, 0, 0, 0,  7, 0, 0, 0,    0, 0, 0};
    g_autoptr(vt_eh_frame) eh_frame = vt_eh_frame_new(
        &(struct vt_eh_frame_extents){.table_bytes = sizeof table}, read_table, NULL);
    int64_t budget = 1000;

    memcpy(table, cie, sizeof cie);
    memcpy(table + sizeof cie, fde, sizeof fde);

    g_autofree struct vt_frame_rule *rule = vt_eh_frame_find(eh_frame, 0x100, &budget);

    ck_assert(rule && rule->cfa.base == VT_RSP && rule->cfa.offset == 8);
    ck_assert_ptr_null(vt_eh_frame_find(eh_frame, 0x110, &budget));
    memcpy(table + sizeof cie + 18, (uint8_t[]){0xff, 0xff, 0xff, 0x01}, 4);
    ck_assert_ptr_null(vt_eh_frame_find(eh_frame, 0x100, &budget));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("unwind-kernel", each_layout_leads_through_an_interrupt_and_a_system_call,
                    entry_code_is_not_the_start_of_a_stack, only_a_return_address_becomes_a_frame,
                    stubs_that_the_table_leaves_out_have_callers, a_loop_and_a_wild_pointer_end,
                    a_table_that_is_off_by_one_is_refused,
                    frame_pointers_lead_through_a_kernel_without_tables,
                    the_entry_stack_leads_to_the_program_once_its_frame_is_whole,
                    without_a_stack_pointer_only_a_frame_that_is_set_up_has_callers,
                    a_huge_register_number_is_refused);
}
