#include "decoder/flow/block.h"

#include <Zydis/Zydis.h>

#define MAX_INSTRUCTIONS 255

struct vt_blocks {
    struct vt_image *image;
    GHashTable *all;
    ZydisDecoder decoders[4]; /* by enum vt_exec_mode */
};

static unsigned prefix_length(const struct vt_block *block)
{
    return block->is_prefix ? block->n_instructions : 0;
}

static guint hash_block(const void *pointer)
{
    const struct vt_block *block = pointer;

    return (block->ip + (uintptr_t)block->space + prefix_length(block)) * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean same_block(const void *left, const void *right)
{
    const struct vt_block *a = left, *b = right;

    return a->ip == b->ip && a->space == b->space && a->mode == b->mode &&
           prefix_length(a) == prefix_length(b);
}

struct vt_blocks *vt_blocks_new(struct vt_image *image)
{
    struct vt_blocks *blocks = g_new(struct vt_blocks, 1);

    blocks->image = image;
    blocks->all = g_hash_table_new_full(hash_block, same_block, g_free, NULL);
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
    g_hash_table_unref(blocks->all);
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

static struct vt_block *intern(struct vt_blocks *blocks, const struct vt_block *model)
{
    struct vt_block *block = g_malloc(sizeof *block + model->n_instructions);

    *block = *model;
    block->lengths = memcpy(block + 1, model->lengths, model->n_instructions);
    g_hash_table_add(blocks->all, block);
    return block;
}

struct vt_block *vt_blocks_get(struct vt_blocks *blocks, struct vt_space *space, uint64_t ip,
                               enum vt_exec_mode mode)
{
    uint8_t lengths[MAX_INSTRUCTIONS];
    struct vt_block model = {.ip = ip,
                             .next_ip = ip,
                             .space = vt_image_home(blocks->image, space, ip),
                             .mode = mode,
                             .lengths = lengths};
    struct vt_block *block = g_hash_table_lookup(blocks->all, &model);
    ZydisDecodedInstruction instruction;

    if (block || mode > VT_MODE_32)
        return block;
    while (model.kind == VT_STEP_PLAIN && model.n_instructions < MAX_INSTRUCTIONS &&
           vt_page_floor(model.next_ip) == vt_page_floor(ip) &&
           decode(blocks, &model, &instruction)) {
        lengths[model.n_instructions++] = instruction.length;
        model.next_ip += instruction.length;
        model.kind = classify(&instruction);
        model.target_ip = model.next_ip + instruction.raw.imm[0].value.u;
    }
    if (mode != VT_MODE_64)
        model.target_ip = (uint32_t)model.target_ip;
    return model.n_instructions ? intern(blocks, &model) : NULL;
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
    struct vt_block *prefix = g_hash_table_lookup(blocks->all, &model);

    if (prefix)
        return prefix;
    for (unsigned i = 0; i < n_instructions; i++)
        model.next_ip += block->lengths[i];
    return intern(blocks, &model);
}

int vt_block_index_of(const struct vt_block *block, uint64_t ip)
{
    uint64_t at = block->ip;

    for (int i = 0; i < block->n_instructions && at <= ip; at += block->lengths[i++])
        if (at == ip)
            return i;
    return -1;
}
