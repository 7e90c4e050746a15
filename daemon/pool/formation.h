/* Which drive sits where, and the layout that follows from it.
 *
 * Every such change is made on a sketch of the pool, checked there, and recorded in one root. Only
 * then do new segments follow it. The data that is in the wrong place follows later: see need.h.
 *
 * A pool has two plans. One counts on all its drives. The *working* plan leaves out those that are
 * shunned, and may be narrower; it is given up when the volumes need the space. */
#pragma once

#include "pool/porch.h"

struct formation {
    struct pool *pool;
    /* These are to be edited. The set has copies of the data drives and the spares. */
    struct drive_set set;
    struct pool_plan plan;
    bool is_ordered; /* A user asks for it, and `cause` says how to take it back. */
    enum reshape_cause cause;

    /* These come from formation_check. */
    struct pool_plan working;
    uint64_t granted_bytes;
    int64_t lacking_segments;
    struct drive copies[POOL_MAX_DRIVES];
};

/* To be freed. The caller holds the pool's `shape_mutex` for as long as it has one. */
struct formation *formation_sketch(struct pool *pool);

/* Copies a drive into the sketch. */
struct drive *formation_add(struct formation *formation, const struct drive *drive);

/* `heir` takes the place of `drive`, which is to leave. */
void formation_succeed(struct drive *drive, struct drive *heir);

/* Works out the plans.
 *   -EAGAIN  there are too few free segments just now
 *   -ENOSPC  the volumes do not fit
 *   -EBUSY   too many drives are out for it
 *   -E2BIG   it has too many drives or segments */
int formation_check(struct formation *formation, struct error *error);

/* Checks it again, and makes it the pool's. `newcomers` are formatted, or NULL. Drives that the
 * sketch lacks hold nothing, and are removed. */
int WAITS formation_adopt(struct formation *formation, struct porch *newcomers,
                          struct error *error);

/* All steps of a user's change: it waits for room, and formats the newcomers only if it fits. */
int WAITS formation_order(struct formation *formation, struct porch *newcomers,
                          struct error *error);

/* The working plan of a pool that has just been assembled. */
struct pool_plan formation_stored_working_plan(const struct pool *pool);

/* Whether the volumes leave enough of such a working plan free. */
bool formation_has_room_to_shun(const struct pool *pool, const struct pool_plan *working);

/* Stops shunning drives, if the pool can bear that. It takes the mutex itself. */
void WAITS formation_widen(struct pool *pool);

/* For a drive set: takes a bad extent out of use, unless the pool cannot spare it. */
bool formation_retire_extent(struct drive *drive, uint64_t offset);
