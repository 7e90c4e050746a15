/* Consecutive rows of a segment, gathered in memory so that each drive gets one write. */
#pragma once

#include "drive/kept_blocks.h"
#include "raid/raid.h"

enum { STRIPE_MAX_CELLS = 384 };

/* Ready when zeroed, and can be used again once written. */
struct stripe {
    struct segment *segment;
    uint32_t first_row, rows;
    unsigned last_fill; /* The rows before the last are full. */

    /* Runs when every column has landed or failed, perhaps before stripe_submit returns, and must
     * not wait. A drive that fails is no error by itself: see raid_is_broken. */
    void (*done)(struct stripe *stripe);
    bool starved; /* A column was given up for lack of room under its drive. */

    struct raid *raid;
    struct kept_blocks *memory;
    size_t capacity_blocks, column_bytes;
    struct latch writing;
    struct drive_io writes[POOL_MAX_WIDTH];
};

/* Makes room for `cells`, which fill rows from `first_row` on. */
void stripe_begin(struct stripe *stripe, struct segment *segment, uint32_t first_row,
                  unsigned cells);

/* `row` counts from the stripe's first. */
uint8_t *stripe_cell(const struct stripe *stripe, unsigned column, uint32_t row);

/* Computes the parity. It changes only the stripe's memory, so any thread may. */
void stripe_encode(struct stripe *stripe);
/* Starts to write all columns. */
void stripe_write(struct raid *raid, struct stripe *stripe);
/* Does both. */
void stripe_submit(struct raid *raid, struct stripe *stripe);

/* Waits for a submitted stripe. 0 if the pool can read it back, else -EIO or -ENOSPC. */
int WAITS stripe_await(struct stripe *stripe);

/* For a stripe whose data is known to be right: rewrites the cells that differ on the drives, and
 * only those, since a rewrite can be torn in turn. */
int WAITS stripe_mend(struct raid *raid, struct stripe *stripe);

/* Waits for its writes, and frees its memory. */
void WAITS stripe_free(struct stripe *stripe);
