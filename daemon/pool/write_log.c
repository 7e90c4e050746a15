#include "pool/write_log.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

enum { LARGE_COMMIT_BLOCKS = 64 };

struct log_slot {
    struct stripe stripe;
    struct pool *pool;
    bool written;
    struct list changes; /* Those that end in this commit. */
    struct header header;
};

static struct log_slot *slot_of(const struct pool *pool, uint64_t sequence)
{
    return &pool->log.slots[sequence % pool->options.budget.commits_in_flight];
}

void log_position_advance(struct log_position *position, const struct header *header)
{
    position->sequence++;
    position->row = commit_end_row(position->segment, &header->head);
    if (!commit_room(position->segment, position->row))
        *position = (struct log_position){ position->successor, .sequence = position->sequence };
}

static void answer(struct write_log *log, struct list *changes, int result)
{
    for (struct change *change; (change = list_pop(changes, struct change, link));) {
        change->result = result;
        fiber_wake(change->fiber);
        log->answers++;
        latch_lower(&log->changes);
    }
}

void write_log_apply(struct pool *pool, struct segment *segment, const struct header *header)
{
    unsigned index = 0;
    for (const struct record *record = NULL; (record = header_next_record(header, record));) {
        struct key_range range = { record->key, record->key + record->count * KEY_STEP };
        switch (record->type) {
        case RECORD_DATA:
            for (uint64_t i = 0; i < record->count; i++)
                map_put(pool->map,
                        (struct map_entry){ range.start + i * KEY_STEP,
                                            commit_address(segment, &header->head, index++),
                                            record->payload[i] });
            break;
        case RECORD_RESERVE:
            for (uint64_t key = range.start; key < range.end; key += KEY_STEP)
                map_put(pool->map, (struct map_entry){ key, ADDRESS_RESERVED });
            break;
        case RECORD_HOLE:
            map_punch(pool->map, range);
            space_note_refund(pool);
            break;
        default:
            pool_apply_volume(pool, record->key,
                              record->type == RECORD_VOLUME ? (const void *)record->payload : NULL);
        }
        if (record->count && pool->unreadable.entry_count)
            table_erase(&pool->unreadable, range.start, range.end);
    }
    segment->use.rows_used = commit_end_row(segment, &header->head);
    if (header->record_bytes)
        checkpoint_note_change(pool);
}

static void apply_next(struct pool *pool, const struct header *header)
{
    struct write_log *log = &pool->log;
    struct segment *segment = log->applied.segment;
    write_log_apply(pool, segment, header);
    log->applied.successor = raid_segment(pool->raid, header->successor.id);
    log_position_advance(&log->applied, header);
    if (log->applied.segment != segment) {
        segment->use.open = false;
        condition_broadcast(&pool->progress);
    }
    log->applied_blocks += header->head.block_count;
    if (header->record_bytes)
        log->content_below = log->applied.sequence;
    write_log_limit_tail(log);
}

static void commit_written(struct stripe *stripe)
{
    struct log_slot *slot = CONTAINER_OF(stripe, struct log_slot, stripe);
    struct pool *pool = slot->pool;
    struct write_log *log = &pool->log;
    slot->written = true;
    if (stripe->starved)
        pool_fail(pool, -ESHUTDOWN);

    while ((slot = slot_of(pool, log->applied.sequence))->written) {
        slot->written = false;
        if (pool->error)
            log->applied.sequence++;
        else
            apply_next(pool, &slot->header);
        answer(log, &slot->changes, pool->error);
    }
    condition_signal(&log->work);
}

/* A commit being put together. */
struct batch {
    struct header *header;
    unsigned room;
    uint64_t reserved_blocks;
    const void *blocks[STRIPE_MAX_CELLS];
};

static const void *source_block(const struct change *change, uint64_t index)
{
    const struct block_source *source = change->source;
    if (source->head && index == 0)
        return source->head;
    if (source->tail && index == change->count - 1)
        return source->tail;
    return (const char *)source->middle + (index - !!source->head) * BLOCK_BYTES;
}

static bool take_data(struct pool *pool, struct batch *batch, struct change *change)
{
    for (; change->blocks_taken < change->count; change->blocks_taken++) {
        unsigned index = batch->header->head.block_count;
        if (index == batch->room)
            return false;
        const void *block = batch->blocks[index] = source_block(change, change->blocks_taken);
        uint64_t key = change->key + change->blocks_taken * KEY_STEP;
        uint64_t checksum = checksum_block(block);
        if (!header_add_block(batch->header, key, checksum))
            return false;
        /* The cache may hear of it early: a copy counts only once the map has its checksum. */
        if (pool->cache && change->cacheable)
            cache_offer(pool->cache, key, block);
        else if (pool->cache)
            cache_forget(pool->cache, key);
    }
    return true;
}

/* False if the change, or the rest of it, has to wait for the next commit. */
static bool take_change(struct pool *pool, struct batch *batch, struct change *change)
{
    if (change->type == RECORD_DATA)
        return take_data(pool, batch, change);
    /* These grow into an entry for each block, and the table may overshoot by only so much. */
    if (change->type == RECORD_RESERVE &&
        (batch->reserved_blocks += change->count) > POOL_MAX_RESERVE_BLOCKS)
        return false;
    struct record *record =
        header_add_record(batch->header, change->type, change->key, change->count);
    if (record && change->volume)
        memcpy(record->payload, change->volume, sizeof *change->volume);
    return record;
}

static void write_commit(struct pool *pool)
{
    struct write_log *log = &pool->log;
    struct log_slot *slot = slot_of(pool, log->head.sequence);
    struct header *header = &slot->header;
    *header = (struct header){
        .head.row = log->head.row,
        .epoch = pool->root->head.epoch,
        .sequence = log->head.sequence,
        .flushed_below = log->flushed_below,
        .successor = segment_describe(log->head.successor),
    };
    log->announced_below = log->flushed_below;
    log->marker_due = false;

    struct batch batch = { header, commit_room(log->head.segment, log->head.row) };
    /* At least two headers name each successor, or losing one would hide the rest of the log. */
    batch.room = MIN(batch.room, geometry_cells(&log->head.segment->geometry) / 2);
    while (!list_is_empty(&log->queue) &&
           take_change(pool, &batch, list_first(&log->queue, struct change, link)))
        list_append(&slot->changes, list_take_first(&log->queue));

    commit_begin(&slot->stripe, log->head.segment, &header->head);
    for (unsigned i = 0; i < header->head.block_count; i++) {
        assert(batch.blocks[i]);
        memcpy(commit_block(&slot->stripe, &header->head, i), batch.blocks[i], BLOCK_BYTES);
    }
    commit_seal(&slot->stripe, &header->head);
    log_position_advance(&log->head, header);
    stripe_submit(pool->raid, &slot->stripe);
}

static struct segment *take_segment(struct pool *pool)
{
    struct segment *segment = raid_allocate(pool->raid, SEGMENT_COMMITS);
    segment->use.open = true;
    condition_broadcast(&pool->progress);
    return segment;
}

static bool prepare_commit(struct pool *pool)
{
    struct write_log *log = &pool->log;
    if (!log->reachable || !checkpoint_table_has_room(pool) || write_log_tail_is_full(log))
        return false;
    if (!log->head.successor && space_admits_log_segment(pool))
        log->head.successor = take_segment(pool);
    return log->head.successor;
}

/* A commit costs each drive a request, however small it is. So while some are being written, the
 * next waits until it is as large as they are together, or large in itself. */
static bool is_worth_a_commit(const struct pool *pool)
{
    const struct write_log *log = &pool->log;
    if (log->head.sequence - log->applied.sequence == pool->options.budget.commits_in_flight)
        return false;
    uint64_t writing = 0, queued = log->marker_due;
    for (uint64_t sequence = log->applied.sequence; sequence < log->head.sequence; sequence++)
        writing += slot_of(pool, sequence)->header.head.block_count;
    uint64_t enough = MAX(1, MIN(writing, LARGE_COMMIT_BLOCKS));
    list_for_each(change, &log->queue, struct change, link)
        if ((queued += change->type == RECORD_DATA ? change->count : 1) >= enough)
            break;
    return queued >= enough;
}

static void WAITS run_writer(void *argument)
{
    struct pool *pool = argument;
    struct write_log *log = &pool->log;
    while (!pool->stopping) {
        fiber_await_turn_end();
        if (pool->error)
            answer(log, &log->queue, pool->error);

        if (!pool_is_running(pool) || !is_worth_a_commit(pool)) {
            if (!pool->stopping)
                condition_wait(&log->work);
        } else if (prepare_commit(pool)) {
            log->stalled = false;
            write_commit(pool);
        } else {
            if (!log->stalled)
                condition_broadcast(&pool->progress);
            log->stalled = true;
            condition_wait(&pool->progress);
        }
    }
}

void write_log_start(struct pool *pool, uint64_t sequence)
{
    struct write_log *log = &pool->log;
    log->head = log->applied = (struct log_position){ .sequence = sequence };
    log->flushed_below = log->announced_below = log->content_below = sequence;
    log->slots = NEW_ARRAY(struct log_slot, pool->options.budget.commits_in_flight);
    for (unsigned i = 0; i < pool->options.budget.commits_in_flight; i++) {
        log->slots[i].pool = pool;
        log->slots[i].stripe.done = commit_written;
    }
    latch_spawn(&pool->fibers, run_writer, pool);
    latch_spawn(&pool->fibers, write_log_run_flusher, pool);
}

void write_log_wake(struct pool *pool)
{
    condition_signal(&pool->log.work);
    condition_signal(&pool->log.flush_wanted);
}

void WAITS write_log_finish(struct pool *pool)
{
    struct write_log *log = &pool->log;
    assert(!log->changes.count);
    timer_stop(&log->marker_timer);
    for (unsigned i = 0; log->slots && i < pool->options.budget.commits_in_flight; i++)
        stripe_free(&log->slots[i].stripe);
    free(log->slots);
    if (log->head.segment)
        log->head.segment->use.open = false;
    if (log->head.successor)
        log->head.successor->use.open = false;
    log->head = log->applied = (struct log_position){ .sequence = log->head.sequence };
}

int WAITS write_log_append(struct pool *pool, struct change *change)
{
    struct write_log *log = &pool->log;
    change->fiber = fiber_self();
    list_append(&log->queue, &change->link);
    log->arrivals++;
    latch_raise(&log->changes);
    condition_signal(&log->work);
    fiber_park();
    return change->result;
}

void WAITS write_log_drain(struct pool *pool)
{
    struct write_log *log = &pool->log;
    for (uint64_t arrivals = log->arrivals; log->answers < arrivals;)
        condition_wait(&log->changes.lowered);
}

struct log_position write_log_freeze(struct pool *pool)
{
    struct write_log *log = &pool->log;
    if (!log->head.segment && !pool->stopping &&
        space_spare_segments(pool) > MOVER_RESERVE_SEGMENTS)
        log->head.segment = log->applied.segment = take_segment(pool);
    return log->applied;
}
