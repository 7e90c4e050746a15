/* The commands on a pool's cache. A change is recorded under the pool's lock. Its answer then
 * waits, without the lock, until the cache has destaged what the change requires. */
#include <string.h>

#include "controller/cache_report.h"
#include "controller/command.h"
#include "controller/opening.h"
#include "controller/upkeep/change.h"
#include "controller/upkeep/member_names.h"

/* What a command carries to the pool's worker. */
struct errand {
    struct command *command;
    struct memory_share memory;
    struct cache_policy policy;
    bool has_cache;
    unsigned old_ids[POOL_MAX_DRIVES], old_count;
    struct intake intake;
};

static int WAITS visit(struct errand *errand, int (*visitor)(struct service *, void *))
{
    struct command *command = errand->command;
    errand->memory = memory_share_of(command->kept);
    int err = service_visit(&command->kept->service, visitor, errand);
    return err == SERVICE_CLOSED ? roster_explain_closed(command->kept, &command->error) : err;
}

static int describe(struct service *service, void *argument)
{
    struct errand *errand = argument;
    errand->command->result = report_cache(service->pool, errand->memory);
    return 0;
}

int WAITS command_cache_show(struct command *command)
{
    return visit(&(struct errand){ command }, describe);
}

static int describe_if_settled(struct service *service, void *argument)
{
    struct errand *errand = argument;
    struct pool_report report;
    pool_describe(service->pool, &report);
    if (report.stopped)
        return error_set(&errand->command->error, -EIO, "Pool %s has %s; see `lunctl status`.",
                         report.name, report.state == POOL_FAILED ? "failed" : "lost its drives");
    if (report.write_back.awaited)
        return explain_stalled_drain(&report, &errand->command->error);
    return pool_cache_is_settled(service->pool) ? describe(service, errand) : -EINPROGRESS;
}

int WAITS command_cache_settled(struct command *command)
{
    return visit(&(struct errand){ command }, describe_if_settled);
}

static int WAITS change_cache(struct command *command, int (*record)(struct errand *))
{
    struct kept_pool *kept = command->kept;
    struct errand errand = { command };
    int err = command_lock(command);
    if (err)
        return err;
    err = kept->open ? record(&errand) : roster_explain_closed(kept, &command->error);
    if (kept->open)
        opening_note(kept);
    mutex_unlock(&kept->changes);
    command->result = command->result ?: json_null();
    return err;
}

/* Changes the policy as the arguments say, for a cache that has `kept_count` drives besides those
 * that they name. */
static int decide_policy(struct errand *errand, unsigned kept_count)
{
    const json_t *arguments = errand->command->arguments;
    const char *mode = argument_text(arguments, "mode");
    struct cache_policy *policy = &errand->policy;
    if (mode)
        policy->write_back = !strcmp(mode, "write-back");
    if (json_object_get(arguments, "risk_data_loss"))
        policy->unmirrored = argument_flag(arguments, "risk_data_loss");

    size_t count = kept_count + json_array_size(json_object_get(arguments, "drives"));
    if (policy->write_back && count == 1 && !policy->unmirrored)
        return error_set(&errand->command->error, -EPERM,
                         "A single SSD cannot mirror a write-back cache: if it fails, writes that "
                         "were answered and flushed are lost. Nothing was changed. Give the cache "
                         "two SSDs, or add --risk-data-loss.");
    return 0;
}

static int decide_policy_of_pool(struct service *service, void *argument)
{
    struct errand *errand = argument;
    struct pool_report report;
    pool_describe(service->pool, &report);
    errand->policy = report.write_back.policy;
    errand->has_cache = report.has_cache;

    unsigned count = 0;
    const struct drive *absent = NULL;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++) {
        const struct drive *drive = pool_drive(service->pool, id);
        if (!drive || drive->role != DRIVE_CACHE || drive->leaving)
            continue;
        count++;
        absent = drive->state == DRIVE_ONLINE ? absent : drive;
    }
    if (absent && count > 1 && argument_flag(errand->command->arguments, "risk_data_loss"))
        return error_set(&errand->command->error, -EPERM,
                         "--risk-data-loss is for a cache of one SSD, and this one still counts on "
                         "%s. Nothing was changed. To go on without that, first run: lunctl cache "
                         "remove %s %u",
                         absent->path, report.name, absent->id);
    return decide_policy(errand, count);
}

static int WAITS add_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    return pool_add_cache(service->pool, errand->intake.devices, errand->intake.count,
                          errand->policy, &errand->command->error);
}

static int WAITS take_drives(struct errand *errand, int (*taker)(struct service *, void *))
{
    struct command *command = errand->command;
    int err = command_take_drives(command, CACHE_DRIVE_MIN_BYTES, &errand->intake);
    if (err)
        return err;
    change_remember_drives(command->kept, &errand->intake);
    err = visit(errand, taker);
    for (unsigned i = 0; !err && i < errand->intake.count; i++)
        log_info("Pool %s has a new cache drive, %s.", command->kept->record.name,
                 errand->intake.names[i]);
    return err;
}

static int WAITS add(struct errand *errand)
{
    int err = visit(errand, decide_policy_of_pool);
    if (err)
        return err;
    return argument_flag(errand->command->arguments, "dry_run")
               ? change_try_drives(errand->command, NULL, CACHE_DRIVE_MIN_BYTES)
               : take_drives(errand, add_on_worker);
}

int WAITS command_cache_add(struct command *command)
{
    const char *name = argument_text(command->arguments, "pool");
    int err = roster_hold(&command->controller->roster, name, &command->kept, &command->error);
    /* `lunctl apply` checks the cache of a pool before it creates that pool. */
    if (err && argument_flag(command->arguments, "dry_run"))
        return decide_policy(&(struct errand){ command }, 0)
                   ?: change_try_drives(command, name, CACHE_DRIVE_MIN_BYTES);
    return err ?: change_cache(command, add);
}

static int WAITS set_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    return pool_set_cache(service->pool, errand->policy, &errand->command->error);
}

static int WAITS set(struct errand *errand)
{
    struct command *command = errand->command;
    const char *name = command->kept->record.name;
    int err = visit(errand, decide_policy_of_pool);
    if (err)
        return err;
    /* Without a cache, the real change is only a refusal. */
    if (argument_flag(command->arguments, "dry_run") && errand->has_cache)
        command->result = json_pack("{sb ss}", "dry_run", true, "name", name);
    else if (!(err = visit(errand, set_on_worker)))
        log_info("The cache of pool %s is set to %s.", name,
                 argument_text(command->arguments, "mode"));
    return err;
}

int WAITS command_cache_set(struct command *command)
{
    return change_cache(command, set);
}

static int WAITS find_cache_drive(struct command *command, const char *name, unsigned *id)
{
    const struct pool_record *record = &command->kept->record;
    struct member member;
    unsigned matches = member_search(command->kept, DRIVE_CACHE, name, &member);
    if (matches == 1) {
        *id = member.id;
        return 0;
    }
    return error_set(&command->error, -ENOENT,
                     "Pool %s has %s cache drive \"%s\". Nothing was changed. `lunctl drive list "
                     "%s` shows the drives and their ids.",
                     record->name, matches ? "more than one" : "no", name_printable(name).text,
                     record->name);
}

static int WAITS replace_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    return pool_replace_cache(service->pool, errand->old_ids[0], errand->intake.devices,
                              errand->intake.count, &errand->command->error);
}

static int WAITS replace(struct errand *errand)
{
    struct command *command = errand->command;
    return find_cache_drive(command, argument_text(command->arguments, "old"), errand->old_ids)
               ?: take_drives(errand, replace_on_worker);
}

int WAITS command_cache_replace(struct command *command)
{
    return change_cache(command, replace);
}

static int WAITS remove_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    return pool_remove_cache(service->pool, errand->old_ids, errand->old_count,
                             &errand->command->error);
}

static int WAITS remove_drives(struct errand *errand)
{
    const json_t *names = json_object_get(errand->command->arguments, "members");
    errand->old_count = json_array_size(names);
    int err = 0;
    for (unsigned i = 0; !err && i < errand->old_count; i++)
        err = find_cache_drive(errand->command, json_string_value(json_array_get(names, i)),
                               &errand->old_ids[i]);
    return err ?: visit(errand, remove_on_worker);
}

int WAITS command_cache_remove(struct command *command)
{
    return change_cache(command, remove_drives);
}
