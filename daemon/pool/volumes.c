#include "pool/volumes.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "pool/internal.h"

static_assert((int)VOLUME_NUMBERS == MAP_FAMILIES, "a volume's number is its family in the map");

const struct volume_record *pool_volume(const struct pool *pool, unsigned number)
{
    return number < VOLUME_NUMBERS && pool->volumes[number] ? &pool->volumes[number]->record : NULL;
}

const struct volume_record *pool_find_volume(const struct pool *pool, const char *name)
{
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number] && !strcmp(pool->volumes[number]->record.settings.name, name))
            return &pool->volumes[number]->record;
    return NULL;
}

uint64_t pool_volume_used_bytes(const struct pool *pool, unsigned number)
{
    return space_of_volume(pool, number) * BLOCK_BYTES;
}

void pool_meter_volume(struct pool *pool, unsigned number, struct meter *meter)
{
    pool->volumes[number]->meter = meter;
}

struct stored_volume volume_store(const struct volume_record *record)
{
    const struct volume_settings *settings = &record->settings;
    struct stored_volume stored = {
        .tag = record->tag,
        .size_bytes = settings->size_bytes,
        .max_iops = settings->limits.max_iops,
        .burst_iops = settings->limits.burst_iops,
        .burst_seconds = settings->limits.burst_seconds,
        .max_bytes_per_second = settings->limits.max_bytes_per_second,
        .number = record->number,
        .thick = settings->thick,
        .when_full = settings->when_full,
        .uncached = settings->uncached,
        .min_iops = settings->limits.min_iops,
    };
    memcpy(stored.name, settings->name, strlen(settings->name));
    return stored;
}

void pool_set_volume(struct pool *pool, unsigned number, const struct stored_volume *stored)
{
    struct pool_volume **volume = &pool->volumes[number];
    if (!stored) {
        pool_owe_flush(pool, number, false);
        free(*volume);
        *volume = NULL;
        return;
    }
    *volume = *volume ?: NEW(struct pool_volume);
    (*volume)->record = (struct volume_record){
        .number = number,
        .tag = stored->tag,
        .settings = { .size_bytes = stored->size_bytes,
                      .thick = stored->thick,
                      .when_full = stored->when_full,
                      .uncached = stored->uncached,
                      .limits = { .min_iops = stored->min_iops,
                                  .max_iops = stored->max_iops,
                                  .burst_iops = stored->burst_iops,
                                  .burst_seconds = stored->burst_seconds,
                                  .max_bytes_per_second = stored->max_bytes_per_second } },
    };
    memcpy((*volume)->record.settings.name, stored->name, NAME_MAX_BYTES);
}

void pool_apply_volume(struct pool *pool, unsigned number, const struct stored_volume *stored)
{
    const struct volume_record *old = pool_volume(pool, number);
    uint64_t old_bytes = old ? old->settings.size_bytes : 0;
    uint64_t new_bytes = stored ? stored->size_bytes : 0;
    /* Also when it grows: what it gains must not fall under the doubt that a lost page leaves. */
    struct key_range rest = { map_key(number, divide_up(MIN(old_bytes, new_bytes), BLOCK_BYTES)),
                              map_key(number + 1, 0) };
    if (old_bytes != new_bytes && rest.start < rest.end) {
        map_punch(pool->map, rest);
        journal_note_hole(&pool->journal, rest);
        table_erase(&pool->unreadable, rest.start, rest.end);
    }

    pool_set_volume(pool, number, stored);
    journal_note_volume(&pool->journal, number, stored);
    space_recount(pool);
    space_note_refund(pool);
}

static int check_settings(const struct pool *pool, unsigned number,
                          const struct volume_settings *settings, struct error *error)
{
    const struct volume_record *namesake = pool_find_volume(pool, settings->name);
    if (namesake && namesake->number != number)
        return error_set(error, -EEXIST,
                         "There is already a volume named %s/%s. Choose another name.",
                         pool->set.name, settings->name);
    if (settings->size_bytes > VOLUME_MAX_BYTES)
        return error_set(error, -EFBIG, "A volume has at most %s, and %s is more.",
                         units_size(VOLUME_MAX_BYTES).text,
                         units_exact_size(settings->size_bytes).text);
    if (!settings->size_bytes || settings->size_bytes % SECTOR_BYTES)
        return error_set(
            error, -EINVAL,
            "A volume is made of whole sectors of %d bytes, at least one, and %ju bytes "
            "are not. Give a size with a unit, such as 10G.",
            SECTOR_BYTES, (uintmax_t)settings->size_bytes);
    return pool_check_changeable(pool, error);
}

static int WAITS log_durably(struct pool *pool, struct change *change, struct error *error)
{
    int err = write_log_append(pool, change);
    pool->space.held_blocks = 0;
    pool_wake_claims(pool);
    return err || pool_flush(pool) ? pool_explain_failure(pool, error) : 0;
}

static int WAITS store_record(struct pool *pool, const struct volume_record *record,
                              struct error *error)
{
    int err = check_settings(pool, record->number, &record->settings, error);
    err = err ?: space_hold(pool, record->number, &record->settings, error);
    if (err)
        return err;
    struct stored_volume stored = volume_store(record);
    return log_durably(pool, &(struct change){ RECORD_VOLUME, record->number, .volume = &stored },
                       error);
}

int WAITS pool_create_volume(struct pool *pool, const struct volume_settings *settings,
                             struct error *error)
{
    /* The last number is left out, since the end of its keys is past the largest. One whose last
     * holder is still counted in the tree would make the new volume look used. */
    unsigned count = 0, chosen = VOLUME_NUMBERS;
    const uint64_t *leftovers = pool->map->tally.family_blocks;
    for (unsigned number = 0; number < VOLUME_NUMBERS - 1; number++) {
        if (pool->volumes[number])
            count++;
        else if (chosen == VOLUME_NUMBERS || leftovers[number] < leftovers[chosen])
            chosen = number;
    }
    if (count >= POOL_MAX_VOLUMES)
        return error_set(error, -E2BIG,
                         "Pool %s has %d volumes, which is the most that a pool can have. Destroy "
                         "one, or use another pool.",
                         pool->set.name, POOL_MAX_VOLUMES);
    return store_record(pool, &(struct volume_record){ chosen, loop_random(), *settings }, error);
}

int WAITS pool_change_volume(struct pool *pool, unsigned number,
                             const struct volume_settings *settings, struct error *error)
{
    return store_record(
        pool, &(struct volume_record){ number, pool_volume(pool, number)->tag, *settings }, error);
}

int WAITS pool_destroy_volume(struct pool *pool, unsigned number, struct error *error)
{
    assert(pool_volume(pool, number));
    return pool_check_changeable(pool, error)
               ?: log_durably(pool, &(struct change){ RECORD_DESTROY, number }, error);
}

void pool_free_records(struct pool *pool)
{
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        free(pool->volumes[number]);
}
