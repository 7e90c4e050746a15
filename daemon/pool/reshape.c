#include "pool/reshape.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/units.h"
#include "pool/domains.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/keys.h"

static bool stays(const struct drive *drive)
{
    return drive->role == DRIVE_DATA && !drive->leaving;
}

struct census {
    unsigned total, counts[POOL_MAX_DRIVES];
    unsigned smallest; /* The number of the span with the fewest drives. */
};

static struct census take_census(const struct formation *formation)
{
    struct census census = { 0 };
    drive_set_for_each(drive, &formation->set) {
        census.total += stays(drive);
        census.counts[drive->span] += stays(drive);
    }
    for (unsigned span = 0; span < formation->plan.shape.spans; span++)
        if (census.counts[span] < census.counts[census.smallest])
            census.smallest = span;
    return census;
}

static unsigned smallest_span(const struct formation *formation)
{
    struct census census = take_census(formation);
    return census.counts[census.smallest];
}

static bool has_default_width(const struct formation *formation)
{
    const struct pool_shape *shape = &formation->plan.shape;
    return shape->width == plan_default_width(shape->level, smallest_span(formation));
}

/* Data that has yet to move is protected as it was. If it lies in two such ways already, all the
 * drives count as one span. */
static void keep_former_spans(struct formation *formation)
{
    const struct drive_set *real = &formation->pool->set;
    bool alike = true;
    formation->set.former_tolerance = real->tolerance;
    drive_set_for_each(drive, real) {
        if (drive->former_span == NO_SPAN)
            continue;
        alike &= drive->former_span == drive->span;
        formation->set.former_tolerance = MIN(real->tolerance, real->former_tolerance);
    }
    drive_set_for_each(drive, real)
        if (drive->role == DRIVE_DATA)
            formation->set.drives[drive->id]->former_span = alike ? drive->span : 0;
}

/* The spans are settled. */
static int choose_columns(struct formation *formation, struct error *error)
{
    int err = plan_choose_columns(&formation->plan, smallest_span(formation), error);
    if (err)
        error_append(error, " Nothing was changed.");
    else if (formation->plan.parity_columns != formation->pool->set.tolerance)
        keep_former_spans(formation);
    return err;
}

/* The columns are chosen. True if that has made the stripes narrower. */
static bool keep_spread(struct formation *formation)
{
    const struct pool *pool = formation->pool;
    struct plan_drives before = domains_list(&pool->set, NULL),
                       after = domains_list(&formation->set, NULL);
    unsigned width = formation->plan.shape.width;
    return !plan_is_exposed(&pool->plan, &before) && domains_narrow(&formation->plan, &after) &&
           formation->plan.shape.width < width;
}

static struct formation *sketch_order(struct pool *pool, enum reshape_cause cause)
{
    struct formation *formation = formation_sketch(pool);
    formation->is_ordered = true;
    formation->cause = cause;
    return formation;
}

static unsigned free_slot(const struct drive_set *set)
{
    bool taken[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(drive, set)
        taken[drive->slot] |= drive->role == DRIVE_DATA;
    unsigned slot = 0;
    while (taken[slot])
        slot++;
    return slot;
}

/* Makes way for a span of this number, where drives that are being removed may still have it. */
static void open_span(struct formation *formation)
{
    unsigned number = formation->plan.shape.spans++;
    drive_set_for_each(drive, &formation->set)
        drive->span += drive->role == DRIVE_DATA && drive->span >= number;
}

/* As many as make whole spans become new spans. Others join the smallest. */
static int seat_newcomers(struct formation *formation, const struct drive_set *newcomers,
                          unsigned count, struct error *error)
{
    struct pool_shape *shape = &formation->plan.shape;
    unsigned span_drives = smallest_span(formation), seated = 0;
    bool by_default = has_default_width(formation);
    bool new_spans = level_is_spanned(shape->level) && span_drives && count % span_drives == 0;
    if (shape->level == RAID_10 && !new_spans)
        return error_set(error, -EINVAL,
                         "Level 10 grows by whole mirrors of %u drives, and %u would leave some "
                         "over. Nothing was written. Add or leave out drives.",
                         span_drives, count);

    drive_set_for_each(drive, newcomers) {
        int err = plan_check_drive_size(drive->size_bytes, error);
        if (err)
            return err;
        if (new_spans && seated++ % span_drives == 0)
            open_span(formation);
        unsigned span = take_census(formation).smallest, slot = free_slot(&formation->set);
        struct drive *copy = formation_add(formation, drive);
        copy->span = span;
        copy->slot = slot;
    }
    if (by_default)
        shape->width = 0;
    int err = choose_columns(formation, error);
    if (!err && by_default)
        keep_spread(formation);
    return err;
}

static uint64_t WAITS grown_size(const struct pool *pool, struct drive *drive)
{
    if (!stays(drive) || drive->state != DRIVE_ONLINE)
        return 0;
    latch_raise(&drive->pending);
    if (drive->device->measure)
        drive->device->measure(drive->device);
    uint64_t bytes = MIN(drive->device->size_bytes, DRIVE_MAX_BYTES);
    latch_lower(&drive->pending);
    const struct layout *layout = &pool->raid->layout;
    return layout_extents_on(layout, bytes) > layout_extents_on(layout, drive->size_bytes) &&
                   bytes >= drive->size_bytes + 2 * DRIVE_RESERVED_BYTES
               ? bytes
               : 0;
}

static int WAITS extend_labels(struct formation *formation, struct error *error)
{
    struct pool *pool = formation->pool;
    WITH_MUTEX(&pool->root_mutex);
    drive_set_for_each(copy, &formation->set) {
        struct drive *drive = pool->set.drives[copy->id];
        if (copy->size_bytes == drive->size_bytes)
            continue;
        drive->key_due = false;
        if (label_extend(drive, &pool->root->head, copy->size_bytes))
            return error_set(error, -EIO, "%s has grown, but its new end cannot be written.",
                             drive->path);
        event_note(EVENT_DRIVE_GROWN, pool->set.name, drive->path,
                   "Pool %s: drive %u (%s) has grown from %s to %s.", pool->set.name, drive->id,
                   drive->path, units_size(drive->size_bytes).text,
                   units_size(copy->size_bytes).text);
    }
    return 0;
}

int WAITS reshape_take_growth(struct pool *pool, struct error *error)
{
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    bool any = false;
    drive_set_for_each(copy, &formation->set) {
        uint64_t bytes = grown_size(pool, pool->set.drives[copy->id]);
        copy->size_bytes = bytes ?: copy->size_bytes;
        any |= bytes != 0;
    }
    if (!any)
        return 0;
    int err = formation_check(formation, error);
    if (err && err != -EAGAIN)
        return err;
    err = extend_labels(formation, error) ?: formation_order(formation, NULL, error);

    /* Whether or not the size is recorded, it is now settled where the far ends are. */
    WITH_MUTEX(&pool->root_mutex);
    drive_set_for_each(drive, &pool->set)
        drive->key_due = pool->encrypted;
    keys_spread(pool);
    return err;
}

int WAITS pool_grow(struct pool *pool, struct device **devices, unsigned count, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_PORCH struct porch *porch = porch_create(pool);
    int err = porch_receive(porch, DRIVE_DATA, devices, count, error);
    err = err ?: reshape_take_growth(pool, error);
    if (err || !count)
        return err;
    AUTO_FREE struct formation *formation = sketch_order(pool, RESHAPE_FOR_GOOD);
    return seat_newcomers(formation, &porch->set, count, error)
               ?: formation_order(formation, porch, error);
}

/* A span that has only leaving drives gets the highest number. */
static void close_empty_spans(struct formation *formation)
{
    while (formation->plan.shape.spans && !smallest_span(formation)) {
        struct census census = take_census(formation);
        unsigned last = --formation->plan.shape.spans;
        drive_set_for_each(drive, &formation->set)
            if (drive->span == census.smallest || drive->span == last)
                drive->span = drive->span == last ? census.smallest : last;
    }
}

static int mark_leaving(struct formation *formation, unsigned id, struct error *error)
{
    const char *name = formation->pool->set.name;
    struct drive *drive = formation->set.drives[id];
    if (!drive || drive->role != DRIVE_DATA)
        return error_set(error, -ENOENT, "Pool %s has no data drive %u.", name, id);
    const struct drive *holder = drive_set_holder(&formation->set, drive->slot);
    if (drive->leaving && holder)
        return error_set(error, -EBUSY,
                         "Drive %u (%s) is being replaced by drive %u. Nothing was changed. Wait "
                         "for that, or run: lunctl task cancel %s replace",
                         id, drive->path, holder->id, name);
    drive->leaving = true;
    drive->shunned = drive->displaced = false;
    return 0;
}

static int check_what_is_left(const struct formation *formation, struct error *error)
{
    const struct pool_shape *shape = &formation->plan.shape;
    const char *name = formation->pool->set.name;
    struct census census = take_census(formation);
    unsigned least = level_min_width(shape->level), left = census.counts[census.smallest];
    if (shape->level == RAID_10 && census.total != shape->spans * left)
        return error_set(error, -EINVAL,
                         "Level 10 needs mirrors of one size. Nothing was changed. Remove all the "
                         "drives of a mirror together.");
    if (shape->spans < 1u + level_is_spanned(shape->level) || left < least)
        return error_set(
            error, -EINVAL,
            "Level %s needs at least %u drive%s%s, and pool %s would be left with "
            "fewer. Nothing was changed. First choose a level that takes fewer: lunctl "
            "pool migrate %s --level LEVEL",
            level_name(shape->level), least, least == 1 ? "" : "s",
            level_is_spanned(shape->level) ? " in each of two spans" : "", name, name);
    return 0;
}

int WAITS pool_remove_drives(struct pool *pool, const unsigned *ids, unsigned count,
                             struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_FREE struct formation *formation = sketch_order(pool, RESHAPE_REMOVAL);
    int err = 0;
    for (unsigned i = 0; i < count && !err; i++)
        err = mark_leaving(formation, ids[i], error);
    close_empty_spans(formation);
    err = err ?: check_what_is_left(formation, error);
    if (err)
        return err;
    formation->plan.shape.width = MIN(formation->plan.shape.width, smallest_span(formation));
    if ((err = choose_columns(formation, error)))
        return err;
    bool narrows = keep_spread(formation);
    err = formation_order(formation, NULL, error);
    if (err == -ENOSPC && narrows)
        error_append(error, " Its stripes would be %ju wide, to survive the loss of a domain.",
                     (uintmax_t)formation->plan.shape.width);
    return err;
}

static void deal_out_spans(struct formation *formation, unsigned span_drives)
{
    assert(span_drives);
    unsigned spans[POOL_MAX_DRIVES], seated = 0;
    for (unsigned slot = 0; slot < POOL_MAX_DRIVES; slot++)
        spans[slot] = drive_set_holder(&formation->set, slot) ? seated++ / span_drives
                                                              : formation->plan.shape.spans;
    drive_set_for_each(drive, &formation->set)
        drive->span = drive->role == DRIVE_DATA ? spans[drive->slot] : 0;
    keep_former_spans(formation);
}

/* Nobody can give the drives of a migration in another order, so one is found if that helps: at
 * this width, or with `may_narrow` at a lesser one. */
static void deal_by_domain(struct formation *formation, bool may_narrow)
{
    struct plan_drives drives = domains_list(&formation->set, NULL);
    struct pool_plan narrowed = formation->plan;
    if (!plan_is_exposed(&formation->plan, &drives))
        return;
    domains_deal(&drives, formation->plan.shape.spans);
    if (may_narrow ? !domains_narrow(&narrowed, &drives)
                   : plan_is_exposed(&formation->plan, &drives))
        return;
    unsigned index = 0;
    drive_set_for_each(holder, &formation->set) {
        if (!domains_lists(holder))
            continue;
        drive_set_for_each(drive, &formation->set)
            if (drive->role == DRIVE_DATA && drive->slot == holder->slot)
                drive->span = drives.items[index].span;
        index++;
    }
}

static int sketch_migration(struct formation *formation, struct pool_shape wanted,
                            struct error *error)
{
    const struct pool_shape old = formation->plan.shape;
    struct pool_shape *shape = &formation->plan.shape;
    bool by_default = has_default_width(formation);
    unsigned total = take_census(formation).total;
    wanted.level = wanted.level ?: old.level;
    wanted.strip_bytes = wanted.strip_bytes ?: old.strip_bytes;
    bool mirrored = level_is_mirrored(wanted.level);
    bool keeps_spans =
        level_is_spanned(wanted.level) == level_is_spanned(old.level) &&
        (!wanted.spans || wanted.spans == old.spans) &&
        (mirrored ? wanted.level == old.level && (!wanted.width || wanted.width == old.width)
                  : smallest_span(formation) >= level_min_width(wanted.level));

    *shape = wanted;
    int err;
    if (keeps_spans) {
        shape->spans = old.spans;
    } else {
        if ((err = plan_choose_spans(shape, total, error))) {
            error_append(error, " Nothing was changed.");
            return err;
        }
        deal_out_spans(formation, total / shape->spans);
    }
    if (!wanted.width && !by_default && !mirrored && old.width >= level_min_width(wanted.level))
        shape->width = MIN(old.width, smallest_span(formation));
    err = choose_columns(formation, error);
    if (!err && !keeps_spans)
        deal_by_domain(formation, !wanted.width);
    if (!err && !wanted.width)
        keep_spread(formation);
    return err;
}

int WAITS pool_migrate(struct pool *pool, const struct pool_shape *shape, bool dry_run,
                       struct pool_plan *plan, struct exposure *exposure, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_FREE struct formation *formation = sketch_order(pool, RESHAPE_MIGRATION);
    int err = sketch_migration(formation, *shape, error);
    if (err)
        return err;
    if (exposure)
        domains_foresee(&formation->set, &formation->plan, &pool->set, exposure);
    const struct pool_shape *from = &pool->plan.shape, *to = &formation->plan.shape;
    if (to->level == from->level && to->spans == from->spans && to->width == from->width &&
        to->strip_bytes == from->strip_bytes) {
        *plan = pool->plan;
        return 0;
    }
    if (dry_run && formation_check(formation, error) == -ENOSPC)
        checkpoint_settle(pool, NEVER);
    err = dry_run ? formation_check(formation, error) : formation_order(formation, NULL, error);
    *plan = formation->plan;
    return err == -EAGAIN ? 0 : err;
}

static int sketch_staying(struct formation *formation, uint64_t width, struct error *error)
{
    struct pool_shape *shape = &formation->plan.shape;
    drive_set_for_each(drive, &formation->set) {
        if (drive->role != DRIVE_DATA || drive_set_holder(&formation->set, drive->slot))
            continue;
        drive->leaving = drive->vacant = false;
        shape->spans = MAX(shape->spans, drive->span + 1);
    }
    close_empty_spans(formation);
    shape->width = MIN(width, smallest_span(formation));
    return check_what_is_left(formation, error) ?: choose_columns(formation, error);
}

int WAITS reshape_turn_round(struct pool *pool, struct error *error)
{
    const struct stored_upkeep *stored = &pool->upkeep.stored;
    struct pool_shape former = { stored->former_level, stored->former_strip_bytes,
                                 stored->former_width, stored->former_spans };
    if (stored->reshape_cause == RESHAPE_FOR_GOOD)
        return error_set(error, -EINVAL,
                         "This restriping of pool %s cannot be cancelled, since there is no shape "
                         "to go back to. To hold it, run: lunctl task pause %s reshape",
                         pool->set.name, pool->set.name);
    AUTO_FREE struct formation *formation = sketch_order(pool, RESHAPE_FOR_GOOD);
    int err = stored->reshape_cause == RESHAPE_REMOVAL
                  ? sketch_staying(formation, former.width, error)
                  : sketch_migration(formation, former, error);
    return err ?: formation_order(formation, NULL, error);
}
