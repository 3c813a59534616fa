#include "host/cli/read/heap.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define HUGE_PAGE_BYTES (2u << 20)
#define GLIBC_TOP_PAD_BYTES (128 << 10)

/* Of addresses: a page takes memory only once it is used. */
#define RESERVED_BYTES (128 << 20)

/* Under such a limit, what is reserved could be missed elsewhere, as for a thread's stack. */
static bool is_tight(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) || limit.rlim_cur / 4 < RESERVED_BYTES;
}

/* The decoder's tables are read at random, and a short report spends a quarter of its time in page
 * faults. Huge pages help with both, but only the environment can tell glibc to ask for them. So
 * the heap grows at once, and we ask for that part. */
static void reserve_huge_pages(void)
{
    static char *skipped;

    if (is_tight(RLIMIT_AS) || is_tight(RLIMIT_DATA))
        return;
    mallopt(M_TOP_PAD, RESERVED_BYTES);
    skipped = malloc(HUGE_PAGE_BYTES / 2);
    mallopt(M_TOP_PAD, GLIBC_TOP_PAD_BYTES);
    if (!skipped)
        return;

    /* malloc() has written after that block, so its page is small. The rest of it is skipped. */
    size_t size_bytes = HUGE_PAGE_BYTES / 2;

    size_bytes += HUGE_PAGE_BYTES - ((uintptr_t)skipped + size_bytes) % HUGE_PAGE_BYTES;
    madvise(skipped + size_bytes, RESERVED_BYTES - HUGE_PAGE_BYTES, MADV_HUGEPAGE);
    skipped = realloc(skipped, size_bytes) ?: skipped;
}

void vt_heap_prepare(void)
{
    /* Chunks and profiles come and go by the megabyte, and each would be faulted in anew. */
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 2 * RESERVED_BYTES);
    /* Jobs seldom allocate, and a heap of their own would have small pages. */
    mallopt(M_ARENA_MAX, 1);
    reserve_huge_pages();
}
