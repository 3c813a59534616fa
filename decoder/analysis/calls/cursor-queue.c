#include "decoder/analysis/calls/cursor-queue.h"

/* So many cursors that must wait are passed over, in the search for the next that need not. */
#define MAX_PASSED 8

/* The queue has the latest cursor first, so that taking the earliest moves nothing. */
static struct vt_vcpu_cursor *at(const GPtrArray *queue, unsigned place)
{
    return queue->pdata[place];
}

static bool is_later(const struct vt_vcpu_cursor *a, const struct vt_vcpu_cursor *b)
{
    return a->tsc != b->tsc ? a->tsc > b->tsc : a->index > b->index;
}

static void put(GPtrArray *queue, struct vt_vcpu_cursor *cursor)
{
    unsigned low = 0, high = queue->len;

    if (cursor->ended)
        return;
    while (low < high) {
        unsigned middle = (low + high) / 2;

        if (is_later(at(queue, middle), cursor))
            low = middle + 1;
        else
            high = middle;
    }
    g_ptr_array_insert(queue, low, cursor);
}

/* The earliest cursor that can go on, and when the next one is. All wait only in a damaged capture,
 * and then the earliest is made to go on. */
static struct vt_vcpu_cursor *take(GPtrArray *queue, uint64_t *next_tsc)
{
    unsigned end = queue->len;

    while (end && !vt_vcpu_cursor_is_ready(at(queue, end - 1)))
        end--;
    *next_tsc = UINT64_MAX;
    for (unsigned passed = 0; passed + 1 < end && *next_tsc == UINT64_MAX; passed++) {
        const struct vt_vcpu_cursor *next = at(queue, end - 2 - passed);

        if (passed == MAX_PASSED || vt_vcpu_cursor_is_ready(next))
            *next_tsc = next->tsc;
    }
    return g_ptr_array_steal_index(queue, (end ?: queue->len) - 1);
}

void vt_cursor_queue_run(GArray *cursors, uint64_t lead_ticks)
{
    g_autoptr(GPtrArray) queue = g_ptr_array_sized_new(cursors->len);

    for (unsigned i = cursors->len; i-- > 0;)
        put(queue, &g_array_index(cursors, struct vt_vcpu_cursor, i));
    while (queue->len) {
        uint64_t next_tsc;
        struct vt_vcpu_cursor *cursor = take(queue, &next_tsc);

        vt_vcpu_cursor_run(cursor, next_tsc + MIN(lead_ticks, UINT64_MAX - next_tsc));
        put(queue, cursor);
    }
}
