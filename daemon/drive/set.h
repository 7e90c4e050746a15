/* The members of one pool, and what concerns them together: flushes and redundancy. */
#pragma once

#include "drive/drive.h"
#include "drive/flush_size.h"

/* A zeroed set is ready for drives. */
struct drive_set {
    struct drive *drives[POOL_MAX_DRIVES]; /* By id. */
    char name[NAME_MAX_BYTES + 1];         /* The pool's. */
    struct stored_key *key;                /* What their ends are to hold, if it is encrypted. */
    unsigned tolerance;                    /* How many data drives each span can do without. */
    unsigned former_tolerance;             /* The same, of each former span. */
    unsigned cache_tolerance;              /* The same, of the cache drives that write back. */

    /* Ticks as each flush begins. Writes are stamped with it, to tell later who lacks them. */
    uint64_t clock;
    uint64_t unflushed_bytes; /* Written to any drive since it last ticked. */
    unsigned flushing_count;
    struct flush_size flush_size;

    unsigned starved_count; /* Of requests that wait for room under their drive. */
    bool impatient;         /* Such requests end with -ENOSPC instead. */
    bool read_only;
    struct log_limit complaints;
    struct traffic traffic;
    struct lease lease;
    struct late_writes *late_writes; /* Without it, unfenced drives are not protected. */

    /* These are for watchdog.h. Without `bounce`, drives are waited for however long they take. */
    struct bounce_pool *bounce;
    uint64_t stall_ns, fail_ns;
    bool held_up;
    uint64_t held_up_at_ns; /* When it last was. */
    bool forsaken; /* Its pool has stopped, so no drive is worth more than the stall time. */

    /* Drives that have been removed. Fibers may still point to them. */
    struct list departed;

    /* None of these may wait, and each may be NULL. */
    /* A drive has just been taken out; or is online, but has missed a write. */
    void (*failed)(struct drive_set *set, struct drive *drive);
    /* One that had stalled has answered, or one that nobody waits for has been lost. */
    void (*answered)(struct drive_set *set);
    /* True if the extent at `offset` is no longer used for new data. */
    bool (*retire)(struct drive *drive, uint64_t offset);
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define drive_set_for_each(each, set)                                                              \
    for (struct drive *each = drive_set_next(set, 0); each;                                        \
         each = drive_set_next(set, each->id + 1))
// NOLINTEND(bugprone-macro-parentheses)

/* The member with the lowest id from `id` on, or NULL. */
struct drive *drive_set_next(const struct drive_set *set, unsigned id);

/* The data drive in this slot that is not leaving, or NULL. */
struct drive *drive_set_holder(const struct drive_set *set, unsigned slot);

/* A new member, missing until it is given its device, which it then owns. */
struct drive *drive_set_add(struct drive_set *set, unsigned id, enum drive_role role);
void drive_connect(struct drive *drive, struct device *device);
/* Takes the device back from a drive that is not online, once it has no requests. May give NULL. */
struct device *WAITS drive_disconnect(struct drive *drive);

/* Moves a drive to another set, under the same id. */
void drive_transfer(struct drive *drive, struct drive_set *to);

/* The drive, which is idle, counts in `accounts[id]` from now on. What an earlier owner of the pool
 * has counted there goes on. Does nothing if `accounts` is NULL. */
void drive_carry_account(struct drive *drive, struct drive_account *accounts);

/* Waits for the drives' requests, and closes their devices. The drives last as long as `keeper`. */
void WAITS drive_set_dismiss(struct drive_set *set, struct drive_set *keeper);
/* The same, and frees all that the set has. */
void WAITS drive_set_clear(struct drive_set *set);

/* Notes that the drive gets no writes from now on, and may have lost those it had not flushed. */
void drive_mark_absent(struct drive *drive);

static inline bool drive_may_lack(const struct drive *drive, uint64_t stamp)
{
    return drive->missed_from <= stamp && stamp < drive->missed_until;
}

/* How many more data drives the pool can lose, whichever they are, besides those that are absent
 * or out of date. Below zero, it has lost too many. The covered drives of one domain are never too
 * many: see domain.h. */
int drive_set_margin(const struct drive_set *set);
/* The same, of the cache drives that write back. */
int drive_set_cache_margin(const struct drive_set *set);

/* Whether neither would be below zero if these, by id, were out too. */
bool drive_set_can_spare(const struct drive_set *set, const bool out[POOL_MAX_DRIVES]);

/* Makes every finished write to the online vital drives durable, or fails those drives.
 * The only error is -ENOSPC, in an impatient set. */
int WAITS drive_set_flush(struct drive_set *set);
/* The same, for the cache drives among them. */
int WAITS drive_set_flush_cache(struct drive_set *set);

/* Runs `function` for all online drives at once. Returns one of the errors, if there are any. */
int WAITS drive_set_apply(struct drive_set *set, int (*function)(struct drive *, void *),
                          void *argument);
