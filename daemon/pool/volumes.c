#include "pool/volumes.h"

#include <string.h>

#include "common/units.h"
#include "pool/internal.h"
#include "pool/snapshots.h"

const struct volume_record *pool_volume(const struct pool *pool, unsigned number)
{
    return number < RECORD_NUMBERS && pool->volumes[number] ? &pool->volumes[number]->record : NULL;
}

const struct volume_record *pool_find_volume(const struct pool *pool, const char *name)
{
    size_t length = strcspn(name, "@");
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *found = pool_volume(pool, number);
        if (!found || strncmp(found->settings.name, name, length) != 0 ||
            found->settings.name[length])
            continue;
        if (name[length])
            found = pool_next_snapshot(pool, number, NULL);
        while (found && strcmp(found->settings.name, name) != 0)
            found = pool_next_snapshot(pool, number, found);
        return found;
    }
    return NULL;
}

uint64_t pool_volume_used_bytes(const struct pool *pool, unsigned number)
{
    const struct pool_volume *volume = pool->volumes[number];
    return BLOCK_BYTES * (volume->record.snapshot_of
                              ? volume->layer->tally.exclusive
                              : space_of_volume(pool, number) + volume->kept_blocks);
}

uint64_t pool_volume_data_bytes(const struct pool *pool, unsigned number)
{
    return layer_visible_blocks(pool->volumes[number]->layer) * BLOCK_BYTES;
}

void pool_meter_volume(struct pool *pool, unsigned number, struct meter *meter)
{
    pool->volumes[number]->meter = meter;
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

/* The volume comes to stand on `layer`; or if that is NULL, on a new one on top of `parent`, or in
 * a new family. */
static int WAITS store_record(struct pool *pool, const struct volume_record *record,
                              const struct layer *layer, const struct layer *parent,
                              struct error *error)
{
    int err = check_settings(pool, record->number, &record->settings, error);
    if (!err && !layer)
        err = records_make_room(pool, 1, error);
    err = err ?: space_hold(pool, record->number, &record->settings, error);
    if (err)
        return err;

    struct stored_volume stored =
        layer    ? volume_store(record, layer->family->number, layer->id, NO_LAYER)
        : parent ? volume_store(record, parent->family->number, family_free_id(parent->family),
                                parent->id)
                 : volume_store(record, lineage_free_family(&pool->map->lineage, record->number), 0,
                                NO_LAYER);
    return records_log(pool, &(struct change){ RECORD_VOLUME, .payload = &stored }, error);
}

static int WAITS create(struct pool *pool, const struct volume_settings *settings,
                        const struct pool_volume *origin, struct error *error)
{
    if (pool->volume_count >= POOL_MAX_VOLUMES)
        return error_set(error, -E2BIG,
                         "Pool %s has %d volumes, which is the most that a pool can have. Destroy "
                         "one, or use another pool.",
                         pool->set.name, POOL_MAX_VOLUMES);
    struct volume_record record = { 0, loop_random(), *settings, loop_unix_seconds() };
    while (pool->volumes[record.number])
        record.number++;
    if (origin) {
        record.origin_tag = origin->record.tag;
        record.settings.size_bytes = origin->record.settings.size_bytes;
    }
    return store_record(pool, &record, NULL, origin ? origin->layer : NULL, error);
}

int WAITS pool_create_volume(struct pool *pool, const struct volume_settings *settings,
                             struct error *error)
{
    return create(pool, settings, NULL, error);
}

int WAITS pool_clone(struct pool *pool, unsigned snapshot, const struct volume_settings *settings,
                     struct error *error)
{
    assert(pool_volume(pool, snapshot)->snapshot_of);
    return create(pool, settings, pool->volumes[snapshot], error);
}

int WAITS pool_roll_back(struct pool *pool, unsigned snapshot, struct error *error)
{
    const struct pool_volume *target = pool->volumes[snapshot];
    struct volume_record record = *target->record.snapshot_of;
    record.settings.size_bytes = target->record.settings.size_bytes;
    return store_record(pool, &record, NULL, target->layer, error);
}

static int WAITS claim_cut(struct pool *pool, unsigned number, uint64_t size_bytes,
                           struct claim *claim, struct error *error)
{
    const struct volume_settings *settings = &pool_volume(pool, number)->settings;
    uint64_t first = divide_up(size_bytes, BLOCK_BYTES);
    uint64_t end = divide_up(settings->size_bytes, BLOCK_BYTES);
    if (first >= end)
        return 0;
    int err = pool_claim(pool, &(struct block_range){ number, first, end - first }, CLAIM_CUT, 0,
                         &(bool){ false }, claim);
    if (err == -ENOSPC)
        return error_set(error, err,
                         "Pool %s has no room to record that %s gives up blocks that its snapshots "
                         "keep. Nothing was changed. First destroy a snapshot, or free some space.",
                         pool->set.name, settings->name);
    return err ? pool_explain_failure(pool, error) : 0;
}

int WAITS pool_change_volume(struct pool *pool, unsigned number,
                             const struct volume_settings *settings, struct error *error)
{
    assert(number < VOLUME_NUMBERS);
    struct volume_record record = *pool_volume(pool, number);
    record.settings = *settings;
    CLEANUP(claim_release) struct claim claim = { 0 };
    return check_settings(pool, number, settings, error)
               ?: claim_cut(pool, number, settings->size_bytes, &claim, error)
               ?: store_record(pool, &record, pool->volumes[number]->layer, NULL, error);
}

int WAITS pool_destroy_volume(struct pool *pool, unsigned number, struct error *error)
{
    assert(pool_volume(pool, number));
    return pool_check_changeable(pool, error)
               ?: records_log(pool, &(struct change){ RECORD_DESTROY, number }, error);
}
