#include "pool/formation.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/units.h"
#include "drive/domain.h"
#include "pool/domains.h"
#include "pool/internal.h"

#define ROOM_WAIT_NS (60 * SECOND_NS)
/* A change may take this much of the mover's reserve. The mover wins it back first of all. */
enum { LENT_SEGMENTS = 2 };
/* Narrower stripes are worth their moves only if they will not soon be full. */
enum { SHUN_UP_TO_PERCENT = 90 };

struct drive *formation_add(struct formation *formation, const struct drive *drive)
{
    struct drive *copy = formation->set.drives[drive->id] = &formation->copies[drive->id];
    *copy = *drive;
    return copy;
}

struct formation *formation_sketch(struct pool *pool)
{
    struct formation *formation = NEW(struct formation);
    formation->pool = pool;
    formation->plan = pool->plan;
    formation->set.former_tolerance = pool->set.former_tolerance;
    drive_set_for_each(drive, &pool->set)
        if (drive->role != DRIVE_CACHE)
            formation_add(formation, drive);
    return formation;
}

void formation_succeed(struct drive *drive, struct drive *heir)
{
    heir->displaced = heir->role == DRIVE_SPARE;
    heir->role = DRIVE_DATA;
    heir->leaving = heir->shunned = heir->vacant = false;
    heir->slot = drive->slot;
    heir->span = drive->span;
    heir->former_span = drive->former_span;
    drive->leaving = true;
    drive->shunned = false;
}

enum listing { WORKING, WITH_SHUNNED, AT_FULL_SIZE };

/* Until its predecessors have gone, a drive counts as no larger than they are. */
static struct plan_drives list_drives(const struct drive_set *set, enum listing listing)
{
    struct plan_drives drives = { 0 };
    drive_set_for_each(drive, set) {
        if (drive->role != DRIVE_DATA || drive->leaving || (drive->shunned && listing == WORKING))
            continue;
        struct plan_drive *item = &drives.items[drives.count++];
        *item = (struct plan_drive){ drive->size_bytes, drive->span, drive->retired_count,
                                     drive->domain.number };
        drive_set_for_each(old, set)
            if (listing != AT_FULL_SIZE && old->role == DRIVE_DATA && old->slot == drive->slot)
                item->size_bytes = MIN(item->size_bytes, old->size_bytes);
    }
    return drives;
}

static struct pool_plan fit_at_width(struct pool_plan plan, const struct drive_set *set,
                                     unsigned width)
{
    struct plan_drives drives = list_drives(set, WORKING);
    plan.shape.width = width;
    plan.data_columns = width - plan.parity_columns;
    plan_fit(&plan, &drives);
    return plan;
}

struct pool_plan formation_stored_working_plan(const struct pool *pool)
{
    return fit_at_width(pool->plan, &pool->set, pool->root->plan.working_width);
}

bool formation_has_room_to_shun(const struct pool *pool, const struct pool_plan *working)
{
    return space_promised_blocks(pool) * BLOCK_BYTES <=
           working->usable_bytes / 100 * SHUN_UP_TO_PERCENT;
}

/* The roomiest width; but one that still survives a domain goes first, if the volumes fit it. */
static struct pool_plan choose_working_plan(const struct formation *formation, bool plan_is_spread)
{
    const struct pool_plan *plan = &formation->plan;
    struct plan_drives drives = list_drives(&formation->set, WORKING);
    struct pool_plan roomiest = { 0 }, spread = { 0 };
    for (unsigned width = plan->shape.width; width > plan->parity_columns; width--) {
        struct pool_plan trial = fit_at_width(*plan, &formation->set, width);
        if (width == plan->shape.width || trial.usable_bytes > roomiest.usable_bytes)
            roomiest = trial;
        if (plan_is_spread && trial.usable_bytes > spread.usable_bytes &&
            !plan_is_exposed(&trial, &drives))
            spread = trial;
    }
    return spread.usable_bytes && formation_has_room_to_shun(formation->pool, &spread) ? spread
                                                                                       : roomiest;
}

static void fit_plans(struct formation *formation)
{
    struct pool_plan *plan = &formation->plan;
    struct plan_drives drives = list_drives(&formation->set, WITH_SHUNNED);
    plan_fit(plan, &drives);
    bool shuns = false;
    drive_set_for_each(drive, &formation->set)
        shuns |= drive->shunned;
    formation->working =
        shuns ? choose_working_plan(formation, !plan_is_exposed(plan, &drives)) : *plan;
}

static bool is_new_to_data(const struct formation *formation, const struct drive *copy)
{
    const struct drive *drive = formation->pool->set.drives[copy->id];
    return copy->role == DRIVE_DATA && (!drive || drive->role != DRIVE_DATA);
}

static void number_newcomers(struct formation *formation)
{
    drive_set_for_each(copy, &formation->set)
        if (is_new_to_data(formation, copy))
            copy->domain.number = NO_DOMAIN;
    drive_set_for_each(copy, &formation->set)
        if (is_new_to_data(formation, copy))
            domain_join(&formation->set, copy);
}

/* A drive that has no column, and can get none before the new layout counts, is covered at once. */
static void review_cover(struct formation *formation)
{
    const struct placement *placement = &formation->pool->raid->placement;
    bool uncoverable[POOL_MAX_DRIVES] = { 0 };
    domains_find_uncoverable(&formation->set, &formation->plan, &formation->working, uncoverable);
    drive_set_for_each(copy, &formation->set) {
        bool is_blank =
            !placement->stocks[copy->id].held && placement->seating.spans[copy->id] == NO_SPAN;
        copy->domain.is_covered = copy->role == DRIVE_DATA && !uncoverable[copy->domain.number] &&
                                  (copy->domain.is_covered || is_blank);
    }
}

static void note_vitality(struct drive *drive, bool was_vital, uint64_t clock)
{
    if (!drive_is_vital(drive))
        drive->missed_from = drive->missed_until = 0;
    if (was_vital)
        return;
    drive->durable_before = clock;
    if (drive->state != DRIVE_ONLINE)
        drive_mark_absent(drive);
}

/* Drives may have failed, caught up or lost extents since the sketch was made. */
static void refresh(struct formation *formation)
{
    const struct drive_set *real = &formation->pool->set;
    formation->set.tolerance = formation->plan.parity_columns;
    drive_set_for_each(copy, &formation->set) {
        const struct drive *drive = real->drives[copy->id];
        if (!drive)
            continue;
        copy->state = drive->state;
        copy->missed_from = drive->missed_from;
        copy->missed_until = drive->missed_until;
        copy->retired_count = drive->retired_count;
        note_vitality(copy, drive_is_vital(drive), real->clock);
    }
}

static int check_count(const struct formation *formation, struct error *error)
{
    unsigned count = 0;
    drive_set_for_each(drive, &formation->set)
        count += drive->role == DRIVE_DATA && !drive->leaving;
    if (count > POOL_MAX_DATA_DRIVES)
        return error_set(
            error, -E2BIG,
            "A pool has at most %d drives, and this would make %u. Nothing was changed.",
            POOL_MAX_DATA_DRIVES, count);
    return 0;
}

static int check_drives(const struct formation *formation, struct error *error)
{
    const struct pool *pool = formation->pool;
    if (drive_set_margin(&formation->set) >= 0)
        return 0;
    error_set(error, 0, "As level %s, pool %s would lack too many drives: ",
              level_name(formation->plan.shape.level), pool->set.name);
    drive_set_for_each(drive, &formation->set)
        if (drive->missed_until)
            error_append(error, "drive %u (%s) is not up to date. ", drive->id, drive->path);
    error_append(error, "Nothing was changed. First replace it, or wait until it has caught up.");
    return -EBUSY;
}

static int check_space(struct formation *formation, struct error *error)
{
    const struct pool *pool = formation->pool;
    const struct pool_plan *working = &formation->working;
    struct layout layout = plan_layout(working);
    uint64_t used_bytes = space_promised_blocks(pool) * BLOCK_BYTES;
    uint64_t free_segments = placement_count_free(pool->raid, &formation->set, &layout);
    struct reserves reserves = reserves_work_out(
        pool->raid, &formation->set, working, free_segments, used_bytes, pool->space.fitted_masks);

    if (reserves.limit_bytes < MAX(used_bytes, 1) &&
        reserves.limit_bytes < pool->space.reserves.limit_bytes)
        return error_set(error, -ENOSPC,
                         "Pool %s holds %s, and would have room for %s. Nothing was changed. Free "
                         "%s, or add drives first.",
                         pool->set.name, units_size(used_bytes).text,
                         units_size(reserves.limit_bytes).text,
                         units_size(MAX(used_bytes, MIB) - reserves.limit_bytes).text);

    int64_t spare = reserves_spare(&reserves, pool->raid, working, free_segments);
    int64_t least = reserves.mover - LENT_SEGMENTS;
    if (geometry_equal(&layout.geometry, &pool->raid->layout.geometry))
        least = MIN(least, space_spare_segments(pool));
    formation->granted_bytes = reserves.granted_bytes;
    formation->lacking_segments = least - spare;
    if (spare >= least)
        return 0;
    uint64_t segment_bytes = working->extent_bytes * working->data_columns;
    return error_set(error, -EAGAIN,
                     "Pool %s is too full to move its data: that takes %s more room to work in. "
                     "Nothing was changed. Free some space, and try again.",
                     pool->set.name, units_size((least - spare) * segment_bytes).text);
}

int formation_check(struct formation *formation, struct error *error)
{
    const struct pool *pool = formation->pool;
    refresh(formation);
    int err = pool_check_changeable(pool, error) ?: check_count(formation, error);
    if (err)
        return err;
    number_newcomers(formation);
    fit_plans(formation);
    review_cover(formation);
    if ((err = check_drives(formation, error)))
        return err;
    struct pool_plan final = formation->plan;
    struct plan_drives drives = list_drives(&formation->set, AT_FULL_SIZE);
    plan_fit(&final, &drives);
    if (plan_has_too_many_segments(&final))
        return error_set(error, -E2BIG,
                         "Pool %s was created with extents of %s, and would have %ju segments of "
                         "them, which is too many. Nothing was changed. Create a new pool on these "
                         "drives, and copy the volumes.",
                         pool->set.name, units_size(pool->plan.extent_bytes).text,
                         (uintmax_t) final.segment_count);
    return check_space(formation, error);
}

static void take_seat(struct pool *pool, struct drive *drive, const struct drive *copy)
{
    bool was_vital = drive_is_vital(drive);
    if (copy->role != DRIVE_DATA)
        placement_drop_stock(pool->raid, drive->id);
    drive->labels_due |= drive->role != copy->role;
    drive->role = copy->role;
    drive->size_bytes = copy->size_bytes;
    drive->slot = copy->slot;
    drive->span = copy->span;
    drive->former_span = copy->former_span;
    drive->leaving = copy->leaving;
    drive->vacant = copy->vacant;
    drive->shunned = copy->shunned;
    drive->displaced = copy->displaced;
    drive->domain = copy->domain;
    note_vitality(drive, was_vital, pool->set.clock);
}

static void note_order(struct pool *pool, enum reshape_cause cause)
{
    struct stored_upkeep *stored = &pool->upkeep.stored;
    stored->reshape_cause = cause;
    stored->former_level = pool->plan.shape.level;
    stored->former_spans = pool->plan.shape.spans;
    stored->former_width = pool->plan.shape.width;
    stored->former_strip_bytes = pool->plan.shape.strip_bytes;
}

/* All but the layout, which waits for the root. */
static void take_on(const struct formation *formation, struct porch *leavers)
{
    struct pool *pool = formation->pool;
    drive_set_for_each(drive, &pool->set) {
        const struct drive *copy = formation->set.drives[drive->id];
        if (copy) {
            take_seat(pool, drive, copy);
        } else if (drive->role != DRIVE_CACHE) {
            placement_drop_stock(pool->raid, drive->id);
            porch_take_leaver(leavers, drive);
        }
    }
    if (formation->is_ordered)
        note_order(pool, formation->cause);
    pool->set.tolerance = formation->set.tolerance;
    pool->set.former_tolerance = formation->set.former_tolerance;
    pool->plan = formation->plan;
    pool->working = formation->working;
    uint64_t *granted_bytes = &pool->space.reserves.granted_bytes;
    *granted_bytes = MIN(*granted_bytes, formation->granted_bytes);
}

static void follow_layout(struct pool *pool)
{
    struct layout layout = plan_layout(&pool->working);
    placement_set_layout(pool->raid, &layout);
    space_fit(pool, 0);
    raid_seal(pool->raid);
    write_back_review(pool);
    pool_call_for_upkeep(pool);
}

static int WAITS record(struct formation *formation, struct porch *newcomers, struct porch *leavers,
                        struct error *error)
{
    struct pool *pool = formation->pool;
    WITH_MUTEX(&pool->root_mutex);
    int err = (newcomers ? porch_brief(newcomers, error) : 0) ?: formation_check(formation, error);
    if (err)
        return err;
    if (newcomers)
        porch_admit(newcomers);
    take_on(formation, leavers);

    pool->space.reforming = true;
    err = pool_store_root(pool);
    pool->space.reforming = false;
    follow_layout(pool);
    return err ? pool_explain_failure(pool, error) : 0;
}

int WAITS formation_adopt(struct formation *formation, struct porch *newcomers, struct error *error)
{
    AUTO_PORCH struct porch *leavers = porch_create(formation->pool);
    int err = formation_check(formation, error) ?: record(formation, newcomers, leavers, error);
    if (!err)
        porch_see_off(leavers);
    return err;
}

/* Has the mover gather free segments, of which the writers get only a part. */
static int WAITS await_room(struct formation *formation, uint64_t deadline_ns, struct error *error)
{
    struct pool *pool = formation->pool;
    int err = formation_check(formation, error);
    if (err == -ENOSPC || err == -EAGAIN)
        checkpoint_settle(pool, deadline_ns);
    pool->space.exhausted = false;
    while ((err = formation_check(formation, error)) == -EAGAIN && !pool->space.exhausted &&
           !pool->interrupted && loop_now_ns() < deadline_ns) {
        int64_t aim = space_spare_segments(pool) + formation->lacking_segments;
        if (aim > pool->space.aim)
            condition_broadcast(&pool->progress);
        pool->space.aim = MAX(pool->space.aim, aim);
        condition_wait_until(&pool->progress, deadline_ns);
    }
    return err;
}

int WAITS formation_order(struct formation *formation, struct porch *newcomers, struct error *error)
{
    struct pool *pool = formation->pool;
    uint64_t deadline_ns = loop_now_ns() + ROOM_WAIT_NS;
    int err = await_room(formation, deadline_ns, error);
    if (!err && newcomers)
        err = porch_format(pool, &newcomers->set, error);
    while (!err && (err = formation_adopt(formation, newcomers, error)) == -EAGAIN)
        err = await_room(formation, deadline_ns, error);
    pool->space.aim = 0;
    condition_broadcast(&pool->progress);
    return err == -EAGAIN ? -ENOSPC : err;
}

void WAITS formation_widen(struct pool *pool)
{
    if (pool->working.nominal_bytes == pool->plan.nominal_bytes)
        return;
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    bool shuns = false;
    drive_set_for_each(drive, &formation->set) {
        shuns |= drive->shunned;
        drive->shunned = drive->vacant = false;
    }
    struct error error;
    if (shuns && !formation_order(formation, NULL, &error))
        event_note(EVENT_POOL_LAYOUT, pool->set.name, NULL,
                   "Pool %s is too full to keep full redundancy without the drives that are out. "
                   "Data is written as if they were there, with less protection. Replace them.",
                   pool->set.name);
}

bool formation_retire_extent(struct drive *drive, uint64_t offset)
{
    struct pool *pool = CONTAINER_OF(drive->set, struct pool, set);
    uint32_t extent;
    if (!pool->has_catalog || !placement_extent_at(pool->raid, drive, offset, &extent))
        return false;
    if (placement_is_retired(pool->raid, (struct column){ offset / BLOCK_BYTES, drive->id }))
        return true;
    if (drive->retired_count == MAX_RETIRED_EXTENTS || space_spare_segments(pool) < 1)
        return false;

    drive->retired_count++;
    struct pool_plan working = fit_at_width(pool->plan, &pool->set, pool->working.shape.width);
    struct plan_drives drives = list_drives(&pool->set, WITH_SHUNNED);
    drive->retired_count--;
    if (working.usable_bytes < space_promised_blocks(pool) * BLOCK_BYTES)
        return false;

    placement_retire(pool->raid, drive, extent);
    plan_fit(&pool->plan, &drives);
    pool->working = working;
    if (!pool->space.reforming)
        space_fit(pool, pool->space.reserves.granted_bytes);
    raid_seal(pool->raid);
    pool->upkeep.root_is_due = drive->labels_due = true;
    pool_call_for_upkeep(pool);
    event_note(EVENT_EXTENT_RETIRED, pool->set.name, drive->path,
               "Pool %s: drive %u (%s) has a bad region at byte %ju. %s of it are retired, and the "
               "rest stays in service.",
               pool->set.name, drive->id, drive->path, (uintmax_t)offset,
               units_size(pool->plan.extent_bytes).text);
    return true;
}
