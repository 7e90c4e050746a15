/* A volume as the exports share it: its QoS and its users.
 * Everything here runs on the pool's loop. */
#pragma once

#include "export/lun_account.h"
#include "export/probation.h"
#include "qos/scheduler.h"
#include "qos/throttle.h"
#include "runtime/buffer.h"
#include "volume/volume.h"

struct lun;

/* The LUNs of one pool. */
struct lun_table;

/* The last two are passed on from owner to owner and outlast the table, or are NULL. */
struct lun_table *lun_table_create(struct pool *pool, const struct pool_budget *budget,
                                   struct lun_accounts *accounts, struct crash_evidence *evidence);

/* Interrupts the pool, tells every user to stop, waits until all have left, and frees the table. */
void WAITS lun_table_destroy(struct lun_table *table);

/* See scheduler_minimums_percent. */
unsigned lun_table_minimums_percent(const struct lun_table *table);

/* NULL if there is no such volume, or if it is being destroyed or the table is. After a wait, only
 * a user may rely on a LUN. */
struct lun *lun_find(struct lun_table *table, const char *volume_name);

const struct volume_record *lun_record(const struct lun *lun);

/* "tank/db" */
const char *lun_name(const struct lun *lun);

/* True of every LUN of a pool that was opened read-only. A change to it gives -EROFS. */
bool lun_is_read_only(const struct lun *lun);

/* NULL until the volume has had a user. */
struct meter *lun_meter(const struct lun *lun);

/* The operations that it may yet do above its max. */
uint64_t lun_burst_credit(const struct lun *lun);

/* volume_change, after which new limits apply and users hear of a new size. Shrinking or renaming
 * is refused with -EBUSY while there are users, and the message names them. */
int WAITS lun_change(struct lun *lun, const struct volume_settings *settings, struct error *error);

/* Refused in the same way. Unless it is refused, `lun` is freed, whatever the result. */
int WAITS lun_destroy(struct lun *lun, struct error *error);

/* A connection or an attached device. The callbacks must not wait. */
struct lun_user {
    char description[128]; /* "NBD client pid 812 (qemu-system-x86)", "/dev/ublkb0" */
    /* The pool is closing: answer nothing more with an error, and leave soon. */
    void (*stop)(struct lun_user *user);
    /* The volume has grown. NULL if the user has to reconnect to see that. */
    void (*resized)(struct lun_user *user);
    /* It is a command, which keeps the pool from closing: so its requests are never held. */
    bool impatient;

    struct lun *lun;
    struct link link;
    struct qos_flow flow;
    struct list started; /* Its requests that are past the volume's limits. */
};

/* -EBUSY while the volume is being shrunk, renamed or destroyed. */
int lun_join(struct lun *lun, struct lun_user *user);
/* All of the user's requests are done. */
void lun_leave(struct lun_user *user);

/* Of struct lun_user. */
const struct list *lun_users(const struct lun *lun);

struct lun_request {
    struct request request;
    /* Runs once, never from within lun_submit or lun_cancel, and must not wait. Results are
     * volume_execute's, and -EIO for a request that has crashed controllers. */
    void (*done)(struct lun_request *request, int result);

    /* The LUN's own until then. */
    struct lun_user *user;
    struct link link;
    struct qos_ticket ticket;
    struct job job;
    uint64_t begun_ns;
};

/* Passes the request through the volume's QoS and runs it. If the pool has lost its drives, the
 * request is held until it is cancelled, or the table closes and it ends with -ESHUTDOWN. */
void lun_submit(struct lun_user *user, struct lun_request *request);

/* Ends with -ECANCELED each of the user's requests that waits for QoS or for space, or is held. */
void lun_cancel(struct lun_user *user);
