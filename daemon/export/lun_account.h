/* What each volume has done and spent, in memory that outlives the pool's owner, who may be killed
 * at any instruction. */
#pragma once

#include "qos/throttle.h"
#include "stats/meter.h"

struct lun_account {
    uint64_t tag; /* The volume's. */
    bool metered;
    /* A bucket takes several stores to change, so the other copy is written, and then chosen. */
    bool latest;
    struct saved_buckets {
        struct bucket max, burst, bandwidth;
    } saved[2];
};

/* One pool's, by volume number. Ready when zeroed. */
struct lun_accounts {
    struct lun_account accounts[VOLUME_NUMBERS];
    struct meter meters[VOLUME_NUMBERS]; /* Apart, so that those never used take no memory. */
};

/* Gives the volume's account, and sets a new throttle's buckets from it. */
struct lun_account *lun_account_open(struct lun_accounts *all, const struct volume_record *volume,
                                     struct throttle *throttle);

/* Starts the account's meter, or resumes it. It has no requests under way. */
struct meter *lun_account_open_meter(struct lun_accounts *all, struct lun_account *account);

void lun_account_save(struct lun_account *account, const struct throttle *throttle);
