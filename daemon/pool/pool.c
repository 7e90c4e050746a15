/* The state of an open pool as a whole: its health, its root, and what it reports. */
#include <string.h>

#include "drive/watchdog.h"
#include "pool/internal.h"
#include "pool/keys.h"
#include "pool/members.h"
#include "pool/porch.h"

void pool_wake_all(struct pool *pool)
{
    condition_broadcast(&pool->progress);
    condition_signal(&pool->checkpointer.wake);
    write_log_wake(pool);
    pool_wake_claims(pool);
    steward_call(pool);
}

void pool_call_for_upkeep(struct pool *pool)
{
    pool->upkeep.healer.alert = true;
    pool->upkeep.surveyed_at_ns = 0;
    pool_wake_all(pool);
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
    pool->set.impatient = pool->set.forsaken = true;
    pool_wake_all(pool);
    if (err == -EIO && pool->serving) {
        struct error error;
        pool_explain_failure(pool, &error);
        bool waits = pool->lost_drives && !pool->usurper.name[0];
        event_note(waits ? EVENT_POOL_SUSPENDED : EVENT_POOL_FAILED, pool->set.name, NULL, "%s",
                   error.text);
        pool_report_change(pool);
    }
    return err;
}

bool pool_has_lost_its_drives(const struct pool *pool)
{
    return pool->lost_drives;
}

bool pool_is_locked(const struct pool *pool)
{
    return pool->encrypted && !pool->ciphers[0];
}

void pool_set_timeouts(struct pool *pool, struct pool_timeouts timeouts)
{
    pool->options.timeouts = timeouts;
    pool->set.stall_ns = timeouts.stall_ns;
    pool->set.fail_ns = timeouts.fail_ns;
    condition_broadcast(&pool->progress);
    steward_call(pool);
}

int pool_explain_failure(const struct pool *pool, struct error *error)
{
    if (pool->set.read_only && !pool->error)
        return error_set(
            error, -EROFS,
            "Pool %s was imported read-only. Nothing was changed. To change it, export "
            "it and import it again.",
            pool->set.name);
    if (pool->usurper.name[0])
        return error_set(error, -EIO,
                         "Pool %s has stopped, because host %s has opened it. Nothing more is "
                         "written from here.",
                         pool->set.name, pool->usurper.name);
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
    if (!pool->lost_drives)
        return error_set(error, -EIO,
                         "Pool %s has stopped, because it found no room for a checkpoint. Its "
                         "answered writes are on the drives. Open it again.",
                         pool->set.name);
    if (drive_set_cache_margin(&pool->set) < 0)
        error_set(error, 0,
                  "Pool %s is suspended, with its write-back cache out: ", pool->set.name);
    else
        error_set(error, 0, "Pool %s is suspended, with more drives out than level %s survives: ",
                  pool->set.name, level_name(pool->plan.shape.level));
    pool_list_casualties(pool, error);
    error_append(error, ". It writes nothing more, and resumes when they are back.");
    return -EIO;
}

int pool_check_changeable(const struct pool *pool, struct error *error)
{
    if (pool->error || pool->set.read_only)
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
    pool->interrupted = pool->set.impatient = pool->set.forsaken = true;
    pool_wake_claims(pool);
    condition_broadcast(&pool->progress);
}

/* It lacks something, and is getting it or being relieved of it. */
static bool is_being_rebuilt(const struct drive *drive)
{
    return drive->missed_until && (drive->state == DRIVE_ONLINE || drive->shunned ||
                                   (drive->role == DRIVE_DATA && drive->leaving));
}

static bool any_is_being_rebuilt(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set)
        if (is_being_rebuilt(drive))
            return true;
    return false;
}

bool pool_is_rebuilding(const struct pool *pool)
{
    return pool->rebuilding || any_is_being_rebuilt(pool);
}

static void fill_root(struct pool *pool)
{
    struct root *root = pool->root;
    root->head.generation++;
    root_set_plan(root, &pool->plan);
    root->plan.working_width = pool->working.shape.width;
    root->plan.granted_bytes = pool->space.reserves.granted_bytes;
    root->upkeep = pool->upkeep.stored;
    pool->upkeep.root_is_due = false;
    root_set_members(root, &pool->set);
    root_seal(&root->head);
}

int WAITS pool_store_root(struct pool *pool)
{
    porch_disarm_leavers(pool);
    uint64_t recorded_before = pool->recorded_failures, failures;
    bool rebuilding;
    do {
        /* A root that counted too many drives out would keep the pool closed when they return. */
        if (pool->error)
            return pool->error;
        failures = pool->drive_failures;
        rebuilding = any_is_being_rebuilt(pool);
        fill_root(pool);
        /* Cache drives first: if two vanish together, the root must not hold that against one. */
        if (root_store(pool->root, &pool->set, DRIVE_CACHE) ||
            (!pool->error && root_store(pool->root, &pool->set, DRIVE_DATA)))
            pool_fail(pool, -ESHUTDOWN);
        if (!pool->error)
            root_store(pool->root, &pool->set, DRIVE_SPARE);
        if (pool->root->state == ROOT_LIVE)
            keys_spread(pool);
    } while (pool->error || failures != pool->drive_failures);

    pool->generation = pool->root->head.generation;
    pool->recorded_failures = failures;
    bool was_rebuilding = pool->rebuilding;
    pool->rebuilding = rebuilding;
    if (failures != recorded_before || rebuilding != was_rebuilding) {
        pool_call_for_upkeep(pool);
        pool_report_change(pool);
    }
    return 0;
}

int WAITS pool_save_root(struct pool *pool, struct error *error)
{
    WITH_MUTEX(&pool->root_mutex);
    return pool_store_root(pool) ? pool_explain_failure(pool, error) : 0;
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
    if (pool->lost_drives || watchdog_is_held_up(&pool->set))
        return POOL_SUSPENDED;
    if (pool->error || drive_set_margin(&pool->set) < 0 || drive_set_cache_margin(&pool->set) < 0)
        return POOL_FAILED;
    drive_set_for_each(drive, &pool->set)
        if (drive_is_vital(drive) &&
            (pool->set.read_only ? drive->missed_until
                                 : drive->state != DRIVE_ONLINE && !is_being_rebuilt(drive)))
            return POOL_DEGRADED;
    return pool_is_rebuilding(pool) || pool->upkeep.has_bad_extents ? POOL_REBUILDING
                                                                    : POOL_HEALTHY;
}

uint64_t pool_wanted_spare_bytes(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set)
        if (steward_spare_due_ns(pool, drive) <= loop_now_ns() &&
            !spares_find(pool, drive, SPARE_EXPOSES))
            return pool_spare_bytes_for(pool, drive->id);
    return 0;
}

static unsigned count_dispensable(const struct pool *pool)
{
    int count = drive_set_margin(&pool->set);
    if (pool->upkeep.has_bad_extents)
        count = MIN(count, pool->upkeep.bad_extent_protection);
    return MAX(count, 0);
}

void pool_describe(const struct pool *pool, struct pool_report *report)
{
    *report = (struct pool_report){
        .id = { { pool->root->head.pool_id[0], pool->root->head.pool_id[1] } },
        .plan = pool->plan,
        .state = state_of(pool),
        .stopped = pool->error,
        .read_only = pool->set.read_only,
        .encrypted = pool->encrypted,
        .locked = pool_is_locked(pool),
        .may_lack_last_writes = pool->may_lack_last_writes,
        .survives_drives = count_dispensable(pool),
        .working_width = pool->working.shape.width,
        .upkeep = { pool->upkeep.stored.share_percent, pool->upkeep.stored.scrub_days,
                    pool->upkeep.stored.discards },
        .next_scrub_at = tasks_next_scrub_at(pool),
        .wanted_spare_bytes = pool_wanted_spare_bytes(pool),
        .starved = pool->set.starved_count,
        .taken_over = pool->taken_over,
        .generation = pool->generation,
        .answered_below = pool->log.content_below,
        .used_bytes = pool->space.used_blocks * BLOCK_BYTES,
        .repaired_blocks = pool->counters->repaired_blocks,
        .lost_blocks = pool_count_lost_blocks(pool),
        .checkpoints = pool->counters->checkpoints,
        .moved_blocks = pool->counters->moved_blocks,
        .defragmented_blocks = pool->counters->defragmented_blocks,
        .map_bytes = pool->map->tally.pages * BLOCK_BYTES,
        .map_cache_bytes = page_cache_bytes(pool->map->cache),
        .has_cache = pool_count_cache_drives(pool),
        .cache_hits = pool->counters->cache_hits,
        .cache_misses = pool->counters->cache_misses,
        .write_back = write_back_describe(pool),
        .discarded_since = pool->write_back.discarded_since,
    };
    memcpy(report->name, pool->set.name, sizeof report->name);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number])
            report->provisioned_bytes += pool->volumes[number]->record.settings.size_bytes;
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
    if (list_is_empty(&pool->log.unanswered) && !pool->set.starved_count && !pool->set.read_only)
        checkpoint_settle(pool, deadline_ns);
}
