#include "pool/porch.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "drive/guard.h"
#include "pool/internal.h"

struct porch *porch_create(struct pool *pool)
{
    struct porch *porch = NEW(struct porch);
    porch->pool = pool;
    memcpy(porch->set.name, pool->set.name, sizeof porch->set.name);
    porch->set.late_writes = pool->set.late_writes;
    porch->set.bounce = pool->set.bounce;
    porch->set.stall_ns = pool->set.fail_ns; /* Formatting may take a slow drive a while. */
    porch->set.impatient = porch->set.forsaken = true;
    return porch;
}

void WAITS porch_destroy(struct porch **porch)
{
    assert((*porch)->pool->leavers != *porch);
    if ((*porch)->has_leavers)
        drive_set_dismiss(&(*porch)->set, &(*porch)->pool->set);
    drive_set_clear(&(*porch)->set);
    free(*porch);
}

struct device *porch_guard(const struct pool *pool, struct device *device)
{
    return device->never_hangs || !pool->set.stall_ns
               ? device
               : guard_with_patience(device, pool->set.stall_ns);
}

struct drive *porch_enlist(struct drive_set *set, unsigned id, enum drive_role role,
                           struct device *device)
{
    struct drive *drive = drive_set_add(set, id, role);
    drive->tag = loop_random();
    drive->size_bytes = device->size_bytes;
    domain_name(drive, device->domain);
    drive_connect(drive, device);
    return drive;
}

/* No name gives away a volume of this pool behind nbdkit or nbdfuse. But reads of it come back. */
static int WAITS check_no_loop(struct pool *pool, struct drive *drive, struct error *error)
{
    AUTO_FREE void *block = alloc_blocks(1);
    for (int echoes = 0; echoes < 3; echoes++) {
        pool->echo.block = loop_random() % MAX(drive->size_bytes / BLOCK_BYTES, 1);
        pool->echo.volume = NULL;
        drive_read(drive, pool->echo.block * BLOCK_BYTES, BLOCK_BYTES, block);
        if (!pool->echo.volume)
            return 0;
    }
    return error_set(error, -ELOOP,
                     "%s leads to %s/%s, a LUN of this very pool. Nothing was written. Use another "
                     "drive.",
                     drive->path, pool->set.name, pool->echo.volume->settings.name);
}

int WAITS porch_receive(struct porch *porch, enum drive_role role, struct device **devices,
                        unsigned count, struct error *error)
{
    struct pool *pool = porch->pool;
    unsigned taken = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES && taken < count; id++)
        if (!pool->set.drives[id])
            porch_enlist(&porch->set, id, role, devices[taken++]);
    for (unsigned i = taken; i < count; i++)
        devices[i]->close(devices[i]);
    if (taken < count)
        return error_set(error, -E2BIG,
                         "A pool has at most %d drives, counting spares, cache drives and those "
                         "that are leaving. Nothing was written.",
                         POOL_MAX_DRIVES);

    int err = pool_check_changeable(pool, error);
    drive_set_for_each(drive, &porch->set)
        err = err ?: check_no_loop(pool, drive, error);
    return err;
}

struct formatting {
    struct root *root;
    struct error *error;
};

static int refuse_drive(const struct drive *drive, int err, struct error *error)
{
    if (err == -ENOSPC && late_writes_end_ns(drive, 0, drive->size_bytes))
        return error_set(error, -EBUSY,
                         "%s may still carry out writes that it never answered. Try again in two "
                         "minutes, or use another drive.",
                         drive->path);
    return error_set(error, err == -ENOSPC ? err : -EIO,
                     "%s cannot be formatted: %s. Put that right, or use another drive.",
                     drive->path, strerror(-err));
}

static int WAITS format_drive(struct drive *drive, void *argument)
{
    const struct formatting *formatting = argument;
    int err = label_format(drive, formatting->root->head.pool_id, &formatting->root->head);
    return err ? refuse_drive(drive, err, formatting->error) : 0;
}

/* Names cannot reveal two paths to one disk, or a file and an NBD export of it. Labels do. */
static int WAITS check_own_label(struct drive *drive, void *error)
{
    AUTO_FREE struct drive_label *label = NEW(struct drive_label);
    int err = label_read(drive->device, label);
    if (!err && label->drive_tag == drive->tag)
        return 0;
    const struct drive *other = err ? NULL : drive->set->drives[label->drive_id];
    if (other && other->tag == label->drive_tag)
        return error_set(error, -ENOTUNIQ,
                         "%s and %s turn out to be the same drive. Name it only once.", drive->path,
                         other->path);
    return error_set(error, -EIO, "%s does not give back what is written to it. Use another drive.",
                     drive->path);
}

static int check_all_online(const struct drive_set *set, struct error *error)
{
    drive_set_for_each(drive, set)
        if (drive->state != DRIVE_ONLINE)
            return refuse_drive(drive, -ENODEV, error);
    return 0;
}

int WAITS porch_format(struct pool *pool, struct drive_set *set, struct error *error)
{
    AUTO_FREE struct root *root = root_create();
    memcpy(root->head.pool_id, pool->root->head.pool_id, sizeof root->head.pool_id);
    memcpy(root->name, pool->root->name, sizeof root->name);
    root->state = ROOT_FORMATTING;
    root->key_tag = pool->root->key_tag;
    root_set_plan(root, &pool->plan);
    root_set_members(root, set);
    root_seal(&root->head);
    int err = drive_set_apply(set, format_drive, &(struct formatting){ root, error });
    return err ?: drive_set_apply(set, check_own_label, error) ?: check_all_online(set, error);
}

static int WAITS brief_drive(struct drive *drive, void *argument)
{
    const struct formatting *formatting = argument;
    int err = root_write(drive, &formatting->root->head) ?: drive_flush(drive);
    return err ? refuse_drive(drive, err, formatting->error) : 0;
}

int WAITS porch_brief(struct porch *porch, struct error *error)
{
    porch->set.stall_ns = porch->pool->set.stall_ns;
    return drive_set_apply(&porch->set, brief_drive,
                           &(struct formatting){ porch->pool->root, error })
               ?: check_all_online(&porch->set, error);
}

void porch_admit(struct porch *porch)
{
    struct pool *pool = porch->pool;
    drive_set_for_each(drive, &porch->set) {
        drive_transfer(drive, &pool->set);
        drive->key_due = pool->encrypted;
        drive->durable_before = pool->set.clock;
        drive_carry_account(drive, pool->options.drive_accounts);
    }
}

void porch_take_leaver(struct porch *porch, struct drive *drive)
{
    porch->has_leavers = true;
    porch->pool->leavers = porch;
    drive->key_due = porch->pool->encrypted;
    drive_transfer(drive, &porch->set);
}

void WAITS porch_disarm_leavers(struct pool *pool)
{
    struct porch *porch = pool->leavers;
    pool->leavers = NULL;
    if (!porch || !pool->encrypted || pool->error)
        return;
    porch->set.stall_ns = pool->set.stall_ns;
    label_erase_keys(&porch->set);
}

void WAITS porch_see_off(struct porch *porch)
{
    const char *name = porch->set.name;
    label_erase_all(&porch->set);
    drive_set_for_each(drive, &porch->set)
        event_note(EVENT_DRIVE_REMOVED, name, drive->path, "Pool %s: %s %u (%s) is removed.%s",
                   name,
                   drive->role == DRIVE_CACHE   ? "cache drive"
                   : drive->role == DRIVE_SPARE ? "spare"
                                                : "drive",
                   drive->id, drive->path,
                   drive->key_due ? " It could not be written, and still holds a key that its "
                                    "last passphrase opens."
                                  : "");
    drive_set_dismiss(&porch->set, &porch->pool->set);
    pool_report_change(porch->pool);
}
