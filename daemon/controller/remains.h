/* A pool is destroyed once one member says so. If lund is killed at that moment, the others still
 * pass for members of a live pool, and any may still hold its key. This finishes the job. */
#pragma once

#include "controller/scan.h"
#include "pool/keys.h"

/* `members` are of a pool that a user destroyed, and that pool_open no longer finds on them. Their
 * keys and labels are erased only if one of them confirms that. Failures are logged. */
void WAITS remains_erase(const struct sightings *members);

/* For a pool that has just been destroyed. Drives that had failed may be within reach all the same,
 * so this looks for those in `left` and erases them. Gives a new array of the paths of the rest. */
json_t *WAITS remains_erase_left(struct controller *controller, const struct pool_record *record,
                                 struct key_holders left);
