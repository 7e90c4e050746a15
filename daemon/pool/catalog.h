/* The catalog: a checkpoint's volumes and their layers, its segments in use, and the top of its
 * map. Each checkpoint writes it whole, as pages that index pages list, and the root lists those.
 */
#pragma once

#include "pool/header.h"
#include "pool/root.h"

/* The volumes, snapshots and hosts as they are now, to be freed. */
struct roll *catalog_call_roll(const struct pool *pool);

enum { CATALOG_MAX_BLOCKS = CATALOG_MAX_INDEXES * (BLOCK_BYTES / sizeof(struct page_reference)) };

/* Room is kept for these, so they go by the size of the pool's drives. They never change. */
unsigned catalog_max_snapshots(const struct pool_plan *plan);
unsigned catalog_max_layers(const struct pool_plan *plan);

uint64_t catalog_max_blocks(const struct pool_plan *plan, uint64_t segment_count);

/* Follows the merge, with the roll from its freeze, and fills in the checkpoint's part about the
 * catalog. On 0 the catalog is written, but not flushed. Errors are page_write's. */
int WAITS catalog_write(struct pool *pool, const struct roll *roll, struct page_writer *writer,
                        struct stored_checkpoint *checkpoint);

/* Loads the root's catalog into a pool that has no segments or volumes yet.
 * Results are those of a block_read. */
int WAITS catalog_read(struct pool *pool);
