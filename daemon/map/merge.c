/* A merge walks the old tree in key order and builds the new one from the bottom up.
 *
 * Each level has a queue of entries that have no page yet. A leaf that changes is poured into the
 * lowest queue, mixed with its changes. A subtree that does not change enters a higher queue whole,
 * as one entry, once the queues below it have been written out. If one of those is too short for
 * half a page, the subtree is opened instead. So all pages but the last of each level stay at least
 * half full, which is what bounds the map's size.
 *
 * A subtree that is kept is not read, so it may be beyond repair without our knowing. Its range of
 * keys must therefore never grow: the range of what was opened goes to a new page.
 */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "map/map.h"
#include "runtime/event.h"

enum { PREFETCH_PAGES = 16, PAGES_BETWEEN_YIELDS = 16 };

struct queue {
    size_t count;
    struct map_entry entries[2 * PAGE_ENTRIES];
};

struct merge {
    struct map *map;
    struct page_writers *writers;
    enum merge_scope scope;
    int error;
    bool met_damage;
    unsigned pages_opened;
    /* Whether the last subtree was kept; and if the next leaf follows one, where its range starts.
     */
    bool kept_last, leaf_is_owed;
    uint64_t owed_key;
    struct map_tally recount;
    struct queue queues[MAX_TREE_HEIGHT + 1];
    struct map_page page;
};

static struct segment_use *use_at(const struct merge *merge, uint64_t address)
{
    return &raid_segment_at(merge->map->raid, address)->use;
}

static void tally_entry(struct map_tally *tally, const struct map_entry *entry, int change)
{
    tally->family_blocks[key_family(entry->key)] += change;
    if (entry->address == ADDRESS_LOST)
        tally->lost_blocks += change;
}

static void count_cell(struct merge *merge, uint64_t address, int change)
{
    struct segment_use *use = use_at(merge, address);
    assert(change > 0 || use->live_cells);
    use->live_cells += change;
}

static void count_entry(struct merge *merge, const struct map_entry *entry, int change)
{
    tally_entry(&merge->map->tally, entry, change);
    if (address_is_cell(entry->address))
        count_cell(merge, entry->address, change);
}

static void count_page(struct merge *merge, uint64_t address, int change)
{
    merge->map->tally.pages += change;
    count_cell(merge, address, change);
}

static void recount_page(struct merge *merge, const struct map_page *page, uint64_t address)
{
    merge->recount.pages++;
    use_at(merge, address)->recount_cells++;
    for (unsigned i = 0; !page->level && i < page->count; i++) {
        tally_entry(&merge->recount, &page->entries[i], 1);
        if (address_is_cell(page->entries[i].address))
            use_at(merge, page->entries[i].address)->recount_cells++;
    }
}

static void WAITS enqueue(struct merge *merge, unsigned level, struct map_entry entry);

/* Makes a page of the first `count` entries of a level's queue. */
static void WAITS write_page(struct merge *merge, unsigned level, size_t count)
{
    struct queue *queue = &merge->queues[level];
    struct map_page *page = &merge->page;
    *page = (struct map_page){ "LUNDPAGE", level, count };
    memcpy(page->entries, queue->entries, count * sizeof *page->entries);
    queue->count -= count;
    memmove(queue->entries, &queue->entries[count], queue->count * sizeof *page->entries);

    uint64_t key = page->entries[0].key;
    if (!level && merge->leaf_is_owed) {
        key = merge->owed_key;
        merge->leaf_is_owed = false;
    }

    struct page_reference reference;
    struct page_writer *writer = level ? &merge->writers->trunk : &merge->writers->leaves;
    merge->error = merge->error ?: page_write(writer, page, &reference);
    if (merge->error)
        return;
    count_page(merge, reference.address, 1);
    if (merge->scope == MERGE_REWRITE)
        recount_page(merge, page, reference.address);
    page_cache_add(merge->map->cache, reference, page);
    enqueue(merge, level + 1, (struct map_entry){ key, reference.address, reference.checksum });
}

static void WAITS enqueue(struct merge *merge, unsigned level, struct map_entry entry)
{
    assert(level <= MAX_TREE_HEIGHT);
    if (merge->scope == MERGE_REWRITE && address_is_cell(entry.address) &&
        use_at(merge, entry.address)->discarded)
        entry = (struct map_entry){ entry.key, ADDRESS_LOST };
    struct queue *queue = &merge->queues[level];
    queue->entries[queue->count++] = entry;
    if (queue->count == ARRAY_COUNT(queue->entries))
        write_page(merge, level, PAGE_ENTRIES);
}

static void WAITS empty_queue(struct merge *merge, unsigned level)
{
    const struct queue *queue = &merge->queues[level];
    if (queue->count > PAGE_ENTRIES)
        write_page(merge, level, queue->count / 2);
    if (queue->count || (!level && merge->leaf_is_owed))
        write_page(merge, level, queue->count);
}

/* Pours the changes in `range`, and those of a leaf's entries that outlive them. */
static void WAITS merge_leaf(struct merge *merge, const struct map_entry *old, size_t old_count,
                             struct key_range range)
{
    const struct map_changes *changes = &merge->map->frozen;
    const struct map_entry *change = table_from(&changes->entries, range.start);
    struct key_range hole = ranges_from(&changes->holes, range.start);
    if (merge->kept_last) {
        merge->kept_last = false;
        merge->leaf_is_owed = true;
        merge->owed_key = range.start;
    }

    for (size_t i = 0; i <= old_count; i++) {
        uint64_t last_key = i < old_count ? old[i].key : range.end - 1;
        bool replaced = false;
        for (; change && change->key <= last_key;
             change = table_from(&changes->entries, change->key + 1)) {
            replaced = change->key == last_key;
            count_entry(merge, change, 1);
            enqueue(merge, 0, *change);
        }
        if (i == old_count)
            break;
        if (hole.end <= old[i].key)
            hole = ranges_from(&changes->holes, old[i].key);
        if (replaced || hole.start <= old[i].key)
            count_entry(merge, &old[i], -1);
        else
            enqueue(merge, 0, old[i]);
    }
}

static bool must_open(const struct merge *merge, const struct map_entry *subtree, unsigned level,
                      struct key_range range)
{
    if (merge->scope == MERGE_REWRITE ||
        (merge->scope == MERGE_RELOCATE &&
         (level || use_at(merge, subtree->address)->fate == SEGMENT_DUE)))
        return true;
    const struct map_changes *changes = &merge->map->frozen;
    const struct map_entry *change = table_from(&changes->entries, range.start);
    return (change && change->key < range.end) ||
           ranges_from(&changes->holes, range.start).start < range.end;
}

static bool WAITS keep_whole(struct merge *merge, const struct map_entry *subtree, unsigned level)
{
    for (unsigned below = 0; below <= level; below++) {
        size_t count = merge->queues[below].count;
        if ((count || (!below && merge->leaf_is_owed)) && count < PAGE_ENTRIES / 2)
            return false;
        empty_queue(merge, below);
    }
    enqueue(merge, level + 1, *subtree);
    merge->kept_last = true;
    return true;
}

static struct key_range child_range(const struct map_page *page, unsigned child,
                                    struct key_range range)
{
    return (struct key_range){ child ? page->entries[child].key : range.start,
                               child + 1 < page->count ? page->entries[child + 1].key : range.end };
}

static void WAITS merge_subtree(struct merge *merge, const struct map_entry *subtree,
                                unsigned level, struct key_range range);

static void WAITS merge_children(struct merge *merge, const struct map_page *page,
                                 struct key_range range)
{
    unsigned level = page->level - 1, ahead = 0, reading = 0;
    bool opens[PAGE_ENTRIES];
    for (unsigned child = 0; child < page->count; child++)
        opens[child] =
            must_open(merge, &page->entries[child], level, child_range(page, child, range));

    for (unsigned child = 0; child < page->count && !merge->error; child++) {
        for (; !level && ahead < page->count && reading < PREFETCH_PAGES; ahead++) {
            reading += opens[ahead];
            if (opens[ahead])
                page_prefetch(merge->map->cache, page_of_entry(&page->entries[ahead]));
        }
        reading -= !level && opens[child];
        if (opens[child] || !keep_whole(merge, &page->entries[child], level))
            merge_subtree(merge, &page->entries[child], level, child_range(page, child, range));
    }
}

/* Without this, the blocks that a lost page named would read as zeros. */
static void condemn(struct merge *merge, struct key_range range)
{
    struct drive_set *set = merge->map->raid->set;
    event_note(EVENT_BLOCK_LOST, set->name, NULL,
               "Pool %s: a page of its map is beyond repair. The blocks that it described give "
               "errors until they are written again.",
               set->name);
    ranges_add(&merge->map->doubtful, range);
    merge->met_damage = true;
}

static void WAITS merge_subtree(struct merge *merge, const struct map_entry *subtree,
                                unsigned level, struct key_range range)
{
    if (++merge->pages_opened % PAGES_BETWEEN_YIELDS == 0)
        fiber_yield();
    CLEANUP(page_put) struct cached_page *held = NULL;
    int err = page_get(merge->map->cache, page_of_entry(subtree), &held);
    count_page(merge, subtree->address, -1);
    struct map *map = merge->map;
    if (err == -EBADMSG &&
        (map->accepts_loss ||
         !raid_awaits_a_drive(map->raid, raid_segment_at(map->raid, subtree->address)))) {
        condemn(merge, (struct key_range){ subtree->key, range.end });
        merge_leaf(merge, NULL, 0, range);
    } else if (err) {
        merge->error = err;
    } else {
        held->retired = true;
        if (level)
            merge_children(merge, held->page, range);
        else
            merge_leaf(merge, held->page->entries, held->page->count, range);
    }
}

/* Writes out the queues, up to the one that holds only the root. Returns the tree's height. */
static unsigned WAITS finish_tree(struct merge *merge)
{
    for (unsigned level = 0;; level++) {
        size_t above = 0;
        for (unsigned higher = level + 1; higher <= MAX_TREE_HEIGHT; higher++)
            above += merge->queues[higher].count;
        if (!above && merge->queues[level].count <= (level ? 1 : 0))
            return level;
        empty_queue(merge, level);
    }
}

/* Past the limit, a doubt that would be split in two stays whole. */
static void clear_doubt(struct map *map, struct key_range range)
{
    struct key_range doubt = ranges_from(&map->doubtful, range.start);
    bool splits = doubt.start < range.start && range.end < doubt.end;
    if (doubt.start < range.end && (!splits || map->doubtful.entry_count < MAX_DOUBTFUL_RANGES))
        ranges_remove(&map->doubtful, range);
}

/* What has been trimmed or written is no longer in doubt. */
static void clear_doubts(struct map *map)
{
    const struct map_changes *changes = &map->frozen;
    for (struct key_range hole = ranges_from(&changes->holes, 0);
         map->doubtful.entry_count && hole.start < hole.end;
         hole = ranges_from(&changes->holes, hole.end))
        clear_doubt(map, hole);
    for (const struct map_entry *entry = table_from(&changes->entries, 0);
         map->doubtful.entry_count && entry; entry = table_from(&changes->entries, entry->key + 1))
        clear_doubt(map, (struct key_range){ entry->key, entry->key + KEY_STEP });
}

static void adopt_recount(struct merge *merge)
{
    merge->map->tally = merge->recount;
    raid_for_each_segment(segment, merge->map->raid) {
        segment->use.live_cells = segment->use.recount_cells;
        segment->use.recount_cells = 0;
    }
}

int WAITS map_merge(struct map *map, struct page_writers *writers, enum merge_scope scope)
{
    AUTO_FREE struct merge *merge = NEW(struct merge);
    merge->map = map;
    merge->writers = writers;
    merge->scope = scope;

    struct key_range everything = { 0, UINT64_MAX };
    struct map_entry root = { 0, map->root.address, map->root.checksum };
    if (!map->height)
        merge_leaf(merge, NULL, 0, everything);
    else if (must_open(merge, &root, map->height - 1, everything))
        merge_subtree(merge, &root, map->height - 1, everything);
    else
        enqueue(merge, map->height, root);
    unsigned height = finish_tree(merge);
    int err = page_writer_drain(&writers->leaves);
    err = page_writer_drain(&writers->trunk) ?: err ?: merge->error;
    if (err)
        return err;

    map->height = height;
    map->root =
        height ? page_of_entry(merge->queues[height].entries) : (struct page_reference){ 0 };
    map->tree_version++;
    clear_doubts(map);
    map_changes_clear(&map->frozen);
    page_cache_drop_retired(map->cache);
    if (scope == MERGE_REWRITE)
        adopt_recount(merge);
    map->damaged = scope != MERGE_REWRITE && (map->damaged || merge->met_damage);
    return 0;
}
