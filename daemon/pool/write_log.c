#include "pool/write_log.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/internal.h"

struct log_slot {
    struct batch batch;
    struct pool *pool;
    bool written;
};

static struct log_slot *slot_of(const struct pool *pool, uint64_t sequence)
{
    return &pool->log.slots[sequence % pool->options.budget.commits_in_flight];
}

void log_position_advance(struct log_position *position, const struct header *header)
{
    position->sequence++;
    position->row = commit_end_row(position->segment, &header->head);
    if (header->ends_segment || !commit_room(position->segment, position->row))
        *position = (struct log_position){ position->successor, .sequence = position->sequence };
}

void write_log_answer(struct write_log *log, struct list *changes, int result)
{
    for (struct change *change; (change = list_pop(changes, struct change, link));) {
        change->result = result;
        fiber_wake(change->fiber);
        list_remove(&log->unanswered, &change->in_arrival_order);
    }
    condition_broadcast(&log->answered);
}

static unsigned apply_bypassed(struct pool *pool, const struct record *record)
{
    struct header outside;
    header_from_bypass(record, &outside);
    return write_log_apply(pool, raid_segment(pool->raid, outside.successor.id), &outside);
}

static void apply_blocks(struct pool *pool, const struct record *record,
                         const struct segment *segment, const struct header *header, unsigned index)
{
    uint64_t key = records_resolve(pool, record->key);
    for (uint64_t i = 0; key != NO_KEY && i < record->count; i++, key += KEY_STEP) {
        struct map_entry entry = { key, ADDRESS_RESERVED };
        if (record->type == RECORD_DATA)
            entry = (struct map_entry){ key, commit_address(segment, &header->head, index + i),
                                        record->payload[i] };
        map_put(pool->map, entry);
        journal_note_block(&pool->journal, entry);
        if (pool->unreadable.entry_count)
            table_erase(&pool->unreadable, key, key + 1);
    }
}

static void apply_hole(struct pool *pool, const struct record *record)
{
    uint64_t key = records_resolve(pool, record->key);
    const struct family *family = pool->map->lineage.families[key_family(key)];
    if (key != NO_KEY)
        pool_apply_hole(pool, family, family->count > 1 ? key_layer(key) : NO_LAYER, key_block(key),
                        key_block(key) + record->count);
}

void pool_apply_hole(struct pool *pool, const struct family *family, unsigned layer, uint64_t first,
                     uint64_t end)
{
    struct map_hole hole = { { map_key(family->number, first), map_key(family->number, end) },
                             layer };
    map_punch(pool->map, hole);
    journal_note_hole(&pool->journal, hole);
    table_erase_layer(&pool->unreadable, hole);
    space_note_refund(pool);
}

unsigned write_log_apply(struct pool *pool, struct segment *segment, const struct header *header)
{
    unsigned index = 0, bypassed = 0;
    for (const struct record *record = NULL; (record = header_next_record(header, record));) {
        switch (record->type) {
        case RECORD_DATA:
        case RECORD_RESERVE:
            apply_blocks(pool, record, segment, header, index);
            index += record->type == RECORD_DATA ? record->count : 0;
            break;
        case RECORD_HOLE:
            apply_hole(pool, record);
            break;
        case RECORD_BYPASS:
            bypassed += apply_bypassed(pool, record);
            break;
        default:
            records_apply(pool, record);
            journal_note_record(&pool->journal, record);
            space_recount(pool);
            space_note_refund(pool);
        }
    }
    segment->use.rows_used = commit_end_row(segment, &header->head);
    segment->use.logged_cells += index;
    journal_note_segment(&pool->journal, segment, index);
    if (header->record_bytes)
        checkpoint_note_change(pool);
    return index + bypassed;
}

static void apply_next(struct pool *pool, const struct header *header)
{
    struct write_log *log = &pool->log;
    struct log_position before = log->applied;
    assert(before.segment);
    unsigned blocks = write_log_apply(pool, before.segment, header);
    if (!log->applied.successor) {
        log->applied.successor = raid_segment(pool->raid, header->successor.id);
        journal_note_segment(&pool->journal, log->applied.successor, 0);
    }

    log_position_advance(&log->applied, header);
    if (before.segment != log->applied.segment) {
        before.segment->use.stage = SEGMENT_CLOSED;
        condition_broadcast(&pool->progress);
    }

    log->applied_blocks += blocks;
    log->applied_bytes += (uint64_t)(commit_end_row(before.segment, &header->head) - before.row) *
                          before.segment->geometry.data_columns * BLOCK_BYTES;
    if (header->record_bytes)
        log->content_below = log->applied.sequence;
    if (before.segment->kind != SEGMENT_CACHE || blocks != header->head.block_count)
        log->data_drives_below = log->applied.sequence;
    tail_append(log->tail, header);
    journal_end_commit(&pool->journal, log->applied.sequence, log->content_below);
    write_log_limit_tail(pool);
}

/* Any one SSD that the root calls current is enough to open the pool. So nothing is answered
 * without an SSD until a root says that it has failed. */
static bool awaits_root(const struct pool *pool)
{
    return pool_is_running(pool) && pool->log.applied.segment->kind == SEGMENT_CACHE &&
           pool->recorded_failures != pool->drive_failures;
}

static void answer_written(struct pool *pool)
{
    struct write_log *log = &pool->log;
    for (struct log_slot *slot;
         (slot = slot_of(pool, log->applied.sequence))->written && !awaits_root(pool);) {
        slot->written = false;
        if (pool->error)
            log->applied.sequence++;
        else
            apply_next(pool, &slot->batch.header);
        write_log_answer(log, &slot->batch.changes, pool->error);
    }
}

static void commit_written(struct stripe *stripe)
{
    struct log_slot *slot = CONTAINER_OF(stripe, struct log_slot, batch.stripe);
    slot->written = true;
    if (stripe->starved)
        pool_fail(slot->pool, -ESHUTDOWN);
    answer_written(slot->pool);
    condition_signal(&slot->pool->log.work);
}

static enum segment_kind wanted_kind(const struct pool *pool)
{
    return pool->write_back.active ? SEGMENT_CACHE : SEGMENT_COMMITS;
}

static bool is_unwanted(const struct pool *pool, const struct segment *segment)
{
    return segment && (segment->kind != wanted_kind(pool) || raid_is_to_close(pool->raid, segment));
}

/* To change drives, the log hurries through the segments that it has named already. */
static bool must_leave_segment(const struct pool *pool)
{
    const struct log_position *head = &pool->log.head;
    return pool->log.reachable && (pool->log.segment_must_end || is_unwanted(pool, head->segment) ||
                                   is_unwanted(pool, head->successor));
}

static uint64_t blocks_being_written(const struct pool *pool)
{
    const struct write_log *log = &pool->log;
    uint64_t blocks = 0;
    for (uint64_t sequence = log->applied.sequence; sequence < log->head.sequence; sequence++)
        blocks += slot_of(pool, sequence)->batch.header.head.block_count;
    return blocks;
}

static void WAITS write_commit(struct pool *pool)
{
    struct write_log *log = &pool->log;
    struct batch *batch = &slot_of(pool, log->head.sequence)->batch;
    bool leaves = must_leave_segment(pool);
    batch->header = (struct header){
        .head.row = log->head.row,
        .epoch = pool->root->head.epoch,
        .sequence = log->head.sequence,
        .flushed_below = log->flushed_below,
        .successor = segment_describe(log->head.successor),
        .ends_segment = leaves && log->head.row, /* Not the first: see batch_fill. */
    };
    log->announced_below = log->flushed_below;
    log->marker_due = log->segment_must_end = false;

    batch_fill(batch, log->head.segment, leaves ? &(struct list){ 0 } : &log->queue,
               packing_begin_commit(pool, blocks_being_written(pool)));
    pacing_note_commit(pool, log->head.segment, &batch->header.head);
    log_position_advance(&log->head, &batch->header);
    batch_submit(pool, batch);
}

static bool prepare_commit(struct pool *pool)
{
    struct write_log *log = &pool->log;
    if (!log->reachable || !checkpoint_table_has_room(pool) || !checkpoint_log_has_room(pool) ||
        write_log_tail_is_full(log))
        return false;
    if (log->head.segment->kind == SEGMENT_COMMITS && !pacing_admits_commit(pool))
        return false;
    if (!log->head.successor)
        log->head.successor =
            pool->write_back.active ? write_back_take_segment(pool) : space_take_segment(pool);
    return log->head.successor;
}

static bool has_work(struct pool *pool)
{
    const struct write_log *log = &pool->log;
    if (!pool_is_running(pool) ||
        log->head.sequence - log->applied.sequence == pool->options.budget.commits_in_flight)
        return false;
    uint64_t writing_blocks = blocks_being_written(pool);
    return (!writing_blocks && (log->marker_due || must_leave_segment(pool))) ||
           packing_is_ready(pool, writing_blocks);
}

static void WAITS run_writer(void *argument)
{
    struct pool *pool = argument;
    struct write_log *log = &pool->log;
    for (;;) {
        fiber_await_turn_end();
        answer_written(pool);
        if (pool->error)
            write_log_answer(log, &log->queue, pool->error);
        if (pool->stopping)
            return;

        log->stalled = has_work(pool) && !prepare_commit(pool);
        if (log->stalled)
            condition_wait(&pool->progress);
        else if (has_work(pool))
            write_commit(pool);
        else
            condition_wait(&log->work);
    }
}

void write_log_start(struct pool *pool, uint64_t sequence, struct segment *segment)
{
    struct write_log *log = &pool->log;
    log->head = log->applied = (struct log_position){ segment, .sequence = sequence };
    log->reachable = segment;
    log->flushed_below = log->announced_below = log->content_below = sequence;
    log->slots = NEW_ARRAY(struct log_slot, pool->options.budget.commits_in_flight);
    for (unsigned i = 0; i < pool->options.budget.commits_in_flight; i++) {
        log->slots[i].pool = pool;
        log->slots[i].batch.stripe.done = commit_written;
    }
    latch_spawn(&pool->fibers, run_writer, pool);
    latch_spawn(&pool->fibers, write_log_run_flusher, pool);
}

void write_log_wake(struct pool *pool)
{
    condition_signal(&pool->log.work);
    condition_signal(&pool->log.flush_wanted);
    condition_signal(&pool->bypass.work);
}

void WAITS write_log_finish(struct pool *pool)
{
    struct write_log *log = &pool->log;
    assert(list_is_empty(&log->unanswered));
    timer_stop(&log->marker_timer);
    timer_stop(&log->packing.linger);
    for (unsigned i = 0; log->slots && i < pool->options.budget.commits_in_flight; i++)
        stripe_free(&log->slots[i].batch.stripe);
    free(log->slots);
    if (log->head.segment)
        log->head.segment->use.stage = SEGMENT_CLOSED;
    if (log->head.successor)
        log->head.successor->use.stage = SEGMENT_CLOSED;
    log->head = log->applied = (struct log_position){ .sequence = log->head.sequence };
}

int WAITS write_log_append(struct pool *pool, struct change *change)
{
    struct write_log *log = &pool->log;
    /* A commit that bypassed the log may land when the writer of a failed pool has gone. */
    if (pool->error || pool->set.read_only)
        return pool->error ?: -EROFS;
    change->fiber = fiber_self();
    change->arrival = log->arrivals++;
    list_append(&log->unanswered, &change->in_arrival_order);
    if (change->type == RECORD_DATA && write_back_declines(pool, change)) {
        bypass_append(pool, change);
    } else {
        list_append(&log->queue, &change->link);
        condition_signal(&log->work);
    }
    fiber_park();
    return change->result;
}

void WAITS write_log_drain(struct pool *pool)
{
    struct write_log *log = &pool->log;
    uint64_t arrivals = log->arrivals;
    while (!list_is_empty(&log->unanswered) &&
           list_first(&log->unanswered, struct change, in_arrival_order)->arrival < arrivals)
        condition_wait(&log->answered);
}

struct segment *write_log_take_first_segment(struct pool *pool)
{
    return space_admits_segment(pool) ? raid_allocate(pool->raid, SEGMENT_COMMITS) : NULL;
}

struct log_position write_log_freeze(struct pool *pool)
{
    struct write_log *log = &pool->log;
    if (!log->head.segment && !pool->stopping)
        log->head.segment = log->applied.segment = write_log_take_first_segment(pool);
    return log->applied;
}
