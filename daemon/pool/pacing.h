/* Holds writers to the pace of the mover while free segments are short, a commit at a time.
 *
 * They get a part of the room that the mover gains, as it gains it. How short the pool is does not
 * matter: a takeover loses all the moves since the last checkpoint, and nobody waits for those to
 * be made again. This only smooths. What keeps the pool from running out is in space.h. */
#pragma once

#include "raid/commit.h"

struct pool;

/* Ready when zeroed. */
struct pacing {
    bool in_force; /* Only while the mover works, so a wait for it always ends. */
    bool has_gained;
    int64_t allowed_cells;
};

/* For the mover. */
void pacing_set(struct pool *pool, bool in_force);
void pacing_note_gain(struct pool *pool, uint64_t cells);

/* For all others who write to the data drives. On false, wait for the pool's progress. */
bool pacing_admits_commit(const struct pool *pool);
void pacing_note_commit(struct pool *pool, const struct segment *segment,
                        const struct commit_head *head);
