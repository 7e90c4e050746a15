/* Runs scenarios, each from many seeds, and counts what happened in them.
 *
 *   PROGRAM [SCENARIO]     all of the program's scenarios, or one
 *   LUND_TEST_FULL=1       four times the seeds, and every cut of a sweep and not every fifth
 *   LUND_SIM_SEED=7        only this seed; or a range, as in 1000-2000
 *   LUND_SIM_CUT=52        only this cut of a sweep
 *   LUND_TEST_LOG=1        tell every step, along with the engine's log
 */
#pragma once

#include "runtime/loop.h"

enum event {
    REQUESTS,
    KILLS,
    POWER_CUTS,
    TAKEOVERS,
    HANDOVERS,
    CUT_RECOVERIES,
    CUT_CHANGES,
    DRIVE_LOSSES,
    CATCH_UPS,
    OUTAGES,
    CHECKPOINTS,
    MOVED_BLOCKS,
    REPAIRED_BLOCKS,
    PAGED_MAPS,
    CACHE_HITS,
    DESTAGED_BLOCKS,
    BYPASSED_BLOCKS,
    FULL_POOLS,
    FULL_FILE_SYSTEMS,
    UNREADABLE_RANGES,
    REFUSED_OPENS,
    LATE_WRITES,
    RETURNS,
    REBUILDS,
    REPLACEMENTS,
    RESHAPES,
    SCRUBS,
    REFUSED_CHANGES,
    RETIRED_EXTENTS,
    LOST_WRITES,
    SNAPSHOTS,
    CLONES,
    ROLLBACKS,
    CENSUSES,
    DEFRAGMENTED_BLOCKS,
    DISCARDS,
    EVENT_KINDS,
};

#define SEEN(event) (UINT64_C(1) << (event))

struct trial {
    uint64_t seed;
    /* In a sweep, the I/O at which to cut. It counts up until a trial ends before its cut. */
    uint64_t cut;
    bool was_cut;
};

struct scenario {
    const char *name;
    void (*run)(struct trial *trial);
    unsigned seeds;
    uint64_t must_see; /* Without these events the scenario has proved nothing, and fails. */
};

#define SCENARIO(function) #function, function

int trial_main(const struct scenario *scenarios, size_t count, char **argv);

void trial_count(enum event event, uint64_t times);

/* A trial that goes for long without calling this is taken to hang. */
void trial_progress(void);

void trial_trace(const char *format, ...) PRINTF(1, 2);

/* Says how to replay the trial, and aborts. */
_Noreturn void trial_fail(const char *format, ...) PRINTF(1, 2);

#define EXPECT(condition, ...) ((condition) ? (void)0 : trial_fail(__VA_ARGS__))

static inline uint64_t below(uint64_t limit)
{
    assert(limit);
    return loop_random() % limit;
}

static inline uint64_t between(uint64_t least, uint64_t most)
{
    return least + below(most - least + 1);
}

/* Never, if `rate` is 0. */
static inline bool one_in(uint64_t rate)
{
    return rate && !below(rate);
}

/* From 1 to `most`, with every order of magnitude about as likely as any other. */
static inline uint64_t skewed(uint64_t most)
{
    return between(1, most >> below(64 - __builtin_clzll(most)));
}
