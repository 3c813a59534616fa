#include "decoder/why/spin.h"

#include "decoder/analysis/steps.h"

#include <Zydis/Zydis.h>

/* A spin is so many turns, with no more than so many instructions from each to the next. */
#define MIN_TURNS 100
#define MAX_TURN_INSTRUCTIONS 64

/* It lasts through an interrupt of so many, unless that switches threads. */
#define MAX_INTERRUPT_INSTRUCTIONS 100000

/* A block's note. */
enum nature {
    UNSEEN,
    WORKS,
    IDLES, /* it changes nothing that could end a loop */
    POLLS, /* the same, and reads memory */
    PAUSES,
};

struct walk {
    struct vt_image *image;
    ZydisDecoder decoder;
    struct vt_space *space;
    GHashTable *spins;

    const struct vt_block *polled; /* with only idle blocks since */
    const struct vt_block *loop;
    struct vt_space *loop_space;
    struct vt_interval time;
    uint64_t turns;
    unsigned since_turn;
    int interrupt_left; /* instructions; more than 0 within one */
};

static bool only_looks(const ZydisDecodedInstruction *instruction)
{
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_BT:
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_CMPXCHG:
    case ZYDIS_MNEMONIC_JMP:
    case ZYDIS_MNEMONIC_LFENCE:
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_XCHG:
        return true;
    default:
        return instruction->meta.category == ZYDIS_CATEGORY_COND_BR;
    }
}

/* A pointer that is loaded through a pointer may be the walk of a list. */
static enum nature nature_of(const ZydisDecodedInstruction *instruction,
                             const ZydisDecodedOperand *operands)
{
    bool moves = instruction->mnemonic == ZYDIS_MNEMONIC_MOV, reads = false;

    if (instruction->mnemonic == ZYDIS_MNEMONIC_PAUSE)
        return PAUSES;
    if (!only_looks(instruction) || (moves && operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY))
        return WORKS;
    if (moves && operands[0].size == 64 && operands[1].type == ZYDIS_OPERAND_TYPE_MEMORY &&
        operands[1].mem.base != ZYDIS_REGISTER_RIP && operands[1].mem.base != ZYDIS_REGISTER_RSP &&
        operands[1].mem.base != ZYDIS_REGISTER_RBP)
        return WORKS;
    for (unsigned i = 0; i < instruction->operand_count_visible; i++)
        reads |= operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY;
    return reads && instruction->mnemonic != ZYDIS_MNEMONIC_NOP ? POLLS : IDLES;
}

static enum nature examine(const struct walk *walk, const struct vt_block *block)
{
    unsigned natures = 0;
    uint64_t ip = block->ip;

    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        size_t size = vt_image_read(walk->image, block->space, ip, bytes, block->lengths[i]);
        ZydisDecodedInstruction instruction;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];

        natures |= 1u << (ZYAN_SUCCESS(ZydisDecoderDecodeFull(&walk->decoder, bytes, size,
                                                              &instruction, operands))
                              ? nature_of(&instruction, operands)
                              : WORKS);
    }
    return natures & 1u << PAUSES  ? PAUSES
           : natures & 1u << WORKS ? WORKS
           : natures & 1u << POLLS ? POLLS
                                   : IDLES;
}

/* The search for a way from an instruction back to itself. */
struct search {
    ZydisDecoder decoder;
    vt_spin_read_fn *read;
    void *context;
    uint64_t gva;
    uint64_t path[MAX_TURN_INSTRUCTIONS];
    unsigned steps_left;
};

static bool is_on_path(const struct search *search, unsigned length, uint64_t gva)
{
    for (unsigned i = 0; i < length; i++)
        if (search->path[i] == gva)
            return true;
    return false;
}

/* `natures` has a bit for each that the `length` instructions before have. */
static bool leads_back(struct search *search, uint64_t gva, unsigned length, unsigned natures)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZyanU64 target;

    if (length && gva == search->gva)
        return natures & 1u << PAUSES || (natures & 1u << POLLS && !(natures & 1u << WORKS));
    if (length == MAX_TURN_INSTRUCTIONS || !search->steps_left || is_on_path(search, length, gva))
        return false;
    search->steps_left--;
    search->path[length] = gva;

    size_t size = search->read(search->context, gva, bytes, sizeof bytes);

    if (!ZYAN_SUCCESS(
            ZydisDecoderDecodeFull(&search->decoder, bytes, size, &instruction, operands)))
        return false;
    natures |= 1u << nature_of(&instruction, operands);

    bool may_go_on = instruction.meta.category == ZYDIS_CATEGORY_COND_BR;
    bool jumps = may_go_on || instruction.meta.category == ZYDIS_CATEGORY_UNCOND_BR;

    if (jumps && operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
        ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&instruction, operands, gva, &target)) &&
        leads_back(search, target, length + 1, natures))
        return true;
    return (may_go_on || !instruction.meta.branch_type) &&
           leads_back(search, gva + instruction.length, length + 1, natures);
}

bool vt_spin_has_loop_at(uint64_t gva, vt_spin_read_fn *read, void *context)
{
    struct search search = {
        .read = read, .context = context, .gva = gva, .steps_left = 4 * MAX_TURN_INSTRUCTIONS};

    ZydisDecoderInit(&search.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    return leads_back(&search, gva, 0, 0);
}

static void spin_free(void *pointer)
{
    struct vt_spin *spin = pointer;

    g_array_unref(spin->times);
    g_free(spin);
}

static void keep_spin(struct walk *walk)
{
    struct vt_site site = vt_site_at(walk->image, walk->loop_space, walk->loop->ip);
    void *key = site.function ? (void *)site.function : (void *)walk->loop;
    struct vt_spin *spin = g_hash_table_lookup(walk->spins, key);

    if (!spin) {
        spin = g_new(struct vt_spin, 1);
        *spin = (struct vt_spin){site, walk->loop->ip,
                                 g_array_new(false, false, sizeof(struct vt_interval)), 0};
        g_hash_table_insert(walk->spins, key, spin);
    }
    g_array_append_val(spin->times, walk->time);
}

static void end_spin(struct walk *walk)
{
    if (walk->turns >= MIN_TURNS)
        keep_spin(walk);
    walk->turns = 0;
    walk->interrupt_left = 0;
}

static void take_event(struct walk *walk, const struct vt_block *event, uint64_t tsc)
{
    if (event->kind == VT_STEP_SPACE)
        walk->space = event->space;
    else if (event->kind == VT_STEP_RESUME && walk->turns)
        walk->time.end_tsc = MAX(walk->time.end_tsc, tsc);
    else if (event->kind == VT_STEP_INTERRUPT && walk->turns)
        walk->interrupt_left = MAX_INTERRUPT_INSTRUCTIONS;
    else if (event->kind >= VT_STEP_GAP)
        end_spin(walk);
}

static void pass_interrupt(struct walk *walk, struct vt_block *block, uint64_t tsc)
{
    walk->interrupt_left -= block->n_instructions;
    if (walk->interrupt_left <= 0 || vt_block_is_landmark(block)) {
        end_spin(walk);
    } else if (block->kind == VT_STEP_FAR_RETURN) {
        walk->interrupt_left = 0;
        walk->time.end_tsc = MAX(walk->time.end_tsc, tsc);
    }
}

static void take_block(struct walk *walk, struct vt_block *step, uint64_t tsc)
{
    if (!step->note)
        step->note = GUINT_TO_POINTER(examine(walk, step));

    enum nature nature = GPOINTER_TO_UINT(step->note);
    bool turns = nature == PAUSES || (nature == POLLS && walk->polled == step);

    if (nature == WORKS ||
        (nature == POLLS && (!walk->polled || walk->since_turn > MAX_TURN_INSTRUCTIONS)))
        walk->polled = nature == POLLS ? step : NULL;
    if (!turns) {
        walk->since_turn = MIN(walk->since_turn + step->n_instructions, 2 * MAX_TURN_INSTRUCTIONS);
        if (walk->since_turn > MAX_TURN_INSTRUCTIONS)
            end_spin(walk);
        return;
    }
    if (!walk->turns++)
        walk->time.begin_tsc = MAX(walk->time.end_tsc, tsc);
    walk->time.end_tsc = MAX(walk->time.end_tsc, tsc);
    walk->loop = step;
    walk->loop_space = walk->space;
    walk->since_turn = 0;
}

static void take_step(void *context, struct vt_block *step, uint64_t tsc)
{
    struct walk *walk = context;

    if (!step->n_instructions)
        take_event(walk, step, tsc);
    else if (walk->interrupt_left)
        pass_interrupt(walk, step, tsc);
    else
        take_block(walk, step, tsc);
}

bool vt_spin_find(struct vt_spin *longest, struct vt_capture *capture,
                  const struct vt_selection *selection, const struct vt_decoding *decoding,
                  const struct vt_flow_slices *slices, GError **error)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);
    g_autoptr(GHashTable) spins = g_hash_table_new_full(NULL, NULL, NULL, spin_free);
    struct walk walk = {.image = capture->image, .space = capture->image->shared, .spins = spins};
    GHashTableIter iter;
    void *value;

    *longest = (struct vt_spin){0};
    ZydisDecoderInit(&walk.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!vt_steps_each(capture, book, g_array_index(selection->vcpus, unsigned, 0), selection,
                       decoding, take_step, &walk, error))
        return false;
    end_spin(&walk);
    for (g_hash_table_iter_init(&iter, spins); g_hash_table_iter_next(&iter, NULL, &value);) {
        struct vt_spin *spin = value;

        if (vt_site_is_idle(&spin->site))
            continue;
        spin->ticks = vt_flow_slices_scale(slices, spin->times, NULL);
        if (spin->ticks > longest->ticks ||
            (spin->ticks == longest->ticks && spin->ip < longest->ip))
            *longest = *spin;
    }
    if (longest->times)
        g_array_ref(longest->times);
    return true;
}
