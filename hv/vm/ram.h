#pragma once

/* Reads guest-physical memory without faulting any of it in. */

#include "hv/vm/vm.h"

#define VT_RAM_PAGE_BYTES 4096u
#define VT_RAM_MAX_PAGES 256u

enum vt_ram_result {
    VT_RAM_OK,
    VT_RAM_OUTSIDE,      /* not RAM: a hole, a device, or past the end */
    VT_RAM_NOT_RESIDENT, /* never touched, ballooned or swapped out */
    VT_RAM_FAILED,       /* QEMU has gone, or would not answer */
};

/* A stretch of guest RAM, and where it lies in QEMU. */
struct vt_ram_region {
    uint64_t gpa, size_bytes;
    uint64_t hva; /* 0 while that is not known */
};

typedef struct vt_ram vt_ram;

/* Works out where the guest's RAM lies in QEMU and checks that against the hypervisor's own read.
 * Where the two differ, or QEMU's memory is closed to us, reads go through the hypervisor, which
 * takes milliseconds a page and cannot tell what is resident. That is harmless for private
 * memory, where an untouched page reads as the shared zero page; for shared memory it would
 * allocate, so opening fails instead. `vm` must outlive the result. One thread at a time. */
struct vt_ram *vt_ram_open(const struct vt_vm *vm, GError **error);
void vt_ram_close(struct vt_ram *ram);

/* False if even the guest's first memory has to be read through the hypervisor. */
bool vt_ram_is_direct(const struct vt_ram *ram);

/* Whether any of these pages would be read through the hypervisor. */
bool vt_ram_is_slow(struct vt_ram *ram, uint64_t gpa, size_t count);

/* A new array of struct vt_ram_region, always in the same order. A region that was empty gets its
 * place once a page of it has been read. Any thread may ask. */
GArray *vt_ram_list_regions(const struct vt_ram *ram);

/* `gpa` may be hostile. Unless OK, the page's content is undefined. The legacy window from 640 KiB
 * to 1 MiB counts as outside RAM. */
enum vt_ram_result vt_ram_read_page(struct vt_ram *ram, uint64_t gpa, void *page);

/* The same for up to VT_RAM_MAX_PAGES in a row, which fail together. */
enum vt_ram_result vt_ram_read_pages(struct vt_ram *ram, uint64_t gpa, size_t count, void *pages);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_ram, vt_ram_close)
