#include "guest-agent/loaded.h"

#include "guest-agent/util.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>

/* BPF_MAX_SUBPROGS */
#define MAX_FUNCTIONS 256

static struct extent *add(struct extents *extents, uint64_t start, uint64_t size)
{
    extents->all = grow(extents->all, extents->count, sizeof *extents->all);
    extents->all[extents->count] = (struct extent){start, start + size, ""};
    return &extents->all[extents->count++];
}

/* A line is "NAME SIZE USERS DEPENDANTS STATE ADDRESS". */
void loaded_find_modules(struct extents *extents)
{
    AUTO_FCLOSE FILE *file = fopen("/proc/modules", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        char *size = strchr(line, ' '), *address = strstr(line, " 0x");

        if (size && address)
            snprintf(add(extents, strtoull(address, NULL, 16), strtoull(size, NULL, 10))->name,
                     sizeof extents->all->name, "%.*s", (int)(size - line), line);
    }
}

static int bpf(int command, union bpf_attr *attr)
{
    return syscall(SYS_bpf, command, attr, sizeof *attr);
}

static void add_program(struct extents *extents, uint32_t id)
{
    uint64_t starts[MAX_FUNCTIONS] = {0};
    uint32_t sizes[MAX_FUNCTIONS] = {0};
    struct bpf_prog_info info = {.nr_jited_ksyms = MAX_FUNCTIONS,
                                 .nr_jited_func_lens = MAX_FUNCTIONS,
                                 .jited_ksyms = (uintptr_t)starts,
                                 .jited_func_lens = (uintptr_t)sizes};
    union bpf_attr attr;

    memset(&attr, 0, sizeof attr);
    attr.prog_id = id;

    AUTO_CLOSE int fd = bpf(BPF_PROG_GET_FD_BY_ID, &attr);

    attr.info.bpf_fd = fd;
    attr.info.info_len = sizeof info;
    attr.info.info = (uintptr_t)&info;
    if (bpf(BPF_OBJ_GET_INFO_BY_FD, &attr) < 0)
        return;
    for (size_t i = 0; i < MAX_FUNCTIONS && starts[i]; i++)
        add(extents, starts[i], sizes[i]);
}

void loaded_find_programs(struct extents *extents)
{
    union bpf_attr attr;

    memset(&attr, 0, sizeof attr);
    while (!bpf(BPF_PROG_GET_NEXT_ID, &attr))
        add_program(extents, attr.start_id = attr.next_id);
}

const struct extent *loaded_at(const struct extents *extents, uint64_t address)
{
    for (size_t i = 0; i < extents->count; i++)
        if (extents->all[i].start <= address && address < extents->all[i].end)
            return &extents->all[i];
    return NULL;
}
