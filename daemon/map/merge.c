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
 *
 * Where a family has several layers, the versions of each block are gathered on their way to the
 * lowest queue. If the block has changed or is being swept, all its leaves are among those opened,
 * and its versions are settled together.
 */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "map/read_ahead.h"
#include "map/sweep.h"
#include "map/versions.h"
#include "raid/dead_cells.h"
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
    bool kept_last; /* The last subtree was kept whole. */
    /* A leaf, if only an empty one, has to start at this key: a kept subtree ends there. */
    bool leaf_is_owed;
    uint64_t owed_key;
    uint64_t read_until; /* The leaves before this key have been read ahead. */
    struct map_tally recount;
    struct segment_use nowhere; /* Of pages whose addresses name no segment. */
    struct table swept;
    struct versions gathered, unsettled;
    struct queue queues[MAX_TREE_HEIGHT + 1];
    struct map_page page;
};

static struct segment_use *use_at(struct merge *merge, uint64_t address)
{
    struct segment *segment = raid_segment_at(merge->map->raid, address);
    return segment ? &segment->use : &merge->nowhere;
}

static void tally_entry(struct merge *merge, const struct map_entry *entry, int change, bool afresh)
{
    uint64_t address = entry->address & ~ENTRY_FLAGS;
    if (address == ADDRESS_LOST)
        (afresh ? &merge->recount : &merge->map->tally)->lost_blocks += change;
    struct layer *layer = lineage_layer_at(&merge->map->lineage, entry->key);
    if (!layer)
        return;
    struct layer_tally *tally = afresh ? &layer->recount : &layer->tally;
    *(address == ADDRESS_MASK ? &tally->masks : &tally->blocks) += change;
    tally->covering += entry->address & ENTRY_COVERS ? change : 0;
    tally->exclusive += entry->address & ENTRY_EXCLUSIVE ? change : 0;
}

static void count_cell(struct merge *merge, uint64_t address, int change)
{
    struct segment_use *use = use_at(merge, address);
    if (change > 0 || use->live_cells)
        use->live_cells += change;
    else
        merge->met_damage = true;
}

static void count_entry(struct merge *merge, const struct map_entry *entry, int change)
{
    tally_entry(merge, entry, change, false);
    if (address_is_cell(entry->address))
        count_cell(merge, entry->address, change);
}

/* After a takeover, a change may say what the tree already does. */
static void drop_entry(struct merge *merge, const struct map_entry *entry,
                       const struct map_entry *successor)
{
    uint64_t address = entry->address & ~ENTRY_FLAGS;
    count_entry(merge, entry, -1);
    if (!successor || successor->address != address)
        dead_cells_mark(merge->map->raid, address);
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
        tally_entry(merge, &page->entries[i], 1, true);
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
        entry = (struct map_entry){ entry.key, ADDRESS_LOST | (entry.address & ENTRY_FLAGS) };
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

/* The hole of a layer hides that layer's version, and the older ones from it. */
static void mask_holes(struct merge *merge, uint64_t block_key)
{
    const struct map_changes *changes = &merge->map->frozen;
    unsigned family = key_family(block_key);
    for (unsigned id = changes_next_holed_layer(changes, family, 0); id != NO_LAYER;
         id = changes_next_holed_layer(changes, family, id + 1))
        if (changes_have_layer_hole(changes, block_key + id, &(uint64_t){ 0 }) &&
            !table_find(&changes->entries, block_key + id))
            versions_put(&merge->gathered, (struct map_entry){ block_key + id, ADDRESS_MASK });
}

/* This does not wait, so nobody sees a segment without the cells that it is to keep. */
static void settle_block(struct merge *merge, uint64_t key)
{
    struct map *map = merge->map;
    const struct family *family = map->lineage.families[key_family(key)];
    struct versions *versions = &merge->gathered, *before = &merge->unsettled;
    before->count = 0;
    for (size_t i = 0; i < versions->count; i++)
        versions_put(before, versions->entries[i]);

    if (ranges_have(&map->frozen.stirred, key))
        mask_holes(merge, key);
    if (ranges_have(&map->doubtful, key))
        versions_assume_the_worst(versions, family, key);
    versions_settle(versions, family);

    for (size_t i = 0; i < versions->count; i++)
        count_entry(merge, &versions->entries[i], 1);
    for (size_t i = 0; i < before->count; i++)
        count_entry(merge, &before->entries[i], -1);
}

static struct key_range whole_blocks(struct key_range range)
{
    return (struct key_range){
        round_down(range.start, KEY_STEP),
        range.end > UINT64_MAX - KEY_STEP ? range.end : round_up(range.end, KEY_STEP),
    };
}

static bool is_touched(const struct merge *merge, struct key_range range)
{
    range = whole_blocks(range);
    return changes_touch(&merge->map->frozen, range) ||
           ranges_from(&merge->swept, range.start).start < range.end;
}

static void WAITS release_gathered(struct merge *merge)
{
    struct versions *versions = &merge->gathered;
    if (!versions->count)
        return;
    uint64_t key = round_down(versions->entries[0].key, KEY_STEP);
    if (is_touched(merge, (struct key_range){ key, key + KEY_STEP }))
        settle_block(merge, key);
    for (size_t i = 0; i < versions->count; i++)
        enqueue(merge, 0, versions->entries[i]);
    versions->count = 0;
}

/* Takes an entry that has been counted. */
static void WAITS pour(struct merge *merge, struct map_entry entry)
{
    struct versions *versions = &merge->gathered;
    if (versions->count && (versions->entries[0].key ^ entry.key) >= KEY_STEP)
        release_gathered(merge);
    const struct family *family = merge->map->lineage.families[key_family(entry.key)];
    if (family && (family->count_then > 1 || ranges_have(&merge->map->frozen.stirred, entry.key)))
        versions_put(versions, entry);
    else
        enqueue(merge, 0, entry);
}

/* Whether the entries from this one on would pass through `pour` and `enqueue` as they are. */
static bool is_plain(const struct merge *merge, uint64_t key)
{
    const struct family *family = merge->map->lineage.families[key_family(key)];
    return family && family->count_then <= 1 && !merge->map->frozen.stirred.entry_count &&
           !merge->gathered.count && merge->scope != MERGE_REWRITE;
}

/* Most entries are only copied. Takes those before the key `end`, and returns how many. */
static size_t pass_on(struct merge *merge, const struct map_entry *old, size_t count, uint64_t end)
{
    if (!is_plain(merge, old->key))
        return 0;
    struct queue *queue = &merge->queues[0];
    const struct raid *raid = merge->map->raid;
    size_t most = MIN(count, ARRAY_COUNT(queue->entries) - 1 - queue->count), taken = 0;
    end = MIN(end, map_key(key_family(old->key) + 1, 0));
    while (taken < most && old[taken].key < end &&
           raid_has_cell(raid, old[taken].address & ~ENTRY_FLAGS))
        taken++;
    memcpy(&queue->entries[queue->count], old, taken * sizeof *old);
    queue->count += taken;
    return taken;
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
        if (i < old_count)
            i += pass_on(merge, &old[i], old_count - i,
                         MIN(change ? change->key : UINT64_MAX, hole.start));
        uint64_t last_key = i < old_count ? old[i].key : range.end - 1;
        const struct map_entry *successor = NULL;
        for (; change && change->key <= last_key;
             change = table_from(&changes->entries, change->key + 1)) {
            successor = change->key == last_key ? change : NULL;
            count_entry(merge, change, 1);
            pour(merge, *change);
        }
        if (i == old_count)
            break;
        if (hole.end <= old[i].key)
            hole = ranges_from(&changes->holes, old[i].key);
        struct map_entry entry = entry_or_lost(merge->map->raid, old[i]);
        merge->met_damage |= entry.address != old[i].address;
        if (successor || hole.start <= entry.key)
            drop_entry(merge, &entry, successor);
        else
            pour(merge, entry);
    }
}

static bool must_open(struct merge *merge, const struct map_entry *subtree, unsigned level,
                      struct key_range range)
{
    if (merge->scope == MERGE_REWRITE ||
        (merge->scope == MERGE_RELOCATE &&
         (level || use_at(merge, subtree->address)->fate == SEGMENT_DUE)))
        return true;
    return is_touched(merge, range);
}

static bool WAITS keep_whole(struct merge *merge, const struct map_entry *subtree, unsigned level)
{
    release_gathered(merge);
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

static bool must_open_leaf(void *merge, const struct map_entry *leaf, struct key_range range)
{
    return must_open(merge, leaf, 0, range);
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
            must_open(merge, &page->entries[child], level, page_child_range(page, child, range));

    for (unsigned child = 0; child < page->count && !merge->error; child++) {
        struct key_range keys = page_child_range(page, child, range);
        if (!level && opens[child] && keys.start >= merge->read_until)
            merge->read_until = map_read_ahead(merge->map, &merge->map->gatherer, keys.start,
                                               must_open_leaf, merge);
        /* What that has missed may have to be rebuilt, which is best done for several at once. */
        for (; !level && ahead < page->count && reading < PREFETCH_PAGES &&
               page->entries[ahead].key < merge->read_until;
             ahead++) {
            reading += opens[ahead];
            if (opens[ahead])
                page_prefetch(merge->map->cache, page_of_entry(&page->entries[ahead]));
        }
        reading -= child < ahead && opens[child];
        ahead = MAX(ahead, child + 1);
        if (opens[child] || !keep_whole(merge, &page->entries[child], level))
            merge_subtree(merge, &page->entries[child], level, keys);
    }
}

static bool lies_in(const struct map_page *page, struct key_range range)
{
    return !page->count ||
           (page->entries[0].key >= range.start && page->entries[page->count - 1].key < range.end);
}

/* Without this, the blocks that a lost page named would read as zeros. */
static void condemn(struct merge *merge, struct key_range range)
{
    struct drive_set *set = merge->map->raid->set;
    event_note(EVENT_BLOCK_LOST, set->name, NULL,
               "Pool %s: a page of its map is beyond repair. The blocks that it described give "
               "errors until they are written again.",
               set->name);
    ranges_add(&merge->map->doubtful, whole_blocks(range));
    merge->met_damage = true;
    lineage_for_each(family, &merge->map->lineage)
        if (family->number >= key_family(range.start) &&
            family->number <= key_family(range.end - 1))
            family_for_each(layer, family)
                layer->bereft |= layer->then.has_entries;
}

static void WAITS merge_subtree(struct merge *merge, const struct map_entry *subtree,
                                unsigned level, struct key_range range)
{
    if (++merge->pages_opened % PAGES_BETWEEN_YIELDS == 0)
        fiber_yield();
    CLEANUP(page_put) struct cached_page *held = NULL;
    int err = page_get(merge->map->cache, page_of_entry(subtree), level, &held);
    if (!err && !lies_in(held->page, range))
        err = -EBADMSG;
    count_page(merge, subtree->address, -1);
    struct map *map = merge->map;
    if (err == -EBADMSG &&
        (map->accepts_loss || !raid_has_cell(map->raid, subtree->address) ||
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
    release_gathered(merge);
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
        clear_doubt(map, whole_blocks((struct key_range){ entry->key, entry->key + 1 }));
}

static void adopt_recount(struct merge *merge)
{
    merge->map->tally = merge->recount;
    lineage_for_each(family, &merge->map->lineage) {
        family_for_each(layer, family) {
            layer->tally = layer->recount;
            layer->recount = (struct layer_tally){ 0 };
        }
    }
    raid_for_each_segment(segment, merge->map->raid) {
        segment->use.live_cells = segment->use.recount_cells;
        segment->use.recount_cells = 0;
    }
}

static void free_merge(struct merge **merge)
{
    table_clear(&(*merge)->swept);
    versions_free(&(*merge)->gathered);
    versions_free(&(*merge)->unsettled);
    free(*merge);
}

int WAITS map_merge(struct map *map, struct page_writers *writers, enum merge_scope scope)
{
    CLEANUP(free_merge) struct merge *merge = NEW(struct merge);
    merge->map = map;
    merge->writers = writers;
    merge->scope = scope;
    sweep_plan(map, &merge->swept);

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
    changes_clear(&map->frozen);
    map->merging = false;
    page_cache_drop_retired(map->cache);
    if (scope == MERGE_REWRITE)
        adopt_recount(merge);
    map->damaged = scope != MERGE_REWRITE && (map->damaged || merge->met_damage);
    map_doubt_tallies(map);
    return 0;
}
