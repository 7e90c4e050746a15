/* A map on simulated drives, with a cache and a table that are soon full. */
#pragma once

#include "map/map.h"
#include "tests/support/sim_raid.h"

struct map_stand {
    struct sim_raid *sim;
    struct map *map;
    struct page_writers writers;
};

struct map_stand map_stand_open(void);
void WAITS map_stand_close(struct map_stand *stand);

/* Merges what is frozen, and releases the segments that this empties. Gives the live pages. */
uint64_t WAITS map_stand_merge(struct map_stand *stand, enum merge_scope scope);
