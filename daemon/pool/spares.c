/* Spares, and drives that replace others. */
#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "common/units.h"
#include "drive/domain.h"
#include "pool/domains.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/members.h"

uint64_t pool_spare_bytes_for(const struct pool *pool, unsigned id)
{
    const struct drive *drive = pool->set.drives[id];
    if (!drive)
        return 0;
    uint64_t bytes = drive->size_bytes;
    drive_set_for_each(other, &pool->set)
        if (other->role == DRIVE_DATA && other->slot == drive->slot)
            bytes = MIN(bytes, other->size_bytes);
    return round_down(bytes, MIB);
}

/* The drive's own domain is best. Of the others, the one with the fewest drives in its span. */
static unsigned rank(const struct pool *pool, const struct drive *drive, const struct drive *spare)
{
    drive = drive_set_holder(&pool->set, drive->slot) ?: drive;
    if (domain_is_shared(drive, spare))
        return 0;
    unsigned neighbours = 0;
    drive_set_for_each(other, &pool->set)
        neighbours +=
            domains_lists(other) && other->span == drive->span && domain_is_shared(other, spare);
    if (!neighbours)
        return 1;

    const struct drive *stand_ins[POOL_MAX_DRIVES] = { 0 };
    stand_ins[drive->id] = spare;
    struct plan_drives now = domains_list(&pool->set, NULL),
                       then = domains_list(&pool->set, stand_ins);
    bool exposes = !plan_is_exposed(&pool->plan, &now) && plan_is_exposed(&pool->plan, &then);
    return (exposes ? SPARE_EXPOSES : 1) + neighbours;
}

struct drive *spares_find(const struct pool *pool, const struct drive *drive, unsigned limit)
{
    struct drive *best = NULL;
    drive_set_for_each(spare, &pool->set) {
        if (spare->role != DRIVE_SPARE || spare->state != DRIVE_ONLINE ||
            spare->size_bytes < pool_spare_bytes_for(pool, drive->id))
            continue;
        unsigned own = rank(pool, drive, spare);
        if (own < limit || (best && own == limit && spare->size_bytes < best->size_bytes)) {
            best = spare;
            limit = own;
        }
    }
    return best;
}

unsigned pool_rank_spare(const struct pool *pool, unsigned id, const char *path, const char *given)
{
    struct drive spare = { 0 };
    snprintf(spare.path, sizeof spare.path, "%s", path);
    domain_name(&spare, given);
    if (id < POOL_MAX_DRIVES)
        return pool->set.drives[id] ? rank(pool, pool->set.drives[id], &spare) : 0;

    unsigned best = SPARE_NEEDLESS;
    drive_set_for_each(drive, &pool->set) {
        if (steward_spare_due_ns(pool, drive) > loop_now_ns())
            continue;
        unsigned own = rank(pool, drive, &spare);
        if (!spares_find(pool, drive, own < SPARE_EXPOSES ? SPARE_EXPOSES : SPARE_NEEDLESS))
            best = MIN(best, own);
    }
    return best;
}

/* The drive that a spare took over from unasked, if that is back and in another domain. */
static const struct drive *find_returned(const struct pool *pool, const struct drive *heir)
{
    const struct drive *old =
        domains_lists(heir) && heir->displaced ? spares_find_predecessor(&pool->set, heir) : NULL;
    return old && old->displaced && !domain_is_shared(old, heir) ? old : NULL;
}

bool spares_should_yield(const struct pool *pool, const struct drive *heir)
{
    if (!find_returned(pool, heir))
        return false;
    const struct drive *stand_ins[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(drive, &pool->set)
        stand_ins[drive->id] = find_returned(pool, drive);
    struct plan_drives now = domains_list(&pool->set, NULL),
                       then = domains_list(&pool->set, stand_ins);
    return plan_is_exposed(&pool->plan, &now) && !plan_is_exposed(&pool->plan, &then);
}

static int check_size(const struct drive *drive, uint64_t least_bytes, struct error *error)
{
    if (drive->size_bytes >= least_bytes)
        return plan_check_drive_size(drive->size_bytes, error);
    return error_set(error, -EINVAL,
                     "%s has %s, and is too small: pool %s needs %s. Nothing was written. Use a "
                     "larger drive.",
                     drive->path, units_exact_size(drive->size_bytes).text, drive->set->name,
                     units_exact_size(least_bytes).text);
}

int WAITS pool_add_spares(struct pool *pool, struct device **devices, unsigned count,
                          struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_PORCH struct porch *porch = porch_create(pool);
    int err = porch_receive(porch, DRIVE_SPARE, devices, count, error);
    uint64_t least_bytes = UINT64_MAX;
    drive_set_for_each(drive, &pool->set)
        if (drive->role == DRIVE_DATA)
            least_bytes = MIN(least_bytes, pool_spare_bytes_for(pool, drive->id));

    AUTO_FREE struct formation *formation = formation_sketch(pool);
    drive_set_for_each(spare, &porch->set) {
        err = err ?: check_size(spare, least_bytes, error);
        formation_add(formation, spare);
    }
    return err ?: formation_order(formation, porch, error);
}

static int check_role(const struct pool *pool, unsigned id, enum drive_role role,
                      struct error *error)
{
    const struct drive *drive = pool->set.drives[id];
    if (drive && drive->role == role)
        return 0;
    return error_set(
        error, -ENOENT, "Pool %s has no %s %u. To see its drives, run: lunctl drive list %s",
        pool->set.name, role == DRIVE_SPARE ? "spare" : "data drive", id, pool->set.name);
}

int WAITS pool_remove_spare(struct pool *pool, unsigned id, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    int err = check_role(pool, id, DRIVE_SPARE, error);
    if (err)
        return err;
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    formation->set.drives[id] = NULL;
    return formation_order(formation, NULL, error);
}

/* Gives the drive whose place is to be taken: if this one has an heir that is out, that heir. */
static int find_predecessor(const struct pool *pool, unsigned id, const struct drive **result,
                            struct error *error)
{
    int err = check_role(pool, id, DRIVE_DATA, error);
    if (err)
        return err;
    const struct drive *drive = pool->set.drives[id];
    *result = drive_set_holder(&pool->set, drive->slot);
    if (*result && (*result == drive || (*result)->state != DRIVE_ONLINE))
        return 0;
    return error_set(error, -EBUSY,
                     "Drive %u (%s) is already being %s. Nothing was changed. To follow that, run: "
                     "lunctl task wait %s",
                     id, drive->path, *result ? "replaced" : "removed", pool->set.name);
}

/* It has been idle, and may have died unnoticed. */
static int WAITS try_spare(struct pool *pool, const struct drive *spare, struct error *error)
{
    WITH_MUTEX(&pool->root_mutex);
    if (pool_store_root(pool))
        return pool_explain_failure(pool, error);
    if (spare->state != DRIVE_ONLINE)
        return error_set(error, -ENODEV,
                         "Spare %u (%s) is not online. Nothing was changed. Use another drive.",
                         spare->id, spare->path);
    return 0;
}

int WAITS spares_replace(struct pool *pool, const struct drive *drive, const struct drive *heir,
                         struct porch *newcomers, bool by_order, struct error *error)
{
    int err = check_size(heir, pool_spare_bytes_for(pool, drive->id), error);
    if (err)
        return err;
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    struct drive *copy = formation->set.drives[drive->id];
    formation_succeed(copy, formation_add(formation, heir));
    copy->displaced = !by_order;
    bool was_spare = heir->role == DRIVE_SPARE;
    /* A refusal writes no root, or the steward would try again for ever. */
    err = formation_check(formation, error);
    if (err == -EAGAIN && by_order)
        err = 0;
    if (!err && was_spare)
        err = try_spare(pool, heir, error);
    err = err ?: (by_order ? formation_order : formation_adopt)(formation, newcomers, error);
    if (!err && was_spare)
        event_note(EVENT_SPARE_TAKEN, pool->set.name, heir->path,
                   "Pool %s: spare %u (%s) takes over from drive %u (%s).", pool->set.name,
                   heir->id, heir->path, drive->id, drive->path);
    return err;
}

int WAITS pool_replace_drive(struct pool *pool, unsigned id, struct device *device,
                             struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    AUTO_PORCH struct porch *porch = porch_create(pool);
    const struct drive *drive = NULL;
    int err = porch_receive(porch, DRIVE_DATA, &device, device != NULL, error);
    err = err ?: find_predecessor(pool, id, &drive, error);
    if (err)
        return err;
    const struct drive *heir =
        device ? drive_set_next(&porch->set, 0) : spares_find(pool, drive, SPARE_NEEDLESS);
    if (!heir)
        return error_set(error, -ENOENT,
                         "Pool %s has no spare of %s or more. Nothing was changed. Name a drive.",
                         pool->set.name, units_size(pool_spare_bytes_for(pool, id)).text);
    return spares_replace(pool, drive, heir, porch, true, error);
}

int WAITS pool_replace_with_spare(struct pool *pool, unsigned id, unsigned spare_id,
                                  struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    const struct drive *drive = NULL, *spare = pool->set.drives[spare_id];
    int err =
        check_role(pool, spare_id, DRIVE_SPARE, error) ?: find_predecessor(pool, id, &drive, error);
    return err ?: spares_replace(pool, drive, spare, NULL, true, error);
}

struct drive *spares_find_predecessor(const struct drive_set *set, const struct drive *heir)
{
    drive_set_for_each(drive, set)
        if (drive->role == DRIVE_DATA && drive->leaving && drive->slot == heir->slot &&
            drive->state == DRIVE_ONLINE)
            return drive;
    return NULL;
}

int WAITS spares_turn_round(struct pool *pool, const struct drive *only, struct error *error)
{
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    bool any = false;
    drive_set_for_each(heir, &pool->set) {
        if (heir->role != DRIVE_DATA || heir->leaving || (only && heir != only))
            continue;
        struct drive *old = spares_find_predecessor(&pool->set, heir);
        if (old)
            formation_succeed(formation->set.drives[heir->id], formation->set.drives[old->id]);
        any |= old != NULL;
    }
    if (!any)
        return error_set(error, -EINVAL,
                         "The drive that is being replaced in pool %s is out, so there is none to "
                         "go back to. Nothing was changed.",
                         pool->set.name);
    return (only ? formation_adopt : formation_order)(formation, NULL, error);
}
