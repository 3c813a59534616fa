/* Reads the PT streams and the sideband of a perf.data. */

#include "decoder/convert/perf-file.h"
#include "decoder/convert/recording.h"
#include "decoder/text.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

#define AUXTRACE_INTEL_PT 1
#define AUXTRACE_ALIGNMENT 8

/* The words of AUXTRACE_INFO: tools/perf/util/intel-pt.h. */
enum info_word {
    INFO_PMU_TYPE,
    INFO_TIME_SHIFT,
    INFO_TIME_MULT,
    INFO_TIME_ZERO,
    INFO_CAP_USER_TIME_ZERO,
    INFO_NORETCOMP_BIT = 6,
    INFO_SNAPSHOT_MODE = 8,
    INFO_PER_CPU_MMAPS,
    INFO_MTC_FREQ_BITS = 11,
    INFO_TSC_CTC_N,
    INFO_TSC_CTC_D,
    INFO_MAX_NONTURBO_RATIO = 15,
    N_INFO_WORDS,
};

/* Each fork copies its parent's. */
#define MAX_INHERITED_MAPS (1u << 23)
#define MAX_PROCESSES (1u << 18)

struct importer {
    struct vt_recording *recording;
    struct vt_perf_file file;
    uint64_t info[N_INFO_WORDS];
    GHashTable *vcpu_of;  /* by CPU, or by thread */
    GHashTable *space_of; /* by pid */
    GHashTable *modules;  /* by build id and path */
    GHashTable *losses;   /* by vCPU and offset */
    GHashTable *reached;  /* by vCPU: the offset after its last AUXTRACE */
    size_t n_spaces, n_inherited_maps;
};

static uint32_t u32_at(const struct vt_perf_record *record, size_t offset)
{
    return vt_bytes_number(record->body, offset, 4);
}

static uint64_t u64_at(const struct vt_perf_record *record, size_t offset)
{
    return vt_bytes_number(record->body, offset, 8);
}

static uint64_t tsc_of(const struct importer *im, const struct vt_perf_record *record)
{
    if (!record->time_ns || !im->info[INFO_CAP_USER_TIME_ZERO] || !im->info[INFO_TIME_MULT])
        return 0;
    return ((unsigned __int128)(record->time_ns - im->info[INFO_TIME_ZERO])
            << (im->info[INFO_TIME_SHIFT] & 63)) /
           im->info[INFO_TIME_MULT];
}

static bool read_info(struct importer *im, const struct vt_perf_record *record)
{
    struct vt_capture_info *info = im->recording->info;
    struct vt_pt_params *params = &info->params;
    g_auto(GStrv) cpu = g_strsplit_set(im->file.cpuid ?: "", ",-", 4);
    uint64_t *words = im->info;

    for (int i = 0; i < N_INFO_WORDS; i++)
        words[i] = u64_at(record, 8 + 8 * i);
    if (g_strv_length(cpu) == 4) {
        params->family = g_ascii_strtoull(cpu[1], NULL, 10);
        params->model = g_ascii_strtoull(cpu[2], NULL, 10);
        params->stepping = g_ascii_strtoull(cpu[3], NULL, 10);
    }
    params->cpuid_0x15_ebx = words[INFO_TSC_CTC_N];
    params->cpuid_0x15_eax = words[INFO_TSC_CTC_D];
    params->nominal_ratio = words[INFO_MAX_NONTURBO_RATIO];
    if (words[INFO_TIME_MULT])
        info->tsc_hz = ((unsigned __int128)1000000000 << (words[INFO_TIME_SHIFT] & 63)) /
                       words[INFO_TIME_MULT];
    for (unsigned i = 0; i < im->file.attrs->len; i++) {
        const struct perf_event_attr *attr =
            &g_array_index(im->file.attrs, struct perf_event_attr, i);

        if (attr->type != words[INFO_PMU_TYPE])
            continue;
        im->recording->compresses_returns = !(attr->config & words[INFO_NORETCOMP_BIT]);
        if (words[INFO_MTC_FREQ_BITS])
            params->mtc_period = (attr->config & words[INFO_MTC_FREQ_BITS]) >>
                                 __builtin_ctzll(words[INFO_MTC_FREQ_BITS]);
    }
    return u32_at(record, 0) == AUXTRACE_INTEL_PT;
}

static void *stream_key(const struct importer *im, int32_t cpu, int32_t tid)
{
    return GINT_TO_POINTER(im->info[INFO_PER_CPU_MMAPS] ? cpu : tid);
}

static void *loss_key(void *stream, uint64_t offset)
{
    return (void *)((uint64_t)GPOINTER_TO_UINT(stream) << 44 ^ offset);
}

/* Snapshots of a ring can overlap. Returns how many bytes of this one are the end of the last. */
static size_t overlap(const struct vt_segment *last, struct vt_bytes next)
{
    size_t size = last->size_bytes;

    while (size && !last->bytes[size - 1])
        size--;

    size_t tail = MIN(size, 4096);
    const uint8_t *found =
        tail > 64 ? memmem(next.data, next.size, last->bytes + size - tail, tail) : NULL;

    return found ? found + tail - next.data : 0;
}

/* A stream is numbered by its CPU, or else by perf's index of its thread. */
static void add_trace(struct importer *im, const struct vt_perf_record *record)
{
    void *key = stream_key(im, u32_at(record, 32), u32_at(record, 28));
    unsigned vcpu = u32_at(record, im->info[INFO_PER_CPU_MMAPS] ? 32 : 24);
    GArray *segments = vt_recording_stream(im->recording, vcpu)->segments;
    uint64_t offset = u64_at(record, 8);
    uint64_t padding = (uintptr_t)g_hash_table_lookup(im->reached, key) - offset;
    struct vt_segment segment = {record->payload.data, record->payload.size, false};
    struct vt_segment *last =
        segments->len ? &g_array_index(segments, struct vt_segment, segments->len - 1) : NULL;

    if (last && im->info[INFO_SNAPSHOT_MODE]) {
        size_t seen = overlap(last, record->payload);

        segment = (struct vt_segment){segment.bytes + seen, segment.size_bytes - seen, !seen};
        while (seen && !last->bytes[last->size_bytes - 1])
            last->size_bytes--;
    } else if (last && padding < AUXTRACE_ALIGNMENT && padding <= last->size_bytes) {
        last->size_bytes -= padding;
        segment.after_loss = g_hash_table_contains(im->losses, loss_key(key, offset));
    } else {
        segment.after_loss = last;
    }
    g_array_append_val(segments, segment);
    g_hash_table_insert(im->reached, key, (void *)(offset + record->payload.size));
    g_hash_table_insert(im->vcpu_of, key, GUINT_TO_POINTER(vcpu));
    im->recording->near_tsc = u64_at(record, 16);
}

static struct vt_space *new_space(struct importer *im, int32_t pid, const struct vt_space *parent)
{
    struct vt_space *space = vt_image_add_space(im->recording->image, 0, 0);

    space->has_code = true;
    space->pid = pid;
    im->n_spaces++;
    if (parent) {
        im->n_inherited_maps += parent->maps->len;
        space->name = g_strdup(parent->name);
        g_array_append_vals(space->maps, parent->maps->data, parent->maps->len);
    }
    g_hash_table_insert(im->space_of, GINT_TO_POINTER(pid), space);
    return space;
}

static struct vt_space *space_of(struct importer *im, int32_t pid)
{
    return g_hash_table_lookup(im->space_of, GINT_TO_POINTER(pid)) ?: new_space(im, pid, NULL);
}

/* The thread is in this stream from now on, if it has one. */
static void settle(struct importer *im, const struct vt_perf_record *record, int32_t pid,
                   int32_t tid)
{
    void *vcpu;

    if (pid < 0 ||
        !g_hash_table_lookup_extended(im->vcpu_of, stream_key(im, record->cpu, tid), NULL, &vcpu))
        return;

    struct vt_resident resident = {tsc_of(im, record), space_of(im, pid)};

    g_array_append_val(vt_recording_stream(im->recording, GPOINTER_TO_UINT(vcpu))->residents,
                       resident);
}

static void on_comm(struct importer *im, const struct vt_perf_record *record)
{
    int32_t pid = u32_at(record, 0), tid = u32_at(record, 4);
    bool exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
    struct vt_space *space = exec ? new_space(im, pid, NULL) : space_of(im, pid);
    g_autofree char *name = vt_bytes_string(record->body, 8);

    if (pid == tid || !space->name) {
        g_free(space->name);
        space->name = vt_printable(name);
    }
    if (exec || !im->info[INFO_PER_CPU_MMAPS])
        settle(im, record, pid, tid);
}

static struct vt_module *module_of(struct importer *im, const struct vt_perf_record *record,
                                   char *path)
{
    bool has_own_id =
        record->type == PERF_RECORD_MMAP2 && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID;
    g_autofree char *build_id =
        has_own_id
            ? vt_bytes_hex(vt_bytes_slice(record->body, 36, MIN(u32_at(record, 32) & 0xff, 20)))
            : g_strdup(g_hash_table_lookup(im->file.build_ids, path));
    g_autofree char *key = g_strdup_printf("%s %s", build_id ?: "", path);
    struct vt_module *module = g_hash_table_lookup(im->modules, key);

    if (module)
        return module;
    module = vt_image_add_module(im->recording->image, path, build_id);
    module->source = g_strdup(path);
    g_hash_table_insert(im->modules, g_steal_pointer(&key), module);
    return module;
}

/* Code that replaces other code makes a new space, so that the flow before keeps the old. */
static void on_mmap(struct importer *im, const struct vt_perf_record *record)
{
    bool second_form = record->type == PERF_RECORD_MMAP2;
    g_autofree char *path = vt_bytes_string(record->body, second_form ? 64 : 32);
    int32_t pid = u32_at(record, 0);
    struct vt_map map = {u64_at(record, 8), u64_at(record, 8) + u64_at(record, 16), 0,
                         u64_at(record, 24), NULL};

    if ((record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER ||
        (second_form ? !(u32_at(record, 56) & PROT_EXEC)
                     : record->misc & PERF_RECORD_MISC_MMAP_DATA))
        return;

    struct vt_space *space = space_of(im, pid);
    const struct vt_map *old = vt_space_find_map(space, map.start);

    map.module = module_of(im, record, path);
    if (old && !vt_map_is_same_code(old, &map)) {
        space = new_space(im, pid, space);
        settle(im, record, pid, u32_at(record, 4));
    }
    g_array_append_val(space->maps, map);
}

static void on_sideband(struct importer *im, const struct vt_perf_record *record)
{
    bool out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;

    switch (record->type) {
    case PERF_RECORD_COMM:
        on_comm(im, record);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        on_mmap(im, record);
        break;
    case PERF_RECORD_FORK:
        if (u32_at(record, 0) != u32_at(record, 4) && record->time_ns)
            new_space(im, u32_at(record, 0), space_of(im, u32_at(record, 4)));
        break;
    case PERF_RECORD_ITRACE_START:
        settle(im, record, u32_at(record, 0), u32_at(record, 4));
        break;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        if (!out)
            settle(im, record, record->pid, record->tid);
        break;
    default:
        break;
    }
}

static int compare_times(const void *left, const void *right)
{
    const struct vt_perf_record *a = left, *b = right;

    return a->time_ns < b->time_ns ? -1 : a->time_ns > b->time_ns;
}

static bool import(struct importer *im, GError **error)
{
    struct vt_perf_record *records = (void *)im->file.records->data;
    unsigned count = im->file.records->len;
    bool is_pt = false;

    for (unsigned i = 0; i < count; i++) {
        const struct vt_perf_record *record = &records[i];

        if (record->type == VT_PERF_RECORD_AUXTRACE_INFO)
            is_pt = read_info(im, record);
        if (record->type == PERF_RECORD_AUX && u64_at(record, 16) & PERF_AUX_FLAG_TRUNCATED)
            g_hash_table_add(im->losses, loss_key(stream_key(im, record->cpu, record->tid),
                                                  u64_at(record, 0) + u64_at(record, 8)));
    }
    for (unsigned i = 0; is_pt && i < count && im->recording->streams->len <= VT_MAX_VCPUS; i++)
        if (records[i].type == VT_PERF_RECORD_AUXTRACE)
            add_trace(im, &records[i]);
    if (im->recording->streams->len > VT_MAX_VCPUS)
        return vt_perf_fail_excess(im->recording->path, "CPUs or threads", error);
    if (!im->recording->streams->len)
        return vt_decoder_fail(
            error, "%s %s.\nRecord one with: perf record -e intel_pt//", im->recording->path,
            im->file.cut_short ? "is cut short before any trace" : "holds no Intel PT trace");
    if (im->file.cut_short)
        vt_writer_warn(im->recording->writer, "%s is cut short; what it holds was imported",
                       im->recording->path);

    g_array_sort(im->file.records, compare_times);
    for (unsigned i = 0; i < count; i++) {
        on_sideband(im, &records[i]);
        if (im->n_spaces > MAX_PROCESSES || im->n_inherited_maps > MAX_INHERITED_MAPS)
            return vt_perf_fail_excess(im->recording->path, "processes", error);
    }
    return true;
}

bool vt_recording_read_perf(struct vt_recording *recording, const uint8_t *bytes, size_t size_bytes,
                            GError **error)
{
    g_autoptr(GHashTable) vcpu_of = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) spaces = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) losses = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    struct importer im = {recording, {0}, {0}, vcpu_of, spaces, modules, losses, reached, 0, 0};
    bool done =
        vt_perf_file_read(&im.file, recording->path, (struct vt_bytes){bytes, size_bytes}, error) &&
        import(&im, error);

    vt_perf_file_clear(&im.file);
    return done;
}
