/* A pool is destroyed once one member says so. If lund is killed at that moment, the others still
 * pass for members of a live pool, and any may still hold its key. This finishes the job. */
#pragma once

#include "controller/scan.h"
#include "pool/keys.h"

/* `members` are of a pool that a user destroyed, and that pool_open no longer finds on them. Their
 * keys and labels are erased only if one of them confirms that. Failures are logged. */
void WAITS remains_erase(const struct kept_pool *kept, const struct sightings *members);

/* A stray is a drive that was out when the pool let it go, and so has kept its key. It may be in
 * use as a copy of the pool, so only `pool erase` writes to one, and only if it has the pool's
 * name. */

/* For an encrypted pool that has just been destroyed. Drives that had failed may be within reach
 * all the same, so this looks for those in `left`, and for strays. Gives a new array of the paths
 * of the drives that may still hold a key. */
json_t *WAITS remains_erase_keys(const struct kept_pool *kept, struct key_holders left);

/* For an open pool: appends the paths of the strays that a scan finds. */
void WAITS remains_list_strays(const struct kept_pool *kept, json_t *paths);
