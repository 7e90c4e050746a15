/* `spare add` and `spare remove`, for the spares of one pool. Global ones are the watch's. */
#include "controller/upkeep/change.h"
#include "controller/upkeep/drive_report.h"
#include "controller/upkeep/member_names.h"
#include "controller/watch/spares.h"
#include "pool/members.h"

static bool is_spare(const struct drive *drive)
{
    return drive && drive->role == DRIVE_SPARE;
}

static int WAITS add_on_worker(struct pool *pool, struct change *change)
{
    bool was_there[POOL_MAX_DRIVES];
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        was_there[id] = pool_drive(pool, id);
    struct command *command = change->command;
    int err = pool_add_spares(pool, change->intake.devices, change->intake.count, &command->error);
    if (err)
        return err;

    command->result = json_array();
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        if (!was_there[id] && pool_drive(pool, id))
            json_array_append_new(command->result, report_spare(pool, pool_drive(pool, id)));
    return 0;
}

static int find_least_bytes(struct pool *pool, struct change *change)
{
    uint64_t bytes = UINT64_MAX;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        if (pool_drive(pool, id) && pool_drive(pool, id)->role == DRIVE_DATA)
            bytes = MIN(bytes, pool_spare_bytes_for(pool, id));
    change->intake.min_bytes = MAX(bytes, DRIVE_MIN_BYTES);
    return 0;
}

static int WAITS add(struct change *change)
{
    struct command *command = change->command;
    if (argument_flag(command->arguments, "dry_run"))
        return change_visit(change, find_least_bytes)
                   ?: change_try_drives(command, NULL, change->intake.min_bytes);
    command_list_drives(command, &change->intake);
    return change_add_drives(change, add_on_worker);
}

static int WAITS change_locked(struct command *command, int (*make)(struct change *))
{
    int err = command_lock(command);
    if (err)
        return err;
    err = change_make(command, make);
    mutex_unlock(&command->kept->changes);
    return err;
}

int WAITS command_spare_add(struct command *command)
{
    const char *name = argument_text(command->arguments, "pool");
    int err = 0;
    if (name)
        err = roster_hold(&command->controller->roster, name, &command->kept, &command->error);
    if (command->kept)
        return change_locked(command, add);
    /* `lunctl apply` checks the spares of a pool before it creates that pool. */
    if (argument_flag(command->arguments, "dry_run"))
        return change_try_drives(command, name, DRIVE_MIN_BYTES);
    return err ?: spares_add(command);
}

static int WAITS remove_on_worker(struct pool *pool, struct change *change)
{
    struct command *command = change->command;
    const struct drive *drive = pool_drive(pool, change->ids[0]);
    if (!is_spare(drive))
        return error_set(&command->error, -EBUSY,
                         "That drive is not a spare, or has taken over since. Nothing was changed. "
                         "`lunctl drive list` shows what it is.");
    command->result = report_spare(pool, drive);
    return pool_remove_spare(pool, drive->id, &command->error);
}

static int WAITS remove_spare(struct change *change)
{
    struct command *command = change->command;
    struct member member;
    int err = command_find_member(command, argument_text(command->arguments, "member"), &member);
    if (err)
        return err;
    change->ids[change->id_count++] = member.id;
    return change_visit(change, remove_on_worker);
}

/* Counts the pools' members of a role that fit the name, and gives the pool of one. */
static unsigned WAITS search_pools(const struct held_pools *held, enum drive_role role,
                                   const char *name, struct kept_pool **owner,
                                   struct member *member)
{
    unsigned total = 0;
    for (unsigned i = 0; i < held->count; i++) {
        unsigned count = member_search(held->pools[i], role, name, member);
        *owner = count ? held->pools[i] : *owner;
        total += count;
    }
    return total;
}

int WAITS command_spare_remove(struct command *command)
{
    const char *name = argument_text(command->arguments, "member");
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&command->controller->roster);
    struct kept_pool *owner = NULL;
    struct member member;
    unsigned count = search_pools(&held, DRIVE_SPARE, name, &owner, &member);
    if (count > 1)
        return error_set(&command->error, -ENOTUNIQ,
                         "More than one spare is \"%s\". Nothing was changed. Name it by its pool "
                         "and id: lunctl drive remove POOL ID",
                         name_printable(name).text);
    if (count) {
        latch_raise(&owner->holds);
        command->kept = owner;
        return change_locked(command, remove_spare);
    }

    int err = spares_remove(command);
    if (err == -ENOENT && search_pools(&held, DRIVE_DATA, name, &owner, &member) == 1)
        error_set(&command->error, err,
                  "%s is no spare: it holds data of pool %s. Nothing was changed. To move that to "
                  "the other drives: lunctl drive remove %s %u",
                  member.path, owner->record.name, owner->record.name, member.id);
    return err;
}
