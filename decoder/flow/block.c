#include "decoder/flow/block.h"

#include "decoder/flow/arena.h"
#include "decoder/flow/index.h"
#include "decoder/flow/lock.h"

#include <Zydis/Zydis.h>

#define MAX_INSTRUCTIONS 255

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
    ZydisDecoder decoders[4]; /* by enum vt_exec_mode */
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
    ZydisDecoderInit(&blocks->decoders[VT_MODE_16], ZYDIS_MACHINE_MODE_LEGACY_16,
                     ZYDIS_STACK_WIDTH_16);
    ZydisDecoderInit(&blocks->decoders[VT_MODE_32], ZYDIS_MACHINE_MODE_LEGACY_32,
                     ZYDIS_STACK_WIDTH_32);
    ZydisDecoderInit(&blocks->decoders[VT_MODE_64], ZYDIS_MACHINE_MODE_LONG_64,
                     ZYDIS_STACK_WIDTH_64);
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
static bool decode(struct vt_blocks *blocks, const struct vt_block *block,
                   ZydisDecodedInstruction *instruction)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    ZyanStatus status = ZYDIS_STATUS_NO_MORE_DATA;

    for (size_t size = 0, got; status == ZYDIS_STATUS_NO_MORE_DATA;) {
        got = vt_image_read(blocks->image, block->space, block->next_ip + size, bytes + size,
                            sizeof bytes - size);
        if (!got)
            return false;
        size += got;
        status = ZydisDecoderDecodeInstruction(&blocks->decoders[block->mode], NULL, bytes, size,
                                               instruction);
    }
    return ZYAN_SUCCESS(status);
}

/* SDM vol. 3, "Change of Flow Instruction (COFI) Tracing". */
static enum vt_step_kind classify(const ZydisDecodedInstruction *instruction)
{
    bool far = instruction->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR;
    bool direct = instruction->raw.imm[0].is_relative;

    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
        return far ? VT_STEP_FAR_JUMP : direct ? VT_STEP_JUMP : VT_STEP_INDIRECT_JUMP;
    case ZYDIS_MNEMONIC_CALL:
        return far ? VT_STEP_FAR_CALL : direct ? VT_STEP_CALL : VT_STEP_INDIRECT_CALL;
    case ZYDIS_MNEMONIC_RET:
        return far ? VT_STEP_FAR_RETURN : VT_STEP_RETURN;
    case ZYDIS_MNEMONIC_SYSCALL:
    case ZYDIS_MNEMONIC_SYSENTER:
    case ZYDIS_MNEMONIC_INT:
    case ZYDIS_MNEMONIC_INT1:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_INTO:
    case ZYDIS_MNEMONIC_VMCALL:
        return VT_STEP_FAR_CALL;
    case ZYDIS_MNEMONIC_SYSRET:
    case ZYDIS_MNEMONIC_SYSEXIT:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_UIRET:
    case ZYDIS_MNEMONIC_VMLAUNCH:
    case ZYDIS_MNEMONIC_VMRESUME:
        return VT_STEP_FAR_RETURN;
    case ZYDIS_MNEMONIC_MOV:
        return instruction->opcode_map == ZYDIS_OPCODE_MAP_0F && instruction->opcode == 0x22 &&
                       instruction->raw.modrm.reg == 3 && !instruction->raw.rex.R
                   ? VT_STEP_SET_CR3
                   : VT_STEP_PLAIN;
    case ZYDIS_MNEMONIC_VMPTRLD:
        return VT_STEP_SET_VMCS;
    case ZYDIS_MNEMONIC_XBEGIN:
        return VT_STEP_PLAIN;
    default:
        return direct && instruction->meta.category == ZYDIS_CATEGORY_COND_BR ? VT_STEP_CONDITIONAL
                                                                              : VT_STEP_PLAIN;
    }
}

static struct vt_block *add(struct vt_blocks *blocks, const struct vt_block *model)
{
    size_t run_bytes = sizeof(struct vt_run) + sizeof(void *);
    struct vt_block *block = vt_arena_take(&blocks->arena, sizeof *block + run_bytes, 8);
    struct vt_run *run = vt_block_alone(block);

    memcpy(block, model, sizeof *block);
    *run = (struct vt_run){.n_instructions = block->n_instructions, .n_steps = 1};
    run->steps[0] = block;
    run->is_marked = block->n_instructions
                         ? block->ip && (block->ip == blocks->landmarks.switch_ip ||
                                         block->ip == blocks->landmarks.rename_ip)
                         : block->kind >= VT_STEP_SPACE;
    vt_index_add(&blocks->all, block);
    return block;
}

static void decode_block(struct vt_blocks *blocks, struct vt_block *model)
{
    uint8_t lengths[MAX_INSTRUCTIONS];
    ZydisDecodedInstruction instruction;
    unsigned count = 0;

    while (model->kind == VT_STEP_PLAIN && count < MAX_INSTRUCTIONS &&
           vt_page_floor(model->next_ip) == vt_page_floor(model->ip) &&
           decode(blocks, model, &instruction)) {
        lengths[count++] = instruction.length;
        model->next_ip += instruction.length;
        model->kind = classify(&instruction);
        model->target_ip = model->next_ip + instruction.raw.imm[0].value.u;
    }
    model->n_instructions = count;
    model->lengths = count ? memcpy(vt_arena_take(&blocks->arena, count, 1), lengths, count) : NULL;
}

static struct vt_block *build(struct vt_blocks *blocks, struct vt_block *model)
{
    struct original place = {vt_space_shared_page(model->space, model->ip), model};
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
        end + (block->kind == VT_STEP_PLAIN ? ZYDIS_MAX_INSTRUCTION_LENGTH : 0) <= VT_PAGE_BYTES)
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
