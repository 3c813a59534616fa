/* Reads the PT streams and the sideband of a perf.data. */

#include "decoder/convert/recording.h"
#include "decoder/convert/snapshots.h"
#include "decoder/image/patches.h"
#include "decoder/text.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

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

/* vt_patches_apply() keeps only so many versions of the kernel's code. */
#define MAX_TIMED_PATCHES 200

struct importer {
    struct vt_foreign_recording *recording;
    struct vt_perf_file file;
    uint64_t info[N_INFO_WORDS];
    GHashTable *index_of; /* of a stream, by CPU or by thread */
    GHashTable *space_of; /* by pid */
    GHashTable *modules;  /* by build id and path */
    GHashTable *losses;   /* by vCPU and offset */
    GHashTable *reached;  /* by vCPU: the offset after its last AUXTRACE */
    GArray *doubts;       /* struct vt_patch: the kernel's code that is not known at any time */
    size_t n_spaces, n_inherited_maps;
    uint64_t n_lost_records;
    bool has_unchecked_files;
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

/* `offset` is where the piece lies in the whole stream. Each piece is padded to a whole word. */
static void add_piece(struct importer *im, struct vt_recorded_stream *stream, void *key,
                      uint64_t offset, struct vt_bytes piece)
{
    GArray *segments = stream->segments;
    uint64_t padding = (uintptr_t)g_hash_table_lookup(im->reached, key) - offset;
    struct vt_import_segment segment = {piece.data, piece.size, segments->len};
    struct vt_import_segment *last =
        segments->len ? &g_array_index(segments, struct vt_import_segment, segments->len - 1)
                      : NULL;

    if (last && padding < AUXTRACE_ALIGNMENT && padding <= last->size_bytes) {
        last->size_bytes -= padding;
        segment.after_loss = stream->ends_in_loss;
    }
    g_array_append_val(segments, segment);
    g_hash_table_insert(im->reached, key, (void *)(offset + piece.size));
    stream->ends_in_loss = false;
    for (size_t i = 0; i < MIN(AUXTRACE_ALIGNMENT, piece.size); i++)
        stream->ends_in_loss |=
            g_hash_table_contains(im->losses, loss_key(key, offset + piece.size - i));
}

/* A stream is numbered by its CPU, or else by perf's index of its thread. */
static void add_trace(struct importer *im, const struct vt_perf_record *record)
{
    void *key = stream_key(im, u32_at(record, 32), u32_at(record, 28));
    unsigned vcpu = u32_at(record, im->info[INFO_PER_CPU_MMAPS] ? 32 : 24);
    struct vt_recorded_stream *stream = vt_foreign_recording_stream(im->recording, vcpu);

    if (im->info[INFO_SNAPSHOT_MODE])
        vt_stream_add_snapshot(stream, record->payload);
    else
        add_piece(im, stream, key, u64_at(record, 8), record->payload);
    g_hash_table_insert(
        im->index_of, key,
        GUINT_TO_POINTER(stream - (struct vt_recorded_stream *)im->recording->streams->data));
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

/* NULL if that CPU or thread has no trace. */
static struct vt_recorded_stream *stream_of(struct importer *im, int32_t cpu, int32_t tid)
{
    void *index;

    return g_hash_table_lookup_extended(im->index_of, stream_key(im, cpu, tid), NULL, &index)
               ? &g_array_index(im->recording->streams, struct vt_recorded_stream,
                                GPOINTER_TO_UINT(index))
               : NULL;
}

/* The thread is in this stream from now on, if it has one. */
static void settle(struct importer *im, const struct vt_perf_record *record, int32_t pid,
                   int32_t tid)
{
    struct vt_recorded_stream *stream = pid < 0 ? NULL : stream_of(im, record->cpu, tid);

    if (stream)
        g_array_append_vals(stream->residents,
                            (&(struct vt_space_switch){tsc_of(im, record), space_of(im, pid)}), 1);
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

/* perf keeps no build ids under -z, -B or in a pipe. But a file that is on the device where it was
 * mapped, and is another inode or has changed since the recording, is not the one that ran. */
static bool has_changed_since(struct importer *im, const struct vt_perf_record *record,
                              const char *path)
{
    struct stat status;

    if (stat(path, &status))
        return false;
    if (record->type == PERF_RECORD_MMAP2 &&
        status.st_dev == makedev(u32_at(record, 32), u32_at(record, 36)))
        return status.st_ino != u64_at(record, 40) ||
               (im->recording->written_unix_s &&
                MAX(status.st_mtime, status.st_ctime) > im->recording->written_unix_s);
    if (!im->has_unchecked_files)
        vt_writer_warn(im->recording->writer,
                       "nothing shows that %s and others are the files that ran, since the "
                       "recording has no build ids; record with perf's --buildid-mmap",
                       path);
    im->has_unchecked_files = true;
    return false;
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
    /* The loader finds no file by an empty path, and warns of that. */
    module->source = g_strdup(!build_id && has_changed_since(im, record, path) ? "" : path);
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

/* A patch that comes after all others, and whose old bytes are unknown, erases the code before. */
static void doubt_code(struct importer *im, uint64_t gva, uint64_t size_bytes)
{
    struct vt_patch patch = {.tsc = INT64_MAX, .start = gva, .end = gva + size_bytes};

    g_array_append_val(im->doubts, patch);
}

static GBytes *bytes_at(const struct vt_perf_record *record, size_t offset, size_t size)
{
    struct vt_bytes bytes = vt_bytes_slice(record->body, offset, size);

    return g_bytes_new_static(bytes.data, bytes.size);
}

static void on_text_poke(struct importer *im, const struct vt_perf_record *record)
{
    size_t old_bytes = vt_bytes_number(record->body, 8, 2);
    size_t new_bytes = vt_bytes_number(record->body, 10, 2), size = MAX(old_bytes, new_bytes);
    uint64_t gva = u64_at(record, 0), tsc = tsc_of(im, record);

    if (!tsc || im->recording->patches->len >= MAX_TIMED_PATCHES) {
        doubt_code(im, gva, size);
        return;
    }

    struct vt_patch patch = {.tsc = tsc,
                             .start = gva,
                             .end = gva + size,
                             .old = bytes_at(record, 12, old_bytes),
                             .new = bytes_at(record, 12 + old_bytes, new_bytes)};

    g_array_append_val(im->recording->patches, patch);
}

/* perf copies the kernel's code before it records, so a BPF program or a trampoline that came later
 * is not in the copy. The records of those that were there already have no time. */
static void on_ksymbol(struct importer *im, const struct vt_perf_record *record)
{
    if (record->time_ns &&
        !(vt_bytes_number(record->body, 14, 2) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER))
        doubt_code(im, u64_at(record, 0), u32_at(record, 8));
}

/* Which process ran on the CPU since its last record is not known. */
static void on_lost(struct importer *im, const struct vt_perf_record *record,
                    const struct vt_recorded_stream *stream)
{
    im->n_lost_records += u64_at(record, 8);
    if (!stream || !im->info[INFO_PER_CPU_MMAPS])
        return;
    g_array_append_vals(
        stream->residents,
        (&(struct vt_space_switch){stream->heard_tsc, im->recording->image->shared}), 1);
    settle(im, record, record->pid, record->tid);
}

static void on_sideband(struct importer *im, const struct vt_perf_record *record)
{
    bool out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
    struct vt_recorded_stream *stream = stream_of(im, record->cpu, record->tid);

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
    case PERF_RECORD_TEXT_POKE:
        on_text_poke(im, record);
        break;
    case PERF_RECORD_KSYMBOL:
        on_ksymbol(im, record);
        break;
    case PERF_RECORD_AUX:
        if (stream && u64_at(record, 16) & PERF_AUX_FLAG_PARTIAL)
            stream->is_partial = true;
        break;
    case PERF_RECORD_LOST:
        on_lost(im, record, stream);
        break;
    default:
        break;
    }
    if (stream)
        stream->heard_tsc = tsc_of(im, record);
}

static int compare_times(const void *left, const void *right)
{
    const struct vt_perf_record *a = left, *b = right;

    return a->time_ns < b->time_ns ? -1 : a->time_ns > b->time_ns;
}

static bool read_streams(struct importer *im, GError **error)
{
    struct vt_foreign_recording *recording = im->recording;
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
    if (!recording->streams->len && im->file.flaw)
        return vt_decoder_fail(
            error,
            "%s %s before any trace.\nCopy it again, or record another: " VT_PERF_RECORD_COMMAND,
            recording->path, im->file.flaw);
    if (!recording->streams->len)
        return vt_decoder_fail(
            error, "%s holds no Intel PT trace.\nRecord one with: " VT_PERF_RECORD_COMMAND,
            recording->path);
    if (im->file.flaw)
        vt_writer_warn(recording->writer, "%s %s; what comes before that point was imported",
                       recording->path, im->file.flaw);
    for (unsigned i = 0; im->file.flaw && i < recording->streams->len; i++)
        g_array_index(recording->streams, struct vt_recorded_stream, i).ends_in_loss = true;
    return true;
}

static bool read_sideband(struct importer *im, GError **error)
{
    struct vt_foreign_recording *recording = im->recording;

    g_array_sort(im->file.records, compare_times);
    for (unsigned i = 0; i < im->file.records->len; i++) {
        on_sideband(im, &g_array_index(im->file.records, struct vt_perf_record, i));
        if (im->n_spaces > MAX_PROCESSES || im->n_inherited_maps > MAX_INHERITED_MAPS)
            return vt_perf_fail_excess(recording->path, "processes", error);
    }
    g_array_append_vals(recording->patches, im->doubts->data, im->doubts->len);
    if (im->n_lost_records)
        vt_writer_warn(recording->writer,
                       "perf lost %" PRIu64 " of its records, which may have told of switches or "
                       "mappings; record with a larger first number in -m",
                       im->n_lost_records);
    return true;
}

bool vt_foreign_recording_read_perf(struct vt_foreign_recording *recording, struct vt_bytes bytes,
                                    GError **error)
{
    g_autoptr(GHashTable) index_of = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) spaces = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) losses = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) doubts = g_array_new(false, false, sizeof(struct vt_patch));
    struct importer im = {.recording = recording,
                          .index_of = index_of,
                          .space_of = spaces,
                          .modules = modules,
                          .losses = losses,
                          .reached = reached,
                          .doubts = doubts};
    bool done = vt_perf_file_read(&im.file, recording->path, bytes, recording->unpacked, error) &&
                read_streams(&im, error) && read_sideband(&im, error);

    vt_perf_file_clear(&im.file);
    return done;
}
