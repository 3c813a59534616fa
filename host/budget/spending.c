#include "host/budget/spending.h"

#include "host/values.h"

#include <math.h>

#define STEADY_DRIFT 0.05
#define SHIFTING_DRIFT 0.2
#define MIN_INTEREST 0.5
#define MAX_INTEREST 2

/* An investigation comes in a burst, so its CPU time can be this far ahead of the limit. */
#define REQUEST_CREDIT_NS (60 * VT_MINUTE_NS)

/* Of `overhead`, for the tracing of triggers that cannot have all the time. The rest is for
 * requests. */
#define TRIGGERS_PART 0.5

/* A VM's switches vary, and the limit that is suggested for its watch should last. */
#define RATE_MARGIN 1.2

/* A short round is mostly code and names, which do not grow with the trace. */
#define MAX_STORED_PER_RAW 4

/* The first ticks find the caches cold. */
#define MIN_TICKS 32

void vt_spending_see_ticks(struct vt_spending *spending, const struct vt_tick_usage *ticks)
{
    if (ticks->n_ticks >= MIN_TICKS)
        spending->tick_ns = (double)ticks->all_ns / ticks->n_ticks;
}

int64_t vt_request_cost_ns(double rate, uint64_t window_ns)
{
    return llround(rate * MIN(window_ns, (uint64_t)VT_MINUTE_NS));
}

/* Down to two digits, so that the figure fits as it is printed. */
static uint64_t round_down(double ns)
{
    double unit = pow(10, floor(log10(ns)) - 1);

    return floor(ns / unit) * unit;
}

bool vt_spending_admit(const struct vt_spending *spending, double overhead, double rate,
                       uint64_t window_ns, const char *whom, GError **error)
{
    int64_t cost_ns = vt_request_cost_ns(rate, window_ns);
    int64_t used_ns = spending->tracing.sum + spending->reserved_ns;
    int64_t room_ns = MAX(llround(overhead * VT_MINUTE_NS) - used_ns, 0);

    double excess_ns = spending->request_debt_ns - overhead * REQUEST_CREDIT_NS;

    if (cost_ns && excess_ns > 0)
        return vt_fail(error, VT_EXIT_REFUSED,
                       "earlier requests have taken more CPU time than the 'overhead' of %s allows "
                       "in an hour.\n"
                       "Wait up to %s, have 'overhead' raised, or lift it with --over-budget.",
                       whom, vt_format_duration(2 * excess_ns / overhead).text);
    if (cost_ns <= room_ns)
        return true;

    g_autofree char *shorter =
        room_ns / rate < 1e6 ? g_strdup("Wait a minute")
                             : g_strdup_printf("Use --for %s or less",
                                               vt_format_duration(round_down(room_ns / rate)).text);

    return vt_fail(error, VT_EXIT_REFUSED,
                   "it would slow %s by %.2g%% over a minute, and its 'overhead' of %g%% leaves "
                   "%.2g%%.\n%s, have 'overhead' raised to %g%%, or lift it with --over-budget.",
                   whom, 100.0 * cost_ns / VT_MINUTE_NS, 100 * overhead,
                   100.0 * room_ns / VT_MINUTE_NS, shorter,
                   ceil(1000.0 * (used_ns + cost_ns) / VT_MINUTE_NS) / 10);
}

bool vt_spending_admit_watch(double overhead, double rate, uint64_t window_ns, GError **error)
{
    double needed = MIN(rate, window_ns ? rate * window_ns / VT_MINUTE_NS / TRIGGERS_PART : rate);

    return needed <= overhead ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "%s would slow the VM by %.2g%%, and its 'overhead' is %g%%.\n"
                   "Have root set 'overhead = %g%%' in its [vm] section, or use %s.",
                   window_ns ? "one window in a minute, with as much left for requests,"
                             : "a ring traces all the time, which",
                   100 * needed, 100 * overhead, ceil(1000 * needed * RATE_MARGIN) / 10,
                   window_ns ? "a shorter --window" : "--scope host, which needs no PT");
}

double vt_spending_watch_share(double overhead, double rate, bool has_windows)
{
    return rate <= overhead ? 1 : has_windows ? TRIGGERS_PART * overhead / rate : 0;
}

bool vt_spending_has_room_for_trigger(const struct vt_spending *spending, double overhead,
                                      double rate, uint64_t window_ns)
{
    int64_t cost_ns = vt_request_cost_ns(rate, window_ns) + spending->reserved_ns;
    double limit_ns = overhead * VT_MINUTE_NS;

    return spending->spent.sum + spending->debt_ns + spending->request_debt_ns + cost_ns <=
               limit_ns &&
           (rate <= overhead || spending->tracing.sum + cost_ns <= TRIGGERS_PART * limit_ns);
}

bool vt_spending_is_overdrawn(const struct vt_spending *spending, double overhead)
{
    return spending->debt_ns > overhead * REQUEST_CREDIT_NS;
}

/* A request takes the place of its VM's watch, so where all the time is covered the two together
 * cannot pass the limit. */
void vt_spending_charge_watch(struct vt_spending *spending, double overhead, double rate,
                              int64_t traced_ns, int64_t cpu_ns)
{
    vt_sliding_sum_charge(&spending->spent, llround(rate * traced_ns));
    if (rate > overhead)
        vt_sliding_sum_charge(&spending->tracing, llround(rate * traced_ns));
    spending->debt_ns += cpu_ns;
}

void vt_spending_charge_tracing(struct vt_spending *spending, int64_t cost_ns)
{
    vt_sliding_sum_charge(&spending->spent, cost_ns);
    vt_sliding_sum_charge(&spending->tracing, cost_ns);
}

static double next_interest(double interest, double drift)
{
    return drift > SHIFTING_DRIFT ? MAX_INTEREST
           : drift < STEADY_DRIFT ? MAX(MIN(interest, 1) * 0.8, MIN_INTEREST)
                                  : sqrt(interest);
}

/* Part of a round's CPU time does not depend on its windows. Taking all of it as if it did makes
 * the next round's too long or too short, by less each time. */
void vt_spending_settle(struct vt_spending *spending, struct vt_host_spending *host,
                        const struct vt_outcome *outcome)
{
    spending->debt_ns += MAX(outcome->cpu_ns - spending->planned_cpu_ns, 0);
    host->debt_bytes += MAX((int64_t)outcome->stored_bytes - spending->planned_bytes, 0);
    spending->planned_cpu_ns = spending->planned_bytes = 0;
    if (!outcome->stored_bytes || !outcome->traced_ns)
        return;
    spending->cpu_per_traced = (double)outcome->cpu_ns / outcome->traced_ns;
    spending->stored_per_raw =
        MIN((double)outcome->stored_bytes / MAX(outcome->raw_bytes, 1), MAX_STORED_PER_RAW);
    if (outcome->drift >= 0)
        spending->interest = next_interest(spending->interest ?: 1, outcome->drift);
}

struct vt_balance vt_spending_balance(const struct vt_spending *spending)
{
    return (struct vt_balance){spending->spent.sum + spending->reserved_ns,
                               spending->tracing.sum + spending->reserved_ns, spending->debt_ns,
                               spending->request_debt_ns};
}

void vt_spending_restore(struct vt_spending *spending, const struct vt_balance *balance)
{
    *spending = (struct vt_spending){.debt_ns = MAX(balance->debt_ns, 0),
                                     .request_debt_ns = MAX(balance->request_debt_ns, 0)};
    vt_sliding_sum_charge(&spending->spent, MAX(balance->spent_ns, 0));
    vt_sliding_sum_charge(&spending->tracing, MAX(balance->tracing_ns, 0));
}
