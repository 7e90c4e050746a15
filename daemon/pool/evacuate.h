/* Copying the live blocks out of a segment.
 *
 * Moves are not logged. One counts only if its block has not been rewritten meanwhile, and only
 * from the next checkpoint: until then the old segment stays as it is. */
#pragma once

#include "pool/header.h"
#include "pool/pool.h"

/* Ready when zeroed, but for the first two. */
struct evacuator {
    struct pool *pool;
    uint64_t *moved_blocks; /* Where to count them. */
    struct segment *destination;
    struct stripe stripe;
};

/* Whether there is room for what is live in `victim`. */
bool evacuator_has_room(const struct evacuator *evacuator, const struct segment *victim);

/* Marks the victim as leaving, unless it runs out of room, the pool stops, or the victim turns out
 * to need an absent drive. */
void WAITS evacuate(struct evacuator *evacuator, struct segment *victim);

/* Closes its destination, if that has been asked for: see raid_seal. */
void evacuator_heed_seal(struct evacuator *evacuator);

void WAITS evacuator_free(struct evacuator *evacuator);
