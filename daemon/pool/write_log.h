/* The log: every change to a pool's volumes, in one order.
 *
 * The changes that arrive in one turn of the loop become one commit. A few commits are written at
 * once, but each is applied and answered only after all before it: recovery stops at the first gap.
 */
#pragma once

#include "pool/batch.h"
#include "pool/packing.h"
#include "pool/tail.h"

struct log_position {
    struct segment *segment;   /* NULL if the log has none. */
    struct segment *successor; /* Is chosen before anything is written to `segment`. */
    uint32_t row;
    uint64_t sequence;
};

/* Steps past the commit at `position`, into the successor if that commit is the last. */
void log_position_advance(struct log_position *position, const struct header *header);

struct write_log {
    struct log_position head, applied;
    bool reachable; /* A durable root leads to the head. */
    bool stalled;   /* It waits for a segment, a checkpoint or a flush. */
    struct list queue;
    struct packing packing;
    struct condition work;
    struct log_slot *slots; /* For the commits from `applied` to `head`. */
    struct list unanswered; /* Also those that bypass the log. */
    uint64_t arrivals;
    struct condition answered;
    bool segment_must_end; /* So that what it holds can be destaged. */

    /* Sequences: below the first, all is durable; below the second, a header says so; from the
     * third on, commits are empty. */
    uint64_t flushed_below, announced_below, content_below;
    uint64_t data_drives_below; /* From this one on, commits are wholly on cache drives. */
    uint64_t applied_blocks, flushed_blocks;
    uint64_t applied_bytes; /* Of the rows that commits take, without parity. */
    struct tail *tail;      /* Or NULL. */
    struct mutex flushing;
    struct condition flush_wanted;
    struct timer marker_timer;
    bool marker_due;
};

/* NULL if the pool cannot spare one yet. */
struct segment *write_log_take_first_segment(struct pool *pool);

/* Starts the log's fibers. A durable root names `segment`; if that is NULL, the log has none until
 * write_log_freeze gives it one. */
void write_log_start(struct pool *pool, uint64_t sequence, struct segment *segment);
/* Its fibers see that the pool is stopping, or has failed. */
void write_log_wake(struct pool *pool);
/* Follows the end of its fibers, and closes its segments. */
void WAITS write_log_finish(struct pool *pool);

/* On 0 the change is on the drives and in the map. Otherwise it may be, in whole or in part. */
int WAITS write_log_append(struct pool *pool, struct change *change);

void write_log_answer(struct write_log *log, struct list *changes, int result);

/* Returns once every change queued so far has been answered. */
void WAITS write_log_drain(struct pool *pool);

/* Where replay would start, for a checkpoint that begins now. */
struct log_position write_log_freeze(struct pool *pool);

/* Makes the changes of a commit that is on the drives. Returns how many blocks it wrote. */
unsigned write_log_apply(struct pool *pool, struct segment *segment, const struct header *header);

/* From flush.c. The unflushed tail is bounded, since recovery reads all of it. */
bool write_log_tail_is_full(const struct write_log *log);
void write_log_limit_tail(struct pool *pool);
void WAITS write_log_run_flusher(void *pool);
