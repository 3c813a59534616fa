#include "guest-agent/requests.h"

#include "guest-agent/config.h"
#include "guest-agent/kernel.h"
#include "guest-agent/module.h"
#include "guest-agent/process.h"
#include "guest-agent/sideband.h"
#include "guest-agent/util.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>

#define PROCESSES_PAGE_BYTES (VT_AGENT_MAX_LINE_BYTES / 4)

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
    json_object_object_add(reply, "anchors", json_object_new_boolean(process_can_anchor()));
    json_object_object_add(reply, "withholds_names", json_object_new_boolean(!config.user_names));
    kernel_describe(reply);
    sideband_stop();
    return NULL;
}

static bool is_wanted(json_object *pids, pid_t pid)
{
    for (size_t i = 0; pids && i < json_object_array_length(pids); i++)
        if (json_object_get_int(json_object_array_get_idx(pids, i)) == pid)
            return true;
    return !pids;
}

static const char *processes(json_object *request, json_object *reply)
{
    json_object *wanted = field(request, "pids", json_type_array);
    int64_t cursor = get_cursor(request);
    size_t count, bytes = 0;

    if (cursor < 0 || wanted != json_object_object_get(request, "pids"))
        return VT_AGENT_ERROR_BAD_REQUEST;

    AUTO_FREE pid_t *pids = process_list(&count);
    json_object *list = json_object_new_array();

    json_object_object_add(reply, "processes", list);
    for (size_t i = 0; i < count; i++) {
        if (pids[i] < cursor || !is_wanted(wanted, pids[i]))
            continue;
        if (bytes > PROCESSES_PAGE_BYTES) {
            json_object_object_add(reply, "next", json_object_new_int(pids[i]));
            break;
        }

        json_object *process = process_describe(pids[i]);

        if (process) {
            bytes += strlen(json_object_to_json_string_ext(process, JSON_C_TO_STRING_PLAIN));
            json_object_array_add(list, process);
        }
    }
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

/* A table is kept from its first page to its last. `module` is NULL for the kernel. */
static const char *send_table(json_object *request, json_object *reply, const struct module *module)
{
    static struct symtab table;
    static char table_key[VT_AGENT_MAX_MODULE_KEY_BYTES];
    const char *key = module ? module_key(module) : "kernel";
    const char *failure = NULL;

    if (get_cursor(request) < 0)
        return VT_AGENT_ERROR_BAD_REQUEST;

    size_t cursor = get_cursor(request);

    if (!cursor || !table.count || strcmp(key, table_key) != 0) {
        symtab_clear(&table);
        snprintf(table_key, sizeof table_key, "%s", key);
        if (module)
            failure = module_read_symbols(module, &table);
        else if (!kernel_read_symbols("/proc/kallsyms", &table))
            failure = VT_AGENT_ERROR_HIDDEN;
    }
    if (failure)
        return failure;

    json_object_object_add(reply, "table", symtab_page(&table, &cursor));
    if (cursor < table.count) {
        json_object_object_add(reply, "next", json_object_new_uint64(cursor));
    } else {
        symtab_clear(&table);
        malloc_trim(0);
    }
    return NULL;
}

static const char *symbols(json_object *request, json_object *reply)
{
    const struct module *module = NULL;
    const char *failure = get_module(request, &module);

    return failure ? failure : send_table(request, reply, module);
}

static const char *kernel_symbols(json_object *request, json_object *reply)
{
    return send_table(request, reply, NULL);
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

static const char *watch(json_object *request, json_object *reply)
{
    (void)request;
    if (!sideband_start())
        return VT_AGENT_ERROR_FAILED;
    json_object_object_add(reply, "now_ns", json_object_new_int64(sideband_now_ns()));
    return NULL;
}

static const char *send_log(json_object *request, json_object *reply)
{
    json_object *names = field(request, "names", json_type_boolean);
    size_t cursor = get_cursor(request);
    json_object *table =
        get_cursor(request) < 0
            ? NULL
            : sideband_page(&cursor,
                            config.user_names && (!names || json_object_get_boolean(names)));

    if (!table)
        return VT_AGENT_ERROR_BAD_REQUEST;
    json_object_object_add(reply, "table", table);
    if (cursor)
        json_object_object_add(reply, "next", json_object_new_uint64(cursor));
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
        {VT_AGENT_ERROR_NOT_CODE, "the offset is outside the module's executable segments"},
        {VT_AGENT_ERROR_WITHHELD, "the guest's configuration withholds its files"},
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
        {VT_AGENT_OP_LOG, send_log},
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
