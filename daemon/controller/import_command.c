/* `pool import`: lists the pools that a scan finds, or opens one of them. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/custody.h"
#include "controller/import_trial.h"
#include "controller/losses.h"
#include "controller/opening.h"
#include "controller/report.h"
#include "controller/unlocking.h"
#include "controller/watch/spares.h"
#include "pool/ownership.h"

/* With --skip-absent, the drives are only where to look. */
static bool chooses_drives(const struct command *command)
{
    return json_object_get(command->arguments, "drives") &&
           !argument_flag(command->arguments, "skip_absent");
}

/* A member that has lost its roots knows only its pool's id. */
static bool knows_its_pool(const struct pool_identity *identity)
{
    return identity->name[0];
}

/* A cache drive has no say: it may have left its pool long ago, without being told. */
static bool is_candidate(const struct roster *roster, const struct pool_identity *identity)
{
    return identity->role == DRIVE_DATA && knows_its_pool(identity) && !identity->abandoned &&
           !roster_by_id(roster, identity->id);
}

static void add_to_candidates(json_t *by_id, const struct pool_identity *identity)
{
    struct pool_id_text id = pool_id_text(identity->id);
    if (!json_object_get(by_id, id.text))
        json_object_set_new(
            by_id, id.text,
            json_pack("{so ss ss si so s[]}", "name", text_to_json(identity->name), "id", id.text,
                      "level", level_name(identity->level), "drive_count", identity->drive_count,
                      "owner", *identity->owner ? text_to_json(identity->owner) : json_null(),
                      "drives"));
}

static int WAITS list_candidates(struct command *command)
{
    AUTO_SIGHTINGS struct sightings found = {};
    scan_all(command->controller, &found);
    if (found.trouble)
        log_warning("%s", found.trouble_error.text);

    json_auto_t *by_id = json_object();
    for (unsigned i = 0; i < found.count; i++)
        if (is_candidate(&command->controller->roster, &found.items[i].identity))
            add_to_candidates(by_id, &found.items[i].identity);
    for (unsigned i = 0; i < found.count; i++) {
        json_t *candidate = json_object_get(by_id, pool_id_text(found.items[i].identity.id).text);
        if (candidate)
            json_array_append_new(json_object_get(candidate, "drives"),
                                  text_to_json(found.items[i].path));
    }

    command->result = json_array();
    for (void *at = json_object_iter(by_id); at; at = json_object_iter_next(by_id, at))
        json_array_append(command->result, json_object_iter_value(at));
    return 0;
}

static bool answers_to(const struct pool_identity *identity, const char *name)
{
    return strcmp(identity->name, name) == 0 ||
           strcasecmp(pool_id_text(identity->id).text, name) == 0;
}

static int refuse_unfound(struct command *command, const struct sightings *found, const char *name)
{
    struct nearest nearest = { .typed = name };
    for (unsigned i = 0; i < found->count; i++)
        if (is_candidate(&command->controller->roster, &found->items[i].identity))
            nearest_offer(&nearest, found->items[i].identity.name);

    error_set(&command->error, -ENOENT, "No pool named %s was found to import.", name);
    if (found->trouble)
        error_append(&command->error, " %s", found->trouble_error.text);
    if (nearest_is_close(&nearest))
        nearest_suggest(&nearest, &command->error);
    else
        error_append(&command->error, " Name its drives, as in `lunctl pool import /dev/sdb "
                                      "/dev/sdc`, or add them to scan in lund.conf.");
    return -ENOENT;
}

/* Leaves the members of the one pool that has this name or id, and gives a member that says so. */
static int WAITS find_by_scan(struct command *command, const char *name, struct sightings *found,
                              struct pool_identity *chosen)
{
    const char *names[POOL_MAX_DRIVES];
    if (json_object_get(command->arguments, "drives"))
        scan_listed(command->controller, names, command_drives(command, names), found);
    else
        scan_all(command->controller, found);
    bool any = false;
    for (unsigned i = 0; i < found->count; i++) {
        const struct pool_identity *identity = &found->items[i].identity;
        if (!is_candidate(&command->controller->roster, identity) || !answers_to(identity, name))
            continue;
        if (any && !pool_id_equal(identity->id, chosen->id))
            return error_set(&command->error, -ENOTUNIQ,
                             "More than one pool is named %s. Import one by its id, as in `lunctl "
                             "pool import %s`; `lunctl pool import` lists them.",
                             name, pool_id_text(chosen->id).text);
        *chosen = *identity;
        any = true;
    }
    if (!any)
        return refuse_unfound(command, found, name);

    sightings_narrow(found, chosen->id);
    bool awaits_silent =
        found->trouble == -ETIMEDOUT && !argument_flag(command->arguments, "skip_absent");
    if ((scan_leaves_doubt(found->trouble) || awaits_silent) && found->count < chosen->drive_count)
        return error_set(&command->error, found->trouble,
                         "%s It may be a member of %s, so nothing was imported. To do without it, "
                         "name the drives to use.",
                         found->trouble_error.text, name);
    return 0;
}

/* The same for drives that the user named, which must all be of one pool. `name` may be NULL. */
static int WAITS find_by_drives(struct command *command, const char *name, struct sightings *found,
                                struct pool_identity *chosen)
{
    const char *names[POOL_MAX_DRIVES];
    unsigned count = command_drives(command, names);
    int err = scan_named(command->controller, names, count, found, &command->error);
    if (err) {
        error_append(&command->error, " Nothing was imported.");
        if (count > 1 && (err == -ENOENT || err == -ETIMEDOUT))
            error_append(&command->error,
                         " To do without that drive, name the pool too, and add --skip-absent.");
        return err;
    }

    for (unsigned i = 0; i < count; i++)
        if (spares_own_label(&found->items[i].identity))
            return error_set(&command->error, -EINVAL,
                             "%s is a global spare, and holds no pool. Nothing was imported.",
                             names[i]);

    *chosen = found->items[0].identity;
    for (unsigned i = 1; i < count; i++) {
        const struct pool_identity *identity = &found->items[i].identity;
        if (!pool_id_equal(identity->id, chosen->id))
            return error_set(&command->error, -EINVAL,
                             "%s and %s belong to different pools, %s and %s. Nothing was "
                             "imported. Name the drives of one.",
                             names[0], names[i], chosen->name, identity->name);
        if (knows_its_pool(identity) &&
            (!knows_its_pool(chosen) || (name && answers_to(identity, name))))
            *chosen = *identity;
    }
    if (!knows_its_pool(chosen))
        return error_set(&command->error, -EBADMSG,
                         "These drives have labels, but none has a sound root. Nothing was "
                         "imported. Name other members of the pool too.");
    if (name && !answers_to(chosen, name))
        return error_set(&command->error, -EINVAL,
                         "These drives belong to pool %s, not %s. Nothing was imported. To rename "
                         "it, use --as %s.",
                         chosen->name, name, name);
    return 0;
}

static int warn_of_last_writes(struct service *service, void *unused)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    if (report.may_lack_last_writes)
        log_warning("Pool %s was not closed cleanly, and lacks too many drives to follow its log. "
                    "Its volumes may read as they were before their last writes.",
                    report.name);
    return 0;
}

/* Naming drives is how a user chooses between two halves, and the choice outlasts a restart. */
static void set_aside_unnamed(struct kept_pool *kept)
{
    for (unsigned i = 0; i < kept->record.member_count; i++)
        kept->record.members[i].set_aside = !kept->record.members[i].online;
}

static int WAITS open_pool(struct command *command, const struct sightings *members)
{
    struct kept_pool *kept = command->kept;
    struct accepted_losses accepted = { argument_flag(command->arguments, "accept_damaged_log"),
                                        argument_flag(command->arguments, "discard_cache"),
                                        argument_flag(command->arguments, "takeover") };
    AUTO_WIPE struct passphrase passphrase;
    kept->passphrase = unlocking_argument(command->arguments, "key", &passphrase);
    int err = opening_open(kept, members, accepted, &command->error);
    kept->passphrase = NULL;
    if (err)
        return err;
    kept->record.ignores_owner |= kept->record.read_only && accepted.other_host;
    kept->record.once = argument_flag(command->arguments, "once");
    if (chooses_drives(command))
        set_aside_unnamed(kept);
    opening_save(kept);
    service_visit(&kept->service, warn_of_last_writes, NULL);
    return 0;
}

/* Whoever waits for the pool expects to write. */
static int WAITS check_no_writers(struct command *command, struct pool_id id, const char *name)
{
    AUTO_FREE struct attach_report *attached = NULL;
    size_t count = attach_list(command->controller->paths.run_dir, &attached);
    for (size_t i = 0; i < count; i++)
        if (pool_id_equal(attached[i].pool, id))
            return error_set(&command->error, -EBUSY,
                             "%s waits to write to %s. Nothing was changed. Run `lunctl detach %s` "
                             "first.",
                             attached[i].path, attached[i].volume, attached[i].volume);
    if (command->kept && command->kept->suspended)
        return error_set(&command->error, -EBUSY,
                         "Pool %s is suspended, and may hold writes that wait for its drives. "
                         "Nothing was changed. To give those up, first run: lunctl pool export %s "
                         "--force",
                         name, name);
    return 0;
}

/* A pool that is read-only stays so until it is exported. */
static int WAITS open_known(struct command *command, const struct sightings *members)
{
    struct pool_record *record = &command->kept->record;
    if (record->read_only || !argument_flag(command->arguments, "read_only"))
        return open_pool(command, members);

    int err = check_no_writers(command, record->id, record->name);
    if (err)
        return err;
    record->read_only = true;
    err = roster_save(command->kept, &command->error) ?: open_pool(command, members);
    if (err) {
        record->read_only = false;
        opening_save(command->kept);
    }
    return err;
}

static int refuse_open(struct command *command)
{
    const struct pool_record *record = &command->kept->record;
    if (record->read_only != argument_flag(command->arguments, "read_only"))
        return error_set(&command->error, -EALREADY,
                         "Pool %s is already imported, %s. To change that, first run `lunctl pool "
                         "export %s`.",
                         record->name, record->read_only ? "read-only" : "for writing",
                         record->name);
    if (argument_text(command->arguments, "key"))
        return error_set(&command->error, -EALREADY,
                         "Pool %s is already imported. If it is locked, run: lunctl pool unlock %s "
                         "--key-file FILE",
                         record->name, record->name);
    return error_set(&command->error, -EALREADY,
                     "Pool %s is already imported. Another pool of that name can be imported with "
                     "--as NEW.",
                     record->name);
}

static int WAITS confirm_ownership(struct service *service, void *unused)
{
    ownership_confirm(service->pool);
    return 0;
}

/* For a pool that is kept here but is not open, or has stopped, import is another try, with the
 * user's help. */
static int WAITS open_again(struct command *command, const struct sightings *members)
{
    struct kept_pool *kept = command->kept;
    if (argument_flag(command->arguments, "dry_run"))
        return error_set(&command->error, -EALREADY,
                         "This host has pool %s already. See: lunctl pool show %s",
                         kept->record.name, kept->record.name);
    int err = command_lock(command);
    if (err)
        return err;

    bool renames = argument_text(command->arguments, "as");
    if (kept->open && !renames) {
        service_visit(&kept->service, confirm_ownership, NULL);
        if (opening_note(kept))
            opening_close_stopped(kept);
    }
    if (kept->open)
        err = refuse_open(command);
    else if (renames)
        err =
            error_set(&command->error, -EALREADY,
                      "Pool %s is already known. To rename it, run `lunctl pool export %s` first.",
                      kept->record.name, kept->record.name);
    else if (!(err = open_known(command, members)))
        command->result = report_pool(kept, REPORT_QUICK);
    mutex_unlock(&kept->changes);
    roster_wake(kept);
    return err;
}

static int WAITS open_new(struct command *command, const struct sightings *members,
                          const struct pool_identity *identity)
{
    const char *new_name = argument_text(command->arguments, "as");
    bool read_only = argument_flag(command->arguments, "read_only");
    int err = name_check("pool", identity->name, &command->error);
    if (!err && read_only)
        err = check_no_writers(command, identity->id, identity->name);
    if (!err)
        err = command_add_pool(command, identity->id, new_name ?: identity->name);
    if (err == -EEXIST)
        error_append(&command->error, read_only
                                          ? " Export that one first."
                                          : " Import this one under another name, with --as NEW.");
    if (err)
        return err;

    struct kept_pool *kept = command->kept;
    kept->record.level = identity->level;
    kept->record.read_only = read_only;
    kept->record.once = argument_flag(command->arguments, "once");
    for (unsigned i = 0; i < MIN(members->count, POOL_MAX_DRIVES); i++) {
        const struct sighting *member = &members->items[i];
        record_add_member(&kept->record, member->identity.drive_id, member->identity.role,
                          member->path);
    }
    err = command_record_pool(command, new_name ? UNFINISHED_IMPORT_AS : UNFINISHED_IMPORT);
    if (!err)
        err = open_pool(command, members);
    if (!err)
        log_info("Imported pool %s.", kept->record.name);
    command_finish_pool(command);
    return err;
}

static bool hold_known(struct command *command, const char *name)
{
    struct error ignored;
    return !roster_hold(&command->controller->roster, name, &command->kept, &ignored);
}

static int WAITS import(struct command *command)
{
    const char *name = argument_text(command->arguments, "pool");
    bool has_drives = chooses_drives(command);
    bool renames = argument_text(command->arguments, "as");
    bool read_only = argument_flag(command->arguments, "read_only");
    if (renames && read_only)
        return error_set(&command->error, -EINVAL,
                         "--as writes the new name to the drives, so it does not go with "
                         "--read-only. Nothing was imported.");
    if (!name && !has_drives) {
        if (argument_flag(command->arguments, "skip_absent"))
            return error_set(&command->error, -EINVAL, "With --skip-absent, name the pool too.");
        if (renames || read_only || argument_flag(command->arguments, "dry_run") ||
            argument_flag(command->arguments, "accept_damaged_log") ||
            argument_flag(command->arguments, "discard_cache") ||
            argument_flag(command->arguments, "takeover") ||
            argument_flag(command->arguments, "once") || argument_text(command->arguments, "key"))
            return error_set(&command->error, -EINVAL,
                             "Name the pool to import, or its drives. `lunctl pool import` alone "
                             "lists the pools.");
        return list_candidates(command);
    }
    if (!has_drives && !renames && hold_known(command, name))
        return open_again(command, NULL);

    AUTO_SIGHTINGS struct sightings members = {};
    struct pool_identity identity = {};
    int err = has_drives ? find_by_drives(command, name, &members, &identity)
                         : find_by_scan(command, name, &members, &identity);
    if (err)
        return err;
    if (hold_known(command, pool_id_text(identity.id).text))
        return open_again(command, &members);
    if (argument_flag(command->arguments, "dry_run"))
        return import_trial(command, &members);
    return open_new(command, &members, &identity);
}

static int WAITS add_losses(struct command *command)
{
    json_object_set_new(command->result, "lost", losses_of_pool(command->kept->service.pool));
    return 0;
}

int WAITS command_pool_import(struct command *command)
{
    custody_await_all(&command->controller->roster);
    roster_refresh(&command->controller->roster);
    int err = import(command);
    if (!err && json_is_string(json_object_get(command->result, "cache_discarded_to")))
        err = command_visit(command, add_losses);
    /* If the pool has moved on since, it was imported all the same. */
    return command->result && err == POOL_ELSEWHERE ? 0 : err;
}
