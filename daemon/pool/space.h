/* Two kinds of room. Blocks are promised to volumes, up to the usable size: a write that does not
 * fit there is refused. Segments are where writes go: for one of those a write only ever waits,
 * since the usable size leaves the mover enough to free. */
#pragma once

#include "pool/reserves.h"
#include "pool/snapshots.h"
#include "runtime/sync.h"

struct pool_volume;

/* Charges that the tree may not have counted yet: for changes under way, in the active table, and
 * in the frozen one. */
struct pending {
    uint64_t claimed, active, frozen;
};

/* How long a change of the volumes waits for a sweep to make room. */
#define FREEING_WAIT_NS (60 * SECOND_NS)

/* A mask takes no cell, but the map's pages need room for it. */
enum { MASKS_PER_BLOCK = 8 };

struct space {
    uint64_t used_blocks; /* Never less than the truth, and exact when the tables are empty. */
    /* The volume that is being made thick, or grown as such, and its size then; or 0. */
    unsigned holder;
    uint64_t held_blocks;
    uint64_t sealed_blocks; /* Held for what snapshots of thick volumes are about to keep. */
    struct pending strays;  /* Blocks from before a takeover, whose layers are not known. */
    struct pending masks;
    uint64_t doomed_blocks;              /* In the dead layers of families that are being swept. */
    uint64_t merged_masks, fitted_masks; /* In the tree; and that the reserves allow for. */

    struct latch guesses; /* Changes under way that were charged without a lookup. */
    /* Those whose charge rests on what their volume shares, which a snapshot changes. None begins
     * while one is being taken. */
    struct latch surveyed;
    bool sealing;
    uint64_t seal_count;
    unsigned waiter_count;
    uint64_t refund_count;
    struct condition changed;

    struct reserves reserves;
    int64_t leaving_segments; /* Emptied by the mover, and waiting for a checkpoint. */
    bool segments_die;        /* The last checkpoint freed some that the mover had not emptied. */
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

uint64_t space_free_blocks(const struct pool *pool);

/* Without its snapshots. */
uint64_t space_of_volume(const struct pool *pool, unsigned number);

/* The same, were it thin. */
uint64_t space_written_by(const struct pool_volume *volume);

/* Masks in the tree, and that it may come to have. */
uint64_t space_masks(const struct pool *pool);
/* What those that it does not have yet are charged, in blocks. */
uint64_t space_of_pending_masks(const struct pool *pool);

/* The volume is about to leave its layer, which may yet get its changes under way. */
void space_leave_layer(struct pool_volume *volume);

/* After a change to the volumes or the tree. */
void space_recount(struct pool *pool);
/* Something has been trimmed, so a checkpoint may find room. */
void space_note_refund(struct pool *pool);

void space_freeze(struct pool *pool);
void space_note_merged(struct pool *pool);

/* From claims.c. These hold what a change of the volumes needs, until space_let_go. It is to be
 * appended to the log with no wait between. */
int WAITS space_hold(struct pool *pool, unsigned number, const struct volume_settings *settings,
                     struct error *error);
int WAITS space_hold_snapshots(struct pool *pool, const struct snapshot_order *orders,
                               unsigned count, struct error *error);
void space_let_go(struct pool *pool);

/* The mover has emptied it. */
void space_note_leaving(struct pool *pool, const struct segment *segment);

/* Free segments that no checkpoint could need. */
int64_t space_spare_segments(const struct pool *pool);
bool space_admits_segment(const struct pool *pool);

/* The same; but if not, the mover is to make it so. */
bool space_ask_for_segment(struct pool *pool);

/* An open segment on the data drives, for new data. On NULL, wait for the pool's progress. */
struct segment *space_take_segment(struct pool *pool);
