/* The blocks of a pool's volumes. Any number of calls may run at once. Besides those named, the
 * errors are -EIO if the pool has failed, and -ESHUTDOWN (see pool_interrupt). */
#pragma once

#include "pool/volumes.h"

struct block_range {
    unsigned volume;
    uint64_t first, count;
};

enum { POOL_MAX_READ_BLOCKS = 256, POOL_MAX_RESERVE_BLOCKS = 4096 };

/* `data` is aligned to a block. With `cacheable`, what is read may enter the SSD cache.
 *   -EIO     one of the blocks is beyond repair
 *   -ENOKEY  the pool is locked; pool_write gives that too */
int WAITS pool_read(struct pool *pool, struct block_range range, void *data, bool cacheable);

/* Probes that find their pages cached never wait, so a long series has to yield. */
enum { PROBES_BETWEEN_YIELDS = 1024 };

enum block_state { BLOCK_HOLE, BLOCK_RESERVED, BLOCK_DATA, BLOCK_LOST };

/* The state of the range's first block, and a number of blocks from it that share it. */
int WAITS pool_probe(struct pool *pool, struct block_range range, enum block_state *state,
                     uint64_t *count);

/* Whether the range's first block may differ from that of a related volume or snapshot, and a
 * number of blocks from it for which that holds. A block that was written again with the same data
 * does. */
int WAITS pool_compare(struct pool *pool, struct block_range range, unsigned base, bool *changed,
                       uint64_t *count);

/* How much the SSD cache can hold, if there is one. */
uint64_t pool_cache_blocks(const struct pool *pool);

/* The first and the last block may lie apart from the others. Nothing need be aligned. */
struct block_source {
    const void *head, *tail; /* Or NULL. */
    const void *middle;
};

/* On 0 these are on the drives. Each needs a claim first. */
int WAITS pool_write(struct pool *pool, struct block_range range, const struct block_source *source,
                     bool cacheable);
int WAITS pool_reserve(struct pool *pool, struct block_range range);
int WAITS pool_punch(struct pool *pool, struct block_range range);

/* Makes every change that has been answered durable. */
int WAITS pool_flush(struct pool *pool);
/* The same for a volume's host, which also hears, once, of writes lost: see `answered_below`. */
int WAITS pool_flush_volume(struct pool *pool, unsigned number);

/* Space held for a change under way. Nothing is held while `pool` is NULL. */
struct claim {
    struct pool *pool;
    unsigned volume;
    uint64_t blocks, masks;
    bool must_reserve; /* A trim cannot make these blocks read as zeros. */
    struct latch *latch;
};

enum claim_kind {
    CLAIM_WRITE, /* Or a reservation. */
    CLAIM_TRIM,  /* This may shorten the range. */
    CLAIM_CUT,   /* A trim that has to be made whole. */
    CLAIM_PART,  /* A part of one block is zeroed, and then it is written or trimmed. */
};

/* Holds the space that the change could take, until claim_release, whatever the result. In a full
 * pool it first has all refunds paid, then waits until the deadline, while that is worth it. The
 * caller has no other claim. Its errors:
 *   -ENOSPC     there is no room
 *   -EIO        a trim has met more lost blocks than can be reserved
 *   -ECANCELED  `*cancelled` was set, and pool_wake_claims called, while it would have waited */
int WAITS pool_claim(struct pool *pool, struct block_range *range, enum claim_kind kind,
                     uint64_t deadline_ns, const bool *cancelled, struct claim *claim);
/* The volume is set to wait in a full pool, or what was destroyed is still being freed. */
bool pool_is_worth_a_wait(const struct pool *pool, unsigned number);
/* The change is over, one way or the other. */
void claim_release(struct claim *claim);
void pool_wake_claims(struct pool *pool);
