/* What a pool has done between two reports of it, and the findings that follow from that. */
#pragma once

#include "common/client.h"
#include "common/tally.h"

/* A rate below this is too little load to judge by. */
enum { STUDY_MIN_REQUESTS_A_SECOND = 10 };

/* Of a volume or a drive, or of several together. */
struct activity {
    const json_t *item; /* The later VOLUME or DRIVE. */
    double reads, writes, partial_writes, read_bytes, write_bytes, read_us, write_us;
    double cache_hits, cache_misses;
    double busy, throttled; /* Shares of the time. */
    double queue_depth;     /* While it was busy. */
};

struct study {
    const json_t *before, *pool;
    const char *name;
    double seconds;
    bool has_tasks; /* Their work would pass for trouble. */

    struct activity *volumes, *drives; /* The latter are the data drives that are online. */
    size_t volume_count, drive_count;
    struct activity hosts, all_drives; /* Sums; but `busy` is the mean. */

    json_t *findings;
};

/* The reports are brief ones, and outlast the study. */
struct study study_begin(const json_t *before, const json_t *after, double seconds,
                         json_t *findings);
void study_end(struct study *study);

/* By how much a counter of the POOL has risen. */
double study_rise(const struct study *study, const char *key);

static inline bool study_is_enough(const struct study *study, double requests)
{
    return requests >= STUDY_MIN_REQUESTS_A_SECOND * study->seconds;
}

static inline double activity_latency_ms(const struct activity *activity)
{
    return (activity->read_us + activity->write_us) / 1000 /
           MAX(activity->reads + activity->writes, 1);
}

/* Appends a FINDING. It takes `message` and `command`; `pool` and `subject` may be NULL. */
void advice_add(json_t *findings, const char *kind, const char *pool, const char *subject,
                char *message, char *command);

void advise_on_drives(const struct study *study);
void advise_on_volumes(const struct study *study);
/* `has_global_spare`: one that would do for this pool. */
void advise_on_pool(const struct study *study, bool has_global_spare);
