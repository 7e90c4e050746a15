/* The commands that make and end pools and their caches. Import has a file of its own. */
#include <stdlib.h>
#include <string.h>

#include "common/units.h"
#include "controller/command.h"
#include "controller/intake.h"
#include "controller/keeper.h"
#include "controller/report.h"

int WAITS command_add_pool(struct command *command, struct pool_id id, const char *name)
{
    int err = roster_add(command->controller, id, name, &command->kept, &command->error);
    if (err)
        return err;
    latch_raise(&command->kept->holds);
    mutex_lock(&command->kept->changes);
    keeper_start(command->kept);
    return 0;
}

int WAITS command_record_pool(struct command *command, enum unfinished unfinished)
{
    command->kept->record.unfinished = unfinished;
    command->kept->recorded = true;
    int err = roster_save(command->controller, &command->error);
    if (err)
        error_append(&command->error, " Nothing was written to the drives.");
    return err;
}

void WAITS command_finish_pool(struct command *command)
{
    struct kept_pool *kept = command->kept;
    kept->listed = kept->open;
    if (kept->open)
        command->result = report_pool(kept, false);
    else
        keeper_forget(kept);
    mutex_unlock(&kept->changes);
}

static int WAITS take_named(struct command *command, uint64_t min_bytes, struct intake *intake)
{
    *intake = (struct intake){ .min_bytes = min_bytes,
                               .force = argument_flag(command->arguments, "force") };
    intake->count = command_drives(command, intake->names);
    return intake_take(command->kept, intake, &command->error);
}

static int plan_pool(struct command *command, const struct intake *intake, struct pool_shape *shape,
                     struct pool_plan *plan)
{
    const json_t *arguments = command->arguments;
    *shape = (struct pool_shape){ .strip_bytes = argument_number(arguments, "strip", 0),
                                  .width = argument_number(arguments, "width", 0),
                                  .spans = argument_number(arguments, "spans", 0) };
    uint64_t sizes[POOL_MAX_DRIVES];
    for (unsigned i = 0; i < intake->count; i++)
        sizes[i] = intake->devices[i]->size_bytes;

    int err = level_parse(argument_text(arguments, "level"), &shape->level, &command->error);
    if (!err)
        err = pool_plan(shape, sizes, intake->count, plan, &command->error);
    if (err)
        error_append(&command->error, " Nothing was written.");
    return err;
}

static json_t *dry_run_json(const struct kept_pool *kept, const struct intake *intake)
{
    json_t *drives = json_array();
    for (unsigned i = 0; i < intake->count; i++)
        json_array_append_new(drives, json_pack("{ss sI}", "path", intake->names[i], "size_bytes",
                                                (json_int_t)intake->devices[i]->size_bytes));
    return json_pack("{sb ss so}", "dry_run", true, "name", kept->record.name, "drives", drives);
}

static int WAITS create_pool(struct command *command)
{
    struct kept_pool *kept = command->kept;
    int err = service_start(&kept->service, kept->record.name, &command->error);
    if (err)
        return err;
    struct intake intake;
    if ((err = take_named(command, DRIVE_MIN_BYTES, &intake))) {
        service_stop(&kept->service);
        return err;
    }

    struct pool_shape shape;
    struct pool_plan plan;
    err = plan_pool(command, &intake, &shape, &plan);
    if (!err && argument_flag(command->arguments, "dry_run")) {
        command->result = dry_run_json(kept, &intake);
        json_object_update_new(command->result, report_plan(&plan));
    } else if (!err) {
        kept->record.level = shape.level;
        for (unsigned i = 0; i < intake.count; i++)
            record_add_member(&kept->record, i, DRIVE_DATA, intake.names[i]);
        if (!(err = command_record_pool(command, UNFINISHED_CREATE)))
            return keeper_create(kept, &shape, intake.devices, &command->error);
    }

    intake_release(kept, &intake);
    service_stop(&kept->service);
    return err;
}

int WAITS command_pool_create(struct command *command)
{
    struct pool_id id = { { loop_random(), loop_random() } };
    int err = command_add_pool(command, id, argument_text(command->arguments, "pool"));
    if (err)
        return err;

    err = create_pool(command);
    if (command->kept->open)
        log_info("Created pool %s, of level %s.", command->kept->record.name,
                 level_name(command->kept->record.level));
    command_finish_pool(command);
    return err;
}

/* A paused device is no user of a LUN, but has mounts all the same. */
static int WAITS check_no_devices(struct command *command)
{
    struct attach_report *attached;
    size_t count = attach_list(command->controller->paths.run_dir, &attached);
    int err = 0;
    for (size_t i = 0; !err && i < count; i++)
        if (pool_id_equal(attached[i].pool, command->kept->record.id))
            err =
                error_set(&command->error, -EBUSY,
                          "%s is in use as %s. Nothing was changed. Run `lunctl detach %s` first.",
                          attached[i].volume, attached[i].path, attached[i].volume);
    free(attached);
    return err;
}

static int succeed_with_name(struct command *command, const char *deed)
{
    log_info("%s pool %s.", deed, command->kept->record.name);
    command->result = json_pack("{ss}", "name", command->kept->record.name);
    return 0;
}

int WAITS command_pool_export(struct command *command)
{
    struct kept_pool *kept = command->kept;
    int err = check_no_devices(command);
    if (!err && kept->open) {
        keeper_note(kept);
        err = keeper_close(kept, SERVICE_EXPORT, &command->error);
    }
    if (err)
        return err;

    /* Until this save a kill leaves the pool imported, and the next start reopens it. */
    roster_remember_drives(&command->controller->roster, &kept->record);
    kept->recorded = false;
    if ((err = roster_save(command->controller, &command->error))) {
        kept->recorded = true;
        keeper_wake(kept);
        return error_set(&command->error, err, "%s Pool %s stays imported.", command->error.text,
                         kept->record.name);
    }
    roster_remove(kept);
    return succeed_with_name(command, "Exported");
}

int WAITS command_pool_destroy(struct command *command)
{
    struct kept_pool *kept = command->kept;
    if (!kept->open)
        return error_set(&command->error, SERVICE_CLOSED,
                         "Pool %s is not open, so it cannot be destroyed. Nothing was changed. "
                         "`lunctl pool export %s` forgets it, and `lunctl pool create --force` can "
                         "then reuse its drives.",
                         kept->record.name, kept->record.name);

    int err = check_no_devices(command);
    if (!err)
        err = command_record_pool(command, UNFINISHED_DESTROY);
    if (!err)
        err = keeper_close(kept, SERVICE_DESTROY, &command->error);
    if (err) {
        /* The keeper finds out whether the pool is still there, and mends the record. */
        if (kept->open)
            keeper_note(kept);
        keeper_wake(kept);
        return err;
    }
    keeper_forget(kept);
    return succeed_with_name(command, "Destroyed");
}

struct cache_addition {
    struct command *command;
    struct intake intake;
};

static int WAITS add_cache(struct service *service, void *argument)
{
    struct cache_addition *addition = argument;
    int err = pool_add_cache(service->pool, addition->intake.devices, addition->intake.count,
                             &addition->command->error);
    if (err)
        return err;

    struct pool_report report;
    pool_describe(service->pool, &report);
    log_info("Pool %s has %s of cache, of which its memory can index %s.", report.name,
             units_size(report.cache.size_bytes).text, units_size(report.cache.usable_bytes).text);
    addition->command->result = report_cache(service);
    return 0;
}

static int WAITS try_cache(struct command *command)
{
    struct intake intake;
    int err = take_named(command, CACHE_DRIVE_MIN_BYTES, &intake);
    if (err)
        return err;
    command->result = dry_run_json(command->kept, &intake);
    intake_release(command->kept, &intake);
    return 0;
}

/* `lunctl apply` checks the cache drives of a pool before it creates that pool. */
static int WAITS try_cache_of_new_pool(struct command *command, const char *name)
{
    int err = command_add_pool(command, (struct pool_id){ { loop_random(), loop_random() } }, name);
    if (err)
        return err;
    err = service_start(&command->kept->service, command->kept->record.name, &command->error);
    if (!err) {
        err = try_cache(command);
        service_stop(&command->kept->service);
    }
    command_finish_pool(command);
    return err;
}

static int WAITS give_cache(struct command *command)
{
    struct kept_pool *kept = command->kept;
    if (!kept->open)
        return roster_explain_closed(kept, &command->error);
    if (argument_flag(command->arguments, "dry_run"))
        return try_cache(command);

    struct cache_addition addition = { command };
    int err = take_named(command, CACHE_DRIVE_MIN_BYTES, &addition.intake);
    if (err)
        return err;
    err = service_visit(&kept->service, add_cache, &addition);
    keeper_note(kept);
    return err;
}

int WAITS command_cache_add(struct command *command)
{
    const char *name = argument_text(command->arguments, "pool");
    int err = roster_hold(&command->controller->roster, name, &command->kept, &command->error);
    if (err && argument_flag(command->arguments, "dry_run"))
        return try_cache_of_new_pool(command, name);
    if (err || (err = command_lock(command)))
        return err;
    err = give_cache(command);
    mutex_unlock(&command->kept->changes);
    return err;
}

static int WAITS remove_cache(struct command *command)
{
    return pool_remove_cache(command->kept->service.pool, &command->error);
}

int WAITS command_cache_remove(struct command *command)
{
    int err = command_visit(command, remove_cache);
    if (err)
        return err;
    keeper_note(command->kept);
    return succeed_with_name(command, "Removed the cache of");
}
