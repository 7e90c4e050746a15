/* A pool is destroyed once one member says so. If lund is killed at that moment, the others still
 * pass for members of a live pool, and this finishes the job. */
#pragma once

#include "controller/scan.h"

/* `members` are of a pool that a user destroyed, and that pool_open no longer finds on them. Their
 * labels are erased only if one of them confirms that. Failures are logged. */
void WAITS remains_erase(const struct sightings *members);
