/* Drives that drop out, and drives that come back. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "pool/candidate.h"
#include "pool/catch_up.h"
#include "pool/internal.h"
#include "pool/members.h"
#include "pool/porch.h"

/* Each return costs a catching up. After so many in a row, a drive waits ever longer. */
enum { FREE_ABSENCES = 8, MAX_STRIKES = 3 };
#define STRIKE_WAIT_NS (2 * SECOND_NS)
#define FORGIVEN_AFTER_NS (600 * SECOND_NS)
/* Across a network the wait stays short. It is longer for one that holds up writes when it goes. */
#define REMOTE_WAIT_NS (8 * SECOND_NS)
#define REMOTE_HANG_WAIT_NS (30 * SECOND_NS)

static uint64_t longest_wait_ns(const struct drive *drive, const struct device *device)
{
    if (!device || !device->unfenced || drive->trouble == TROUBLE_ERRORS)
        return FORGIVEN_AFTER_NS;
    bool hung = drive->trouble == TROUBLE_STALLED || drive->trouble == TROUBLE_HUNG;
    return hung ? REMOTE_HANG_WAIT_NS : REMOTE_WAIT_NS;
}

static void hold_back(struct drive *drive, uint64_t longest_ns)
{
    unsigned excess = drive->recent_absences - MIN(drive->recent_absences, FREE_ABSENCES);
    drive->recent_absences++;
    drive->retry_at_ns = loop_now_ns() + drive->strikes * STRIKE_WAIT_NS +
                         MIN(((UINT64_C(1) << MIN(excess, 10)) - 1) * SECOND_NS, longest_ns);
}

/* Behind a tunnel or a proxy, an outage of the network looks like a server that hangs. */
static bool is_at_fault(const struct drive *drive)
{
    return drive->trouble == TROUBLE_ERRORS ||
           (drive->trouble == TROUBLE_HUNG && !drive->device->unfenced);
}

static void note_absence(struct drive *drive)
{
    if (drive->out_since_ns - drive->online_since_ns >= FORGIVEN_AFTER_NS)
        drive->recent_absences = drive->strikes = 0;
    drive->strikes += is_at_fault(drive) && drive->strikes < MAX_STRIKES;
    drive->barred |= is_at_fault(drive) && (drive->strikes == MAX_STRIKES || drive->leaving);
    hold_back(drive, longest_wait_ns(drive, drive->device));
}

void absence_stop_if_too_many(struct pool *pool)
{
    if (pool->raid && raid_is_broken(pool->raid) && !pool->error) {
        pool->lost_drives = true;
        pool_fail(pool, -EIO);
    }
}

void absence_note(struct drive_set *set, struct drive *drive)
{
    struct pool *pool = CONTAINER_OF(set, struct pool, set);
    pool->drive_failures++;
    /* It will lack commits, and the next owner may find no root that says so. */
    if (drive_is_vital(drive))
        journal_break(&pool->journal);
    if (drive->state == DRIVE_ONLINE)
        catch_up_begin(pool, drive);
    else
        note_absence(drive);
    absence_stop_if_too_many(pool);
    write_back_review(pool);
    pool_call_for_upkeep(pool);
    if (set->read_only)
        pool_report_change(pool);
}

void WAITS absence_release_device(struct pool *pool, struct drive *drive)
{
    struct device *device = drive_disconnect(drive);
    if (device)
        device->close(device);
    pool_report_change(pool);
}

int WAITS pool_fail_drive(struct pool *pool, unsigned id, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    struct drive *drive = pool->set.drives[id];
    int err = pool_check_changeable(pool, error);
    if (err || !drive)
        return err ?: error_set(error, -ENOENT, "Pool %s has no drive %u.", pool->set.name, id);
    if (drive->state == DRIVE_ONLINE && !drive_is_dispensable(drive))
        return error_set(error, -EBUSY,
                         "Pool %s cannot do without drive %u (%s): it has no redundancy to spare. "
                         "Nothing was changed. To move its data to another drive, run: lunctl "
                         "drive replace %s %u NEW",
                         pool->set.name, id, drive->path, pool->set.name, id);
    if (!drive->barred) {
        drive->barred = true;
        drive_take_out(drive, TROUBLE_ORDERED, "it was taken out by order");
    }
    err = pool_save_root(pool, error);
    absence_release_device(pool, drive);
    return err;
}

uint64_t pool_awaits_drive_from(const struct pool *pool, unsigned id)
{
    const struct drive *drive = pool->set.drives[id];
    return !drive || drive->device || drive->barred || pool->set.read_only ? NEVER
                                                                           : drive->retry_at_ns;
}

static int WAITS bar_diverged(struct pool *pool, struct drive *drive, const char *path,
                              struct error *error)
{
    bool is_news = drive->trouble != TROUBLE_DIVERGED;
    drive->barred = true;
    drive->state = DRIVE_FAILED;
    drive->trouble = TROUBLE_DIVERGED;
    if (is_news)
        pool_save_root(pool, error);
    error_set(
        error, 0,
        "%s is drive %u of pool %s, but has been used without the pool, and holds other data. "
        "Nothing was written to it. To overwrite it, run: lunctl drive replace %s %u %s --force",
        path, drive->id, pool->set.name, pool->set.name, drive->id, path);
    if (is_news)
        event_note(EVENT_DRIVE_REFUSED, pool->set.name, path, "%s", error->text);
    pool_report_change(pool);
    return -ENOTUNIQ;
}

static int WAITS check_candidate(struct pool *pool, const struct candidate *candidate,
                                 struct drive *drive, bool by_order, struct error *error)
{
    const char *path = candidate->device->path;
    const struct root *own = candidate->root;
    if (drive->device && drive->state != DRIVE_FAILED)
        return error_set(error, -EEXIST, "%s is a copy of drive %u (%s). Nothing was written.",
                         path, drive->id, drive->path);
    if (!by_order && (drive->barred || loop_now_ns() < drive->retry_at_ns))
        return error_set(error, -EAGAIN,
                         "Drive %u (%s) has failed too often. To take it back all the same, run: "
                         "lunctl drive online %s %u",
                         drive->id, path, pool->set.name, drive->id);
    if (candidate_is_too_small(candidate, drive))
        return error_set(error, -EINVAL,
                         "%s has %s, and had %s when it joined. Nothing was written. Give it its "
                         "size back, or replace it.",
                         path, units_size(candidate->device->size_bytes).text,
                         units_size(drive->size_bytes).text);
    /* A spare may have taken over in another half of the pool. */
    const struct stored_member *itself = candidate_as_member(candidate);
    if (own && (drive->role == DRIVE_DATA || (itself && itself->role == DRIVE_DATA)) &&
        (own->head.epoch > pool->root->head.epoch || roots_have_diverged(own, pool->root)))
        return bar_diverged(pool, drive, path, error);
    return 0;
}

/* The drive has to keep the root before the pool counts on it. The caller holds the mutex. */
static struct device *WAITS try_out(struct pool *pool, struct candidate *candidate,
                                    struct drive *drive)
{
    AUTO_PORCH struct porch *porch = porch_create(pool);
    struct drive *trial = porch_enlist(&porch->set, drive->id, DRIVE_SPARE, candidate->device);
    candidate->device = NULL;
    trial->tag = drive->tag;
    trial->size_bytes = drive->size_bytes;
    trial->newest_root = candidate->newest_root;
    struct error error;
    if (porch_brief(porch, &error) || label_verify(trial, &pool->root->head).wrong_roots == 2 ||
        trial->state != DRIVE_ONLINE || root_write_would_wait(trial, &pool->root->head))
        return NULL;
    drive->newest_root = trial->newest_root;
    trial->state = DRIVE_MISSING;
    return drive_disconnect(trial);
}

static int WAITS take_back(struct pool *pool, struct candidate *candidate, struct drive *drive,
                           struct error *error)
{
    WITH_MUTEX(&pool->root_mutex);
    if (!pool_has_drive(pool, drive))
        return error_set(error, -ENOENT, "Drive %u has just been removed from pool %s.", drive->id,
                         pool->set.name);
    /* Its own root tells what it lacks, and is about to be overwritten. */
    candidate_mark_behind(candidate, drive);
    if (pool_store_root(pool))
        return pool_explain_failure(pool, error);
    uint64_t longest_ns = longest_wait_ns(drive, candidate->device);
    struct device *device = try_out(pool, candidate, drive);
    if (!device) {
        hold_back(drive, longest_ns);
        return error_set(
            error, -EIO,
            "Drive %u is there, but does not keep what is written to it, or may still carry out "
            "writes from before it went. Try again in two minutes, or replace it.",
            drive->id);
    }

    drive_connect(drive, device);
    drive->durable_before = pool->set.clock;
    drive->labels_due = true;
    drive->key_due = pool->encrypted;
    catch_up_begin(pool, drive);
    pool->cache_drive_is_back |= drive->role == DRIVE_CACHE;
    /* A follower's digest is for the drives that its root calls online. */
    journal_break(&pool->journal);
    write_back_review(pool);
    event_note(EVENT_DRIVE_RETURNED, pool->set.name, drive->path, "Pool %s: drive %u (%s) is back.",
               pool->set.name, drive->id, drive->path);
    int err = pool_store_root(pool);
    pool_call_for_upkeep(pool);
    return err ? pool_explain_failure(pool, error) : 0;
}

static int WAITS readmit(struct pool *pool, struct candidate *candidate, bool by_order,
                         struct error *error)
{
    if (candidate->label_error)
        return candidate_explain(candidate, error);
    struct drive *drive = candidate_drive(candidate, &pool->set);
    if (!drive || memcmp(candidate->label.pool_id, pool->root->head.pool_id,
                         sizeof candidate->label.pool_id) != 0)
        return error_set(error, -ENOENT, "%s is not a drive of pool %s. Nothing was written.",
                         candidate->device->path, pool->set.name);
    int err = pool_check_changeable(pool, error)
                  ?: check_candidate(pool, candidate, drive, by_order, error);
    if (err)
        return err;
    if (by_order)
        drive->strikes = drive->recent_absences = 0;
    absence_release_device(pool, drive);
    return take_back(pool, candidate, drive, error);
}

int WAITS absence_readmit(struct pool *pool, struct device *device, bool by_order,
                          struct error *error)
{
    AUTO_FREE struct candidate *candidate = NEW(struct candidate);
    candidate->device = porch_guard(pool, device);
    candidate_examine(candidate);
    int err = readmit(pool, candidate, by_order, error);
    free(candidate->root);
    if (candidate->device)
        candidate->device->close(candidate->device);
    pool_report_change(pool);
    return err;
}

int WAITS pool_readmit_drive(struct pool *pool, struct device *device, bool by_order,
                             struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    return absence_readmit(pool, device, by_order, error);
}
