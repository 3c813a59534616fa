#include "host/budget/ledger.h"

void vt_ledger_charge(struct vt_ledger *ledger, int64_t amount)
{
    ledger->seconds[ledger->newest] += amount;
    ledger->sum += amount;
}

void vt_ledger_age(struct vt_ledger *ledger, int64_t elapsed_ns)
{
    for (ledger->into_second_ns += elapsed_ns; ledger->into_second_ns >= VT_SECOND_NS;
         ledger->into_second_ns -= VT_SECOND_NS) {
        ledger->newest = (ledger->newest + 1) % (VT_MINUTE_S + 1);
        ledger->sum -= ledger->seconds[ledger->newest];
        ledger->seconds[ledger->newest] = 0;
    }
}
