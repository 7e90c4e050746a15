/* Two kinds of room. Blocks are promised to volumes, up to the usable size: a write that does not
 * fit there is refused. Segments are where writes go: for one of those a write only ever waits,
 * since the usable size leaves the mover enough to free. */
#pragma once

#include "pool/reserves.h"
#include "pool/volumes.h"
#include "runtime/sync.h"

struct pool_volume {
    struct volume_record record;
    uint64_t merged; /* Its blocks in the tree, when the last merge ended. */
    /* Blocks charged to it that the tree may not have counted yet: for changes under way, in the
     * active table, and in the frozen one. */
    uint64_t claimed, active, frozen;
    struct meter *meter; /* See pool_meter_volume. */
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

    struct reserves reserves;
    int64_t leaving_segments; /* Emptied by the mover, and waiting for a checkpoint. */
    bool starving;            /* A writer has been refused a segment, and would be again. */
    bool reforming;           /* The layout is about to change, so none is given. */
    int64_t aim;              /* The spare segments that a change of shape waits for, or 0. */
    bool exhausted;           /* More are wanted, and the mover can gain none. */
};

/* After a change to the layout or the segments. It grants no less than `least_bytes`. */
void space_fit(struct pool *pool, uint64_t least_bytes);

/* The spare segments that the mover is to reach before all else, or 0. */
int64_t space_aim(const struct pool *pool);

/* What the volumes use, and what is held for one. */
uint64_t space_promised_blocks(const struct pool *pool);

/* What they used at the last checkpoint. */
uint64_t space_merged_blocks(const struct pool *pool);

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

/* The mover has emptied it. */
void space_note_leaving(struct pool *pool, const struct segment *segment);

/* Free segments that no checkpoint could need. */
int64_t space_spare_segments(const struct pool *pool);
bool space_admits_segment(const struct pool *pool);

/* An open segment on the data drives, for new data. On NULL, wait for the pool's progress. */
struct segment *space_take_segment(struct pool *pool);
