/* `drive set`, `drive fail`, `drive replace` and `drive remove`. */
#include "common/units.h"
#include "controller/upkeep/change.h"
#include "controller/upkeep/member_names.h"
#include "controller/watch/spare_search.h"
#include "controller/watch/spares.h"
#include "drive/open.h"
#include "pool/members.h"
#include "pool/reshape.h"

static int WAITS add_named(struct change *change, const char *name, struct member *member)
{
    int err = command_find_member(change->command, name, member);
    if (err)
        return err;
    for (unsigned i = 0; i < change->id_count; i++)
        if (change->ids[i] == member->id)
            return error_set(&change->command->error, -EINVAL,
                             "Drive %u (%s) is named twice. Nothing was changed.", member->id,
                             member->path);
    change->ids[change->id_count++] = member->id;
    return 0;
}

static int WAITS set_on_worker(struct pool *pool, struct change *change)
{
    struct command *command = change->command;
    return pool_set_domain(pool, change->ids, change->id_count,
                           argument_domain(command->arguments, 0), &command->error);
}

static int WAITS set(struct change *change)
{
    const json_t *names = json_object_get(change->command->arguments, "members");
    int err = 0;
    for (size_t i = 0; i < json_array_size(names) && !err; i++)
        err = add_named(change, json_string_value(json_array_get(names, i)), &(struct member){});
    return err ?: change_visit(change, set_on_worker);
}

int WAITS command_drive_set(struct command *command)
{
    return change_make(command, set);
}

static int WAITS fail_on_worker(struct pool *pool, struct change *change)
{
    return pool_fail_drive(pool, change->ids[0], &change->command->error);
}

static int WAITS fail(struct change *change)
{
    struct member member;
    return add_named(change, argument_text(change->command->arguments, "member"), &member)
               ?: change_visit(change, fail_on_worker);
}

int WAITS command_drive_fail(struct command *command)
{
    return change_make(command, fail);
}

static int WAITS replace_on_worker(struct pool *pool, struct change *change)
{
    return pool_replace_drive(pool, change->ids[0], change->intake.devices[0],
                              &change->command->error);
}

static int WAITS replace_with_own_spare(struct pool *pool, struct change *change)
{
    return pool_replace_with_spare(pool, change->ids[0], change->ids[1], &change->command->error);
}

static int find_spare_bytes(struct pool *pool, struct change *change)
{
    if (!pool_drive(pool, change->ids[0]))
        return error_set(
            &change->command->error, -ENOENT,
            "Drive %u has just left the pool, and needs no replacement. Nothing was changed.",
            change->ids[0]);
    change->intake.min_bytes = pool_spare_bytes_for(pool, change->ids[0]);
    return 0;
}

static int WAITS replace_with_any_spare(struct change *change, const struct member *old)
{
    struct command *command = change->command;
    const char *pool = command->kept->record.name;
    int err = change_visit(change, replace_on_worker);
    if (err != -ENOENT)
        return err;
    err = spares_take(command->kept, NULL, old->id, &command->error);
    if (err != NO_SUCH_SPARE)
        return err;
    if ((err = change_visit(change, find_spare_bytes)))
        return err;
    return error_set(&command->error, -ENOENT,
                     "There is no spare of %s or more to replace %s. Nothing was changed. Name a "
                     "new drive: lunctl drive replace %s %u NEW",
                     units_size(change->intake.min_bytes).text, old->path, pool, old->id);
}

static int is_released(struct pool *pool, struct change *change)
{
    const struct drive *drive = pool_drive(pool, change->ids[0]);
    return drive && !drive->device;
}

static int WAITS replace_with_drive(struct change *change, const struct member *old,
                                    const json_t *name)
{
    struct command *command = change->command;
    const char *path = json_string_value(name), *pool = command->kept->record.name;
    if (*path != '/' && !device_name_is_uri(path))
        return error_set(&command->error, -ENOENT,
                         "There is no drive or spare \"%s\". Nothing was changed. `lunctl spare "
                         "list` shows the spares.",
                         name_printable(path).text);
    int err = drive_name_check(name, &command->error);
    if (err)
        return err;

    /* By path too, since an NBD drive has no lock and its labels may be damaged. */
    const struct member *member = member_at(command->kept, path);
    if (member && member->id == old->id)
        return error_set(&command->error, -EBUSY,
                         "%s cannot replace itself while it is online. Nothing was changed. To "
                         "erase and rebuild it, first run: lunctl drive fail %s %u",
                         path, pool, old->id);
    if (member)
        return error_set(&command->error, -EBUSY,
                         "%s belongs to pool %s, as drive %u, and is in use. Nothing was changed.",
                         path, pool, member->id);

    change->intake.domains[0] = argument_domain(command->arguments, 0);
    change->intake.names[change->intake.count++] = path;
    /* One that the pool still holds could come back while it is being erased. */
    if (change_visit(change, is_released))
        change->intake.replaced = old;
    return change_add_drives(change, replace_on_worker);
}

static int WAITS replace_with_named(struct change *change, const struct member *old,
                                    const json_t *name)
{
    struct command *command = change->command;
    struct member spare;
    if (member_search(command->kept, DRIVE_SPARE, json_string_value(name), &spare) == 1 &&
        spare.online) {
        change->ids[change->id_count++] = spare.id;
        return change_visit(change, replace_with_own_spare);
    }
    int err = spares_take(command->kept, json_string_value(name), old->id, &command->error);
    return err == NO_SUCH_SPARE ? replace_with_drive(change, old, name) : err;
}

static bool WAITS names_a_spare(struct command *command, const char *name)
{
    return !name || member_search(command->kept, DRIVE_SPARE, name, &(struct member){}) ||
           spare_named(command->controller, name);
}

static int WAITS replace(struct change *change)
{
    struct command *command = change->command;
    const char *pool = command->kept->record.name;
    const json_t *new = json_object_get(command->arguments, "new");
    struct member old;
    int err = add_named(change, argument_text(command->arguments, "old"), &old);
    if (err)
        return err;
    if (old.role == DRIVE_CACHE)
        return error_set(&command->error, -EINVAL,
                         "%s is a cache drive. Nothing was changed. Use: lunctl cache replace %s "
                         "%u %s",
                         old.path, pool, old.id, json_string_value(new) ?: "NEW");
    if (old.role == DRIVE_SPARE)
        return error_set(&command->error, -EINVAL,
                         "%s is a spare, and holds no data. Nothing was changed. Use `lunctl drive "
                         "remove %s %u`, and then: lunctl spare add --pool %s %s",
                         old.path, pool, old.id, pool, json_string_value(new) ?: "NEW");
    if (argument_text(command->arguments, "domain") &&
        names_a_spare(command, json_string_value(new)))
        return error_set(&command->error, -EINVAL,
                         "A spare keeps the domain that it has. Nothing was changed. Leave out "
                         "--domain, and change it afterwards with: lunctl drive set %s DRIVE "
                         "--domain NAME",
                         pool);
    return new ? replace_with_named(change, &old, new) : replace_with_any_spare(change, &old);
}

int WAITS command_drive_replace(struct command *command)
{
    return change_make(command, replace);
}

static int WAITS remove_on_worker(struct pool *pool, struct change *change)
{
    return pool_remove_drives(pool, change->ids, change->id_count, &change->command->error);
}

static int WAITS remove_spares_on_worker(struct pool *pool, struct change *change)
{
    int err = 0;
    for (unsigned i = 0; !err && i < change->id_count; i++)
        err = pool_remove_spare(pool, change->ids[i], &change->command->error);
    return err;
}

static int WAITS remove_drives(struct change *change)
{
    struct command *command = change->command;
    const char *pool = command->kept->record.name;
    const json_t *names = json_object_get(command->arguments, "members");
    unsigned spare_count = 0;
    for (size_t i = 0; i < json_array_size(names); i++) {
        struct member member;
        int err = add_named(change, json_string_value(json_array_get(names, i)), &member);
        if (err)
            return err;
        if (member.role == DRIVE_CACHE)
            return error_set(&command->error, -EINVAL,
                             "%s is a cache drive. Nothing was changed. Use: lunctl cache remove "
                             "%s %u",
                             member.path, pool, member.id);
        spare_count += member.role == DRIVE_SPARE;
    }
    if (spare_count && spare_count < change->id_count)
        return error_set(&command->error, -EINVAL,
                         "Some of these drives are spares, and some hold data. Nothing was "
                         "changed. Remove each kind with a command of its own.");
    return change_visit(change, spare_count ? remove_spares_on_worker : remove_on_worker);
}

int WAITS command_drive_remove(struct command *command)
{
    return change_make(command, remove_drives);
}
