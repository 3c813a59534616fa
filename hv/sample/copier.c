#include "hv/sample/copier.h"

#include "hv/files.h"
#include "hv/library.h"
#include "hv/sample/program.h"
#include "hv/vm/ram.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <unistd.h>

#define LIBBPF_FUNCTIONS(each)              \
    each(bpf_link_create);                  \
    each(bpf_map__fd);                      \
    each(bpf_map__set_max_entries);         \
    each(bpf_map_lookup_elem);              \
    each(bpf_map_update_elem);              \
    each(bpf_object__close);                \
    each(bpf_object__find_map_by_name);     \
    each(bpf_object__find_program_by_name); \
    each(bpf_object__load);                 \
    each(bpf_object__open_mem);             \
    each(bpf_program__fd);                  \
    each(bpf_program__set_autoload);        \
    each(libbpf_set_print);                 \
    each(ring_buffer__consume);             \
    each(ring_buffer__free);                \
    each(ring_buffer__new)

static struct {
    LIBBPF_FUNCTIONS(VT_LIBRARY_MEMBER);
} libbpf;

VT_LIBRARY_LOADER(load_libbpf, libbpf, "libbpf.so.1", LIBBPF_FUNCTIONS)

/* What differs between the two makers' KVM. */
struct vendor {
    const char *module, *program, *other_program, *oldest_linux;
};

static const struct vendor amd = {"kvm_amd", "sample_svm", "sample_vmx", "5.17"};
static const struct vendor intel = {"kvm_intel", "sample_vmx", "sample_svm", "6.3"};

struct vt_copier {
    const struct vendor *vendor;
    struct bpf_object *object;
    struct ring_buffer *ring;
    GArray *links;                /* descriptors */
    struct vt_program_slot *slot; /* a copy of one */
    struct vt_program_settings settings;
    uint64_t drain_began_ns;
    vt_copier_fn *fn;
    void *context;
};

static bool has_file(const char *path)
{
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* Only a module that was loaded has the file `initstate`. */
static bool has_btf(const char *module)
{
    g_autofree char *state = g_strdup_printf("/sys/module/%s/initstate", module);
    g_autofree char *btf = g_strdup_printf("/sys/kernel/btf/%s", module);

    return has_file("/sys/kernel/btf/vmlinux") && (!has_file(state) || has_file(btf));
}

static bool check_host(const struct vendor *vendor, GError **error)
{
    g_autofree char *npt = vt_read_text("/sys/module/kvm_amd/parameters/npt");

    if (vendor == &amd && npt && strpbrk(npt, "N0"))
        return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                          "nested paging is off, so a vCPU has KVM's shadow page tables.\n"
                          "Stop the VMs and reload kvm_amd with npt=1.");
    if (!has_btf(vendor->module))
        return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                          "the host's kernel has no BTF for %s.\n"
                          "Use a kernel with CONFIG_DEBUG_INFO_BTF_MODULES.",
                          vendor->module);
    return !load_libbpf() || vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                                        "libbpf cannot be loaded: %s.\nInstall it.", load_libbpf());
}

static bool fail_program(const struct vt_copier *copier, GError **error, int errnum)
{
    g_autofree char *newer =
        g_strdup_printf("It needs Linux %s or later. G_MESSAGES_DEBUG=libbpf shows why.",
                        copier->vendor->oldest_linux);

    return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                      "the kernel would not take the BPF program: %s.\n%s", g_strerror(errnum),
                      errnum == EPERM ? "It needs CAP_SYS_ADMIN and the system call bpf." : newer);
}

G_GNUC_PRINTF(2, 0)
static int print(enum libbpf_print_level level, const char *format, va_list args)
{
    if (level == LIBBPF_WARN)
        g_logv("libbpf", G_LOG_LEVEL_DEBUG, format, args);
    return 0;
}

static struct bpf_map *map_of(const struct vt_copier *copier, const char *name)
{
    return libbpf.bpf_object__find_map_by_name(copier->object, name);
}

static struct bpf_program *program_of(const struct vt_copier *copier, const char *name)
{
    return libbpf.bpf_object__find_program_by_name(copier->object, name);
}

static int fd_of(const struct vt_copier *copier, const char *name)
{
    return libbpf.bpf_map__fd(map_of(copier, name));
}

static int write_settings(const struct vt_copier *copier)
{
    return libbpf.bpf_map_update_elem(fd_of(copier, "settings"), &(uint32_t){0}, &copier->settings,
                                      BPF_ANY);
}

/* The ring's own pages are read-only. */
static int pass_sample(void *context, void *bytes, size_t size_bytes)
{
    struct vt_copier *copier = context;

    memcpy(copier->slot, bytes, size_bytes);

    /* libbpf would go on for as long as the vCPUs keep ahead of it. */
    bool is_last = copier->slot->sample.tsc > copier->drain_began_ns;

    copier->fn(copier->context, &copier->slot->sample);
    return is_last ? -EAGAIN : 0;
}

/* Sets errno. */
static bool load(struct vt_copier *copier, const struct vt_copier_options *options)
{
    copier->settings.wants_kernel = options->wants_kernel;
    copier->settings.wants_user = options->wants_user;
    copier->settings.kernel_root = options->kernel_root;
    libbpf.libbpf_set_print(print);
    copier->object = libbpf.bpf_object__open_mem(vt_copier_program, vt_copier_program_bytes, NULL);
    if (!copier->object ||
        libbpf.bpf_program__set_autoload(program_of(copier, copier->vendor->other_program),
                                         false) ||
        libbpf.bpf_map__set_max_entries(map_of(copier, "slots"), options->n_slots) ||
        libbpf.bpf_map__set_max_entries(map_of(copier, "samples"), options->buffer_bytes) ||
        libbpf.bpf_object__load(copier->object) || write_settings(copier))
        return false;
    copier->ring = libbpf.ring_buffer__new(fd_of(copier, "samples"), pass_sample, copier, NULL);
    return copier->ring;
}

struct vt_copier *vt_copier_open(const struct vt_copier_options *options, GError **error)
{
    const struct vendor *vendor = options->is_vmx ? &intel : &amd;

    if (!check_host(vendor, error))
        return NULL;

    g_autoptr(vt_copier) copier = g_new(struct vt_copier, 1);

    *copier = (struct vt_copier){.vendor = vendor,
                                 .links = g_array_new(false, false, sizeof(int)),
                                 .slot = g_new0(struct vt_program_slot, 1),
                                 .fn = options->fn,
                                 .context = options->context};
    if (!load(copier, options)) {
        fail_program(copier, error, errno);
        return NULL;
    }
    return g_steal_pointer(&copier);
}

void vt_copier_close(struct vt_copier *copier)
{
    for (unsigned i = 0; i < copier->links->len; i++)
        close(g_array_index(copier->links, int, i));
    libbpf.ring_buffer__free(copier->ring);
    libbpf.bpf_object__close(copier->object);
    g_array_unref(copier->links);
    g_free(copier->slot);
    g_free(copier);
}

bool vt_copier_attach(struct vt_copier *copier, unsigned slot, int timer_fd, GError **error)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = slot);
    int program = libbpf.bpf_program__fd(program_of(copier, copier->vendor->program));
    int link = libbpf.bpf_link_create(program, timer_fd, BPF_PERF_EVENT, &options);

    if (link < 0)
        return fail_program(copier, error, errno);
    g_array_append_val(copier->links, link);
    return true;
}

/* The program may be reading them, so a region keeps its index and changes only its `hva`. */
void vt_copier_set_regions(struct vt_copier *copier, const GArray *regions)
{
    struct vt_program_settings before = copier->settings;

    for (unsigned i = 0; i < MIN(regions->len, VT_PROGRAM_MAX_REGIONS); i++) {
        const struct vt_ram_region *it = &g_array_index(regions, struct vt_ram_region, i);

        copier->settings.regions[i] = (struct vt_program_region){it->gpa, it->size_bytes, it->hva};
    }
    if (memcmp(before.regions, copier->settings.regions, sizeof before.regions) != 0)
        write_settings(copier);
}

void vt_copier_drain(struct vt_copier *copier)
{
    copier->drain_began_ns = (g_get_monotonic_time() + 1) * 1000;
    libbpf.ring_buffer__consume(copier->ring);
}

uint32_t vt_copier_count_lost(const struct vt_copier *copier, unsigned slot)
{
    libbpf.bpf_map_lookup_elem(fd_of(copier, "slots"), &slot, copier->slot);
    return copier->slot->sample.n_lost;
}
