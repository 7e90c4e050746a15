#include "pool/snapshots.h"

#include <string.h>

#include "common/alloc.h"
#include "pool/catalog.h"
#include "pool/internal.h"

static_assert(sizeof(struct record) + MAX_SNAPSHOTS_AT_ONCE * sizeof(struct stored_snapshot) <=
                  sizeof((struct header){ 0 }.records),
              "snapshots that are taken together share a commit");

const struct volume_record *pool_next_snapshot(const struct pool *pool, unsigned volume,
                                               const struct volume_record *previous)
{
    struct link *link = previous ? pool->volumes[previous->number]->link.next
                                 : pool->volumes[volume]->snapshots.first;
    return link ? &list_item(link, struct pool_volume, link)->record : NULL;
}

const struct volume_record *pool_origin(const struct pool *pool, unsigned volume)
{
    const struct pool_volume *clone = pool->volumes[volume];
    for (const struct layer *layer = clone->layer; layer && clone->record.origin_tag;
         layer = layer->parent)
        if (layer->state == LAYER_SEALED &&
            pool_volume(pool, layer->use.record)->tag == clone->record.origin_tag)
            return pool_volume(pool, layer->use.record);
    return NULL;
}

bool pool_are_related(const struct pool *pool, unsigned first, unsigned second)
{
    return pool->volumes[first]->layer->family == pool->volumes[second]->layer->family;
}

bool pool_is_freeing(const struct pool *pool)
{
    return !pool->set.read_only && !pool->error && lineage_is_sweeping(&pool->map->lineage);
}

static int check_order(const struct pool *pool, const struct snapshot_order *orders, unsigned index,
                       struct error *error)
{
    assert(orders[index].volume < VOLUME_NUMBERS);
    const struct pool_volume *volume = pool->volumes[orders[index].volume];
    const char *volume_name = volume->record.settings.name;
    for (unsigned i = 0; i < index; i++)
        if (orders[i].volume == orders[index].volume)
            return error_set(error, -EINVAL,
                             "%s/%s is named twice. Nothing was changed. Take one snapshot of a "
                             "volume at a time.",
                             pool->set.name, volume_name);

    AUTO_FREE char *name = alloc_printf("%s@%s", volume_name, orders[index].name);
    if (pool_find_volume(pool, name))
        return error_set(error, -EEXIST,
                         "There is already a snapshot named %s/%s. Nothing was changed. Choose "
                         "another name.",
                         pool->set.name, name);
    if (volume->snapshot_count >= VOLUME_MAX_SNAPSHOTS)
        return error_set(
            error, -E2BIG,
            "%s/%s has %d snapshots, which is the most that a volume can have. Nothing "
            "was changed. Destroy one first.",
            pool->set.name, volume_name, VOLUME_MAX_SNAPSHOTS);
    return 0;
}

static int check_orders(const struct pool *pool, const struct snapshot_order *orders,
                        unsigned count, struct error *error)
{
    if (count > MAX_SNAPSHOTS_AT_ONCE)
        return error_set(error, -E2BIG,
                         "At most %d snapshots can be taken at one instant, and %u were named. "
                         "Nothing was changed.",
                         MAX_SNAPSHOTS_AT_ONCE, count);
    for (unsigned i = 0; i < count; i++) {
        int err = check_order(pool, orders, i, error);
        if (err)
            return err;
    }
    unsigned most = catalog_max_snapshots(&pool->plan);
    if (pool->snapshot_count + count > most)
        return error_set(error, -E2BIG,
                         "Pool %s has %u snapshots, and can have at most %u. Nothing was changed. "
                         "Destroy some first.",
                         pool->set.name, pool->snapshot_count, most);
    return 0;
}

/* Clones of one family may be among those taken together, and none of the ids is in use yet. */
static unsigned choose_layer(const struct pool *pool, const struct stored_snapshot *earlier,
                             unsigned count, unsigned volume)
{
    const struct family *family = pool->volumes[volume]->layer->family;
    unsigned id = 0;
    for (unsigned i = 0; i < count; i++)
        if (pool_are_related(pool, earlier[i].volume, volume))
            id = earlier[i].layer + 1;
    while (family_layer(family, id))
        id++;
    return id;
}

int WAITS pool_take_snapshots(struct pool *pool, const struct snapshot_order *orders,
                              unsigned count, struct error *error)
{
    assert(count);
    int err = check_orders(pool, orders, count, error)
                  ?: records_make_room(pool, count, error)
                  ?: space_hold_snapshots(pool, orders, count, error);
    if (err)
        return err;

    struct stored_snapshot stored[MAX_SNAPSHOTS_AT_ONCE];
    for (unsigned i = 0, number = VOLUME_NUMBERS; i < count; i++, number++) {
        while (pool->volumes[number])
            number++;
        stored[i] = (struct stored_snapshot){
            .tag = loop_random(),
            .size_bytes = pool_volume(pool, orders[i].volume)->settings.size_bytes,
            .created_at = loop_unix_seconds(),
            .number = number,
            .volume = orders[i].volume,
            .layer = choose_layer(pool, stored, i, orders[i].volume),
            .periods = orders[i].periods,
        };
        memcpy(stored[i].name, orders[i].name, strlen(orders[i].name));
    }
    return records_log(
        pool, &(struct change){ RECORD_SNAPSHOTS, .count = count, .payload = stored }, error);
}
