/* Shares a pool's window among its volumes: minimums first, and the rest equally.
 *
 *                      +-> reserved line: by operations over the minimum --+
 *     a volume's jobs -+                                                   +-> window -> engine
 *                      +-> shared line: by operations ---------------------+
 *
 * A job is *reserved* if it starts while its volume is due, that is, not ahead of its minimum.
 * Reserved jobs give way only to each other. Shared jobs get what those leave of the window, so a
 * volume that has fallen behind, and has a window's worth of jobs, has the drives to itself until
 * it has caught up. Nothing here needs to know how fast the pool is.
 *
 * A volume that has the pool to itself never waits, and one that is idle is on no list. */
#pragma once

#include "qos/line.h"
#include "qos/window.h"
#include "runtime/loop.h"

/* A request, from when its volume's limits let it go until it ends. */
struct job {
    struct link link;
    struct share *share;
    const struct request *request;
    enum { JOB_OVER, JOB_WAITING, JOB_RESERVED, JOB_SHARED } state;
    bool is_counted; /* In its share's `change_count`. */
    uint64_t started_ns, price, claim;
};

/* A volume's standing. Zero it and set `scheduler`. */
struct share {
    struct scheduler *scheduler;
    uint64_t min_iops;
    uint64_t due_ns; /* It has had its minimum up to this time. */

    struct list waiting;
    struct place reserved_place, shared_place; /* In line while jobs wait. */
    unsigned job_count, read_count;
    unsigned change_count; /* Under way, also those that have left the window. */
    uint64_t reserved_load, shared_load, claimed; /* Its parts of the scheduler's. */
    uint64_t kept; /* The part of `claimed` that no job has at present. */
    struct timer keeping;
    struct read_history reads;

    struct link link;
    bool active;
    bool has_waited;                /* While it was due, since the last tick. */
    unsigned most_jobs, most_reads; /* At once, since the last tick. */
};

/* Zero it, and set the first two. It may be freed once every share has been retired. */
struct scheduler {
    /* The job's request may start. Must not wait, or call the scheduler except to submit more jobs
     * of the same share. */
    void (*start)(struct job *job);
    struct window window;

    struct list active;
    unsigned active_count;
    uint64_t active_min_iops;
    struct line reserved_line, shared_line;
    bool starting;

    /* The prices of the jobs under way, and what the reserved ones deny to shared jobs. */
    uint64_t reserved_load, shared_load, claimed;
    /* While the shared line has stood still: the reserved operations, and the ticks. */
    uint64_t passed_operations, passed_ticks;

    /* The jobs in the window that go through the log, and when that last made progress. */
    struct list changes;
    uint64_t progress_ns;
    bool log_is_stuck;

    struct timer timer; /* Runs while any share is active. */
    uint64_t ticks, ticked_ns;
    double promised, missed; /* Operations of the minimums, in this second. */
    unsigned missed_percent; /* In the last. */
};

/* Applies at once, also to the jobs that wait. 0 is none. */
void share_set_minimum(struct share *share, uint64_t min_iops);

/* The job starts when its turn comes, perhaps before this returns. */
void share_submit(struct share *share, struct job *job, const struct request *request);

/* The job has ended, is to wait for something other than the drives, or is withdrawn before it has
 * started. It may be called again; for a change, that only counts as progress of the log. */
void share_finish(struct share *share, struct job *job);

/* It has no jobs, and may then be freed. */
void share_retire(struct share *share);

/* How much of the minimums of its busy volumes the pool has lately met: 100, unless they add up to
 * more than it can do. */
unsigned scheduler_minimums_percent(const struct scheduler *scheduler);
