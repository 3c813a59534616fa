#include "decoder/analysis/exits/sampled-sites.h"

static const struct vt_timed_stack *sample_at(const struct vt_vcpu_samples *vcpu, unsigned index)
{
    return &g_array_index(vcpu->stacks, struct vt_timed_stack, index);
}

struct vt_site vt_site_in_sample(const struct vt_samples *samples,
                                 const struct vt_stored_stack *stack, uint64_t gva)
{
    struct vt_site site = vt_site_at(samples->capture->image, stack->space, gva);
    struct vt_process process = vt_stored_stack_process(stack);

    site.process = g_intern_string(process.name);
    site.pid = process.pid;
    return site;
}

/* The first sample from that time on. */
static unsigned find_sample(const struct vt_vcpu_samples *vcpu, uint64_t tsc)
{
    unsigned low = 0;

    for (unsigned high = vcpu->stacks->len; low < high;) {
        unsigned middle = (low + high) / 2;

        if (sample_at(vcpu, middle)->tsc < tsc)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct vt_site vt_sampled_site_at(const struct vt_samples *samples,
                                  const struct vt_vcpu_samples *vcpu, uint64_t tsc, uint64_t ip)
{
    const struct vt_site unknown = {.pid = -1};
    unsigned next = find_sample(vcpu, tsc);

    if (!next || next == vcpu->stacks->len)
        return unknown;

    const struct vt_stored_stack *stack = sample_at(vcpu, next)->stack;

    if (stack->space != sample_at(vcpu, next - 1)->stack->space ||
        !vt_image_locate(samples->capture->image, stack->space, ip).symbol)
        return unknown;
    return vt_site_in_sample(samples, stack, ip);
}
