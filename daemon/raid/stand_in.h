/* Long reads from a drive that is away, with one request to each drive that stands in for it. */
#pragma once

#include "raid/read.h"

/* The reads are neighbours in this column and in memory. Those that it can rebuild at the first try
 * get the result 0. The others keep theirs, and are left for raid_reconstruct. */
void WAITS raid_stand_in(struct raid *raid, unsigned column, struct block_read *reads,
                         size_t count);
