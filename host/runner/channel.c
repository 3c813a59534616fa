#include "host/runner/channel.h"

#include "decoder/file.h"
#include "host/values.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

static int64_t cpu_ns(int who)
{
    struct rusage usage = {0};

    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * VT_SECOND_NS +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

/* With the mutex held. */
static void send_report(struct vt_runner *runner, struct vt_runner_report *report)
{
    report->cpu_ns = cpu_ns(RUSAGE_SELF) + cpu_ns(RUSAGE_CHILDREN);
    report->ticks = runner->ticks;
    vt_line_send(&runner->output, vt_runner_report_to_json(report), -1);
    while (vt_line_flush(&runner->output))
        g_usleep(1000);
}

void vt_runner_say(struct vt_runner *runner, struct vt_runner_report *report)
{
    g_mutex_lock(&runner->mutex);
    send_report(runner, report);
    g_mutex_unlock(&runner->mutex);
}

static void *keep_saying_alive(void *pointer)
{
    struct vt_runner *runner = pointer;

    g_mutex_lock(&runner->mutex);
    while (!runner->is_over)
        if (!g_cond_wait_until(&runner->is_over_changed, &runner->mutex,
                               g_get_monotonic_time() + VT_RUNNER_ALIVE_S * G_TIME_SPAN_SECOND))
            send_report(runner, &(struct vt_runner_report){.kind = VT_SAY_ALIVE});
    g_mutex_unlock(&runner->mutex);
    return NULL;
}

void vt_runner_init(struct vt_runner *runner, int fd)
{
    *runner = (struct vt_runner){0};
    vt_line_init(&runner->input, fd, VT_RUNNER_MAX_BYTES);
    vt_line_init(&runner->output, fcntl(fd, F_DUPFD_CLOEXEC, 0), 0);
    g_mutex_init(&runner->mutex);
    g_cond_init(&runner->is_over_changed);
    runner->heartbeat = g_thread_new("vt-heartbeat", keep_saying_alive, runner);
}

void vt_runner_finish(struct vt_runner *runner)
{
    g_mutex_lock(&runner->mutex);
    runner->is_over = true;
    g_cond_signal(&runner->is_over_changed);
    g_mutex_unlock(&runner->mutex);
    g_thread_join(runner->heartbeat);
    g_mutex_clear(&runner->mutex);
    g_cond_clear(&runner->is_over_changed);
    g_clear_pointer(&runner->writer, vt_writer_free);
    g_clear_pointer(&runner->save, vt_runner_order_free);
    g_clear_pointer(&runner->arm, vt_runner_order_free);
    json_object_put(runner->neighbours);
    vt_line_finish(&runner->output);
    vt_line_finish(&runner->input);
}

struct vt_runner_order *vt_runner_hear(struct vt_runner *runner)
{
    g_autoptr(json_object) message = vt_line_await(&runner->input, -1, -1);

    return message ? vt_runner_order_parse(message) : NULL;
}

struct vt_runner_order *vt_runner_await(struct vt_runner *runner, enum vt_order_kind kind)
{
    if (kind == VT_DO_SAVE && runner->save)
        return g_steal_pointer(&runner->save);
    for (;;) {
        g_autoptr(vt_runner_order) order = vt_runner_hear(runner);

        if (!order || order->kind == kind)
            return g_steal_pointer(&order);
    }
}

static struct vt_scheduled_window *to_scheduled_window(const struct vt_runner_order *order)
{
    struct vt_scheduled_window *window =
        g_malloc0(sizeof *window + order->vcpus->len * sizeof *window->vcpus);

    window->at_us = order->at_ns / 1000;
    window->window_ns = order->window_ns;
    for (unsigned i = 0; i < order->vcpus->len; i++) {
        const struct vt_vcpu_use *use = &g_array_index(order->vcpus, struct vt_vcpu_use, i);

        window->vcpus[i].buffer_bytes = use->buffer_bytes;
        window->vcpus[i].node = use->node;
    }
    return window;
}

static void take_order(struct vt_runner *runner, json_object *message,
                       struct vt_recording_commands *commands)
{
    g_autoptr(vt_runner_order) order = vt_runner_order_parse(message);

    switch (order->kind) {
    case VT_DO_SET_LENGTH:
        commands->window_ns = order->window_ns;
        break;
    case VT_DO_SET_LIMIT:
        commands->limit_bytes = order->limit_bytes;
        break;
    case VT_DO_BOOK:
        g_queue_push_tail(&commands->scheduled_windows, to_scheduled_window(order));
        break;
    case VT_DO_END:
        commands->end = commands->end ?: g_intern_string(order->why);
        break;
    case VT_DO_ABANDON:
        commands->abandon = true;
        break;
    case VT_DO_SAVE:
        runner->save = g_steal_pointer(&order);
        break;
    case VT_DO_ARM:
        g_clear_pointer(&runner->arm, vt_runner_order_free);
        runner->arm = g_steal_pointer(&order);
        break;
    default:
        break;
    }
}

static void poll_commands(void *context, struct vt_recording_commands *commands)
{
    struct vt_runner *runner = context;

    for (json_object *message; (message = vt_line_receive(&runner->input));
         json_object_put(message))
        take_order(runner, message, commands);
    if (runner->input.is_closed) {
        commands->end = commands->end ?: VT_ENDED_BY_USER;
        commands->abandon = true;
    }
}

static void say_queued(void *runner)
{
    vt_runner_say(runner, &(struct vt_runner_report){.kind = VT_SAY_QUEUED});
}

static enum vt_mode mode_of(const struct vt_capture_info *info)
{
    unsigned mode = VT_MODE_AUTO;

    vt_parse_choice("", info->mode, vt_mode_names, &mode, NULL);
    return mode;
}

static void say_opened(void *runner, const struct vt_capture_info *info)
{
    vt_runner_say(runner, &(struct vt_runner_report){.kind = VT_SAY_OPENED,
                                                     .at_ns = g_get_monotonic_time() * 1000,
                                                     .mode = mode_of(info)});
}

static void say_closed(void *runner, const struct vt_capture_info *info)
{
    vt_runner_say(runner,
                  &(struct vt_runner_report){.kind = VT_SAY_CLOSED,
                                             .window_ns = vt_capture_time_ns(info, info->end_tsc),
                                             .ended = info->ended,
                                             .raw_bytes = info->raw_bytes,
                                             .mode = mode_of(info)});
}

static void say_room_wanted(void *runner, uint64_t limit_bytes)
{
    vt_runner_say(runner,
                  &(struct vt_runner_report){.kind = VT_SAY_WANT_ROOM, .limit_bytes = limit_bytes});
}

static void say_warning(void *runner, const char *warning)
{
    vt_runner_say(runner, &(struct vt_runner_report){.kind = VT_SAY_WARNING, .warning = warning});
}

static void note_ticks(void *pointer, const struct vt_tick_usage *usage)
{
    struct vt_runner *runner = pointer;

    g_mutex_lock(&runner->mutex);
    runner->ticks = *usage;
    g_mutex_unlock(&runner->mutex);
}

static void note_neighbour(void *pointer, pid_t pid, const char *name, const char *uuid)
{
    struct vt_runner *runner = pointer;

    runner->neighbours = runner->neighbours ?: json_object_new_array();

    json_object *item = vt_json_item(runner->neighbours);

    vt_json_number(item, "pid", pid);
    vt_json_text(item, "vm", name);
    vt_json_text(item, "uuid", uuid);
}

/* Rings get their room only when they are kept. */
bool vt_runner_prepare(struct vt_runner *runner, const struct vt_runner_order *order,
                       GError **error)
{
    runner->request = &order->request;
    runner->path = order->path;
    runner->hooks = (struct vt_recording_hooks){.fd = runner->input.fd,
                                                .poll_commands = poll_commands,
                                                .queued = say_queued,
                                                .opened = say_opened,
                                                .closed = say_closed,
                                                .context = runner,
                                                .neighbour_named = note_neighbour,
                                                .want_room = say_room_wanted,
                                                .ticked = note_ticks,
                                                .warn = say_warning};
    runner->writer = vt_writer_create(runner->path, error);
    return runner->writer && (order->kind == VT_DO_RECORD_RINGS || !order->limit_bytes ||
                              vt_writer_reserve(runner->writer, order->limit_bytes, error));
}

static void saved_capture_clear(void *pointer)
{
    struct vt_saved_capture *capture = pointer;

    json_object_put(capture->description);
    g_clear_error(&capture->error);
}

GArray *vt_saved_captures_new(void)
{
    GArray *captures = g_array_new(false, false, sizeof(struct vt_saved_capture));

    g_array_set_clear_func(captures, saved_capture_clear);
    return captures;
}

json_object *vt_runner_describe(const struct vt_runner *runner, const char *path,
                                const struct vt_capture_info *info, GArray *captures)
{
    struct vt_saved_capture capture = {0};
    g_autofree char *sum = vt_file_sha256(path, &capture.error);
    struct stat status;

    if (sum && !stat(path, &status)) {
        capture.description = json_object_new_object();
        capture.size_bytes = status.st_size;
        vt_json_describe_capture(capture.description, info, vt_writer_warnings(runner->writer));
        vt_json_text(capture.description, "sha256", sum);
        vt_json_number(capture.description, "size_bytes", capture.size_bytes);
    } else if (sum) {
        vt_decoder_fail_file(&capture.error, "read", path, errno);
    }
    g_array_append_val(captures, capture);
    return capture.description;
}

static void replace_text(char **text, const char *other)
{
    g_free(*text);
    *text = g_strdup(other);
}

void vt_capture_part_apply(const struct vt_capture_part *part, struct vt_capture_info *info)
{
    replace_text(&info->user, part->user);
    replace_text(&info->reason, part->reason);
    replace_text(&info->trigger, part->trigger);
    replace_text(&info->fired, part->fired);
}
