#include "pool/checkpoint.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/catalog.h"
#include "pool/internal.h"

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
    return segment->kind == SEGMENT_PAGES && segment->use.stage >= SEGMENT_SETTLED &&
           segment->use.live_cells;
}

/* Pages die one by one. When more than half of their room is waste, the merge moves them out of
 * the segments that are less than two thirds full; and always out of those that need healing. */
static enum merge_scope choose_scope(struct pool *pool)
{
    uint64_t room = 0, live = 0;
    raid_for_each_segment(segment, pool->raid) {
        if (holds_old_pages(segment)) {
            room += geometry_cells(&segment->geometry);
            live += segment->use.live_cells;
        }
    }

    enum merge_scope scope = MERGE_CHANGES;
    raid_for_each_segment(segment, pool->raid) {
        if (!holds_old_pages(segment))
            continue;
        uint64_t cells = geometry_cells(&segment->geometry);
        if ((room > 2 * live + cells && 3 * (uint64_t)segment->use.live_cells < 2 * cells) ||
            raid_needs_healing(pool->raid, segment)) {
            segment->use.fate = SEGMENT_DUE;
            scope = MERGE_RELOCATE;
        }
    }
    return pool->map->damaged ? MERGE_REWRITE : scope;
}

/* Fixes, in one instant, what the checkpoint will hold. */
static void freeze(struct pool *pool, struct volume_snapshot *snapshot,
                   struct stored_checkpoint *checkpoint)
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
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number])
            snapshot->volumes[snapshot->count++] = volume_store(&pool->volumes[number]->record);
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
    checkpointer->wanted = checkpointer->dirty = false;
    condition_broadcast(&pool->progress);
}

static bool is_dead(const struct segment *segment)
{
    return segment->use.stage >= SEGMENT_SETTLED && !segment->use.live_cells;
}

/* A drive that is back has caught up once no segment that it missed is left. */
static void note_healed_drives(struct pool *pool)
{
    bool behind[POOL_MAX_DRIVES] = { 0 };
    raid_for_each_segment(segment, pool->raid) {
        segment->obsolete = is_dead(segment);
        for (unsigned i = 0; !segment->obsolete && i < geometry_width(&segment->geometry); i++) {
            const struct drive *drive = raid_drive(pool->raid, segment, i);
            behind[drive->id] |= drive_may_lack(drive, segment->stamp);
        }
    }
    drive_set_for_each(drive, &pool->set) {
        if (drive->state != DRIVE_ONLINE || !drive->missed_until || behind[drive->id])
            continue;
        drive->missed_from = drive->missed_until = 0;
        log_info("Pool %s: drive %u (%s) has caught up.", pool->set.name, drive->id, drive->path);
    }
}

static int WAITS publish(struct pool *pool, const struct stored_checkpoint *checkpoint)
{
    WITH_MUTEX(&pool->root_mutex);
    pool->root->checkpoint = *checkpoint;
    pool->root->state = ROOT_LIVE;
    pool->root->cache.dirty_bytes = 0;
    raid_for_each_segment(segment, pool->raid)
        if (segment->kind == SEGMENT_CACHE)
            pool->root->cache.dirty_bytes += (uint64_t)segment->use.live_cells * BLOCK_BYTES;
    if (!pool->error)
        note_healed_drives(pool);
    return pool_store_root(pool);
}

/* A segment that was emptied still has live cells: its headers or the counts have misled us. */
static void suspect(struct pool *pool, struct segment *segment)
{
    pool->map->damaged |= segment->use.search_map || segment->kind == SEGMENT_PAGES;
    segment->use.search_map = true;
    segment->use.fate = SEGMENT_STAYING;
}

static void free_dead_segments(struct pool *pool)
{
    pool->space.leaving_segments = 0;
    raid_for_each_segment(segment, pool->raid) {
        if (is_dead(segment)) {
            raid_release(pool->raid, segment);
            continue;
        }
        if (segment->use.fate == SEGMENT_DUE)
            suspect(pool, segment);
        if (segment->use.stage == SEGMENT_SETTLED)
            segment->use.stage = SEGMENT_COUNTED;
        pool->space.leaving_segments +=
            segment->use.fate == SEGMENT_LEAVING && segment->kind == SEGMENT_COMMITS;
    }
}

int WAITS checkpoint_take(struct pool *pool)
{
    struct page_writer *writer = &pool->checkpointer.writer;
    AUTO_FREE struct volume_snapshot *snapshot = NEW(struct volume_snapshot);
    AUTO_FREE struct stored_checkpoint *checkpoint = NEW(struct stored_checkpoint);
    freeze(pool, snapshot, checkpoint);

    int err = map_merge(pool->map, writer, choose_scope(pool));
    if (!err)
        space_note_merged(pool);
    err = err ?: catalog_write(pool, snapshot, writer, checkpoint);
    err = err ?: drive_set_flush(&pool->set);
    err = err ?: publish(pool, checkpoint);
    pool->map_needs_drive = err == -EBADMSG;
    if (err)
        return pool_fail(pool, err == -ENOSPC && pool->set.impatient ? -ESHUTDOWN : -EIO);

    journal_note_checkpoint(&pool->journal);
    /* Only now does no durable root name them. */
    free_dead_segments(pool);
    pool->log.reachable = checkpoint->log_segment.id;
    write_log_wake(pool);
    pool->checkpointer.finished++;
    pool->counters->checkpoints++;
    if (pool->map->damaged)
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
        if (checkpointer->wanted || (checkpointer->dirty && loop_now_ns() >= idle_at_ns))
            checkpoint_take(pool);
        else
            condition_wait_until(&checkpointer->wake, checkpointer->dirty ? idle_at_ns : NEVER);
    }
}
