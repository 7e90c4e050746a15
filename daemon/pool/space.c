#include "pool/space.h"

#include "pool/internal.h"

void space_fit(struct pool *pool, uint64_t least_bytes)
{
    struct space *space = &pool->space;
    uint64_t granted_bytes = space->reserves.granted_bytes;
    space->reserves = reserves_work_out(
        pool->raid, &pool->set, &pool->working, pool->raid->free_segments,
        MAX(least_bytes, space_promised_blocks(pool) * BLOCK_BYTES), space->fitted_masks);
    if (space->reserves.granted_bytes > granted_bytes)
        pool_wake_claims(pool);
}

int64_t space_aim(const struct pool *pool)
{
    const struct reserves *reserves = &pool->space.reserves;
    return MAX(pool->space.aim,
               reserves->ungranted_segments ? reserves->mover + reserves->ungranted_segments : 0);
}

static uint64_t charged_to(const struct layer *layer)
{
    return layer->use.merged + layer->use.active + layer->use.frozen;
}

static uint64_t blocks_of(const struct pool_volume *volume)
{
    return divide_up(volume->record.settings.size_bytes, BLOCK_BYTES);
}

uint64_t space_written_by(const struct pool_volume *volume)
{
    return MIN(blocks_of(volume), charged_to(volume->layer) + volume->claimed);
}

uint64_t space_of_volume(const struct pool *pool, unsigned number)
{
    const struct pool_volume *volume = pool->volumes[number];
    if (!volume)
        return 0;
    return volume->record.settings.thick ? blocks_of(volume) : space_written_by(volume);
}

void space_leave_layer(struct pool_volume *volume)
{
    volume->layer->use.active += volume->claimed;
    volume->layer->use.most = blocks_of(volume);
}

static uint64_t sum_of(struct pending pending)
{
    return pending.claimed + pending.active + pending.frozen;
}

uint64_t space_masks(const struct pool *pool)
{
    return pool->space.merged_masks + sum_of(pool->space.masks);
}

uint64_t space_of_pending_masks(const struct pool *pool)
{
    return divide_up(sum_of(pool->space.masks), MASKS_PER_BLOCK);
}

static struct pool_volume *volume_on(const struct pool *pool, const struct layer *layer)
{
    const struct volume_record *record = pool_volume(pool, layer->use.record);
    return pool->volumes[(record->snapshot_of ?: record)->number];
}

/* A dead layer is put down to the volume that follows it in the family's order, which is one that
 * descends from it if any does; or else to the last. */
static void share_out(struct pool *pool, struct family *family)
{
    struct pool_volume *owner = NULL;
    uint64_t blocks = 0;
    family->abandoned_blocks = 0;
    for (unsigned place = family->count, next_live = place; place--;) {
        const struct layer *layer = family->order[place];
        uint64_t charged = MIN(charged_to(layer), layer->use.most);
        blocks += layer->state == LAYER_OPEN ? 0 : charged;
        if (layer->state != LAYER_DEAD) {
            owner = volume_on(pool, layer);
            next_live = place;
        } else if (family_is_sweeping(family)) {
            pool->space.doomed_blocks += charged;
            family->abandoned_blocks += next_live >= layer->end ? charged : 0;
        }
        if (owner) {
            owner->kept_blocks += blocks;
            blocks = 0;
        }
    }
}

void space_recount(struct pool *pool)
{
    const struct lineage *lineage = &pool->map->lineage;
    pool->space.doomed_blocks = 0;
    lineage_for_each(family, lineage) {
        family_for_each(layer, family)
            if (layer->state == LAYER_OPEN)
                volume_on(pool, layer)->kept_blocks = 0;
        share_out(pool, family);
    }

    pool->space.used_blocks = sum_of(pool->space.strays) + space_of_pending_masks(pool);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number])
            pool->space.used_blocks +=
                space_of_volume(pool, number) + pool->volumes[number]->kept_blocks;
    pool_wake_claims(pool);
}

void space_note_refund(struct pool *pool)
{
    pool->space.refund_count++;
    pool_wake_claims(pool);
}

void pool_wake_claims(struct pool *pool)
{
    condition_broadcast(&pool->space.changed);
}

static void freeze_pending(struct pending *pending)
{
    *pending = (struct pending){ pending->claimed, .frozen = pending->active };
}

void space_freeze(struct pool *pool)
{
    freeze_pending(&pool->space.strays);
    freeze_pending(&pool->space.masks);
    lineage_for_each(family, &pool->map->lineage) {
        family_for_each(layer, family) {
            layer->use.frozen = layer->use.active;
            layer->use.active = 0;
        }
    }
}

void space_note_merged(struct pool *pool)
{
    struct space *space = &pool->space;
    space->strays.frozen = space->masks.frozen = space->merged_masks = 0;
    lineage_for_each(family, &pool->map->lineage) {
        family_for_each(layer, family) {
            layer->use.merged =
                layer->tally.blocks + divide_up(layer->tally.masks, MASKS_PER_BLOCK);
            layer->use.frozen = 0;
            space->merged_masks += layer->tally.masks;
        }
    }
    space->fitted_masks = MAX(MIN(space->fitted_masks, space_masks(pool)), space->merged_masks);
    if (pool->serving && pool->options.journal)
        pool->options.journal->masks = space_masks(pool);
    space_recount(pool);
}

uint64_t space_merged_blocks(const struct pool *pool)
{
    uint64_t blocks = 0;
    lineage_for_each(family, &pool->map->lineage) {
        family_for_each(layer, family) {
            if (layer->state == LAYER_OPEN && volume_on(pool, layer)->record.settings.thick)
                blocks += blocks_of(volume_on(pool, layer));
            else if (family->live_count)
                blocks += layer->use.merged;
        }
    }
    return blocks;
}

uint64_t space_promised_blocks(const struct pool *pool)
{
    const struct space *space = &pool->space;
    uint64_t has = space_of_volume(pool, space->holder);
    return space->used_blocks + space->sealed_blocks + MAX(space->held_blocks, has) - has;
}

uint64_t space_free_blocks(const struct pool *pool)
{
    /* A working plan can be the roomier one, and must not keep a drive from coming back. */
    uint64_t granted =
        MIN(pool->space.reserves.granted_bytes, pool->plan.usable_bytes) / BLOCK_BYTES;
    return granted - MIN(granted, space_promised_blocks(pool));
}

void space_note_leaving(struct pool *pool, const struct segment *segment)
{
    if (segment->kind != SEGMENT_COMMITS)
        return;
    pool->space.leaving_segments++;
    placement_note_leaving(pool->raid, segment);
}

int64_t space_spare_segments(const struct pool *pool)
{
    return reserves_spare(&pool->space.reserves, pool->raid, &pool->working,
                          pool->raid->free_segments);
}

bool space_admits_segment(const struct pool *pool)
{
    return !pool->space.reforming && space_spare_segments(pool) > pool->space.reserves.mover;
}

bool space_ask_for_segment(struct pool *pool)
{
    bool was_starving = pool->space.starving;
    pool->space.starving = !space_admits_segment(pool);
    if (!was_starving || !pool->space.starving)
        condition_broadcast(&pool->progress);
    return !pool->space.starving;
}

struct segment *space_take_segment(struct pool *pool)
{
    return space_ask_for_segment(pool) ? raid_allocate(pool->raid, SEGMENT_COMMITS) : NULL;
}
