/* What lun.c, lun_user.c and lun_request.c share. */
#pragma once

#include "export/lun.h"

struct lun {
    struct lun_table *table;
    struct link link;
    struct lun *snapshot_of; /* NULL for a volume. */
    unsigned number;
    struct volume *volume;
    char name[LUN_NAME_MAX_BYTES + 1];
    enum { LUN_OPEN, LUN_RESHAPING, LUN_RENAMING, LUN_DESTROYING, LUN_CLOSED } state;
    unsigned holds;

    struct throttle throttle;
    struct share share;
    struct lun_account *account; /* NULL for a snapshot, whose meter is its own. */
    struct meter *meter;

    struct list users;
    unsigned device_claims;
    struct initiator promised; /* See lun_promise_writing. */
    uint64_t promised_until_ns;
};

struct lun_table {
    struct pool *pool;
    char pool_name[NAME_MAX_BYTES + 1];
    struct scheduler scheduler;
    struct probation probation;
    struct lun_accounts *accounts, *own_accounts;
    bool read_only, closing;
    struct condition hold_ended;
    struct latch holders; /* Users, and changes under way. */
    struct latch leaving; /* Users that have been disconnected. */

    /* Each is opened when it is first looked for. */
    struct lun *luns[RECORD_NUMBERS];
    struct list volumes;
    struct list snapshots; /* The one that was looked for last is last. */
};

/* lun.c */

void lun_open_meter(struct lun *lun);
void lun_save_credit(struct lun *lun);

/* lun_request.c: the scheduler's `start`, and the throttle's `release`. */

void lun_start_job(struct job *job);
void lun_release_ticket(struct qos_ticket *ticket);

/* lun_user.c */

/* The LUN itself if it has users, or else a snapshot of it that has, or NULL. */
const struct lun *lun_find_used(const struct lun *lun);
/* Gives -EBUSY. `used` is `lun`, or what keeps it in use; `deed` is a word like "renamed". */
int lun_refuse_in_use(const struct lun *lun, const struct lun *used, const char *deed,
                      struct error *error);
/* -EBUSY if several hosts write to it. */
int lun_check_one_writer(const struct lun *lun, struct error *error);
/* lun_table_recheck, for one volume and its snapshots. */
void WAITS lun_recheck(struct lun *lun);
