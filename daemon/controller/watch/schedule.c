#include "controller/watch/schedule.h"

#define HOUR_SECONDS UINT64_C(3600)
#define DAY_SECONDS (24 * HOUR_SECONDS)

/* Unix time began on a Thursday. */
#define SINCE_MONDAY_SECONDS (3 * DAY_SECONDS)

const struct schedule_period schedule_periods[PERIOD_COUNT] = {
    [PERIOD_HOURLY] = { "hourly", "keep_hourly", HOUR_SECONDS },
    [PERIOD_DAILY] = { "daily", "keep_daily", DAY_SECONDS },
    [PERIOD_WEEKLY] = { "weekly", "keep_weekly", 7 * DAY_SECONDS },
};

static uint64_t end_of(unsigned period, uint64_t time)
{
    uint64_t length = schedule_periods[period].seconds;
    return time + length - (time + SINCE_MONDAY_SECONDS) % length;
}

static bool serves(const struct volume_record *snapshot, unsigned period)
{
    return snapshot->periods & 1U << period;
}

unsigned schedule_due(const struct history *history, uint64_t now)
{
    unsigned due = 0;
    for (unsigned period = 0; period < PERIOD_COUNT; period++) {
        bool lacking = history->keep[period];
        for (unsigned i = history->count; lacking && i--;)
            lacking = !serves(history->snapshots[i], period) ||
                      end_of(period, history->snapshots[i]->created_at) != end_of(period, now);
        if (lacking)
            due |= 1U << period;
    }
    return due;
}

uint64_t schedule_next(const struct history *history, uint64_t now)
{
    uint64_t next = NEVER;
    for (unsigned period = 0; period < PERIOD_COUNT; period++)
        if (history->keep[period])
            next = MIN(next, end_of(period, now));
    return next;
}

void schedule_expire(const struct history *history, bool *expired)
{
    unsigned newer[PERIOD_COUNT] = {};
    for (unsigned i = history->count; i--;) {
        expired[i] = history->snapshots[i]->periods;
        for (unsigned period = 0; period < PERIOD_COUNT; period++)
            if (serves(history->snapshots[i], period) &&
                (newer[period]++ < history->keep[period] || !history->keep[period]))
                expired[i] = false;
    }
}
