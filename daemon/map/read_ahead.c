#include "map/read_ahead.h"

/* Where a branch has fewer wanted leaves, the next is not worth reading on the chance. */
enum { DENSE_LEAVES = 8 };

struct window {
    struct map *map;
    leaf_filter *is_wanted;
    void *context;
    unsigned wanted_count;
    struct block_read *reads; /* Of the wanted leaves that are not cached. Each holds a pin. */
    size_t read_count;
};

static bool is_full(const struct window *window)
{
    return window->wanted_count == window->map->window_leaves;
}

static void want_leaf(struct window *window, const struct map_entry *leaf)
{
    struct map *map = window->map;
    window->wanted_count++;
    if (!raid_has_cell(map->raid, leaf->address) || page_cache_has(map->cache, page_of_entry(leaf)))
        return;
    raid_pin(raid_segment_at(map->raid, leaf->address));
    window->reads[window->read_count++] = (struct block_read){ leaf->address, leaf->checksum };
}

/* Goes through the branch that has the key. Returns the first key that it has not dealt with. */
static uint64_t WAITS search_branch(struct window *window, uint64_t key)
{
    CLEANUP(page_put) struct cached_page *held = NULL;
    uint64_t end;
    if (map_find_page(window->map, key, 1, &held, &end) || !held)
        return end;
    const struct map_page *page = held->page;
    for (unsigned child = 0; child < page->count; child++) {
        struct key_range range = page_child_range(page, child, (struct key_range){ key, end });
        if (range.end <= key)
            continue;
        if (is_full(window))
            return range.start;
        if (!window->is_wanted || window->is_wanted(window->context, &page->entries[child], range))
            want_leaf(window, &page->entries[child]);
    }
    return end;
}

static void add_to_cache(void *cache, struct block_read *read, const void *block)
{
    if (page_is_in_order(block))
        page_cache_add(cache, (struct page_reference){ read->address, read->checksum }, block);
}

uint64_t WAITS map_read_ahead(struct map *map, struct gatherer *gatherer, uint64_t key,
                              leaf_filter *is_wanted, void *context)
{
    AUTO_FREE struct block_read *reads = alloc_resize(NULL, map->window_leaves, sizeof *reads);
    struct window window = { map, is_wanted, context, .reads = reads };
    for (bool is_dense = true; is_dense && !is_full(&window) && key != UINT64_MAX;) {
        unsigned before = window.wanted_count;
        key = search_branch(&window, key);
        is_dense = window.wanted_count >= before + DENSE_LEAVES;
    }

    gatherer_offer(gatherer, reads, window.read_count, add_to_cache, map->cache);
    for (size_t i = 0; i < window.read_count; i++)
        raid_unpin(map->raid, raid_segment_at(map->raid, reads[i].address));
    return key;
}
