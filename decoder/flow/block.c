#include "decoder/flow/block.h"

#include "decoder/flow/arena.h"
#include "decoder/flow/index.h"
#include "decoder/flow/instruction.h"
#include "decoder/flow/lock.h"

#define MAX_INSTRUCTIONS 255
#define USUAL_BLOCK_BYTES 128

/* Only a forged stream has this many; those that follow lose their addresses. */
#define MAX_EVENTS (1u << 20)

/* The first block that was decoded from a place in a page, wherever that page was mapped. */
struct original {
    const struct vt_page *page;
    const struct vt_block *block;
};

struct vt_blocks {
    struct vt_image *image;
    struct vt_landmarks landmarks;
    struct vt_index all;

    GMutex lock; /* for adding, and for all below */
    struct vt_index originals;
    struct vt_arena arena;
    uint64_t n_events;
};

/* What tells apart the steps at one address. */
static unsigned variant_of(const struct vt_block *block)
{
    return block->kind >= VT_STEP_RESUME
               ? (unsigned)block->kind << 16
               : (block->is_prefix ? (unsigned)block->n_instructions << 8 : 0) | block->mode;
}

static uint64_t hash_block(const void *pointer)
{
    const struct vt_block *block = pointer;

    return vt_hash_pair(block->ip, (uintptr_t)block->space + variant_of(block));
}

static inline struct vt_block *find(const struct vt_blocks *blocks, const struct vt_block *model)
{
    const struct vt_index_slots *table = vt_index_table(&blocks->all);
    uint64_t hash = hash_block(model), cursor = hash;
    struct vt_block *block;

    while ((block = vt_index_next(table, hash, &cursor)))
        if (block->ip == model->ip && block->space == model->space &&
            variant_of(block) == variant_of(model))
            break;
    return block;
}

static uint64_t hash_original(const void *pointer)
{
    const struct original *original = pointer;

    return vt_hash_pair((uintptr_t)original->page, original->block->ip % VT_PAGE_BYTES);
}

static const struct vt_block *find_original(const struct vt_blocks *blocks,
                                            const struct original *wanted)
{
    const struct vt_index_slots *table = vt_index_table(&blocks->originals);
    uint64_t hash = hash_original(wanted), cursor = hash;

    for (const struct original *original; (original = vt_index_next(table, hash, &cursor));)
        if (original->page == wanted->page && original->block->mode == wanted->block->mode &&
            (original->block->ip - wanted->block->ip) % VT_PAGE_BYTES == 0)
            return original->block;
    return NULL;
}

struct vt_landmarks vt_landmarks_find(const struct vt_image *image)
{
    const struct vt_map *kernel = vt_space_find_map(image->shared, UINT64_C(1) << 63);
    const GArray *symbols = kernel ? kernel->module->symbols : NULL;
    struct vt_landmarks landmarks = {0};

    for (unsigned i = 0; symbols && i < symbols->len; i++) {
        const struct vt_symbol *symbol = &g_array_index(symbols, struct vt_symbol, i);

        if (g_str_equal(symbol->name, "__switch_to"))
            landmarks.switch_ip = symbol->address;
        else if (g_str_equal(symbol->name, "perf_event_comm"))
            landmarks.rename_ip = symbol->address;
    }
    return landmarks;
}

struct vt_blocks *vt_blocks_new(struct vt_image *image, const struct vt_landmarks *landmarks)
{
    struct vt_blocks *blocks = g_new0(struct vt_blocks, 1);

    blocks->image = image;
    blocks->landmarks = *landmarks;
    g_mutex_init(&blocks->lock);
    vt_index_init(&blocks->all, hash_block);
    vt_index_init(&blocks->originals, hash_original);
    return blocks;
}

void vt_blocks_free(struct vt_blocks *blocks)
{
    vt_index_finish(&blocks->all);
    vt_index_finish(&blocks->originals);
    vt_arena_clear(&blocks->arena);
    g_mutex_clear(&blocks->lock);
    g_free(blocks);
}

/* Touches the next page only for an instruction that runs into it. */
static struct vt_instruction decode(struct vt_blocks *blocks, struct vt_space *space, uint64_t ip,
                                    enum vt_exec_mode mode)
{
    struct vt_instruction instruction = {.kind = VT_STEP_NO_CODE};
    uint8_t bytes[VT_MAX_INSTRUCTION_BYTES];

    for (size_t size = 0, got; instruction.kind == VT_STEP_NO_CODE; size += got) {
        got = vt_image_read(blocks->image, space, ip + size, bytes + size, sizeof bytes - size);
        if (!got)
            break;
        instruction = vt_instruction_decode(bytes, size + got, mode);
    }
    return instruction;
}

static struct vt_block *add(struct vt_blocks *blocks, const struct vt_block *model)
{
    size_t run_bytes = sizeof(struct vt_run) + sizeof(void *);
    struct vt_block *block = vt_arena_take(&blocks->arena, sizeof *block + run_bytes, 8);
    struct vt_run *run = vt_block_alone(block);

    memcpy(block, model, sizeof *block);
    *run = (struct vt_run){.n_instructions = block->n_instructions, .n_steps = 1};
    run->steps[0] = block;
    run->is_marked = block->n_instructions ? vt_block_covers(block, blocks->landmarks.switch_ip) ||
                                                 vt_block_covers(block, blocks->landmarks.rename_ip)
                                           : block->kind >= VT_STEP_SPACE;
    vt_index_add(&blocks->all, block);
    return block;
}

static void decode_block(struct vt_blocks *blocks, struct vt_block *model)
{
    uint8_t lengths[MAX_INSTRUCTIONS];
    uint8_t code[USUAL_BLOCK_BYTES];
    size_t code_bytes = vt_image_read(blocks->image, model->space, model->ip, code, sizeof code);
    unsigned count = 0;

    while (model->kind == VT_STEP_PLAIN && count < MAX_INSTRUCTIONS &&
           vt_page_floor(model->next_ip) == vt_page_floor(model->ip)) {
        size_t at = model->next_ip - model->ip;
        struct vt_instruction instruction =
            at + VT_MAX_INSTRUCTION_BYTES <= code_bytes
                ? vt_instruction_decode(code + at, VT_MAX_INSTRUCTION_BYTES, model->mode)
                : decode(blocks, model->space, model->next_ip, model->mode);

        if (!instruction.size_bytes)
            break;
        lengths[count++] = instruction.size_bytes;
        model->next_ip += instruction.size_bytes;
        model->kind = instruction.kind;
        model->target_ip = model->next_ip + instruction.displacement;
    }
    model->n_instructions = count;
    model->lengths = count ? memcpy(vt_arena_take(&blocks->arena, count, 1), lengths, count) : NULL;
}

static struct vt_block *build(struct vt_blocks *blocks, struct vt_block *model)
{
    struct original place = {vt_image_shared_page(blocks->image, model->space, model->ip), model};
    const struct vt_block *original = place.page ? find_original(blocks, &place) : NULL;

    if (original) {
        model->next_ip = original->next_ip - original->ip + model->ip;
        model->target_ip = original->target_ip - original->ip + model->ip;
        model->kind = original->kind;
        model->n_instructions = original->n_instructions;
        model->lengths = original->lengths;
    } else {
        decode_block(blocks, model);
    }
    if (model->mode != VT_MODE_64)
        model->target_ip = (uint32_t)model->target_ip;
    if (!model->n_instructions)
        return NULL;

    struct vt_block *block = add(blocks, model);
    uint64_t end = model->ip % VT_PAGE_BYTES + (model->next_ip - model->ip);

    /* The next page, which need not be the same everywhere, has a say in where the last one ends.
     */
    place.block = block;
    if (place.page && !original &&
        end + (block->kind == VT_STEP_PLAIN ? VT_MAX_INSTRUCTION_BYTES : 0) <= VT_PAGE_BYTES)
        vt_index_add(&blocks->originals,
                     memcpy(vt_arena_take(&blocks->arena, sizeof place, 8), &place, sizeof place));
    return block;
}

struct vt_block *vt_blocks_get(struct vt_blocks *blocks, struct vt_space *space, uint64_t ip,
                               enum vt_exec_mode mode)
{
    struct vt_block model = {
        .ip = ip, .next_ip = ip, .space = vt_image_home(blocks->image, space, ip), .mode = mode};
    struct vt_block *block = find(blocks, &model);

    if (block || mode > VT_MODE_32)
        return block;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&blocks->lock);

    return find(blocks, &model) ?: build(blocks, &model);
}

enum vt_step_kind vt_blocks_error(struct vt_blocks *blocks, struct vt_space *space, uint64_t ip,
                                  enum vt_exec_mode mode)
{
    struct vt_space *home = vt_image_home(blocks->image, space, ip);

    return decode(blocks, home, ip, mode).kind == VT_STEP_NO_CODE &&
                   !vt_space_has_unknown_instruction(home, ip)
               ? VT_STEP_NO_CODE
               : VT_STEP_UNKNOWN_INSTRUCTION;
}

struct vt_block *vt_blocks_prefix(struct vt_blocks *blocks, const struct vt_block *block,
                                  unsigned n_instructions)
{
    struct vt_block model = {.ip = block->ip,
                             .next_ip = block->ip,
                             .space = block->space,
                             .mode = block->mode,
                             .n_instructions = n_instructions,
                             .is_prefix = true,
                             .lengths = block->lengths};
    struct vt_block *prefix = find(blocks, &model);

    if (prefix)
        return prefix;
    for (unsigned i = 0; i < n_instructions; i++)
        model.next_ip += block->lengths[i];

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&blocks->lock);

    return find(blocks, &model) ?: add(blocks, &model);
}

struct vt_block *vt_blocks_event(struct vt_blocks *blocks, enum vt_step_kind kind,
                                 struct vt_space *space, uint64_t ip)
{
    struct vt_block model = {.ip = ip, .space = space, .kind = kind};
    struct vt_block *event = find(blocks, &model);

    if (event)
        return event;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&blocks->lock);

    if (blocks->n_events++ >= MAX_EVENTS)
        model.ip = 0;
    return find(blocks, &model) ?: add(blocks, &model);
}

int vt_block_index_of(const struct vt_block *block, uint64_t ip)
{
    uint64_t at = block->ip;

    for (int i = 0; i < block->n_instructions && at <= ip; at += block->lengths[i++])
        if (at == ip)
            return i;
    return -1;
}
