/* The catalog: a checkpoint's volumes, its segments in use, and the top of its map.
 * Each checkpoint writes it whole, as pages that index pages list, and the root lists those. */
#pragma once

#include "pool/header.h"
#include "pool/root.h"

/* The volumes as they were when a checkpoint began. */
struct volume_snapshot {
    unsigned count;
    struct stored_volume volumes[POOL_MAX_VOLUMES];
};

enum { CATALOG_MAX_BLOCKS = CATALOG_MAX_INDEXES * (BLOCK_BYTES / sizeof(struct page_reference)) };

uint64_t catalog_max_blocks(uint64_t segment_count, unsigned width);

/* Follows the merge, and fills in the checkpoint's part about the catalog. On 0 the catalog is
 * written, but not flushed. Errors are page_write's. */
int WAITS catalog_write(struct pool *pool, const struct volume_snapshot *snapshot,
                        struct page_writer *writer, struct stored_checkpoint *checkpoint);

/* Loads the root's catalog into a pool that has no segments or volumes yet.
 * Results are those of a block_read. */
int WAITS catalog_read(struct pool *pool);
