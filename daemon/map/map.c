#include "map/map.h"

#include <stdlib.h>

#include "common/alloc.h"

struct map *map_create(struct raid *raid, size_t cache_bytes)
{
    struct map *map = NEW(struct map);
    map->raid = raid;
    map->cache = page_cache_create(raid, cache_bytes);
    return map;
}

void map_changes_clear(struct map_changes *changes)
{
    table_clear(&changes->entries);
    table_clear(&changes->holes);
}

void WAITS map_destroy(struct map *map)
{
    page_cache_destroy(map->cache);
    map_changes_clear(&map->active);
    map_changes_clear(&map->frozen);
    table_clear(&map->doubtful);
    free(map);
}

void map_put(struct map *map, struct map_entry entry)
{
    table_put(&map->active.entries, entry);
    map->change_count++;
}

void map_changes_punch(struct map_changes *changes, struct key_range range)
{
    table_erase(&changes->entries, range.start, range.end);
    ranges_add(&changes->holes, range);
}

void map_punch(struct map *map, struct key_range range)
{
    map_changes_punch(&map->active, range);
    map->change_count++;
}

size_t map_change_bytes(const struct map *map)
{
    return table_bytes(&map->active.entries) + table_bytes(&map->active.holes);
}

void map_freeze(struct map *map)
{
    assert(!map->frozen.entries.entry_count && !map->frozen.holes.entry_count);
    map_changes_clear(&map->frozen);
    map->frozen = map->active;
    map->active = (struct map_changes){ 0 };
}

/* An entry being looked for. Each place that is asked narrows how far the answer holds. */
struct answer {
    struct map_entry entry;
    uint64_t until;
};

/* `next` is the first entry at or after the key, or NULL. True if it is the key's own. */
static bool take_entry(struct answer *answer, const struct map_entry *next)
{
    if (next && next->key == answer->entry.key) {
        *answer = (struct answer){ *next, next->key + KEY_STEP };
        return true;
    }
    if (next)
        answer->until = MIN(answer->until, next->key);
    return false;
}

/* True if one of the ranges has the key, which then stands for `address`. */
static bool take_range(struct answer *answer, const struct table *ranges, uint64_t address)
{
    struct key_range range = ranges_from(ranges, answer->entry.key);
    bool inside = range.start <= answer->entry.key;
    answer->until = MIN(answer->until, inside ? range.end : range.start);
    if (inside)
        answer->entry.address = address;
    return inside;
}

static bool ask_changes(const struct map_changes *changes, struct answer *answer)
{
    return take_entry(answer, table_from(&changes->entries, answer->entry.key)) ||
           take_range(answer, &changes->holes, ADDRESS_NONE);
}

static bool ask_tables(const struct map *map, struct answer *answer)
{
    return ask_changes(&map->active, answer) || ask_changes(&map->frozen, answer);
}

/* -ESTALE if a merge replaced the tree meanwhile: the old one's pages may be gone. */
static int WAITS ask_tree(struct map *map, struct answer *answer)
{
    uint64_t version = map->tree_version, key = answer->entry.key;
    struct page_reference reference = map->root;
    for (unsigned level = map->height; level--;) {
        CLEANUP(page_put) struct cached_page *held = NULL;
        int err = page_get(map->cache, reference, &held);
        if (version != map->tree_version)
            return -ESTALE;
        if (err) {
            answer->entry.address = ADDRESS_LOST;
            return err;
        }

        const struct map_page *page = held->page;
        size_t position = entries_search(page->entries, page->count, level ? key + 1 : key);
        if (!level) {
            if (take_entry(answer, position < page->count ? &page->entries[position] : NULL))
                return 0;
            break;
        }
        if (position < page->count)
            answer->until = MIN(answer->until, page->entries[position].key);
        if (!position)
            break;
        reference = page_of_entry(&page->entries[position - 1]);
    }
    take_range(answer, &map->doubtful, ADDRESS_LOST);
    return 0;
}

int WAITS map_get(struct map *map, uint64_t key, struct map_entry *entry, uint64_t *until)
{
    const struct answer unknown = { { key }, UINT64_MAX };
    struct answer answer;
    int err;
    do {
        uint64_t change_count = map->change_count;
        answer = unknown;
        err = ask_tables(map, &answer) ? 0 : ask_tree(map, &answer);
        if (err == -ESTALE || change_count == map->change_count)
            continue;

        /* The tables have changed while a page was read. */
        struct answer newer = unknown;
        if (ask_tables(map, &newer)) {
            answer = newer;
            err = 0;
        }
        answer.until = MIN(answer.until, newer.until);
    } while (err == -ESTALE);

    *entry = answer.entry;
    if (until)
        *until = answer.until;
    return err;
}
