/* The state of an open pool as a whole: its health, its root, and what it reports. */
#include <string.h>

#include "pool/internal.h"

void pool_wake_all(struct pool *pool)
{
    condition_broadcast(&pool->progress);
    condition_signal(&pool->checkpointer.wake);
    write_log_wake(pool);
    pool_wake_claims(pool);
}

void pool_report_change(const struct pool *pool)
{
    if (pool->serving && pool->options.changed)
        pool->options.changed(pool->options.context);
}

int pool_fail(struct pool *pool, int err)
{
    if (pool->error)
        return pool->error;
    pool->error = err;
    pool->set.impatient = true;
    pool_wake_all(pool);
    if (err == -EIO && pool->serving) {
        struct error error;
        pool_explain_failure(pool, &error);
        log_error("%s", error.text);
        pool_report_change(pool);
    }
    return err;
}

int pool_explain_failure(const struct pool *pool, struct error *error)
{
    if (pool->error == -ESHUTDOWN)
        return error_set(error, -ENOSPC,
                         "Pool %s cannot write, because the file system under one of its drives is "
                         "full. No data is lost. Make room there, and try again.",
                         pool->set.name);
    if (pool->map_needs_drive) {
        error_set(error, 0, "Pool %s has stopped, because a page of its map is damaged and ",
                  pool->set.name);
        pool_list_casualties(pool, error);
        error_append(error,
                     ". Nothing is lost yet. Bring the drive back; or, to lose the blocks that the "
                     "page describes, run: lunctl pool import %s --accept-damaged-log",
                     pool->set.name);
        return -EBADMSG;
    }
    if (!pool->raid || !raid_is_broken(pool->raid))
        return error_set(error, -EIO,
                         "Pool %s has stopped, because it found no room for a checkpoint. Its "
                         "answered writes are on the drives. Open it again.",
                         pool->set.name);
    if (drive_set_margin(&pool->set, CACHE_SPAN) < 0)
        error_set(error, 0, "Pool %s has failed, with its write-back cache out: ", pool->set.name);
    else
        error_set(error, 0, "Pool %s has failed, with more drives out than level %s survives: ",
                  pool->set.name, level_name(pool->plan.shape.level));
    pool_list_casualties(pool, error);
    error_append(error, ". It writes nothing more, and can be opened again when they are back.");
    return -EIO;
}

int pool_check_changeable(const struct pool *pool, struct error *error)
{
    if (pool->error)
        return pool_explain_failure(pool, error);
    if (pool->set.starved_count)
        return error_set(error, -ENOSPC,
                         "Pool %s is waiting for room in the file system under one of its drives. "
                         "Nothing was changed. Make room there, and try again.",
                         pool->set.name);
    return 0;
}

void pool_start_journal(struct pool *pool)
{
    pool->journal.wanted = true;
    checkpoint_request(pool);
}

void pool_interrupt(struct pool *pool)
{
    pool->interrupted = pool->set.impatient = true;
    pool_wake_claims(pool);
}

int WAITS pool_store_root(struct pool *pool)
{
    uint64_t recorded_before = pool->recorded_failures, failures;
    bool rebuilding;
    do {
        /* A root that counted too many drives out would keep the pool closed when they return. */
        if (pool->error)
            return pool->error;
        failures = pool->drive_failures;
        rebuilding = false;
        drive_set_for_each(drive, &pool->set)
            rebuilding |= drive->state == DRIVE_ONLINE && drive->missed_until;
        pool->root->head.generation++;
        root_set_members(pool->root, &pool->set);
        root_seal(&pool->root->head);
        /* Cache drives first: if two vanish together, the root must not hold that against one. */
        if (root_store(pool->root, &pool->set, DRIVE_CACHE) ||
            (!pool->error && root_store(pool->root, &pool->set, DRIVE_DATA)))
            pool_fail(pool, -ESHUTDOWN);
    } while (pool->error || failures != pool->drive_failures);

    pool->generation = pool->root->head.generation;
    pool->recorded_failures = failures;
    pool->rebuilding = rebuilding;
    if (failures != recorded_before) {
        pool_wake_all(pool);
        pool_report_change(pool);
    }
    return 0;
}

int WAITS pool_record_failures(struct pool *pool)
{
    if (pool->recorded_failures == pool->drive_failures)
        return pool->error;
    WITH_MUTEX(&pool->root_mutex);
    return pool->recorded_failures == pool->drive_failures ? pool->error : pool_store_root(pool);
}

static enum pool_state state_of(const struct pool *pool)
{
    if (pool->error)
        return POOL_FAILED;
    drive_set_for_each(drive, &pool->set)
        if (drive_is_vital(drive) && drive->state != DRIVE_ONLINE)
            return POOL_DEGRADED;
    return pool->rebuilding ? POOL_REBUILDING : POOL_HEALTHY;
}

static uint64_t doubtful_blocks(const struct pool *pool, const struct volume_record *volume)
{
    uint64_t start = map_key(volume->number, 0), keys = 0;
    uint64_t end = start + divide_up(volume->settings.size_bytes, BLOCK_BYTES) * KEY_STEP;
    for (struct key_range doubt;
         start < end && (doubt = ranges_from(&pool->map->doubtful, start)).start < end;
         start = doubt.end)
        keys += MIN(doubt.end, end) - MAX(doubt.start, start);
    return keys / KEY_STEP;
}

void pool_describe(const struct pool *pool, struct pool_report *report)
{
    *report = (struct pool_report){
        .id = { { pool->root->head.pool_id[0], pool->root->head.pool_id[1] } },
        .plan = pool->plan,
        .state = state_of(pool),
        .starved = pool->set.starved_count,
        .taken_over = pool->taken_over,
        .generation = pool->generation,
        .answered_below = pool->log.content_below,
        .used_bytes = pool->space.used_blocks * BLOCK_BYTES,
        .repaired_blocks = pool->counters->repaired_blocks,
        .lost_blocks = pool->map->tally.lost_blocks + pool->unreadable.entry_count,
        .checkpoints = pool->counters->checkpoints,
        .moved_blocks = pool->counters->moved_blocks,
        .map_bytes = pool->map->tally.pages * BLOCK_BYTES,
        .map_cache_bytes = page_cache_bytes(pool->map->cache),
        .has_cache = pool_count_cache_drives(pool),
        .cache_hits = pool->counters->cache_hits,
        .cache_misses = pool->counters->cache_misses,
        .write_back = write_back_describe(pool),
        .discarded_since = pool->write_back.discarded_since,
    };
    memcpy(report->name, pool->set.name, sizeof report->name);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(pool, number);
        if (volume) {
            report->provisioned_bytes += volume->settings.size_bytes;
            report->lost_blocks += doubtful_blocks(pool, volume);
        }
    }
    if (pool->cache)
        cache_describe(pool->cache, &report->cache);
}

const struct drive *pool_drive(const struct pool *pool, unsigned id)
{
    return pool->set.drives[id];
}

struct traffic *pool_traffic(struct pool *pool)
{
    return &pool->set.traffic;
}

void WAITS pool_settle(struct pool *pool, uint64_t deadline_ns)
{
    if (list_is_empty(&pool->log.unanswered) && !pool->set.starved_count)
        checkpoint_settle(pool, deadline_ns);
}
