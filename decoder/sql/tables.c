#include "decoder/sql/tables.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/analysis/exits/exits.h"
#include "decoder/analysis/exits/vcpu-time.h"
#include "decoder/profile/rows.h"
#include "decoder/sql/call-rows.h"

#include <inttypes.h>

#define FROM_THE_FLOW (1u << VT_SQL_FUNCTIONS | 1u << VT_SQL_CALLS | 1u << VT_SQL_GAPS)

static const struct {
    const char *name, *columns;
} formats[VT_N_SQL_TABLES] = {
    [VT_SQL_FUNCTIONS] = {"functions",
                          "name TEXT, module TEXT, unknown TEXT, process TEXT, pid INTEGER, "
                          "cgroup TEXT, calls INTEGER, instructions INTEGER, self_ns INTEGER, "
                          "total_ns INTEGER, wall_ns INTEGER, max_wall_ns INTEGER"},
    [VT_SQL_CALLS] = {"calls", VT_SQL_CALLS_COLUMNS},
    [VT_SQL_EXITS] = {"exits",
                      "vcpu INTEGER, time_ns INTEGER, reason TEXT, cost_ns INTEGER, address TEXT, "
                      "name TEXT, module TEXT, process TEXT, pid INTEGER"},
    [VT_SQL_VCPU_STATES] = {"vcpu_states",
                            "vcpu INTEGER, state TEXT, start_ns INTEGER, end_ns INTEGER, "
                            "duration_ns INTEGER"},
    [VT_SQL_GAPS] = {"gaps", "vcpu INTEGER, cause TEXT, start_ns INTEGER, end_ns INTEGER"},
    [VT_SQL_HOST_EVENTS] = {"host_events", "vcpu INTEGER, tsc INTEGER, kind TEXT, cpu INTEGER, "
                                           "reason INTEGER, ip INTEGER, time_ns INTEGER"},
};

struct filling {
    struct vt_capture *capture;
    const struct vt_selection *selection;
    const struct vt_decoding *decoding;
    struct vt_calls **calls;
    struct vt_stops *stops;
    struct vt_sheet sheets[VT_N_SQL_TABLES]; /* those that are not wanted have no statement */
};

struct states {
    const struct filling *filling;
    struct vt_sheet *sheet;
    unsigned vcpu;
    uint64_t ticks[VT_N_VCPU_STATES]; /* so far */
};

struct events {
    struct filling *filling;
    unsigned vcpu;
};

const char *vt_sql_table_name(enum vt_sql_table table)
{
    return formats[table].name;
}

/* A database with no name lies in TMPDIR. */
static bool check(sqlite3 *db, int status, GError **error)
{
    const char *path = sqlite3_db_filename(db, "main");

    return status == SQLITE_OK ||
           vt_decoder_fail(error,
                           "cannot write the tables: %s.\nMake room or %s, or choose a part "
                           "with --process, --since and --until.",
                           sqlite3_errstr(status),
                           path && *path ? "name another disk with -o" : "set TMPDIR");
}

bool vt_sql_tables_create(sqlite3 *db, unsigned tables, GError **error)
{
    for (int i = 0; i < VT_N_SQL_TABLES; i++) {
        g_autofree char *sql =
            g_strdup_printf("CREATE TABLE %s (%s)", formats[i].name, formats[i].columns);

        if (tables & 1u << i && !check(db, sqlite3_exec(db, sql, NULL, NULL, NULL), error))
            return false;
    }
    return true;
}

static void open_sheet(struct vt_sheet *sheet, sqlite3 *db, enum vt_sql_table table)
{
    g_autoptr(GString) sql = g_string_new(NULL);

    g_string_printf(sql, "INSERT INTO %s VALUES (?", formats[table].name);
    for (const char *at = formats[table].columns; (at = strchr(at, ',')); at++)
        g_string_append(sql, ", ?");
    sheet->carries = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    sheet->status =
        sqlite3_prepare_v2(db, g_string_append_c(sql, ')')->str, -1, &sheet->insert, NULL);
}

static void add_duration_if(struct vt_sheet *sheet, bool is_known, double ticks)
{
    if (is_known)
        vt_sheet_duration(sheet, ticks);
    else
        vt_sheet_text(sheet, NULL);
}

static void write_functions(struct vt_sheet *sheet, const struct vt_calls *calls)
{
    g_autoptr(vt_profile) profile = vt_calls_profile(calls);
    g_autoptr(GPtrArray) rows = vt_profile_rows(profile, VT_BY_FUNCTION);
    bool is_traced = !calls->samples;

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        const struct vt_process *process = row->thread->process;

        vt_sheet_text(sheet, row->function->name);
        vt_sheet_text(sheet, row->function->module);
        vt_sheet_text(sheet, vt_function_why_unknown(row->function));
        vt_sheet_text(sheet, process->name);
        vt_sheet_number_if(sheet, process->pid >= 0, process->pid);
        vt_sheet_text(sheet, process->cgroup);
        vt_sheet_number_if(sheet, is_traced, vt_profile_count(row->own[VT_COLUMN_CALLS]));
        vt_sheet_number_if(sheet, is_traced, vt_profile_count(row->own[VT_COLUMN_INSTRUCTIONS]));
        vt_sheet_duration(sheet, row->own[VT_COLUMN_TIME]);
        vt_sheet_duration(sheet, row->total_ticks);
        add_duration_if(sheet, is_traced, row->wall_ticks);
        add_duration_if(sheet, is_traced, row->own[VT_COLUMN_LONGEST]);
        vt_sheet_end_row(sheet);
    }
}

static void write_gaps(struct vt_sheet *sheet, const GArray *gaps)
{
    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(gaps, struct vt_gap, i);

        vt_sheet_number(sheet, gap->vcpu);
        vt_sheet_text(sheet, gap->cause);
        vt_sheet_time(sheet, gap->begin_tsc);
        vt_sheet_time(sheet, gap->end_tsc);
        vt_sheet_end_row(sheet);
    }
}

static bool write_flow(struct filling *it, GError **error)
{
    struct vt_sheet *sheets = it->sheets;
    g_autoptr(vt_call_rows) rows =
        sheets[VT_SQL_CALLS].insert ? vt_call_rows_new(&sheets[VT_SQL_CALLS], it->selection) : NULL;
    struct vt_watcher watcher = rows ? vt_call_rows_watcher(rows) : (struct vt_watcher){0};
    struct vt_decoding decoding =
        sheets[VT_SQL_EXITS].insert ? vt_stops_tap(it->stops, it->decoding) : *it->decoding;
    g_autoptr(vt_calls) calls =
        rows ? vt_calls_follow(it->capture, it->selection, &decoding, &watcher, error)
             : vt_calls_follow_processes(it->capture, it->selection, &decoding, error);

    if (!calls)
        return false;
    if (sheets[VT_SQL_FUNCTIONS].insert)
        write_functions(&sheets[VT_SQL_FUNCTIONS], calls);
    if (!it->calls && (rows || sheets[VT_SQL_FUNCTIONS].insert) &&
        vt_capture_lacks_flow(&it->capture->info))
        g_ptr_array_add(it->capture->warnings, vt_capture_no_flow_warning(&it->capture->info));
    if (!it->calls && calls->threads.forest.is_cut)
        g_ptr_array_add(it->capture->warnings, g_strdup(VT_CALLS_CUT_WARNING));
    if (sheets[VT_SQL_GAPS].insert)
        write_gaps(&sheets[VT_SQL_GAPS], calls->gaps);
    else if (calls->gaps->len && !it->calls)
        g_ptr_array_add(it->capture->warnings,
                        g_strdup_printf("the trace has %u gap%s. The table gaps lists them.",
                                        calls->gaps->len, calls->gaps->len == 1 ? "" : "s"));
    if (it->calls)
        *it->calls = g_steal_pointer(&calls);
    return true;
}

static void write_exit(void *context, const struct vt_exit *exit)
{
    struct vt_sheet *sheet = context;
    const char *reason = vt_exit_reason_name(sheet->info->isa, exit->reason);
    char address[sizeof "0xffffffffffffffff"];

    g_snprintf(address, sizeof address, "0x%" PRIx64, exit->ip);
    vt_sheet_number(sheet, exit->vcpu);
    vt_sheet_time(sheet, exit->tsc);
    vt_sheet_text(sheet, reason);
    vt_sheet_part(sheet, exit->cost_ticks, reason);
    vt_sheet_text(sheet, exit->ip ? address : NULL);
    vt_sheet_text(sheet, exit->site.function);
    vt_sheet_text(sheet, exit->site.module);
    vt_sheet_text(sheet, exit->site.process);
    vt_sheet_number_if(sheet, exit->site.pid >= 0, exit->site.pid);
    vt_sheet_end_row(sheet);
}

static void write_state(void *context, enum vt_vcpu_state state, uint64_t begin_tsc,
                        uint64_t end_tsc)
{
    static const char *const names[VT_N_VCPU_STATES] = {"guest", "host", "preempted", "asleep",
                                                        "unknown"};
    struct states *it = context;
    const struct vt_capture_info *info = it->sheet->info;
    uint64_t before_ns = vt_capture_ns(info, it->ticks[state]);

    begin_tsc = MAX(begin_tsc, it->filling->selection->since_tsc);
    end_tsc = MIN(end_tsc, it->filling->selection->until_tsc);
    if (begin_tsc >= end_tsc)
        return;
    it->ticks[state] += end_tsc - begin_tsc;
    vt_sheet_number(it->sheet, it->vcpu);
    vt_sheet_text(it->sheet, names[state]);
    vt_sheet_time(it->sheet, begin_tsc);
    vt_sheet_time(it->sheet, end_tsc);
    vt_sheet_number(it->sheet, vt_capture_ns(info, it->ticks[state]) - before_ns);
    vt_sheet_end_row(it->sheet);
}

/* An import has no host events. */
static bool write_states(struct filling *it, GError **error)
{
    const GArray *vcpus = it->selection->vcpus;

    for (unsigned i = 0; it->capture->info.scope && i < vcpus->len; i++) {
        struct states states = {
            it, &it->sheets[VT_SQL_VCPU_STATES], g_array_index(vcpus, unsigned, i), {0}};

        if (!vt_vcpu_states_read(it->capture, states.vcpu, write_state, &states, error))
            return false;
    }
    return true;
}

static void write_event(void *context, const struct vt_capture_event *event)
{
    const struct events *it = context;
    struct vt_sheet *sheet = &it->filling->sheets[VT_SQL_HOST_EVENTS];

    if (!vt_selection_has_time(it->filling->selection, event->tsc))
        return;
    vt_sheet_number(sheet, it->vcpu);
    vt_sheet_number(sheet, event->tsc);
    vt_sheet_text(sheet, vt_event_kind_names[event->kind]);
    vt_sheet_number(sheet, event->cpu);
    vt_sheet_number_if(sheet, event->reason >= 0, event->reason);
    vt_sheet_number_if(sheet, event->ip, event->ip);
    vt_sheet_time(sheet, event->tsc);
    vt_sheet_end_row(sheet);
}

static bool write_events(struct filling *it, GError **error)
{
    const GArray *vcpus = it->selection->vcpus;

    for (unsigned i = 0; i < vcpus->len; i++) {
        struct events events = {it, g_array_index(vcpus, unsigned, i)};

        if (!vt_capture_read_events(it->capture, events.vcpu, write_event, &events, error))
            return false;
    }
    return true;
}

bool vt_sql_tables_fill(sqlite3 *db, unsigned tables, struct vt_capture *capture,
                        const struct vt_selection *selection, const struct vt_decoding *decoding,
                        struct vt_calls **calls, GError **error)
{
    if (vt_capture_skips_exits(&capture->info) &&
        tables & ~(1u << VT_SQL_FUNCTIONS | 1u << VT_SQL_GAPS))
        return vt_decoder_fail(
            error,
            "%s has only samples, which fill the tables functions and gaps.\n"
            "The calls need PT. The VM's exits and states are recorded with --scope host too.",
            capture->path);

    g_autoptr(vt_stops) stops = vt_stops_new(capture);
    struct filling it = {capture, selection, decoding, calls, .stops = stops};
    int status = sqlite3_exec(db, "BEGIN", NULL, NULL, NULL);

    for (int i = 0; i < VT_N_SQL_TABLES; i++) {
        it.sheets[i].info = &capture->info;
        if (tables & 1u << i)
            open_sheet(&it.sheets[i], db, i);
    }

    bool done = (!(tables & FROM_THE_FLOW) || write_flow(&it, error)) &&
                (!it.sheets[VT_SQL_EXITS].insert ||
                 vt_exits_each_at(stops, capture, selection, decoding, write_exit,
                                  &it.sheets[VT_SQL_EXITS], error)) &&
                (!it.sheets[VT_SQL_VCPU_STATES].insert || write_states(&it, error)) &&
                (!it.sheets[VT_SQL_HOST_EVENTS].insert || write_events(&it, error));

    for (int i = 0; i < VT_N_SQL_TABLES; i++) {
        status = status ?: it.sheets[i].status;
        sqlite3_finalize(it.sheets[i].insert);
        g_clear_pointer(&it.sheets[i].carries, g_hash_table_unref);
    }

    int ended = sqlite3_exec(db, done && !status ? "COMMIT" : "ROLLBACK", NULL, NULL, NULL);

    return done && check(db, status ?: ended, error);
}
