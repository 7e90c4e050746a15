/* How a pool's segments are shared out. */
#pragma once

#include "pool/pool.h"
#include "raid/raid.h"

/* The mover can always count on this many free segments. */
enum { MOVER_RESERVE_SEGMENTS = 4 };

/* A segment fuller than this is not worth cleaning: headers would eat the gain. The usable size
 * leaves the average below it, so a pool that is out of segments always has one that is. */
enum { CLEANABLE_PERCENT = 94 };

struct layout plan_layout(const struct pool_plan *plan);

/* Segments set aside for the map and the catalog, at their worst. */
uint64_t plan_page_segments(const struct pool_plan *plan);

/* Segments that could be free in a full pool, beyond the mover's reserve. */
uint64_t plan_slack_segments(const struct pool_plan *plan);
