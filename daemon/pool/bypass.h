/* While the log is on the cache drives, data that does not belong there goes straight to the data
 * drives, in commits of its own. When one has landed, a record of it goes in the log, and only then
 * does it count. So a slow write here holds up nothing in the log. */
#pragma once

#include "pool/batch.h"

struct bypass {
    struct list queue;
    struct condition work;
    struct segment *segment;
    uint32_t row;

    struct bypass_slot *slots;
    uint64_t submitted, recorded, answered; /* Commits, which pass each step in order. */
    struct condition turn;
};

void bypass_start(struct pool *pool);
/* Follows the end of the pool's fibers. */
void WAITS bypass_finish(struct pool *pool);

/* It is answered like a change in the log's own queue. */
void bypass_append(struct pool *pool, struct change *change);
