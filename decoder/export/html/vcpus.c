#include "decoder/export/html/vcpus.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/export/html/names.h"
#include "decoder/export/html/strip.h"
#include "decoder/export/timeline-vcpus.h"
#include "decoder/why/disclose.h"

/* Of all vCPUs together. */
#define MAX_GRAINS (1 << 17)

/* Later states go without their details. */
#define MAX_STATES 1000

struct vcpu_row {
    unsigned vcpu;
    struct vt_html_strip uses, gaps;
};

struct vt_html_vcpus {
    const struct vt_export *export;
    uint64_t window_ns;
    unsigned n_rows, at;
    struct vcpu_row *rows;
    json_object *states;
    GHashTable *numbers; /* of the states, plus 1 */
};

static uint64_t grain_ns_for(const struct vt_html_vcpus *vcpus, uint64_t max_grains)
{
    return vcpus->window_ns / CLAMP(max_grains / MAX(vcpus->n_rows, 1), 1, MAX_GRAINS) + 1;
}

static uint32_t state_of(struct vt_html_vcpus *vcpus, const char *kind, const char *detail)
{
    g_autofree char *key = g_strconcat(kind, " ", detail, NULL);
    size_t number = GPOINTER_TO_SIZE(g_hash_table_lookup(vcpus->numbers, key));
    size_t count = json_object_array_length(vcpus->states);

    if (number)
        return number - 1;
    if (detail && count >= MAX_STATES)
        return state_of(vcpus, kind, NULL);

    json_object *state = json_object_new_array();

    json_object_array_add(state, vt_html_text(kind));
    json_object_array_add(state, vt_html_text(detail));
    json_object_array_add(vcpus->states, state);
    g_hash_table_insert(vcpus->numbers, g_steal_pointer(&key), GSIZE_TO_POINTER(count + 1));
    return count;
}

static void add_span(void *context, const struct vt_vcpu_span *span)
{
    struct vt_html_vcpus *vcpus = context;
    const struct vt_capture_info *info = &vcpus->export->capture->info;
    g_autofree char *holder =
        span->holder ? vt_why_describe(span->holder, vcpus->export->for_tenant) : NULL;
    bool has_reason =
        span->reason >= 0 && (span->use == VT_USE_HYPERVISOR || span->use == VT_USE_BLOCKED);
    const char *detail = has_reason ? vt_exit_reason_name(info->isa, span->reason) : holder;

    while (vcpus->rows[vcpus->at].vcpu != span->vcpu)
        vcpus->at++;
    vt_html_strip_extend(&vcpus->rows[vcpus->at].uses,
                         state_of(vcpus, vt_use_names[span->use], detail),
                         vt_capture_time_ns(info, span->end_tsc));
}

/* Even a gap of no known length has a place. */
static void add_gaps(struct vt_html_vcpus *vcpus, struct vcpu_row *row, struct vt_gap_range gaps)
{
    const struct vt_capture_info *info = &vcpus->export->capture->info;

    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++) {
        uint64_t begin_ns = vt_capture_time_ns(info, gap->begin_tsc);

        vt_html_strip_extend(&row->gaps, state_of(vcpus, "traced", NULL), begin_ns);
        vt_html_strip_extend(&row->gaps, state_of(vcpus, "gap", gap->cause),
                             MAX(vt_capture_time_ns(info, gap->end_tsc), begin_ns + 1));
    }
}

struct vt_html_vcpus *vt_html_vcpus_read(const struct vt_export *export, const GArray *gaps,
                                         GError **error)
{
    const GArray *selected = export->selection->vcpus;
    struct vt_interval window = vt_timeline_window(export);
    uint64_t begin_ns = vt_capture_time_ns(&export->capture->info, window.begin_tsc);
    g_autoptr(GArray) sorted = vt_gaps_sort_by_vcpu(gaps);
    g_autoptr(vt_html_vcpus) vcpus = g_new(struct vt_html_vcpus, 1);

    *vcpus = (struct vt_html_vcpus){
        .export = export,
        .window_ns = vt_capture_time_ns(&export->capture->info, window.end_tsc) - begin_ns,
        .n_rows = selected->len,
        .rows = g_new(struct vcpu_row, selected->len),
        .states = json_object_new_array(),
        .numbers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    for (unsigned i = 0; i < selected->len; i++) {
        struct vcpu_row *row = &vcpus->rows[i];

        row->vcpu = g_array_index(selected, unsigned, i);
        vt_html_strip_init(&row->uses, begin_ns, grain_ns_for(vcpus, MAX_GRAINS));
        vt_html_strip_init(&row->gaps, begin_ns, grain_ns_for(vcpus, MAX_GRAINS));
        add_gaps(vcpus, row, vt_gaps_of_vcpu(sorted, row->vcpu));
    }
    return vt_timeline_vcpus_read(export, add_span, vcpus, error) ? g_steal_pointer(&vcpus) : NULL;
}

void vt_html_vcpus_free(struct vt_html_vcpus *vcpus)
{
    for (unsigned i = 0; i < vcpus->n_rows; i++) {
        vt_html_strip_finish(&vcpus->rows[i].uses);
        vt_html_strip_finish(&vcpus->rows[i].gaps);
    }
    g_hash_table_unref(vcpus->numbers);
    json_object_put(vcpus->states);
    g_free(vcpus->rows);
    g_free(vcpus);
}

json_object *vt_html_add_vcpus(json_object *data, const struct vt_html_vcpus *vcpus,
                               uint64_t max_grains)
{
    uint64_t grain_ns = grain_ns_for(vcpus, MIN(max_grains, MAX_GRAINS));
    json_object *list = vt_html_list(data, "vcpus");

    json_object_object_add(data, "states", json_object_get(vcpus->states));
    json_object_object_add(data, "grain_ns", json_object_new_uint64(grain_ns));
    for (unsigned i = 0; i < vcpus->n_rows; i++) {
        const struct vcpu_row *row = &vcpus->rows[i];
        json_object *item = json_object_new_object();

        json_object_object_add(item, "vcpu", json_object_new_uint64(row->vcpu));
        json_object_object_add(item, "uses", vt_html_strip_pack(&row->uses, grain_ns));
        json_object_object_add(item, "gaps", vt_html_strip_pack(&row->gaps, grain_ns));
        json_object_array_add(list, item);
    }
    return list;
}
