#include "decoder/analysis/stack.h"

static void close_frame(const struct vt_stack *stack, const struct vt_frame *frame)
{
    struct vt_row *row = frame->row;
    double wall_ticks = stack->wall_ticks - frame->wall_ticks;

    row->max_wall_ticks = MAX(row->max_wall_ticks, wall_ticks);
    /* The time of a recursive call is already in its outermost one's. */
    if (--row->depth)
        return;
    row->total_ticks += stack->running_ticks - frame->running_ticks;
    row->wall_ticks += wall_ticks;
}

static void pop_to(struct vt_stack *stack, unsigned depth)
{
    while (stack->depth > depth)
        close_frame(stack, &stack->frames[--stack->depth]);
}

void vt_stack_unwind(struct vt_stack *stack)
{
    pop_to(stack, 0);
}

static void push(struct vt_stack *stack, enum vt_frame_kind kind, uint64_t return_ip,
                 struct vt_row *row)
{
    if (stack->depth == VT_STACK_MAX_DEPTH)
        pop_to(stack, VT_STACK_MAX_DEPTH / 2);
    if (stack->depth == stack->capacity) {
        stack->capacity = MAX(2 * stack->capacity, 2);
        stack->frames = g_renew(struct vt_frame, stack->frames, stack->capacity);
    }
    stack->frames[stack->depth++] =
        (struct vt_frame){row, return_ip, kind, stack->running_ticks, stack->wall_ticks};
    row->depth++;
}

/* Returns whether the function was entered, rather than gone back to. */
static bool jump(struct vt_stack *stack, struct vt_row *row)
{
    unsigned top = stack->depth;

    for (unsigned i = top; i-- > 0;) {
        if (stack->frames[i].row == row) {
            pop_to(stack, i + 1);
            return i + 1 != top;
        }
        if (stack->frames[i].kind != VT_FRAME_JUMP)
            break;
    }
    push(stack, VT_FRAME_JUMP, 0, row);
    return true;
}

/* Returns whether a call was waiting for this address. */
static bool return_to(struct vt_stack *stack, uint64_t ip)
{
    unsigned top = stack->depth;

    for (unsigned i = top; i-- > 0;) {
        if (stack->frames[i].return_ip == ip && stack->frames[i].kind == VT_FRAME_CALL) {
            pop_to(stack, i);
            return true;
        }
    }
    /* The address was overwritten, as a retpoline does, or the call came before the trace. */
    while (top && stack->frames[top - 1].kind == VT_FRAME_JUMP)
        top--;
    pop_to(stack, top && stack->frames[top - 1].kind == VT_FRAME_CALL ? top - 1 : top);
    return false;
}

static void return_from_trap(struct vt_stack *stack)
{
    unsigned top = stack->depth;

    while (top && stack->frames[top - 1].kind != VT_FRAME_TRAP)
        top--;
    pop_to(stack, top ? top - 1 : 0);
}

void vt_stack_arrive(struct vt_stack *stack, enum vt_step_kind how, uint64_t return_ip, uint64_t ip,
                     struct vt_row *row, bool at_entry)
{
    bool called = false;

    switch (how) {
    case VT_STEP_CALL:
    case VT_STEP_INDIRECT_CALL:
        push(stack, VT_FRAME_CALL, return_ip, row);
        /* A call into the middle of its own function is a trick, such as a retpoline. */
        called = at_entry || !row->function->name || row->depth == 1;
        break;
    case VT_STEP_FAR_CALL:
    case VT_STEP_INTERRUPT:
        push(stack, VT_FRAME_TRAP, return_ip, row);
        called = at_entry;
        break;
    case VT_STEP_RETURN:
        called = !return_to(stack, ip) && at_entry;
        jump(stack, row);
        break;
    case VT_STEP_FAR_RETURN:
        return_from_trap(stack);
        jump(stack, row);
        break;
    default:
        called = jump(stack, row) && at_entry;
    }
    row->calls += called && stack->counting;
}
