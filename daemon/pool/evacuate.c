#include "pool/evacuate.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/internal.h"

enum { LOOKUP_FIBERS = 16, LOOKUPS_BETWEEN_YIELDS = 64 };

struct evacuation {
    struct evacuator *evacuator;
    struct pool *pool;
    struct segment *victim;
    bool is_last_try, incomplete;
    uint64_t live_cells; /* At the start: a checkpoint lowers the victim's own count. */
    uint64_t copied_cells, gained_cells;

    /* Cells of the victim that may be live. */
    struct map_entry *batch;
    size_t count, capacity, checked;
    struct header *header;
};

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
    while (is_live(pool, cell)) {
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
        struct map_entry *cell = &evacuation->batch[evacuation->checked++];
        if (!is_live(evacuation->pool, cell))
            cell->address = ADDRESS_NONE;
        if (turn % (LOOKUPS_BETWEEN_YIELDS / LOOKUP_FIBERS) == 0)
            fiber_yield();
    }
}

/* Sorted, the lookups share pages, and neighbours in a volume become neighbours on the drives. */
static void WAITS keep_live_cells(struct evacuation *evacuation)
{
    qsort(evacuation->batch, evacuation->count, sizeof *evacuation->batch, entries_compare);
    struct latch lookups = { 0 };
    evacuation->checked = 0;
    for (unsigned i = 0; i < LOOKUP_FIBERS; i++)
        latch_spawn(&lookups, strike_dead_cells, evacuation);
    latch_wait(&lookups);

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
    if (evacuation->victim->kind != SEGMENT_CACHE)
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
           (evacuation->victim->kind != SEGMENT_CACHE || pacing_admits_commit(evacuation->pool));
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
            if (evacuation->victim->kind == SEGMENT_CACHE && pool->cache)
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
    uint64_t copied = evacuation->copied_cells;
    uint64_t cells = MAX(MAX(geometry_cells(&victim->geometry),
                             geometry_cells(&evacuation->pool->raid->layout.geometry)),
                         copied);
    uint64_t gained = (copied < live_cells ? cells * copied / live_cells : cells) - copied;
    if (victim->kind == SEGMENT_CACHE || gained <= evacuation->gained_cells)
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
    raid_read(pool->raid, reads, count);
    if (!may_go_on(evacuation))
        return 0;

    commit_seal(stripe, head);
    if (evacuation->victim->kind == SEGMENT_CACHE)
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

static void WAITS move_batch(struct evacuation *evacuation)
{
    keep_live_cells(evacuation);
    for (size_t moved = 0; moved < evacuation->count && prepare_destination(evacuation);)
        moved += move_commit(evacuation, &evacuation->batch[moved], evacuation->count - moved);
    evacuation->count = 0;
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
        header_list_blocks(header, victim, &evacuation->batch[evacuation->count]);
        evacuation->count += header->head.block_count;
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

void WAITS evacuator_free(struct evacuator *evacuator)
{
    stripe_free(&evacuator->stripe);
    if (evacuator->destination)
        close_destination(evacuator);
}
