/* Counts the requests of one volume or drive.
 *
 * A meter has no timer. Each call first brings its tally up to the present, and keeps a copy from
 * each of the last two multiples of METER_PERIOD_NS. The older copy is where "recent" begins. */
#pragma once

#include "common/tally.h"

#define METER_PERIOD_NS (2 * SECOND_NS)

struct meter {
    uint64_t started_ns;
    unsigned in_flight, held; /* Requests under way, and meter_holds not yet released. */
    struct tally total, newer, older;
};

/* Counts from nothing. */
void meter_start(struct meter *meter);
/* Goes on where a dead controller stopped, perhaps in the middle of a call. */
void meter_resume(struct meter *meter);

/* A request has arrived. Gives the time, for meter_end. */
uint64_t meter_begin(struct meter *meter);

/* The volume's limits hold requests back from the first of these until the second. */
void meter_hold(struct meter *meter);
void meter_release(struct meter *meter);

struct metered_request {
    enum io_kind kind;
    uint64_t bytes, operations, begun_ns;
    bool is_partial_write;
};

/* `result` is 0 or a negative errno. A request that was called off counts for nothing. */
void meter_end(struct meter *meter, struct metered_request request, int result);

/* Blocks that were looked for in the SSD cache. */
void meter_count_cache(struct meter *meter, uint64_t hits, uint64_t misses);

/* Brings `total` up to date, and gives what of it falls in the last one to two periods. */
void meter_read(struct meter *meter, struct tally *recent);
