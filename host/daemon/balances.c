#include "host/daemon/balances.h"

#include "host/recording/lock.h"

#define BALANCES_FILE "balances"

void vt_balances_save(struct vt_accounts *accounts)
{
    g_autofree char *path = vt_runtime_path(BALANCES_FILE);
    g_autoptr(json_object) all = json_object_new_object();
    json_object *list = vt_json_array(all, "vms");
    int64_t debt_bytes = accounts->spending.debt_bytes + accounts->spending.sampled_debt_bytes;
    GHashTableIter iter;
    void *key, *account;

    vt_json_number(all, "stored_bytes", accounts->spending.stored.sum);
    vt_json_number(all, "debt_bytes", debt_bytes);
    for (g_hash_table_iter_init(&iter, accounts->by_key);
         g_hash_table_iter_next(&iter, &key, &account);) {
        struct vt_balance balance =
            vt_spending_balance(&((struct vt_account *)account)->tenant.spending);
        json_object *item = balance.spent_ns || balance.debt_ns || balance.request_debt_ns
                                ? vt_json_item(list)
                                : NULL;

        if (!item)
            continue;
        vt_json_text(item, "key", key);
        vt_json_number(item, "spent_ns", balance.spent_ns);
        vt_json_number(item, "tracing_ns", balance.tracing_ns);
        vt_json_number(item, "debt_ns", balance.debt_ns);
        vt_json_number(item, "request_debt_ns", balance.request_debt_ns);
    }

    bool has_any = json_object_array_length(list) || accounts->spending.stored.sum || debt_bytes;

    if (has_any || accounts->has_saved_any)
        g_file_set_contents_full(path, vt_json_string(all), -1, G_FILE_SET_CONTENTS_CONSISTENT,
                                 0600, NULL);
    accounts->has_saved_any = has_any;
}

void vt_balances_load(struct vt_accounts *accounts)
{
    g_autofree char *path = vt_runtime_path(BALANCES_FILE);
    g_autoptr(json_object) all = json_object_from_file(path);
    json_object *item;

    accounts->has_saved_any = all;
    vt_sliding_sum_charge(&accounts->spending.stored,
                          MAX(vt_json_get_number(all, "stored_bytes"), 0));
    accounts->spending.debt_bytes = MAX(vt_json_get_number(all, "debt_bytes"), 0);
    for (size_t i = 0; (item = vt_json_get_item(all, "vms", i)); i++) {
        struct vt_subject subject = {.name = vt_json_get_text(item, "key") ?: ""};

        vt_spending_restore(&vt_accounts_get(accounts, &subject)->tenant.spending,
                            &(struct vt_balance){vt_json_get_number(item, "spent_ns"),
                                                 vt_json_get_number(item, "tracing_ns"),
                                                 vt_json_get_number(item, "debt_ns"),
                                                 vt_json_get_number(item, "request_debt_ns")});
    }
}
