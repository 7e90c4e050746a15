#include "pool/pacing.h"

#include "pool/internal.h"

/* The rest of the mover's gain ends the shortage. */
enum { WRITERS_PERCENT = 75 };
/* Of a segment. It lasts the writers while the mover looks for the first live blocks, which takes
 * longer while the map's cache is cold. */
enum { ADVANCE_PERCENT = 25, FIRST_ADVANCE_PERCENT = 300 };

static void wake_if_admitted(struct pool *pool, bool was_admitted)
{
    if (!was_admitted && pacing_admits_commit(pool))
        condition_broadcast(&pool->progress);
}

void pacing_set(struct pool *pool, bool in_force)
{
    bool was_admitted = pacing_admits_commit(pool);
    if (!pool->pacing.in_force)
        pool->pacing.allowed_cells =
            (int64_t)geometry_cells(&pool->raid->layout.geometry) *
            (pool->pacing.has_gained ? ADVANCE_PERCENT : FIRST_ADVANCE_PERCENT) / 100;
    pool->pacing.in_force = in_force;
    wake_if_admitted(pool, was_admitted);
}

void pacing_note_gain(struct pool *pool, uint64_t cells)
{
    bool was_admitted = pacing_admits_commit(pool);
    pool->pacing.has_gained = true;
    pool->pacing.allowed_cells += (int64_t)cells * WRITERS_PERCENT / 100;
    wake_if_admitted(pool, was_admitted);
}

bool pacing_admits_commit(const struct pool *pool)
{
    return !pool->pacing.in_force || pool->pacing.allowed_cells > 0;
}

void pacing_note_commit(struct pool *pool, const struct segment *segment,
                        const struct commit_head *head)
{
    if (segment->kind == SEGMENT_COMMITS)
        pool->pacing.allowed_cells -=
            (int64_t)(commit_end_row(segment, head) - head->row) * segment->geometry.data_columns;
}
