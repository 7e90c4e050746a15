/* When the log's queue becomes a commit, and how much of it.
 *
 * A commit costs each drive a request, and the pool a header and perhaps a part-filled row, however
 * small it is. So while some are being written, the next waits until it is as large as they are
 * together, or large in itself.
 *
 * While the mover cleans, each wasted cell has to be won back by moving others. Then a commit also
 * waits a moment for as many blocks as were under way at the last one, and ends on a full row. */
#pragma once

#include "raid/segment.h"

struct pool;

/* Ready when zeroed. */
struct packing {
    uint64_t thrifty_until_ns;
    uint64_t crowd_blocks;
    struct timer linger; /* Wakes the log's writer. */
    bool has_lingered;
};

/* For the mover, as it goes. */
void packing_note_cleaning(struct packing *packing);

/* Both take the blocks of the commits that are being written. */
bool packing_is_ready(struct pool *pool, uint64_t writing_blocks);
/* A commit is being made. Returns the most blocks that it is to take. */
unsigned packing_begin_commit(struct pool *pool, uint64_t writing_blocks);
