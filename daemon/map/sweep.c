#include "map/sweep.h"

/* The key at which so many leaves from `key` on end, if they share a parent, or else where that
 * does. Takes their number off `*leaves`. A page that cannot be read counts as one. */
static uint64_t WAITS pass_leaves(struct map *map, uint64_t key, uint64_t end, unsigned *leaves)
{
    struct page_reference reference = map->root;
    --*leaves;
    for (unsigned level = map->height; level-- > 1;) {
        CLEANUP(page_put) struct cached_page *held = NULL;
        if (page_get(map->cache, reference, level, &held))
            break;
        const struct map_page *page = held->page;
        size_t next = entries_search(page->entries, page->count, key + 1);
        for (; level == 1 && *leaves && next < page->count && page->entries[next].key < end; next++)
            --*leaves;
        if (next < page->count)
            end = MIN(end, page->entries[next].key);
        if (!next)
            break;
        reference = page_of_entry(&page->entries[next - 1]);
    }
    return end;
}

static void WAITS plan_family(struct map *map, struct family *family, struct table *ranges,
                              unsigned *leaves)
{
    while (family->sweep_blocks && *leaves) {
        uint64_t start = map_key(family->number, family->sweep_from);
        uint64_t most = MIN(family->sweep_blocks, FAMILY_BLOCKS - family->sweep_from);
        uint64_t end = pass_leaves(map, start, start + most * KEY_STEP, leaves);
        uint64_t blocks = divide_up(end - start, KEY_STEP);
        ranges_add(ranges, (struct key_range){ start, start + blocks * KEY_STEP });
        family->sweep_blocks -= blocks;
        family->sweep_from =
            family->sweep_blocks ? (family->sweep_from + blocks) % FAMILY_BLOCKS : 0;
    }
}

/* The families take turns, or a large one that keeps losing snapshots would hold up the others. */
void WAITS sweep_plan(struct map *map, struct table *ranges)
{
    unsigned leaves = map->sweep_leaves, limit = map->lineage.family_limit;
    for (unsigned turn = 0; turn < limit && leaves; turn++) {
        map->next_swept_family = (map->next_swept_family + 1) % limit;
        struct family *family = map->lineage.families[map->next_swept_family];
        if (family)
            plan_family(map, family, ranges, &leaves);
    }
}
