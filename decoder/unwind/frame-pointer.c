/* A path with no call on it is sure to be this function's, and so whatever it shows holds. After a
 * call, which may never return, any code can follow. Such a path counts only if it ends by taking
 * down a frame to which RBP points. */

#include "decoder/unwind/frame-pointer.h"

#include <Zydis/Zydis.h>
#include <string.h>

#define WORD 8
#define MAX_INSTRUCTIONS 4096
#define MAX_FRAME_BYTES (1 << 24)
#define MAX_CALL_BYTES 7

/* In terms of the registers at the start of the walk. */
struct path {
    uint64_t gva;
    unsigned n_calls;
    struct vt_location sp, bp;
    struct vt_location slot, slot_value; /* where the path has saved RBP, and what that was */
};

struct walk {
    const struct vt_code_reader *reader;
    const struct vt_code_position *position;
    ZydisDecoder decoder;
    GQueue paths; /* those with fewer calls first */
    GHashTable *visited;
    bool seeks_set_up; /* and so passes over paths that return */

    struct vt_frame_rule *rule;
    bool calls_with_same_frame;
    bool calls_before_frame;
    bool changes_stack;   /* while RBP stays as it is */
    int64_t frame_offset; /* of the frame that was set up, from RSP at that moment; or -1 */
    uint64_t set_up_gva;  /* just after that, which may be beyond a tail call */
};

struct instruction {
    ZydisDecodedInstruction is;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static const struct vt_location unknown;

static size_t read_code(const struct vt_code_reader *reader, uint64_t gva, uint8_t *bytes,
                        size_t size)
{
    size_t done = reader->read(reader->context, gva, bytes, size);

    return done && done < size
               ? done + reader->read(reader->context, gva + done, bytes + done, size - done)
               : done;
}

static bool are_same(struct vt_location a, struct vt_location b)
{
    return a.kind != VT_LOCATION_UNKNOWN && a.kind == b.kind && a.base == b.base &&
           a.offset == b.offset;
}

static struct vt_location add(struct vt_location location, int64_t bytes)
{
    if (location.kind != VT_LOCATION_VALUE || bytes < -MAX_FRAME_BYTES || bytes > MAX_FRAME_BYTES ||
        ABS(location.offset + bytes) > MAX_FRAME_BYTES)
        return unknown;
    return vt_location_value(location.base, location.offset + bytes);
}

static struct vt_location load(const struct path *path, struct vt_location address)
{
    if (are_same(address, path->slot))
        return path->slot_value;
    return address.kind == VT_LOCATION_VALUE ? vt_location_saved(address.base, address.offset)
                                             : unknown;
}

static bool is_register(const ZydisDecodedOperand *operand, ZydisRegister name)
{
    return operand->type == ZYDIS_OPERAND_TYPE_REGISTER && operand->reg.value == name;
}

static struct vt_location value_of(const struct path *path, ZydisRegister name)
{
    if (name == ZYDIS_REGISTER_RSP)
        return path->sp;
    return name == ZYDIS_REGISTER_RBP ? path->bp : unknown;
}

static struct vt_location address_of(const struct path *path, const ZydisDecodedOperand *operand)
{
    return operand->type == ZYDIS_OPERAND_TYPE_MEMORY && operand->mem.index == ZYDIS_REGISTER_NONE
               ? add(value_of(path, operand->mem.base), operand->mem.disp.value)
               : unknown;
}

/* What an instruction puts into its first operand, which is RSP or RBP. */
static struct vt_location result_of(const struct path *path, const struct instruction *it)
{
    const ZydisDecodedOperand *source = &it->operands[1];
    int32_t number = source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? source->imm.value.s : 0;
    struct vt_location old = number ? value_of(path, it->operands[0].reg.value) : unknown;

    switch (it->is.mnemonic) {
    case ZYDIS_MNEMONIC_MOV:
        return source->type == ZYDIS_OPERAND_TYPE_REGISTER ? value_of(path, source->reg.value)
                                                           : load(path, address_of(path, source));
    case ZYDIS_MNEMONIC_LEA:
        return address_of(path, source);
    case ZYDIS_MNEMONIC_ADD:
        return add(old, number);
    case ZYDIS_MNEMONIC_SUB:
        return add(old, -(int64_t)number);
    default:
        return unknown;
    }
}

static void save_bp(struct path *path, struct vt_location slot)
{
    path->slot = slot;
    path->slot_value = path->bp;
}

static void move_stack(struct path *path, const struct instruction *it)
{
    bool is_bp = is_register(it->operands, ZYDIS_REGISTER_RBP);
    int size = it->is.operand_width == 16 ? 2 : WORD;

    if (it->is.meta.category == ZYDIS_CATEGORY_PUSH || it->is.mnemonic == ZYDIS_MNEMONIC_PUSHFQ) {
        path->sp = add(path->sp, -size);
        if (is_bp)
            save_bp(path, path->sp);
        return;
    }
    if (it->is.mnemonic == ZYDIS_MNEMONIC_LEAVE)
        path->sp = path->bp;
    if (is_bp || it->is.mnemonic == ZYDIS_MNEMONIC_LEAVE)
        path->bp = load(path, path->sp);
    path->sp = is_register(it->operands, ZYDIS_REGISTER_RSP) ? unknown : add(path->sp, size);
}

static void run(struct path *path, const struct instruction *it)
{
    const struct path before = *path;

    switch (it->is.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH:
    case ZYDIS_MNEMONIC_PUSHFQ:
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_POPFQ:
    case ZYDIS_MNEMONIC_LEAVE:
        move_stack(path, it);
        return;
    case ZYDIS_MNEMONIC_MOV:
        if (is_register(&it->operands[1], ZYDIS_REGISTER_RBP) &&
            address_of(path, it->operands).kind)
            save_bp(path, address_of(path, it->operands));
        break;
    default:
        break;
    }
    for (unsigned i = 0; i < it->is.operand_count; i++) {
        const ZydisDecodedOperand *operand = &it->operands[i];

        if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
            !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;

        ZydisRegister whole =
            ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

        if (whole == ZYDIS_REGISTER_RSP || whole == ZYDIS_REGISTER_RBP)
            *(whole == ZYDIS_REGISTER_RSP ? &path->sp : &path->bp) =
                !i && whole == operand->reg.value ? result_of(&before, it) : unknown;
    }
}

static struct vt_frame_rule *new_rule(struct vt_location cfa, struct vt_location bp)
{
    struct vt_frame_rule *rule = vt_frame_rule_new_call(cfa);

    rule->is_from_code = true;
    rule->registers[VT_RBP] = bp;
    return rule;
}

static struct vt_frame_rule *new_frame_rule(struct vt_location frame)
{
    struct vt_frame_rule *rule =
        new_rule(vt_location_value(VT_RBP, 2 * WORD), vt_location_saved(VT_RBP, 0));

    rule->frame_pointer = frame;
    return rule;
}

static void take_return(struct walk *walk, const struct path *path)
{
    struct vt_location frame = add(path->sp, -WORD);

    if (path->sp.kind != VT_LOCATION_VALUE || walk->seeks_set_up)
        return;
    if (!path->n_calls)
        walk->rule = new_rule(add(path->sp, WORD), path->bp);
    else if (are_same(path->bp, vt_location_saved(frame.base, frame.offset)))
        walk->rule = new_frame_rule(frame);
}

/* Whether RBP has just been pointed to its own saved value, within the stack. The walk may have
 * begun after that was saved. */
static bool sets_up_frame(const struct path *before, const struct path *path)
{
    return path->bp.kind == VT_LOCATION_VALUE && path->sp.kind == VT_LOCATION_VALUE &&
           path->bp.base == path->sp.base && path->bp.offset >= path->sp.offset &&
           !are_same(path->bp, before->bp) && (are_same(path->bp, path->slot) || !path->slot.kind);
}

static void take_set_up(struct walk *walk, const struct path *before, const struct path *path)
{
    walk->calls_before_frame |= path->n_calls == 1;
    if (path->n_calls)
        return;
    walk->set_up_gva = path->gva;
    walk->frame_offset = path->bp.offset - path->sp.offset;
    walk->rule = new_rule(add(path->bp, 2 * WORD), before->bp);
    if (!path->slot.kind)
        walk->rule->frame_pointer = load(path, path->bp);
}

static void add_path(struct walk *walk, const struct path *path, bool is_later)
{
    (is_later ? g_queue_push_tail : g_queue_push_head)(&walk->paths, g_memdup2(path, sizeof *path));
}

static bool has_left_function(const struct walk *walk, const struct path *path)
{
    const struct vt_code_position *position = walk->position;

    return path->n_calls && position->function_bytes &&
           path->gva - position->function_gva >= position->function_bytes;
}

static void take_jump(struct walk *walk, struct path path, const struct instruction *it)
{
    if (it->operands->type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return;
    path.gva += it->operands->imm.value.s;
    if (walk->reader->is_return_thunk(walk->reader->context, path.gva))
        take_return(walk, &path);
    else
        add_path(walk, &path, false);
}

static bool stops(const ZydisDecodedInstruction *instruction)
{
    return instruction->mnemonic == ZYDIS_MNEMONIC_INT3 ||
           instruction->mnemonic == ZYDIS_MNEMONIC_UD2 ||
           instruction->mnemonic == ZYDIS_MNEMONIC_UD1 ||
           instruction->meta.category == ZYDIS_CATEGORY_SYSRET ||
           instruction->meta.category == ZYDIS_CATEGORY_RET;
}

/* Returns whether the path goes on. */
static bool step(struct walk *walk, struct path *path)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    struct instruction it = {0};

    if (has_left_function(walk, path) || !g_hash_table_add(walk->visited, (void *)path->gva) ||
        !ZYAN_SUCCESS(ZydisDecoderDecodeFull(
            &walk->decoder, bytes, read_code(walk->reader, path->gva, bytes, sizeof bytes), &it.is,
            it.operands)))
        return false;
    path->gva += it.is.length;
    if (it.is.mnemonic == ZYDIS_MNEMONIC_RET && it.is.meta.branch_type == ZYDIS_BRANCH_TYPE_NEAR)
        take_return(walk, path);
    /* Only the kernel goes on after a halt. */
    if (stops(&it.is) || (it.is.mnemonic == ZYDIS_MNEMONIC_HLT && !(path->gva >> 63)))
        return false;
    if (it.is.meta.category == ZYDIS_CATEGORY_CALL) {
        walk->calls_with_same_frame |= are_same(path->bp, vt_location_value(VT_RBP, 0));
        path->n_calls++;
        add_path(walk, path, true);
        return false;
    }
    if (it.is.meta.category == ZYDIS_CATEGORY_COND_BR ||
        it.is.meta.category == ZYDIS_CATEGORY_UNCOND_BR) {
        take_jump(walk, *path, &it);
        return it.is.meta.category == ZYDIS_CATEGORY_COND_BR;
    }

    struct path before = *path;

    run(path, &it);
    walk->changes_stack |= it.is.mnemonic == ZYDIS_MNEMONIC_MOV && !path->sp.kind &&
                           is_register(it.operands, ZYDIS_REGISTER_RSP) &&
                           are_same(path->bp, vt_location_value(VT_RBP, 0));
    if (!sets_up_frame(&before, path))
        return true;
    take_set_up(walk, &before, path);
    return false;
}

static struct walk follow(const struct vt_code_reader *reader,
                          const struct vt_code_position *position, bool seeks_set_up,
                          int64_t *budget)
{
    g_autoptr(GHashTable) visited = g_hash_table_new(NULL, NULL);
    struct walk walk = {.reader = reader,
                        .position = position,
                        .visited = visited,
                        .seeks_set_up = seeks_set_up,
                        .frame_offset = -1};
    int64_t granted = CLAMP(*budget, 0, MAX_INSTRUCTIONS), left = granted;

    ZydisDecoderInit(&walk.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    add_path(&walk,
             &(struct path){.gva = position->gva,
                            .n_calls = position->is_in_call,
                            .sp = vt_location_value(VT_RSP, 0),
                            .bp = vt_location_value(VT_RBP, 0)},
             false);
    while (!walk.rule && left > 0 && walk.paths.length) {
        g_autofree struct path *path = g_queue_pop_head(&walk.paths);

        while (!walk.rule && left-- > 0 && step(&walk, path))
            continue;
    }
    g_queue_clear_full(&walk.paths, g_free);
    *budget -= granted - left;
    walk.visited = NULL;
    return walk;
}

struct vt_frame_rule *vt_frame_pointer_rule(const struct vt_code_reader *reader,
                                            const struct vt_code_position *position,
                                            int64_t *budget)
{
    struct walk here = follow(reader, position, false, budget);

    /* A function that never returns has its frame up at its calls, if it sets one up at its start.
     * Go's call to grow the stack is the exception. */
    if (here.rule || !position->function_bytes || here.calls_before_frame ||
        !(position->is_in_call || here.calls_with_same_frame || here.changes_stack))
        return here.rule;

    struct vt_code_position entry = {position->function_gva, false, position->function_gva,
                                     position->function_bytes};
    struct walk start = follow(reader, &entry, false, budget);
    g_autofree struct vt_frame_rule *rule = start.rule;

    if (start.frame_offset < 0 && here.changes_stack) {
        struct vt_frame_rule *lacking = new_rule(unknown, vt_location_value(VT_RBP, 0));

        lacking->has_only_bp = true;
        return lacking;
    }
    if (start.frame_offset < 0 || !are_same(rule->cfa, vt_location_value(VT_RSP, WORD)))
        return NULL;
    /* Go before 1.21 makes all of its frame first, and the size of that never changes. */
    return new_frame_rule(start.frame_offset && !here.changes_stack
                              ? vt_location_value(VT_RSP, start.frame_offset)
                              : unknown);
}

/* Whether the caller's RBP is on the stack by now, just below the return address. */
static bool has_saved_bp(const struct vt_frame_rule *rule)
{
    return rule->cfa.kind == VT_LOCATION_VALUE &&
           are_same(rule->registers[VT_RBP],
                    vt_location_saved(rule->cfa.base, rule->cfa.offset - 2 * WORD));
}

/* Code without frame pointers saves RBP there too, and then keeps anything in it. So the function
 * must also point RBP there. It may do that only after an early return. */
struct vt_frame_rule *vt_frame_pointer_rule_by_bp(const struct vt_code_reader *reader,
                                                  const struct vt_code_position *position,
                                                  const struct vt_frame_rule *rule, int64_t *budget)
{
    if (!position->function_bytes || !has_saved_bp(rule))
        return NULL;

    struct vt_code_position entry = {position->function_gva, false, position->function_gva,
                                     position->function_bytes};
    struct walk start = follow(reader, &entry, true, budget);
    g_autofree struct vt_frame_rule *first = start.rule;

    return start.frame_offset >= 0 && are_same(first->cfa, vt_location_value(VT_RSP, WORD)) &&
                   start.set_up_gva - position->function_gva <= position->function_bytes
               ? new_frame_rule(unknown)
               : NULL;
}

uint64_t vt_code_direct_callee(const struct vt_code_reader *reader, uint64_t gva)
{
    uint8_t bytes[5];
    int32_t distance;

    if (read_code(reader, gva - sizeof bytes, bytes, sizeof bytes) < sizeof bytes ||
        bytes[0] != 0xe8)
        return 0;
    memcpy(&distance, bytes + 1, sizeof distance);
    return gva + distance;
}

enum vt_call_verdict vt_code_follows_call(const struct vt_code_reader *reader, uint64_t gva)
{
    enum vt_call_verdict verdict = VT_CALL_NONE;
    ZydisDecodedInstruction instruction;
    uint8_t bytes[MAX_CALL_BYTES];
    ZydisDecoder decoder;

    /* Without its prefixes, a call is still a call. */
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    for (size_t size = 2; size <= MAX_CALL_BYTES; size++) {
        if (read_code(reader, gva - size, bytes, size) < size)
            verdict = VT_CALL_UNKNOWN;
        else if (ZYAN_SUCCESS(
                     ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &instruction)) &&
                 instruction.length == size && instruction.mnemonic == ZYDIS_MNEMONIC_CALL)
            return VT_CALL_FOUND;
    }
    return verdict;
}

bool vt_code_has(const struct vt_code_reader *reader, uint64_t gva, const char *wanted)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    size_t size = MIN(strlen(wanted), sizeof bytes);

    return read_code(reader, gva, bytes, size) == size && !memcmp(bytes, wanted, size);
}

bool vt_code_follows_syscall(const struct vt_code_reader *reader, uint64_t gva)
{
    return vt_code_has(reader, gva - 2, "\x0f\x05");
}

struct vt_frame_rule *vt_code_signal_rule(const struct vt_code_reader *reader, uint64_t gva)
{
    /* mov $SYS_rt_sigreturn, %rax; syscall */
    static const uint8_t sigreturn[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
    /* Those of struct sigcontext, which lies five words into struct ucontext. */
    static const uint8_t order[] = {VT_R8,  VT_R9,  VT_R10, VT_R11, VT_R12, VT_R13,
                                    VT_R14, VT_R15, VT_RDI, VT_RSI, VT_RBP, VT_RBX,
                                    VT_RDX, VT_RAX, VT_RCX, VT_RSP, VT_RIP};
    uint8_t bytes[sizeof sigreturn];

    if (read_code(reader, gva, bytes, sizeof bytes) < sizeof bytes ||
        memcmp(bytes, sigreturn, sizeof bytes) != 0)
        return NULL;

    struct vt_frame_rule *rule = vt_frame_rule_new(VT_RULE_SIGNAL);

    rule->cfa = vt_location_value(VT_RSP, 5 * WORD);
    for (int i = 0; i < (int)G_N_ELEMENTS(order); i++)
        rule->registers[order[i]] = vt_location_saved(VT_CFA, i * WORD);
    return rule;
}
