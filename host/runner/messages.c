/* A struct goes over the socket as a JSON object, by a table of its members. */

#include "host/runner/messages.h"

#include "host/service/line.h"

enum type {
    NUMBER,
    REAL,
    FLAG,
    TEXT,
    OBJECT,
    ERROR,
    STRUCT,
    LIST,
};

struct member {
    const char *key;
    enum type type;
    size_t offset, size; /* of a list, the size of an item */
    const struct member *inner;
};

#define TYPE_OF(value) \
    _Generic(value, const char * : TEXT, double : REAL, bool : FLAG, json_object * : OBJECT, GError * : ERROR, default : NUMBER)
#define AT(tag, name) ((struct tag *)NULL)->name
#define MEMBER(tag, name)                                                                         \
    {                                                                                             \
#name, TYPE_OF(AT(tag, name)), offsetof(struct tag, name), sizeof(typeof(AT(tag, name))), \
            NULL                                                                                  \
    }
#define STRUCT_OF(tag, name, members)                         \
    {                                                         \
#name, STRUCT, offsetof(struct tag, name), 0, members \
    }
#define LIST_OF(tag, name, item, members)                              \
    {                                                                  \
#name, LIST, offsetof(struct tag, name), sizeof(item), members \
    }

static const struct member number32[] = {{"n", NUMBER, 0, sizeof(int32_t), NULL}, {0}};
static const struct member number64[] = {{"n", NUMBER, 0, sizeof(int64_t), NULL}, {0}};

static const struct member vcpu_use[] = {
    MEMBER(vt_vcpu_use, buffer_bytes),
    MEMBER(vt_vcpu_use, node),
    MEMBER(vt_vcpu_use, raw_bytes),
    MEMBER(vt_vcpu_use, exits),
    {0},
};

static const struct member armed_trigger[] = {
    MEMBER(vt_armed_trigger, watch),
    MEMBER(vt_armed_trigger, when),
    MEMBER(vt_armed_trigger, baseline),
    {0},
};

static const struct member trigger_verdict[] = {
    MEMBER(vt_trigger_verdict, watch),
    MEMBER(vt_trigger_verdict, fired),
    MEMBER(vt_trigger_verdict, coverage),
    MEMBER(vt_trigger_verdict, n_seen),
    MEMBER(vt_trigger_verdict, baseline),
    MEMBER(vt_trigger_verdict, error),
    {0},
};

static const struct member capture_part[] = {
    MEMBER(vt_capture_part, path),
    MEMBER(vt_capture_part, user),
    MEMBER(vt_capture_part, reason),
    MEMBER(vt_capture_part, ended),
    MEMBER(vt_capture_part, trigger),
    MEMBER(vt_capture_part, fired),
    MEMBER(vt_capture_part, begin_ns),
    MEMBER(vt_capture_part, end_ns),
    {0},
};

static const struct member saved_capture[] = {
    MEMBER(vt_saved_capture, description),
    MEMBER(vt_saved_capture, size_bytes),
    MEMBER(vt_saved_capture, error),
    {0},
};

static const struct member unusable_method[] = {
    MEMBER(vt_unusable_method, name),
    MEMBER(vt_unusable_method, error),
    {0},
};

static const struct member subject[] = {
    MEMBER(vt_subject, name),         MEMBER(vt_subject, uuid),      MEMBER(vt_subject, project),
    MEMBER(vt_subject, project_name), MEMBER(vt_subject, nova_name), {0},
};

static const struct member found_vm[] = {
    STRUCT_OF(vt_found_vm, subject, subject),
    MEMBER(vt_found_vm, address),
    LIST_OF(vt_found_vm, vcpus, unsigned, number32),
    MEMBER(vt_found_vm, n_cpus),
    MEMBER(vt_found_vm, switches_per_s),
    LIST_OF(vt_found_vm, unusable, struct vt_unusable_method, unusable_method),
    {0},
};

static const struct member request[] = {
    MEMBER(vt_request, window_ns),
    LIST_OF(vt_request, vcpus, unsigned, number32),
    MEMBER(vt_request, has_scope),
    MEMBER(vt_request, scope),
    MEMBER(vt_request, method),
    MEMBER(vt_request, rate_hz),
    MEMBER(vt_request, only_function),
    MEMBER(vt_request, mode),
    MEMBER(vt_request, buffer_bytes),
    MEMBER(vt_request, events_bytes),
    MEMBER(vt_request, backlog_bytes),
    MEMBER(vt_request, shares_buffers),
    MEMBER(vt_request, fill),
    MEMBER(vt_request, timing),
    MEMBER(vt_request, reason),
    MEMBER(vt_request, over_budget),
    MEMBER(vt_request, surroundings),
    MEMBER(vt_request, without_pt),
    MEMBER(vt_request, kallsyms),
    LIST_OF(vt_request, traceable_pids, pid_t, number32),
    {0},
};

static const struct member order_members[] = {
    MEMBER(vt_runner_order, kind),
    MEMBER(vt_runner_order, address),
    MEMBER(vt_runner_order, uri),
    MEMBER(vt_runner_order, path),
    MEMBER(vt_runner_order, why),
    STRUCT_OF(vt_runner_order, request, request),
    MEMBER(vt_runner_order, limit_bytes),
    MEMBER(vt_runner_order, at_ns),
    MEMBER(vt_runner_order, window_ns),
    MEMBER(vt_runner_order, with_wakes),
    LIST_OF(vt_runner_order, vcpus, struct vt_vcpu_use, vcpu_use),
    LIST_OF(vt_runner_order, triggers, struct vt_armed_trigger, armed_trigger),
    LIST_OF(vt_runner_order, parts, struct vt_capture_part, capture_part),
    {0},
};

static const struct member tick_usage[] = {
    MEMBER(vt_tick_usage, n_ticks),
    MEMBER(vt_tick_usage, all_ns),
    MEMBER(vt_tick_usage, worst_ns),
    {0},
};

static const struct member report_members[] = {
    MEMBER(vt_runner_report, kind),
    MEMBER(vt_runner_report, cpu_ns),
    STRUCT_OF(vt_runner_report, ticks, tick_usage),
    MEMBER(vt_runner_report, error),
    STRUCT_OF(vt_runner_report, vm, found_vm),
    MEMBER(vt_runner_report, mode),
    MEMBER(vt_runner_report, at_ns),
    MEMBER(vt_runner_report, start_unix_ns),
    MEMBER(vt_runner_report, window_ns),
    MEMBER(vt_runner_report, reach_ns),
    MEMBER(vt_runner_report, raw_bytes),
    MEMBER(vt_runner_report, limit_bytes),
    MEMBER(vt_runner_report, ended),
    MEMBER(vt_runner_report, warning),
    MEMBER(vt_runner_report, decodes),
    LIST_OF(vt_runner_report, vcpus, struct vt_vcpu_use, vcpu_use),
    LIST_OF(vt_runner_report, verdicts, struct vt_trigger_verdict, trigger_verdict),
    LIST_OF(vt_runner_report, captures, struct vt_saved_capture, saved_capture),
    LIST_OF(vt_runner_report, fingerprint, uint64_t, number64),
    {0},
};

static json_object *write_struct(const struct member *members, const void *base);
static void read_struct(const struct member *members, json_object *object, void *base);

static json_object *write_list(const struct member *member, const GArray *list)
{
    json_object *array = json_object_new_array();

    for (unsigned i = 0; i < list->len; i++)
        json_object_array_add(array, write_struct(member->inner, list->data + i * member->size));
    return array;
}

static json_object *write_error(const GError *error)
{
    json_object *object = json_object_new_object();

    vt_message_set_error(object, error);
    return object;
}

/* NULL for a member that is zero. */
static json_object *write_member(const struct member *member, const void *at)
{
    const void *pointer =
        member->type >= TEXT && member->type != STRUCT ? *(void *const *)at : NULL;

    switch (member->type) {
    case NUMBER: {
        int64_t number =
            member->size == sizeof(int32_t) ? *(const int32_t *)at : *(const int64_t *)at;

        return number ? json_object_new_int64(number) : NULL;
    }
    case REAL:
        return *(const double *)at != 0 ? json_object_new_double(*(const double *)at) : NULL;
    case FLAG:
        return *(const bool *)at ? json_object_new_boolean(true) : NULL;
    case TEXT:
        return pointer ? json_object_new_string(pointer) : NULL;
    case OBJECT:
        return json_object_get((json_object *)pointer);
    case ERROR:
        return pointer ? write_error(pointer) : NULL;
    case STRUCT:
        return write_struct(member->inner, at);
    default:
        return pointer ? write_list(member, pointer) : NULL;
    }
}

static json_object *write_struct(const struct member *members, const void *base)
{
    json_object *object = json_object_new_object();

    for (const struct member *member = members; member->key; member++) {
        json_object *value = write_member(member, (const char *)base + member->offset);

        if (value)
            json_object_object_add(object, member->key, value);
    }
    return object;
}

static GArray *read_list(const struct member *member, json_object *array)
{
    GArray *list =
        g_array_set_size(g_array_new(false, true, member->size), json_object_array_length(array));

    for (unsigned i = 0; i < list->len; i++)
        read_struct(member->inner, json_object_array_get_idx(array, i),
                    list->data + i * member->size);
    return list;
}

static void read_member(const struct member *member, json_object *value, void *at)
{
    switch (member->type) {
    case NUMBER:
        if (member->size == sizeof(int32_t))
            *(int32_t *)at = json_object_get_int(value);
        else
            *(int64_t *)at = json_object_get_int64(value);
        break;
    case REAL:
        *(double *)at = json_object_get_double(value);
        break;
    case FLAG:
        *(bool *)at = json_object_get_boolean(value);
        break;
    case TEXT:
        *(const char **)at = json_object_get_string(value);
        break;
    case OBJECT:
        *(json_object **)at = value;
        break;
    case ERROR:
        vt_message_check(value, at);
        break;
    case STRUCT:
        read_struct(member->inner, value, at);
        break;
    case LIST:
        *(GArray **)at = read_list(member, value);
        break;
    }
}

static void read_struct(const struct member *members, json_object *object, void *base)
{
    for (const struct member *member = members; member->key; member++) {
        json_object *value = json_object_object_get(object, member->key);

        if (value)
            read_member(member, value, (char *)base + member->offset);
    }
}

static void clear_struct(const struct member *members, void *base)
{
    for (const struct member *member = members; member->key; member++) {
        void *at = (char *)base + member->offset;
        g_autoptr(GArray) list = member->type == LIST ? *(GArray **)at : NULL;

        for (unsigned i = 0; list && i < list->len; i++)
            clear_struct(member->inner, list->data + i * member->size);
        if (member->type == STRUCT)
            clear_struct(member->inner, at);
        if (member->type == ERROR)
            g_clear_error(at);
    }
}

json_object *vt_runner_order_to_json(const struct vt_runner_order *order)
{
    return write_struct(order_members, order);
}

json_object *vt_runner_report_to_json(const struct vt_runner_report *report)
{
    return write_struct(report_members, report);
}

struct vt_runner_order *vt_runner_order_parse(json_object *message)
{
    struct vt_runner_order *order = g_new0(struct vt_runner_order, 1);

    order->source = json_object_get(message);
    read_struct(order_members, message, order);
    return order;
}

struct vt_runner_report *vt_runner_report_parse(json_object *message)
{
    struct vt_runner_report *report = g_new0(struct vt_runner_report, 1);

    report->source = json_object_get(message);
    read_struct(report_members, message, report);
    return report;
}

void vt_runner_order_free(struct vt_runner_order *order)
{
    clear_struct(order_members, order);
    json_object_put(order->source);
    g_free(order);
}

void vt_runner_report_free(struct vt_runner_report *report)
{
    clear_struct(report_members, report);
    json_object_put(report->source);
    g_free(report);
}

struct vt_runner_report *vt_runner_report_copy(const struct vt_runner_report *report)
{
    g_autoptr(json_object) message = vt_runner_report_to_json(report);

    return vt_runner_report_parse(message);
}
