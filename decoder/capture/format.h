#pragma once

/* The capture format: one SQLite file. docs/capture-format.md describes each column. */

#include "decoder/pt/params.h"

#include <glib.h>

#define VT_CAPTURE_APPLICATION_ID 0x76747263 /* "vtrc" */
#define VT_CAPTURE_VERSION 2

#define VT_MAX_VCPUS 4096

/* Rows pass as GVariant tuples, with a member for each column. */
enum vt_table {
    /* Those that describe code, which the worker may write. */
    VT_TABLE_SPACES,
    VT_TABLE_PAGES,
    VT_TABLE_MASKS,
    VT_TABLE_CODE,
    VT_TABLE_SHAPES,
    VT_TABLE_MODULES,
    VT_TABLE_MAPS,
    VT_TABLE_SYMBOLS,
    VT_TABLE_THREADS,
    VT_TABLE_TURNS,
    VT_TABLE_STACKS,
    VT_TABLE_SAMPLES,
    VT_TABLE_WARNINGS,
    VT_N_CODE_TABLES,

    VT_TABLE_META = VT_N_CODE_TABLES,
    VT_TABLE_STREAMS,
    VT_TABLE_CHUNKS,
    VT_TABLE_GAPS,
    VT_TABLE_HOST_EVENTS,
    VT_TABLE_EVENT_BLOCKS,
    VT_TABLE_RESIDENTS,
    VT_TABLE_HOLDERS,
    VT_TABLE_WAITS,
    VT_TABLE_SIBLINGS,
    VT_TABLE_READINGS,
    VT_TABLE_PROFILE,
    VT_TABLE_TICKS,
    VT_N_TABLES,
};

#define VT_ROW_SPACES "(xttmxmsms)"
#define VT_ROW_PAGES "(xay)"
#define VT_ROW_MASKS "(xay)"
#define VT_ROW_CODE "(xtx)"
#define VT_ROW_SHAPES "(xtx)"
#define VT_ROW_MODULES "(xsms)"
#define VT_ROW_MAPS "(xtttx)"
#define VT_ROW_SYMBOLS "(xtts)"
#define VT_ROW_THREADS "(xxxmsms)"
#define VT_ROW_TURNS "(xtxmxx)"
#define VT_ROW_STACKS "(xxmxxay)"
#define VT_ROW_SAMPLES "(xay)"
#define VT_ROW_TICKS "(xay)"
#define VT_ROW_WARNINGS "(s)"
#define VT_ROW_META "(sv)"
#define VT_ROW_STREAMS "(x)"
#define VT_ROW_CHUNKS "(xtxttay)"
#define VT_ROW_GAPS "(xstt)"
#define VT_ROW_HOST_EVENTS "(xtsxmxmt)"
#define VT_ROW_EVENT_BLOCKS "(xtttay)"
#define VT_ROW_RESIDENTS "(xtx)"
#define VT_ROW_HOLDERS "(xsmsms)"
#define VT_ROW_WAITS "(xttxmx)"
#define VT_ROW_SIBLINGS "(xxt)"
#define VT_ROW_READINGS "(mxmsst)"
#define VT_ROW_PROFILE "(ay)"

/* A table that is listed here is created, copied, and given its checksums. If its first column is
 * `vcpu`, each vCPU's rows can be read and checked by themselves. */
struct vt_table_format {
    const char *name, *row_type, *columns;
    const char *order;      /* in which rows are read and summed; NULL for that of writing */
    bool is_since_format_2; /* a file without it has no such rows */
    /* The columns of its index. Without one, a reader that asks for one vCPU's rows keeps all of
     * them in memory, compressed; so a table of large rows needs one. */
    const char *index;
};

extern const struct vt_table_format vt_tables[VT_N_TABLES];

/* Takes a floating row. */
typedef void vt_row_fn(void *context, enum vt_table table, GVariant *row);

/* Of a host event. These numbers are stored. */
enum vt_event_kind {
    VT_EVENT_SWITCH_IN = 0,
    VT_EVENT_SWITCH_OUT = 1,
    VT_EVENT_PREEMPTED = 2,
    VT_EVENT_ENTRY = 3,
    VT_EVENT_EXIT = 4,
    VT_EVENT_UNKNOWN, /* a row with any other name; never in a block */
    VT_N_EVENT_KINDS,
};

extern const char *const vt_event_kind_names[VT_N_EVENT_KINDS];

struct vt_capture_event {
    uint64_t tsc;
    enum vt_event_kind kind;
    int cpu;
    int64_t reason; /* of an exit; otherwise -1 */
    uint64_t ip;    /* the guest's, at an exit within the scope; otherwise 0 */
};

typedef void vt_capture_event_fn(void *context, const struct vt_capture_event *event);

/* Who can hold a CPU. */
#define VT_HOLDER_VM "vm"
#define VT_HOLDER_PROCESS "process"
#define VT_HOLDER_SELF "self"     /* another thread of the VM that was recorded */
#define VT_HOLDER_TRACER "tracer" /* the recording itself */
#define VT_HOLDER_IDLE "idle"

/* The names of readings. */
#define VT_READING_SPAN_NS "span_ns"
#define VT_READING_PERIODS "periods"
#define VT_READING_THROTTLED_PERIODS "throttled_periods"
#define VT_READING_THROTTLED_NS "throttled_ns"
#define VT_READING_DISK_SPAN_NS "disk_span_ns"
#define VT_READING_REQUESTS "requests"
#define VT_READING_BUSY_NS "busy_ns"
#define VT_READING_MAJOR_FAULTS "major_faults"
#define VT_READING_MEMORY_STALL_NS "memory_stall_ns"
#define VT_READING_SWAPPED_BYTES "swapped_bytes"
#define VT_READING_LOOKS "looks"
#define VT_READING_STUCK_LOOKS "stuck_looks"
#define VT_READING_RUNNING_NS "running_ns"
#define VT_READING_BLOCKED_AT_START "blocked_at_start"
#define VT_READING_WAITS_MISSING_SINCE_TSC "waits_missing_since_tsc"
#define VT_READING_WAITS_MISSING_UNTIL_TSC "waits_missing_until_tsc"

/* Why waits for a CPU are missing: the subjects of those two, beside VT_GAP_STORE_FULL. */
#define VT_WAITS_LOST "switches-lost"
#define VT_WAITS_NOT_RECORDED "not-recorded"

/* How a thread's turn on a vCPU begins. These numbers are stored. */
enum vt_turn_kind {
    VT_TURN_FOUND = 0,   /* it is running at the first instruction of a stream, or after a gap */
    VT_TURN_SWITCH = 1,  /* the thread before has blocked or ended */
    VT_TURN_PREEMPT = 2, /* the thread before could have run on */
    VT_TURN_RENAME = 3,  /* the thread before has changed its name or its program */
};

#define VT_GAP_STORE_FULL "store-full"
#define VT_GAP_MOVED "moved-off-core"
#define VT_GAP_RESET "guest-reset"
#define VT_GAP_SAMPLES_LOST "samples-lost"

/* PT was turned off, since not all of its trace would fit. The host events go on. */
#define VT_GAP_THINNED "thinned"

/* Nothing was recorded, host events included. */
#define VT_GAP_BETWEEN_WINDOWS "between-windows"

/* The one cause of a gap in which the flow is whole. */
#define VT_GAP_HOST_EVENTS "host-events-lost"

/* The table `meta`. A text may be NULL, and a number 0, if it is unknown. */
struct vt_capture_info {
    char *source; /* "record", or "import" */
    char *vm_name, *vm_uuid, *host, *user, *reason, *version;
    char *scope, *mode, *only_function, *isa;
    char *trigger, *fired; /* the --when of the watch that took it, and why that fired */
    char *ended;           /* why the window ended early */
    char *without_pt;      /* why there is no flow, though the scope allows one */
    uint64_t begin_tsc, end_tsc, tsc_hz;
    uint64_t begin_unix_ns;
    uint64_t wall_second_ns; /* how long a second of that clock was, if NTP slewed it */
    uint64_t raw_bytes;      /* of trace before the sieve */
    uint64_t ram_bytes;      /* of the guest that were read */
    uint64_t sample_hz;      /* for each vCPU while it runs, if it was sampled; otherwise 0 */
    uint64_t with_exits;     /* 1 if it was sampled, and its host events have the exits too */
    uint64_t shared;  /* 1 if the streams go beyond the window, for the sake of other sessions */
    uint64_t windows; /* of a round of background profiling; otherwise 0 */
    uint64_t sieved;  /* 1 if every loss in the streams has a row in `gaps` */
    uint64_t empty;   /* 1 if the streams hold no flow at all */
    struct vt_pt_params params;
};

struct vt_info_field {
    const char *key;
    size_t offset;
    size_t size_bytes; /* of a number; 0 for a text */
};

/* Ends with a NULL key. */
extern const struct vt_info_field vt_info_fields[];

/* 0 for a text. */
uint64_t vt_info_number(const struct vt_capture_info *info, const struct vt_info_field *field);

/* Frees the texts. */
void vt_capture_info_clear(struct vt_capture_info *info);

/* Nanoseconds in a number of TSC ticks; 0 if the rate is unknown. */
static inline uint64_t vt_capture_ns(const struct vt_capture_info *info, uint64_t ticks)
{
    return info->tsc_hz ? (unsigned __int128)ticks * 1000000000 / info->tsc_hz : 0;
}

/* The same, to the nearest. */
static inline uint64_t vt_capture_round_ns(const struct vt_capture_info *info, double ticks)
{
    double ns = info->tsc_hz ? ticks * 1e9 / info->tsc_hz + 0.5 : 0;

    return CLAMP(ns, 0, 0x1p62);
}

/* Whether it was recorded with PT. Its streams may still be empty. */
static inline bool vt_capture_has_flow(const struct vt_capture_info *info)
{
    return !info->without_pt && !info->sample_hz && g_strcmp0(info->scope, "host") != 0;
}

/* Whether its method records no entries and exits; and whether no host events at all. */
static inline bool vt_capture_skips_exits(const struct vt_capture_info *info)
{
    return info->sample_hz && !info->with_exits;
}

static inline bool vt_capture_skips_host_events(const struct vt_capture_info *info)
{
    return info->sample_hz && info->windows;
}

/* "pt", "sample" or "host". */
const char *vt_capture_method(const struct vt_capture_info *info);

/* The TSC ticks that one sample stands for; 0 if it was not sampled. */
static inline double vt_capture_sample_ticks(const struct vt_capture_info *info)
{
    return info->sample_hz ? (double)info->tsc_hz / info->sample_hz : 0;
}

/* Whether the figures of the flow, such as instructions and calls, do not exist. */
static inline bool vt_capture_lacks_flow(const struct vt_capture_info *info)
{
    return !vt_capture_has_flow(info) || info->empty;
}

/* Why it does, to follow "has no flow: "; or NULL. The caller frees it. */
char *vt_capture_why_no_flow(const struct vt_capture_info *info);

/* The same, as a warning. */
char *vt_capture_no_flow_warning(const struct vt_capture_info *info);

/* Nanoseconds from the start of the window, and not before it. */
static inline uint64_t vt_capture_time_ns(const struct vt_capture_info *info, uint64_t tsc)
{
    return vt_capture_ns(info, tsc > info->begin_tsc ? tsc - info->begin_tsc : 0);
}
