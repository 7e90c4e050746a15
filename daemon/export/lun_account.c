#include "export/lun_account.h"

struct lun_account *lun_account_open(struct lun_accounts *all, const struct volume_record *volume,
                                     struct throttle *throttle)
{
    struct lun_account *account = &all->accounts[volume->number];
    if (account->tag != volume->tag) {
        *account = (struct lun_account){ 0 };
        IN_ORDER();
        account->tag = volume->tag;
    }
    const struct saved_buckets *saved = &account->saved[account->latest];
    throttle->max = saved->max;
    throttle->burst = saved->burst;
    throttle->bandwidth = saved->bandwidth;
    return account;
}

struct meter *lun_account_open_meter(struct lun_accounts *all, struct lun_account *account)
{
    struct meter *meter = &all->meters[account - all->accounts];
    if (account->metered)
        meter_resume(meter);
    else
        meter_start(meter);
    IN_ORDER();
    account->metered = true;
    return meter;
}

void lun_account_save(struct lun_account *account, const struct throttle *throttle)
{
    account->saved[!account->latest] =
        (struct saved_buckets){ throttle->max, throttle->burst, throttle->bandwidth };
    IN_ORDER();
    account->latest = !account->latest;
}
