/* Copying the live blocks out of a segment.
 *
 * Moves are not logged. One counts only if its block has not been rewritten meanwhile, and only
 * from the next checkpoint: until then the old segment stays as it is. */
#pragma once

#include "pool/header.h"
#include "pool/pool.h"
#include "raid/gather.h"

struct evacuator {
    struct pool *pool;
    uint64_t *moved_blocks; /* Where to count them. */
    struct segment *destination;
    struct gatherer gatherer;
    struct stripe stripe;
};

/* It starts as zeros. */
void evacuator_init(struct evacuator *evacuator, struct pool *pool, uint64_t *moved_blocks);

/* Whether there is room for what is live in `victim`. */
bool evacuator_has_room(const struct evacuator *evacuator, const struct segment *victim);

/* Marks the victim as leaving, unless it runs out of room, the pool stops, or the victim turns out
 * to need an absent drive. */
void WAITS evacuate(struct evacuator *evacuator, struct segment *victim);

/* Lays those of the cells that are live side by side, in their order, as far as that is easily
 * done. Returns how many it has moved. */
size_t WAITS evacuator_rewrite(struct evacuator *evacuator, struct map_entry *cells, size_t count);

/* Closes its destination, if that has been asked for: see raid_seal. */
void evacuator_heed_seal(struct evacuator *evacuator);

void WAITS evacuator_free(struct evacuator *evacuator);
