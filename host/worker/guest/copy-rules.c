#include "host/worker/guest/copy-rules.h"

#define INT3 0xcc

static bool has_mprotect(const struct vt_copy_rules *rules, uint64_t begin_tsc, uint64_t end_tsc)
{
    return vt_kernel_events_has_mprotect(rules->events, rules->root, begin_tsc, end_tsc);
}

static bool has_written(const struct vt_looks *looks)
{
    for (unsigned i = looks->first; i < looks->end; i++)
        if (looks->all[i].has_written)
            return true;
    return false;
}

static void add_cut(const struct vt_copy_rules *rules, GArray *cuts, uint64_t tsc)
{
    uint64_t last_tsc = cuts->len ? g_array_index(cuts, uint64_t, cuts->len - 1) : rules->begin_tsc;

    if (last_tsc < tsc && tsc < rules->end_tsc)
        g_array_append_val(cuts, tsc);
}

GArray *vt_copy_rules_cuts(const struct vt_copy_rules *rules, bool has_log, bool has_shared_code)
{
    const struct vt_looks *looks = &rules->looks;
    GArray *cuts = g_array_new(false, false, sizeof(uint64_t));

    if (!rules->margin_ticks || (has_log && !has_shared_code && !has_written(looks)))
        return cuts;
    for (unsigned i = looks->first; i < looks->end; i++) {
        const struct vt_look *look = &looks->all[i];
        bool is_first = i == looks->first, is_last = i + 1 == looks->end;
        uint64_t protected_tsc = vt_kernel_events_last_mprotect(
            rules->events, rules->root, is_first ? rules->begin_tsc : look[-1].begin_tsc,
            look->end_tsc);
        bool is_fresh = is_first || protected_tsc;

        if (protected_tsc)
            add_cut(rules, cuts, protected_tsc + rules->margin_ticks);
        if (is_last || look[1].has_lost || has_mprotect(rules, look->begin_tsc, look[1].end_tsc))
            add_cut(rules, cuts, look->begin_tsc - rules->margin_ticks);
        if (!is_last &&
            (has_shared_code ? is_fresh || look->has_new
                             : look->has_new_written || (is_fresh && look->has_written)))
            add_cut(rules, cuts, look->end_tsc);
    }
    /* Without a cut, a copy has to be right for longer, so any can be left out. */
    if (cuts->len > VT_MAX_CUTS)
        g_array_remove_range(cuts, VT_MAX_CUTS / 2, cuts->len - VT_MAX_CUTS);
    return cuts;
}

/* As when a JIT puts a function into free room. */
static bool has_only_grown(const uint8_t *before, const uint8_t *after)
{
    for (size_t i = 0; i < VT_PAGE_BYTES; i++)
        if (before[i] != after[i] && before[i] && before[i] != INT3)
            return false;
    return true;
}

/* Code that has been seen to be replaced may also have been replaced and put back between two looks
 * that agree. */
static bool was_never_replaced(const GArray *copies)
{
    const struct vt_copy *all = (const void *)copies->data;

    for (unsigned i = 0; i < copies->len; i++) {
        if (!all[i].bytes || all[i].is_written != all[0].is_written)
            return false;
        if (i && all[i].bytes != all[i - 1].bytes &&
            !(all[i].is_written && has_only_grown(all[i - 1].bytes, all[i].bytes)))
            return false;
    }
    return copies->len;
}

bool vt_copy_rules_saw_rewrite(const struct vt_copy_rules *rules, uint64_t gva)
{
    g_autoptr(GArray) copies = vt_looks_copies(&rules->looks, gva);
    const uint8_t *clean = NULL;

    for (unsigned i = 0; i < copies->len; i++) {
        const struct vt_copy *copy = &g_array_index(copies, struct vt_copy, i);

        if (copy->is_written || !copy->bytes)
            continue;
        if (clean && clean != copy->bytes)
            return true;
        clean = copy->bytes;
    }
    return false;
}

/* The copy's first look after the space; NULL if it has none. */
static const struct vt_look *look_after(const struct vt_copy_rules *rules,
                                        const struct vt_copy *copy)
{
    for (unsigned i = copy->first_look; i <= copy->last_look; i++)
        if (rules->looks.all[i].begin_tsc - rules->margin_ticks >= rules->end_tsc)
            return &rules->looks.all[i];
    return NULL;
}

/* Its last before the space. */
static const struct vt_look *look_before(const struct vt_copy_rules *rules,
                                         const struct vt_copy *copy)
{
    const struct vt_look *found = NULL;

    for (unsigned i = copy->first_look;
         i <= copy->last_look && rules->looks.all[i].end_tsc <= rules->begin_tsc; i++)
        found = &rules->looks.all[i];
    return found;
}

static bool kept_protections(const struct vt_copy_rules *rules, uint64_t begin_tsc,
                             uint64_t end_tsc)
{
    return vt_kernel_events_cover(rules->events, begin_tsc, end_tsc) &&
           !has_mprotect(rules, begin_tsc, end_tsc);
}

/* A page that has been written stays dirty, so one that is clean at a look has had the file's bytes
 * until then. But a loader may have put another file there, and ends that with an mprotect(). */
static bool was_clean(const struct vt_copy_rules *rules, const struct vt_copy *copy)
{
    const struct vt_look *after = look_after(rules, copy);

    return after && kept_protections(rules, rules->begin_tsc, after->end_tsc);
}

/* Nothing but a plain store may have had the chance to change it and change it back. */
static bool was_steady(const struct vt_copy_rules *rules, const struct vt_copy *copy,
                       enum vt_copy_kind kind)
{
    const struct vt_look *before = look_before(rules, copy), *after = look_after(rules, copy);

    return before && after &&
           !vt_kernel_events_has_write(rules->events, before->begin_tsc, after->end_tsc) &&
           (kind == VT_COPY_ANONYMOUS || copy->is_writable ||
            kept_protections(rules, before->begin_tsc, after->end_tsc));
}

const uint8_t *vt_copy_rules_page(const struct vt_copy_rules *rules, uint64_t gva,
                                  enum vt_copy_kind kind)
{
    g_autoptr(GArray) copies = vt_looks_copies(&rules->looks, gva);

    if (!was_never_replaced(copies))
        return NULL;

    const struct vt_copy *all = (const void *)copies->data, *last = &all[copies->len - 1];
    bool seems_of_file = kind == VT_COPY_UNKNOWN && !last->is_written;

    if (kind == VT_COPY_OF_FILE)
        return last->is_written ? NULL : last->bytes;
    for (const struct vt_copy *copy = all; rules->margin_ticks && copy <= last; copy++)
        if (seems_of_file ? was_clean(rules, copy) : was_steady(rules, copy, kind))
            return copy->bytes;
    return NULL;
}

const uint8_t *vt_copy_rules_header(const struct vt_copy_rules *rules, uint64_t gva,
                                    const uint8_t *bytes, uint64_t *header_gva)
{
    g_autoptr(GArray) copies = vt_looks_copies(&rules->looks, gva);
    const struct vt_copy *all = (const void *)copies->data;

    if (!was_never_replaced(copies) || memcmp(all->bytes, bytes, VT_PAGE_BYTES) != 0)
        return NULL;

    const struct vt_copy *last = &all[copies->len - 1];

    /* Until a header is in memory, a look finds that of the file before, or none. */
    for (const struct vt_copy *copy = all; copy < last; copy++)
        if (copy->header_gva >= last->header_gva &&
            (copy->header != last->header || copy->header_gva != last->header_gva))
            return NULL;
    *header_gva = last->header_gva;
    return last->header;
}
