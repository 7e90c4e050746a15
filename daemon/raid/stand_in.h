/* Long reads from a drive that is away, with one request to each drive that stands in for it. */
#pragma once

#include "raid/read.h"

/* Its buffers are its own, so that no small repair waits behind a large one. */
#define STAND_IN_BYTES (2 * MIB)

/* The reads are neighbours in this column and in memory. Once the latch is down, those that could
 * be rebuilt at the first try have the result 0. The others are left for raid_reconstruct. */
void WAITS raid_stand_in(struct raid *raid, unsigned column, struct block_read *reads, size_t count,
                         struct latch *latch);
