#include "decoder/convert/import.h"

#include "decoder/capture/capture.h"
#include "decoder/capture/harvest.h"
#include "decoder/convert/local-files.h"
#include "decoder/convert/recording.h"
#include "decoder/file.h"
#include "decoder/image/kallsyms-text.h"
#include "decoder/pt/clock.h"
#include "decoder/pt/sieve.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define MAX_PIPE_BYTES (512u << 20)

struct importer {
    struct vt_recording recording;
    GArray *vcpus; /* those that have chunks */
    GArray *vmcses;
    GArray *gaps; /* the sieve's: any vCPU may have run in them */

    /* Of the stream that is being cut. */
    struct vt_chunk chunk;
    GByteArray *pending;
};

/* Maps a file; reads a pipe, or standard input for "-". */
static GBytes *load(const char *path, GError **error)
{
    int fd = g_str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        vt_decoder_fail_file(error, "read", path, errno);
        return NULL;
    }

    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(fd, false, NULL);
    bool is_mapped = mapped && g_mapped_file_get_length(mapped);
    size_t size = 0;
    char *copy = is_mapped ? NULL : vt_file_read_fd(fd, path, MAX_PIPE_BYTES, &size, error);

    close(fd);
    return is_mapped ? g_mapped_file_get_bytes(mapped) : copy ? g_bytes_new_take(copy, size) : NULL;
}

static void stream_clear(void *pointer)
{
    struct vt_recorded_stream *stream = pointer;

    g_array_unref(stream->segments);
    g_array_unref(stream->residents);
}

struct vt_recorded_stream *vt_recording_stream(struct vt_recording *recording, unsigned vcpu)
{
    GArray *streams = recording->streams;
    unsigned i = 0;

    while (i < streams->len && g_array_index(streams, struct vt_recorded_stream, i).vcpu != vcpu)
        i++;
    if (i == streams->len) {
        struct vt_recorded_stream stream = {vcpu,
                                            g_array_new(false, false, sizeof(struct vt_segment)),
                                            g_array_new(false, false, sizeof(struct vt_resident))};

        g_array_append_val(streams, stream);
    }
    return &g_array_index(streams, struct vt_recorded_stream, i);
}

static bool add_code(struct vt_image *image, const struct vt_import_options *options,
                     GError **error)
{
    for (size_t i = 0; i < options->n_code; i++) {
        const struct vt_code_file *code = &options->code[i];
        g_autoptr(GBytes) bytes = load(code->path, error);

        if (!bytes)
            return false;

        struct vt_map map = {code->address, code->address + g_bytes_get_size(bytes), code->address,
                             0, NULL};

        vt_space_add_code(image->shared, code->address, g_bytes_get_data(bytes, NULL),
                          g_bytes_get_size(bytes));
        if (code->address >> 63)
            continue;
        map.module = vt_image_add_module(image, code->path, NULL);
        g_array_append_val(image->shared->maps, map);
    }
    return true;
}

static bool add_kallsyms(struct vt_image *image, const char *path, GError **error)
{
    g_autofree char *text = vt_kallsyms_load(path, error);

    if (text)
        vt_module_add_kallsyms(vt_image_add_kernel(image), text);
    return text;
}

static void widen_window(struct vt_capture_info *info, uint64_t begin_tsc, uint64_t end_tsc)
{
    if (begin_tsc && (!info->begin_tsc || begin_tsc < info->begin_tsc))
        info->begin_tsc = begin_tsc;
    info->end_tsc = MAX(info->end_tsc, end_tsc);
}

static void store_chunk(void *context, const struct vt_chunk *chunk)
{
    struct importer *im = context;
    bool known = false;

    for (unsigned i = 0; i < im->vcpus->len; i++)
        known |= g_array_index(im->vcpus, unsigned, i) == chunk->vcpu;
    if (!known)
        g_array_append_val(im->vcpus, chunk->vcpu);
    widen_window(im->recording.info, chunk->begin_tsc, chunk->end_tsc);
    vt_writer_add_chunk(im->recording.writer, chunk);
}

static void date_chunk(const struct importer *im, struct vt_chunk *chunk)
{
    const uint8_t *at = chunk->bytes, *end = at + chunk->size_bytes;
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &im->recording.info->params, im->recording.near_tsc);
    chunk->begin_tsc = 0;
    while (at && at < end) {
        struct vt_packet packet = vt_packet_read(at, end);

        vt_pt_clock_apply(&clock, &packet);
        chunk->begin_tsc = chunk->begin_tsc ?: clock.tsc;
        at = packet.size ? at + packet.size : vt_packet_find_psb(at + 1, end);
    }
    chunk->end_tsc = MAX(clock.tsc, chunk->begin_tsc);
}

/* Stores the pending bytes in chunks that start at PSBs; all of them, or all whole chunks. */
static void cut_pending(struct importer *im, bool all)
{
    if (!im->pending->len)
        return;

    const uint8_t *at = im->pending->data, *end = at + im->pending->len;

    while ((at = vt_packet_find_psb(at, end))) {
        const uint8_t *next = end - at > VT_CHUNK_USUAL_BYTES
                                  ? vt_packet_find_psb(at + VT_CHUNK_USUAL_BYTES, end)
                                  : NULL;

        if (!next && !all && end - at < VT_CHUNK_MAX_BYTES)
            break;
        im->chunk.bytes = at;
        im->chunk.size_bytes = MIN((next ?: end) - at, VT_CHUNK_MAX_BYTES);
        date_chunk(im, &im->chunk);
        store_chunk(im, &im->chunk);
        at += im->chunk.size_bytes;
        im->chunk.joint = at == next ? VT_CHUNK_CONTINUES : VT_CHUNK_AFTER_GAP;
    }
    if (at || all || im->pending->len > VT_PSB_BYTES)
        g_byte_array_remove_range(im->pending, 0,
                                  at ? at - im->pending->data
                                     : im->pending->len - (all ? 0 : VT_PSB_BYTES));
}

static void cut_stream(struct importer *im, const struct vt_recorded_stream *stream)
{
    im->chunk = (struct vt_chunk){.vcpu = stream->vcpu};
    for (unsigned i = 0; i < stream->segments->len; i++) {
        const struct vt_segment *segment = &g_array_index(stream->segments, struct vt_segment, i);

        if (segment->after_loss) {
            cut_pending(im, true);
            im->chunk.joint = VT_CHUNK_AFTER_GAP;
        }
        for (size_t at = 0, size; at < segment->size_bytes; at += size) {
            size = MIN(segment->size_bytes - at, 8 * VT_CHUNK_USUAL_BYTES);
            g_byte_array_append(im->pending, segment->bytes + at, size);
            cut_pending(im, false);
        }
    }
    cut_pending(im, true);
}

/* Where a vCPU moved between CPUs, only time can put its chunks in order. */
static struct vt_owner number_vmcs(void *context, const struct vt_span *span)
{
    struct importer *im = context;
    uint64_t vmcs = span->vmcs;
    unsigned i = 0;

    while (i < im->vmcses->len && g_array_index(im->vmcses, uint64_t, i) != vmcs)
        i++;
    if (i == VT_MAX_VCPUS)
        return (struct vt_owner){.kind = VT_OWNER_UNKNOWN};
    if (i == im->vmcses->len)
        g_array_append_val(im->vmcses, vmcs);
    return (struct vt_owner){VT_OWNER_TARGET, i,
                             im->recording.streams->len > 1 ? span->from_tsc : 0};
}

static void store_gap(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    struct importer *im = context;

    g_array_append_vals(im->gaps, (&(struct vt_gap){0, cause, begin_tsc, end_tsc}), 1);
}

static void sieve_stream(struct importer *im, const struct vt_recorded_stream *stream)
{
    struct vt_sieve_hooks hooks = {number_vmcs, store_chunk, store_gap, NULL, im};
    g_autoptr(vt_sieve) sieve = vt_sieve_new(&im->recording.info->params, VT_SCOPE_ALL, 0, &hooks);

    for (unsigned i = 0; i < stream->segments->len; i++) {
        const struct vt_segment *segment = &g_array_index(stream->segments, struct vt_segment, i);

        if (segment->after_loss)
            vt_sieve_break(sieve, VT_GAP_BUFFER_FULL);
        vt_sieve_feed(sieve, segment->bytes, segment->size_bytes);
    }
    vt_sieve_finish(sieve, im->recording.info->end_tsc);
}

static void store_code(struct importer *im)
{
    struct vt_recording *recording = &im->recording;
    G_GNUC_UNUSED g_autoptr(vt_local_files) files =
        vt_local_files_new(recording->image, recording->writer);
    g_autoptr(vt_harvest) harvest = vt_harvest_new(recording->image, &recording->info->params);

    for (unsigned i = 0; i < im->vcpus->len; i++) {
        unsigned vcpu = g_array_index(im->vcpus, unsigned, i);
        const GArray *residents = vt_recording_stream(recording, vcpu)->residents;
        const struct vt_resident *resident = (const void *)residents->data;
        size_t count = recording->info->sieved ? 0 : residents->len;
        struct vt_feeder *feeder = vt_harvest_feeder(harvest, resident, count, NULL);

        vt_writer_add_stream(recording->writer, vcpu);
        for (unsigned j = 0; j < im->gaps->len; j++) {
            const struct vt_gap *gap = &g_array_index(im->gaps, struct vt_gap, j);

            vt_writer_add_gap(recording->writer, vcpu, gap->cause, gap->begin_tsc, gap->end_tsc);
        }
        vt_writer_read_chunks(recording->writer, vcpu, vt_feeder_add, feeder);
        vt_feeder_finish(feeder);
        for (; count--; resident++)
            vt_writer_add_row(
                recording->writer, VT_TABLE_RESIDENTS,
                g_variant_new(VT_ROW_RESIDENTS, (int64_t)vcpu, resident->tsc, resident->space->id));
    }
    vt_harvest_store(harvest, vt_writer_add_row, recording->writer);
}

static void override(struct vt_capture_info *info, const struct vt_import_options *options)
{
    const struct vt_capture_info given = {.params = options->params, .tsc_hz = options->tsc_hz};

    for (const struct vt_info_field *field = vt_info_fields; field->key; field++)
        if (vt_info_number(&given, field))
            memcpy((char *)info + field->offset, (const char *)&given + field->offset,
                   field->size_bytes);
}

bool vt_import(const struct vt_import_options *options, struct vt_writer *writer,
               struct vt_capture_info *info, GError **error)
{
    g_autoptr(GBytes) input = load(options->input, error);
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(GArray) streams = g_array_new(false, false, sizeof(struct vt_recorded_stream));
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(unsigned));
    g_autoptr(GArray) vmcses = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) gaps = g_array_new(false, false, sizeof(struct vt_gap));
    g_autoptr(GByteArray) pending = g_byte_array_new();
    struct importer im = {{options->input, writer, info, image, streams, 0, false},
                          vcpus,
                          vmcses,
                          gaps,
                          {0},
                          pending};
    struct vt_segment whole = {0};

    g_array_set_clear_func(streams, stream_clear);
    if (!input || !add_code(image, options, error) ||
        (options->kallsyms && !add_kallsyms(image, options->kallsyms, error)))
        return false;
    whole.bytes = g_bytes_get_data(input, &whole.size_bytes);
    if (options->raw)
        g_array_append_val(vt_recording_stream(&im.recording, 0)->segments, whole);
    else if (!vt_recording_read_perf(&im.recording, whole.bytes, whole.size_bytes, error))
        return false;
    override(info, options);
    info->sieved = options->guest_only;
    if (options->guest_only && im.recording.compresses_returns)
        vt_writer_warn(writer, "returns are compressed, which makes a guest's flow unreliable "
                               "after each VM exit; record with -e intel_pt/noretcomp/");

    for (unsigned i = 0; i < streams->len; i++)
        (options->guest_only ? sieve_stream : cut_stream)(
            &im, &g_array_index(streams, struct vt_recorded_stream, i));
    if (!vcpus->len && options->guest_only)
        return vt_decoder_fail(error,
                               "%s holds no guest's trace.\nRecord QEMU's threads with the "
                               "kernel included (-e intel_pt/noretcomp/), or import it as it is.",
                               options->input);
    if (!vcpus->len)
        return vt_decoder_fail(error,
                               "%s holds no PSB packet, so it is no Intel PT stream or too "
                               "short to decode.\nCheck that it is the right file.",
                               options->input);
    store_code(&im);
    return true;
}
