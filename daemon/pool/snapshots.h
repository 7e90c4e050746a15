/* Snapshots, clones and rollback. Each is one record in the log, whatever the volume's size.
 *
 * A snapshot has a volume_record, is opened and destroyed like a volume, and refuses changes with
 * -EROFS. The caller has checked the names. */
#pragma once

#include "pool/volumes.h"

struct snapshot_order {
    unsigned volume;
    char name[NAME_MAX_BYTES + 1]; /* "monday" */
    unsigned periods;              /* See volume_record. */
};

/* Takes them all at one place in the log, or none. Each holds every write answered before the call.
 *   -EEXIST  a name is taken
 *   -EINVAL  a volume is named twice
 *   -E2BIG   past a limit, which the message names
 *   -ENOSPC  a thick volume would no longer be guaranteed */
int WAITS pool_take_snapshots(struct pool *pool, const struct snapshot_order *orders,
                              unsigned count, struct error *error);

/* Like pool_create_volume, but it starts with the snapshot's data and size. */
int WAITS pool_clone(struct pool *pool, unsigned snapshot, const struct volume_settings *settings,
                     struct error *error);

/* Gives the snapshot's volume that data and size again. It has no requests under way. */
int WAITS pool_roll_back(struct pool *pool, unsigned snapshot, struct error *error);

/* A volume's snapshots, the oldest first: the first if `previous` is NULL, and NULL after the
 * last. */
const struct volume_record *pool_next_snapshot(const struct pool *pool, unsigned volume,
                                               const struct volume_record *previous);

/* The snapshot that a volume was cloned from, if that still exists. */
const struct volume_record *pool_origin(const struct pool *pool, unsigned volume);

/* True if the two descend from one volume, so that their blocks can be compared. */
bool pool_are_related(const struct pool *pool, unsigned first, unsigned second);

/* True while the space of what was destroyed or rolled back is still being given back. */
bool pool_is_freeing(const struct pool *pool);
