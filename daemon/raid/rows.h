/* Works out what consecutive rows of a segment should hold, from what their drives gave.
 *
 * A commit's header has the checksum of each of its blocks. So every data cell is verified by
 * itself, a wrong one is rebuilt from the right ones, and the parity then follows from the data. */
#pragma once

#include "raid/commit.h"
#include "raid/parity.h"

/* Each of the masks has a bit for each column, and there is one for each row. */
struct rows {
    uint32_t first, count;
    uint8_t *memory;  /* For so many rows of rows_columns(). */
    uint32_t *unread; /* The caller sets these. */
    uint32_t *written, *wrong;
};

/* All columns as they were read, and then room for the right parity. */
size_t rows_columns(const struct geometry *geometry);

uint8_t *rows_found(const struct rows *rows, unsigned column, uint32_t row);
/* After rows_solve. A cell that was never written is zeros. */
uint8_t *rows_right(const struct rows *rows, const struct geometry *geometry, unsigned column,
                    uint32_t row);

enum { SOLVER_DECODERS = 64 };

/* Follows one pinned segment from row 0. Ready when zeroed, but for the first three. */
struct row_solver {
    struct raid *raid;
    const struct segment *segment;
    /* Gives the checksum of each block of a commit, or false if its header makes no sense. */
    bool (*list_checksums)(const struct segment *segment, const struct commit_head *head,
                           uint64_t *checksums);

    bool damaged;    /* Some cell is beyond repair. Its row has no `wrong` cells. */
    bool lost_track; /* A header is, so nothing is known of the rows from there on. */

    uint32_t commit_row, commit_end_row;
    unsigned last_fill;
    uint64_t checksums[STRIPE_MAX_CELLS]; /* Of the commit's cells, row by row. */
    _Alignas(8) uint8_t header[BLOCK_BYTES];
    struct {
        uint32_t sources, target;
        struct parity_decoder decoder;
    } decoders[SOLVER_DECODERS];
};

/* Puts the data cells right, and fills in `written` and `wrong`. It reads from the drives only
 * where what is in memory does not do. Pages have no checksum here: a row of them whose parity does
 * not match counts as damage. */
void WAITS rows_solve(struct row_solver *solver, struct rows *rows);
