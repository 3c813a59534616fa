/* Finds what belongs to one vCPU without a look at all the others'. */

#include "decoder/capture/capture.h"

/* Each element begins with its vCPU. */
static unsigned count_below(const GArray *array, uint64_t vcpu)
{
    size_t element_bytes = g_array_get_element_size((GArray *)array);
    unsigned low = 0, high = array->len;

    while (low < high) {
        unsigned middle = low + (high - low) / 2;

        if (G_STRUCT_MEMBER(unsigned, array->data, middle *element_bytes) < vcpu)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

unsigned vt_vcpus_count_below(const GArray *vcpus, unsigned vcpu)
{
    return count_below(vcpus, vcpu);
}

static int compare_gaps(const void *left, const void *right)
{
    const struct vt_gap *a = left, *b = right;

    if (a->vcpu != b->vcpu)
        return a->vcpu < b->vcpu ? -1 : 1;
    return a->begin_tsc < b->begin_tsc ? -1 : a->begin_tsc > b->begin_tsc;
}

GArray *vt_gaps_sort_by_vcpu(const GArray *gaps)
{
    GArray *sorted = g_array_sized_new(false, false, sizeof(struct vt_gap), gaps->len + 1);

    g_array_sort(g_array_append_vals(sorted, gaps->data, gaps->len), compare_gaps);
    return sorted;
}

struct vt_gap_range vt_gaps_of_vcpu(const GArray *sorted, unsigned vcpu)
{
    G_STATIC_ASSERT(offsetof(struct vt_gap, vcpu) == 0);
    const struct vt_gap *all = (const void *)sorted->data;

    return (struct vt_gap_range){all + count_below(sorted, vcpu),
                                 all + count_below(sorted, vcpu + UINT64_C(1))};
}
