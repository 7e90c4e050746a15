/* A volume or a snapshot as the exports share it: its QoS and its users.
 * Everything here runs on the pool's loop. */
#pragma once

#include "export/access.h"
#include "export/lun_account.h"
#include "export/probation.h"
#include "qos/scheduler.h"
#include "qos/throttle.h"
#include "runtime/buffer.h"
#include "volume/volume.h"

enum { LUN_NAME_MAX_BYTES = NAME_MAX_BYTES + 1 + VOLUME_NAME_MAX_BYTES };

struct lun;

/* The LUNs of one pool. */
struct lun_table;

/* The last two are passed on from owner to owner and outlast the table, or are NULL. */
struct lun_table *lun_table_create(struct pool *pool, struct lun_accounts *accounts,
                                   struct crash_evidence *evidence);

/* Interrupts the pool, tells every user to stop, waits until all have left, and frees the table. */
void WAITS lun_table_destroy(struct lun_table *table);

/* See scheduler_minimums_percent. */
unsigned lun_table_minimums_percent(const struct lun_table *table);

/* The pool has been unlocked: the requests that waited for that go on. */
void lun_table_wake(struct lun_table *table);

/* Follows a pool_set_host: disconnects the users whose grant has gone or been lowered, and gives
 * them some seconds to leave. */
void WAITS lun_table_recheck(struct lun_table *table);

/* A LUN that has users, or NULL. */
struct lun *lun_table_find_used(const struct lun_table *table);

/* Takes "db" or "db@monday". NULL if there is none, or if it is being destroyed or the table is.
 * After a wait, only a user may rely on a LUN. Whoever has kept it from being destroyed may too,
 * but must lun_hold a snapshot's: only the last few of those without users stay open. */
struct lun *lun_find(struct lun_table *table, const char *volume_name);
/* The same by the record's number. */
struct lun *lun_find_number(struct lun_table *table, unsigned number);
/* For reports: opens nothing. NULL also if it is not open, and then it has no users. */
const struct lun *lun_peek(const struct lun_table *table, unsigned number);

/* Keeps a LUN from being freed, also by lun_destroy. Both take NULL too. */
struct lun *lun_hold(struct lun *lun);
void lun_release(struct lun **lun);
#define HELD_LUN CLEANUP(lun_release)

const struct volume_record *lun_record(const struct lun *lun);

/* "tank/db" or "tank/db@monday" */
const char *lun_name(const struct lun *lun);

/* True of a snapshot, and in a pool that was opened read-only. A change to it gives -EROFS. */
bool lun_is_read_only(const struct lun *lun);

/* Gives -ENOKEY, and tells a newcomer how its pool is unlocked. */
int lun_refuse_locked(const struct lun *lun, struct error *error);

/* NULL until the volume has had a user. */
struct meter *lun_meter(const struct lun *lun);

/* The operations that it may yet do above its max. */
uint64_t lun_burst_credit(const struct lun *lun);

/* volume_change, for a volume. New limits and grants then apply, to its snapshots too, as with
 * lun_table_recheck, and users hear of a new size. These are refused with -EBUSY, and the message
 * names the users: shrinking while it has any, or a claim; renaming while it or a snapshot has any;
 * and ending `shared` while several hosts write. */
int WAITS lun_change(struct lun *lun, const struct volume_settings *settings, struct error *error);

/* Destroys a snapshot, or a volume with its snapshots, and is refused in the same way while any of
 * those has users. After any other result `lun` is good only for lun_name and lun_release, and only
 * if it is held. */
int WAITS lun_destroy(struct lun *lun, struct error *error);

/* pool_roll_back. Refused in the same way while the snapshot's volume has users, or a claim. */
int WAITS lun_roll_back(struct lun *snapshot, struct error *error);

/* A connection or an attached device. The callbacks must not wait. */
struct lun_user {
    char description[128]; /* "NBD client pid 812 (qemu-system-x86)", "/dev/ublkb0" */
    /* The pool is closing: answer nothing more with an error, and leave soon. */
    void (*stop)(struct lun_user *user);
    /* The volume has grown. NULL if the user has to reconnect to see that. */
    void (*resized)(struct lun_user *user);
    /* It is a command, which keeps the pool from closing: so its requests are never held. */
    bool impatient;

    uint64_t id; /* A connection's: stays through a takeover, and is never used again. Else 0. */
    struct initiator initiator;
    bool writes; /* Otherwise it only reads. */
    /* It may not stay: leave soon. NULL if it cannot be made to. */
    void (*disconnect)(struct lun_user *user);

    bool disconnected;
    struct lun *lun;
    struct link link;
    struct qos_flow flow;
    struct list started; /* Its requests that are past the volume's limits. */
};

/*   -EBUSY   it is being shrunk, renamed, rolled back or destroyed
 *   -EACCES  the user's grant does not allow that, or another host writes to it */
int lun_join(struct lun *lun, struct lun_user *user);
/* All of the user's requests are done. */
void lun_leave(struct lun_user *user);

/* Of struct lun_user. A connection that compares with a snapshot is a user of that too. */
const struct list *lun_users(const struct lun *lun);

/* True if it has users, or one of its snapshots has. */
bool lun_is_in_use(const struct lun *lun);

/* The name of the host whose grant it uses, "local" for a client of a Unix socket, and the path of
 * an attached device. NULL for lund's own work, and for one that has lost its grant. */
const char *lun_user_host(const struct lun_user *user);

/* Disconnects a user that can be, with an event that gives the reason, a clause. */
void lun_expel(struct lun_user *user, const char *reason);

/* Ends the connections that `who` names, and gives them some seconds to leave: a user's id, a
 * host's name, "local", an address or a range; NULL for all. Returns how many.
 *   -ENOENT  there is none; the message names the users */
int WAITS lun_disconnect(struct lun *lun, const char *who, struct error *error);

/* A writer that has just hung up is a user until its socket is next read. So a newcomer asks again
 * for this long. */
#define LUN_WRITER_GRACE_NS (500 * MILLISECOND_NS)

/* -EBUSY if the volume is not shared and another host writes to it, which the message names. */
int lun_check_writing(const struct lun *lun, const struct initiator *initiator,
                      struct error *error);
/* The same, before a client is told that it may write. Keeps other hosts from being told so until
 * it has joined, or for a few seconds. */
int lun_promise_writing(struct lun *lun, const struct initiator *initiator, struct error *error);

/* Holds the LUN for its device while that is being made or is paused, and keeps other hosts from
 * writing meanwhile. Refused like lun_check_writing. */
int lun_claim_for_device(struct lun *lun, struct error *error);
void lun_end_claim(struct lun *lun);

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

/* Passes the request through the volume's QoS and runs it. It waits while the pool is locked. If
 * the pool has lost its drives, the request is held until it is cancelled, or the table closes and
 * it ends with -ESHUTDOWN. */
void lun_submit(struct lun_user *user, struct lun_request *request);

/* Ends with -ECANCELED each of the user's requests that waits for QoS or for space, or is held. */
void lun_cancel(struct lun_user *user);
