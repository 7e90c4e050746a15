#include "pool/evacuate.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "raid/dead_cells.h"

enum { LOOKUP_FIBERS = 16, LOOKUPS_BETWEEN_YIELDS = 64 };

struct evacuation {
    struct evacuator *evacuator;
    struct pool *pool;
    struct segment *victim; /* NULL for a rewrite. */
    bool is_last_try, incomplete;
    uint64_t live_cells; /* At the start: a checkpoint lowers the victim's own count. */
    uint64_t copied_cells, gained_cells;

    /* Cells of the victim that may be live. */
    struct map_entry *batch, **by_key;
    size_t count, capacity, checked;
    uint64_t map_version; /* From before they were looked up. */
    struct header *header;
};

void evacuator_init(struct evacuator *evacuator, struct pool *pool, uint64_t *moved_blocks)
{
    evacuator->pool = pool;
    evacuator->moved_blocks = moved_blocks;
    evacuator->gatherer = (struct gatherer){ pool->raid, pool->options.budget.gather_bytes };
}

static bool is_destaging(const struct evacuation *evacuation)
{
    return evacuation->victim && evacuation->victim->kind == SEGMENT_CACHE;
}

static uint64_t room_in(const struct segment *segment)
{
    return segment ? (uint64_t)(segment->geometry.rows - segment->use.rows_used) *
                         segment->geometry.data_columns
                   : 0;
}

bool evacuator_has_room(const struct evacuator *evacuator, const struct segment *victim)
{
    const struct geometry *geometry = &evacuator->pool->raid->layout.geometry;
    uint64_t room = room_in(evacuator->destination) +
                    MAX(space_spare_segments(evacuator->pool), 0) * geometry_cells(geometry);
    return room >= victim->use.live_cells * UINT64_C(100) / CLEANABLE_PERCENT + 4;
}

static void close_destination(struct evacuator *evacuator)
{
    evacuator->destination->use.stage = SEGMENT_CLOSED;
    evacuator->destination = NULL;
}

void evacuator_heed_seal(struct evacuator *evacuator)
{
    if (!raid_is_to_close(evacuator->pool->raid, evacuator->destination))
        return;
    close_destination(evacuator);
    condition_broadcast(&evacuator->pool->progress);
}

static bool may_go_on(struct evacuation *evacuation)
{
    evacuation->incomplete |= !pool_is_running(evacuation->pool);
    return !evacuation->incomplete;
}

/* True if the map names this very cell, as of the moment of return. Its key is then the map's. */
static bool WAITS is_live(struct pool *pool, struct map_entry *cell)
{
    int err = map_find_cell(pool->map, cell);
    /* The segment cannot die while it counts the cells of a lost page. */
    pool->map->damaged |= err == -EBADMSG;
    return !err;
}

/* The same, and it keeps that key until the next checkpoint. */
static bool WAITS can_switch(struct evacuation *evacuation, struct map_entry *cell)
{
    struct pool *pool = evacuation->pool;
    while (map_key_is_untouched(pool->map, cell->key, evacuation->map_version) ||
           is_live(pool, cell)) {
        if (!map_may_hand_down(pool->map, cell->key))
            return true;
        if (!may_go_on(evacuation))
            break;
        condition_wait(&pool->progress);
    }
    return false;
}

static void WAITS strike_dead_cells(void *argument)
{
    struct evacuation *evacuation = argument;
    for (unsigned turn = 1; evacuation->checked < evacuation->count; turn++) {
        struct map_entry *cell = evacuation->by_key[evacuation->checked++];
        if (!is_live(evacuation->pool, cell))
            cell->address = ADDRESS_NONE;
        if (turn % (LOOKUPS_BETWEEN_YIELDS / LOOKUP_FIBERS) == 0)
            fiber_yield();
    }
}

static int compare_cells(const void *first, const void *second)
{
    return entries_compare(*(struct map_entry *const *)first, *(struct map_entry *const *)second);
}

/* In the order of their keys, the lookups share pages. */
static void WAITS keep_live_cells(struct evacuation *evacuation)
{
    AUTO_FREE struct map_entry **by_key = NEW_ARRAY(struct map_entry *, evacuation->count);
    for (size_t i = 0; i < evacuation->count; i++)
        by_key[i] = &evacuation->batch[i];
    qsort(by_key, evacuation->count, sizeof(struct map_entry *), compare_cells);
    evacuation->by_key = by_key;

    struct latch lookups = { 0 };
    evacuation->checked = 0;
    evacuation->map_version = map_version(evacuation->pool->map);
    for (unsigned i = 0; i < LOOKUP_FIBERS; i++)
        latch_spawn(&lookups, strike_dead_cells, evacuation);
    latch_wait(&lookups);
    evacuation->by_key = NULL;

    size_t kept = 0;
    for (size_t i = 0; i < evacuation->count; i++)
        if (evacuation->batch[i].address)
            evacuation->batch[kept++] = evacuation->batch[i];
    evacuation->count = kept;
}

/* Cleaning gives back more than it takes, so it alone may use the mover's reserve. */
static struct segment *WAITS take_destination(struct evacuation *evacuation)
{
    struct pool *pool = evacuation->pool;
    if (!evacuation->victim)
        return space_admits_segment(pool) ? raid_allocate(pool->raid, SEGMENT_COMMITS) : NULL;
    if (!is_destaging(evacuation))
        return space_spare_segments(pool) > 0 ? raid_allocate(pool->raid, SEGMENT_COMMITS) : NULL;
    struct segment *segment = NULL;
    while (may_go_on(evacuation) && !(segment = space_take_segment(pool)))
        condition_wait(&pool->progress);
    return segment;
}

/* To the data drives, destaging is a write like any other. */
static bool may_commit(const struct evacuation *evacuation)
{
    return checkpoint_table_has_room(evacuation->pool) && !evacuation->pool->space.reforming &&
           (!is_destaging(evacuation) || pacing_admits_commit(evacuation->pool));
}

/* An errand gives way to the hosts, until they need the mover to make room. */
static bool gives_way(const struct pool *pool)
{
    return fiber_is_upkeep() && space_spare_segments(pool) > pool->space.reserves.floor;
}

static bool WAITS prepare_destination(struct evacuation *evacuation)
{
    struct pool *pool = evacuation->pool;
    while (may_go_on(evacuation) && gives_way(pool) && !healer_await_share(pool))
        continue;
    while (may_go_on(evacuation) && !may_commit(evacuation))
        condition_wait(&pool->progress);

    evacuator_heed_seal(evacuation->evacuator);
    struct segment **destination = &evacuation->evacuator->destination;
    if (may_go_on(evacuation) && !*destination)
        *destination = take_destination(evacuation);
    evacuation->incomplete |= !*destination;
    return may_go_on(evacuation);
}

/* Describes as many of the cells as one commit takes. If more follow, it ends on a full row. */
static unsigned fill_header(struct header *header, const struct segment *destination,
                            const struct map_entry *cells, size_t count)
{
    uint32_t row = destination->use.rows_used;
    for (unsigned limit = MIN(count, commit_room(destination, row));;) {
        *header = (struct header){ .head.row = row };
        unsigned taken = 0;
        while (taken < limit && header_add_block(header, cells[taken].key, cells[taken].checksum))
            taken++;
        limit = commit_trim_to_rows(destination, taken);
        if (taken == count || taken == limit)
            return taken;
    }
}

/* Giving a block up is for good. So where an absent drive might bring it back, it is left in its
 * segment the first time, and that segment is not chosen again until there is no other way. */
static bool spares_bad_block(struct evacuation *evacuation, uint64_t key)
{
    struct segment *victim = evacuation->victim;
    if (evacuation->is_last_try || !raid_lacks_a_drive(evacuation->pool->raid, victim))
        return false;
    pool_note_unreadable(evacuation->pool, key);
    return victim->use.spared = true;
}

static void WAITS switch_addresses(struct evacuation *evacuation, const struct map_entry *cells,
                                   const struct block_read *reads)
{
    struct pool *pool = evacuation->pool;
    const struct commit_head *head = &evacuation->header->head;
    for (unsigned i = 0; i < head->block_count; i++) {
        struct map_entry moved = cells[i];
        if (!can_switch(evacuation, &moved) ||
            (reads[i].result && spares_bad_block(evacuation, moved.key)))
            continue;
        if (reads[i].result) {
            moved = (struct map_entry){ moved.key, ADDRESS_LOST };
            pool_announce_loss(pool, moved.key);
        } else {
            moved.address = commit_address(evacuation->evacuator->destination, head, i);
            ++*evacuation->evacuator->moved_blocks;
            if (is_destaging(evacuation) && pool->cache)
                cache_offer(pool->cache, moved.key, reads[i].data);
        }
        if (pool->unreadable.entry_count)
            table_erase(&pool->unreadable, moved.key, moved.key + 1);
        map_put(pool->map, moved);
        checkpoint_note_change(pool);
    }
}

/* The dead cells are taken to lie evenly among the live ones. */
static void note_gain(struct evacuation *evacuation, uint64_t live_cells)
{
    const struct segment *victim = evacuation->victim;
    if (!victim || is_destaging(evacuation))
        return;
    if (!fiber_is_upkeep())
        packing_note_cleaning(&evacuation->pool->log.packing);
    uint64_t copied = evacuation->copied_cells;
    uint64_t cells = MAX(MAX(geometry_cells(&victim->geometry),
                             geometry_cells(&evacuation->pool->raid->layout.geometry)),
                         copied);
    uint64_t gained = (copied < live_cells ? cells * copied / live_cells : cells) - copied;
    if (gained <= evacuation->gained_cells)
        return;
    pacing_note_gain(evacuation->pool, gained - evacuation->gained_cells);
    evacuation->gained_cells = gained;
}

/* Moves the first of the cells, and returns how many. */
static size_t WAITS move_commit(struct evacuation *evacuation, const struct map_entry *cells,
                                size_t count)
{
    struct pool *pool = evacuation->pool;
    struct segment *destination = evacuation->evacuator->destination;
    struct stripe *stripe = &evacuation->evacuator->stripe;
    struct commit_head *head = &evacuation->header->head;
    count = fill_header(evacuation->header, destination, cells, count);

    struct block_read reads[STRIPE_MAX_CELLS];
    commit_begin(stripe, destination, head);
    for (unsigned i = 0; i < count; i++)
        reads[i] = (struct block_read){ cells[i].address, cells[i].checksum,
                                        commit_block(stripe, head, i) };
    /* A rewrite can wait, so it gives no block up. */
    if (gatherer_read(&evacuation->evacuator->gatherer, reads, count) && !evacuation->victim)
        evacuation->incomplete = true;
    if (!may_go_on(evacuation))
        return 0;

    commit_seal(stripe, head);
    if (is_destaging(evacuation))
        pacing_note_commit(pool, destination, head);
    stripe_submit(pool->raid, stripe);
    int err = stripe_await(stripe);
    if (err) {
        pool_fail(pool, err == -ENOSPC ? -ESHUTDOWN : err);
        return 0;
    }
    destination->use.rows_used = commit_end_row(destination, head);
    switch_addresses(evacuation, cells, reads);
    evacuation->copied_cells += count;
    note_gain(evacuation, evacuation->live_cells);
    if (!commit_room(destination, destination->use.rows_used))
        close_destination(evacuation->evacuator);
    return count;
}

static void WAITS move_cells(struct evacuation *evacuation)
{
    for (size_t moved = 0; moved < evacuation->count && prepare_destination(evacuation);)
        moved += move_commit(evacuation, &evacuation->batch[moved], evacuation->count - moved);
}

/* From the cache, neighbours in a volume become neighbours on the drives. Other cells stay in the
 * order in which they were written, so that they are read in long requests. */
static void WAITS move_batch(struct evacuation *evacuation)
{
    keep_live_cells(evacuation);
    if (is_destaging(evacuation))
        qsort(evacuation->batch, evacuation->count, sizeof *evacuation->batch, entries_compare);
    move_cells(evacuation);
    evacuation->count = 0;
}

static void add_cells(struct evacuation *evacuation, const struct header *header)
{
    struct map_entry *cells = &evacuation->batch[evacuation->count];
    header_list_blocks(header, evacuation->victim, cells);
    for (unsigned i = 0; i < header->head.block_count; i++)
        if (!dead_cells_have(evacuation->victim, cells[i].address))
            evacuation->batch[evacuation->count++] = cells[i];
}

static void WAITS walk_headers(struct evacuation *evacuation)
{
    struct segment *victim = evacuation->victim;
    AUTO_FREE struct header *header = alloc_blocks(1);
    CLEANUP(header_reader_free) struct header_reader reader = { evacuation->pool->raid };
    for (uint32_t row = 0; row < victim->use.rows_used && may_go_on(evacuation);
         row = commit_end_row(victim, &header->head)) {
        if (header_read(&reader, victim, row, &header->head) || !header_is_sound(header)) {
            victim->use.search_map = true;
            return;
        }
        if (evacuation->count + header->head.block_count > evacuation->capacity)
            move_batch(evacuation);
        add_cells(evacuation, header);
    }
}

/* The slow way, for when a header is lost. */
static void WAITS search_map(struct evacuation *evacuation)
{
    struct map *map = evacuation->pool->map;
    for (uint64_t key = 0, turn = 1; key != UINT64_MAX && may_go_on(evacuation); turn++) {
        struct map_entry entry;
        if (map_scan(map, &key, &entry) == -EBADMSG)
            map->damaged = true;
        if (cell_at(entry.address).segment_id == evacuation->victim->id)
            evacuation->batch[evacuation->count++] = entry;
        if (evacuation->count == evacuation->capacity)
            move_batch(evacuation);
        if (turn % (16 * LOOKUPS_BETWEEN_YIELDS) == 0)
            fiber_yield();
    }
}

void WAITS evacuate(struct evacuator *evacuator, struct segment *victim)
{
    struct pool *pool = evacuator->pool;
    size_t capacity = pool->options.budget.mover_bytes / sizeof(struct map_entry);
    assert(capacity >= STRIPE_MAX_CELLS);
    AUTO_FREE struct map_entry *batch = alloc_resize(NULL, capacity, sizeof *batch);
    AUTO_FREE struct header *header = alloc_blocks(1);
    struct evacuation evacuation = {
        .evacuator = evacuator,
        .pool = pool,
        .victim = victim,
        .is_last_try = victim->use.spared,
        .live_cells = victim->use.live_cells,
        .batch = batch,
        .capacity = capacity,
        .header = header,
    };

    raid_pin(victim);
    victim->use.in_hand = true;
    if (!victim->use.search_map)
        walk_headers(&evacuation);
    if (victim->use.search_map) {
        evacuation.count = 0;
        search_map(&evacuation);
    }
    move_batch(&evacuation);

    if (may_go_on(&evacuation) && !victim->released &&
        victim->use.spared == evacuation.is_last_try) {
        victim->use.fate = SEGMENT_LEAVING;
        space_note_leaving(pool, victim);
        note_gain(&evacuation, evacuation.copied_cells);
        checkpoint_note_change(pool);
    }
    condition_broadcast(&pool->progress);
    victim->use.in_hand = false;
    raid_unpin(pool->raid, victim);
}

size_t WAITS evacuator_rewrite(struct evacuator *evacuator, struct map_entry *cells, size_t count)
{
    struct pool *pool = evacuator->pool;
    AUTO_FREE struct header *header = alloc_blocks(1);
    struct evacuation evacuation = { evacuator, pool, .batch = cells,
                                     .map_version = map_version(pool->map), .header = header };
    for (size_t i = 0; i < count; i++) {
        struct segment *segment =
            is_live(pool, &cells[i]) ? raid_segment_at(pool->raid, cells[i].address) : NULL;
        if (segment && segment->kind == SEGMENT_COMMITS) {
            raid_pin(segment);
            cells[evacuation.count++] = cells[i];
        }
    }
    move_cells(&evacuation);
    for (size_t i = 0; i < evacuation.count; i++)
        raid_unpin(pool->raid, raid_segment_at(pool->raid, cells[i].address));
    return evacuation.copied_cells;
}

void WAITS evacuator_free(struct evacuator *evacuator)
{
    gatherer_free(&evacuator->gatherer);
    stripe_free(&evacuator->stripe);
    if (evacuator->destination)
        close_destination(evacuator);
}
