#include "pool/exposure.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "pool/domains.h"
#include "pool/internal.h"

/* The first shape that would do: of its own level if it can be, and as wide as it can be. */
static struct pool_shape find_remedy(const struct pool_plan *plan, const struct plan_drives *drives)
{
    static const enum raid_level levels[] = {
        RAID_5, RAID_6, RAID_7, RAID_1, RAID_50, RAID_60, RAID_10,
    };
    unsigned counts[POOL_MAX_DATA_DRIVES] = { 0 }, span_drives = drives->count;
    for (unsigned i = 0; i < drives->count; i++)
        counts[drives->items[i].span]++;
    for (unsigned span = 0; span < plan->shape.spans; span++)
        span_drives = MIN(span_drives, counts[span]);

    for (size_t i = 0; i < ARRAY_COUNT(levels); i++) {
        struct pool_plan other = { { levels[i], .spans = plan->shape.spans } };
        struct error ignored;
        if (level_is_spanned(levels[i]) == (plan->shape.spans > 1) &&
            span_drives >= level_min_width(levels[i]) &&
            !plan_choose_columns(&other, span_drives, &ignored) &&
            other.parity_columns >= plan->parity_columns && domains_narrow(&other, drives))
            return (struct pool_shape){ levels[i], .width = other.shape.width };
    }
    return (struct pool_shape){ 0 };
}

static void judge_layout(const struct drive_set *set, const struct pool_plan *plan,
                         struct exposure *exposure)
{
    struct plan_drives drives = domains_list(set, NULL);
    exposure->layout_is_exposed = plan_is_exposed(plan, &drives);
    if (!exposure->layout_is_exposed)
        return;
    struct plan_drives dealt = drives;
    domains_deal(&dealt, plan->shape.spans);
    exposure->order_is_to_blame = !plan_is_exposed(plan, &dealt);
    if (exposure->order_is_to_blame)
        return;
    exposure->remedy = find_remedy(plan, &drives);
    if (exposure->remedy.level)
        return;
    exposure->remedy = find_remedy(plan, &dealt);
    exposure->order_is_to_blame = exposure->remedy.level;
    if (exposure->remedy.level)
        return;
    /* A small domain may not reach into every span. */
    struct pool_plan undivided = *plan;
    undivided.shape.spans = 1;
    domains_deal(&dealt, 1);
    exposure->remedy = find_remedy(&undivided, &dealt);
}

/* Adds the drive's domain, unless it is there. */
static struct exposure_domain *enter(struct exposure *exposure, const struct drive *drive)
{
    struct exposure_domain *domain = exposure->domains, *end = domain + exposure->count;
    while (domain < end && !(domain->has_name && !strcasecmp(domain->label, drive->domain.name)))
        domain++;
    if (domain == end) {
        exposure->count++;
        domain->has_name = *drive->domain.name;
        snprintf(domain->label, sizeof domain->label, "%s", domain_label(drive));
    }
    return domain;
}

static void note(struct exposure *exposure, const struct drive *drive, bool is_exposed)
{
    enter(exposure, drive)->is_exposed |= is_exposed;
    exposure->is_exposed |= is_exposed;
}

static void judge_cache(const struct drive_set *set, struct exposure *exposure)
{
    const struct drive *first = NULL;
    bool is_alone = true;
    drive_set_for_each(drive, set) {
        if (!drive->writes_back)
            continue;
        first = first ?: drive;
        is_alone &= domain_is_shared(first, drive);
        enter(exposure, drive);
    }
    exposure->cache_is_exposed = first && is_alone;
    if (exposure->cache_is_exposed)
        note(exposure, first, true);
}

static bool can_lose_domain_of(const struct pool *pool, const struct drive *member)
{
    bool out[POOL_MAX_DRIVES] = { 0 };
    unsigned data_drives = 0;
    drive_set_for_each(drive, &pool->set) {
        out[drive->id] = domain_is_shared(member, drive);
        data_drives += out[drive->id] && drive->role == DRIVE_DATA;
    }
    return drive_set_can_spare(&pool->set, out) &&
           (!pool->upkeep.has_bad_extents ||
            pool->upkeep.bad_extent_protection >= (int)MIN(data_drives, pool->set.tolerance));
}

void pool_describe_exposure(const struct pool *pool, struct exposure *exposure)
{
    memset(exposure, 0, sizeof *exposure);
    drive_set_for_each(drive, &pool->set)
        if (drive_is_vital(drive))
            note(exposure, drive, !can_lose_domain_of(pool, drive));
    judge_cache(&pool->set, exposure);
    judge_layout(&pool->set, &pool->plan, exposure);
}

void domains_foresee(const struct drive_set *set, const struct pool_plan *plan,
                     const struct drive_set *cache, struct exposure *exposure)
{
    memset(exposure, 0, sizeof *exposure);
    struct plan_drives drives = domains_list(set, NULL);
    bool exposed[POOL_MAX_DRIVES] = { 0 };
    plan_find_exposed(plan, &drives, exposed);
    unsigned index = 0;
    drive_set_for_each(drive, set)
        if (domains_lists(drive))
            note(exposure, drive, exposed[drives.items[index++].domain]);
    judge_cache(cache, exposure);
    judge_layout(set, plan, exposure);
}

struct mock_set {
    struct drive_set set;
    struct drive drives[POOL_MAX_DRIVES];
};

int pool_foresee(const struct pool_shape *shape, struct device *const *devices, unsigned count,
                 struct pool_plan *plan, struct exposure *exposure, struct error *error)
{
    assert(count <= POOL_MAX_DRIVES);
    AUTO_FREE struct mock_set *mock = NEW(struct mock_set);
    uint64_t sizes[POOL_MAX_DRIVES];
    uint8_t domains[POOL_MAX_DRIVES];
    for (unsigned id = 0; id < count; id++) {
        struct drive *drive = mock->set.drives[id] = &mock->drives[id];
        drive->id = drive->slot = id;
        drive->role = DRIVE_DATA;
        drive->domain.number = NO_DOMAIN;
        memcpy(drive->path, devices[id]->path, sizeof drive->path);
        domain_name(drive, devices[id]->domain);
        domain_join(&mock->set, drive);
        sizes[id] = devices[id]->size_bytes;
        domains[id] = drive->domain.number;
    }
    int err = pool_plan(shape, sizes, domains, count, plan, error);
    if (err || !exposure)
        return err;
    for (unsigned id = 0; id < count; id++)
        mock->drives[id].span = id / (count / plan->shape.spans);
    domains_foresee(&mock->set, plan, &mock->set, exposure);
    return 0;
}
