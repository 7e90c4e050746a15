/* The map: for each block of each volume, where it is and what its checksum is.
 *
 *     active table    takes every change, and never waits
 *     frozen table    is being merged by a checkpoint
 *     tree            a copy-on-write B+tree, whose only writer is that merge
 *
 * A lookup asks them in that order. A key that none of them has reads as zeros.
 */
#pragma once

#include "map/page.h"

/* A key is a family (12 bits), a block (36 bits) and a layer (16 bits, so far always 0). */
enum { MAP_FAMILIES = 4096 };
#define KEY_STEP (UINT64_C(1) << 16)
#define FAMILY_BLOCKS (UINT64_C(1) << 36)

static inline uint64_t map_key(unsigned family, uint64_t block)
{
    return (family * FAMILY_BLOCKS + block) * KEY_STEP;
}

static inline unsigned key_family(uint64_t key)
{
    return key / KEY_STEP / FAMILY_BLOCKS;
}

/* The addresses that are no cell. */
enum {
    ADDRESS_NONE = 0,     /* Zeros. Never stored. */
    ADDRESS_RESERVED = 1, /* Zeros, for which space is set aside. */
    ADDRESS_LOST = 2,     /* An error, until the block is written again. */
};

struct map_changes {
    struct table entries;
    struct table holes; /* Ranges. An entry inside one is newer than it. */
};

/* What the tree holds; during a merge, somewhere between the old tree and the new. Its cells are
 * counted in their segments. */
struct map_tally {
    uint64_t family_blocks[MAP_FAMILIES];
    uint64_t lost_blocks, pages;
};

struct map {
    struct raid *raid;
    struct page_cache *cache;
    struct map_changes active, frozen;
    uint64_t change_count;

    struct page_reference root;
    unsigned height; /* 0 while the tree is empty. */
    uint64_t tree_version;
    struct map_tally tally;

    /* Ranges whose pages were beyond repair. In them, a key that the tree lacks is lost. */
    struct table doubtful;
    /* A page is beyond repair, so the counts include what it named: see MERGE_REWRITE. */
    bool damaged;
    /* Give up on such a page even while a drive is absent that might bring it back. */
    bool accepts_loss;
};

enum { MAX_DOUBTFUL_RANGES = 4096 };

struct map *map_create(struct raid *raid, size_t cache_bytes);
void WAITS map_destroy(struct map *map);

void map_put(struct map *map, struct map_entry entry);
void map_punch(struct map *map, struct key_range range);

/* The memory of the active table. */
size_t map_change_bytes(const struct map *map);

/* Gives the entry as of the moment it returns: pin its segment before waiting again. `until`, if
 * asked for, is a later key before which nothing differs.
 *   -EBADMSG  a page is beyond repair; the entry says that the block is lost
 *   -EIO      the pool is broken */
int WAITS map_get(struct map *map, uint64_t key, struct map_entry *entry, uint64_t *until);

/* Starts a new active table. The last frozen one has been merged. */
void map_freeze(struct map *map);

enum merge_scope {
    MERGE_CHANGES,  /* Rewrite only the pages that change. */
    MERGE_RELOCATE, /* Also those in segments that are due to leave. */
    MERGE_REWRITE,  /* Rewrite all, give up discarded cells, and count everything afresh. */
};

/* Merges the frozen table into a new tree, while lookups and changes go on. On 0 that tree is in
 * use and written, but not flushed. After an error lookups stay right but the counts do not:
 * nothing may be checkpointed again. Errors are page_write's, and
 *   -EBADMSG  see `accepts_loss` */
int WAITS map_merge(struct map *map, struct page_writers *writers, enum merge_scope scope);

void map_changes_punch(struct map_changes *changes, struct key_range range);
void map_changes_clear(struct map_changes *changes);
