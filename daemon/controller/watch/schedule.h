/* When a volume gets a snapshot, and which of them go: a function of the time and the records
 * alone, so that a takeover or a restart needs no state.
 *
 * The clock only says whether the present hour, day or week has its snapshot yet. What goes is
 * decided by counting in the order of creation. So a jump of the clock, however far, costs each
 * schedule one snapshot. */
#pragma once

#include "pool/volumes.h"

struct schedule_period {
    const char *name, *setting; /* "hourly", "keep_hourly" */
    uint64_t seconds;
};

/* They begin on the hour, at midnight and on Monday, in UTC. */
extern const struct schedule_period schedule_periods[PERIOD_COUNT];

struct history {
    const uint16_t *keep;                         /* The volume's, by period. */
    const struct volume_record *const *snapshots; /* The oldest first. */
    unsigned count;
};

/* A bit for each period that needs a snapshot now. One snapshot serves them all. */
unsigned schedule_due(const struct history *history, uint64_t now);

/* When the next period begins that the volume has a schedule for, or NEVER. */
uint64_t schedule_next(const struct history *history, uint64_t now);

/* Sets expired[i] for each snapshot that is past the count of every schedule that it was taken for.
 * A schedule that has been turned off keeps all of its own. */
void schedule_expire(const struct history *history, bool *expired);
