/* A pool's cache drives. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "pool/internal.h"
#include "pool/porch.h"

/* What the read cache is to use. Unused places in `areas` are zeros. */
static unsigned list_areas(const struct pool *pool, struct cache_area areas[POOL_MAX_CACHE_DRIVES])
{
    unsigned count = 0;
    memset(areas, 0, POOL_MAX_CACHE_DRIVES * sizeof *areas);
    drive_set_for_each(drive, &pool->set) {
        if (drive->role != DRIVE_CACHE || drive->leaving || count == POOL_MAX_CACHE_DRIVES)
            continue;
        uint64_t end = label_far_offset(drive->size_bytes);
        if (pool->root->cache.write_back || drive->writes_back)
            end -= cache_segment_area_bytes(drive->size_bytes);
        areas[count++] =
            (struct cache_area){ drive, DRIVE_RESERVED_BYTES, end - DRIVE_RESERVED_BYTES };
    }
    return count;
}

void WAITS pool_stop_cache(struct pool *pool)
{
    struct cache *cache = pool->cache;
    pool->cache = NULL;
    latch_wait(&pool->cache_readers);
    if (cache)
        cache_close(cache);
}

unsigned pool_count_cache_drives(const struct pool *pool)
{
    unsigned count = 0;
    drive_set_for_each(drive, &pool->set)
        count += drive->role == DRIVE_CACHE;
    return count;
}

static int check_newcomers(const struct porch *porch, unsigned total, struct error *error)
{
    if (total > POOL_MAX_CACHE_DRIVES)
        return error_set(error, -E2BIG,
                         "A pool has at most %d cache drives, and this would make %u. Nothing was "
                         "written.",
                         POOL_MAX_CACHE_DRIVES, total);
    drive_set_for_each(drive, &porch->set)
        if (drive->size_bytes < 4 * DRIVE_RESERVED_BYTES)
            return error_set(
                error, -EINVAL,
                "%s is too small for a cache drive, which needs %s. Nothing was written.",
                drive->path, units_size(4 * DRIVE_RESERVED_BYTES).text);
    return 0;
}

static bool may_go(const struct drive *drive)
{
    return drive->role == DRIVE_CACHE && drive->leaving && !drive->writes_back;
}

static int WAITS let_drives_go(struct pool *pool)
{
    AUTO_PORCH struct porch *porch = porch_create(pool);
    mutex_lock(&pool->root_mutex);
    drive_set_for_each(drive, &pool->set)
        if (may_go(drive))
            porch_take_leaver(porch, drive);
    if (!pool_count_cache_drives(pool))
        pool->root->cache = (struct stored_cache){ 0 };
    int err = pool_store_root(pool);
    mutex_unlock(&pool->root_mutex);
    if (!err)
        porch_see_off(porch);
    return err;
}

static int WAITS reopen_read_cache(struct pool *pool)
{
    pool_stop_cache(pool);
    pool->cache_drive_is_back = false;
    unsigned count = list_areas(pool, pool->cache_areas);
    if (!count)
        return 0;
    struct cache *cache =
        cache_open(pool->cache_areas, count, pool->options.budget.cache_index_bytes,
                   pool->root->head.pool_id[0]);
    /* In a takeover, the hosts would rather miss for a moment than wait. */
    if (pool->serving || !pool->options.follower)
        cache_await_index(cache);
    pool->cache = cache;
    return 0;
}

typedef int WAITS arranging_step(struct pool *pool);

/* The order matters: the read cache gives up a place before anything else takes it. */
static arranging_step *next_step(const struct pool *pool)
{
    const struct stored_cache *cache = &pool->root->cache;
    if (cache->copies && !pool->write_back.active && !pool->raid->cache_segment_count)
        return write_back_end;
    struct cache_area areas[POOL_MAX_CACHE_DRIVES];
    list_areas(pool, areas);
    if (memcmp(areas, pool->cache_areas, sizeof areas) != 0 || pool->cache_drive_is_back)
        return reopen_read_cache;
    drive_set_for_each(drive, &pool->set)
        if (may_go(drive))
            return let_drives_go;
    return !cache->copies && write_back_possible_copies(pool) ? write_back_begin : NULL;
}

bool pool_cache_is_arranged(const struct pool *pool)
{
    return !next_step(pool);
}

bool pool_cache_is_settled(const struct pool *pool)
{
    return !pool->cache_mutex.held && pool_cache_is_arranged(pool) &&
           (pool->write_back.active || !pool->root->cache.copies);
}

static int WAITS arrange(struct pool *pool)
{
    for (arranging_step *step; !pool->error && (step = next_step(pool));)
        step(pool);
    return pool->error;
}

int WAITS pool_arrange_cache(struct pool *pool)
{
    WITH_MUTEX(&pool->cache_mutex);
    return arrange(pool);
}

/* What a command changes, in one root. */
struct cache_change {
    struct cache_policy policy;
    struct porch *newcomers; /* Or NULL. */
    const unsigned *leavers; /* Ids. */
    unsigned leaver_count;
    bool all_leave;
};

static bool is_to_leave(const struct cache_change *change, const struct drive *drive)
{
    for (unsigned i = 0; i < change->leaver_count; i++)
        if (change->leavers[i] == drive->id)
            return true;
    return change->all_leave;
}

static int WAITS record_change(struct pool *pool, const struct cache_change *change)
{
    WITH_MUTEX(&pool->root_mutex);
    if (change->newcomers)
        porch_admit(change->newcomers);
    unsigned staying = 0;
    drive_set_for_each(drive, &pool->set) {
        if (drive->role != DRIVE_CACHE)
            continue;
        drive->leaving |= is_to_leave(change, drive);
        staying += !drive->leaving;
    }
    pool->root->cache.write_back = change->policy.write_back;
    pool->root->cache.unmirrored =
        change->policy.write_back && change->policy.unmirrored && staying == 1;
    write_back_review(pool);
    pool_wake_all(pool);
    return pool_store_root(pool);
}

static int WAITS make_change(struct pool *pool, const struct cache_change *change,
                             struct error *error)
{
    WITH_MUTEX(&pool->cache_mutex);
    return record_change(pool, change) || arrange(pool) ? pool_explain_failure(pool, error) : 0;
}

static int WAITS admit(struct pool *pool, struct device **devices, unsigned count,
                       struct cache_change change, struct error *error)
{
    AUTO_PORCH struct porch *porch = porch_create(pool);
    change.newcomers = porch;
    unsigned total = pool_count_cache_drives(pool) + count - change.leaver_count;
    int err = porch_receive(porch, DRIVE_CACHE, devices, count, error);
    err = err ?: check_newcomers(porch, total, error);
    return err ?: porch_format(pool, &porch->set, error) ?: make_change(pool, &change, error);
}

static struct cache_policy present_policy(const struct pool *pool)
{
    return (struct cache_policy){ pool->root->cache.write_back, pool->root->cache.unmirrored };
}

int WAITS pool_add_cache(struct pool *pool, struct device **devices, unsigned count,
                         struct cache_policy policy, struct error *error)
{
    return admit(pool, devices, count, (struct cache_change){ policy }, error);
}

int WAITS pool_replace_cache(struct pool *pool, unsigned id, struct device **devices,
                             unsigned count, struct error *error)
{
    /* If it has just left by itself, a newcomer may get its id. */
    struct cache_change change = { present_policy(pool), NULL, &id, pool->set.drives[id] != NULL };
    return admit(pool, devices, count, change, error);
}

static int check_has_cache(const struct pool *pool, struct error *error)
{
    if (!pool_count_cache_drives(pool))
        return error_set(error, -ENOENT,
                         "Pool %s has no cache. To give it one, run: lunctl cache add %s DRIVE...",
                         pool->set.name, pool->set.name);
    return pool_check_changeable(pool, error);
}

int WAITS pool_set_cache(struct pool *pool, struct cache_policy policy, struct error *error)
{
    return check_has_cache(pool, error)
               ?: make_change(pool, &(struct cache_change){ policy }, error);
}

int WAITS pool_remove_cache(struct pool *pool, const unsigned *ids, unsigned count,
                            struct error *error)
{
    struct cache_change change = { present_policy(pool), NULL, ids, count, .all_leave = !count };
    return check_has_cache(pool, error) ?: make_change(pool, &change, error);
}
