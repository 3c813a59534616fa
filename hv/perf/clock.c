#include "hv/perf/clock.h"

#include "hv/perf/ring.h"

#include <errno.h>
#include <time.h>
#include <x86intrin.h>

#define NS_PER_S 1000000000
#define CALIBRATION_US 50000
#define CALIBRATED_SHIFT 30

/* The best of these counts, since any one may be interrupted. */
#define TRIES 8

uint64_t vt_clock_now_tsc(void)
{
    _mm_lfence();

    uint64_t tsc = __rdtsc();

    _mm_lfence();
    return tsc;
}

static int64_t read_ns(clockid_t id)
{
    struct timespec now;

    clock_gettime(id, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static struct vt_clock_anchor pair_with(clockid_t id)
{
    struct vt_clock_anchor best = {0};
    uint64_t shortest = UINT64_MAX;

    for (int i = 0; i < TRIES; i++) {
        uint64_t before = vt_clock_now_tsc();
        int64_t now_ns = read_ns(id);
        uint64_t took = vt_clock_now_tsc() - before;

        if (took < shortest) {
            shortest = took;
            best = (struct vt_clock_anchor){before + took / 2, now_ns};
        }
    }
    return best;
}

struct vt_clock_anchor vt_clock_anchor_now(void)
{
    return pair_with(CLOCK_REALTIME);
}

struct vt_clock_anchor vt_clock_monotonic_anchor_now(void)
{
    return pair_with(CLOCK_MONOTONIC);
}

struct vt_clock_slew vt_clock_slew_now(void)
{
    struct vt_clock_slew best = {.doubt_ns = INT64_MAX};

    for (int i = 0; i < TRIES; i++) {
        int64_t raw_ns = read_ns(CLOCK_MONOTONIC_RAW), slewed_ns = read_ns(CLOCK_MONOTONIC);
        int64_t took_ns = read_ns(CLOCK_MONOTONIC_RAW) - raw_ns;

        if (took_ns < best.doubt_ns)
            best = (struct vt_clock_slew){raw_ns, slewed_ns - raw_ns, took_ns};
    }
    return best;
}

uint64_t vt_clock_second_since(const struct vt_clock_slew *then)
{
    struct vt_clock_slew now = vt_clock_slew_now();
    int64_t raw_ns = now.raw_ns - then->raw_ns, gained_ns = now.ahead_ns - then->ahead_ns;

    if (ABS(gained_ns) <= then->doubt_ns + now.doubt_ns + 1)
        return 0;
    return (__int128)raw_ns * NS_PER_S / (raw_ns + gained_ns);
}

static uint64_t scale(const struct vt_clock *clock, uint64_t tsc)
{
    return (unsigned __int128)tsc * clock->time_mult >> clock->time_shift;
}

static void calibrate(struct vt_clock *clock)
{
    struct vt_clock_anchor first = pair_with(CLOCK_MONOTONIC_RAW);

    g_usleep(CALIBRATION_US);

    struct vt_clock_anchor last = pair_with(CLOCK_MONOTONIC_RAW);

    clock->calibrated = true;
    clock->time_shift = CALIBRATED_SHIFT;
    clock->time_mult =
        ((unsigned __int128)(last.realtime_ns - first.realtime_ns) << CALIBRATED_SHIFT) /
        (last.tsc - first.tsc);
    clock->time_zero = last.realtime_ns - scale(clock, last.tsc);
}

static bool read_page(const volatile struct perf_event_mmap_page *page, struct vt_clock *clock)
{
    uint32_t sequence;
    bool valid;

    do {
        sequence = page->lock;
        valid = page->cap_user_time_zero;
        clock->time_zero = page->time_zero;
        clock->time_mult = page->time_mult;
        clock->time_shift = page->time_shift;
    } while (page->lock != sequence || sequence & 1);
    return valid;
}

bool vt_clock_init(struct vt_clock *clock, GError **error)
{
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1};
    __attribute__((cleanup(vt_ring_close))) struct vt_ring ring = {vt_perf_open(&attr, 0, -1), 0,
                                                                   0};

    *clock = (struct vt_clock){0};
    if (ring.fd < 0)
        return vt_perf_fail_open(error, "perf events", errno);
    if (!vt_ring_map(&ring, 0, error))
        return false;
    if (!read_page(ring.page, clock))
        calibrate(clock);
    clock->tsc_hz = ((unsigned __int128)NS_PER_S << clock->time_shift) / clock->time_mult;
    return true;
}

uint64_t vt_clock_tsc_from_perf(const struct vt_clock *clock, uint64_t perf_ns)
{
    return ((unsigned __int128)(perf_ns - clock->time_zero) << clock->time_shift) /
           clock->time_mult;
}
