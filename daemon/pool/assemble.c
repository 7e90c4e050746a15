/* Telling from their labels and roots what a heap of devices is. Nothing here writes. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/candidate.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/ownership.h"

struct heap {
    struct pool_id id;
    struct candidate *candidates;
    unsigned count;
};

static bool is_of_pool(const struct heap *heap, const struct candidate *candidate)
{
    return !memcmp(candidate->label.pool_id, heap->id.words, sizeof heap->id.words) &&
           (!candidate->label_error || candidate->label_error == -EPROTONOSUPPORT);
}

static bool holds_data(const struct heap *heap, const struct candidate *candidate)
{
    const struct stored_member *member =
        is_of_pool(heap, candidate) ? candidate_as_member(candidate) : NULL;
    return member && member->role == DRIVE_DATA;
}

static bool has_barred(const struct candidate *judge, const struct candidate *candidate)
{
    const struct stored_member *member = root_find_member(judge->root, &candidate->label);
    return member && member->trouble == TROUBLE_DIVERGED;
}

/* Cache drives and spares come and go without a say in this. Nor has a half of the pool one, once
 * the user has chosen the other. */
static bool has_a_vote(const struct heap *heap, const struct candidate *candidate)
{
    if (!holds_data(heap, candidate))
        return false;
    for (const struct candidate *other = heap->candidates; other < heap->candidates + heap->count;
         other++)
        if (holds_data(heap, other) && has_barred(other, candidate) &&
            !has_barred(candidate, other))
            return false;
    return true;
}

/* The history cannot vouch for a drive that was removed, while absent, before it begins. */
static bool is_long_gone(const struct candidate *candidate, const struct root *newest)
{
    return !root_find_member(newest, &candidate->label) &&
           candidate->root->head.epoch + HISTORY_EPOCHS < newest->head.epoch;
}

static int choose_root(struct pool *pool, const struct heap *heap, struct error *error)
{
    const struct candidate *end = heap->candidates + heap->count, *best = NULL;
    uint64_t promised = 0;
    for (const struct candidate *candidate = heap->candidates; candidate < end; candidate++) {
        if (is_of_pool(heap, candidate) && candidate->label_error)
            return candidate_explain(candidate, error);
        if (!has_a_vote(heap, candidate))
            continue;
        promised = MAX(promised, candidate->root->head.promised_epoch);
        if (!best || root_is_newer(&candidate->root->head, &best->root->head))
            best = candidate;
    }
    if (!best || best->root->state != ROOT_LIVE)
        return error_set(error, -ENOENT, "%s",
                         best && best->root->state == ROOT_DESTROYED
                             ? "The pool on these drives was destroyed."
                             : "None of these drives holds the pool's data.");

    for (const struct candidate *candidate = heap->candidates; candidate < end; candidate++)
        if (has_a_vote(heap, candidate) && !is_long_gone(candidate, best->root) &&
            roots_have_diverged(candidate->root, best->root))
            return error_set(error, -ENOTUNIQ,
                             "%s and %s are of pool %s, but each has been used without the other, "
                             "so they hold different data. Nothing was written. Import the pool by "
                             "naming only the drives of the half that you want.",
                             candidate->device->path, best->device->path, best->root->name);

    memcpy(pool->root, best->root, best->root->head.length);
    pool->root->head.promised_epoch = promised;
    return 0;
}

/* A write of a root that was cut short leaves a drive one behind. One that is further behind has
 * been put back to an earlier time, whatever the others believe of it. */
static bool is_old_image(const struct pool *pool, const struct candidate *candidate)
{
    return !candidate->root || candidate->root->head.generation + 1 < pool->root->head.generation;
}

/* One that is barred is still worth reading when all else has failed, unless it has other data. */
static bool may_connect(const struct pool *pool, const struct drive *drive)
{
    bool is_last_hope = (pool->options.read_only || pool->options.accept_damaged_log) &&
                        drive_set_margin(&pool->set) < 0;
    return !drive->barred || (is_last_hope && drive->trouble != TROUBLE_DIVERGED);
}

static int connect_members(struct pool *pool, const struct heap *heap, bool barred,
                           struct error *error)
{
    AUTO_FREE struct drive **places = NEW_ARRAY(struct drive *, heap->count);
    for (unsigned i = 0; i < heap->count; i++) {
        const struct candidate *candidate = &heap->candidates[i];
        places[i] = is_of_pool(heap, candidate) ? candidate_drive(candidate, &pool->set) : NULL;
        if (places[i] && (places[i]->barred != barred || !may_connect(pool, places[i])))
            places[i] = NULL;
    }

    for (unsigned i = 0; i < heap->count; i++) {
        struct candidate *candidate = &heap->candidates[i];
        struct drive *drive = places[i];
        if (!drive)
            continue;
        if (candidate_is_too_small(candidate, drive)) {
            log_warning("Pool %s: %s is smaller than when it joined, and counts as missing.",
                        pool->set.name, candidate->device->path);
            continue;
        }
        if (drive->device)
            return error_set(error, -ENOTUNIQ,
                             "%s and %s both claim to be drive %u of pool %s: one is a copy. "
                             "Nothing was written. Take the copy away, or import the pool by "
                             "naming its drives.",
                             drive->path, candidate->device->path, drive->id, pool->set.name);
        drive_connect(drive, candidate->device);
        if (is_old_image(pool, candidate))
            candidate_mark_behind(candidate, drive);
        else if (drive->role == DRIVE_DATA)
            pool->oldest_root_clock = MIN(pool->oldest_root_clock, candidate->root->clock);
        drive->newest_root = candidate->newest_root;
        candidate->device = NULL;
    }
    drive_set_for_each(drive, &pool->set)
        if (!drive->device)
            drive_mark_absent(drive);
    return 0;
}

static bool is_lost_heir(const struct pool *pool, const struct drive *drive)
{
    return drive->role == DRIVE_DATA && !drive->leaving && drive->state != DRIVE_ONLINE &&
           spares_find_predecessor(&pool->set, drive);
}

/* Drives that are out of date count as current, and one that was being replaced stays in place of
 * its missing heir. Checksums tell what they lack, and the scrub that follows records the cost. */
static void make_do(struct pool *pool)
{
    drive_set_for_each(drive, &pool->set) {
        if (is_lost_heir(pool, drive)) {
            formation_succeed(drive, spares_find_predecessor(&pool->set, drive));
            drive->vacant = true;
        }
        if (drive->role == DRIVE_DATA && (drive->state == DRIVE_ONLINE || drive->vacant))
            drive->missed_from = drive->missed_until = 0;
    }
    pool->upkeep.scrub_is_due = true;
}

static bool could_make_do(const struct pool *pool)
{
    drive_set_for_each(drive, &pool->set)
        if (is_lost_heir(pool, drive) ||
            (drive->role == DRIVE_DATA && drive->device && drive->missed_until))
            return true;
    return false;
}

void pool_list_casualties(const struct pool *pool, struct error *error)
{
    const char *separator = "";
    drive_set_for_each(drive, &pool->set) {
        if (!drive->missed_until)
            continue;
        error_append(error, "%sdrive %u (%s%s%s) %s", separator, drive->id, drive->path,
                     *drive->serial ? ", serial " : "", drive->serial,
                     drive->state == DRIVE_ONLINE    ? "is out of date"
                     : drive->state == DRIVE_MISSING ? "is missing"
                                                     : "has failed");
        separator = ", ";
    }
}

static int check_members(const struct pool *pool, struct error *error)
{
    bool too_few = drive_set_margin(&pool->set) < 0, incomplete = false;
    drive_set_for_each(drive, &pool->set)
        incomplete |= drive->role == DRIVE_DATA && !drive->vacant && !drive->device;
    bool stale = incomplete && pool->root->head.generation < pool->options.known_generation;
    if ((!too_few && !stale) || pool->options.read_only)
        return 0;

    if (too_few)
        error_set(error, 0, "Pool %s lacks too many drives: level %s can do without %u%s, but ",
                  pool->set.name, level_name(pool->plan.shape.level), pool->set.tolerance,
                  pool->plan.shape.spans > 1 ? " in each span" : "");
    else
        error_set(error, 0,
                  "The drives of pool %s that are here have missed its latest writes, and ",
                  pool->set.name);
    pool_list_casualties(pool, error);
    error_append(error, ". Nothing was written. Bring the missing drives back.");
    if (too_few)
        error_append(error,
                     " To get out what can still be read, run: lunctl pool import %s --read-only",
                     pool->set.name);
    if (too_few && could_make_do(pool))
        error_append(error,
                     "; or, to go on and lose what the drives that are here lack: lunctl pool "
                     "import %s --accept-damaged-log",
                     pool->set.name);
    return too_few ? -ENODEV : -ESTALE;
}

/* A cache drive gets each root first, so it may be one ahead of the drives that it calls online. */
static bool has_gone_on_without(const struct pool *pool, const struct root *own)
{
    if (!root_is_newer(&own->head, &pool->root->head))
        return false;
    for (const struct stored_member *member = own->members;
         member < own->members + own->member_count; member++) {
        const struct drive *drive = pool->set.drives[member->id];
        if (member->online && member->role == DRIVE_DATA && drive && drive->device)
            return own->head.generation > pool->root->head.generation + 1;
    }
    return true;
}

/* Stale data drives would misread a write-back cache, and overwrite what only it holds. */
static int check_cache_roots(const struct pool *pool, const struct heap *heap, struct error *error)
{
    for (unsigned i = 0; i < heap->count; i++) {
        const struct candidate *candidate = &heap->candidates[i];
        const struct root *own = candidate->root;
        bool is_member = !candidate->device;
        if (!is_member || candidate->label.role != DRIVE_CACHE || !own ||
            !(own->cache.copies || pool->root->cache.copies) || !has_gone_on_without(pool, own))
            continue;
        return error_set(error, -ESTALE,
                         "The data drives of pool %s that are here have missed writes that its "
                         "cache drive %s has seen. Nothing was written. Bring the current drives "
                         "back; or, to lose those writes, import the pool by naming only its data "
                         "drives.",
                         pool->set.name, pool->set.drives[candidate->label.drive_id]->path);
    }
    return 0;
}

int WAITS pool_assemble(struct pool *pool, struct pool_id id, struct device **devices,
                        unsigned count, struct error *error)
{
    AUTO_FREE struct candidate *candidates = NEW_ARRAY(struct candidate, count);
    struct latch examinations = { 0 };
    for (unsigned i = 0; i < count; i++) {
        candidates[i].device = porch_guard(pool, devices[i]);
        latch_spawn(&examinations, candidate_examine, &candidates[i]);
    }
    latch_wait(&examinations);

    struct heap heap = { id, candidates, count };
    int err = choose_root(pool, &heap, error);
    if (!err) {
        pool->plan = root_plan(pool->root);
        memcpy(pool->set.name, pool->root->name, sizeof pool->set.name);
        root_load_members(pool->root, &pool->set);
        pool->oldest_root_clock = pool->root->clock;
        err =
            connect_members(pool, &heap, false, error) ?: connect_members(pool, &heap, true, error);
    }
    err = err ?: ownership_check(pool, error);
    if (!err && pool->options.accept_damaged_log && !pool->options.read_only &&
        drive_set_margin(&pool->set) < 0)
        make_do(pool);
    err = err ?: check_members(pool, error);
    if (!err && !pool->options.read_only)
        err = check_cache_roots(pool, &heap, error) ?: write_back_check_drives(pool, error);

    for (unsigned i = 0; i < count; i++) {
        free(candidates[i].root);
        if (candidates[i].device)
            candidates[i].device->close(candidates[i].device);
    }
    return err;
}
