#include "decoder/stack/stack.h"

#include "decoder/stack/landing.h"

/* KVM resumes a guest just past an instruction that it has emulated. */
#define MAX_INSTRUCTION_BYTES 15

/* `how` is a branch's kind, with FAR_CALL for any trap; VT_STACK_STOPPED; or one of these. */
#define LEFT_THE_FILTER VT_STEP_SUSPEND  /* by a call or a return: an entry is a call */
#define TRAPPED_UNSEEN VT_STEP_INTERRUPT /* outside the filter: an entry is a signal */

/* The nearest frame of a function or of its cold part, on this side of the last trap and of any
 * unknown callers. */
static struct vt_node *find_frame(struct vt_node *node, const struct vt_function *function)
{
    for (unsigned i = 0; node->parent && i < VT_MAX_SEARCH; node = node->parent, i++) {
        if (vt_function_is_kin(node->function, function))
            return node;
        if (vt_node_is_trap(node) || node->function == &vt_unknown_callers)
            break;
    }
    return NULL;
}

static void enter(struct vt_stack *stack, const struct vt_piece *to, enum vt_frame_kind kind,
                  bool counts)
{
    if (to->function->traits &
        (kind == VT_FRAME_TRAP ? VT_TRAIT_INTERRUPTS : VT_TRAIT_TAKES_INTERRUPT))
        vt_frames_interrupt(stack, to->function);
    else
        vt_frames_push(stack, to->function, kind);
    if (counts)
        vt_frames_count_call(stack);
}

static void guess(struct vt_stack *stack, const struct vt_piece *to)
{
    vt_frames_push(stack, to->function,
                   stack->at.top->parent ? VT_FRAME_UNSEEN_JUMP : VT_FRAME_UNSEEN_CALL);
}

/* A stub, such as a PLT entry or a thunk, gives its place to what it leads to. */
static void jump(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *top = stack->at.top;

    for (struct vt_node *node = top; node->parent; node = node->parent) {
        if (node->function == to->function) {
            vt_frames_pop_to(stack, node);
            if (node != top && to->at_entry)
                vt_frames_count_call(stack);
            return;
        }
        if (!vt_node_is_jumped_to(node))
            break;
    }
    if (!top->parent && !to->at_entry) {
        guess(stack, to);
    } else if (!top->parent) {
        enter(stack, to, VT_FRAME_CALL, true);
    } else if (vt_node_has_trait(top, VT_TRAIT_STUB) && top->kind != VT_FRAME_INNER &&
               !vt_node_is_trap(top)) {
        vt_frames_pop_to(stack, top->parent);
        if (vt_function_has_bounds(to->function) || top->parent->function != to->function)
            enter(stack, to, top->kind, to->at_entry);
    } else {
        enter(stack, to, VT_FRAME_JUMP, to->at_entry);
    }
}

/* Goes back to a function that should be on the stack, and returns whether it was. */
static bool unwind(struct vt_stack *stack, struct vt_node *from, const struct vt_piece *to)
{
    struct vt_node *frame = find_frame(from, to->function);

    if (frame) {
        vt_frames_pop_to(stack, frame);
        jump(stack, to);
    }
    return frame;
}

/* No open frame explains where the flow is, so none is kept. Returns will show the callers. */
static void start_anew(struct vt_stack *stack, const struct vt_piece *to)
{
    vt_frames_drop(stack);
    jump(stack, to);
}

/* Goes back to a frame of a program, and returns false if the function has none. */
static bool land(struct vt_stack *stack, const struct vt_piece *to, enum vt_leap leap)
{
    enum vt_landing landing = vt_landing_find(stack, to->function, leap);

    if (landing == VT_LANDS_ON_TOP)
        jump(stack, to);
    else if (landing == VT_LANDS_IN_DOUBT)
        start_anew(stack, to);
    return landing != VT_LANDS_NOWHERE;
}

/* The function that makes the leap may have no symbol, and be called by one that has. */
static bool is_unwinding(struct vt_node *top)
{
    const struct vt_node *frame = vt_node_returning(top);

    return vt_node_has_trait(top, VT_TRAIT_UNWINDS) || vt_node_has_trait(frame, VT_TRAIT_UNWINDS) ||
           (frame->parent && vt_node_has_trait(frame->parent, VT_TRAIT_UNWINDS));
}

static void finish_unwinding(struct vt_stack *stack, const struct vt_piece *to)
{
    if (land(stack, to, VT_LEAP_UNWIND))
        return;
    /* The frame is from before the trace, and so may be others that were unwound. */
    vt_frames_adopt(stack, &vt_unknown_callers, VT_FRAME_CALL);
    vt_frames_adopt(stack, to->function, VT_FRAME_CALL);
}

/* Whether a function is among the tail calls that the next return leaves. */
static bool is_returning(const struct vt_node *node, const struct vt_function *function)
{
    while (vt_node_is_jumped_to(node) && !vt_function_is_kin(node->function, function))
        node = node->parent;
    return node->function && vt_function_is_kin(node->function, function);
}

/* An indirect jump into the middle of a function is how longjmp() and exceptions land, and how
 * some coroutines go on. In nameless code it may as well be a tail call. */
static void jump_far(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *top = stack->at.top;
    bool is_plain = stack->ip >> 63 || !to->function->name || is_returning(top, to->function);

    if (is_unwinding(top))
        finish_unwinding(stack, to);
    else if (is_plain ? unwind(stack, top, to) : land(stack, to, VT_LEAP_JUMP))
        return;
    else if (!is_plain && to->follows_call)
        start_anew(stack, to);
    else
        jump(stack, to);
}

static void call(struct vt_stack *stack, const struct vt_piece *to)
{
    const struct vt_watcher *watcher = &stack->forest->watcher;
    struct vt_node *top = stack->at.top;

    if (to->function->traits & VT_TRAIT_DROPS_RETURN) {
        jump(stack, to);
    } else if (top->function != to->function || to->at_entry) {
        enter(stack, to, VT_FRAME_CALL, true);
    } else if (!vt_function_has_bounds(to->function)) {
        vt_frames_count_call(stack);
        if (top->watched && watcher->call_within)
            watcher->call_within(watcher->context, stack);
    } else if (top->kind != VT_FRAME_INNER && !vt_node_has_trait(top, VT_TRAIT_RETURNS)) {
        enter(stack, to, VT_FRAME_INNER, false);
    }
}

/* Returns whether a call from the function that is returned to was still open. The kernel's
 * trampolines return for several frames at once. */
static bool return_to_caller(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *node = vt_node_returning(stack->at.top);

    for (unsigned i = 0; node->parent && !vt_node_is_trap(node) && i < VT_MAX_SEARCH; i++) {
        if ((node->kind == VT_FRAME_CALL || node->kind == VT_FRAME_UNSEEN_CALL) &&
            node->parent->function == to->before) {
            vt_frames_pop_to(stack, node->parent);
            if (vt_node_has_trait(node, VT_TRAIT_SETS_JUMP))
                vt_landing_note_setjmp(stack);
            /* In assembly, a call can be the last instruction before a label. */
            jump(stack, to);
            return true;
        }
        if (to->at_entry || !(stack->ip >> 63))
            break;
        node = vt_node_returning(node->parent);
    }
    return false;
}

/* Counts the threads that have stopped at an address. Returns whether there were any. */
static bool park(struct vt_stack *stack, uint64_t ip, int more)
{
    intptr_t count = stack->parked ? (intptr_t)g_hash_table_lookup(stack->parked, (void *)ip) : 0;

    if (ip && more && count + more >= 0) {
        stack->parked = stack->parked ?: g_hash_table_new(NULL, NULL);
        g_hash_table_insert(stack->parked, (void *)ip, (void *)(count + more));
    }
    return count;
}

/* The top frame returns to another function than called it. */
static void return_elsewhere(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *top = stack->at.top, *frame = vt_node_returning(top);
    /* A program's frames further out may be those of the thread that stopped before this one. */
    bool may_land = !(stack->ip >> 63) &&
                    (!stack->is_per_vcpu || frame->parent->function == &vt_unknown_callers);

    if (is_unwinding(top)) {
        if (!land(stack, to, VT_LEAP_UNWIND))
            start_anew(stack, to);
        return;
    }
    if (may_land && land(stack, to, VT_LEAP_RETURN))
        return;
    if ((stack->ip >> 63 || is_returning(top, to->function)) && unwind(stack, top, to))
        return;
    if (vt_node_is_trap(frame)) {
        vt_frames_pop_to(stack, frame);
        guess(stack, to);
        return;
    }
    /* The stack has changed, as between coroutines or threads. */
    park(stack, stack->suspended_ip, stack->is_per_vcpu);
    vt_frames_pop_to(stack, frame->parent);
    start_anew(stack, to);
}

/* Nameless code may have made a call that has no frame, and then a tail call from within that. */
static bool return_to_nameless(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *node = stack->at.top;

    while (node->function != to->function && vt_node_is_jumped_to(node))
        node = node->parent;
    if (node->function == to->function)
        vt_frames_pop_to(stack, node);
    return node->function == to->function;
}

static void return_from_interrupt(struct vt_stack *stack, const struct vt_node *handler,
                                  const struct vt_piece *to)
{
    if (handler->kind == VT_FRAME_TRAP)
        vt_frames_pop_to(stack, handler->parent);
    else
        vt_frames_end_interrupt(stack);
    if (!unwind(stack, stack->at.top, to))
        guess(stack, to);
}

static void near_return(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *top = stack->at.top, *frame = vt_node_returning(top), *inner = top;

    while (inner != frame && inner->kind != VT_FRAME_INNER)
        inner = inner->parent;
    if (!vt_function_has_bounds(to->function) &&
        (inner == frame || top->function == to->function) && return_to_nameless(stack, to))
        return;
    /* A retpoline returns to where an indirect branch would have gone. */
    if (inner != frame && (vt_node_has_trait(inner, VT_TRAIT_STUB) || to->at_entry ||
                           !to->function->name || to->function == inner->function)) {
        vt_frames_pop_to(stack, inner->parent);
        jump(stack, to);
    } else if (frame->kind == VT_FRAME_SIGNAL) {
        vt_frames_pop_to(stack, frame->parent);
        enter(stack, to, VT_FRAME_SIGRETURN, to->at_entry);
    } else if (vt_node_is_trap(frame) && vt_node_has_trait(frame, VT_TRAIT_TAKES_INTERRUPT)) {
        return_from_interrupt(stack, frame, to);
    } else if (vt_node_has_trait(frame, VT_TRAIT_SWITCHES)) {
        start_anew(stack, to);
    } else if (vt_node_has_trait(frame, VT_TRAIT_RESUMES) && !to->at_entry) {
        finish_unwinding(stack, to);
    } else if (return_to_caller(stack, to)) {
        return;
    } else if (to->at_entry) {
        /* So the kernel enters its trampolines, and a program its new coroutines. */
        (stack->ip >> 63 ? jump : start_anew)(stack, to);
    } else if (vt_node_has_caller(frame) || vt_node_is_trap(frame)) {
        return_elsewhere(stack, to);
    } else if (inner == frame || !unwind(stack, top, to)) {
        /* The call came before the trace began, unless this is a retpoline's jump. */
        vt_frames_adopt(stack, to->function, VT_FRAME_CALL);
    }
}

/* The flow comes back from where it could not be seen, or could not be followed. */
static void come_back(struct vt_stack *stack, const struct vt_piece *to, enum vt_frame_kind kind)
{
    if (stack->at.top->kind == VT_FRAME_SIGRETURN && stack->at.top->function != to->function)
        vt_frames_pop_to(stack, stack->at.top->parent);
    if (to->as_stub && to->as_stub->function == stack->at.top->function)
        to = to->as_stub;

    bool goes_on = stack->at.top->function == to->function && kind != VT_FRAME_CALL;

    if (goes_on)
        return;
    if (kind == VT_FRAME_SIGNAL && stack->is_per_vcpu) {
        /* A kernel that has no names may have switched threads. */
        vt_frames_drop(stack);
        guess(stack, to);
    } else if (to->at_entry) {
        enter(stack, to, stack->at.top->parent ? kind : VT_FRAME_CALL, true);
    } else if (kind == VT_FRAME_SIGNAL && to->function->name) {
        /* A handler has changed the context to which it returns. */
        if (!land(stack, to, VT_LEAP_JUMP))
            start_anew(stack, to);
    } else if (!unwind(stack, stack->at.top, to)) {
        guess(stack, to);
    }
}

static void far_return(struct vt_stack *stack, const struct vt_piece *to)
{
    struct vt_node *trap = stack->at.top;

    /* Linux serialises the CPU with an IRET to the next instruction. */
    if (trap->function == to->function && to->function->name)
        return;
    for (unsigned i = 0; trap->parent && !vt_node_is_trap(trap) && i < VT_MAX_SEARCH; i++)
        trap = trap->parent;
    if (trap->kind == VT_FRAME_TRAP && vt_node_has_caller(trap)) {
        vt_frames_pop_to(stack, trap->parent);
    } else if (stack->n_interruptions) {
        vt_frames_end_interrupt(stack);
    } else {
        vt_frames_spoil(stack);
        if (stack->at.top->function != to->function)
            vt_frames_adopt(stack, to->function, VT_FRAME_TRAP);
        return;
    }
    come_back(stack, to, stack->ip >> 63 ? VT_FRAME_JUMP : VT_FRAME_SIGNAL);
}

static void arrive_from_afar(struct vt_stack *stack, enum vt_step_kind how,
                             const struct vt_piece *to)
{
    bool same = stack->at.top->function == to->function;

    switch (how) {
    case VT_STEP_CALL:
        call(stack, to);
        break;
    case VT_STEP_RETURN:
        near_return(stack, to);
        break;
    case VT_STEP_INDIRECT_JUMP:
        if (!same && vt_node_has_trait(stack->at.top, VT_TRAIT_SWITCHES))
            start_anew(stack, to);
        else if (same || to->at_entry ||
                 (vt_node_has_trait(stack->at.top, VT_TRAIT_STUB) && !to->function->name))
            jump(stack, to);
        else
            jump_far(stack, to);
        break;
    case VT_STEP_FAR_CALL:
        enter(stack, to, VT_FRAME_TRAP, to->at_entry);
        break;
    case VT_STEP_FAR_RETURN:
        far_return(stack, to);
        break;
    case TRAPPED_UNSEEN:
        come_back(stack, to, VT_FRAME_SIGNAL);
        break;
    default:
        come_back(stack, to, VT_FRAME_CALL);
    }
}

/* A function can end with the same code as a stub, but only the function itself goes there, or an
 * exception that lands in it. */
static bool comes_to_stub(const struct vt_stack *stack, enum vt_step_kind how,
                          const struct vt_piece *to)
{
    const struct vt_function *from = stack->at.top->function;

    if (how != VT_STEP_PLAIN && how != VT_STEP_INDIRECT_JUMP)
        return how == VT_STEP_CALL;
    if (!to->function->name)
        return from != to->function;
    return from && (how == VT_STEP_PLAIN ? !vt_function_is_kin(from, to->function)
                                         : from == to->as_stub->function);
}

static inline void arrive(struct vt_stack *stack, const struct vt_piece *to)
{
    enum vt_step_kind how = stack->at.how;

    stack->at.how = VT_STEP_PLAIN;
    if (G_UNLIKELY(to->as_stub) && comes_to_stub(stack, how, to))
        to = to->as_stub;
    if (how != VT_STEP_PLAIN)
        arrive_from_afar(stack, how, to);
    else if (stack->at.top->function != to->function)
        jump(stack, to);
}

/* Of nameless code we count the calls that it makes, even those whose target is never seen. */
static void drop_branch(struct vt_stack *stack)
{
    const struct vt_watcher *watcher = &stack->forest->watcher;
    const struct vt_node *top = stack->at.top;

    if (stack->at.how != VT_STEP_CALL || !top->function || vt_function_has_bounds(top->function))
        return;
    vt_frames_count_call(stack);
    stack->ip = 0;
    if (top->watched && watcher->call_within) {
        vt_frames_spoil(stack);
        watcher->call_within(watcher->context, stack);
    }
}

/* The last branch has left the address filter. Only a call will come back. */
static void leave_filter(struct vt_stack *stack)
{
    struct vt_node *top = stack->at.top, *frame = vt_node_returning(top);
    enum vt_step_kind how = stack->at.how;

    if (how == VT_STEP_FAR_RETURN)
        vt_frames_spoil(stack);
    drop_branch(stack);
    stack->at.how = LEFT_THE_FILTER;
    if (how == VT_STEP_FAR_RETURN)
        vt_frames_pop_all(stack, false);
    else if (how == VT_STEP_CALL || how == VT_STEP_FAR_CALL)
        stack->at.how = how == VT_STEP_CALL ? LEFT_THE_FILTER : TRAPPED_UNSEEN;
    else if (frame->parent && vt_function_has_bounds(top->function))
        vt_frames_pop_to(stack, frame->parent);
}

/* A thread that stops at a function's entry may go on with another vCPU's stack, which counts the
 * call. So this one enters the function only when it is seen to keep the thread. */
static void suspend(struct vt_stack *stack, const struct vt_piece *to)
{
    vt_frames_spoil(stack);
    stack->put_off.to.function = NULL;
    if (stack->is_per_vcpu && to->at_entry && (stack->is_narrow || !(stack->ip >> 63))) {
        stack->put_off.to = *to;
        stack->put_off.how = stack->at.how;
    } else {
        arrive(stack, to);
    }
    stack->at.how = VT_STACK_STOPPED;
    stack->suspended_ip = stack->ip;
}

/* Whether the flow goes on where it has left. A system call that is restarted goes back by its own
 * two bytes, and SYSENTER returns a little further on. */
static bool is_where_it_left(const struct vt_stack *stack)
{
    uint64_t distance = stack->ip - stack->suspended_ip;

    if (stack->at.how == LEFT_THE_FILTER)
        return !distance;
    return distance <= MAX_INSTRUCTION_BYTES ||
           (stack->at.how == TRAPPED_UNSEEN && distance == -2UL);
}

/* Where switches are not traced, the thread may be another if the flow goes on elsewhere, or where
 * another has stopped too. The handler of a signal looks the same. Returns whether it may be. */
static bool may_have_switched(struct vt_stack *stack)
{
    enum vt_step_kind how = stack->at.how;
    bool has_left = how == VT_STACK_STOPPED || how == TRAPPED_UNSEEN ||
                    (how == LEFT_THE_FILTER && stack->is_narrow);

    if (!stack->is_per_vcpu || !has_left || (stack->ip >> 63 && !stack->is_narrow))
        return false;
    vt_frames_spoil(stack);
    if (stack->at.top->parent && is_where_it_left(stack))
        return park(stack, stack->suspended_ip, 0);
    park(stack, stack->ip, -1);
    park(stack, stack->suspended_ip, !!stack->at.top->parent);
    return true;
}

static void resume(struct vt_stack *stack)
{
    if (may_have_switched(stack)) {
        if (stack->at.top->parent)
            vt_frames_drop(stack);
        stack->at.how = VT_STEP_PLAIN;
        return;
    }
    if (stack->at.how != VT_STACK_STOPPED)
        return;
    vt_frames_spoil(stack);

    uint64_t ip = stack->ip;
    bool goes_on = is_where_it_left(stack);

    if (stack->put_off.to.function) {
        stack->at.how = stack->put_off.how;
        /* It may stop again before an instruction has run. */
        if (ip == stack->suspended_ip)
            return;
        stack->ip = stack->suspended_ip;
        arrive(stack, &stack->put_off.to);
    }
    if (goes_on)
        stack->at.how = VT_STEP_PLAIN;
    else /* The entry has injected an event, or the filter has hidden how a signal came. */
        stack->at.how = ip >> 63 ? VT_STEP_FAR_CALL : TRAPPED_UNSEEN;
}

static void take_event(struct vt_stack *stack, struct vt_block *event)
{
    if (event->kind == VT_STEP_RESUME) {
        resume(stack);
    } else if (event->kind == VT_STEP_SUSPEND && !event->ip) {
        leave_filter(stack);
    } else if (event->kind == VT_STEP_SUSPEND) {
        suspend(stack, vt_functions_of(stack->forest->functions, event));
    } else {
        /* The last branch reached the address, though no instruction there has run yet. */
        arrive(stack, vt_functions_of(stack->forest->functions, event));
        stack->at.how = VT_STEP_FAR_CALL;
    }
}

static enum vt_step_kind how_it_leaves(const struct vt_block *block,
                                       const struct vt_function *function)
{
    switch (block->kind) {
    case VT_STEP_CALL:
        return block->target_ip == block->next_ip && function->name ? VT_STEP_PLAIN : VT_STEP_CALL;
    case VT_STEP_INDIRECT_CALL:
        return VT_STEP_CALL;
    case VT_STEP_RETURN:
    case VT_STEP_INDIRECT_JUMP:
    case VT_STEP_FAR_CALL:
    case VT_STEP_FAR_RETURN:
        return block->kind;
    default:
        return VT_STEP_PLAIN;
    }
}

void vt_stack_step(struct vt_stack *stack, struct vt_block *step, uint64_t pace)
{
    stack->ip = step->ip;
    if (!step->n_instructions) {
        take_event(stack, step);
        return;
    }

    const struct vt_piece *piece = vt_functions_of(stack->forest->functions, step);
    bool calls = step->kind == VT_STEP_CALL || step->kind == VT_STEP_INDIRECT_CALL;

    for (;; piece++) {
        arrive(stack, piece);
        vt_frames_run(stack, piece->n_instructions, calls && piece->is_last, pace);
        if (piece->is_last)
            break;
    }
    stack->at.how = how_it_leaves(step, piece->function);
    if (stack->is_per_vcpu && (step->kind == VT_STEP_FAR_CALL || (calls && stack->is_narrow))) {
        vt_frames_spoil(stack);
        stack->suspended_ip = step->next_ip;
    }
}

void vt_stack_prefetch(const struct vt_stack *stack, const struct vt_run *run)
{
    vt_node_prefetch(stack->at.top);
    for (unsigned i = 0; i < run->n_steps; i++) {
        __builtin_prefetch(run->steps[i]);
        __builtin_prefetch(&vt_block_alone(run->steps[i])->is_marked);
    }
    for (unsigned i = 0; i < run->n_steps; i++)
        __builtin_prefetch(atomic_load_explicit(&run->steps[i]->note, memory_order_relaxed));
    vt_node_prefetch(stack->at.top->child);
    vt_node_prefetch(stack->at.top->parent);
    for (unsigned i = 0; i < run->n_steps; i++) {
        const struct vt_piece *piece = run->steps[i]->note;

        if (piece)
            __builtin_prefetch(&piece->function->traits);
    }
}

void vt_stack_lose(struct vt_stack *stack)
{
    drop_branch(stack);
    vt_frames_drop(stack);
}
