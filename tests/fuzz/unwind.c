/* An input is a byte of choices, and then memory. That serves as code, as a program's .eh_frame,
 * and as the stack. Its start is also repeated all over a kernel, in which ORC tables are sought.
 */

#include "decoder/image/paging.h"
#include "decoder/unwind/orc.h"
#include "decoder/unwind/unwinder.h"
#include "tests/fuzz/target.h"

#include <string.h>

#define KERNEL_BYTES (256u << 10)
#define N_STARTS 16

enum choice {
    IN_KERNEL = 1,
    HAS_TABLE = 2,
    HAS_INDEX = 4,
    HAS_SYMBOL = 8,
    SEEKS_ORC = 16
};

struct memory {
    const uint8_t *bytes;
    size_t size;
    uint64_t gva;
    unsigned choices;
    struct vt_eh_frame *eh_frame;
    struct vt_orc_tables *orc;
};

static size_t read_code(void *context, G_GNUC_UNUSED void *space, uint64_t gva, uint8_t *bytes,
                        size_t size)
{
    const struct memory *it = context;

    size = gva - it->gva < it->size ? MIN(size, it->size - (gva - it->gva)) : 0;
    if (size)
        memcpy(bytes, it->bytes + (gva - it->gva), size);
    return size;
}

static bool read_table(void *context, uint64_t address, void *bytes, size_t size)
{
    return read_code(context, NULL, address, bytes, size) == size;
}

static bool read_page(void *context, uint64_t gva, bool code, uint8_t *page)
{
    const struct memory *it = context;

    if (gva - VT_KERNEL_FIRST_GVA >= (code ? VT_PAGE_BYTES : KERNEL_BYTES))
        return false;
    for (size_t i = 0; page && i < VT_PAGE_BYTES; i++)
        page[i] = it->bytes[(gva + i) % it->size];
    return true;
}

static bool locate(void *context, G_GNUC_UNUSED void *space, uint64_t gva,
                   struct vt_unwind_place *place)
{
    const struct memory *it = context;

    *place = (struct vt_unwind_place){.eh_frame = it->choices & HAS_TABLE ? it->eh_frame : NULL,
                                      .orc = it->orc,
                                      .function_gva = it->gva,
                                      .function_bytes = it->choices & HAS_SYMBOL ? it->size : 0};
    return gva - it->gva < it->size;
}

static void try_orc_entries(const struct memory *it, const struct vt_registers *registers,
                            const struct vt_stack_copy *copy)
{
    enum vt_orc_layout layout = vt_orc_guess_layout(it->bytes, it->size / VT_ORC_ENTRY_BYTES);

    for (size_t at = 0; at + VT_ORC_ENTRY_BYTES <= it->size; at += VT_ORC_ENTRY_BYTES) {
        g_autofree struct vt_frame_rule *rule = vt_orc_rule(layout, it->bytes + at);
        struct vt_registers changed = *registers;

        if (rule)
            vt_frame_rule_apply(rule, copy, &changed);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;

    struct memory it = {data + 1, size - 1, *data & IN_KERNEL ? VT_KERNEL_FIRST_GVA : 0,
                        *data,    NULL,     NULL};
    struct vt_eh_frame_extents extents = {0, *data & HAS_INDEX ? it.size : 0, 0, it.size};
    struct vt_stack_copy copy = {&(struct vt_stack_range){it.gva, it.size, it.bytes}, 1};
    struct vt_registers registers = {.known = VT_ALL_REGISTERS};
    G_GNUC_UNUSED g_autoptr(vt_eh_frame) eh_frame = it.eh_frame =
        vt_eh_frame_new(&extents, read_table, &it);
    G_GNUC_UNUSED g_autoptr(vt_orc_tables) orc = it.orc =
        *data & SEEKS_ORC ? vt_orc_tables_find(read_page, &it, VT_KERNEL_FIRST_GVA) : NULL;
    g_autoptr(vt_unwinder) unwinder =
        vt_unwinder_new(&(struct vt_unwind_source){locate, read_code, &it, false});
    struct vt_unwound_stack stack;

    for (size_t i = 0; i < VT_N_REGISTERS; i++)
        registers.values[i] = it.gva + it.size / 2;
    try_orc_entries(&it, &registers, &copy);
    for (size_t i = 0; i < N_STARTS; i++) {
        registers.values[VT_RIP] = it.gva + i * it.size / N_STARTS;
        vt_unwinder_unwind(unwinder, &it, &registers, &copy, &stack);

        /* No word of the stack gets out, unless it is an address of code. */
        for (unsigned j = 0; j < stack.n_frames; j++)
            g_assert(stack.frames[j].gva - it.gva <= it.size);
    }
    return 0;
}
