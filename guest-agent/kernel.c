#include "guest-agent/kernel.h"

#include "guest-agent/loaded.h"
#include "guest-agent/protocol.h"
#include "guest-agent/util.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>

/* kallsyms gives no sizes, so the last function would otherwise run on for ever. */
#define MAX_FUNCTION_BYTES (128 << 10)

/* Only with five levels does the kernel honour a hint above 47 bits. */
static int paging_levels(void)
{
    void *hint = (void *)((uintptr_t)1 << 52);
    void *page = mmap(hint, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return 4;
    munmap(page, 1);
    return (uintptr_t)page >> 47 ? 5 : 4;
}

void kernel_describe(json_object *reply)
{
    struct utsname names = {0};
    char boot_id[64];

    uname(&names);
    read_small_file("/proc/sys/kernel/random/boot_id", boot_id, sizeof boot_id);
    boot_id[strcspn(boot_id, "\n")] = '\0';
    json_object_object_add(reply, "kernel", new_name(names.release));
    json_object_object_add(reply, "boot_id", new_name(boot_id));
    json_object_object_add(reply, "paging_levels", json_object_new_int(paging_levels()));
}

/* Linker symbols that share an address with the first function of their section. */
static bool is_marker(const char *name)
{
    size_t length = strlen(name);

    return !strcmp(name, "_text") || !strcmp(name, "_stext") ||
           (!strncmp(name, "__", 2) && ((length > 6 && !strcmp(name + length - 6, "_start")) ||
                                        (length > 4 && !strcmp(name + length - 4, "_end"))));
}

static char *row_name(char *name)
{
    char *module = strstr(name, "\t[");
    char *row;

    if (!module)
        return escape_name(name);
    *module = '\0';
    module += 2;
    module[strcspn(module, "]")] = '\0';

    AUTO_FREE char *left = escape_name(name);
    AUTO_FREE char *right = escape_name(module);

    return must(asprintf(&row, "%s\t%s", left, right) < 0 ? NULL : row);
}

/* How far a function can reach. A trampoline lies within its page. */
static uint64_t limit_of(const struct extents *loaded, uint64_t address, const char *name)
{
    const struct extent *extent = loaded_at(loaded, address);

    if (!strchr(name, '\t'))
        return address + MAX_FUNCTION_BYTES;
    if (extent)
        return extent->end;
    return strncmp(name, "bpf_prog_", strlen("bpf_prog_"))
               ? (address | (VT_AGENT_PAGE_BYTES - 1)) + 1
               : address;
}

bool kernel_read_symbols(bool loaded, struct symtab *table)
{
    AUTO_FCLOSE FILE *file = fopen("/proc/kallsyms", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    struct extents extents = {0};
    bool shown = false;

    if (loaded) {
        loaded_find_modules(&extents);
        loaded_find_programs(&extents);
    }
    while (file && getline(&line, &capacity, file) > 0) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16);

        rest[strcspn(rest, "\n")] = '\0';
        shown |= address;
        if (!address || loaded != !!strchr(rest, '\t') || strlen(rest) < 4 ||
            !strchr("tTwW", rest[1]))
            continue;

        uint64_t limit = limit_of(&extents, address, rest + 3);
        unsigned rank = is_marker(rest + 3) ? 2 : rest[1] != 'T';

        symtab_add(table, (struct symbol){.address = address,
                                          .limit = limit >= address ? limit : UINT64_MAX,
                                          .rank = rank,
                                          .name = row_name(rest + 3)});
    }
    free(extents.all);
    symtab_finish(table);
    return shown;
}
