#include "decoder/convert/import.h"

#include "decoder/analysis/gaps.h"
#include "decoder/capture/capture.h"
#include "decoder/capture/executed-code.h"
#include "decoder/convert/code-files.h"
#include "decoder/convert/cutter.h"
#include "decoder/convert/listing-check.h"
#include "decoder/convert/local-files.h"
#include "decoder/convert/perf-folder.h"
#include "decoder/file.h"
#include "decoder/image/patches.h"
#include "decoder/pt/sieve.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_PIPE_BYTES (512u << 20)

struct importer {
    const struct vt_import_options *options;
    struct vt_perf_folder folder;
    struct vt_foreign_recording recording;
    GArray *vcpus; /* those of the capture */
    GArray *vmcses;
    GArray *gaps; /* the sieve's: any vCPU may have run in them */

    struct vt_kallsyms *listing; /* may be NULL */
    const char *listing_path;
};

GBytes *vt_import_load(const char *path, GError **error)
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

static void patch_clear(void *pointer)
{
    struct vt_patch *patch = pointer;

    g_bytes_unref(patch->old);
    g_bytes_unref(patch->new);
}

struct vt_recorded_stream *vt_foreign_recording_stream(struct vt_foreign_recording *recording,
                                                       unsigned vcpu)
{
    GArray *streams = recording->streams;
    unsigned i = 0;

    while (i < streams->len && g_array_index(streams, struct vt_recorded_stream, i).vcpu != vcpu)
        i++;
    if (i == streams->len) {
        struct vt_recorded_stream stream = {
            .vcpu = vcpu,
            .segments = g_array_new(false, false, sizeof(struct vt_import_segment)),
            .residents = g_array_new(false, false, sizeof(struct vt_space_switch))};

        g_array_append_val(streams, stream);
    }
    return &g_array_index(streams, struct vt_recorded_stream, i);
}

/* A folder's kernel is that of the machine on which perf ran, and so not a guest's. Its trace is of
 * use without the names. */
static bool read_listing(struct importer *im, GError **error)
{
    const struct vt_import_options *options = im->options;
    g_autoptr(GError) failure = NULL;

    im->listing_path = options->kallsyms ?: options->guest_only ? NULL : im->folder.kallsyms;
    if (!im->listing_path)
        return true;

    g_autofree char *text =
        vt_kallsyms_load(im->listing_path, options->kallsyms ? error : &failure);

    if (text)
        im->listing = vt_kallsyms_parse(text);
    if (failure)
        vt_writer_warn(im->recording.writer, "the kernel's code has no names: %s",
                       g_strdelimit(failure->message, "\n", ' '));
    return text || failure;
}

static void widen_window(struct vt_capture_info *info, uint64_t begin_tsc, uint64_t end_tsc)
{
    if (begin_tsc && (!info->begin_tsc || begin_tsc < info->begin_tsc))
        info->begin_tsc = begin_tsc;
    info->end_tsc = MAX(info->end_tsc, end_tsc);
}

static void add_vcpu(struct importer *im, unsigned vcpu)
{
    for (unsigned i = 0; i < im->vcpus->len; i++)
        if (g_array_index(im->vcpus, unsigned, i) == vcpu)
            return;
    g_array_append_val(im->vcpus, vcpu);
}

static void store_chunk(void *context, const struct vt_chunk *chunk)
{
    struct importer *im = context;

    add_vcpu(im, chunk->vcpu);
    widen_window(im->recording.info, chunk->begin_tsc, chunk->end_tsc);
    vt_writer_add_chunk(im->recording.writer, chunk);
}

/* What a stream lacks at an end may reach as far as the window does. */
static void store_losses(struct importer *im, const struct vt_recorded_stream *stream,
                         const struct vt_cut *cut)
{
    struct vt_writer *writer = im->recording.writer;
    uint64_t begin_tsc = im->recording.info->begin_tsc, end_tsc = im->recording.info->end_tsc;

    if (cut->lacks_start)
        vt_writer_add_gap(writer, stream->vcpu, VT_GAP_NO_SYNC, begin_tsc,
                          MAX(cut->begin_tsc, begin_tsc));
    if (cut->lacks_end) {
        add_vcpu(im, stream->vcpu);
        vt_writer_add_gap(writer, stream->vcpu, cut->has_chunks ? VT_GAP_LOST : VT_GAP_NO_SYNC,
                          MAX(cut->end_tsc, begin_tsc), end_tsc);
    }
    if (stream->is_partial)
        vt_writer_add_gap(writer, stream->vcpu, VT_GAP_NO_PT_IN_VMX, begin_tsc, begin_tsc);
}

static bool cut_streams(struct importer *im, GError **error)
{
    struct vt_foreign_recording *recording = &im->recording;
    const struct vt_recorded_stream *streams = (const void *)recording->streams->data;
    unsigned count = recording->streams->len;
    g_autofree struct vt_cut *cuts = g_new(struct vt_cut, count);
    uint64_t skipped_bytes = 0;
    bool has_flow = false;

    for (unsigned i = 0; i < count; i++) {
        cuts[i] = vt_stream_cut(recording, &streams[i], store_chunk, im);
        skipped_bytes += cuts[i].skipped_bytes;
        has_flow |= cuts[i].has_flow;
    }
    if (!im->vcpus->len)
        return vt_decoder_fail(error,
                               "%s holds no PSB packet, so it is no Intel PT stream or too "
                               "short to decode.\nCheck that it is the right file.",
                               recording->path);
    for (unsigned i = 0; i < count; i++)
        store_losses(im, &streams[i], &cuts[i]);
    recording->info->empty = !has_flow && !skipped_bytes;
    if (skipped_bytes)
        vt_writer_warn(recording->writer,
                       "%" PRIu64 " bytes of trace were skipped, since decoding can start only at "
                       "a PSB packet",
                       skipped_bytes);
    return true;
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
    const struct vt_capture_info *info = im->recording.info;
    struct vt_sieve_hooks hooks = {number_vmcs, store_chunk, store_gap, NULL, im};
    g_autoptr(vt_sieve) sieve = vt_sieve_new(&info->params, VT_SCOPE_ALL, 0, &hooks);

    for (unsigned i = 0; i < stream->segments->len; i++) {
        const struct vt_import_segment *segment =
            &g_array_index(stream->segments, struct vt_import_segment, i);

        if (segment->after_loss)
            vt_sieve_break(sieve, VT_GAP_BUFFER_FULL);
        vt_sieve_feed(sieve, segment->bytes, segment->size_bytes);
    }
    if (stream->ends_in_loss)
        vt_sieve_break(sieve, VT_GAP_LOST);
    vt_sieve_finish(sieve, info->end_tsc);
    if (stream->is_partial)
        store_gap(im, VT_GAP_NO_PT_IN_VMX, info->begin_tsc, info->begin_tsc);
}

static bool sieve_streams(struct importer *im, GError **error)
{
    struct vt_foreign_recording *recording = &im->recording;

    if (recording->compresses_returns)
        vt_writer_warn(recording->writer,
                       "returns are compressed, which makes a guest's flow unreliable after each "
                       "VM exit; record with -e intel_pt/noretcomp/");
    for (unsigned i = 0; i < recording->streams->len; i++)
        sieve_stream(im, &g_array_index(recording->streams, struct vt_recorded_stream, i));
    return im->vcpus->len ||
           vt_decoder_fail(error,
                           "%s holds no guest's trace.\nRecord QEMU's threads with the kernel "
                           "included (-e intel_pt/noretcomp/), or import it as it is.",
                           recording->path);
}

/* A guest's spaces are known by its PIPs. */
static const struct vt_space_switch *residents_of(struct importer *im, unsigned vcpu, size_t *count)
{
    const GArray *residents = vt_foreign_recording_stream(&im->recording, vcpu)->residents;

    *count = im->options->guest_only ? 0 : residents->len;
    return (const void *)residents->data;
}

static void decode(struct importer *im, unsigned vcpu, struct vt_feeder *feeder)
{
    vt_writer_read_chunks(im->recording.writer, vcpu, vt_feeder_add, feeder);
    vt_feeder_finish(feeder);
}

static bool read_kernel_page(void *context, uint64_t gva, uint8_t *page)
{
    struct vt_image *image = context;

    return vt_image_read(image, image->shared, gva, page, VT_PAGE_BYTES) == VT_PAGE_BYTES;
}

/* Of the machine on which perf ran. */
static void add_kernel_code(struct importer *im, struct vt_local_files *files)
{
    struct vt_foreign_recording *recording = &im->recording;
    struct vt_patch_source source = {read_kernel_page, NULL, recording->image};
    bool has_code = false, too_often = false;

    for (size_t i = 0; i < im->options->n_code; i++)
        has_code |= im->options->code[i].address >> 63;
    if (im->folder.kcore || !has_code)
        has_code |= vt_local_files_use_kcore(files, im->folder.kcore);
    if (has_code && !vt_patches_apply(recording->image, (const void *)recording->patches->data,
                                      recording->patches->len, 0, &source, &too_often)) {
        vt_local_files_forget_kernel(files);
        too_often = true;
    }
    if (too_often)
        vt_writer_warn(recording->writer, "the kernel patched more of its code than the limit, so "
                                          "some of its flow is a gap; record for a shorter time");
}

static void add_kernel_names(struct importer *im)
{
    struct vt_foreign_recording *recording = &im->recording;
    g_autoptr(vt_listing_check) check =
        vt_listing_check_new(recording->image, &recording->info->params);

    for (unsigned i = 0; i < im->vcpus->len; i++) {
        unsigned vcpu = g_array_index(im->vcpus, unsigned, i);
        size_t count;
        const struct vt_space_switch *residents = residents_of(im, vcpu, &count);

        decode(im, vcpu, vt_listing_check_feeder(check, residents, count));
    }
    vt_listing_check_apply(check, im->listing, im->listing_path, recording->writer);
    vt_kallsyms_add_functions(im->listing, vt_image_add_kernel(recording->image));
}

static void store_code(struct importer *im)
{
    struct vt_foreign_recording *recording = &im->recording;
    g_autoptr(vt_local_files) files = vt_local_files_new(recording->image, recording->writer);

    if (!im->options->raw && !im->options->guest_only)
        add_kernel_code(im, files);
    if (im->listing)
        add_kernel_names(im);

    g_autoptr(vt_executed_code) executed =
        vt_executed_code_new(recording->image, &recording->info->params);

    for (unsigned i = 0; i < im->vcpus->len; i++) {
        unsigned vcpu = g_array_index(im->vcpus, unsigned, i);
        size_t count;
        const struct vt_space_switch *resident = residents_of(im, vcpu, &count);

        vt_writer_add_stream(recording->writer, vcpu);
        for (unsigned j = 0; j < im->gaps->len; j++) {
            const struct vt_gap *gap = &g_array_index(im->gaps, struct vt_gap, j);

            vt_writer_add_gap(recording->writer, vcpu, gap->cause, gap->begin_tsc, gap->end_tsc);
        }
        decode(im, vcpu, vt_executed_code_feeder(executed, resident, count, NULL));
        for (; count--; resident++)
            vt_writer_add_row(
                recording->writer, VT_TABLE_RESIDENTS,
                g_variant_new(VT_ROW_RESIDENTS, (int64_t)vcpu, resident->tsc, resident->space->id));
    }
    vt_executed_code_store(executed, vt_writer_add_row, recording->writer);
}

static void override(struct vt_capture_info *info, const struct vt_import_options *options)
{
    const struct vt_capture_info given = {.params = options->params, .tsc_hz = options->tsc_hz};

    for (const struct vt_info_field *field = vt_info_fields; field->key; field++)
        if (vt_info_number(&given, field))
            memcpy((char *)info + field->offset, (const char *)&given + field->offset,
                   field->size_bytes);
}

static bool import(struct importer *im, GError **error)
{
    const struct vt_import_options *options = im->options;
    struct vt_foreign_recording *recording = &im->recording;

    if (!options->raw && !vt_perf_folder_check(&im->folder, options->input, error))
        return false;

    g_autoptr(GBytes) input = vt_import_load(im->folder.data, error);
    struct vt_bytes bytes = {0};

    if (!input || !read_listing(im, error))
        return false;
    for (size_t i = 0; i < options->n_code; i++)
        if (!vt_code_file_add(&options->code[i], recording->image, recording->writer, error))
            return false;
    bytes.data = g_bytes_get_data(input, &bytes.size);
    if (options->raw)
        g_array_append_vals(vt_foreign_recording_stream(recording, 0)->segments,
                            (&(struct vt_import_segment){bytes.data, bytes.size, false}), 1);
    else if (!vt_foreign_recording_read_perf(recording, bytes, error))
        return false;
    override(recording->info, options);
    recording->info->sieved = options->guest_only;
    if (!(options->guest_only ? sieve_streams : cut_streams)(im, error))
        return false;
    store_code(im);
    return true;
}

static int64_t written_at(const char *path)
{
    struct stat status;

    return !stat(path, &status) && S_ISREG(status.st_mode) ? status.st_mtime : 0;
}

static struct vt_perf_folder find_files(const struct vt_import_options *options)
{
    return options->raw ? (struct vt_perf_folder){.data = g_strdup(options->input)}
                        : vt_perf_folder_find(options->input);
}

char **vt_import_list_inputs(const struct vt_import_options *options)
{
    g_auto(vt_perf_folder) folder = find_files(options);
    const char *paths[] = {folder.data, folder.kcore, folder.kallsyms, folder.modules,
                           options->kallsyms};
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();

    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (paths[i])
            g_strv_builder_add(list, paths[i]);
    for (size_t i = 0; i < options->n_code; i++)
        g_strv_builder_add(list, options->code[i].path);
    return g_strv_builder_end(list);
}

bool vt_import(const struct vt_import_options *options, struct vt_writer *writer,
               struct vt_capture_info *info, GError **error)
{
    g_auto(vt_perf_folder) folder = find_files(options);
    g_autoptr(vt_image) image = vt_image_new();
    g_autoptr(GArray) streams = g_array_new(false, false, sizeof(struct vt_recorded_stream));
    g_autoptr(GArray) patches = g_array_new(false, false, sizeof(struct vt_patch));
    g_autoptr(GStringChunk) unpacked = g_string_chunk_new(1 << 20);
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(unsigned));
    g_autoptr(GArray) vmcses = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) gaps = g_array_new(false, false, sizeof(struct vt_gap));
    struct importer im = {.options = options,
                          .folder = folder,
                          .recording = {options->input, writer, info, image, streams, patches,
                                        unpacked, .written_unix_s = written_at(folder.data)},
                          .vcpus = vcpus,
                          .vmcses = vmcses,
                          .gaps = gaps};

    g_array_set_clear_func(streams, stream_clear);
    g_array_set_clear_func(patches, patch_clear);

    bool done = import(&im, error);

    g_clear_pointer(&im.listing, vt_kallsyms_free);
    return done;
}
