/* A pool's long work. It has one task of each kind, which starts by itself when there is such work,
 * and resumes by itself when the pool is opened. The last outcome is kept until the next start. */
#pragma once

#include "pool/pool.h"

enum task_kind {
    TASK_REBUILD, /* Restores redundancy: catching up, a spare, free space, a retired extent. */
    TASK_REPLACE, /* Copies a drive that still reads to the one that replaces it. */
    TASK_RESHAPE, /* Restripes after a grow, a removal or a migration. */
    TASK_SCRUB,
    TASK_KINDS,
};

/* These numbers are stored on the drives. */
enum task_state {
    TASK_NONE,    /* There has never been one. */
    TASK_WAITING, /* It is due, or is held up: see `note`. */
    TASK_RUNNING,
    TASK_PAUSED,
    TASK_DONE,
    TASK_FAILED,
    TASK_CANCELLED,
};

static inline bool task_is_under_way(enum task_state state)
{
    return state >= TASK_WAITING && state <= TASK_PAUSED;
}

struct task_report {
    enum task_state state;
    uint64_t done_bytes, total_bytes;
    uint64_t bytes_per_second;     /* Of late. 0 unless it runs, or if that is not known yet. */
    uint64_t seconds_left;         /* NEVER if that is not known. */
    uint64_t started_at, ended_at; /* In Unix seconds, or 0. */
    uint64_t repaired_blocks, lost_blocks; /* That it has found. */
    const char *note;                      /* Why it waits or has failed, as a sentence; or "". */
};

/* "rebuild", "replace", "reshape" or "scrub". */
const char *task_name(enum task_kind kind);

/* Counts work that is due too, also just after the change that causes it. */
struct task_report pool_task(struct pool *pool, enum task_kind kind);

/* These give -ENOENT unless the task is under way. A pause outlasts a restart. */
int WAITS pool_pause_task(struct pool *pool, enum task_kind kind, bool paused, struct error *error);
/* A scrub stops. A replacement, a removal or a migration is turned round, if the old shape still
 * fits, and the data that has moved goes back. The rest give -EINVAL. */
int WAITS pool_cancel_task(struct pool *pool, enum task_kind kind, struct error *error);

/* Starts a scrub now, or resumes the one that is under way. */
int WAITS pool_start_scrub(struct pool *pool, struct error *error);

/* The caller has checked the ranges. */
int WAITS pool_set_upkeep(struct pool *pool, struct upkeep_settings settings, struct error *error);

struct check_report {
    uint64_t checked_bytes;
    uint64_t wrong_blocks; /* That a scrub would repair. Those of absent drives are not counted. */
    uint64_t lost_blocks;  /* pool_find_lost lists them. */
    uint64_t wrong_blocks_by_drive[POOL_MAX_DRIVES];
    bool wrong_labels[POOL_MAX_DRIVES]; /* A label or the newest root, at one end. */
};

/* Scrubs a pool that was opened read-only, and repairs nothing. It ends early with -ESHUTDOWN after
 * pool_interrupt. `report` is kept up to date meanwhile. */
int WAITS pool_check(struct pool *pool, struct check_report *report);
