#include "host/worker/agent.h"

#include "guest-agent/protocol.h"

#include <inttypes.h>
#include <json.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#define MAX_TOTAL_BYTES (256u << 20)
#define RESTART "Restart virt-trace-agent in the guest"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

struct vt_agent {
    int fd;
    struct vt_agent_limits limits;
    int64_t left_us; /* of the total */
    size_t received_bytes;
    int64_t last_id;
    GString *input;
    bool dead;
    char *trouble;
    unsigned paging_levels;
};

typedef void page_fn(json_object *reply, void *context);

static void note_trouble(struct vt_agent *agent, const char *what, const char *fix)
{
    if (!agent->trouble)
        agent->trouble =
            g_strdup_printf("the guest's agent %s, so names are missing. %s.", what, fix);
}

static bool give_up(struct vt_agent *agent, const char *what, const char *fix)
{
    note_trouble(agent, what, fix);
    agent->dead = true;
    return false;
}

static json_object *field(json_object *object, const char *key, json_type type)
{
    json_object *value = NULL;

    json_object_object_get_ex(object, key, &value);
    return json_object_is_type(value, type) ? value : NULL;
}

static const char *string_of(json_object *object, const char *key)
{
    return json_object_get_string(field(object, key, json_type_string));
}

static json_object *element(json_object *array, size_t index)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index)
                                                       : NULL;
}

static uint64_t to_number(const char *hex)
{
    return hex ? g_ascii_strtoull(hex, NULL, 16) : 0;
}

static bool fill(struct vt_agent *agent, int64_t deadline_us)
{
    struct pollfd wait = {.fd = agent->fd, .events = POLLIN};
    int64_t left_ms = (deadline_us - g_get_monotonic_time()) / 1000;
    char buffer[1 << 16];

    if (left_ms <= 0 || poll(&wait, 1, left_ms) <= 0)
        return give_up(agent, "did not answer in time",
                       RESTART ", and check that no other recording of this VM is running");

    ssize_t got = recv(agent->fd, buffer, sizeof buffer, MSG_DONTWAIT);

    if (got <= 0)
        return give_up(agent, "was disconnected", "Check that the VM is still running");
    agent->received_bytes += got;
    if (agent->input->len > VT_AGENT_MAX_LINE_BYTES || agent->received_bytes > MAX_TOTAL_BYTES)
        return give_up(agent, "sent too much", RESTART);
    g_string_append_len(agent->input, buffer, got);
    return true;
}

static json_object *receive(struct vt_agent *agent, int64_t deadline_us)
{
    for (size_t done = 0;;) {
        char *line = agent->input->str + done;
        char *end = memchr(line, '\n', agent->input->len - done);

        if (!end) {
            g_string_erase(agent->input, 0, done);
            done = 0;
            if (!fill(agent, deadline_us))
                return NULL;
            continue;
        }
        *end = '\0';
        done = end + 1 - agent->input->str;

        g_autoptr(json_object) reply = *line == '{' ? json_tokener_parse(line) : NULL;

        if (json_object_get_int64(field(reply, "id", json_type_int)) == agent->last_id) {
            g_string_erase(agent->input, 0, done);
            return g_steal_pointer(&reply);
        }
    }
}

/* `fields` is JSON, each member after a comma. Returns the reply, which may be an error. */
static json_object *ask(struct vt_agent *agent, const char *op, const char *fields, int timeout_ms)
{
    g_autofree char *request =
        g_strdup_printf("\n{\"id\":%" PRId64 ",\"op\":\"%s\"%s}\n", ++agent->last_id, op, fields);
    int64_t began_us = g_get_monotonic_time();

    if (agent->dead)
        return NULL;
    /* If this is not sent, no reply comes. */
    send(agent->fd, request, strlen(request), MSG_NOSIGNAL | MSG_DONTWAIT);

    json_object *reply = receive(agent, began_us + MIN(timeout_ms * INT64_C(1000), agent->left_us));

    agent->left_us -= g_get_monotonic_time() - began_us;
    return reply;
}

static const char *error_code(json_object *reply)
{
    return string_of(field(reply, "error", json_type_object), "code");
}

static void ask_pages(struct vt_agent *agent, const char *op, const char *fields, page_fn *fn,
                      void *context)
{
    g_autofree char *all = g_strdup(fields);

    for (;;) {
        g_autoptr(json_object) reply = ask(agent, op, all, agent->limits.reply_ms);
        json_object *next = field(reply, "next", json_type_int);

        if (!g_strcmp0(error_code(reply), VT_AGENT_ERROR_HIDDEN))
            note_trouble(agent, "cannot see the kernel's addresses",
                         "Run it as root, with kernel.kptr_restrict below 2");
        fn(reply, context);
        if (!next)
            return;
        g_free(all);
        all = g_strdup_printf("%s,\"cursor\":%" PRId64, fields, json_object_get_int64(next));
    }
}

struct vt_agent *vt_agent_new(int fd, const struct vt_agent_limits *limits)
{
    struct vt_agent *agent = g_new0(struct vt_agent, 1);
    uint32_t first_id = 0;

    /* Replies to an earlier client may still be on their way. */
    if (getrandom(&first_id, sizeof first_id, GRND_NONBLOCK) < 0)
        first_id = g_get_monotonic_time();
    *agent = (struct vt_agent){.fd = fd,
                               .limits = *limits,
                               .left_us = limits->total_ms * INT64_C(1000),
                               .last_id = first_id,
                               .input = g_string_new(NULL),
                               .dead = fd < 0};

    g_autoptr(json_object) reply =
        ask(agent, VT_AGENT_OP_HELLO,
            ",\"major\":" G_STRINGIFY(VT_AGENT_MAJOR) ",\"minor\":" G_STRINGIFY(VT_AGENT_MINOR),
            limits->hello_ms);
    int levels = json_object_get_int(field(reply, "paging_levels", json_type_int));

    if (reply && json_object_get_int(field(reply, "major", json_type_int)) != VT_AGENT_MAJOR)
        give_up(agent, "speaks another version of the protocol",
                "Install the host's version of it");
    else if (reply && !json_object_get_boolean(field(reply, "anchors", json_type_boolean)))
        note_trouble(agent, "cannot see page frame numbers", "Run it as root");
    else if (json_object_get_boolean(field(reply, "withholds_names", json_type_boolean)))
        note_trouble(agent, "is set to withhold user space",
                     "Only the tenant can change that, with user-names in its agent.conf");
    agent->paging_levels = levels == 4 || levels == 5 ? levels : 0;
    return agent;
}

void vt_agent_free(struct vt_agent *agent)
{
    g_string_free(agent->input, true);
    g_free(agent->trouble);
    g_free(agent);
}

const char *vt_agent_trouble(const struct vt_agent *agent)
{
    return agent->trouble;
}

unsigned vt_agent_paging_levels(const struct vt_agent *agent)
{
    return agent->paging_levels;
}

static void map_clear(void *pointer)
{
    struct vt_agent_map *map = pointer;

    g_free(map->path);
    g_free(map->build_id);
    g_free(map->module);
}

static void process_free(void *pointer)
{
    struct vt_agent_process *process = pointer;

    g_free(process->name);
    g_array_unref(process->anchors);
    g_array_unref(process->maps);
    g_free(process);
}

static char *printable_of(json_object *object, const char *key)
{
    return string_of(object, key) ? vt_printable(string_of(object, key)) : NULL;
}

static struct vt_agent_map read_map(json_object *item)
{
    const char *key = string_of(item, "module");
    /* It goes back into requests as it is. */
    bool valid = key && strlen(key) < VT_AGENT_MAX_MODULE_KEY_BYTES &&
                 !key[strspn(key, "0123456789abcdefghijklmnopqrstuvwxyz-")];

    return (struct vt_agent_map){
        to_number(string_of(item, "start")),  to_number(string_of(item, "end")),
        to_number(string_of(item, "offset")), to_number(string_of(item, "bias")),
        printable_of(item, "path"),           printable_of(item, "build_id"),
        valid ? g_strdup(key) : NULL};
}

static void add_processes(json_object *reply, void *processes)
{
    json_object *entry, *item;

    for (size_t i = 0; (entry = element(field(reply, "processes", json_type_array), i)); i++) {
        json_object *pid = field(entry, "pid", json_type_int);

        if (json_object_get_int(pid) <= 0)
            continue;

        struct vt_agent_process *process = g_new(struct vt_agent_process, 1);

        *process =
            (struct vt_agent_process){json_object_get_int(pid), printable_of(entry, "name"),
                                      g_array_new(false, false, sizeof(struct vt_agent_anchor)),
                                      g_array_new(false, false, sizeof(struct vt_agent_map))};
        g_array_set_clear_func(process->maps, map_clear);
        for (size_t j = 0; j < VT_AGENT_MAX_ANCHORS &&
                           (item = element(field(entry, "anchors", json_type_array), j));
             j++) {
            struct vt_agent_anchor anchor = {to_number(json_object_get_string(element(item, 0))),
                                             to_number(json_object_get_string(element(item, 1)))};

            g_array_append_val(process->anchors, anchor);
        }
        for (size_t j = 0; (item = element(field(entry, "maps", json_type_array), j)); j++) {
            struct vt_agent_map map = read_map(item);

            if (map.start < map.end)
                g_array_append_val(process->maps, map);
            else
                map_clear(&map);
        }
        g_ptr_array_add(processes, process);
    }
}

GPtrArray *vt_agent_processes(struct vt_agent *agent)
{
    GPtrArray *processes = g_ptr_array_new_with_free_func(process_free);

    ask_pages(agent, VT_AGENT_OP_PROCESSES, "", add_processes, processes);
    return processes;
}

static void add_symbols(json_object *reply, void *module)
{
    g_autofree char *table = g_strdup(string_of(reply, "table"));

    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        char *next;
        uint64_t address = strtoull(line, &next, 16), size = strtoull(next, &next, 16);

        next[strcspn(next, "\t")] = '\0';
        if (size && *next == ' ')
            vt_module_add_symbol(module, address, size, next + 1);
    }
}

bool vt_agent_symbols(struct vt_agent *agent, const char *key, struct vt_module *module)
{
    g_autofree char *fields = key ? g_strdup_printf(",\"module\":\"%s\"", key) : g_strdup("");

    ask_pages(agent, key ? VT_AGENT_OP_SYMBOLS : VT_AGENT_OP_KERNEL_SYMBOLS, fields, add_symbols,
              module);
    vt_module_sort(module);
    return module->symbols->len && !agent->dead;
}

size_t vt_agent_code(struct vt_agent *agent, const char *key, uint64_t offset, uint8_t *page)
{
    g_autofree char *fields =
        g_strdup_printf(",\"module\":\"%s\",\"offset\":\"0x%" PRIx64 "\",\"size\":\"0x%x\"", key,
                        offset, VT_AGENT_PAGE_BYTES);
    g_autoptr(json_object) reply = ask(agent, VT_AGENT_OP_CODE, fields, agent->limits.reply_ms);
    gsize size = 0;
    g_autofree uint8_t *bytes = g_base64_decode(string_of(reply, "data") ?: "", &size);

    size = MIN(size, VT_AGENT_PAGE_BYTES);
    memcpy(page, bytes, size);
    return size;
}

bool vt_agent_watch(struct vt_agent *agent, int64_t *now_ns)
{
    g_autoptr(json_object) reply = ask(agent, VT_AGENT_OP_WATCH, "", agent->limits.reply_ms);
    json_object *now = field(reply, "now_ns", json_type_int);

    if (reply && !now && !agent->trouble)
        agent->trouble =
            g_strdup("the guest's agent cannot log context switches, so threads are not told "
                     "apart. Run it as root, on a kernel that has perf events.");
    *now_ns = json_object_get_int64(now);
    return now;
}

struct log_reader {
    struct vt_schedule *schedule;
    bool named;
};

static void add_records(json_object *reply, void *context)
{
    static const char types[] = {
        [VT_RECORD_SWITCH] = VT_AGENT_LOG_SWITCH,   [VT_RECORD_PREEMPT] = VT_AGENT_LOG_PREEMPT,
        [VT_RECORD_RUNNING] = VT_AGENT_LOG_RUNNING, [VT_RECORD_FORK] = VT_AGENT_LOG_FORK,
        [VT_RECORD_RENAME] = VT_AGENT_LOG_RENAME,   [VT_RECORD_EXEC] = VT_AGENT_LOG_EXEC,
        [VT_RECORD_LOST] = VT_AGENT_LOG_LOST,       [VT_RECORD_NAME] = VT_AGENT_LOG_NAME};
    const struct log_reader *reader = context;
    g_autofree char *table = g_strdup(string_of(reply, "table"));

    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        const char *type = memchr(types, line[0], sizeof types);
        char *next = line + 1;
        int64_t n[7];

        if (!type)
            continue;
        for (size_t i = 0; i < G_N_ELEMENTS(n); i++)
            n[i] = strtoll(next, &next, 10);
        vt_schedule_add(reader->schedule,
                        &(struct vt_record){type - types,
                                            n[0],
                                            (uint64_t)n[1] - n[2],
                                            n[1],
                                            {n[3], n[4]},
                                            {n[5], n[6]},
                                            reader->named && next[0] && next[1] ? next + 1 : NULL});
    }
}

void vt_agent_read_log(struct vt_agent *agent, bool named, struct vt_schedule *schedule)
{
    ask_pages(agent, VT_AGENT_OP_LOG, named ? "" : ",\"names\":false", add_records,
              &(struct log_reader){schedule, named});
}
