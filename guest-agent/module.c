#include "guest-agent/module.h"

#include "guest-agent/elf-symbols.h"
#include "guest-agent/log/tasks.h"
#include "guest-agent/util.h"

#include <fcntl.h>
#include <gelf.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define MAX_MODULES 4096
#define MAX_SEGMENTS 4
#define MAX_ANCESTORS 8
#define MAX_BUILD_ID_BYTES 32
#define PAGE_MASK ((uint64_t)VT_AGENT_PAGE_BYTES - 1)

struct identity {
    uint64_t device, inode, size, modified_ns, owner;
};

struct module {
    struct identity identity; /* all but the size is 0 for the vDSO */
    struct mapping seen;      /* where it was last seen; owns its path */
    char key[VT_AGENT_MAX_MODULE_KEY_BYTES];
    char build_id[2 * MAX_BUILD_ID_BYTES + 1];
    unsigned n_segments;
    struct {
        uint64_t begin, end; /* whole pages of the file */
        uint64_t address_minus_offset;
    } segments[MAX_SEGMENTS];
};

struct image {
    int fd;
    Elf *elf;
};

static struct module *modules[MAX_MODULES];
static size_t n_modules;

static bool identify(const char *path, struct identity *identity)
{
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    *identity = (struct identity){status.st_dev, status.st_ino, status.st_size,
                                  ns_of(status.st_mtim), status.st_uid};
    return true;
}

/* map_files reaches a file that was deleted or lies in another mount namespace, but needs
 * CAP_SYS_ADMIN and a live process. The other routes may lead to another file. */
static void route(const struct mapping *mapping, int number, char path[PATH_MAX])
{
    if (number == 0)
        snprintf(path, PATH_MAX, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, mapping->pid,
                 mapping->start, mapping->end);
    else if (number == 1)
        snprintf(path, PATH_MAX, "/proc/%d/root%s", mapping->pid, mapping->path);
    else
        snprintf(path, PATH_MAX, "%s", mapping->path);
}

static void close_image(struct image *image)
{
    elf_end(image->elf);
    close_indirect(&image->fd);
}

#define AUTO_IMAGE __attribute__((cleanup(close_image)))

/* Its owner may swap it for a link to a device, so it is pinned before it is judged and opened. */
static int open_if_same(const char *path, const struct identity *identity)
{
    int pin = open(path, O_PATH | O_CLOEXEC), fd = -1;
    struct identity now;
    char pinned[32];

    snprintf(pinned, sizeof pinned, "/proc/self/fd/%d", pin);
    if (identify(pinned, &now) && !memcmp(&now, identity, sizeof now))
        fd = open(pinned, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    close_indirect(&pin);
    return fd;
}

static struct image open_image(const struct module *module)
{
    struct image image = {.fd = -1};
    char path[PATH_MAX];

    elf_version(EV_CURRENT);
    if (!module->identity.inode) {
        /* Every 64-bit process has the same vDSO as ours. */
        image.elf = elf_memory((char *)getauxval(AT_SYSINFO_EHDR), module->identity.size);
        return image;
    }
    for (int number = 0; number < 3 && image.fd < 0; number++) {
        route(&module->seen, number, path);
        image.fd = open_if_same(path, &module->identity);
    }
    if (image.fd >= 0)
        image.elf = elf_begin(image.fd, ELF_C_READ_MMAP, NULL);
    return image;
}

static void read_build_id(Elf *elf, const GElf_Phdr *segment, struct module *module)
{
    Elf_Data *data = elf_getdata_rawchunk(elf, segment->p_offset, segment->p_filesz,
                                          segment->p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
    size_t at = 0, name, bytes;
    GElf_Nhdr note;

    while (data && (at = gelf_getnote(data, at, &note, &name, &bytes))) {
        const uint8_t *base = data->d_buf;

        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != 4 ||
            memcmp(base + name, "GNU", 4) != 0 || note.n_descsz > MAX_BUILD_ID_BYTES)
            continue;
        for (size_t i = 0; i < note.n_descsz; i++)
            sprintf(module->build_id + 2 * i, "%02x", base[bytes + i]);
    }
}

static void read_headers(struct module *module)
{
    AUTO_IMAGE struct image image = open_image(module);
    const struct identity *id = &module->identity;
    GElf_Phdr segment;

    for (int i = 0; gelf_getphdr(image.elf, i, &segment); i++) {
        if (segment.p_type == PT_NOTE)
            read_build_id(image.elf, &segment, module);
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) ||
            module->n_segments == MAX_SEGMENTS)
            continue;
        module->segments[module->n_segments++] = (typeof(module->segments[0])){
            segment.p_offset & ~PAGE_MASK,
            (segment.p_offset + segment.p_filesz + PAGE_MASK) & ~PAGE_MASK,
            segment.p_vaddr - segment.p_offset};
    }

    /* The size tells a stripped file from the one that it was made of, and the owner keeps one
     * user's forgery from standing in for the files of others. */
    if (module->build_id[0])
        snprintf(module->key, sizeof module->key, "b-%s-%" PRIx64 "-%" PRIx64, module->build_id,
                 id->size, id->owner);
    else
        snprintf(module->key, sizeof module->key, "f-%" PRIx64 "-%" PRIx64 "-%" PRIx64, id->device,
                 id->inode, id->modified_ns);
}

static struct module *remember(const struct identity *identity, const struct mapping *mapping)
{
    static size_t oldest;
    struct module *module = NULL;

    for (size_t i = 0; i < n_modules && !module; i++)
        if (!memcmp(&modules[i]->identity, identity, sizeof *identity))
            module = modules[i];

    bool known = module;

    if (!known && n_modules < MAX_MODULES)
        module = modules[n_modules++] = must(calloc(1, sizeof *module));
    else if (!known)
        module = modules[oldest++ % MAX_MODULES];
    free((char *)module->seen.path);
    if (!known)
        *module = (struct module){.identity = *identity};
    module->seen = *mapping;
    module->seen.path = must(strdup(mapping->path));
    if (!module->n_segments)
        read_headers(module);
    return module;
}

const struct module *module_of(const struct mapping *mapping)
{
    struct identity identity = {.size = mapping->end - mapping->start};
    bool found = !strcmp(mapping->path, "[vdso]") && mapping->start >> 32;
    char path[PATH_MAX];

    for (int number = 0; number < 2 && !found && mapping->path[0] == '/'; number++) {
        route(mapping, number, path);
        found = identify(path, &identity);
    }

    const struct module *module = found ? remember(&identity, mapping) : NULL;

    return module && module->n_segments ? module : NULL;
}

/* An inode's number is reused, and its file can be written over. */
static bool is_borne_out(const struct module *module, const struct evidence *evidence)
{
    const struct identity *id = &module->identity;

    if (evidence->build_id[0])
        return module->n_segments && !strcmp(module->build_id, evidence->build_id);
    return module->n_segments && id->device == evidence->device && id->inode == evidence->inode &&
           (int64_t)id->modified_ns < clock_ns(CLOCK_REALTIME) - evidence->age_ns;
}

static const struct module *try_route(const struct mapping *mapping, int number,
                                      const struct evidence *evidence)
{
    struct identity identity;
    char path[PATH_MAX];

    route(mapping, number, path);

    const struct module *module = identify(path, &identity) ? remember(&identity, mapping) : NULL;

    return module && is_borne_out(module, evidence) ? module : NULL;
}

const struct module *module_once_at(const struct mapping *mapping, const struct evidence *evidence)
{
    if (mapping->path[0] != '/')
        return module_of(mapping);

    const struct module *module = try_route(mapping, 0, evidence);
    struct mapping kin = *mapping;

    /* A process that has gone most likely had the root of its parent. */
    for (int i = 0; !module && kin.pid && i < MAX_ANCESTORS; i++, kin.pid = tasks_parent(kin.pid))
        module = try_route(&kin, 1, evidence);
    if (!module)
        module = try_route(mapping, 2, evidence);
    for (size_t i = 0; !module && evidence->build_id[0] && i < n_modules; i++)
        module =
            !modules[i]->identity.owner && is_borne_out(modules[i], evidence) ? modules[i] : NULL;
    return module;
}

const struct module *module_find(const char *key)
{
    const struct module *found = NULL;

    /* Copies of one file share a key, and any that is left will do. */
    for (size_t i = 0; i < n_modules; i++) {
        if (strcmp(modules[i]->key, key) != 0)
            continue;

        AUTO_IMAGE struct image image = open_image(modules[i]);

        found = modules[i];
        if (image.elf)
            break;
    }
    return found;
}

void module_find_rewritten(void (*fn)(void *context, const char *path, int64_t age_ns),
                           void *context)
{
    for (size_t i = 0; i < n_modules; i++) {
        const struct identity *then = &modules[i]->identity;
        struct identity now = {0};
        char path[PATH_MAX];
        bool is_same = false;

        for (int number = 1; number < 3 && then->inode && !is_same; number++) {
            route(&modules[i]->seen, number, path);
            is_same =
                identify(path, &now) && now.device == then->device && now.inode == then->inode;
        }
        if (is_same && now.modified_ns != then->modified_ns)
            fn(context, modules[i]->seen.path, clock_ns(CLOCK_REALTIME) - (int64_t)now.modified_ns);
    }
}

const char *module_key(const struct module *module)
{
    return module->key;
}

const char *module_build_id(const struct module *module)
{
    return module->build_id;
}

int64_t module_age_ns(const struct module *module)
{
    return clock_ns(CLOCK_REALTIME) - (int64_t)module->identity.modified_ns;
}

bool module_bias(const struct module *module, const struct mapping *mapping, uint64_t *bias)
{
    uint64_t end = mapping->offset + (mapping->end - mapping->start);

    for (unsigned i = 0; i < module->n_segments; i++) {
        if (mapping->offset < module->segments[i].end && end > module->segments[i].begin) {
            *bias = mapping->start - mapping->offset - module->segments[i].address_minus_offset;
            return true;
        }
    }
    return false;
}

const char *module_read_symbols(const struct module *module, struct symtab *table)
{
    AUTO_IMAGE struct image image = open_image(module);

    if (!image.elf)
        return VT_AGENT_ERROR_GONE;
    elf_read_symbols(image.elf, table);
    return NULL;
}

const char *module_read_code(const struct module *module, uint64_t offset, void *buffer,
                             size_t *size)
{
    AUTO_IMAGE struct image image = open_image(module);
    size_t file_bytes = 0;
    const char *file = image.elf ? elf_rawfile(image.elf, &file_bytes) : NULL;

    if (!file)
        return VT_AGENT_ERROR_GONE;
    for (unsigned i = 0; i < module->n_segments; i++) {
        uint64_t end = module->segments[i].end < file_bytes ? module->segments[i].end : file_bytes;

        if (offset < module->segments[i].begin || offset >= end)
            continue;
        if (*size > end - offset)
            *size = end - offset;
        memcpy(buffer, file + offset, *size);
        return NULL;
    }
    return VT_AGENT_ERROR_NOT_CODE;
}

/* libelf would search a table of names that does not end in a NUL, once for each section. */
static struct unwind_sections find_unwind_sections(Elf *elf)
{
    static const char *const wanted[] = {".eh_frame_hdr", ".eh_frame"};
    struct unwind_sections found = {0};
    size_t index = 0, file_bytes = 0;
    GElf_Shdr header;

    elf_rawfile(elf, &file_bytes);
    elf_getshdrstrndx(elf, &index);

    const Elf_Data *names = elf_rawdata(elf_getscn(elf, index), NULL);

    for (Elf_Scn *section = NULL; names && names->d_buf && (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS ||
            !(header.sh_flags & SHF_ALLOC) || header.sh_offset > file_bytes ||
            header.sh_size > file_bytes - header.sh_offset)
            continue;
        for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
            size_t size = strlen(wanted[i]) + 1;

            if (header.sh_name + size <= names->d_size &&
                !memcmp((const char *)names->d_buf + header.sh_name, wanted[i], size))
                found.all[i] =
                    (typeof(found.all[0])){header.sh_addr, header.sh_size, header.sh_offset};
        }
    }
    return found;
}

const char *module_find_unwind_sections(const struct module *module,
                                        struct unwind_sections *sections)
{
    AUTO_IMAGE struct image image = open_image(module);

    if (!image.elf)
        return VT_AGENT_ERROR_GONE;
    *sections = find_unwind_sections(image.elf);
    return NULL;
}

const char *module_read_unwind_table(const struct module *module, uint64_t address, void *buffer,
                                     size_t *size)
{
    AUTO_IMAGE struct image image = open_image(module);
    const char *file = image.elf ? elf_rawfile(image.elf, NULL) : NULL;

    if (!file)
        return VT_AGENT_ERROR_GONE;

    struct unwind_sections sections = find_unwind_sections(image.elf);

    for (size_t i = 0; i < sizeof sections.all / sizeof *sections.all; i++) {
        uint64_t at = address - sections.all[i].address;

        if (at >= sections.all[i].size)
            continue;
        if (*size > sections.all[i].size - at)
            *size = sections.all[i].size - at;
        memcpy(buffer, file + sections.all[i].offset + at, *size);
        return NULL;
    }
    return VT_AGENT_ERROR_NOT_CODE;
}
