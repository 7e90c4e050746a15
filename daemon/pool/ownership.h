/* Which host a pool belongs to, and how it passes to another. See also drive/lease.h. */
#pragma once

#include "pool/pool.h"

/* Only reads. -EUSERS if another host owns the pool, whose drives have just been connected. */
int WAITS ownership_check(struct pool *pool, struct error *error);

/* True if the check has let a takeover through. What was read of the drives may change yet. */
bool ownership_is_contested(const struct pool *pool);
/* Stops that owner, if it still runs, and gives back the devices to be read anew. */
unsigned WAITS ownership_evict(struct pool *pool, struct device *devices[POOL_MAX_DRIVES]);

/* The next root names this host, and requests depend on the lease of this epoch. */
void ownership_take(struct pool *pool, uint64_t epoch);
/* Tells the pool's next opening on this host what the durable root says. */
void ownership_note(struct pool *pool);

/* An idle pool does not know whether another host has taken it. If one has, it now fails. */
void WAITS ownership_confirm(struct pool *pool);
