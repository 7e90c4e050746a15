/* Which blocks a merge settles though they have not changed: see lineage.h. */
#pragma once

#include "map/map.h"

/* Adds ranges of keys that span about `sweep_leaves` leaves, and counts them as swept. */
void WAITS sweep_plan(struct map *map, struct table *ranges);
