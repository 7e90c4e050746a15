/* A pool's cache drives. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "pool/internal.h"

void WAITS pool_start_cache(struct pool *pool)
{
    struct cache_area areas[POOL_MAX_CACHE_DRIVES];
    unsigned count = 0;
    uint64_t identity = 0;
    drive_set_for_each(drive, &pool->set) {
        if (drive->role != DRIVE_CACHE || count == ARRAY_COUNT(areas))
            continue;
        areas[count++] =
            (struct cache_area){ drive, DRIVE_RESERVED_BYTES,
                                 label_far_offset(drive->size_bytes) - DRIVE_RESERVED_BYTES };
        identity ^= drive->tag;
    }
    if (count)
        pool->cache = cache_open(areas, count, pool->options.budget.cache_index_bytes, identity);
}

void WAITS pool_stop_cache(struct pool *pool)
{
    struct cache *cache = pool->cache;
    pool->cache = NULL;
    latch_wait(&pool->cache_readers);
    if (cache)
        cache_close(cache);
}

static unsigned count_cache_drives(const struct pool *pool)
{
    unsigned count = 0;
    drive_set_for_each(drive, &pool->set)
        count += drive->role == DRIVE_CACHE;
    return count;
}

/* No name gives away a volume of this pool behind nbdkit or nbdfuse. But reads of it come back. */
static const struct volume_record *WAITS find_volume_behind(struct pool *pool,
                                                            struct device *device)
{
    AUTO_FREE void *block = alloc_blocks(1);
    for (int echoes = 0; echoes < 3; echoes++) {
        pool->echo.block = loop_random() % (device->size_bytes / BLOCK_BYTES);
        pool->echo.volume = NULL;
        device_read(device, pool->echo.block * BLOCK_BYTES, BLOCK_BYTES, block);
        if (!pool->echo.volume)
            break;
    }
    return pool->echo.volume;
}

static int WAITS check_newcomers(struct pool *pool, struct device **devices, unsigned count,
                                 struct error *error)
{
    if (count_cache_drives(pool) + count > POOL_MAX_CACHE_DRIVES)
        return error_set(error, -E2BIG,
                         "A pool has at most %d cache drives, and this would make %u. Nothing was "
                         "written.",
                         POOL_MAX_CACHE_DRIVES, count_cache_drives(pool) + count);
    for (unsigned i = 0; i < count; i++)
        if (devices[i]->size_bytes < 3 * DRIVE_RESERVED_BYTES)
            return error_set(
                error, -EINVAL,
                "%s is too small for a cache drive, which needs %s. Nothing was written.",
                devices[i]->path, units_size(CACHE_DRIVE_MIN_BYTES).text);
    int err = pool_check_changeable(pool, error);
    for (unsigned i = 0; i < count && !err; i++) {
        const struct volume_record *volume = find_volume_behind(pool, devices[i]);
        if (volume)
            return error_set(error, -ELOOP,
                             "%s leads to %s/%s, a LUN of this very pool. Nothing was written. Use "
                             "another drive.",
                             devices[i]->path, pool->set.name, volume->settings.name);
    }
    return err;
}

/* Moves the cache drives from one set to another. */
static void transfer_cache_drives(struct drive_set *from, struct drive_set *to)
{
    drive_set_for_each(drive, from) {
        if (drive->role != DRIVE_CACHE)
            continue;
        from->drives[drive->id] = NULL;
        to->drives[drive->id] = drive;
        drive->set = to;
    }
}

/* A set for drives that are on their way into the pool or out of it. */
static struct drive_set *new_lobby(const struct pool *pool)
{
    struct drive_set *lobby = NEW(struct drive_set);
    memcpy(lobby->name, pool->set.name, sizeof lobby->name);
    return lobby;
}

static void WAITS free_lobby(struct drive_set **lobby)
{
    drive_set_clear(*lobby);
    free(*lobby);
}

static int WAITS transfer_durably(struct pool *pool, struct drive_set *from, struct drive_set *to,
                                  struct error *error)
{
    WITH_MUTEX(&pool->root_mutex);
    transfer_cache_drives(from, to);
    return pool_store_root(pool) ? pool_explain_failure(pool, error) : 0;
}

int WAITS pool_add_cache(struct pool *pool, struct device **devices, unsigned count,
                         struct error *error)
{
    int err = check_newcomers(pool, devices, count, error);
    if (err) {
        for (unsigned i = 0; i < count; i++)
            devices[i]->close(devices[i]);
        return err;
    }

    CLEANUP(free_lobby) struct drive_set *lobby = new_lobby(pool);
    for (unsigned i = 0, id = 0; i < count; id++)
        if (!pool->set.drives[id])
            pool_enlist(lobby, id, DRIVE_CACHE, devices[i++]);
    err =
        pool_format_drives(pool, lobby, error) ?: transfer_durably(pool, lobby, &pool->set, error);
    if (err)
        return err;
    pool_stop_cache(pool);
    pool_start_cache(pool);
    return 0;
}

int WAITS pool_remove_cache(struct pool *pool, struct error *error)
{
    if (!count_cache_drives(pool))
        return error_set(error, -ENOENT, "Pool %s has no cache.", pool->set.name);
    int err = pool_check_changeable(pool, error);
    if (err)
        return err;

    pool_stop_cache(pool);
    CLEANUP(free_lobby) struct drive_set *lobby = new_lobby(pool);
    err = transfer_durably(pool, &pool->set, lobby, error);
    if (!err)
        label_erase_all(lobby);
    return err;
}
