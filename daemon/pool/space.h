/* Two kinds of room. Blocks are promised to volumes, up to the usable size: a write that does not
 * fit there is refused. Segments are where writes go: for one of those a write only ever waits,
 * since the usable size leaves the mover enough to free. */
#pragma once

#include "pool/plan.h"
#include "pool/volumes.h"
#include "runtime/sync.h"

struct pool_volume {
    struct volume_record record;
    uint64_t merged; /* Its blocks in the tree, when the last merge ended. */
    /* Blocks charged to it that the tree may not have counted yet: for changes under way, in the
     * active table, and in the frozen one. */
    uint64_t claimed, active, frozen;
    struct meter *meter;       /* See pool_meter_volume. */
    bool may_have_lost_writes; /* And no flush has said so yet. */
};

struct space {
    uint64_t used_blocks; /* Never less than the truth, and exact when the tables are empty. */
    /* The volume that is being made thick, or grown as such, and its size then; or 0. */
    unsigned holder;
    uint64_t held_blocks;
    struct latch guesses; /* Changes under way that were charged without a lookup. */
    unsigned waiter_count;
    uint64_t refund_count;
    struct condition changed;

    uint64_t page_segments;
    /* Writers keep pace with the mover below `floor` spare segments; it works up to `target`. */
    int64_t floor, target;
    int64_t leaving_segments; /* Emptied by the mover, and waiting for a checkpoint. */
    bool starving;            /* A writer has been refused a segment, and would be again. */
};

void space_start(struct pool *pool);

uint64_t space_of_volume(const struct pool *pool, unsigned number);

/* After a change to the volumes or the tree. */
void space_recount(struct pool *pool);
/* Something has been trimmed, so a checkpoint may find room. */
void space_note_refund(struct pool *pool);

void space_freeze(struct pool *pool);
void space_note_merged(struct pool *pool);

/* Holds what volume `number` needs to have these settings, until `held_blocks` is cleared. */
int WAITS space_hold(struct pool *pool, unsigned number, const struct volume_settings *settings,
                     struct error *error);

/* Free segments that no checkpoint could need. */
int64_t space_spare_segments(const struct pool *pool);
bool space_admits_segment(const struct pool *pool);

/* An open segment on the data drives, for new data. On NULL, wait for the pool's progress. */
struct segment *space_take_segment(struct pool *pool);
