/* The members of one pool, and what concerns them together: flushes and redundancy. */
#pragma once

#include "drive/drive.h"

/* A zeroed set is ready for drives. */
struct drive_set {
    struct drive *drives[POOL_MAX_DRIVES]; /* By id. */
    char name[NAME_MAX_BYTES + 1];         /* The pool's. */
    unsigned tolerance;                    /* How many data drives each span can do without. */
    unsigned cache_tolerance;              /* The same, of the cache drives that write back. */

    /* Ticks as each flush begins. Writes are stamped with it, to tell later who lacks them. */
    uint64_t clock;

    unsigned starved_count; /* Of requests that wait for room under their drive. */
    bool impatient;         /* Such requests end with -ENOSPC instead. */
    struct log_limit complaints;
    struct traffic traffic;
    struct late_writes *late_writes; /* Without it, unfenced drives are not protected. */

    /* A drive has just failed. Must not wait; may be NULL. */
    void (*failed)(struct drive_set *set, struct drive *drive);
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define drive_set_for_each(drive, set)                                                             \
    for (struct drive *drive = drive_set_next(set, 0); drive;                                      \
         drive = drive_set_next(set, drive->id + 1))
// NOLINTEND(bugprone-macro-parentheses)

/* The member with the lowest id from `id` on, or NULL. */
struct drive *drive_set_next(const struct drive_set *set, unsigned id);

/* A new member, missing until it is given its device, which it then owns. */
struct drive *drive_set_add(struct drive_set *set, unsigned id, enum drive_role role);
void drive_connect(struct drive *drive, struct device *device);

/* The drive, which is idle, counts in `accounts[id]` from now on. What an earlier owner of the pool
 * has counted there goes on. Does nothing if `accounts` is NULL. */
void drive_carry_account(struct drive *drive, struct drive_account *accounts);

/* Waits for the drive's requests, closes its device and frees it. */
void WAITS drive_set_remove(struct drive_set *set, struct drive *drive);
void WAITS drive_set_clear(struct drive_set *set);

/* Notes that the drive gets no writes from now on, and may have lost those it had not flushed. */
void drive_mark_absent(struct drive *drive);

static inline bool drive_may_lack(const struct drive *drive, uint64_t stamp)
{
    return drive->missed_from <= stamp && stamp < drive->missed_until;
}

/* How many more of its vital drives the span can lose, besides those that are absent or out of
 * date. Below zero, it has lost too many. */
int drive_set_margin(const struct drive_set *set, unsigned span);

/* Makes every finished write to the online vital drives durable, or fails those drives.
 * The only error is -ENOSPC, in an impatient set. */
int WAITS drive_set_flush(struct drive_set *set);
/* The same, for the cache drives among them. */
int WAITS drive_set_flush_cache(struct drive_set *set);

/* Runs `function` for all online drives at once. Returns one of the errors, if there are any. */
int WAITS drive_set_apply(struct drive_set *set, int (*function)(struct drive *, void *),
                          void *argument);
