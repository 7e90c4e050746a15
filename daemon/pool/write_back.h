/* Write-back: the log lives in mirrored segments on the cache drives, and is destaged from there.
 *
 *     off --- enough cache drives are online ---> active
 *      ^                                             | one fails, joins or is to leave,
 *      |                                             v or the policy changes
 *      +------ no segment is left on them ------- draining
 *
 * The drives that write back, and the number of copies, are fixed from leaving `off` until coming
 * back to it. The root names them before the first such segment is written. The map and the catalog
 * are always on the data drives, so losing the cache loses what is dirty, and not the pool.
 */
#pragma once

#include "pool/batch.h"
#include "pool/evacuate.h"

struct write_back {
    bool active;
    struct evacuator destager;
    uint64_t last_write_ns;
    double owed_to_bypass; /* In changes: spreads those that a full cache turns away. */
    uint64_t discarded_since;
};

/* While a pool is assembled: refuses it if the cache is gone, or else notes that it is discarded.
 */
int write_back_check_drives(struct pool *pool, struct error *error);

/* After recovery, and before the checkpoint that follows it. */
void write_back_resume(struct pool *pool);

/* How many copies it could keep now, by the policy and the drives. 0 if it must be off. */
unsigned write_back_possible_copies(const struct pool *pool);

/* Starts to drain if the drives that write back are no longer those that should. */
void write_back_review(struct pool *pool);

/* The steps from and to `off`. Each stores a root. */
int WAITS write_back_begin(struct pool *pool);
int WAITS write_back_end(struct pool *pool);

/* Whether a write is to bypass the log. */
bool write_back_declines(struct pool *pool, const struct change *change);

/* An open segment on the cache drives. On NULL, wait for the pool's progress. */
struct segment *write_back_take_segment(struct pool *pool);

/* Destages, and takes the steps above, for as long as the pool runs. */
void WAITS write_back_run(void *pool);

struct write_back_report write_back_describe(const struct pool *pool);
