#include "decoder/analysis/calls/calls.h"
#include "host/cli/dump/dump.h"

#include <inttypes.h>

#define MAX_INDENT 60

/* A thread's note is its depth. */

static void print_json(const struct vt_dump *dump, const struct vt_stack *stack, const char *event,
                       const char *kind, bool inferred)
{
    const struct vt_thread *thread = stack->owner;
    const struct vt_node *frame = stack->at.top;
    json_object *item = vt_dump_item(dump, stack->tsc);

    vt_json_text(item, "event", event);
    vt_json_text(item, "function", frame->function->name);
    vt_json_text(item, "module", frame->function->module);
    vt_json_text(item, "process", thread->process->name);
    vt_json_number_if(item, "pid", thread->process->pid >= 0, thread->process->pid);
    vt_json_number_if(item, "tid", thread->tid >= 0, thread->tid);
    vt_json_number(item, "depth", thread->note);
    if (kind) {
        vt_json_text(item, "kind", kind);
        vt_json_bool(item, "inferred", inferred);
        if (stack->ip)
            vt_json_hex(item, "address", stack->ip);
        else
            vt_json_text(item, "address", NULL);
    } else {
        vt_json_number_if(
            item, "wall_ns", stack->tsc && dump->capture->info.tsc_hz,
            vt_capture_ns(&dump->capture->info, vt_frames_age_fine(stack) >> VT_FINE_BITS));
    }
    vt_json_print(item);
}

/* `kind` is NULL if the frame is being left. */
static void print_line(const struct vt_dump *base, const struct vt_stack *stack, const char *event,
                       const char *kind, bool inferred)
{
    const struct vt_thread *thread = stack->owner;
    const struct vt_node *frame = stack->at.top;
    const struct vt_capture_info *info = &base->capture->info;
    bool timed = stack->tsc && info->tsc_hz;
    struct vt_dump dump = *base;

    dump.vcpu = stack->vcpu;
    if (!stack->counting)
        return;
    if (dump.json) {
        print_json(&dump, stack, event, kind, inferred);
        return;
    }
    if (timed)
        printf("%12" PRId64 " ns  ", vt_dump_time_ns(&dump, stack->tsc));
    printf("vCPU %u  %-15s ", dump.vcpu, thread->process->name ?: "?");
    printf(thread->tid >= 0 ? "%7" PRId64 : "      ?", thread->tid);
    printf("  %*s%s %s", 2 * (int)MIN(thread->note, MAX_INDENT), "",
           inferred ? "inferred" : kind ?: event, frame->function->name ?: "[unknown]");
    if (kind && !frame->function->name && stack->ip)
        printf(" 0x%" PRIx64, stack->ip);
    if (!kind && timed)
        printf(" after %s",
               vt_format_duration(vt_capture_ns(info, vt_frames_age_fine(stack) >> VT_FINE_BITS))
                   .text);
    putchar('\n');
}

static void on_enter(void *dump, const struct vt_stack *stack,
                     G_GNUC_UNUSED const struct vt_node *past)
{
    unsigned kind = stack->at.top->kind;
    print_line(dump, stack, "enter", vt_frame_kind_name(kind), vt_frame_is_inferred(kind));
    ((struct vt_thread *)stack->owner)->note++;
}

static void on_leave(void *dump, const struct vt_stack *stack, bool cut_short)
{
    ((struct vt_thread *)stack->owner)->note--;
    print_line(dump, stack, cut_short ? "cut" : "leave", NULL, false);
}

static void on_call_within(void *dump, const struct vt_stack *stack)
{
    print_line(dump, stack, "call", "call", false);
}

bool vt_dump_calls(const struct vt_dump *dump, GError **error)
{
    struct vt_watcher watcher = {.enter = on_enter,
                                 .leave = on_leave,
                                 .call_within = on_call_within,
                                 .context = (void *)dump};
    g_autoptr(vt_calls) calls =
        vt_calls_follow(dump->capture, dump->selection, dump->decoding, &watcher, error);

    return calls;
}
