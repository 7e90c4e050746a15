/* The map: for each block of each volume, where it is and what its checksum is.
 *
 *     active table    takes every change, and never waits
 *     frozen table    is being merged by a checkpoint
 *     tree            a copy-on-write B+tree, whose only writer is that merge
 *
 * A lookup asks them in that order. A block that none of them has reads as zeros. With snapshots, a
 * block has a version in each layer that changed it: see lineage.h. The tables only say what
 * happened to which layer, and the merge works out what that leaves.
 */
#pragma once

#include "map/changes.h"
#include "map/lineage.h"
#include "map/page.h"
#include "raid/gather.h"

/* What the tree holds; during a merge, somewhere between the old tree and the new. Its cells are
 * counted in their segments, and its entries in their layers. */
struct map_tally {
    uint64_t lost_blocks, pages;
};

struct map {
    struct raid *raid;
    struct page_cache *cache;
    struct map_changes active, frozen;
    uint64_t change_count;
    struct lineage lineage;
    bool merging;
    unsigned sweep_leaves; /* How many one merge may sweep. */
    unsigned next_swept_family;
    unsigned window_leaves;   /* How many are read ahead at once. */
    struct gatherer gatherer; /* The merge's. */

    struct page_reference root;
    unsigned height; /* 0 while the tree is empty. */
    uint64_t tree_version;
    struct map_tally tally;

    /* Ranges whose pages were beyond repair. In them, a bereft layer that has no version of a
     * block has lost it. */
    struct table doubtful;
    /* A page is beyond repair, so the counts include what it named: see MERGE_REWRITE. */
    bool damaged;
    /* Give up on such a page even while a drive is absent that might bring it back. */
    bool accepts_loss;
};

enum { MAX_DOUBTFUL_RANGES = 4096 };

struct map *map_create(struct raid *raid, size_t cache_bytes, size_t gather_bytes);
void WAITS map_destroy(struct map *map);

void map_put(struct map *map, struct map_entry entry);
void map_punch(struct map *map, struct map_hole hole);

/* The memory of the active table. */
size_t map_change_bytes(const struct map *map);

/* What a layer sees of a block. */
struct map_view {
    struct map_entry entry; /* Its key names the layer that has it. ADDRESS_NONE for zeros. */
    uint64_t count;         /* Of blocks, from this one on, that are the same. */
    bool doubtful;          /* It is lost for want of a page, and has no entry that says so. */
};

/* Each of these answers as of the moment it returns: pin the segment before waiting again.
 *   -EBADMSG  a page is beyond repair
 *   -EIO      the pool is broken */

/* After either error, the view says that the block is lost.
 *   -ESTALE   the layers or the tree have changed during a wait; find the layer again, and retry */
int WAITS map_look(struct map *map, const struct layer *layer, uint64_t block,
                   struct map_view *view);

/* Finds the version of the cell's block that has its address, and sets the cell's key to that's.
 *   -ENOENT   there is none */
int WAITS map_find_cell(struct map *map, struct map_entry *cell);

/* Rises with each change to the tree or the layers. */
static inline uint64_t map_version(const struct map *map)
{
    return map->tree_version + map->lineage.version;
}

/* True only if the key has had the same entry ever since the map had that version. */
bool map_key_is_untouched(const struct map *map, uint64_t key, uint64_t version);

/* The first entry from `*key` on, which may be one that a hole has replaced; or one without an
 * address. Advances the key, in the end to UINT64_MAX. */
int WAITS map_scan(struct map *map, uint64_t *key, struct map_entry *entry);

/* Holds the page of this level whose range has the key, if there is one, and says where that range
 * ends. It too can give -ESTALE. */
int WAITS map_find_page(struct map *map, uint64_t key, unsigned level, struct cached_page **held,
                        uint64_t *end);

/* A merge that is under way may give the key's version to another layer. */
bool map_may_hand_down(const struct map *map, uint64_t key);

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

/* Has the tree counted afresh if a layer claims more entries than its pages could hold. Going by
 * such a count, the pool would keep all its room in reserve. */
void map_doubt_tallies(struct map *map);
