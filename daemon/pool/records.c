#include "pool/records.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "pool/catalog.h"
#include "pool/internal.h"

static_assert(sizeof(struct address_range) == sizeof((struct stored_host){ 0 }.ranges[0]),
              "a range is stored as it is");

struct stored_volume volume_store(const struct volume_record *record, unsigned family,
                                  unsigned layer, unsigned parent)
{
    const struct volume_settings *settings = &record->settings;
    struct stored_volume stored = {
        .tag = record->tag,
        .size_bytes = settings->size_bytes,
        .min_iops = settings->limits.min_iops,
        .max_iops = settings->limits.max_iops,
        .burst_iops = settings->limits.burst_iops,
        .burst_seconds = settings->limits.burst_seconds,
        .max_bytes_per_second = settings->limits.max_bytes_per_second,
        .created_at = record->created_at,
        .origin_tag = record->origin_tag,
        .number = record->number,
        .family = family,
        .layer = layer,
        .parent = parent,
        .thick = settings->thick,
        .when_full = settings->when_full,
        .uncached = settings->uncached,
        .shared = settings->shared,
    };
    memcpy(stored.name, settings->name, strnlen(settings->name, NAME_MAX_BYTES));
    memcpy(stored.keep, settings->keep, sizeof stored.keep);
    memcpy(stored.grants, &settings->grants, sizeof stored.grants);
    return stored;
}

static struct volume_record volume_of_stored(const struct stored_volume *stored)
{
    struct volume_record record = {
        .number = stored->number,
        .tag = stored->tag,
        .settings = { .size_bytes = stored->size_bytes,
                      .thick = stored->thick,
                      .when_full = stored->when_full ? WHEN_FULL_ERROR : WHEN_FULL_WAIT,
                      .uncached = stored->uncached,
                      .shared = stored->shared,
                      .limits = { .min_iops = stored->min_iops,
                                  .max_iops = stored->max_iops,
                                  .burst_iops = stored->burst_iops,
                                  .burst_seconds = stored->burst_seconds,
                                  .max_bytes_per_second = stored->max_bytes_per_second } },
        .created_at = stored->created_at,
        .origin_tag = stored->origin_tag,
    };
    memcpy(record.settings.name, stored->name, NAME_MAX_BYTES);
    memcpy(record.settings.keep, stored->keep, sizeof stored->keep);
    memcpy(&record.settings.grants, stored->grants, sizeof stored->grants);
    return record;
}

static const char *short_name(const struct pool_volume *snapshot)
{
    return strchr(snapshot->record.settings.name, '@') + 1;
}

struct stored_snapshot snapshot_store(const struct pool_volume *snapshot)
{
    const struct volume_record *record = &snapshot->record;
    struct stored_snapshot stored = {
        .tag = record->tag,
        .size_bytes = record->settings.size_bytes,
        .created_at = record->created_at,
        .number = record->number,
        .volume = record->snapshot_of->number,
        .layer = snapshot->layer->id,
        .periods = record->periods,
    };
    memcpy(stored.name, short_name(snapshot), strlen(short_name(snapshot)));
    return stored;
}

struct stored_host host_store(unsigned slot, const struct host_record *host)
{
    struct stored_host stored = { .slot = slot };
    if (host) {
        stored.range_count = host->range_count;
        memcpy(stored.name, host->name, strlen(host->name));
        memcpy(stored.ranges, host->ranges, host->range_count * sizeof *host->ranges);
    }
    return stored;
}

static bool is_name(const char name[NAME_MAX_BYTES + 1])
{
    struct error error;
    return !name[NAME_MAX_BYTES] && !name_check("stored", name, &error);
}

static bool is_size(uint64_t bytes)
{
    return bytes && bytes <= VOLUME_MAX_BYTES && bytes % SECTOR_BYTES == 0;
}

static struct pool_volume *volume_at(const struct pool *pool, uint64_t number)
{
    return number < VOLUME_NUMBERS ? pool->volumes[number] : NULL;
}

static void follow_volume(struct pool_volume *snapshot, const char *name, uint64_t size_bytes)
{
    const struct volume_settings *of = &snapshot->record.snapshot_of->settings;
    struct volume_settings settings = { .size_bytes = size_bytes,
                                        .uncached = of->uncached,
                                        .limits = of->limits,
                                        .grants = of->grants };
    settings.limits.min_iops = 0;
    snprintf(settings.name, sizeof settings.name, "%.*s@%.*s", NAME_MAX_BYTES, of->name,
             NAME_MAX_BYTES, name);
    snapshot->record.settings = settings;
}

static void update_snapshots(struct pool_volume *volume)
{
    list_for_each(snapshot, &volume->snapshots, struct pool_volume, link)
        follow_volume(snapshot, short_name(snapshot), snapshot->record.settings.size_bytes);
}

static void stand_on(struct pool *pool, struct pool_volume *volume, struct layer *layer)
{
    volume->layer = layer;
    layer->use.record = volume->record.number;
    lineage_set_state(&pool->map->lineage, layer,
                      volume->record.snapshot_of ? LAYER_SEALED : LAYER_OPEN);
}

static bool volume_is_sound(const struct pool *pool, const struct stored_volume *stored)
{
    return stored->number < VOLUME_NUMBERS && stored->family < MAP_FAMILIES &&
           is_name(stored->name) && is_size(stored->size_bytes) &&
           (pool->volumes[stored->number] || pool->volume_count < POOL_MAX_VOLUMES);
}

static void add_volume(struct pool *pool, const struct stored_volume *stored, struct layer *layer)
{
    struct pool_volume *volume = pool->volumes[stored->number] = NEW(struct pool_volume);
    volume->record = volume_of_stored(stored);
    pool->volume_count++;
    stand_on(pool, volume, layer);
}

bool records_load_volume(struct pool *pool, const struct stored_volume *stored)
{
    if (!volume_is_sound(pool, stored) || pool->volumes[stored->number])
        return false;
    struct layer *layer = family_layer(pool->map->lineage.families[stored->family], stored->layer);
    if (!layer || layer->state != LAYER_DEAD || layer->end != layer->first + 1)
        return false;
    add_volume(pool, stored, layer);
    return true;
}

/* NULL if it is not the start of a family, or on top of a snapshot. */
static struct layer *add_layer(struct pool *pool, const struct stored_volume *stored)
{
    struct lineage *lineage = &pool->map->lineage;
    const struct family *family = lineage->families[stored->family];
    const struct layer *parent = family_layer(family, stored->parent);
    if (family && (!parent || parent->state != LAYER_SEALED))
        return NULL;
    return lineage_add(lineage, stored->family, stored->layer, stored->parent, LAYER_OPEN);
}

/* How far the family's other volumes and snapshots reach. */
static uint64_t reach_of_others(const struct pool *pool, const struct layer *own)
{
    uint64_t bytes = 0;
    family_for_each(layer, own->family)
        if (layer != own && layer->state != LAYER_DEAD)
            bytes = MAX(bytes, pool_volume(pool, layer->use.record)->settings.size_bytes);
    return divide_up(bytes, BLOCK_BYTES);
}

/* Where no other reaches, all layers are cleared: only that ends the doubt that a lost page left.
 */
static void punch_from(struct pool *pool, const struct layer *layer, uint64_t bytes)
{
    uint64_t first = divide_up(bytes, BLOCK_BYTES),
             reach = MAX(first, reach_of_others(pool, layer));
    if (first < reach)
        pool_apply_hole(pool, layer->family, layer->id, first, reach);
    if (reach < FAMILY_BLOCKS)
        pool_apply_hole(pool, layer->family, NO_LAYER, reach, FAMILY_BLOCKS);
}

static void apply_volume(struct pool *pool, const struct stored_volume *stored)
{
    if (!volume_is_sound(pool, stored))
        return;
    struct pool_volume *volume = pool->volumes[stored->number];
    if (volume && volume->layer->family->number != stored->family)
        return;
    struct layer *layer =
        volume && volume->layer->id == stored->layer ? volume->layer : add_layer(pool, stored);
    if (!layer)
        return;

    /* Also what a volume gains: that must not fall under the doubt that a lost page leaves. */
    if (!volume) {
        add_volume(pool, stored, layer);
        if (!layer->parent)
            punch_from(pool, layer, 0);
        return;
    }
    uint64_t old_bytes = volume->record.settings.size_bytes;
    if (layer != volume->layer) {
        space_leave_layer(volume);
        lineage_set_state(&pool->map->lineage, volume->layer, LAYER_DEAD);
        stand_on(pool, volume, layer);
    } else if (old_bytes != stored->size_bytes) {
        punch_from(pool, layer, MIN(old_bytes, stored->size_bytes));
    }
    volume->record = volume_of_stored(stored);
    update_snapshots(volume);
}

static bool snapshot_is_sound(const struct pool *pool, const struct stored_snapshot *stored)
{
    return volume_at(pool, stored->volume) && stored->number >= VOLUME_NUMBERS &&
           stored->number < RECORD_NUMBERS && !pool->volumes[stored->number] &&
           is_name(stored->name) && is_size(stored->size_bytes);
}

static void add_snapshot(struct pool *pool, const struct stored_snapshot *stored,
                         struct layer *layer)
{
    struct pool_volume *volume = pool->volumes[stored->volume];
    struct pool_volume *snapshot = pool->volumes[stored->number] = NEW(struct pool_volume);
    snapshot->record = (struct volume_record){ .number = stored->number,
                                               .tag = stored->tag,
                                               .created_at = stored->created_at,
                                               .snapshot_of = &volume->record,
                                               .periods = stored->periods };
    follow_volume(snapshot, stored->name, stored->size_bytes);
    list_append(&volume->snapshots, &snapshot->link);
    volume->snapshot_count++;
    pool->snapshot_count++;
    stand_on(pool, snapshot, layer);
}

bool records_load_snapshot(struct pool *pool, const struct stored_snapshot *stored)
{
    if (!snapshot_is_sound(pool, stored))
        return false;
    struct layer *layer = family_layer(pool->volumes[stored->volume]->layer->family, stored->layer);
    if (!layer || layer->state != LAYER_DEAD)
        return false;
    add_snapshot(pool, stored, layer);
    return true;
}

static void apply_snapshot(struct pool *pool, const struct stored_snapshot *stored)
{
    if (!snapshot_is_sound(pool, stored))
        return;
    struct pool_volume *volume = pool->volumes[stored->volume];
    struct layer *sealed = volume->layer;
    struct layer *next = lineage_add(&pool->map->lineage, sealed->family->number, stored->layer,
                                     sealed->id, LAYER_OPEN);
    if (!next)
        return;
    space_leave_layer(volume);
    add_snapshot(pool, stored, sealed);
    stand_on(pool, volume, next);
}

static void remove_record(struct pool *pool, struct pool_volume *volume)
{
    const struct volume_record *of = volume->record.snapshot_of;
    list_for_each(snapshot, &volume->snapshots, struct pool_volume, link)
        remove_record(pool, snapshot);
    if (of) {
        list_remove(&pool->volumes[of->number]->snapshots, &volume->link);
        pool->volumes[of->number]->snapshot_count--;
        pool->snapshot_count--;
    } else {
        pool->volume_count--;
    }
    lineage_set_state(&pool->map->lineage, volume->layer, LAYER_DEAD);
    pool->volumes[volume->record.number] = NULL;
    free(volume);
}

static void apply_destroy(struct pool *pool, uint64_t number)
{
    struct pool_volume *volume = number < RECORD_NUMBERS ? pool->volumes[number] : NULL;
    if (!volume)
        return;
    const struct layer *layer = volume->layer;
    if (number < VOLUME_NUMBERS) {
        pool_owe_flush(pool, number, false);
        space_leave_layer(volume);
    }
    remove_record(pool, volume);
    if (!layer->family->live_count)
        punch_from(pool, layer, 0);
}

bool records_load_host(struct pool *pool, const struct stored_host *stored)
{
    bool sound = stored->slot < MAX_HOSTS && is_name(stored->name) && stored->range_count &&
                 stored->range_count <= HOST_MAX_RANGES;
    struct host_record host = { .range_count = stored->range_count };
    memcpy(host.name, stored->name, sizeof host.name);
    memcpy(host.ranges, stored->ranges, sizeof host.ranges);
    for (unsigned i = 0; i < HOST_MAX_RANGES; i++)
        sound &= host.ranges[i].prefix_bits <= 8 * sizeof host.ranges[i].bytes;
    if (!sound)
        return false;
    pool->hosts[stored->slot] = pool->hosts[stored->slot] ?: NEW(struct host_record);
    *pool->hosts[stored->slot] = host;
    return true;
}

static void apply_host(struct pool *pool, const struct stored_host *stored)
{
    if (*stored->name || stored->slot >= MAX_HOSTS) {
        records_load_host(pool, stored);
        return;
    }
    free(pool->hosts[stored->slot]);
    pool->hosts[stored->slot] = NULL;
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        struct pool_volume *volume = pool->volumes[number];
        if (volume) {
            grants_set(&volume->record.settings.grants, stored->slot, ACCESS_NONE);
            update_snapshots(volume);
        }
    }
}

void records_apply(struct pool *pool, const struct record *record)
{
    const void *payload = record->payload;
    if (record->type == RECORD_VOLUME)
        apply_volume(pool, payload);
    else if (record->type == RECORD_DESTROY)
        apply_destroy(pool, record->key);
    else if (record->type == RECORD_HOST)
        apply_host(pool, payload);
    for (uint64_t i = 0; record->type == RECORD_SNAPSHOTS && i < record->count; i++)
        apply_snapshot(pool, (const struct stored_snapshot *)payload + i);
}

uint64_t records_resolve(const struct pool *pool, uint64_t key)
{
    const struct pool_volume *volume = volume_at(pool, key_layer(key));
    return volume && volume->layer->family->number == key_family(key)
               ? layer_key(volume->layer, key_block(key))
               : NO_KEY;
}

const struct volume_record *records_find_viewer(const struct pool *pool, uint64_t key)
{
    const struct layer *layer = lineage_layer_at(&pool->map->lineage, key);
    for (unsigned place = layer ? layer->first : 0; layer && place < layer->end; place++)
        if (layer->family->order[place]->state != LAYER_DEAD)
            return pool_volume(pool, layer->family->order[place]->use.record);
    return NULL;
}

int WAITS records_log(struct pool *pool, struct change *change, struct error *error)
{
    int err = write_log_append(pool, change);
    space_let_go(pool);
    condition_signal(&pool->checkpointer.wake); /* A sweep may be due. */
    return err || pool_flush(pool) ? pool_explain_failure(pool, error) : 0;
}

int WAITS records_make_room(struct pool *pool, unsigned layers, struct error *error)
{
    const struct lineage *lineage = &pool->map->lineage;
    unsigned most = catalog_max_layers(&pool->plan);
    uint64_t deadline_ns = loop_now_ns() + FREEING_WAIT_NS;
    int err = pool_check_changeable(pool, error);
    for (bool settled = false; !err; settled = true) {
        if (lineage->layer_count + layers <= most && lineage_free_family(lineage, 0) < MAP_FAMILIES)
            return 0;
        if (settled &&
            (!pool_is_freeing(pool) || pool->interrupted || loop_now_ns() >= deadline_ns))
            break;
        if (checkpoint_settle(pool, NEVER))
            err = pool_explain_failure(pool, error);
    }
    return err
               ?: error_set(error, -E2BIG,
                            "Pool %s has room for %u volumes, snapshots and points at which clones "
                            "branch, and is out of it. Nothing was changed. Destroy some snapshots "
                            "or clones.",
                            pool->set.name, most);
}

void pool_free_records(struct pool *pool)
{
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        if (!pool->volumes[number])
            continue;
        list_for_each(snapshot, &pool->volumes[number]->snapshots, struct pool_volume, link)
            free(snapshot);
        free(pool->volumes[number]);
    }
    for (unsigned slot = 0; slot < MAX_HOSTS; slot++)
        free(pool->hosts[slot]);
}
