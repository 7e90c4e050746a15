#include "pool/checkpoint.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/catalog.h"
#include "pool/catch_up.h"
#include "pool/internal.h"
#include "raid/discard.h"

/* Recovery reads one header for each commit since the last checkpoint. */
enum { MAX_LOG_COMMITS = 65536 };

/* An idle pool waits a second, and longer where the catalog makes a checkpoint dear. */
#define IDLE_NS SECOND_NS
#define IDLE_NS_PER_CATALOG_BYTE (2 * MICROSECOND_NS)

void checkpoint_request(struct pool *pool)
{
    pool->checkpointer.wanted = true;
    condition_signal(&pool->checkpointer.wake);
}

void checkpoint_note_change(struct pool *pool)
{
    struct checkpointer *checkpointer = &pool->checkpointer;
    checkpointer->last_change_ns = loop_now_ns();
    if (!checkpointer->dirty)
        condition_signal(&checkpointer->wake);
    checkpointer->dirty = true;
    if (pool->log.applied.sequence - checkpointer->log_sequence >= MAX_LOG_COMMITS)
        checkpoint_request(pool);
}

bool checkpoint_table_has_room(struct pool *pool)
{
    if (map_change_bytes(pool->map) < pool->options.budget.map_table_bytes)
        return true;
    checkpoint_request(pool);
    return false;
}

bool checkpoint_log_has_room(struct pool *pool)
{
    const struct checkpointer *checkpointer = &pool->checkpointer;
    uint64_t most_bytes = pool->options.budget.log_bytes;
    if (pool->log.applied_bytes - checkpointer->frozen_log_bytes >= most_bytes / 2)
        checkpoint_request(pool);
    return pool->log.applied_bytes - checkpointer->durable_log_bytes < most_bytes;
}

int WAITS checkpoint_settle(struct pool *pool, uint64_t deadline_ns)
{
    struct checkpointer *checkpointer = &pool->checkpointer;
    uint64_t needed = checkpointer->started + checkpointer->dirty;
    if (checkpointer->dirty)
        checkpoint_request(pool);
    while (checkpointer->finished < needed && !pool->error &&
           condition_wait_until(&pool->progress, deadline_ns))
        continue;
    return pool->error;
}

static bool holds_old_pages(const struct segment *segment)
{
    return segment_holds_pages(segment) && segment->use.stage >= SEGMENT_SETTLED &&
           segment->use.live_cells;
}

/* Pages die one by one. When more than half of their room is waste, the merge moves them out of
 * the segments that are less than two thirds full. */
static bool gather_pages(struct pool *pool, enum segment_kind kind)
{
    uint64_t room = 0, live = 0;
    raid_for_each_segment(segment, pool->raid) {
        if (segment->kind == kind && holds_old_pages(segment)) {
            room += geometry_cells(&segment->geometry);
            live += segment->use.live_cells;
        }
    }

    bool any = false;
    raid_for_each_segment(segment, pool->raid) {
        uint64_t cells = geometry_cells(&segment->geometry);
        if (segment->kind == kind && holds_old_pages(segment) && room > 2 * live + cells &&
            3 * (uint64_t)segment->use.live_cells < 2 * cells) {
            segment->use.fate = SEGMENT_DUE;
            any = true;
        }
    }
    return any;
}

/* Only a part at a time, since writers wait for a long checkpoint. */
static bool relocate_pages(struct pool *pool)
{
    int64_t most = MIN(MAX(4, pool->raid->leaf_segments / 8), space_spare_segments(pool) - 1);
    int64_t count = 0;
    if (!pool->upkeep.healer.alert || pool->space.reforming)
        return false;
    raid_for_each_segment(segment, pool->raid) {
        if (count < most && holds_old_pages(segment) &&
            need_of(pool, segment).remedy == REMEDY_RELOCATE) {
            segment->use.fate = SEGMENT_DUE;
            count++;
        }
    }
    return count;
}

static enum merge_scope choose_scope(struct pool *pool)
{
    bool relocates = gather_pages(pool, SEGMENT_PAGES);
    relocates |= gather_pages(pool, SEGMENT_TRUNK);
    relocates |= relocate_pages(pool);
    return pool->map->damaged ? MERGE_REWRITE : relocates ? MERGE_RELOCATE : MERGE_CHANGES;
}

static void heed_seal(struct page_writer *writer)
{
    if (raid_is_to_close(writer->raid, writer->segment))
        page_writer_close_segment(writer);
}

/* Fixes, in one instant, what the checkpoint will hold. */
static void freeze(struct pool *pool, struct stored_checkpoint *checkpoint)
{
    struct checkpointer *checkpointer = &pool->checkpointer;
    struct log_position start = write_log_freeze(pool);
    *checkpoint = (struct stored_checkpoint){
        .unix_seconds = loop_unix_seconds(),
        .log_sequence = start.sequence,
        .log_row = start.row,
        .log_segment = segment_describe(start.segment),
        .log_successor = segment_describe(start.successor),
    };
    heed_seal(&checkpointer->writers.leaves);
    heed_seal(&checkpointer->writers.trunk);
    relocation_freeze(pool->raid);
    raid_for_each_segment(segment, pool->raid) {
        if (segment->use.stage == SEGMENT_CLOSED)
            segment->use.stage = SEGMENT_SETTLED;
        if (segment->use.fate == SEGMENT_LEAVING)
            segment->use.fate = SEGMENT_DUE;
    }
    map_freeze(pool->map);
    space_freeze(pool);
    journal_note_freeze(&pool->journal,
                        (struct freeze_note){ pool->root->epoch_tag, start.sequence });

    checkpointer->started++;
    checkpointer->log_sequence = start.sequence;
    checkpointer->frozen_log_bytes = pool->log.applied_bytes;
    checkpointer->wanted = checkpointer->dirty = false;
    condition_broadcast(&pool->progress);
}

static int WAITS publish(struct pool *pool, const struct stored_checkpoint *checkpoint,
                         const struct catch_up_verdict *verdict)
{
    WITH_MUTEX(&pool->root_mutex);
    pool->root->checkpoint = *checkpoint;
    pool->root->state = ROOT_LIVE;
    pool->root->cache.dirty_bytes = 0;
    raid_for_each_segment(segment, pool->raid)
        if (segment->kind == SEGMENT_CACHE)
            pool->root->cache.dirty_bytes += (uint64_t)segment->use.live_cells * BLOCK_BYTES;
    if (!pool->error)
        catch_up_apply(pool, verdict);
    return pool_store_root(pool);
}

/* A segment that was emptied still has live cells: its headers or the counts have misled us. */
static void suspect(struct pool *pool, struct segment *segment)
{
    pool->map->damaged |= segment->use.search_map || segment_holds_pages(segment);
    segment->use.search_map = true;
    segment->use.fate = SEGMENT_STAYING;
}

/* A discard is only a hint, so nobody waits long for one. */
static bool has_time_to_discard(const struct pool *pool)
{
    return pool->upkeep.stored.discards && pool->serving && !pool->error && !pool->log.stalled &&
           !pool->space.starving && !pool->space.waiter_count;
}

/* Before they are freed, so that no write can race a discard. One that is being read is left. */
static void WAITS discard_dead_segments(struct pool *pool)
{
    for (struct segment *segment = raid_next_segment(pool->raid, 0);
         segment && has_time_to_discard(pool);
         segment = raid_next_segment(pool->raid, segment->id + 1)) {
        if (segment_is_dead(segment) && !segment->pins && segment->kind != SEGMENT_CACHE) {
            segment->use.in_hand = true;
            raid_discard(pool->raid, segment);
        }
    }
}

static void free_dead_segments(struct pool *pool)
{
    pool->space.leaving_segments = 0;
    pool->space.segments_die = false;
    placement_forget_leaving(pool->raid);
    relocation_free_vacated(pool->raid);
    raid_for_each_segment(segment, pool->raid) {
        if (segment_is_dead(segment)) {
            pool->space.segments_die |=
                segment->kind == SEGMENT_COMMITS && segment->use.fate == SEGMENT_STAYING;
            raid_release(pool->raid, segment);
            continue;
        }
        if (segment->use.fate == SEGMENT_DUE)
            suspect(pool, segment);
        if (segment->use.stage == SEGMENT_SETTLED)
            segment->use.stage = SEGMENT_COUNTED;
        if (segment->use.fate == SEGMENT_LEAVING)
            space_note_leaving(pool, segment);
    }
    if (!pool->space.reforming)
        space_fit(pool, pool->space.reserves.granted_bytes);
}

int WAITS checkpoint_take(struct pool *pool)
{
    struct page_writers *writers = &pool->checkpointer.writers;
    AUTO_FREE struct catch_up_verdict *verdict = NEW(struct catch_up_verdict);
    AUTO_FREE struct stored_checkpoint *checkpoint = NEW(struct stored_checkpoint);
    AUTO_FREE struct roll *roll = catalog_call_roll(pool);
    uint64_t began_ns = loop_now_ns();
    freeze(pool, checkpoint);

    int err = map_merge(pool->map, writers, choose_scope(pool));
    if (!err) {
        space_note_merged(pool);
        catch_up_judge(pool, verdict);
        condition_broadcast(&pool->progress);
    }
    err = err ?: catalog_write(pool, roll, &writers->trunk, checkpoint);
    err = err ?: drive_set_flush(&pool->set);
    err = err ?: publish(pool, checkpoint, verdict);
    pool->map_needs_drive = err == -EBADMSG;
    if (err)
        return pool_fail(pool, err == -ENOSPC && pool->set.impatient ? -ESHUTDOWN : -EIO);

    journal_note_checkpoint(&pool->journal);
    /* Only now does no durable root name them. */
    discard_dead_segments(pool);
    free_dead_segments(pool);
    lineage_prune(&pool->map->lineage);
    pool_forget_pruned_losses(pool);
    pool->log.reachable = checkpoint->log_segment.id;
    write_log_wake(pool);
    pool->checkpointer.finished++;
    pool->checkpointer.durable_log_bytes = pool->checkpointer.frozen_log_bytes;
    pool->checkpointer.ended_ns = loop_now_ns();
    pool->checkpointer.rested_ns = 2 * loop_now_ns() - began_ns;
    pool->counters->checkpoints++;
    steward_call(pool);
    if (pool->map->damaged || pool_is_freeing(pool))
        checkpoint_note_change(pool);
    condition_broadcast(&pool->progress);
    return 0;
}

void WAITS checkpointer_run(void *argument)
{
    fiber_enter_background();
    struct pool *pool = argument;
    struct checkpointer *checkpointer = &pool->checkpointer;
    while (pool_is_running(pool)) {
        uint64_t idle_at_ns = checkpointer->last_change_ns + IDLE_NS +
                              pool->root->checkpoint.catalog_bytes * IDLE_NS_PER_CATALOG_BYTE;
        /* A sweep goes on under load too, and takes half of the time. */
        if (pool_is_freeing(pool))
            idle_at_ns = MIN(idle_at_ns, checkpointer->rested_ns);
        if (checkpointer->wanted || (checkpointer->dirty && loop_now_ns() >= idle_at_ns))
            checkpoint_take(pool);
        else
            condition_wait_until(&checkpointer->wake, checkpointer->dirty ? idle_at_ns : NEVER);
    }
}
