#include "host/worker/sample/backlog.h"

#include "decoder/flow/index.h"

#include <string.h>

/* A piece is what lay between two addresses that are multiples of this. */
#define PIECE_BYTES 1024u
#define MAX_STACKS_BYTES (VT_SAMPLE_KERNEL_BYTES + VT_SAMPLE_USER_BYTES)
#define MAX_PIECES (MAX_STACKS_BYTES / PIECE_BYTES + 2 * VT_SAMPLE_MAX_RANGES)

/* Of malloc() and the hash table, for each. */
#define OVERHEAD_BYTES 48

struct piece {
    uint32_t hash, size_bytes;
    const uint8_t *bytes;
};

struct held {
    struct vt_sample sample;
    unsigned n_pieces;
    const struct piece *pieces[];
};

struct vt_backlog {
    GPtrArray *samples;
    GHashTable *pieces;
    size_t held_bytes, max_bytes;
    uint8_t stacks[MAX_STACKS_BYTES];
};

static uint32_t hash_bytes(const uint8_t *bytes, size_t size)
{
    /* A guest that knew the seed could make all pieces collide. */
    static uint64_t seed;
    uint64_t hash, word;

    if (!seed)
        seed = (uint64_t)g_random_int() << 32 | g_random_int();
    hash = seed;
    for (size_t at = 0; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = vt_hash_pair(hash, word ^ seed);
    }
    return hash;
}

static guint hash_piece(const void *piece)
{
    return ((const struct piece *)piece)->hash;
}

static gboolean same_piece(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;

    return a->size_bytes == b->size_bytes && !memcmp(a->bytes, b->bytes, a->size_bytes);
}

struct vt_backlog *vt_backlog_new(size_t max_bytes)
{
    struct vt_backlog *backlog = g_new0(struct vt_backlog, 1);

    backlog->samples = g_ptr_array_new_with_free_func(g_free);
    backlog->pieces = g_hash_table_new_full(hash_piece, same_piece, g_free, NULL);
    backlog->max_bytes = max_bytes;
    return backlog;
}

void vt_backlog_free(struct vt_backlog *backlog)
{
    g_ptr_array_unref(backlog->samples);
    g_hash_table_unref(backlog->pieces);
    g_free(backlog);
}

bool vt_backlog_has_overflowed(const struct vt_backlog *backlog)
{
    return backlog->held_bytes > backlog->max_bytes / 4 * 3;
}

static const struct piece *hold_piece(struct vt_backlog *backlog, const uint8_t *bytes, size_t size)
{
    struct piece key = {hash_bytes(bytes, size), size, bytes};
    struct piece *piece = g_hash_table_lookup(backlog->pieces, &key);

    if (piece)
        return piece;
    piece = g_malloc(sizeof *piece + size);
    *piece = key;
    piece->bytes = memcpy(piece + 1, bytes, size);
    g_hash_table_add(backlog->pieces, piece);
    backlog->held_bytes += sizeof *piece + size + OVERHEAD_BYTES;
    return piece;
}

static bool is_sound(const struct vt_sample *sample)
{
    uint64_t left = sample->size_bytes - sizeof *sample;

    for (unsigned i = 0; i < MIN(sample->n_ranges, VT_SAMPLE_MAX_RANGES); i++)
        if (__builtin_sub_overflow(left, sample->ranges[i].size_bytes, &left))
            return false;
    return sample->n_ranges <= VT_SAMPLE_MAX_RANGES && sample->size_bytes <= VT_SAMPLE_MAX_BYTES;
}

static void hold(struct vt_backlog *backlog, const struct vt_sample *sample, const uint8_t *bytes)
{
    const struct piece *pieces[MAX_PIECES];
    unsigned n_ranges = vt_backlog_has_overflowed(backlog) ? 0 : sample->n_ranges, count = 0;

    for (unsigned i = 0; i < n_ranges; i++) {
        const struct vt_sample_range *range = &sample->ranges[i];

        for (size_t at = 0, size; at < range->size_bytes; at += size, bytes += size) {
            size = MIN(range->size_bytes - at, PIECE_BYTES - (range->gva + at) % PIECE_BYTES);
            pieces[count++] = hold_piece(backlog, bytes, size);
        }
    }

    size_t size = sizeof(struct held) + count * sizeof(void *);
    struct held *held = g_malloc(size);

    *held = (struct held){*sample, count};
    memcpy(held->pieces, pieces, count * sizeof(void *));
    g_ptr_array_add(backlog->samples, held);
    backlog->held_bytes += size + OVERHEAD_BYTES;
}

void vt_backlog_add(struct vt_backlog *backlog, const uint8_t *bytes, size_t size_bytes)
{
    struct vt_sample sample;

    for (size_t at = 0; size_bytes - at >= sizeof sample; at += sample.size_bytes) {
        memcpy(&sample, bytes + at, sizeof sample);
        if (sample.size_bytes < sizeof sample || sample.size_bytes > size_bytes - at)
            return;
        if (is_sound(&sample) && backlog->held_bytes < backlog->max_bytes)
            hold(backlog, &sample, bytes + at + sizeof sample);
    }
}

static int compare_samples(const void *left, const void *right)
{
    const struct vt_sample *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->vcpu != b->vcpu)
        return a->vcpu < b->vcpu ? -1 : 1;
    return a->tsc < b->tsc ? -1 : a->tsc > b->tsc;
}

size_t vt_backlog_sort(struct vt_backlog *backlog)
{
    g_ptr_array_sort(backlog->samples, compare_samples);
    return backlog->samples->len;
}

const struct vt_sample *vt_backlog_sample(const struct vt_backlog *backlog, size_t index)
{
    return backlog->samples->pdata[index];
}

const uint8_t *vt_backlog_stacks(struct vt_backlog *backlog, size_t index)
{
    const struct held *held = backlog->samples->pdata[index];

    for (size_t i = 0, at = 0; i < held->n_pieces; at += held->pieces[i++]->size_bytes)
        memcpy(backlog->stacks + at, held->pieces[i]->bytes, held->pieces[i]->size_bytes);
    return held->n_pieces ? backlog->stacks : NULL;
}
