#include "map/map.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "raid/dead_cells.h"

enum { MAX_WINDOW_LEAVES = 1024 };

struct map *map_create(struct raid *raid, size_t cache_bytes, size_t gather_bytes)
{
    struct map *map = NEW(struct map);
    map->raid = raid;
    map->cache = page_cache_create(raid, cache_bytes);
    /* A sweep does not push out most of the cache, nor make a checkpoint much longer. */
    map->sweep_leaves = cache_bytes / BLOCK_BYTES / 8;
    map->window_leaves = MIN(cache_bytes / BLOCK_BYTES / 4, MAX_WINDOW_LEAVES);
    map->gatherer = (struct gatherer){ raid, gather_bytes, .urgent = true };
    return map;
}

void WAITS map_destroy(struct map *map)
{
    page_cache_destroy(map->cache);
    gatherer_free(&map->gatherer);
    changes_clear(&map->active);
    changes_clear(&map->frozen);
    table_clear(&map->doubtful);
    lineage_clear(&map->lineage);
    free(map);
}

void map_put(struct map *map, struct map_entry entry)
{
    /* No merge will see the cell that this replaces. */
    uint64_t replaced = table_put(&map->active.entries, entry);
    if (replaced != entry.address)
        dead_cells_mark(map->raid, replaced);
    map->change_count++;
}

void map_punch(struct map *map, struct map_hole hole)
{
    changes_punch(&map->active, hole);
    map->change_count++;
}

size_t map_change_bytes(const struct map *map)
{
    return changes_bytes(&map->active);
}

void map_freeze(struct map *map)
{
    assert(!map->merging);
    map->frozen = map->active;
    map->active = (struct map_changes){ 0 };
    map->merging = true;
    lineage_freeze(&map->lineage);
}

bool map_may_hand_down(const struct map *map, uint64_t key)
{
    const struct layer *layer = lineage_layer_at(&map->lineage, key);
    return map->merging && layer && layer->then.exists && layer->then.state == LAYER_DEAD;
}

void map_doubt_tallies(struct map *map)
{
    uint64_t most = 0;
    raid_for_each_segment(segment, map->raid)
        if (segment_holds_pages(segment))
            most += (uint64_t)segment->use.live_cells * PAGE_ENTRIES;
    lineage_for_each(family, &map->lineage)
        family_for_each(layer, family)
            map->damaged |= layer->tally.blocks > most || layer->tally.masks > most;
}
