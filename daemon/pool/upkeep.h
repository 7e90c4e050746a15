/* The work that a pool does on itself.
 *
 *     steward   sees to the drives: spares, returns, removals, labels; and to the calendar
 *     healer    surveys the segments' needs, mends them, and leaves the rest to the mover
 *     tasks     are how all that looks from outside
 */
#pragma once

#include "pool/need.h"
#include "pool/root.h"
#include "raid/mend.h"

struct healer {
    struct mender mender;
    struct latch jobs;
    bool alert;       /* There may be something to do. */
    bool job_ended;   /* Since the last survey. */
    bool backs_off;   /* The jobs under way are to end now. */
    bool has_errands; /* For the mover. */
    bool is_mending;  /* It has urgent work that it can do. */
    bool has_misfits;
    uint32_t last_id;
    uint64_t suspicions; /* The raid's, as last seen. */
    uint64_t retry_at_ns, saved_at_ns;
    uint64_t durable_at; /* The count of checkpoints that makes all its work durable. */
};

struct task_progress {
    uint64_t remaining_bytes, bytes_per_second;
    uint64_t sampled_at_ns, sampled_bytes;
    uint64_t began_ns, lost_before;
    bool held_up;
};

struct upkeep {
    struct stored_upkeep stored; /* It goes into each root. */
    bool root_is_due, scrub_is_due;
    struct task_progress progress[TASK_KINDS];
    uint64_t counted_repairs, repairs_since_scrub;
    uint64_t surveyed_at_ns; /* For a report; 0 if something has changed since. */
    bool has_bad_extents;    /* In use. The worst such segment can lose: */
    int bad_extent_protection;
    /* It can lose more once so many checkpoints have finished; 0 if nothing is to be saved. */
    uint64_t relieved_at;
    int relieved_protection;
    struct healer healer;
    struct condition steward_wake;
    bool steward_is_called;
};

/* Each runs for as long as the pool does. */
void WAITS steward_run(void *pool);
void WAITS healer_run(void *pool);

void steward_call(struct pool *pool);
void steward_ask_for_root(struct pool *pool);
/* When a spare is to take over from a drive, or NEVER. */
uint64_t steward_spare_due_ns(const struct pool *pool, const struct drive *drive);

/* For a mender. */
bool healer_list_checksums(const struct segment *segment, const struct commit_head *head,
                           uint64_t *checksums);

/* Waits until upkeep may have the drives again, but not if the pool's state calls for a new look.
 * True if it may. */
bool WAITS healer_await_share(struct pool *pool);

/* Takes up the tasks of the root. */
void tasks_resume(struct pool *pool);
/* Starts and ends tasks, as the needs say. */
void tasks_update(struct pool *pool, const struct needs *needs);
void tasks_end(struct pool *pool, enum task_kind kind, enum task_state outcome);
void tasks_begin_scrub(struct pool *pool);
uint64_t tasks_next_scrub_at(const struct pool *pool);

/* These take NO_TASK too. */
bool tasks_is_paused(const struct pool *pool, enum task_kind kind);
bool tasks_is_under_way(const struct pool *pool, enum task_kind kind);
