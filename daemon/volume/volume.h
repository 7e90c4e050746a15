/* A volume as hosts see it: 512-byte sectors over the pool's blocks. */
#pragma once

#include "pool/volumes.h"
#include "volume/request.h"

/* How long a write waits in a full pool, under WHEN_FULL_WAIT or for a sweep. */
#define VOLUME_FULL_WAIT_NS (60 * SECOND_NS)

struct volume;

/* A volume is open at most once; its users share the handle. */
struct volume *volume_open(struct pool *pool, unsigned number);
/* No request is under way. */
void volume_close(struct volume *volume);

const struct volume_record *volume_record(const struct volume *volume);

/* Renames, resizes or changes settings, durably and as one step. What a volume gains reads as
 * zeros. It must have no requests under way to shrink. */
int WAITS volume_change(struct volume *volume, const struct volume_settings *settings,
                        struct error *error);

/* Any number may run at once, each on its own fiber. On 0 a change is on the drives.
 *   -EIO        a block is beyond repair, or the pool has failed
 *   -EROFS      it is a snapshot
 *   -ENOKEY     the pool is locked; a zeroing may have been done in part
 *   -ENOSPC     the pool is full; a long zeroing may have been done in part
 *   -ECANCELED  see volume_cancel
 *   -ESHUTDOWN  see pool_interrupt; do not answer it, so that the host sends it again */
int WAITS volume_execute(struct volume *volume, struct request *request);

/* Ends the request's wait for space in a full pool, now or when it would begin. A request that
 * needs no such wait runs to its end. */
void volume_cancel(struct volume *volume, struct request *request);
