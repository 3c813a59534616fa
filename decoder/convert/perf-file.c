#include "decoder/convert/perf-file.h"

#include "decoder/image/module.h"

#include <linux/perf_event.h>
#include <string.h>

#define PIPE_HEADER_BYTES 16
#define RECORD_HEADER_BYTES 8

#define RECORD_HEADER_ATTR 64
#define RECORD_TRACING_DATA 66
#define RECORD_BUILD_ID 67
#define RECORD_FEATURE 80
#define RECORD_COMPRESSED 81
#define RECORD_COMPRESSED2 83
#define FEATURE_BUILD_ID 2
#define FEATURE_CPUID 9
#define BUILD_ID_HAS_SIZE (1 << 15)

#define MAX_EVENTS 4096
#define MAX_IDS (1u << 22)
#define MAX_RECORDS (1u << 23)

struct reader {
    struct vt_perf_file *file;
    GHashTable *attr_of_id;
    size_t n_ids;
};

struct vt_bytes vt_bytes_slice(struct vt_bytes bytes, uint64_t offset, uint64_t size)
{
    offset = MIN(offset, bytes.size);
    return (struct vt_bytes){bytes.data + offset, MIN(size, bytes.size - offset)};
}

uint64_t vt_bytes_number(struct vt_bytes bytes, uint64_t offset, size_t size)
{
    struct vt_bytes field = vt_bytes_slice(bytes, offset, size);
    uint64_t value = 0;

    memcpy(&value, field.data, field.size);
    return value;
}

char *vt_bytes_string(struct vt_bytes bytes, uint64_t offset)
{
    struct vt_bytes rest = vt_bytes_slice(bytes, offset, 4096);

    return g_strndup((const char *)rest.data, rest.size);
}

char *vt_bytes_hex(struct vt_bytes bytes)
{
    return vt_build_id_text(bytes.data, bytes.size);
}

/* What it has too many of, or NULL. */
static const char *excess_of(const struct reader *reader)
{
    return reader->file->attrs->len > MAX_EVENTS || reader->n_ids > MAX_IDS ? "events"
           : reader->file->records->len > MAX_RECORDS                       ? "records"
                                                                            : NULL;
}

static void add_attr(struct reader *reader, struct vt_bytes bytes, struct vt_bytes ids)
{
    struct perf_event_attr attr = {0};

    reader->n_ids += ids.size / 8;
    if (excess_of(reader))
        return;
    memcpy(&attr, bytes.data, MIN(bytes.size, sizeof attr));
    for (size_t at = 0; at < ids.size; at += 8)
        g_hash_table_insert(reader->attr_of_id, (void *)vt_bytes_number(ids, at, 8),
                            GUINT_TO_POINTER(reader->file->attrs->len));
    g_array_append_val(reader->file->attrs, attr);
}

static void add_build_id(struct vt_perf_file *file, uint16_t misc, struct vt_bytes body)
{
    size_t size = misc & BUILD_ID_HAS_SIZE ? MIN(vt_bytes_number(body, 24, 1), 20) : 20;

    g_hash_table_insert(file->build_ids, vt_bytes_string(body, 28),
                        vt_bytes_hex(vt_bytes_slice(body, 4, size)));
}

static void add_feature(struct vt_perf_file *file, uint64_t feature, struct vt_bytes bytes)
{
    if (feature == FEATURE_CPUID && !file->cpuid)
        file->cpuid = vt_bytes_string(bytes, 4);
    for (size_t at = 0, size; feature == FEATURE_BUILD_ID && at < bytes.size; at += size) {
        size = MAX(vt_bytes_number(bytes, at + 6, 2), RECORD_HEADER_BYTES);
        add_build_id(file, vt_bytes_number(bytes, at + 4, 2),
                     vt_bytes_slice(bytes, at + RECORD_HEADER_BYTES, size - RECORD_HEADER_BYTES));
    }
}

/* Takes the field off the end of the body, if the event has it. */
static uint64_t take_field(struct vt_perf_record *record, uint64_t present, uint64_t fallback)
{
    if (!present || record->body.size < 8)
        return fallback;
    record->body.size -= 8;
    return vt_bytes_number((struct vt_bytes){record->body.data + record->body.size, 8}, 0, 8);
}

/* Events with different layouts all have IDENTIFIER, which comes last. */
static void take_sample_id(const struct reader *reader, struct vt_perf_record *record)
{
    const struct perf_event_attr *attr = (const void *)reader->file->attrs->data;

    if (!reader->file->attrs->len || !attr->sample_id_all)
        return;
    if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
        attr += GPOINTER_TO_UINT(
            g_hash_table_lookup(reader->attr_of_id, (void *)take_field(record, 1, 0)));
    record->cpu = take_field(record, attr->sample_type & PERF_SAMPLE_CPU, -1);
    take_field(record, attr->sample_type & PERF_SAMPLE_STREAM_ID, 0);
    take_field(record, attr->sample_type & PERF_SAMPLE_ID, 0);
    record->time_ns = take_field(record, attr->sample_type & PERF_SAMPLE_TIME, 0);

    uint64_t ids = take_field(record, attr->sample_type & PERF_SAMPLE_TID, -1);

    record->pid = ids;
    record->tid = ids >> 32;
}

static void add_record(struct reader *reader, struct vt_perf_record *record)
{
    struct vt_bytes body = record->body;
    size_t attr_bytes = vt_bytes_number(body, 4, 4);

    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        break;
    case RECORD_HEADER_ATTR:
        add_attr(reader, vt_bytes_slice(body, 0, attr_bytes),
                 vt_bytes_slice(body, attr_bytes, SIZE_MAX));
        break;
    case RECORD_BUILD_ID:
        add_build_id(reader->file, record->misc, body);
        break;
    case RECORD_FEATURE:
        add_feature(reader->file, vt_bytes_number(body, 0, 8), vt_bytes_slice(body, 8, SIZE_MAX));
        break;
    default:
        if (record->type < RECORD_HEADER_ATTR)
            take_sample_id(reader, record);
        g_array_append_val(reader->file->records, *record);
    }
}

/* Returns false at a compressed record. */
static bool read_records(struct reader *reader, struct vt_bytes data)
{
    for (size_t at = 0; at < data.size && !excess_of(reader);) {
        size_t size = vt_bytes_number(data, at + 6, 2);
        struct vt_perf_record record = {
            .type = vt_bytes_number(data, at, 4),
            .misc = vt_bytes_number(data, at + 4, 2),
            .body = vt_bytes_slice(data, at + RECORD_HEADER_BYTES, size - RECORD_HEADER_BYTES),
            .pid = -1,
            .tid = -1,
            .cpu = -1};
        uint64_t extra = record.type == VT_PERF_RECORD_AUXTRACE ? vt_bytes_number(record.body, 0, 8)
                         : record.type == RECORD_TRACING_DATA   ? vt_bytes_number(record.body, 0, 4)
                                                                : 0;

        if (record.type == RECORD_COMPRESSED || record.type == RECORD_COMPRESSED2)
            return false;
        if (size < RECORD_HEADER_BYTES || size > data.size - at) {
            reader->file->cut_short = true;
            break;
        }
        record.payload = vt_bytes_slice(data, at + size, extra);
        reader->file->cut_short |= record.payload.size < extra;
        at += size + record.payload.size;
        add_record(reader, &record);
    }
    return true;
}

static struct vt_bytes section_at(struct vt_bytes bytes, uint64_t offset)
{
    return vt_bytes_slice(bytes, vt_bytes_number(bytes, offset, 8),
                          vt_bytes_number(bytes, offset + 8, 8));
}

/* Returns the data section. */
static struct vt_bytes read_file_header(struct reader *reader, struct vt_bytes bytes)
{
    struct vt_bytes attrs = section_at(bytes, 24), data = section_at(bytes, 40);
    uint64_t attr_bytes = vt_bytes_number(bytes, 16, 8), features = vt_bytes_number(bytes, 72, 8);
    uint64_t entry = data.data + data.size - bytes.data;

    for (size_t at = 0; attr_bytes > 16 && attr_bytes <= attrs.size - at; at += attr_bytes)
        add_attr(reader, vt_bytes_slice(attrs, at, attr_bytes - 16),
                 section_at(bytes, attrs.data - bytes.data + at + attr_bytes - 16));

    /* A perf that was killed has not written the size, or the features. */
    reader->file->cut_short = !data.size || data.size < vt_bytes_number(bytes, 48, 8);
    if (reader->file->cut_short)
        return vt_bytes_slice(bytes, data.data - bytes.data, SIZE_MAX);
    for (unsigned feature = 0; feature <= FEATURE_CPUID; feature++) {
        if (features >> feature & 1) {
            add_feature(reader->file, feature, section_at(bytes, entry));
            entry += 16;
        }
    }
    return data;
}

bool vt_perf_fail_excess(const char *path, const char *what, GError **error)
{
    return vt_decoder_fail(
        error, "%s has more %s than the limit.\nRecord for a shorter time, or less of the machine.",
        path, what);
}

bool vt_perf_file_read(struct vt_perf_file *file, const char *path, struct vt_bytes bytes,
                       GError **error)
{
    g_autoptr(GHashTable) attr_of_id = g_hash_table_new(NULL, NULL);
    struct reader reader = {file, attr_of_id, 0};

    *file = (struct vt_perf_file){
        .records = g_array_new(false, false, sizeof(struct vt_perf_record)),
        .attrs = g_array_new(false, false, sizeof(struct perf_event_attr)),
        .build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    if (bytes.size < PIPE_HEADER_BYTES || memcmp(bytes.data, "PERFILE2", 8) != 0)
        return vt_decoder_fail(error,
                               "%s is not a perf.data file.\n"
                               "For a bare PT stream, use --pt FILE.",
                               path);

    bool piped = vt_bytes_number(bytes, 8, 8) == PIPE_HEADER_BYTES;

    if (!read_records(&reader, piped ? vt_bytes_slice(bytes, PIPE_HEADER_BYTES, SIZE_MAX)
                                     : read_file_header(&reader, bytes)))
        return vt_decoder_fail(
            error, "%s is compressed.\nUnpack it first: perf inject -i %s -o plain.data", path,
            path);
    return !excess_of(&reader) || vt_perf_fail_excess(path, excess_of(&reader), error);
}

void vt_perf_file_clear(struct vt_perf_file *file)
{
    g_array_unref(file->records);
    g_array_unref(file->attrs);
    g_hash_table_unref(file->build_ids);
    g_free(file->cpuid);
}
