#include "guest-agent/requests.h"

#include "guest-agent/config.h"
#include "guest-agent/cpus.h"
#include "guest-agent/kernel.h"
#include "guest-agent/log/changes.h"
#include "guest-agent/log/sideband.h"
#include "guest-agent/log/tasks.h"
#include "guest-agent/maps.h"
#include "guest-agent/perf-map.h"
#include "guest-agent/process.h"
#include "guest-agent/util.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>
#include <x86intrin.h>

#define PROCESSES_PAGE_BYTES (VT_AGENT_MAX_LINE_BYTES / 4)

/* Up to this many, it is cheap to describe all. */
#define FEW_PROCESSES 256

#define CLOCK_READINGS 8

/* Fills in the reply and returns NULL, or returns an error code. */
typedef const char *handler_fn(json_object *request, json_object *reply);

static json_object *field(json_object *request, const char *key, json_type type)
{
    json_object *value = json_object_object_get(request, key);

    return json_object_is_type(value, type) ? value : NULL;
}

static bool get_hex(json_object *request, const char *key, uint64_t *value)
{
    const char *text = json_object_get_string(field(request, key, json_type_string));
    char *end;

    if (!text || strncmp(text, "0x", 2) != 0)
        return false;
    errno = 0;
    *value = strtoull(text, &end, 16);
    return !errno && !*end;
}

static int64_t get_cursor(json_object *request)
{
    json_object *cursor = json_object_object_get(request, "cursor");

    if (!cursor)
        return 0;
    return json_object_is_type(cursor, json_type_int) ? json_object_get_int64(cursor) : -1;
}

static const char *hello(json_object *request, json_object *reply)
{
    json_object *major = field(request, "major", json_type_int);
    json_object *minor = field(request, "minor", json_type_int);
    int agreed = json_object_get_int(minor);

    if (!major || !minor || agreed < 0)
        return VT_AGENT_ERROR_BAD_REQUEST;
    if (json_object_get_int(major) != VT_AGENT_MAJOR)
        return VT_AGENT_ERROR_VERSION;
    json_object_object_add(reply, "major", json_object_new_int(VT_AGENT_MAJOR));
    json_object_object_add(reply, "minor",
                           json_object_new_int(agreed > VT_AGENT_MINOR ? VT_AGENT_MINOR : agreed));
    json_object_object_add(reply, "version", json_object_new_string(VT_VERSION));
    json_object_object_add(reply, "anchors", json_object_new_boolean(maps_can_anchor()));
    json_object_object_add(reply, "withholds_names", json_object_new_boolean(!config.user_names));
    json_object_object_add(reply, "withholds_files", json_object_new_boolean(!config.user_files));
    json_object_object_add(reply, "apic_ids", cpus_apic_ids());
    kernel_describe(reply);
    sideband_stop();
    return NULL;
}

static bool get_flag(json_object *request, const char *key, bool otherwise)
{
    json_object *flag = field(request, key, json_type_boolean);

    return flag ? json_object_get_boolean(flag) : otherwise;
}

static void add_next(json_object *reply, uint64_t cursor)
{
    if (cursor)
        json_object_object_add(reply, "next", json_object_new_uint64(cursor));
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a < *(const pid_t *)b ? -1 : *(const pid_t *)a > *(const pid_t *)b;
}

static pid_t *choose_processes(json_object *request, json_object *reply, size_t *count)
{
    json_object *wanted = field(request, "pids", json_type_array);
    const char *which = json_object_get_string(field(request, "which", json_type_string)) ?: "";
    bool likely = !strcmp(which, VT_AGENT_WHICH_LIKELY),
         untold = !strcmp(which, VT_AGENT_WHICH_NEW);
    bool by_log = (likely || !strcmp(which, VT_AGENT_WHICH_RAN)) && sideband_is_whole();
    pid_t *pids = NULL;

    if (wanted) {
        *count = json_object_array_length(wanted);
        pids = must(calloc(*count + 1, sizeof *pids));
        for (size_t i = 0; i < *count; i++)
            pids[i] = json_object_get_int(json_object_array_get_idx(wanted, i));
        return pids;
    }
    if (untold)
        sideband_drain();
    else if (!by_log || likely)
        pids = process_list(by_log ? FEW_PROCESSES : SIZE_MAX, count);
    json_object_object_add(reply, "all", json_object_new_boolean(pids != NULL));
    return pids ?: tasks_that_ran(untold, count);
}

static const char *processes(json_object *request, json_object *reply)
{
    int64_t cursor = get_cursor(request);
    size_t count, bytes = 0;

    if (cursor < 0 ||
        field(request, "pids", json_type_array) != json_object_object_get(request, "pids"))
        return VT_AGENT_ERROR_BAD_REQUEST;

    AUTO_FREE pid_t *pids = choose_processes(request, reply, &count);
    json_object *list = json_object_new_array();

    qsort(pids, count, sizeof *pids, compare_pids);
    json_object_object_add(reply, "processes", list);
    for (size_t i = 0; i < count; i++) {
        if (pids[i] < cursor || (i && pids[i] == pids[i - 1]))
            continue;
        if (bytes > PROCESSES_PAGE_BYTES) {
            add_next(reply, pids[i]);
            break;
        }

        json_object *process = process_describe(pids[i]);

        tasks_note_told(pids[i]);
        if (process) {
            bytes += strlen(json_object_to_json_string_ext(process, JSON_C_TO_STRING_PLAIN));
            json_object_array_add(list, process);
        }
    }
    return NULL;
}

static const char *frames(json_object *request, json_object *reply)
{
    json_object *pid = field(request, "pid", json_type_int);
    uint64_t cursor = get_cursor(request);

    if (!pid || get_cursor(request) < 0)
        return VT_AGENT_ERROR_BAD_REQUEST;
    if (!config.user_names)
        return VT_AGENT_ERROR_WITHHELD;
    json_object_object_add(reply, "table", maps_frames(json_object_get_int(pid), &cursor));
    add_next(reply, cursor);
    return NULL;
}

static const char *get_module(json_object *request, const struct module **module)
{
    const char *key = json_object_get_string(field(request, "module", json_type_string));

    if (!key)
        return VT_AGENT_ERROR_BAD_REQUEST;
    *module = module_find(key);
    return *module ? NULL : VT_AGENT_ERROR_UNKNOWN_MODULE;
}

/* Returns NULL, or an error code. */
typedef const char *table_fn(json_object *request, const char *key, struct symtab *table);

/* A table is kept from its first page to its last. */
static const char *send_table(json_object *request, json_object *reply, const char *key,
                              table_fn *read_table)
{
    static struct symtab table;
    static char table_key[VT_AGENT_MAX_MODULE_KEY_BYTES];
    const char *failure = NULL;

    if (!key || get_cursor(request) < 0)
        return VT_AGENT_ERROR_BAD_REQUEST;

    size_t cursor = get_cursor(request);

    if (!cursor || !table.count || strcmp(key, table_key) != 0) {
        symtab_clear(&table);
        snprintf(table_key, sizeof table_key, "%s", key);
        failure = read_table(request, key, &table)
                      ?: symtab_is_full(&table) ? VT_AGENT_ERROR_TOO_LARGE
                                                : NULL;
    }
    if (failure) {
        symtab_clear(&table);
        malloc_trim(0);
        return failure;
    }

    json_object_object_add(reply, "table", symtab_page(&table, &cursor));
    if (cursor < table.count) {
        add_next(reply, cursor);
    } else {
        symtab_clear(&table);
        malloc_trim(0);
    }
    return NULL;
}

static const char *read_module(json_object *request, const char *key, struct symtab *table)
{
    const struct module *module = NULL;

    if (perf_map_is_key(key) && config.user_names)
        return perf_map_read(key, table) ? NULL : VT_AGENT_ERROR_GONE;
    return get_module(request, &module) ?: module_read_symbols(module, table);
}

static const char *symbols(json_object *request, json_object *reply)
{
    return send_table(request, reply,
                      json_object_get_string(field(request, "module", json_type_string)),
                      read_module);
}

static const char *read_kernel(json_object *request, const char *key, struct symtab *table)
{
    (void)key;
    return kernel_read_symbols(get_flag(request, "loaded", false), table) ? NULL
                                                                          : VT_AGENT_ERROR_HIDDEN;
}

static const char *kernel_symbols(json_object *request, json_object *reply)
{
    return send_table(request, reply, get_flag(request, "loaded", false) ? "[loaded]" : "[kernel]",
                      read_kernel);
}

static const char *code(json_object *request, json_object *reply)
{
    AUTO_FREE uint8_t *bytes = must(malloc(VT_AGENT_MAX_CODE_BYTES));
    const struct module *module = NULL;
    const char *failure;
    uint64_t offset, size;

    if (!get_hex(request, "offset", &offset) || !get_hex(request, "size", &size) ||
        size > VT_AGENT_MAX_CODE_BYTES)
        return VT_AGENT_ERROR_BAD_REQUEST;
    if (!config.user_files)
        return VT_AGENT_ERROR_WITHHELD;
    if ((failure = get_module(request, &module)) ||
        (failure = module_read_code(module, offset, bytes, &size)))
        return failure;
    json_object_object_add(reply, "data", new_base64(bytes, size));
    return NULL;
}

static const char *unwind_extents(const struct module *module, json_object *reply)
{
    struct unwind_sections sections;
    const char *failure = module_find_unwind_sections(module, &sections);

    if (failure)
        return failure;
    json_object_object_add(reply, "index", new_hex(sections.all[0].address));
    json_object_object_add(reply, "index_size", new_hex(sections.all[0].size));
    json_object_object_add(reply, "table", new_hex(sections.all[1].address));
    json_object_object_add(reply, "table_size", new_hex(sections.all[1].size));
    return NULL;
}

static const char *unwind(json_object *request, json_object *reply)
{
    AUTO_FREE uint8_t *bytes = must(malloc(VT_AGENT_MAX_CODE_BYTES));
    bool wants_bytes = json_object_object_get(request, "address");
    const struct module *module = NULL;
    const char *failure;
    uint64_t address = 0, size = 0;

    if (wants_bytes && (!get_hex(request, "address", &address) ||
                        !get_hex(request, "size", &size) || size > VT_AGENT_MAX_CODE_BYTES))
        return VT_AGENT_ERROR_BAD_REQUEST;
    if (!config.user_files)
        return VT_AGENT_ERROR_WITHHELD;
    if (!wants_bytes)
        return get_module(request, &module) ?: unwind_extents(module, reply);
    if ((failure = get_module(request, &module)) ||
        (failure = module_read_unwind_table(module, address, bytes, &size)))
        return failure;
    json_object_object_add(reply, "data", new_base64(bytes, size));
    return NULL;
}

static uint64_t read_tsc(void)
{
    _mm_lfence();
    return __rdtsc();
}

/* The reading of the log's clock that the TSC brackets most closely. */
static void add_reading(json_object *reply)
{
    uint64_t tsc = 0, span = UINT64_MAX;
    int64_t ns = 0;

    for (int i = 0; i < CLOCK_READINGS; i++) {
        uint64_t before = read_tsc();
        int64_t now = now_ns();
        uint64_t took = read_tsc() - before;

        if (took < span) {
            ns = now;
            tsc = before;
            span = took;
        }
    }
    json_object_object_add(reply, "now_ns", json_object_new_int64(ns));
    json_object_object_add(reply, "tsc", new_hex(tsc));
    json_object_object_add(reply, "tsc_span", new_hex(span));
}

static const char *watch(json_object *request, json_object *reply)
{
    if (!sideband_start(config.user_names && get_flag(request, "maps", true)))
        return VT_AGENT_ERROR_FAILED;
    json_object_object_add(reply, "began_ns", json_object_new_int64(sideband_began_ns()));
    kernel_describe(reply);
    add_reading(reply);
    return NULL;
}

static const char *send_log(json_object *request, json_object *reply)
{
    size_t cursor = get_cursor(request);

    if (get_cursor(request) < 0 || !sideband_end())
        return VT_AGENT_ERROR_BAD_REQUEST;
    json_object_object_add(
        reply, "table",
        sideband_page(&cursor, config.user_names && get_flag(request, "names", true)));
    add_next(reply, cursor);
    return NULL;
}

static const char *changes(json_object *request, json_object *reply)
{
    size_t cursor = get_cursor(request);

    if (get_cursor(request) < 0 || !sideband_end())
        return VT_AGENT_ERROR_BAD_REQUEST;
    json_object_object_add(reply, "changes", changes_page(&cursor));
    add_next(reply, cursor);
    return NULL;
}

static json_object *new_error(const char *failure)
{
    static const char *const messages[][2] = {
        {VT_AGENT_ERROR_UNKNOWN_OP, "this agent has no such operation"},
        {VT_AGENT_ERROR_BAD_REQUEST, "a field is missing, or has the wrong type or range"},
        {VT_AGENT_ERROR_VERSION, "the host and the agent speak different major versions"},
        {VT_AGENT_ERROR_HIDDEN, "the kernel hides its addresses: see kernel.kptr_restrict"},
        {VT_AGENT_ERROR_UNKNOWN_MODULE, "no process is known to map that module"},
        {VT_AGENT_ERROR_GONE, "the module's file was deleted or changed"},
        {VT_AGENT_ERROR_NOT_CODE,
         "that is outside the module's executable segments and unwind table"},
        {VT_AGENT_ERROR_TOO_LARGE, "the module has too many symbols"},
        {VT_AGENT_ERROR_WITHHELD, "the guest's configuration withholds that"},
        {VT_AGENT_ERROR_FAILED, "the kernel gives this agent no perf events: run it as root"},
    };
    json_object *error = json_object_new_object();

    json_object_object_add(error, "code", json_object_new_string(failure));
    for (size_t i = 0; i < sizeof messages / sizeof *messages; i++)
        if (!strcmp(messages[i][0], failure))
            json_object_object_add(error, "message", json_object_new_string(messages[i][1]));
    return error;
}

static const char *dispatch(json_object *request, json_object *reply)
{
    static const struct {
        const char *op;
        handler_fn *handler;
    } handlers[] = {
        {VT_AGENT_OP_HELLO, hello},     {VT_AGENT_OP_PROCESSES, processes},
        {VT_AGENT_OP_SYMBOLS, symbols}, {VT_AGENT_OP_KERNEL_SYMBOLS, kernel_symbols},
        {VT_AGENT_OP_CODE, code},       {VT_AGENT_OP_WATCH, watch},
        {VT_AGENT_OP_LOG, send_log},    {VT_AGENT_OP_CHANGES, changes},
        {VT_AGENT_OP_FRAMES, frames},   {VT_AGENT_OP_UNWIND, unwind},
    };
    const char *op = json_object_get_string(field(request, "op", json_type_string));

    for (size_t i = 0; op && i < sizeof handlers / sizeof *handlers; i++)
        if (!strcmp(handlers[i].op, op))
            return handlers[i].handler(request, reply);
    return op ? VT_AGENT_ERROR_UNKNOWN_OP : VT_AGENT_ERROR_BAD_REQUEST;
}

json_object *request_answer(const char *line)
{
    json_object *request = json_tokener_parse(line);
    json_object *id = field(request, "id", json_type_int);
    json_object *reply = NULL;

    if (id) {
        reply = json_object_new_object();
        json_object_object_add(reply, "id", json_object_get(id));

        const char *failure = dispatch(request, reply);

        if (failure)
            json_object_object_add(reply, "error", new_error(failure));
    }
    json_object_put(request);
    return reply;
}
