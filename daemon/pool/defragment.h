/* Scattered writes leave a volume's neighbours far apart, which costs a sequential read a seek
 * each. So on drives that seek, an idle pool goes through its map and rewrites the worst stretches.
 */
#pragma once

#include "common/base.h"

struct pool;

/* Ready when zeroed. A pass is then due, since the last one may have been cut off. */
struct defragmenter {
    bool is_done;
    uint64_t next_key, read_until;
    uint64_t began_at_blocks; /* The log's count of blocks when the last pass began. */
};

/* When the next step is to be taken, or NEVER until the pool's progress says otherwise. */
uint64_t defragment_due_ns(const struct pool *pool);

/* For the mover. */
void WAITS defragment_step(struct pool *pool);
