/* Gives a closed segment its full redundancy back. This one routine is rebuild, catching up, scrub
 * and replacement: it reads every column that is there, works out what each cell should hold,
 * rewrites the cells that differ, and writes whole the columns that move.
 *
 * A few windows of rows are under way at once, in order, also from one segment into the next. So
 * each drive sees one sequential stream. */
#pragma once

#include "raid/relocation.h"
#include "raid/rows.h"

/* Ready when zeroed, but for the first four. */
struct mender {
    struct raid *raid;
    size_t memory_bytes;
    typeof(((struct row_solver *)0)->list_checksums) list_checksums;
    /* Runs before each window. False ends the mending. May be NULL. */
    bool WAITS (*await_turn)(struct mender *mender);

    struct mutex reading;
    struct latch windows;
    struct list idle_windows;
};

struct mend_findings {
    /* By column, and only where the drive is to blame. In a row of pages that does not match its
     * parity, that is a guess. */
    uint32_t wrong_blocks[POOL_MAX_WIDTH];
    /* A bit for each column whose extent cannot be read, or does not keep what is written. */
    uint32_t bad_extents;
};

/* Ends the relocation, which need not move anything: on 0 it is finished, and else cancelled. What
 * was written is not flushed. In a read-only set, and in a segment of pages, nothing is written.
 *   -EBADMSG  something is beyond repair, or a page is wrong: the live cells have to move
 *   -EAGAIN   a drive has failed, an extent is bad, or `await_turn` said so */
int WAITS mend_segment(struct mender *mender, struct relocation *relocation,
                       struct mend_findings *findings);

/* Mends in place the commits from row `first` up to `end`, and nothing else of the segment. Returns
 * the row up to which all is now right on the drives that are online. */
uint32_t WAITS mend_rows(struct mender *mender, struct segment *segment, uint32_t first,
                         uint32_t end);

/* Frees the memory that is not in use. */
void mender_rest(struct mender *mender);
