#include "tests/unit/support/stepper.h"

#include "decoder/image/elf.h"
#include "decoder/image/paging.h"
#include "decoder/unwind/unwinder.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define RED_ZONE_BYTES 128
#define STALE_BYTES 1024
#define COPY_BYTES (32u << 10)
#define OTHER_STACK_BYTES (UINT64_C(1) << 30)
#define MAX_FILES 16

struct file {
    const struct stepper *stepper;
    uint64_t header_gva, start, end, bias;
    struct vt_module *module;
    struct vt_eh_frame *eh_frame;
};

struct caller {
    uint64_t gva;
    uint64_t slot; /* it has returned once the stack pointer is above this */
    bool is_interrupted;
};

struct stepper {
    pid_t pid;
    int memory;
    GHashTable *pages;
    struct file files[MAX_FILES];
    unsigned n_files;
    GArray *callers; /* the outermost first */
    bool knows_outermost;

    /* While it is on another stack: where it left its own, and how many callers it had there. */
    uint64_t own_sp;
    unsigned n_own_callers;
};

static size_t peek(const struct stepper *it, uint64_t gva, void *bytes, size_t size)
{
    ssize_t got = pread(it->memory, bytes, size, (off_t)gva);

    return MAX(got, 0);
}

/* Up to the end of a page, which is read once. */
static size_t peek_file(const struct stepper *it, uint64_t gva, void *bytes, size_t size)
{
    uint8_t *page = g_hash_table_lookup(it->pages, (void *)vt_page_floor(gva));

    if (!page) {
        page = g_malloc0(VT_PAGE_BYTES);
        peek(it, vt_page_floor(gva), page, VT_PAGE_BYTES);
        g_hash_table_insert(it->pages, (void *)vt_page_floor(gva), page);
    }
    size = MIN(size, VT_PAGE_BYTES - gva % VT_PAGE_BYTES);
    memcpy(bytes, page + gva % VT_PAGE_BYTES, size);
    return size;
}

static bool read_table(void *context, uint64_t address, void *bytes, size_t size)
{
    const struct file *file = context;

    for (size_t done = 0; done < size;)
        done += peek_file(file->stepper, address + file->bias + done, (char *)bytes + done,
                          size - done);
    return true;
}

static size_t read_code(void *context, G_GNUC_UNUSED void *space, uint64_t gva, uint8_t *bytes,
                        size_t size)
{
    return peek_file(context, gva, bytes, size);
}

static bool locate(void *context, G_GNUC_UNUSED void *space, uint64_t gva,
                   struct vt_unwind_place *place)
{
    const struct stepper *it = context;

    for (const struct file *file = it->files; file < it->files + it->n_files; file++) {
        const struct vt_symbol *symbol = vt_module_find_symbol(file->module, gva - file->bias);

        if (gva < file->start || gva >= file->end)
            continue;
        *place = (struct vt_unwind_place){.eh_frame = file->eh_frame, .bias = file->bias};
        if (symbol) {
            place->function = symbol->name;
            place->function_gva = symbol->address + file->bias;
            place->function_bytes = symbol->size_bytes;
        }
        return true;
    }
    return false;
}

static struct vt_eh_frame_extents find_extents(Elf *elf)
{
    struct vt_eh_frame_extents extents = {0};
    GElf_Shdr header;
    size_t names;

    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name = elf_strptr(elf, names, gelf_getshdr(section, &header)->sh_name);

        if (g_str_equal(name, ".eh_frame_hdr")) {
            extents.index = header.sh_addr;
            extents.index_bytes = header.sh_size;
        } else if (g_str_equal(name, ".eh_frame")) {
            extents.table = header.sh_addr;
            extents.table_bytes = header.sh_size;
        }
    }
    return extents;
}

static void add_file(struct stepper *it, struct file model, const char *path,
                     enum stepper_tables tables)
{
    bool is_vdso = *path != '/';
    size_t size = model.end - model.start;
    g_autofree char *vdso = is_vdso ? g_malloc(size) : NULL;
    Elf *elf = is_vdso ? elf_memory(vdso, peek(it, model.start, vdso, size)) : vt_elf_open(path);
    struct vt_eh_frame_extents extents = find_extents(elf);
    struct file *file = &it->files[it->n_files];
    GElf_Ehdr header;

    g_assert(it->n_files < MAX_FILES);
    *file = model;
    file->bias = gelf_getehdr(elf, &header)->e_type == ET_DYN ? model.header_gva : 0;
    file->module = vt_module_new(0, path, NULL);
    vt_elf_add_symbols(elf, file->module);
    if (tables == STEPPER_UNINDEXED)
        extents.index = extents.index_bytes = 0;
    if (tables != STEPPER_NO_TABLES && (tables != STEPPER_ONLY_LIBRARIES || it->n_files))
        file->eh_frame = vt_eh_frame_new(&extents, read_table, file);
    it->n_files++;
    elf_end(elf);
}

static void read_maps(struct stepper *it, enum stepper_tables tables)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", it->pid), *text = NULL;
    struct file file = {.stepper = it};

    g_assert(g_file_get_contents(path, &text, NULL, NULL));

    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);

    for (char **line = lines; **line; line++) {
        const char *name = strchr(*line, '/') ?: strstr(*line, "[vdso]");
        char *rest;

        file.start = g_ascii_strtoull(*line, &rest, 16);
        file.end = g_ascii_strtoull(rest + 1, &rest, 16);
        if (!g_ascii_strtoull(rest + strlen(" r-xp"), NULL, 16))
            file.header_gva = file.start;
        if (name && rest[3] == 'x')
            add_file(it, file, name, tables);
    }
}

/* Returns the signal with which it has stopped. */
static int resume(const struct stepper *it, enum __ptrace_request how, long signal_number)
{
    int status;

    g_assert(!ptrace(how, it->pid, NULL, (void *)signal_number));
    g_assert(waitpid(it->pid, &status, 0) == it->pid && WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static void start(struct stepper *it, const char *path)
{
    uint64_t callers[16];
    int output[2];

    g_assert(!pipe2(output, O_NONBLOCK));
    it->pid = fork();
    if (!it->pid) {
        dup2(output[1], STDOUT_FILENO);
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execle(path, path, NULL, (char *[]){"GODEBUG=asyncpreemptoff=1", NULL});
        _exit(1);
    }
    waitpid(it->pid, NULL, 0);
    ptrace(PTRACE_SETOPTIONS, it->pid, NULL, (void *)PTRACE_O_EXITKILL);
    g_assert(resume(it, PTRACE_CONT, 0) == SIGTRAP);

    g_autofree char *memory = g_strdup_printf("/proc/%d/mem", it->pid);
    ssize_t size = read(output[0], callers, sizeof callers);

    it->memory = open(memory, O_RDONLY);
    it->knows_outermost = size > 0;
    for (ssize_t i = size / (ssize_t)sizeof *callers; i-- > 0;)
        g_array_append_vals(it->callers, &(struct caller){callers[i] - 1, UINT64_MAX, false}, 1);
    close(output[0]);
    close(output[1]);
}

static struct vt_registers get_registers(const struct stepper *it)
{
    struct user_regs_struct r;

    g_assert(!ptrace(PTRACE_GETREGS, it->pid, NULL, &r));
    return (struct vt_registers){{r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8,
                                  r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip},
                                 VT_ALL_REGISTERS};
}

static void compare(const struct stepper *it, const struct vt_unwound_stack *stack,
                    struct stepper_counts *counts)
{
    const struct caller *callers = (const void *)it->callers->data;
    unsigned depth = it->callers->len, found = stack->n_frames - 1;
    bool is_whole = stack->end == VT_STACK_WHOLE, is_in_handler = false;
    bool is_false = (is_whole && found < depth) || (it->knows_outermost && found > depth);

    for (unsigned i = 0; i < MIN(found, depth); i++) {
        const struct caller *caller = &callers[depth - 1 - i];

        is_false |= stack->frames[i + 1].gva != caller->gva ||
                    (stack->frames[i].entry == VT_STACK_SIGNAL) != caller->is_interrupted;
        is_in_handler |= caller->is_interrupted;
    }
    if (is_false)
        fprintf(stderr, "a false stack at %#lx\n", stack->frames->gva - it->files->bias);
    counts->n_steps++;
    counts->n_false += is_false;
    counts->n_whole += is_whole && !is_false;
    counts->n_deep += found + it->knows_outermost >= depth && !is_false;
    counts->n_in_handler += is_in_handler;
    counts->n_on_other_stack += !!it->own_sp;
    counts->n_whole_on_other_stack += it->own_sp && is_whole && !is_false;
}

static void add_caller(struct stepper *it, uint64_t gva, uint64_t slot, bool is_interrupted)
{
    g_array_append_vals(it->callers, &(struct caller){gva, slot, is_interrupted}, 1);
}

static bool are_far_apart(uint64_t sp, uint64_t other_sp)
{
    return sp - other_sp + OTHER_STACK_BYTES > 2 * OTHER_STACK_BYTES;
}

static bool enters_scheduler(struct stepper *it, uint64_t ip)
{
    struct vt_unwind_place place = {0};

    return locate(it, NULL, ip, &place) && place.function &&
           (g_str_has_prefix(place.function, "runtime.mcall") ||
            g_str_has_prefix(place.function, "runtime.morestack"));
}

/* A call is known by its effect: it pushes an address just after its own, and goes elsewhere. */
static struct vt_registers step(struct stepper *it, const struct vt_registers *before)
{
    uint64_t ip = before->values[VT_RIP], sp = before->values[VT_RSP], top = 0;
    int stop = resume(it, PTRACE_SINGLESTEP, 0);

    if (stop != SIGTRAP)
        g_assert(resume(it, PTRACE_SINGLESTEP, stop) == SIGTRAP);

    struct vt_registers now = get_registers(it);

    /* Go's scheduler has a stack of its own, and comes back to the same frame. */
    while (are_far_apart(now.values[VT_RSP], sp) && enters_scheduler(it, ip)) {
        resume(it, PTRACE_SINGLESTEP, 0);
        now = get_registers(it);
    }

    uint64_t new_sp = now.values[VT_RSP];

    if (are_far_apart(new_sp, sp)) {
        it->own_sp = it->own_sp ? 0 : sp;
        it->n_own_callers = it->own_sp ? it->callers->len : 0;
    }
    peek(it, new_sp, &top, sizeof top);
    if (stop != SIGTRAP) {
        add_caller(it, ip, sp - 1, true);
        add_caller(it, top, new_sp, false);
    } else if (new_sp == sp - sizeof top && top - ip < 16 && top != now.values[VT_RIP]) {
        add_caller(it, top - 1, new_sp, false);
    }
    while (it->callers->len > it->n_own_callers &&
           g_array_index(it->callers, struct caller, it->callers->len - 1).slot < new_sp)
        g_array_set_size(it->callers, it->callers->len - 1);
    return now;
}

static bool is_at_breakpoint(const struct stepper *it, const struct vt_registers *registers)
{
    uint8_t byte = 0;

    peek(it, registers->values[VT_RIP], &byte, 1);
    return byte == 0xcc;
}

static uint64_t cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

struct stepper_counts stepper_run(const char *path, enum stepper_tables tables)
{
    g_autoptr(GArray) callers = g_array_new(false, false, sizeof(struct caller));
    g_autofree uint8_t *bytes = g_malloc(2 * (size_t)COPY_BYTES);
    g_autoptr(GHashTable) pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct stepper it = {.pages = pages, .callers = callers};
    g_autoptr(vt_unwinder) unwinder =
        vt_unwinder_new(&(struct vt_unwind_source){locate, read_code, &it, false});
    struct stepper_counts counts = {0};

    start(&it, path);
    read_maps(&it, tables);
    for (struct vt_registers now = get_registers(&it); !is_at_breakpoint(&it, &now);
         now = step(&it, &now)) {
        uint64_t low = now.values[VT_RSP] - RED_ZONE_BYTES;
        uint64_t own_low = it.own_sp - STALE_BYTES;
        struct vt_stack_range ranges[] = {
            {low, peek(&it, low, bytes, COPY_BYTES), bytes},
            {own_low, it.own_sp ? peek(&it, own_low, bytes + COPY_BYTES, COPY_BYTES) : 0,
             bytes + COPY_BYTES}};
        struct vt_unwound_stack stack;

        counts.unwind_ns -= cpu_ns();
        vt_unwinder_unwind(unwinder, &it, &now, &(struct vt_stack_copy){ranges, 2}, &stack);
        counts.unwind_ns += cpu_ns();
        compare(&it, &stack, &counts);
    }
    kill(it.pid, SIGKILL);
    waitpid(it.pid, NULL, 0);
    close(it.memory);
    for (unsigned i = 0; i < it.n_files; i++) {
        vt_module_free(it.files[i].module);
        g_clear_pointer(&it.files[i].eh_frame, vt_eh_frame_free);
    }
    return counts;
}
