#include "decoder/unwind/unwinder.h"

#include "decoder/flow/index.h"
#include "decoder/unwind/kernel-stubs.h"

#include <string.h>

#define WORD 8

/* For all samples together. Each stands for some seconds. */
#define MAX_SITES (1u << 20)
#define MAX_TABLE_BYTES (256 << 20)
#define MAX_INSTRUCTIONS (16 << 20)

/* Of a function that calls one which changes stacks: its largest frame, and how far away it is. */
#define MAX_CALLER_FRAME_BYTES 1024
#define MAX_CALLER_DISTANCE (UINT64_C(256) << 20)

#define ENTRY_STACK_BYTES 4096
#define INTERRUPT_FRAME_BYTES 40

/* Linux's selectors. */
#define KERNEL_CS 0x10
#define USER_CS 0x33

/* An address at which a frame stands. */
struct site {
    void *space;
    uint64_t gva;
    bool is_in_call; /* `gva` is a return address */
    bool lacks_sp;   /* only an innermost frame can */

    uint64_t function_gva; /* 0 if unknown */
    bool is_code;
    bool is_plausible; /* as a return address */
    bool is_syscall_entry, follows_syscall, is_interrupt_return;
    bool may_have_saved_registers; /* to which RBP then points, with its lowest bit set */
    struct vt_frame_rule *rule;    /* may be NULL */
};

struct vt_unwinder {
    struct vt_unwind_source source;
    GHashTable *sites;
    int64_t table_bytes_left, instructions_left;
    struct vt_frame_rule *saved_at_bp, *saved_at_sp; /* for struct pt_regs */
    struct vt_frame_rule *below_bp, *on_entry_stack; /* the CFA is set for each use */
    struct vt_stack_frame frames[VT_STACK_MAX_FRAMES];
};

struct reading {
    const struct vt_unwind_source *source;
    void *space;
};

/* Where stacks begin that no table covers: those of Go, and of a kernel without ORC. */
static const char *const outermost[] = {
    "runtime.goexit",
    "runtime.mcall",
    "runtime.mstart",
    "runtime.morestack",
    "runtime.rt0_go",
    "ret_from_fork_asm",
    "secondary_startup_64_no_verify",
    "common_startup_64",
    "secondary_startup_64",
};

static guint hash_site(const void *pointer)
{
    const struct site *site = pointer;

    return vt_hash_pair((uintptr_t)site->space + site->is_in_call, site->gva);
}

static gboolean same_site(const void *left, const void *right)
{
    const struct site *a = left, *b = right;

    return a->gva == b->gva && a->space == b->space && a->is_in_call == b->is_in_call &&
           a->lacks_sp == b->lacks_sp;
}

static void site_free(void *pointer)
{
    g_free(((struct site *)pointer)->rule);
    g_free(pointer);
}

struct vt_unwinder *vt_unwinder_new(const struct vt_unwind_source *source)
{
    struct vt_unwinder *unwinder = g_new(struct vt_unwinder, 1);

    unwinder->source = *source;
    unwinder->sites = g_hash_table_new_full(hash_site, same_site, site_free, NULL);
    unwinder->table_bytes_left = MAX_TABLE_BYTES;
    unwinder->instructions_left = MAX_INSTRUCTIONS;
    unwinder->saved_at_sp = vt_frame_rule_new_saved_registers(VT_RSP, 0);
    unwinder->saved_at_bp = vt_frame_rule_new_saved_registers(VT_RBP, -1);
    unwinder->below_bp = vt_frame_rule_new_call(vt_location_value(VT_RBP, 0));
    unwinder->below_bp->is_from_code = true;
    unwinder->below_bp->registers[VT_RBP] = vt_location_value(VT_RBP, 0);
    unwinder->on_entry_stack = vt_frame_rule_new_interrupt(VT_RSP, 0);
    return unwinder;
}

void vt_unwinder_free(struct vt_unwinder *unwinder)
{
    g_hash_table_unref(unwinder->sites);
    g_free(unwinder->on_entry_stack);
    g_free(unwinder->below_bp);
    g_free(unwinder->saved_at_bp);
    g_free(unwinder->saved_at_sp);
    g_free(unwinder);
}

bool vt_unwinder_is_exhausted(const struct vt_unwinder *unwinder)
{
    return unwinder->table_bytes_left <= 0 || unwinder->instructions_left <= 0 ||
           g_hash_table_size(unwinder->sites) == MAX_SITES;
}

static bool is_kernel(uint64_t gva)
{
    return gva >> 63;
}

static size_t read_code(void *context, uint64_t gva, uint8_t *bytes, size_t size)
{
    const struct reading *it = context;

    return is_kernel(gva) == !it->space
               ? it->source->read_code(it->source->context, it->space, gva, bytes, size)
               : 0;
}

static bool is_return_thunk(void *context, uint64_t gva)
{
    const struct reading *it = context;
    struct vt_unwind_place place = {0};

    return is_kernel(gva) && !it->space &&
           it->source->locate(it->source->context, NULL, gva, &place) && place.function &&
           place.function_gva == gva && g_str_has_suffix(place.function, "_return_thunk");
}

static bool is_outermost(const char *function)
{
    for (size_t i = 0; function && i < G_N_ELEMENTS(outermost); i++) {
        size_t length = strlen(outermost[i]);

        if (!strncmp(function, outermost[i], length) &&
            (!function[length] || g_str_equal(function + length, ".abi0")))
            return true;
    }
    return false;
}

/* Go makes each goroutine return to the middle of `nop; call goexit1; nop`. */
static bool is_goexit(const struct vt_code_reader *reader, uint64_t gva)
{
    uint8_t bytes[8];

    return reader->read(reader->context, gva - 1, bytes, sizeof bytes) == sizeof bytes &&
           gva % 16 == 1 && bytes[0] == 0x90 && bytes[1] == 0xe8 && bytes[6] == 0x90 &&
           bytes[7] == 0xcc;
}

/* The entry of glibc's dynamic loader has no table. It makes two calls (RTLD_START in
 * sysdeps/x86_64/dl-machine.h). */
static bool is_loader_start(const struct vt_code_reader *reader, uint64_t gva)
{
    /* mov %rsp, %rdi; call _dl_start; mov %rax, %r12 */
    if (vt_code_has(reader, gva - 8, "\x48\x89\xe7\xe8") &&
        vt_code_has(reader, gva, "\x49\x89\xc4"))
        return true;
    /* call _dl_init; lea _dl_fini(%rip), %rdx; mov %r13, %rsp; jmp *%r12 */
    return vt_code_has(reader, gva, "\x48\x8d\x15") &&
           vt_code_has(reader, gva + 7, "\x4c\x89\xec\x41\xff\xe4");
}

static struct vt_frame_rule *rule_from_code(struct vt_unwinder *unwinder,
                                            const struct vt_code_reader *reader, struct site *site,
                                            const struct vt_unwind_place *place)
{
    struct vt_code_position position = {site->gva, site->is_in_call, place->function_gva,
                                        place->function_bytes};
    struct vt_frame_rule *rule = site->space ? vt_code_signal_rule(reader, site->gva) : NULL;

    if (rule)
        return rule;
    if (site->is_in_call &&
        (is_outermost(place->function) ||
         (site->space && (is_goexit(reader, site->gva) || is_loader_start(reader, site->gva)))))
        return vt_frame_rule_new(VT_RULE_OUTERMOST);
    if (!site->space && !place->orc && site->is_in_call && site->is_syscall_entry)
        return vt_frame_rule_new_saved_registers(VT_RSP, 0);
    site->may_have_saved_registers = !site->space && !place->orc && site->is_in_call;
    rule = vt_frame_pointer_rule(reader, &position, &unwinder->instructions_left);
    if (!rule || !site->lacks_sp)
        return rule;

    g_autofree struct vt_frame_rule *by_sp = rule;

    return vt_frame_pointer_rule_by_bp(reader, &position, by_sp, &unwinder->instructions_left);
}

static void examine(struct vt_unwinder *unwinder, struct site *site)
{
    struct reading reading = {&unwinder->source, site->space};
    struct vt_code_reader reader = {read_code, is_return_thunk, &reading};
    struct vt_unwind_place place = {0};

    /* A call can be the last instruction of its function. */
    uint64_t within = site->gva - site->is_in_call;

    site->is_code = is_kernel(within) == !site->space &&
                    unwinder->source.locate(unwinder->source.context, site->space, within, &place);
    if (!site->is_code)
        return;
    site->function_gva = place.function_gva;
    site->follows_syscall = site->space && vt_code_follows_syscall(&reader, site->gva);
    site->is_syscall_entry = !site->space && vt_kernel_stub_is_syscall(place.function ?: "");
    site->is_interrupt_return =
        !site->space && vt_kernel_stub_is_interrupt_return(place.function ?: "");
    if (place.orc)
        site->rule = vt_orc_tables_rule(place.orc, within);
    else if (place.eh_frame)
        site->rule =
            vt_eh_frame_find(place.eh_frame, within - place.bias, &unwinder->table_bytes_left);

    bool has_table = site->rule;

    /* Where the kernel's own table says nothing, its code does something unusual with the stack. */
    if (!has_table && !(place.orc && vt_orc_tables_cover(place.orc, within)))
        site->rule = rule_from_code(unwinder, &reader, site, &place);

    /* Linux marks its entry code as the end of a stack until it has saved the registers. */
    if (!site->space && !site->is_in_call && site->rule && site->rule->kind == VT_RULE_OUTERMOST)
        g_clear_pointer(&site->rule, g_free);
    if (!site->space && !site->is_in_call && !site->rule && place.function)
        site->rule = vt_kernel_stub_rule(&reader, place.function, place.function_gva, site->gva);
    if (!site->is_in_call)
        return;

    enum vt_call_verdict verdict = vt_code_follows_call(&reader, site->gva);

    /* Some return addresses are pushed by hand: a signal's, and the first of a stack. */
    site->is_plausible = verdict == VT_CALL_FOUND || (verdict == VT_CALL_UNKNOWN && has_table) ||
                         (site->rule && site->rule->kind != VT_RULE_CALL);
}

static const struct site *find_site_by_key(struct vt_unwinder *unwinder, struct site key)
{
    static const struct site nowhere;

    if (is_kernel(key.gva))
        key.space = NULL;

    struct site *site = g_hash_table_lookup(unwinder->sites, &key);

    if (site)
        return site;
    if (g_hash_table_size(unwinder->sites) == MAX_SITES)
        return &nowhere;
    site = g_memdup2(&key, sizeof key);
    examine(unwinder, site);
    g_hash_table_add(unwinder->sites, site);
    return site;
}

static const struct site *find_site(struct vt_unwinder *unwinder, void *space, uint64_t gva,
                                    bool is_in_call)
{
    return find_site_by_key(unwinder,
                            (struct site){.space = space, .gva = gva, .is_in_call = is_in_call});
}

/* One stack, as far as it has been unwound. */
struct progress {
    struct vt_unwinder *unwinder;
    void *space;
    const struct vt_stack_copy *copy;
    struct vt_registers registers;
    const struct site *site;
    unsigned n_frames;
    enum vt_stack_end end;

    /* A system call that has set up a signal returns to the handler, which has not made that call.
     * This counts the frames before such a handler's, until the signal's frame is passed; or 0. */
    unsigned n_before_handler;
};

static bool end_with(struct progress *it, enum vt_stack_end end)
{
    it->end = end;
    return false;
}

/* The CPU's frame has the code segment after the address. 32-bit code is not unwound. */
static bool is_interrupt_frame(const struct progress *it)
{
    uint64_t cs;

    return vt_stack_copy_read(it->copy, it->registers.values[VT_CFA] + WORD, &cs) &&
           (uint16_t)cs == (is_kernel(it->registers.values[VT_RIP]) ? KERNEL_CS : USER_CS);
}

/* A call stays on its side of the kernel's boundary, and its caller's frame lies higher. But the
 * kernel's calls can change stacks, and a function can hold its return address in a register. */
static bool is_call_frame(const struct progress *it, const struct vt_frame_rule *rule, uint64_t gva,
                          uint64_t sp)
{
    const uint64_t *values = it->registers.values;

    if (is_kernel(values[VT_RIP]) != is_kernel(gva))
        return false;
    if (values[VT_RSP] == sp)
        return !it->site->is_in_call && !rule->is_from_code;
    return values[VT_RSP] > sp || is_kernel(gva) || rule->cfa.base != VT_RSP;
}

static bool is_caller(const struct progress *it, const struct vt_frame_rule *rule,
                      const struct vt_registers *before)
{
    const uint64_t *values = it->registers.values;

    if (rule->kind == VT_RULE_CALL)
        return is_call_frame(it, rule, before->values[VT_RIP], before->values[VT_RSP]);
    if (rule->kind == VT_RULE_INTERRUPT)
        return is_interrupt_frame(it);
    return !is_kernel(values[VT_RIP]) && !is_kernel(values[VT_RSP]);
}

/* If it fails, the registers stay as they were. */
static enum vt_frame_rule_result apply(struct progress *it, const struct vt_frame_rule *rule)
{
    struct vt_registers before = it->registers;
    enum vt_frame_rule_result result = vt_frame_rule_apply(rule, it->copy, &it->registers);

    if (result == VT_RULE_APPLIED && !is_caller(it, rule, &before))
        result = VT_RULE_FAILED;
    if (result != VT_RULE_APPLIED)
        it->registers = before;
    return result;
}

/* The function that the word is a return address in, if that has called the site's function and has
 * a frame of just this size; or 0. */
static uint64_t match_caller(const struct progress *it, const struct vt_code_reader *reader,
                             uint64_t word, int32_t frame_bytes)
{
    if (word - it->site->gva + MAX_CALLER_DISTANCE > 2 * MAX_CALLER_DISTANCE ||
        vt_code_direct_callee(reader, word) != it->site->function_gva)
        return 0;

    const struct site *caller = find_site(it->unwinder, it->space, word, true);
    struct vt_location bp = caller->rule ? caller->rule->frame_pointer : (struct vt_location){0};

    return bp.kind == VT_LOCATION_VALUE && bp.base == VT_RSP && bp.offset == frame_bytes
               ? caller->function_gva
               : 0;
}

/* Before 1.21, Go's systemstack() has no frame, so its return address lies an unknown way below
 * RBP. Earlier calls have left theirs there too. Only one may fit both the frame and the call that
 * made the frame. */
static const struct vt_frame_rule *find_rule_by_bp(const struct progress *it)
{
    struct reading reading = {&it->unwinder->source, it->space};
    struct vt_code_reader reader = {read_code, is_return_thunk, &reading};
    struct vt_frame_rule *rule = it->unwinder->below_bp;
    uint64_t bp = it->registers.values[VT_RBP], word;
    unsigned n_found = 0;

    if (!it->space || !(it->registers.known >> VT_RBP & 1) ||
        !vt_stack_copy_read(it->copy, bp + WORD, &word))
        return NULL;

    uint64_t owner = vt_code_direct_callee(&reader, word);

    for (int32_t size = 0;
         size < MAX_CALLER_FRAME_BYTES && vt_stack_copy_read(it->copy, bp - size - WORD, &word);
         size += WORD) {
        uint64_t function = match_caller(it, &reader, word, size);

        if (function && (!owner || function == owner)) {
            rule->cfa = vt_location_value(VT_RBP, -size);
            n_found++;
        }
    }
    return n_found == 1 ? rule : NULL;
}

/* To change page tables, the kernel copies the CPU's frame to the top of the entry stack, which is
 * one page, and pushes up to two words below it. */
static const struct vt_frame_rule *find_rule_on_entry_stack(const struct progress *it)
{
    uint64_t offset = ENTRY_STACK_BYTES - INTERRUPT_FRAME_BYTES -
                      it->registers.values[VT_RSP] % ENTRY_STACK_BYTES;

    if (offset > 2 * (uint64_t)WORD)
        return NULL;
    it->unwinder->on_entry_stack->cfa = vt_location_value(VT_RSP, offset);
    return it->unwinder->on_entry_stack;
}

static const struct vt_frame_rule *choose_rule(const struct progress *it)
{
    if (!it->site->rule && it->site->is_interrupt_return)
        return find_rule_on_entry_stack(it);
    if (it->site->rule && it->site->rule->has_only_bp)
        return find_rule_by_bp(it);

    bool has_odd_bp = it->registers.known >> VT_RBP & 1 && it->registers.values[VT_RBP] & 1;

    /* ENCODE_FRAME_POINTER in arch/x86/include/asm/frame.h */
    return it->site->may_have_saved_registers && has_odd_bp ? it->unwinder->saved_at_bp
                                                            : it->site->rule;
}

static enum vt_stack_entry entry_of(const struct site *site, const struct vt_frame_rule *rule)
{
    if (rule->kind == VT_RULE_INTERRUPT || rule->kind == VT_RULE_SYSCALL)
        return site->is_syscall_entry ? VT_STACK_SYSCALL : VT_STACK_INTERRUPT;
    return rule->kind == VT_RULE_SIGNAL ? VT_STACK_SIGNAL : VT_STACK_CALLED;
}

/* Adds the next frame, or says why there is none. */
static bool add_caller(struct progress *it)
{
    const struct vt_frame_rule *rule = choose_rule(it);
    const uint64_t *values = it->registers.values;
    uint64_t gva = values[VT_RIP];

    if (!rule)
        return end_with(it, VT_STACK_NO_TABLE);
    if (rule->kind == VT_RULE_OUTERMOST)
        return end_with(it, VT_STACK_WHOLE);

    enum vt_frame_rule_result result = apply(it, rule);

    /* error_entry() leaves the registers on its caller's stack, and then calls on or returns. */
    if (result == VT_RULE_FAILED && rule->kind == VT_RULE_INTERRUPT)
        result = apply(it, it->unwinder->saved_at_sp);
    if (result == VT_RULE_NOT_COPIED || it->n_frames == VT_STACK_MAX_FRAMES)
        return end_with(it, VT_STACK_NOT_COPIED);
    if (result == VT_RULE_FAILED)
        return end_with(it, VT_STACK_NO_TABLE);

    struct vt_stack_frame *frames = it->unwinder->frames;
    enum vt_stack_entry entry = entry_of(it->site, rule);
    bool is_call = rule->kind == VT_RULE_CALL;

    if (entry == VT_STACK_SIGNAL && it->n_before_handler &&
        it->n_frames == it->n_before_handler + 2) {
        it->n_frames = it->n_before_handler;
        it->n_before_handler = 0;
        entry = VT_STACK_SYSCALL;
    }
    frames[it->n_frames - 1].entry = entry;
    if (is_kernel(gva) && !is_kernel(values[VT_RIP]) && it->unwinder->source.is_kernel_only)
        return end_with(it, VT_STACK_WHOLE);
    it->site = find_site(it->unwinder, it->space, values[VT_RIP], is_call);

    /* A system call can end its function too. But one may return elsewhere, as to a handler. */
    bool is_in_syscall = entry == VT_STACK_SYSCALL && it->site->follows_syscall;

    if (is_in_syscall) {
        const struct site *before = find_site(it->unwinder, it->space, values[VT_RIP] - 1, false);

        if (before->rule && !before->rule->is_from_code)
            it->site = before;
    } else if (entry == VT_STACK_SYSCALL && values[VT_RIP] == it->site->function_gva) {
        it->n_before_handler = it->n_frames;
    }
    if (!it->site->is_code || (is_call && !it->site->is_plausible))
        return end_with(it, VT_STACK_NO_TABLE);

    /* Nothing has called the code that a signal handler returns to. */
    bool is_at_start = is_call && it->site->rule && it->site->rule->kind == VT_RULE_SIGNAL;
    bool is_after = (is_call && !is_at_start) || is_in_syscall;

    frames[it->n_frames++] = (struct vt_stack_frame){values[VT_RIP] - is_after, VT_STACK_CALLED};
    return true;
}

void vt_unwinder_unwind(struct vt_unwinder *unwinder, void *space,
                        const struct vt_registers *registers, const struct vt_stack_copy *copy,
                        struct vt_unwound_stack *stack)
{
    uint64_t gva = registers->values[VT_RIP];
    struct site leaf = {.space = space, .gva = gva, .lacks_sp = !(registers->known >> VT_RSP & 1)};
    struct progress it = {.unwinder = unwinder,
                          .space = space,
                          .copy = copy,
                          .registers = *registers,
                          .site = find_site_by_key(unwinder, leaf),
                          .n_frames = 1};

    unwinder->frames[0] = (struct vt_stack_frame){gva, VT_STACK_CALLED};
    while (add_caller(&it))
        continue;
    if (it.n_before_handler && it.end != VT_STACK_WHOLE)
        it.n_frames = it.n_before_handler;
    stack->end = it.end;
    stack->n_frames = it.n_frames;
    stack->frames = unwinder->frames;
}
