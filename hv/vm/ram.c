#include "hv/vm/ram.h"

#include "hv/files.h"
#include "hv/vm/private.h"
#include "hv/vm/provider.h"

#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define GIB (UINT64_C(1) << 30)
#define PAGE VT_RAM_PAGE_BYTES
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define LEGACY_BEGIN 0xa0000
#define LEGACY_END 0x100000

/* A page can change between our read and the hypervisor's, so one that differs proves nothing. */
#define CHECK_ATTEMPTS 4
#define CHECK_SCAN_PAGES 4096

/* A stretch of guest RAM, or of QEMU's address space. */
struct ram_region {
    uint64_t gpa, size_bytes;
    uint64_t hva; /* 0: read it through the hypervisor */

    /* Where one that was empty should lie. It is checked once a page that is wanted has content. */
    uint64_t unchecked_hva;
    unsigned n_checks;
};

enum ram_match {
    DIFFERS,
    EMPTY,
    SAME
};

struct vt_ram {
    const struct vt_vm *vm;
    int pagemap;
    bool shared;
    GArray *regions;
    GArray *mappings;
};

static bool peek(const struct vt_ram *ram, uint64_t gpa, void *bytes, size_t size)
{
    const struct vt_provider *provider = vt_provider_of(ram->vm->address);

    return provider->read_ram && provider->read_ram(ram->vm, gpa, bytes, size);
}

static bool read_direct(const struct vt_ram *ram, uint64_t hva, void *bytes, size_t size)
{
    struct iovec local = {bytes, size}, remote = {(void *)hva, size};

    return process_vm_readv(ram->vm->pid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

static size_t read_pagemap(const struct vt_ram *ram, uint64_t hva, uint64_t *entries, size_t count)
{
    ssize_t got = pread(ram->pagemap, entries, count * sizeof *entries, hva / PAGE * 8);

    return got > 0 ? got / sizeof *entries : 0;
}

static bool is_zero(const uint8_t *page)
{
    return !page[0] && !memcmp(page, page + 1, PAGE - 1);
}

/* Compares a few resident pages of the region with the hypervisor's view. */
static enum ram_match check(const struct vt_ram *ram, const struct ram_region *region)
{
    uint64_t pages = region->size_bytes / PAGE, entries[CHECK_SCAN_PAGES];
    uint8_t ours[PAGE], theirs[PAGE];
    unsigned attempts = 0;

    for (uint64_t first = 0; first < pages && attempts < CHECK_ATTEMPTS;
         first += CHECK_SCAN_PAGES) {
        size_t count = read_pagemap(ram, region->hva + first * PAGE, entries,
                                    MIN(pages - first, CHECK_SCAN_PAGES));

        for (size_t i = count; i-- > 0;) {
            uint64_t offset = (first + i) * PAGE;

            if (!(entries[i] & PAGEMAP_PRESENT) || region->gpa + offset < LEGACY_END ||
                !read_direct(ram, region->hva + offset, ours, PAGE) || is_zero(ours))
                continue;
            if (peek(ram, region->gpa + offset, theirs, PAGE) && !memcmp(ours, theirs, PAGE))
                return SAME;
            attempts++;
            break;
        }
    }
    return attempts ? DIFFERS : EMPTY;
}

/* pc_init1() in QEMU's hw/i386/pc_piix.c, pc_q35_init() and microvm_memory_init(). */
static uint64_t bytes_below_4g(const struct vt_vm_memory *memory)
{
    const char *machine = memory->machine ? memory->machine : "";
    uint64_t size = memory->base_memory_bytes;

    if (strstr(machine, "q35"))
        return size >= 0xb0000000 ? 2 * GIB : size;
    if (strstr(machine, "microvm"))
        return MIN(size, 3 * GIB);
    return size >= 0xe0000000 ? 3 * GIB : size;
}

/* The regions of a block that lies at `offset` in base memory: two if it straddles the hole. */
static unsigned split(const struct vt_ram *ram, uint64_t offset, const struct ram_region *block,
                      struct ram_region parts[2])
{
    uint64_t low = bytes_below_4g(&ram->vm->private->memory);
    uint64_t below = offset < low ? MIN(block->size_bytes, low - offset) : 0;
    unsigned count = 0;

    if (below)
        parts[count++] = (struct ram_region){.gpa = offset, .size_bytes = below, .hva = block->hva};
    if (below < block->size_bytes)
        parts[count++] = (struct ram_region){.gpa = 4 * GIB + offset + below - low,
                                             .size_bytes = block->size_bytes - below,
                                             .hva = block->hva ? block->hva + below : 0};
    return count;
}

/* Keeps the parts if one was seen to be the guest's, and none was seen not to be. */
static bool adopt(struct vt_ram *ram, struct ram_region *parts, unsigned count)
{
    bool same = false;

    for (unsigned i = 0; i < count; i++) {
        enum ram_match match = check(ram, &parts[i]);

        if (match == DIFFERS)
            return false;
        same |= match == SAME;
        if (match == EMPTY) {
            parts[i].unchecked_hva = parts[i].hva;
            parts[i].hva = 0;
        }
    }
    if (same)
        g_array_append_vals(ram->regions, parts, count);
    return same;
}

static bool is_backend_size(const struct vt_vm_memory *memory, uint64_t bytes)
{
    for (unsigned i = 0; i < memory->backend_bytes->len; i++)
        if (g_array_index(memory->backend_bytes, uint64_t, i) == bytes)
            return true;
    return false;
}

/* Returns the size of the mapping that holds base memory from `offset` on, or 0. */
static uint64_t place_block(struct vt_ram *ram, uint64_t offset)
{
    const struct vt_vm_memory *memory = &ram->vm->private->memory;
    struct ram_region parts[2];

    for (unsigned i = 0; i < ram->mappings->len; i++) {
        struct ram_region block = g_array_index(ram->mappings, struct ram_region, i);

        if (is_backend_size(memory, block.size_bytes) &&
            block.size_bytes <= memory->base_memory_bytes - offset &&
            adopt(ram, parts, split(ram, offset, &block, parts))) {
            g_array_remove_index(ram->mappings, i);
            return block.size_bytes;
        }
    }
    return 0;
}

/* A guest that has only just started may have written to none of it. */
static void place_rest(struct vt_ram *ram, uint64_t offset)
{
    const struct vt_vm_memory *memory = &ram->vm->private->memory;
    struct ram_region rest = {.size_bytes = memory->base_memory_bytes - offset}, parts[2];

    for (unsigned i = 0; i < ram->mappings->len && is_backend_size(memory, rest.size_bytes); i++)
        if (g_array_index(ram->mappings, struct ram_region, i).size_bytes == rest.size_bytes)
            rest.hva = g_array_index(ram->mappings, struct ram_region, i).hva;

    unsigned count = split(ram, offset, &rest, parts);
    bool may_be_it = rest.hva;

    for (unsigned i = 0; i < count; i++)
        may_be_it = may_be_it && check(ram, &parts[i]) != DIFFERS;
    for (unsigned i = 0; i < count; i++) {
        parts[i].unchecked_hva = may_be_it ? parts[i].hva : 0;
        parts[i].hva = 0;
    }
    g_array_append_vals(ram->regions, parts, count);
}

static void place_dimm(struct vt_ram *ram, const struct vt_dimm *dimm)
{
    struct ram_region region = {.gpa = dimm->gpa, .size_bytes = dimm->size_bytes};

    for (unsigned i = 0; i < ram->mappings->len; i++) {
        struct ram_region block = g_array_index(ram->mappings, struct ram_region, i);

        block.gpa = dimm->gpa;
        if (block.size_bytes == dimm->size_bytes && adopt(ram, &block, 1))
            return;
    }
    g_array_append_val(ram->regions, region);
}

/* QEMU puts a guard page after each RAM block, so each is a mapping of exactly its size. */
static void read_mappings(struct vt_ram *ram)
{
    g_autofree char *maps = vt_read_text("/proc/%d/maps", ram->vm->pid);
    g_auto(GStrv) lines = g_strsplit(maps ? maps : "", "\n", -1);

    for (char **line = lines; *line; line++) {
        char *next;
        struct ram_region mapping = {.hva = g_ascii_strtoull(*line, &next, 16)};

        mapping.size_bytes = g_ascii_strtoull(next + 1, &next, 16) - mapping.hva;
        if (!g_str_has_prefix(next, " rw"))
            continue;
        ram->shared |=
            next[4] == 's' && is_backend_size(&ram->vm->private->memory, mapping.size_bytes);
        g_array_append_val(ram->mappings, mapping);
    }
}

struct vt_ram *vt_ram_open(const struct vt_vm *vm, GError **error)
{
    g_autoptr(vt_ram) ram = g_new0(struct vt_ram, 1);
    g_autofree char *pagemap = g_strdup_printf("/proc/%d/pagemap", vm->pid);
    const struct vt_vm_memory *memory = &vm->private->memory;
    uint64_t placed = 0, size;
    uint8_t page[PAGE];

    ram->vm = vm;
    ram->pagemap = open(pagemap, O_RDONLY | O_CLOEXEC);
    ram->regions = g_array_new(false, false, sizeof(struct ram_region));
    ram->mappings = g_array_new(false, false, sizeof(struct ram_region));
    read_mappings(ram);

    while (placed < memory->base_memory_bytes && (size = place_block(ram, placed)))
        placed += size;
    place_rest(ram, placed);
    for (unsigned i = 0; i < memory->dimms->len; i++)
        place_dimm(ram, &g_array_index(memory->dimms, struct vt_dimm, i));

    if (!placed && (ram->shared || !peek(ram, 0, page, PAGE))) {
        vt_hv_fail(error, VT_HV_ERROR_REFUSED,
                   "the guest's RAM cannot be read, from QEMU's memory or through the hypervisor.\n"
                   "Run this as root, and check that no security module denies it ptrace access "
                   "to pid %d.",
                   vm->pid);
        return NULL;
    }
    return g_steal_pointer(&ram);
}

void vt_ram_close(struct vt_ram *ram)
{
    if (ram->pagemap >= 0)
        close(ram->pagemap);
    g_array_unref(ram->regions);
    g_array_unref(ram->mappings);
    g_free(ram);
}

bool vt_ram_is_direct(const struct vt_ram *ram)
{
    return ram->regions->len && g_array_index(ram->regions, struct ram_region, 0).hva;
}

GArray *vt_ram_list_regions(const struct vt_ram *ram)
{
    GArray *list = g_array_new(false, false, sizeof(struct vt_ram_region));

    for (unsigned i = 0; i < ram->regions->len; i++) {
        const struct ram_region *it = &g_array_index(ram->regions, struct ram_region, i);
        struct vt_ram_region region = {it->gpa, it->size_bytes,
                                       __atomic_load_n(&it->hva, __ATOMIC_RELAXED)};

        g_array_append_val(list, region);
    }
    return list;
}

/* The range lies within the region. */
static void check_late(const struct vt_ram *ram, struct ram_region *region, uint64_t gpa,
                       uint64_t size_bytes)
{
    if (region->hva || !region->unchecked_hva || region->n_checks == CHECK_ATTEMPTS)
        return;

    enum ram_match match =
        check(ram, &(struct ram_region){.gpa = gpa,
                                        .size_bytes = size_bytes,
                                        .hva = region->unchecked_hva + (gpa - region->gpa)});

    region->n_checks += match == DIFFERS;
    if (match == SAME)
        __atomic_store_n(&region->hva, region->unchecked_hva, __ATOMIC_RELAXED);
}

bool vt_ram_is_slow(struct vt_ram *ram, uint64_t gpa, size_t count)
{
    for (unsigned i = 0; i < ram->regions->len; i++) {
        struct ram_region *region = &g_array_index(ram->regions, struct ram_region, i);
        uint64_t begin_gpa = MAX(gpa, region->gpa);
        uint64_t end_gpa = MIN(gpa + count * PAGE, region->gpa + region->size_bytes);

        if (gpa % PAGE || begin_gpa >= end_gpa)
            continue;
        check_late(ram, region, begin_gpa, end_gpa - begin_gpa);
        if (!region->hva && !ram->shared)
            return true;
    }
    return false;
}

enum vt_ram_result vt_ram_read_pages(struct vt_ram *ram, uint64_t gpa, size_t count, void *pages)
{
    uint64_t entries[VT_RAM_MAX_PAGES];
    size_t size = count * PAGE;

    if (gpa % PAGE || count > VT_RAM_MAX_PAGES || (gpa < LEGACY_END && gpa + size > LEGACY_BEGIN))
        return VT_RAM_OUTSIDE;
    for (unsigned i = 0; i < ram->regions->len; i++) {
        struct ram_region *region = &g_array_index(ram->regions, struct ram_region, i);
        uint64_t offset = gpa - region->gpa;

        if (offset >= region->size_bytes || size > region->size_bytes - offset)
            continue;
        check_late(ram, region, gpa, size);
        if (!region->hva && ram->shared)
            return VT_RAM_NOT_RESIDENT;
        if (!region->hva)
            return peek(ram, gpa, pages, size) ? VT_RAM_OK : VT_RAM_FAILED;
        if (read_pagemap(ram, region->hva + offset, entries, count) != count)
            return VT_RAM_FAILED;
        for (size_t j = 0; j < count; j++)
            if (!(entries[j] & PAGEMAP_PRESENT))
                return VT_RAM_NOT_RESIDENT;
        return read_direct(ram, region->hva + offset, pages, size) ? VT_RAM_OK : VT_RAM_FAILED;
    }
    return VT_RAM_OUTSIDE;
}

enum vt_ram_result vt_ram_read_page(struct vt_ram *ram, uint64_t gpa, void *page)
{
    return vt_ram_read_pages(ram, gpa, 1, page);
}
