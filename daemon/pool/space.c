/* A write is charged as if its blocks were new, which needs no lookup, and the next checkpoint
 * refunds what it overwrote. Only a write that does not fit that way is looked at more closely. */
#include "pool/space.h"

#include "common/units.h"
#include "pool/formation.h"
#include "pool/internal.h"

void space_fit(struct pool *pool, uint64_t least_bytes)
{
    struct space *space = &pool->space;
    uint64_t granted_bytes = space->reserves.granted_bytes;
    space->reserves =
        reserves_work_out(pool->raid, &pool->set, &pool->working, pool->raid->free_segments,
                          MAX(least_bytes, space_promised_blocks(pool) * BLOCK_BYTES));
    if (space->reserves.granted_bytes > granted_bytes)
        pool_wake_claims(pool);
}

int64_t space_aim(const struct pool *pool)
{
    const struct reserves *reserves = &pool->space.reserves;
    return MAX(pool->space.aim,
               reserves->ungranted_segments ? reserves->mover + reserves->ungranted_segments : 0);
}

uint64_t space_of_volume(const struct pool *pool, unsigned number)
{
    const struct pool_volume *volume = pool->volumes[number];
    if (!volume)
        return 0;
    uint64_t size = divide_up(volume->record.settings.size_bytes, BLOCK_BYTES);
    uint64_t charged = volume->merged + volume->claimed + volume->active + volume->frozen;
    return volume->record.settings.thick ? size : MIN(size, charged);
}

/* What the volume needs beyond what it has, to have `blocks`. */
static uint64_t shortfall(const struct pool *pool, unsigned number, uint64_t blocks)
{
    return blocks - MIN(blocks, space_of_volume(pool, number));
}

void space_recount(struct pool *pool)
{
    pool->space.used_blocks = 0;
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        pool->space.used_blocks += space_of_volume(pool, number);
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

void space_freeze(struct pool *pool)
{
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        struct pool_volume *volume = pool->volumes[number];
        if (volume) {
            volume->frozen = volume->active;
            volume->active = 0;
        }
    }
}

void space_note_merged(struct pool *pool)
{
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        struct pool_volume *volume = pool->volumes[number];
        if (volume) {
            volume->merged = pool->map->tally.family_blocks[number];
            volume->frozen = 0;
        }
    }
    space_recount(pool);
}

uint64_t space_promised_blocks(const struct pool *pool)
{
    const struct space *space = &pool->space;
    return space->used_blocks + shortfall(pool, space->holder, space->held_blocks);
}

static uint64_t free_blocks(const struct pool *pool)
{
    uint64_t granted = pool->space.reserves.granted_bytes / BLOCK_BYTES;
    return granted - MIN(granted, space_promised_blocks(pool));
}

/* Pays the refunds of every change so far. The caller is a waiter, so no more guesses begin. */
static int WAITS settle(struct pool *pool)
{
    latch_wait(&pool->space.guesses);
    write_log_drain(pool);
    return checkpoint_settle(pool, NEVER);
}

/* A pool may hold back a part of its usable size: see reserves.h and formation.h. True if it has
 * now given more. */
static bool WAITS obtain_more(struct pool *pool)
{
    const struct space *space = &pool->space;
    uint64_t granted_bytes = space->reserves.granted_bytes;
    if (!space->reserves.ungranted_segments)
        formation_widen(pool);
    while (space->reserves.granted_bytes <= granted_bytes && space->reserves.ungranted_segments &&
           !space->exhausted && !pool->error && !pool->interrupted)
        condition_wait(&pool->progress);
    return space->reserves.granted_bytes > granted_bytes;
}

/* Takes `blocks` for the volume if they fit. A volume never costs more than its size. */
static bool charge(struct pool *pool, unsigned number, uint64_t blocks, struct claim *claim)
{
    uint64_t before = space_of_volume(pool, number);
    pool->volumes[number]->claimed += blocks;
    uint64_t rise = space_of_volume(pool, number) - before;
    if (rise > free_blocks(pool)) {
        pool->volumes[number]->claimed -= blocks;
        return false;
    }
    pool->space.used_blocks += rise;
    *claim = (struct claim){ pool, number, blocks };
    return true;
}

/* -ENOSPC if the range's unmapped blocks do not fit. */
static int WAITS charge_exactly(struct pool *pool, struct block_range range, struct claim *claim)
{
    uint64_t unmapped = 0;
    for (uint64_t count; range.count; range.first += count, range.count -= count) {
        enum block_state state;
        int err = pool_probe(pool, range, &state, &count);
        if (err)
            return err;
        unmapped += state == BLOCK_HOLE ? count : 0;
    }
    return charge(pool, range.volume, unmapped, claim) ? 0 : -ENOSPC;
}

static int WAITS claim_in_full_pool(struct pool *pool, struct block_range range,
                                    uint64_t deadline_ns, const bool *cancelled,
                                    struct claim *claim)
{
    struct space *space = &pool->space;
    for (uint64_t refunds_paid = UINT64_MAX;;) {
        int err = charge_exactly(pool, range, claim);
        if (err != -ENOSPC)
            return err;
        if (refunds_paid != space->refund_count) {
            refunds_paid = space->refund_count;
            err = settle(pool) ?: charge_exactly(pool, range, claim);
            if (err != -ENOSPC)
                return err;
        }
        if (obtain_more(pool))
            continue;

        if (loop_now_ns() >= deadline_ns)
            return -ENOSPC;
        if (pool->interrupted)
            return -ESHUTDOWN;
        if (*cancelled)
            return -ECANCELED;
        if (refunds_paid == space->refund_count && !pool->error)
            condition_wait_until(&space->changed, deadline_ns);
    }
}

int WAITS pool_claim(struct pool *pool, struct block_range range, uint64_t deadline_ns,
                     const bool *cancelled, struct claim *claim)
{
    if (pool->set.read_only)
        return -EROFS;
    /* This always fits. It counts in case the volume is made thin. */
    if (pool->volumes[range.volume]->record.settings.thick &&
        charge(pool, range.volume, range.count, claim))
        return 0;
    /* Nobody is overcharged while another waits, or the refunds would never all be paid. */
    if (!pool->space.waiter_count && charge(pool, range.volume, range.count, claim)) {
        claim->guessed = true;
        latch_raise(&pool->space.guesses);
        return 0;
    }
    pool->space.waiter_count++;
    int err = claim_in_full_pool(pool, range, deadline_ns, cancelled, claim);
    pool->space.waiter_count--;
    return err;
}

void claim_release(struct claim *claim)
{
    if (!claim->pool || !claim->blocks)
        return;
    struct pool_volume *volume = claim->pool->volumes[claim->volume];
    volume->claimed -= claim->blocks;
    volume->active += claim->blocks;
    checkpoint_note_change(claim->pool);
    if (claim->guessed)
        latch_lower(&claim->pool->space.guesses);
}

int WAITS space_hold(struct pool *pool, unsigned number, const struct volume_settings *settings,
                     struct error *error)
{
    uint64_t blocks = settings->thick ? divide_up(settings->size_bytes, BLOCK_BYTES) : 0;
    if (shortfall(pool, number, blocks) > free_blocks(pool)) {
        pool->space.waiter_count++;
        int err = settle(pool);
        bool could_fit = pool->space.used_blocks + shortfall(pool, number, blocks) <=
                         pool->plan.usable_bytes / BLOCK_BYTES;
        while (!err && could_fit && shortfall(pool, number, blocks) > free_blocks(pool) &&
               obtain_more(pool))
            continue;
        pool->space.waiter_count--;
        if (err)
            return pool_explain_failure(pool, error);
    }
    uint64_t lacking = shortfall(pool, number, blocks);
    if (lacking > free_blocks(pool))
        return error_set(
            error, -ENOSPC,
            "A thick volume of %s needs %s more of pool %s, which has %s free. Nothing "
            "was changed. Choose a smaller size, free some space, or leave it thin.",
            units_size(settings->size_bytes).text, units_size(lacking * BLOCK_BYTES).text,
            pool->set.name, units_size(free_blocks(pool) * BLOCK_BYTES).text);
    pool->space.holder = number;
    pool->space.held_blocks = blocks;
    return 0;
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

struct segment *space_take_segment(struct pool *pool)
{
    bool was_starving = pool->space.starving;
    pool->space.starving = !space_admits_segment(pool);
    if (!was_starving || !pool->space.starving)
        condition_broadcast(&pool->progress);
    return pool->space.starving ? NULL : raid_allocate(pool->raid, SEGMENT_COMMITS);
}

uint64_t space_merged_blocks(const struct pool *pool)
{
    uint64_t blocks = 0;
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number])
            blocks += pool->volumes[number]->record.settings.thick ? space_of_volume(pool, number)
                                                                   : pool->volumes[number]->merged;
    return blocks;
}
