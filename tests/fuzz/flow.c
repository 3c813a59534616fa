/* A libFuzzer target for the fast engine and the stack. An input is a byte of settings, a byte
 * that gives the size of the code, the code, and then the stream.
 *
 * The stream is decoded several times with one codebook: first packet by packet, and in the end
 * by windows. Each time must give the same steps at the same times. */

#include "decoder/flow/feeder.h"
#include "decoder/stack/stack.h"
#include "tests/fuzz/target.h"

#define ROUNDS 4

/* The code straddles two pages, in each half of the address space. */
#define USER_BASE UINT64_C(0x400fc0)
#define KERNEL_BASE UINT64_C(0xffffffff81000fc0)

enum {
    FILTERED = 1,
    HAS_SKZ84 = 2,
    IN_TWO_CHUNKS = 4,
};

struct round {
    uint64_t hash;
    struct vt_stack *stack; /* may be NULL */
};

static void add_code(struct vt_image *image, const char *path, uint64_t base, const uint8_t *code,
                     size_t size)
{
    static const char *const names[] = {"a",           "b@plt",  "asm_sysvec_c",   "_setjmp",
                                        "longjmp",     "a.cold", "_Unwind_Resume", "srso_safe_ret",
                                        "__switch_to", ""};
    struct vt_map map = {base, base + size, 0, 0, vt_image_add_module(image, path, NULL)};

    vt_space_add_code(image->shared, base, code, size);
    g_array_append_val(image->shared->maps, map);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        vt_module_add_symbol(map.module, base + 8 * i, 8, names[i]);
}

static void take_stretch(void *context, const struct vt_stretch *stretch)
{
    struct round *round = context;
    uint64_t done = 0;

    for (size_t i = 0; i < stretch->n_runs; i++) {
        for (unsigned j = 0; j < stretch->runs[i]->n_steps; j++) {
            struct vt_block *step = stretch->runs[i]->steps[j];

            round->hash =
                vt_hash_pair(round->hash + (uintptr_t)step, vt_stretch_tsc(stretch, done));
            done += step->n_instructions;
            if (round->stack && step->kind >= VT_STEP_GAP)
                vt_stack_lose(round->stack);
            else if (round->stack && step->kind != VT_STEP_SPACE)
                vt_stack_step(round->stack, step, stretch->pace);
        }
    }
}

static uint64_t decode(struct vt_codebook *book, const uint8_t *at, const uint8_t *end, bool cut,
                       struct vt_stack *stack)
{
    struct round round = {0, stack};
    struct vt_feeder *feeder =
        vt_feeder_new(&(struct vt_flow_options){.book = book}, take_stretch, &round);
    const uint8_t *seam = cut ? vt_packet_find_psb(at + (end - at) / 2, end) : NULL;

    vt_feeder_add(feeder, &(struct vt_chunk){.bytes = at, .size_bytes = (seam ?: end) - at});
    if (seam)
        vt_feeder_add(feeder, &(struct vt_chunk){.joint = VT_CHUNK_CONTINUES,
                                                 .bytes = seam,
                                                 .size_bytes = end - seam});
    vt_feeder_finish(feeder);
    return round.hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2 || size - 2 <= data[1])
        return 0;

    const uint8_t *stream = data + 2 + data[1], *end = data + size;
    struct vt_pt_params params = {6,  data[0] & HAS_SKZ84 ? 85 : 94,
                                  3,  2,
                                  20, data[0] >> 4,
                                  30, {{USER_BASE, data[0] & FILTERED ? USER_BASE + 63 : 0}}};
    g_autoptr(vt_image) image = vt_image_new();

    add_code(image, "program", USER_BASE, data + 2, data[1]);
    add_code(image, VT_KERNEL_MODULE, KERNEL_BASE, data + 2, data[1]);

    g_autoptr(vt_codebook) book = vt_codebook_new(image, &params);
    g_autoptr(vt_functions) functions = vt_functions_new(image);
    struct vt_forest forest = {.functions = functions};
    struct vt_stack stack;

    vt_stack_init(&stack, &forest);
    stack.counting = true;

    uint64_t hash = decode(book, stream, end, data[0] & IN_TWO_CHUNKS, &stack);

    for (int i = 1; i < ROUNDS; i++)
        g_assert_cmphex(decode(book, stream, end, data[0] & IN_TWO_CHUNKS, NULL), ==, hash);
    vt_stack_lose(&stack);

    g_autoptr(vt_tree) tree = vt_stack_finish(&stack);

    vt_tree_finish(tree);
    return 0;
}
