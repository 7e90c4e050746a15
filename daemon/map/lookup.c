#include "map/map.h"

/* A search among the versions of one block: for what a layer sees, or else for an address. Each
 * place that is asked narrows how far the answer holds. */
struct search {
    const struct layer *viewer;
    uint64_t address;
    uint64_t key, until; /* The block's first, and a later one. */

    struct map_entry found;
    const struct layer *layer; /* Of what was found, or NULL. */
};

static bool is_over(const struct search *search)
{
    return search->viewer ? search->layer == search->viewer : search->found.address;
}

/* The newest place is asked first, so the first entry for a layer stands. */
static void offer(struct search *search, const struct layer *layer, struct map_entry entry)
{
    if (layer && layer_descends(search->viewer, layer) &&
        (!search->layer || layer->first > search->layer->first)) {
        search->found = entry;
        search->layer = layer;
    }
}

/* False once there is no need to go on to the next entry. */
static bool consider(struct search *search, const struct map_entry *stored)
{
    if (stored->key >= search->key + KEY_STEP) {
        search->until = MIN(search->until, stored->key);
        return false;
    }
    struct map_entry entry = { stored->key, stored->address & ~ENTRY_FLAGS, stored->checksum };
    search->until = search->key + KEY_STEP;
    if (search->viewer)
        offer(search, family_layer(search->viewer->family, key_layer(entry.key)), entry);
    else if (entry.address == search->address)
        search->found = entry;
    return !is_over(search);
}

static bool is_within(struct search *search, const struct table *ranges)
{
    struct key_range range = ranges_from(ranges, search->key);
    bool inside = range.start <= search->key;
    search->until = MIN(search->until, inside ? range.end : range.start);
    return inside;
}

static void ask_entries(struct search *search, const struct table *entries)
{
    const struct map_entry *entry = table_from(entries, search->key);
    while (entry && consider(search, entry))
        entry = table_from(entries, entry->key + 1);
}

/* True if no older place matters. */
static bool ask_changes(struct search *search, const struct map_changes *changes)
{
    ask_entries(search, &changes->entries);
    if (!is_over(search) && is_within(search, &changes->stirred)) {
        for (const struct layer *layer = search->viewer; layer != search->layer;
             layer = layer->parent) {
            uint64_t key = search->key + layer->id;
            if (changes_have_layer_hole(changes, key, &search->until)) {
                offer(search, layer, (struct map_entry){ key });
                break;
            }
        }
    }
    return is_over(search) || is_within(search, &changes->holes);
}

static bool ask_tables(struct search *search, const struct map *map)
{
    return ask_changes(search, &map->active) || ask_changes(search, &map->frozen);
}

int WAITS map_find_page(struct map *map, uint64_t key, unsigned level, struct cached_page **held,
                        uint64_t *end)
{
    uint64_t version = map_version(map);
    struct page_reference reference = map->root;
    uint64_t start = 0;
    *end = UINT64_MAX;
    for (unsigned at = map->height; at-- > level; page_put(held)) {
        int err = page_get(map->cache, reference, at, held);
        if (version != map_version(map))
            return -ESTALE;
        if (err)
            return err;
        const struct map_page *page = (*held)->page;
        if (at == level) {
            /* Where leaf_search will look, fetched along with the head of the page. */
            __builtin_prefetch(&page->entries[(key - start) / KEY_STEP % PAGE_ENTRIES]);
            return 0;
        }

        size_t position = entries_search(page->entries, page->count, key + 1);
        if (position < page->count)
            *end = MIN(*end, page->entries[position].key);
        if (position) {
            start = page->entries[position - 1].key;
            reference = page_of_entry(&page->entries[position - 1]);
        } else {
            at = 0;
        }
    }
    return 0;
}

static int WAITS ask_tree(struct search *search, struct map *map)
{
    uint64_t key = search->key;
    int err = 0;
    while (!err && key < search->key + KEY_STEP) {
        CLEANUP(page_put) struct cached_page *held = NULL;
        uint64_t from = key;
        err = map_find_page(map, from, 0, &held, &key);
        const struct map_page *page = held && !err ? held->page : NULL;
        for (size_t i = page ? leaf_search(page, from) : 0; page && i < page->count; i++) {
            struct map_entry entry = entry_or_lost(map->raid, page->entries[i]);
            if (!consider(search, &entry))
                return 0;
        }
    }
    search->until = MIN(search->until, key);
    return err;
}

/* The nearest layer on the viewer's path that may have had a version where none can now be found.
 */
static const struct layer *find_bereft(const struct map *map, const struct search *search,
                                       bool page_is_lost)
{
    const struct layer *layer = search->viewer;
    while (layer != search->layer && !layer->bereft &&
           !(page_is_lost && (map->merging ? layer->then.has_entries : layer_has_entries(layer))))
        layer = layer->parent;
    return layer == search->layer ? NULL : layer;
}

int WAITS map_look(struct map *map, const struct layer *layer, uint64_t block,
                   struct map_view *view)
{
    const struct search blank = { layer, .key = map_key(layer->family->number, block),
                                  .until = UINT64_MAX };
    struct search search = blank;
    const struct layer *bereft = NULL;
    int err = 0;
    if (!ask_tables(&search, map)) {
        struct search tree = blank;
        uint64_t change_count = map->change_count;
        err = ask_tree(&tree, map);
        if (err == -ESTALE)
            return err;
        if (!is_over(&tree) && (is_within(&tree, &map->doubtful) || err))
            bereft = err && err != -EBADMSG ? layer : find_bereft(map, &tree, err);
        if (bereft)
            offer(&tree, bereft, (struct map_entry){ layer_key(bereft, block), ADDRESS_LOST });

        /* The tables may have changed while a page was read. */
        bool settled =
            change_count != map->change_count && (search = blank, ask_tables(&search, map));
        const struct layer *in_tables = search.layer;
        if (!settled) {
            offer(&search, tree.layer, tree.found);
            search.until = MIN(search.until, tree.until);
        }
        bereft = search.layer == in_tables ? NULL : bereft;
    }
    if (search.found.address == ADDRESS_MASK)
        search.found.address = ADDRESS_NONE;
    *view =
        (struct map_view){ search.found, MAX((search.until - search.key) / KEY_STEP, 1), bereft };
    return bereft ? err : 0;
}

/* True if the tables have the answer, which may be that there is no such version. */
static bool find_in_tables(struct search *search, const struct map *map)
{
    ask_entries(search, &map->active.entries);
    if (is_over(search))
        return true;
    ask_entries(search, &map->frozen.entries);
    if (is_over(search)) {
        if (changes_override(&map->active, search->found.key))
            search->found.address = ADDRESS_NONE;
        return true;
    }
    const struct family *family = map->lineage.families[key_family(search->key)];
    if (!family || !family->live_count)
        return true;
    uint64_t key = search->key + family->order[0]->id;
    return family->count == 1 &&
           (changes_override(&map->active, key) || changes_override(&map->frozen, key));
}

int WAITS map_find_cell(struct map *map, struct map_entry *cell)
{
    const struct search blank = { .address = cell->address,
                                  .key = round_down(cell->key, KEY_STEP) };
    struct search search;
    for (int err = -ESTALE; err;) {
        search = blank;
        if (find_in_tables(&search, map))
            break;
        err = ask_tree(&search, map);
        if (err && err != -ESTALE)
            return err;
        if (changes_override(&map->active, search.found.key) ||
            changes_override(&map->frozen, search.found.key))
            search.found.address = ADDRESS_NONE;
    }
    if (!search.found.address)
        return -ENOENT;
    cell->key = search.found.key;
    return 0;
}

bool map_key_is_untouched(const struct map *map, uint64_t key, uint64_t version)
{
    return version == map_version(map) && !changes_override(&map->active, key) &&
           !changes_override(&map->frozen, key);
}

static void take_if_not_later(struct map_entry *first, const struct map_entry *entry)
{
    if (entry && entry->key <= first->key)
        *first = (struct map_entry){ entry->key, entry->address & ~ENTRY_FLAGS, entry->checksum };
}

int WAITS map_scan(struct map *map, uint64_t *key, struct map_entry *entry)
{
    int err;
    do {
        CLEANUP(page_put) struct cached_page *held = NULL;
        uint64_t end;
        err = map_find_page(map, *key, 0, &held, &end);
        *entry = (struct map_entry){ end - 1 };
        size_t position = held ? leaf_search(held->page, *key) : 0;
        if (held && position < held->page->count) {
            struct map_entry stored = entry_or_lost(map->raid, held->page->entries[position]);
            take_if_not_later(entry, &stored);
        }
    } while (err == -ESTALE);

    take_if_not_later(entry, table_from(&map->frozen.entries, *key));
    take_if_not_later(entry, table_from(&map->active.entries, *key));
    *key = entry->key + 1;
    return err;
}
