#include "host/worker/agent.h"

#include "decoder/text.h"
#include "guest-agent/protocol.h"
#include "host/worker/channel.h"
#include "hv/perf/clock.h"

#include <inttypes.h>

/* A short reply can stand for much memory, so these are counted too. */
#define MAX_PROCESSES (1u << 17)
#define MAX_MAPS (1u << 21)
#define MAX_FRAMES (1u << 20)
#define MAX_SYMBOLS (1u << 23)

struct vt_agent {
    struct vt_channel channel;
    int reply_ms;
    struct vt_agent_facts facts;
    size_t n_processes, n_maps;
    uint64_t asked_tsc;
    int64_t log_began_ns;
};

/* Where the pages of a reply go. */
struct sink {
    struct vt_agent *agent;
    void *target;
    bool flag;
};

typedef void page_fn(json_object *reply, struct sink *sink);

static json_object *element(json_object *array, size_t index)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_get_idx(array, index)
                                                       : NULL;
}

static uint64_t to_number(const char *hex)
{
    return hex ? g_ascii_strtoull(hex, NULL, 16) : 0;
}

static uint64_t hex_of(json_object *object, const char *key)
{
    return to_number(vt_json_get_text(object, key));
}

static char *printable_of(json_object *object, const char *key)
{
    return vt_json_get_text(object, key) ? vt_printable(vt_json_get_text(object, key)) : NULL;
}

/* It goes back into requests as it is. */
static char *key_of(json_object *object, const char *name)
{
    const char *key = vt_json_get_text(object, name);
    bool valid = key && *key && strlen(key) < VT_AGENT_MAX_MODULE_KEY_BYTES &&
                 !key[strspn(key, "0123456789abcdefghijklmnopqrstuvwxyz-")];

    return valid ? g_strdup(key) : NULL;
}

static GBytes *bytes_of(json_object *object, const char *key)
{
    gsize size = 0;
    uint8_t *bytes = g_base64_decode(vt_json_get_text(object, key) ?: "", &size);

    return g_bytes_new_take(bytes, size);
}

/* Returns whether all have come. */
static bool ask_pages(const char *op, const char *fields, page_fn *fn, struct sink *sink)
{
    struct vt_channel *channel = &sink->agent->channel;
    g_autofree char *all = g_strdup(fields);

    for (;;) {
        sink->agent->asked_tsc = vt_clock_now_tsc();

        g_autoptr(json_object) reply = vt_channel_ask(channel, op, all, sink->agent->reply_ms);
        json_object *error = vt_json_get(reply, "error", json_type_object);

        if (!g_strcmp0(vt_json_get_text(error, "code"), VT_AGENT_ERROR_HIDDEN))
            vt_channel_note_trouble(channel, "cannot see the kernel's addresses",
                                    "Run it as root, with kernel.kptr_restrict below 2");
        fn(reply, sink);
        if (!vt_json_get(reply, "next", json_type_int))
            return !channel->dead && !error;
        g_free(all);
        all = g_strdup_printf("%s,\"cursor\":%" PRId64, fields, vt_json_get_number(reply, "next"));
    }
}

static bool has_room(struct vt_agent *agent, size_t count, size_t limit, const char *things)
{
    if (count < limit)
        return true;

    g_autofree char *what = g_strdup_printf("sent too much: the limit is %zu %s", limit, things);

    return vt_channel_give_up(&agent->channel, what, VT_ASK_AGENT_LESS);
}

static GArray *read_apic_ids(json_object *hello)
{
    json_object *list = vt_json_get(hello, "apic_ids", json_type_array);
    GArray *ids = g_array_new(false, false, sizeof(int64_t));

    for (size_t i = 0; list && i < MIN(json_object_array_length(list), VT_AGENT_MAX_CPUS); i++) {
        int64_t id = element(list, i) ? json_object_get_int64(element(list, i)) : -1;

        g_array_append_val(ids, id);
    }
    return ids;
}

struct vt_agent *vt_agent_new(int fd, const struct vt_agent_limits *limits)
{
    struct vt_agent *agent = g_new0(struct vt_agent, 1);
    struct vt_channel *channel = &agent->channel;

    vt_channel_init(channel, fd, limits->total_ms);
    agent->reply_ms = limits->reply_ms;

    g_autoptr(json_object) reply = vt_channel_ask(
        channel, VT_AGENT_OP_HELLO,
        ",\"major\":" G_STRINGIFY(VT_AGENT_MAJOR) ",\"minor\":" G_STRINGIFY(VT_AGENT_MINOR),
        limits->hello_ms);
    int64_t levels = vt_json_get_number(reply, "paging_levels");

    agent->facts =
        (struct vt_agent_facts){.paging_levels = levels == 4 || levels == 5 ? levels : 0,
                                .boot_id = key_of(reply, "boot_id"),
                                .withholds_names = vt_json_get_flag(reply, "withholds_names"),
                                .withholds_files = vt_json_get_flag(reply, "withholds_files"),
                                .tells_private_pages = vt_json_get_number(reply, "minor") >= 1,
                                .apic_ids = read_apic_ids(reply)};
    if (reply && vt_json_get_number(reply, "major") != VT_AGENT_MAJOR)
        vt_channel_give_up(channel, "speaks another version of the protocol",
                           "Install the host's version of it");
    else if (reply && !vt_json_get_flag(reply, "anchors"))
        vt_channel_note_trouble(channel, "cannot see page frame numbers", "Run it as root");
    else if (agent->facts.withholds_names)
        vt_channel_note_trouble(
            channel, "is set to withhold user space",
            "Only the tenant can change that, with user-names in its agent.conf");
    return agent;
}

void vt_agent_free(struct vt_agent *agent)
{
    vt_channel_finish(&agent->channel);
    g_free(agent->facts.boot_id);
    g_array_unref(agent->facts.apic_ids);
    g_free(agent);
}

void vt_agent_call_before_requests(struct vt_agent *agent, void (*fn)(void))
{
    agent->channel.before_request = fn;
}

void vt_agent_allow(struct vt_agent *agent, int total_ms)
{
    agent->channel.left_us = total_ms * INT64_C(1000);
}

const char *vt_agent_trouble(const struct vt_agent *agent)
{
    return agent->channel.trouble;
}

const struct vt_agent_facts *vt_agent_facts(const struct vt_agent *agent)
{
    return &agent->facts;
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
    g_free(process->cgroup);
    g_free(process->perf_map);
    g_array_unref(process->anchors);
    g_array_unref(process->maps);
    g_free(process);
}

static bool read_map(struct vt_agent *agent, json_object *item, struct vt_agent_map *map)
{
    if (!has_room(agent, agent->n_maps++, MAX_MAPS, "mappings") ||
        hex_of(item, "start") >= hex_of(item, "end"))
        return false;
    *map = (struct vt_agent_map){hex_of(item, "start"),
                                 hex_of(item, "end"),
                                 hex_of(item, "offset"),
                                 hex_of(item, "bias"),
                                 printable_of(item, "path"),
                                 printable_of(item, "build_id"),
                                 key_of(item, "module"),
                                 vt_json_get_flag(item, "anonymous"),
                                 vt_json_get_flag(item, "writable"),
                                 vt_json_get_flag(item, "private"),
                                 vt_json_get_number(item, "written_ns")};
    return true;
}

static struct vt_agent_process *read_process(struct vt_agent *agent, json_object *entry)
{
    struct vt_agent_process *process = g_new(struct vt_agent_process, 1);
    struct vt_agent_map map;
    json_object *item;

    *process = (struct vt_agent_process){
        .pid = (int32_t)vt_json_get_number(entry, "pid"),
        .name = printable_of(entry, "name"),
        .cgroup = printable_of(entry, "cgroup"),
        .perf_map = key_of(entry, "perf_map"),
        .anchors = g_array_new(false, false, sizeof(struct vt_agent_frame)),
        .maps = g_array_new(false, false, sizeof(struct vt_agent_map)),
        .began_ns = vt_json_get_number(entry, "began_ns"),
        .ended_ns = vt_json_get_number(entry, "ended_ns"),
        .age_ns = vt_json_get_number(entry, "age_ns"),
        .asked_tsc = agent->asked_tsc};
    g_array_set_clear_func(process->maps, map_clear);
    for (size_t i = 0; i < VT_AGENT_MAX_ANCHORS && (item = vt_json_get_item(entry, "anchors", i));
         i++) {
        struct vt_agent_frame anchor = {to_number(json_object_get_string(element(item, 0))),
                                        to_number(json_object_get_string(element(item, 1)))};

        g_array_append_val(process->anchors, anchor);
    }
    for (size_t i = 0; (item = vt_json_get_item(entry, "maps", i)); i++)
        if (read_map(agent, item, &map))
            g_array_append_val(process->maps, map);
    return process;
}

static void add_processes(json_object *reply, struct sink *sink)
{
    json_object *entry;

    sink->flag = vt_json_get_flag(reply, "all");
    for (size_t i = 0; (entry = vt_json_get_item(reply, "processes", i)); i++)
        if ((int32_t)vt_json_get_number(entry, "pid") > 0 &&
            has_room(sink->agent, sink->agent->n_processes++, MAX_PROCESSES, "processes"))
            g_ptr_array_add(sink->target, read_process(sink->agent, entry));
}

GPtrArray *vt_agent_processes(struct vt_agent *agent, const char *which, bool *all)
{
    g_autofree char *fields = which ? g_strdup_printf(",\"which\":\"%s\"", which) : NULL;
    struct sink sink = {agent, g_ptr_array_new_with_free_func(process_free), false};

    ask_pages(VT_AGENT_OP_PROCESSES, fields ?: "", add_processes, &sink);
    if (all)
        *all = sink.flag;
    return sink.target;
}

static void add_frames(json_object *reply, struct sink *sink)
{
    g_autofree char *table = g_strdup(vt_json_get_text(reply, "table"));
    GArray *frames = sink->target;

    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        uint64_t gva = strtoull(line, &line, 16), gpa = strtoull(line, NULL, 16);

        if (gpa && has_room(sink->agent, frames->len, MAX_FRAMES, "pages of code"))
            g_array_append_vals(frames, &(struct vt_agent_frame){gva, gpa}, 1);
    }
}

GArray *vt_agent_frames(struct vt_agent *agent, int64_t pid)
{
    g_autofree char *fields = g_strdup_printf(",\"pid\":%" PRId64, pid);
    struct sink sink = {agent, g_array_new(false, false, sizeof(struct vt_agent_frame)), false};

    ask_pages(VT_AGENT_OP_FRAMES, fields, add_frames, &sink);
    return sink.target;
}

static void add_text(json_object *reply, struct sink *sink)
{
    g_string_append(sink->target, vt_json_get_text(reply, "table") ?: "");
}

bool vt_agent_symbols(struct vt_agent *agent, const char *key, GString *table)
{
    g_autofree char *fields = g_strdup_printf(",\"module\":\"%s\"", key);

    return ask_pages(VT_AGENT_OP_SYMBOLS, fields, add_text, &(struct sink){agent, table, false});
}

bool vt_agent_kernel_symbols(struct vt_agent *agent, bool loaded, GString *table)
{
    return ask_pages(VT_AGENT_OP_KERNEL_SYMBOLS, loaded ? ",\"loaded\":true" : "", add_text,
                     &(struct sink){agent, table, false});
}

void vt_agent_parse_symbols(char *table, struct vt_module *module)
{
    for (char *line; module->symbols->len < MAX_SYMBOLS && (line = strsep(&table, "\n"));) {
        char *next;
        uint64_t address = strtoull(line, &next, 16), size = strtoull(next, &next, 16);

        *strchrnul(next, '\t') = '\0';
        if (size && *next == ' ')
            vt_module_add_symbol(module, address, size, next + 1);
    }
    vt_module_sort(module);
}

size_t vt_agent_code(struct vt_agent *agent, const char *key, uint64_t offset, uint8_t *page)
{
    g_autofree char *fields =
        g_strdup_printf(",\"module\":\"%s\",\"offset\":\"0x%" PRIx64 "\",\"size\":\"0x%x\"", key,
                        offset, VT_AGENT_PAGE_BYTES);
    g_autoptr(json_object) reply =
        vt_channel_ask(&agent->channel, VT_AGENT_OP_CODE, fields, agent->reply_ms);
    g_autoptr(GBytes) bytes = bytes_of(reply, "data");
    size_t size = MIN(g_bytes_get_size(bytes), VT_AGENT_PAGE_BYTES);

    if (size)
        memcpy(page, g_bytes_get_data(bytes, NULL), size);
    return size;
}

bool vt_agent_unwind_extents(struct vt_agent *agent, const char *key,
                             struct vt_eh_frame_extents *extents)
{
    g_autofree char *fields = g_strdup_printf(",\"module\":\"%s\"", key);
    g_autoptr(json_object) reply =
        vt_channel_ask(&agent->channel, VT_AGENT_OP_UNWIND, fields, agent->reply_ms);

    *extents = (struct vt_eh_frame_extents){hex_of(reply, "index"), hex_of(reply, "index_size"),
                                            hex_of(reply, "table"), hex_of(reply, "table_size")};
    return vt_json_get_text(reply, "table");
}

GBytes *vt_agent_unwind_table(struct vt_agent *agent, const char *key, uint64_t address,
                              size_t size_bytes)
{
    g_autofree char *fields =
        g_strdup_printf(",\"module\":\"%s\",\"address\":\"0x%" PRIx64 "\",\"size\":\"0x%zx\"", key,
                        address, size_bytes);
    g_autoptr(json_object) reply =
        vt_channel_ask(&agent->channel, VT_AGENT_OP_UNWIND, fields, agent->reply_ms);

    return bytes_of(reply, "data");
}

/* An agent that has been started again begins another log. */
static void check_log(struct vt_agent *agent, json_object *reply)
{
    const char *boot_id = vt_json_get_text(reply, "boot_id");
    int64_t began_ns = vt_json_get_number(reply, "began_ns");

    agent->log_began_ns = agent->log_began_ns ?: began_ns;
    agent->facts.has_restarted |= began_ns != agent->log_began_ns;
    agent->facts.has_rebooted |=
        boot_id && agent->facts.boot_id && !g_str_equal(boot_id, agent->facts.boot_id);
    if (agent->facts.has_restarted)
        vt_channel_note_trouble(&agent->channel, "was restarted in the window, and lost its log",
                                "Record again");
}

bool vt_agent_watch(struct vt_agent *agent, bool maps, struct vt_clock_reading *reading)
{
    uint64_t earliest_tsc = vt_clock_now_tsc();
    g_autoptr(json_object) reply = vt_channel_ask(&agent->channel, VT_AGENT_OP_WATCH,
                                                  maps ? "" : ",\"maps\":false", agent->reply_ms);
    bool watches = vt_json_get(reply, "now_ns", json_type_int);

    *reading = (struct vt_clock_reading){vt_json_get_number(reply, "now_ns"), earliest_tsc,
                                         vt_clock_now_tsc(), hex_of(reply, "tsc"),
                                         hex_of(reply, "tsc_span")};
    if (watches)
        check_log(agent, reply);
    if (reply && !watches)
        vt_channel_note_trouble(&agent->channel, "cannot log threads and new processes",
                                "Run it as root, on a kernel that has perf events");
    return watches && !agent->facts.has_restarted;
}

static void add_records(json_object *reply, struct sink *sink)
{
    static const char types[] = {
        [VT_RECORD_SWITCH] = VT_AGENT_LOG_SWITCH,   [VT_RECORD_PREEMPT] = VT_AGENT_LOG_PREEMPT,
        [VT_RECORD_RUNNING] = VT_AGENT_LOG_RUNNING, [VT_RECORD_FORK] = VT_AGENT_LOG_FORK,
        [VT_RECORD_RENAME] = VT_AGENT_LOG_RENAME,   [VT_RECORD_EXEC] = VT_AGENT_LOG_EXEC,
        [VT_RECORD_LOST] = VT_AGENT_LOG_LOST,       [VT_RECORD_NAME] = VT_AGENT_LOG_NAME};
    g_autofree char *table = g_strdup(vt_json_get_text(reply, "table"));

    for (char *rest = table, *line; (line = strsep(&rest, "\n"));) {
        const char *type = memchr(types, line[0], sizeof types);
        char *next = line + 1;
        int64_t n[7];

        if (!type)
            continue;
        for (size_t i = 0; i < G_N_ELEMENTS(n); i++)
            n[i] = strtoll(next, &next, 10);
        vt_schedule_add(sink->target,
                        &(struct vt_record){type - types,
                                            n[0],
                                            (uint64_t)n[1] - n[2],
                                            n[1],
                                            {n[3], n[4]},
                                            {n[5], n[6]},
                                            sink->flag && next[0] && next[1] ? next + 1 : NULL});
    }
}

bool vt_agent_read_log(struct vt_agent *agent, bool named, struct vt_schedule *schedule)
{
    return ask_pages(VT_AGENT_OP_LOG, named ? "" : ",\"names\":false", add_records,
                     &(struct sink){agent, schedule, named});
}

void vt_agent_change_clear(void *pointer)
{
    struct vt_agent_change *change = pointer;

    map_clear(&change->map);
    g_bytes_unref(change->old);
    g_bytes_unref(change->new);
}

static void add_changes(json_object *reply, struct sink *sink)
{
    json_object *item;

    for (size_t i = 0; (item = vt_json_get_item(reply, "changes", i)); i++) {
        bool of_kernel = !g_strcmp0(vt_json_get_text(item, "type"), VT_AGENT_CHANGE_KERNEL);
        bool of_process = !g_strcmp0(vt_json_get_text(item, "type"), VT_AGENT_CHANGE_MAP);
        struct vt_agent_change change = {.ns = vt_json_get_number(item, "ns"),
                                         .pid = of_process ? vt_json_get_number(item, "pid") : 0};

        if (!g_strcmp0(vt_json_get_text(item, "type"), VT_AGENT_CHANGE_FILE) &&
            has_room(sink->agent, sink->agent->n_maps++, MAX_MAPS, "mappings")) {
            change.pid = -1;
            change.map.path = printable_of(item, "path") ?: g_strdup("");
            g_array_append_val(sink->target, change);
            continue;
        }
        if (!(of_kernel || change.pid > 0) || !read_map(sink->agent, item, &change.map))
            continue;
        if (of_kernel) {
            change.old = bytes_of(item, "old");
            change.new = bytes_of(item, "new");
        }
        g_array_append_val(sink->target, change);
    }
}

bool vt_agent_read_changes(struct vt_agent *agent, GArray *changes)
{
    return ask_pages(VT_AGENT_OP_CHANGES, "", add_changes, &(struct sink){agent, changes, false});
}
