#include "pool/domains.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "common/units.h"
#include "drive/domain.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/members.h"

struct plan_drives domains_list(const struct drive_set *set, const struct drive *const *stand_ins)
{
    struct plan_drives drives = { 0 };
    const struct drive *named[POOL_MAX_DATA_DRIVES];
    drive_set_for_each(drive, set) {
        /* A sketch may have too many, and is then refused. */
        if (!domains_lists(drive) || drives.count == POOL_MAX_DATA_DRIVES)
            continue;
        unsigned first = 0;
        named[drives.count] = stand_ins && stand_ins[drive->id] ? stand_ins[drive->id] : drive;
        while (first < drives.count && !domain_is_shared(named[first], named[drives.count]))
            first++;
        drives.items[drives.count++] = (struct plan_drive){ .span = drive->span, .domain = first };
    }
    return drives;
}

void domains_deal(struct plan_drives *drives, unsigned spans)
{
    for (unsigned domain = 0, dealt = 0; dealt < drives->count; domain++)
        for (unsigned i = 0; i < drives->count; i++)
            if (drives->items[i].domain == domain)
                drives->items[i].span = dealt++ % spans;
}

bool domains_narrow(struct pool_plan *plan, const struct plan_drives *drives)
{
    enum raid_level level = plan->shape.level;
    unsigned least = level_is_mirrored(level) ? plan->shape.width : level_min_width(level);
    for (struct pool_plan trial = *plan; trial.shape.width >= least;
         trial.shape.width--, trial.data_columns--) {
        if (!plan_is_exposed(&trial, drives)) {
            *plan = trial;
            return true;
        }
    }
    return false;
}

void domains_find_uncoverable(const struct drive_set *set, const struct pool_plan *plan,
                              const struct pool_plan *working, bool uncoverable[POOL_MAX_DRIVES])
{
    struct plan_drives all = { 0 }, seated = { 0 };
    drive_set_for_each(drive, set) {
        struct plan_drive item = { .span = drive->span, .domain = drive->domain.number };
        if (domains_lists(drive))
            all.items[all.count++] = item;
        if (drive_is_seated(drive))
            seated.items[seated.count++] = item;
        if (drive->role == DRIVE_DATA && !plan->parity_columns)
            uncoverable[drive->domain.number] = true;
    }
    /* The pool may have to give up the working plan at any time. */
    plan_find_exposed(plan, &all, uncoverable);
    plan_find_exposed(working, &seated, uncoverable);
}

/* Marks, by number, the domains that could be covered and are not in full. True if there are any.
 */
static bool find_bare(const struct pool *pool, bool bare[POOL_MAX_DRIVES])
{
    bool any = false, uncoverable[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(drive, &pool->set)
        if (drive->role == DRIVE_DATA && !drive->domain.is_covered)
            any = bare[drive->domain.number] = true;
    if (!any)
        return false;
    domains_find_uncoverable(&pool->set, &pool->plan, &pool->working, uncoverable);
    any = false;
    for (unsigned number = 0; number < POOL_MAX_DRIVES; number++)
        any |= bare[number] &= !uncoverable[number];
    return any;
}

bool domains_await_cover(const struct pool *pool)
{
    bool bare[POOL_MAX_DRIVES] = { 0 };
    unsigned counts[POOL_MAX_DRIVES] = { 0 };
    if (!find_bare(pool, bare))
        return false;
    drive_set_for_each(drive, &pool->set)
        if (domains_lists(drive) && bare[drive->domain.number] &&
            ++counts[drive->domain.number] > pool->plan.parity_columns)
            return true;
    return false;
}

/* While a column moves, and until the next checkpoint, it counts in two places. */
static bool columns_are_at_rest(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set) {
        const struct extent_stock *stock = &pool->raid->placement.stocks[drive->id];
        if (drive->role == DRIVE_DATA && stock->held != stock->columns)
            return false;
    }
    return true;
}

static void unmark_crowded(const struct raid *raid, const struct segment *segment,
                           bool marks[POOL_MAX_DRIVES])
{
    uint8_t counts[POOL_MAX_DRIVES] = { 0 };
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        unsigned number = raid_drive(raid, segment, i)->domain.number;
        marks[number] &= ++counts[number] <= segment->geometry.parity_columns;
    }
}

bool WAITS domains_cover(struct pool *pool)
{
    bool ripe[POOL_MAX_DRIVES] = { 0 }, any = false;
    if (!find_bare(pool, ripe))
        return false;
    WITH_MUTEX(&pool->root_mutex);
    if (!columns_are_at_rest(pool))
        return false;
    /* A segment is released only when no durable root names it. */
    raid_for_each_segment(segment, pool->raid)
        if (segment->kind != SEGMENT_CACHE)
            unmark_crowded(pool->raid, segment, ripe);
    drive_set_for_each(drive, &pool->set)
        if (drive->role == DRIVE_DATA && ripe[drive->domain.number])
            any = drive->domain.is_covered = true;
    if (!any || pool_store_root(pool))
        return false;
    pool_call_for_upkeep(pool);
    return true;
}

bool WAITS domains_follow_paths(struct pool *pool)
{
    if (domains_are_numbered(&pool->set, DRIVE_DATA))
        return false;
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    struct error error;
    domains_renumber(&formation->set, DRIVE_DATA);
    if (formation_adopt(formation, NULL, &error))
        return false;
    event_note(EVENT_POOL_LAYOUT, pool->set.name, NULL,
               "Pool %s: drives have changed their failure domains with their paths. It now has %s "
               "usable.",
               pool->set.name, units_size(pool->plan.usable_bytes).text);
    return true;
}

static int WAITS set_cache_domain(struct pool *pool, const unsigned *ids, unsigned count,
                                  const char *name, struct error *error)
{
    for (unsigned i = 0; i < count; i++)
        domain_name(pool->set.drives[ids[i]], name);
    write_back_review(pool);
    pool_wake_all(pool);
    return pool_save_root(pool, error);
}

int WAITS pool_set_domain(struct pool *pool, const unsigned *ids, unsigned count, const char *name,
                          struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    int err = pool_check_changeable(pool, error);
    if (err)
        return err;
    unsigned cache_count = 0;
    for (unsigned i = 0; i < count; i++) {
        if (!pool->set.drives[ids[i]])
            return error_set(error, -ENOENT, "Pool %s has no drive %u.", pool->set.name, ids[i]);
        cache_count += pool->set.drives[ids[i]]->role == DRIVE_CACHE;
    }
    if (cache_count == count)
        return set_cache_domain(pool, ids, count, name, error);
    if (cache_count)
        return error_set(error, -EINVAL,
                         "Some of these are cache drives, and some are not. Nothing was changed. "
                         "Set each kind with a command of its own.");

    AUTO_FREE struct formation *formation = formation_sketch(pool);
    for (unsigned i = 0; i < count; i++)
        domain_name(formation->set.drives[ids[i]], name);
    domains_renumber(&formation->set, DRIVE_DATA);
    return formation_order(formation, NULL, error);
}
