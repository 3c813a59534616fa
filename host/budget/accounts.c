#include "host/budget/accounts.h"

#include "host/method/method.h"

struct vt_cost_hold {
    struct vt_accounts *all;
    GPtrArray *accounts; /* the traced VM's first */
    double rate;
    int64_t cost_ns;
};

static void account_free(void *pointer)
{
    struct vt_account *account = pointer;

    g_free(account->tenant.facts.vcpus);
    g_free(account->key);
    g_free(account->subject);
    g_free(account->address);
    g_free(account->vcpus);
    g_free(account->loads);
    g_free(account->trouble);
    g_free(account);
}

void vt_accounts_init(struct vt_accounts *accounts, struct vt_config *const *config)
{
    *accounts = (struct vt_accounts){
        .config = config,
        .by_key = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, account_free)};
}

void vt_accounts_finish(struct vt_accounts *accounts)
{
    g_hash_table_unref(accounts->by_key);
}

void vt_accounts_save(struct vt_accounts *accounts)
{
    if (accounts->save)
        accounts->save(accounts);
}

struct vt_account *vt_accounts_find(const struct vt_accounts *accounts,
                                    const struct vt_subject *subject)
{
    return g_hash_table_lookup(accounts->by_key, vt_subject_key(subject));
}

struct vt_account *vt_accounts_get(struct vt_accounts *accounts, const struct vt_subject *subject)
{
    struct vt_account *account = vt_accounts_find(accounts, subject);

    if (!account) {
        account = g_new0(struct vt_account, 1);
        account->key = g_strdup(vt_subject_key(subject));
        account->tenant.facts.overhead = vt_policy_overhead(*accounts->config, subject);
        g_hash_table_insert(accounts->by_key, account->key, account);
    }
    accounts->is_active = true;
    return account;
}

const struct vt_spending *vt_accounts_spending(const struct vt_accounts *accounts,
                                               const struct vt_subject *subject)
{
    static const struct vt_spending unused;
    const struct vt_account *account = vt_accounts_find(accounts, subject);

    return account ? &account->tenant.spending : &unused;
}

double vt_accounts_rate(const struct vt_accounts *accounts, const struct vt_subject *subject,
                        const struct vt_request *request, enum vt_mode mode, double switches_per_s)
{
    const struct vt_method *method = vt_method_of(request);
    struct vt_model model = vt_policy_limits(*accounts->config).model;
    unsigned rate_hz = method->takes_samples ? vt_request_rate_hz(request) : 0;

    return method->overhead(&model, mode, switches_per_s) +
           vt_spending_tick_rate(vt_accounts_spending(accounts, subject), rate_hz);
}

double vt_accounts_spare(const struct vt_accounts *accounts, const struct vt_subject *subject)
{
    const struct vt_spending *spending = vt_accounts_spending(accounts, subject);
    double used =
        (double)(vt_spending_balance(spending).spent_ns + spending->reserved_ns) / VT_MINUTE_NS;

    return MAX(1 - used / vt_policy_overhead(*accounts->config, subject), 0);
}

bool vt_account_is_settled(const struct vt_account *account)
{
    const struct vt_spending *spending = &account->tenant.spending;

    return !account->round && !account->n_holds && !spending->spent.sum && !spending->debt_ns &&
           !spending->request_debt_ns;
}

bool vt_accounts_admit(const struct vt_accounts *accounts, const GPtrArray *slowed, double rate,
                       uint64_t window_ns, GError **error)
{
    for (unsigned i = 0; i < slowed->len; i++)
        if (!vt_spending_admit(vt_accounts_spending(accounts, slowed->pdata[i]),
                               vt_policy_overhead(*accounts->config, slowed->pdata[i]), rate,
                               window_ns, i ? "another VM on its CPUs, in core mode," : "the VM",
                               error))
            return false;
    return true;
}

struct vt_cost_hold *vt_accounts_hold(struct vt_accounts *accounts, const GPtrArray *slowed,
                                      double rate, uint64_t window_ns)
{
    struct vt_cost_hold *hold = g_new(struct vt_cost_hold, 1);

    *hold = (struct vt_cost_hold){accounts, g_ptr_array_new(), rate, 0};
    for (unsigned i = 0; i < slowed->len; i++) {
        struct vt_account *account = vt_accounts_get(accounts, slowed->pdata[i]);

        account->n_holds++;
        g_ptr_array_add(hold->accounts, account);
    }
    vt_cost_hold_resize(hold, window_ns);
    return hold;
}

static void set_cost(struct vt_cost_hold *hold, int64_t cost_ns)
{
    for (unsigned i = 0; i < hold->accounts->len; i++)
        ((struct vt_account *)hold->accounts->pdata[i])->tenant.spending.reserved_ns +=
            cost_ns - hold->cost_ns;
    hold->cost_ns = cost_ns;
}

void vt_cost_hold_resize(struct vt_cost_hold *hold, uint64_t window_ns)
{
    set_cost(hold, vt_request_cost_ns(hold->rate, window_ns));
    vt_accounts_save(hold->all);
}

void vt_cost_hold_set_rate(struct vt_cost_hold *hold, double rate)
{
    hold->rate = rate;
}

void vt_cost_hold_settle(struct vt_cost_hold *hold, uint64_t window_ns)
{
    struct vt_account *traced = hold->accounts->pdata[0];

    set_cost(hold, 0);
    for (unsigned i = 0; i < hold->accounts->len; i++) {
        struct vt_account *account = hold->accounts->pdata[i];

        vt_spending_charge_tracing(&account->tenant.spending,
                                   vt_request_cost_ns(hold->rate, window_ns));
        account->n_holds--;
    }
    traced->n_windows += window_ns > 0;
    traced->traced_ns += window_ns;
    vt_accounts_save(hold->all);
    g_ptr_array_unref(hold->accounts);
    g_free(hold);
}
