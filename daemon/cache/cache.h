/* Clean copies of blocks on SSD. A copy counts only if it matches the checksum that the caller
 * expects, so the cache can be lost, stale or torn without harm. */
#pragma once

#include "drive/drive.h"

#define CACHE_MIN_MEMORY_BYTES (256 * KIB)

struct cache;

/* The part of a drive that the cache may use, in whole blocks. */
struct cache_area {
    struct drive *drive;
    uint64_t offset, length;
};

struct cache_report {
    uint64_t size_bytes;   /* Of the areas. */
    uint64_t usable_bytes; /* What the memory can index, of the drives that are online. */
    uint64_t used_bytes;
    uint64_t memory_for_all_bytes; /* The `memory_bytes` that would index all of it. */
};

/* `memory_bytes` bounds the index and the buffers together. `identity` is random, and tells this
 * pool's slabs from another's. Drives may be missing, or fail at any time. The index loads in the
 * background; until then, a block may miss. */
struct cache *cache_open(const struct cache_area *areas, unsigned area_count, size_t memory_bytes,
                         uint64_t identity);

/* Waits until the index is loaded, but for a second at the most. */
void WAITS cache_await_index(struct cache *cache);

/* No cache_read may be under way. */
void WAITS cache_close(struct cache *cache);

struct cache_block {
    uint64_t key; /* Any number that names the block. */
    uint64_t checksum;
    void *data; /* Aligned to a block. */
    bool hit;
};

/* Fills and verifies the blocks that it has, and sets `hit` on each. It may overwrite the others.
 */
void WAITS cache_read(struct cache *cache, struct cache_block *blocks, size_t count);

/* Offers a block just read from, or written to, the pool; it replaces any copy under its key.
 * Copies the data, and may decline: a full cache takes a block only at its second offer, and a busy
 * one takes none. */
void cache_offer(struct cache *cache, uint64_t key, const void *data);

void cache_forget(struct cache *cache, uint64_t key);

void cache_describe(const struct cache *cache, struct cache_report *report);
