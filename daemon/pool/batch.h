/* Changes, and how a queue of them becomes a commit. */
#pragma once

#include "pool/blocks.h"
#include "pool/header.h"

struct change {
    enum record_type type;
    uint64_t key, count;
    const struct block_source *source; /* Of RECORD_DATA. */
    bool cacheable;                    /* Likewise. */
    const void *payload;               /* Of a change to the volumes or hosts. */
    const struct header *bypassed;     /* Of RECORD_BYPASS. */

    struct link link;
    uint64_t blocks_taken;
    struct link in_arrival_order;
    uint64_t arrival;
    struct fiber *fiber;
    int result;
};

struct batch_block {
    const void *data; /* The host's. */
    uint64_t key;
    le64 *checksum; /* Its place in the header. */
    bool cacheable;
};

struct batch {
    struct header header;
    struct stripe stripe;
    struct batch_block blocks[STRIPE_MAX_CELLS];
    struct list changes; /* Those that end in this commit. */
};

/* The header is filled in but for its records. Takes from the queue what fits, up to `most_blocks`
 * of data. That may be part of a change. */
void batch_fill(struct batch *batch, struct segment *segment, struct list *queue,
                unsigned most_blocks);

/* Encrypts, checksums and starts to write it. Until then no change that it has a part of is to be
 * answered. */
void WAITS batch_submit(struct pool *pool, struct batch *batch);
