/* Telling from their labels and roots what a heap of devices is. Nothing here writes. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

struct candidate {
    struct device *device; /* NULL once a drive has taken it. */
    int label_error;
    struct drive_label label;
    struct root *root; /* Its newest, or NULL. */
    unsigned next_root_slot;
};

static void WAITS examine(void *argument)
{
    struct candidate *candidate = argument;
    candidate->label_error = label_read(candidate->device, &candidate->label);
    if (candidate->label_error)
        return;
    AUTO_FREE struct root_head *head =
        root_read_newest(candidate->device, &candidate->label, &candidate->next_root_slot);
    candidate->root = head ? root_parse(head) : NULL;
}

static int refuse_newer_format(const struct candidate *candidate, struct error *error)
{
    return error_set(error, -EPROTONOSUPPORT,
                     "%s belongs to a pool whose format is newer than this program: it has version "
                     "%u with features %#jx, and this lund knows version %d. Upgrade lund.",
                     candidate->device->path, candidate->label.version,
                     (uintmax_t)candidate->label.features_required, FORMAT_VERSION);
}

int WAITS pool_identify(struct device *device, struct pool_identity *identity, struct error *error)
{
    AUTO_FREE struct candidate *candidate = NEW(struct candidate);
    candidate->device = device;
    examine(candidate);
    int err = candidate->label_error;
    if (err == -EPROTONOSUPPORT)
        return refuse_newer_format(candidate, error);
    if (err == -ENOENT)
        return error_set(error, err, "%s has no lund label.", device->path);
    if (err)
        return error_set(error, err, "%s cannot be read: %s.", device->path, strerror(-err));

    const struct drive_label *label = &candidate->label;
    AUTO_FREE struct root *root = candidate->root;
    *identity = (struct pool_identity){
        .id = { { label->pool_id[0], label->pool_id[1] } },
        .drive_id = label->drive_id,
        .drive_tag = label->drive_tag,
        .role = label->role,
    };
    if (root) {
        memcpy(identity->name, root->name, sizeof identity->name);
        identity->level = root->plan.level;
        identity->drive_count = root->member_count;
        identity->abandoned = root->state != ROOT_LIVE;
    }
    return 0;
}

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

/* Cache drives come and go without a say in this. */
static bool has_a_vote(const struct heap *heap, const struct candidate *candidate)
{
    return is_of_pool(heap, candidate) && candidate->root && candidate->label.role == DRIVE_DATA;
}

static int choose_root(struct pool *pool, const struct heap *heap, struct error *error)
{
    const struct candidate *end = heap->candidates + heap->count, *best = NULL;
    uint64_t promised = 0;
    for (const struct candidate *candidate = heap->candidates; candidate < end; candidate++) {
        if (is_of_pool(heap, candidate) && candidate->label_error)
            return refuse_newer_format(candidate, error);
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
        if (has_a_vote(heap, candidate) && roots_have_diverged(candidate->root, best->root))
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
static void check_for_old_image(const struct pool *pool, struct drive *drive,
                                const struct root *own)
{
    if (!drive_is_vital(drive) || (own && own->head.generation + 1 >= pool->root->head.generation))
        return;
    drive_mark_absent(drive);
    drive->missed_from = MIN(drive->missed_from, own ? own->clock : 0);
}

static int connect_members(struct pool *pool, const struct heap *heap, struct error *error)
{
    for (unsigned i = 0; i < heap->count; i++) {
        struct candidate *candidate = &heap->candidates[i];
        struct drive *drive =
            is_of_pool(heap, candidate) ? pool->set.drives[candidate->label.drive_id] : NULL;
        if (!drive || drive->tag != candidate->label.drive_tag)
            continue;
        if (candidate->device->size_bytes < round_down(drive->size_bytes, MIB)) {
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
        check_for_old_image(pool, drive, candidate->root);
        drive->next_root_slot = candidate->next_root_slot;
        candidate->device = NULL;
    }
    drive_set_for_each(drive, &pool->set)
        if (!drive->device)
            drive_mark_absent(drive);
    return 0;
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
    bool too_few = false, incomplete = false;
    drive_set_for_each(drive, &pool->set) {
        too_few |= drive->role == DRIVE_DATA && drive_set_margin(&pool->set, drive->span) < 0;
        incomplete |= drive->role == DRIVE_DATA && !drive->device;
    }
    bool stale = incomplete && pool->root->head.generation < pool->options.known_generation;
    if (!too_few && !stale)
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
        candidates[i].device = devices[i];
        latch_spawn(&examinations, examine, &candidates[i]);
    }
    latch_wait(&examinations);

    struct heap heap = { id, candidates, count };
    int err = choose_root(pool, &heap, error);
    if (!err) {
        pool->plan = root_plan(pool->root);

        memcpy(pool->set.name, pool->root->name, sizeof pool->set.name);
        root_load_members(pool->root, &pool->set);
        err = connect_members(pool, &heap, error) ?: check_members(pool, error);
        err = err ?: check_cache_roots(pool, &heap, error) ?: write_back_check_drives(pool, error);
    }

    for (unsigned i = 0; i < count; i++) {
        free(candidates[i].root);
        if (candidates[i].device)
            candidates[i].device->close(candidates[i].device);
    }
    return err;
}
