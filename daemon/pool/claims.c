/* A write is charged as if its blocks were new, which needs no lookup, and the next checkpoint
 * refunds what it overwrote. Only a write that does not fit that way is looked at more closely.
 *
 * A trim takes space only where an older layer has the block, for a mask. In a full pool that comes
 * out of the cleaner's slack, for as long as there is some to spare. */
#include "common/units.h"
#include "pool/formation.h"
#include "pool/internal.h"

enum { MASKS_PER_CLAIM = 2048, MOST_DOUBTFUL_BLOCKS_TO_RESERVE = 1 << 18 };

/* What a change needs. */
struct demand {
    uint64_t count; /* How much of the range this is for. */
    uint64_t blocks;
    uint64_t masks, fresh_masks; /* The others take the place of blocks, and so free more. */
    bool must_reserve, is_complete;
};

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

static bool masks_fit(const struct pool *pool, const struct pool_volume *volume,
                      struct demand demand)
{
    /* A thick volume has a whole block set aside for each that it shares. */
    return !demand.fresh_masks || volume->record.settings.thick ||
           divide_up(demand.fresh_masks, MASKS_PER_BLOCK) <= space_free_blocks(pool) ||
           4 * plan_mask_segments(&pool->working, space_masks(pool) + demand.masks) <=
               3 * plan_slack_segments(&pool->working);
}

/* Takes what is demanded if it fits. A volume never costs more than its size. */
static bool charge(struct pool *pool, unsigned number, struct demand demand, struct claim *claim)
{
    struct space *space = &pool->space;
    struct pool_volume *volume = pool->volumes[number];
    uint64_t before = space_of_volume(pool, number);
    volume->claimed += demand.blocks;
    uint64_t rise = space_of_volume(pool, number) - before;
    if (rise > space_free_blocks(pool) || !masks_fit(pool, volume, demand)) {
        volume->claimed -= demand.blocks;
        return false;
    }
    before = space_of_pending_masks(pool);
    space->masks.claimed += demand.masks;
    space->used_blocks += rise + space_of_pending_masks(pool) - before;
    *claim = (struct claim){ pool, number, demand.blocks, demand.masks, demand.must_reserve };
    return true;
}

/* A layer's hole masks only the versions that a merge finds, so it cannot end a doubt. */
static int demand_reservation(const struct pool_volume *volume, uint64_t block,
                              const struct map_view *view, uint64_t most, struct demand *demand)
{
    demand->is_complete = true;
    if (demand->count)
        return 0;
    demand->count = demand->blocks = MIN(MIN(most, view->count), POOL_MAX_RESERVE_BLOCKS);
    demand->must_reserve = true;
    uint64_t left = divide_up(volume->record.settings.size_bytes, BLOCK_BYTES) - block;
    return MIN(view->count, left) > MOST_DOUBTFUL_BLOCKS_TO_RESERVE ? -EIO : 0;
}

/* Adds what the blocks from `block` on need, as far as they are alike. */
static int WAITS survey_run(struct pool *pool, unsigned number, uint64_t block, uint64_t most,
                            enum claim_kind kind, struct demand *demand)
{
    const struct pool_volume *volume = pool->volumes[number];
    struct map_view older = { .count = most }, view = { .count = most };
    if (kind != CLAIM_WRITE)
        pool_look(pool, number, block, true, &older);
    if (kind == CLAIM_WRITE || volume->layer->family->count > 1)
        pool_look(pool, number, block, false, &view);
    if (view.doubtful && (kind == CLAIM_TRIM || kind == CLAIM_PART))
        return pool->error ?: demand_reservation(volume, block, &view, most, demand);

    uint64_t count = MIN(most, MIN(older.count, view.count));
    bool is_own = view.entry.address && key_layer(view.entry.key) == volume->layer->id;
    demand->count += count;
    if (kind == CLAIM_WRITE ? !is_own : kind == CLAIM_PART && view.entry.address && !is_own)
        demand->blocks += count;
    if (older.entry.address && view.entry.address) {
        demand->masks++;
        demand->fresh_masks += !is_own;
        demand->is_complete = kind == CLAIM_TRIM && demand->masks == MASKS_PER_CLAIM;
    }
    return pool->error;
}

static int WAITS survey(struct pool *pool, struct block_range range, enum claim_kind kind,
                        struct demand *demand)
{
    *demand = (struct demand){ 0 };
    for (unsigned turn = 1; demand->count < range.count; turn++) {
        int err = survey_run(pool, range.volume, range.first + demand->count,
                             range.count - demand->count, kind, demand);
        if (err || demand->is_complete)
            return err;
        if (turn % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
    return 0;
}

/* -ENOSPC if what the change really needs does not fit. */
static int WAITS charge_exactly(struct pool *pool, struct block_range *range, enum claim_kind kind,
                                struct claim *claim)
{
    struct space *space = &pool->space;
    struct demand demand = { 0 };
    for (uint64_t seals = UINT64_MAX; seals != space->seal_count;) {
        while (space->sealing)
            condition_wait(&space->changed);
        seals = space->seal_count;
        int err = survey(pool, *range, kind, &demand);
        if (err)
            return err;
    }
    if (!charge(pool, range->volume, demand, claim))
        return -ENOSPC;
    range->count = demand.count;
    claim->latch = &space->surveyed;
    latch_raise(claim->latch);
    return 0;
}

bool pool_is_worth_a_wait(const struct pool *pool, unsigned number)
{
    return pool->space.doomed_blocks ||
           pool_volume(pool, number)->settings.when_full == WHEN_FULL_WAIT;
}

static int WAITS claim_in_full_pool(struct pool *pool, struct block_range *range,
                                    enum claim_kind kind, uint64_t deadline_ns,
                                    const bool *cancelled, struct claim *claim)
{
    struct space *space = &pool->space;
    for (uint64_t refunds_paid = UINT64_MAX;;) {
        int err = charge_exactly(pool, range, kind, claim);
        if (err != -ENOSPC)
            return err;
        if (refunds_paid != space->refund_count) {
            refunds_paid = space->refund_count;
            err = settle(pool) ?: charge_exactly(pool, range, kind, claim);
            if (err != -ENOSPC)
                return err;
        }
        if (obtain_more(pool))
            continue;

        if (loop_now_ns() >= deadline_ns || !pool_is_worth_a_wait(pool, range->volume))
            return -ENOSPC;
        if (pool->interrupted)
            return -ESHUTDOWN;
        if (*cancelled)
            return -ECANCELED;
        if (refunds_paid == space->refund_count && !pool->error)
            condition_wait_until(&space->changed, deadline_ns);
    }
}

/* The next checkpoint has to find segments for the masks. Each is waited for as a writer would. */
static int WAITS fit_masks(struct pool *pool)
{
    struct space *space = &pool->space;
    if (pool->options.journal)
        pool->options.journal->masks = space_masks(pool);
    while (space->fitted_masks < space_masks(pool)) {
        uint64_t next = MIN(space_masks(pool), space->fitted_masks + MASKS_PER_CLAIM);
        bool takes_segment = plan_mask_segments(&pool->working, next) >
                             plan_mask_segments(&pool->working, space->fitted_masks);
        if (!takes_segment || space_ask_for_segment(pool)) {
            space->fitted_masks = next;
            if (takes_segment)
                space_fit(pool, space->reserves.granted_bytes);
        } else if (pool->error || pool->interrupted) {
            return pool->error ?: -ESHUTDOWN;
        } else {
            condition_wait(&pool->progress);
        }
    }
    return 0;
}

/* A rollback gives a thick volume its whole size anew, while its last layer is still being freed.
 * So in a full pool it may write only as much as that layer has given back. */
static int WAITS await_guarantee(struct pool *pool, struct block_range range, const bool *cancelled)
{
    const struct pool_volume *volume = pool->volumes[range.volume];
    const struct family *family = volume->layer->family;
    while (family->abandoned_blocks &&
           space_promised_blocks(pool) * BLOCK_BYTES > pool->space.reserves.granted_bytes &&
           space_written_by(volume) + family->abandoned_blocks >
               space_of_volume(pool, range.volume)) {
        if (pool->error || pool->interrupted || *cancelled)
            return pool->error ?: pool->interrupted ? -ESHUTDOWN : -ECANCELED;
        condition_wait(&pool->space.changed);
    }
    return 0;
}

static bool guess(struct pool *pool, struct block_range range, struct claim *claim)
{
    /* Nobody is overcharged while another waits, or the refunds would never all be paid. */
    if (pool->space.waiter_count ||
        !charge(pool, range.volume, (struct demand){ .blocks = range.count }, claim))
        return false;
    claim->latch = &pool->space.guesses;
    latch_raise(claim->latch);
    return true;
}

int WAITS pool_claim(struct pool *pool, struct block_range *range, enum claim_kind kind,
                     uint64_t deadline_ns, const bool *cancelled, struct claim *claim)
{
    if (pool->set.read_only)
        return -EROFS;
    const struct pool_volume *volume = pool->volumes[range->volume];
    int err = kind == CLAIM_WRITE && volume->record.settings.thick
                  ? await_guarantee(pool, *range, cancelled)
                  : 0;
    if (err)
        return err;
    /* This always fits. It counts for a snapshot, or in case the volume is made thin. */
    if (kind == CLAIM_WRITE && volume->record.settings.thick &&
        charge(pool, range->volume, (struct demand){ .blocks = range->count }, claim))
        return 0;
    if (kind == CLAIM_WRITE && guess(pool, *range, claim))
        return 0;

    err = kind == CLAIM_WRITE ? -ENOSPC : charge_exactly(pool, range, kind, claim);
    if (err == -ENOSPC) {
        pool->space.waiter_count++;
        err = claim_in_full_pool(pool, range, kind, deadline_ns, cancelled, claim);
        pool->space.waiter_count--;
    }
    return err || !claim->masks ? err : fit_masks(pool);
}

void claim_release(struct claim *claim)
{
    struct pool *pool = claim->pool;
    if (!pool)
        return;
    struct pool_volume *volume = pool->volumes[claim->volume];
    volume->claimed -= claim->blocks;
    volume->layer->use.active += claim->blocks;
    pool->space.masks.claimed -= claim->masks;
    pool->space.masks.active += claim->masks;
    if (claim->blocks || claim->masks)
        checkpoint_note_change(pool);
    if (claim->latch)
        latch_lower(claim->latch);
}

/* What a change of the volumes still lacks room for. It changes while the pool is waited on. */
typedef uint64_t need_of_change(const struct pool *pool, const void *change);

/* Does what can be done for the need to fit. */
static int WAITS make_room(struct pool *pool, need_of_change *need, const void *change)
{
    uint64_t deadline_ns = loop_now_ns() + FREEING_WAIT_NS;
    int err = 0;
    pool->space.waiter_count++;
    for (bool has_hope = true, settled = false;
         !err && has_hope && need(pool, change) > space_free_blocks(pool); settled = true) {
        if (!settled)
            err = settle(pool);
        else if (pool->space.doomed_blocks && !pool->interrupted && !pool->error &&
                 loop_now_ns() < deadline_ns)
            condition_wait_until(&pool->space.changed, deadline_ns);
        else
            has_hope = pool->space.used_blocks + need(pool, change) <=
                           pool->plan.usable_bytes / BLOCK_BYTES &&
                       obtain_more(pool);
    }
    pool->space.waiter_count--;
    return err;
}

struct thickening {
    unsigned number;
    uint64_t blocks;
};

static uint64_t need_of_thickening(const struct pool *pool, const void *change)
{
    const struct thickening *thickening = change;
    return thickening->blocks - MIN(thickening->blocks, space_of_volume(pool, thickening->number));
}

int WAITS space_hold(struct pool *pool, unsigned number, const struct volume_settings *settings,
                     struct error *error)
{
    struct thickening change = { number, settings->thick
                                             ? divide_up(settings->size_bytes, BLOCK_BYTES)
                                             : 0 };
    if (make_room(pool, need_of_thickening, &change))
        return pool_explain_failure(pool, error);
    uint64_t lacking = need_of_thickening(pool, &change);
    if (lacking > space_free_blocks(pool))
        return error_set(
            error, -ENOSPC,
            "A thick volume of %s needs %s more of pool %s, which has %s free. Nothing "
            "was changed. Choose a smaller size, free some space, or leave it thin.",
            units_size(settings->size_bytes).text, units_size(lacking * BLOCK_BYTES).text,
            pool->set.name, units_size(space_free_blocks(pool) * BLOCK_BYTES).text);
    pool->space.holder = number;
    pool->space.held_blocks = change.blocks;
    return 0;
}

struct sealing {
    const struct snapshot_order *orders;
    unsigned count;
};

/* A thick volume has its whole size again, beside what its snapshot keeps. */
static uint64_t need_of_sealing(const struct pool *pool, const void *change)
{
    const struct sealing *sealing = change;
    uint64_t blocks = 0;
    for (unsigned i = 0; i < sealing->count; i++) {
        const struct pool_volume *volume = pool->volumes[sealing->orders[i].volume];
        blocks += volume->record.settings.thick ? space_written_by(volume) : 0;
    }
    return blocks;
}

int WAITS space_hold_snapshots(struct pool *pool, const struct snapshot_order *orders,
                               unsigned count, struct error *error)
{
    struct space *space = &pool->space;
    struct sealing change = { orders, count };
    if (make_room(pool, need_of_sealing, &change))
        return pool_explain_failure(pool, error);
    space->sealing = true;
    space->seal_count++;
    latch_wait(&space->surveyed);

    uint64_t lacking = need_of_sealing(pool, &change);
    if (lacking <= space_free_blocks(pool)) {
        space->sealed_blocks = lacking;
        return 0;
    }
    space_let_go(pool);
    return error_set(error, -ENOSPC,
                     "A thick volume must stay able to overwrite all that its snapshot keeps. That "
                     "needs %s more of pool %s, which has %s free. Nothing was changed. Free some "
                     "space, or make the volume thin.",
                     units_size(lacking * BLOCK_BYTES).text, pool->set.name,
                     units_size(space_free_blocks(pool) * BLOCK_BYTES).text);
}

void space_let_go(struct pool *pool)
{
    pool->space.held_blocks = pool->space.sealed_blocks = 0;
    pool->space.sealing = false;
    pool_wake_claims(pool);
}
