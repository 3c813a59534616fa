#include "decoder/sideband/watched.h"

static const struct {
    const char *name;
    enum vt_watched_kind kind;
} names[] = {
    {"mem_write", VT_WATCHED_WRITE},
    /* It reads too, but the next one may be inlined. */
    {"ptrace_access_vm", VT_WATCHED_WRITE},
    {"generic_ptrace_pokedata", VT_WATCHED_WRITE},
    {"do_exit", VT_WATCHED_EXIT},
    {"begin_new_exec", VT_WATCHED_EXIT},
    {"flush_old_exec", VT_WATCHED_EXIT},
    {"schedule_tail", VT_WATCHED_START},
    {"setup_new_exec", VT_WATCHED_START},
    {"do_mprotect_pkey", VT_WATCHED_PROTECT},
    {"mprotect_fixup", VT_WATCHED_PROTECT},
    {"uprobe_notify_resume", VT_WATCHED_PROBE},
    /* Static keys, static calls, ftrace and kprobes all come through these. Those that only fill or
     * clear free room, such as text_poke_copy(), change no code that runs. */
    {"do_sync_core", VT_WATCHED_PATCH},
    {"text_poke_bp", VT_WATCHED_PATCH},
    {"text_poke_bp_batch", VT_WATCHED_PATCH},
    {"smp_text_poke_batch_finish", VT_WATCHED_PATCH},
    {"arch_arm_kprobe", VT_WATCHED_PATCH},
    {"arch_disarm_kprobe", VT_WATCHED_PATCH},
    {"ftrace_replace_code", VT_WATCHED_PATCH},
    {"free_module", VT_WATCHED_UNLOAD},
    {"text_poke_early", VT_WATCHED_REWRITE},
    {"__text_poke", VT_WATCHED_REWRITE},
    {"text_poke_bp_batch", VT_WATCHED_REWRITE},
    {"smp_text_poke_batch_finish", VT_WATCHED_REWRITE},
    {"apply_alternatives", VT_WATCHED_REWRITE},
    {"apply_paravirt", VT_WATCHED_REWRITE},
    {"apply_retpolines", VT_WATCHED_REWRITE},
    {"apply_returns", VT_WATCHED_REWRITE},
    {"static_key_enable", VT_WATCHED_ENABLE},
    {"static_key_enable_cpuslocked", VT_WATCHED_ENABLE},
    {"static_key_slow_inc", VT_WATCHED_ENABLE},
    {"static_key_slow_inc_cpuslocked", VT_WATCHED_ENABLE},
    {"arch_arm_kprobe", VT_WATCHED_ENABLE},
    {"static_key_disable", VT_WATCHED_DISABLE},
    {"static_key_disable_cpuslocked", VT_WATCHED_DISABLE},
    {"static_key_slow_dec", VT_WATCHED_DISABLE},
    {"static_key_slow_dec_cpuslocked", VT_WATCHED_DISABLE},
    {"__static_key_slow_dec_cpuslocked", VT_WATCHED_DISABLE},
    {"jump_label_update_timeout", VT_WATCHED_DISABLE},
    {"arch_disarm_kprobe", VT_WATCHED_DISABLE},
    {"__static_call_update", VT_WATCHED_REDIRECT},
    {"ftrace_modify_all_code", VT_WATCHED_REDIRECT},
    {"bpf_arch_text_poke", VT_WATCHED_REDIRECT},
    {"machine_kexec", VT_WATCHED_HAND_OVER},
    {"swsusp_arch_resume", VT_WATCHED_HAND_OVER},
};

/* The compiler names the parts and copies of a function NAME.cold, NAME.isra.0 and the like. A
 * kernel has 100,000 names, and nearly all differ in their first letter. */
static bool is_named(const char *name, const char *function)
{
    while (*function && *name == *function) {
        name++;
        function++;
    }
    return !*function && (!*name || *name == '.');
}

static void add(struct vt_watched *watched, const struct vt_symbol *symbol,
                enum vt_watched_kind kind)
{
    uint64_t first = symbol->address / VT_PAGE_BYTES;
    uint64_t count = (symbol->address % VT_PAGE_BYTES + symbol->size_bytes) / VT_PAGE_BYTES + 1;

    watched->functions[watched->count++] =
        (struct vt_watched_function){symbol->address, symbol->size_bytes, kind};
    for (uint64_t i = 0; i < MIN(count, VT_WATCHED_PAGE_CLASSES); i++)
        watched->pages[(first + i) % VT_WATCHED_PAGE_CLASSES] = true;
}

void vt_watched_init(struct vt_watched *watched, const struct vt_module *kernel)
{
    *watched = (struct vt_watched){0};
    for (unsigned i = 0; kernel && i < kernel->symbols->len; i++) {
        const struct vt_symbol *symbol = &g_array_index(kernel->symbols, struct vt_symbol, i);

        for (size_t j = 0; j < G_N_ELEMENTS(names) && watched->count < VT_MAX_WATCHED; j++)
            if (is_named(symbol->name, names[j].name))
                add(watched, symbol, names[j].kind);
    }
}
