/* The commands that make and end pools. Import has a file of its own. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/custody.h"
#include "controller/keeper.h"
#include "controller/opening.h"
#include "controller/remains.h"
#include "controller/report.h"
#include "controller/suspension.h"
#include "controller/unlocking.h"
#include "controller/upkeep/domain_report.h"
#include "runtime/event.h"

int WAITS command_add_pool(struct command *command, struct pool_id id, const char *name)
{
    /* A takeover may be about to free the name. */
    custody_await_all(&command->controller->roster);
    if (!command->placed && custody_favours_peer(command->controller))
        return POOL_ELSEWHERE;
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
    int err = roster_save(command->kept, &command->error);
    if (err)
        error_append(&command->error, " Nothing was written to the drives.");
    return err;
}

void WAITS command_finish_pool(struct command *command)
{
    struct kept_pool *kept = command->kept;
    kept->listed = kept->open;
    roster_publish(kept);
    if (kept->open)
        command->result = report_pool(kept, REPORT_QUICK);
    else
        opening_forget(kept);
    mutex_unlock(&kept->changes);
    if (kept->open)
        custody_await_standby(kept);
}

void command_list_drives(const struct command *command, struct intake *intake)
{
    intake->count = command_drives(command, intake->names);
    for (unsigned i = 0; i < intake->count; i++)
        intake->domains[i] = argument_domain(command->arguments, i);
}

int WAITS command_take_drives(struct command *command, uint64_t min_bytes, struct intake *intake)
{
    *intake = (struct intake){ .min_bytes = min_bytes,
                               .force = argument_flag(command->arguments, "force") };
    command_list_drives(command, intake);
    return intake_take(command->kept, intake, &command->error);
}

static int plan_pool(struct command *command, const struct intake *intake, struct pool_shape *shape,
                     struct pool_plan *plan, struct exposure *exposure)
{
    const json_t *arguments = command->arguments;
    *shape = (struct pool_shape){ .strip_bytes = argument_number(arguments, "strip", 0),
                                  .width = argument_number(arguments, "width", 0),
                                  .spans = argument_number(arguments, "spans", 0) };
    int err = level_parse(argument_text(arguments, "level"), &shape->level, &command->error);
    if (!err)
        err = pool_foresee(shape, intake->devices, intake->count, plan, exposure, &command->error);
    if (err)
        error_append(&command->error, " Nothing was written.");
    return err;
}

static int WAITS create_pool(struct command *command)
{
    struct kept_pool *kept = command->kept;
    int err = service_start(&kept->service, kept->record.name, &command->error);
    if (err)
        return err;
    struct intake intake;
    if ((err = command_take_drives(command, DRIVE_MIN_BYTES, &intake))) {
        service_stop(&kept->service);
        return err;
    }

    struct pool_shape shape;
    struct pool_plan plan;
    AUTO_FREE struct exposure *exposure = NEW(struct exposure);
    err = plan_pool(command, &intake, &shape, &plan, exposure);
    if (!err && argument_flag(command->arguments, "dry_run")) {
        command->result = intake_describe(kept, &intake);
        json_object_update_new(command->result, report_plan(&plan));
        report_exposure(command->result, exposure);
    } else if (!err) {
        kept->record.level = shape.level;
        for (unsigned i = 0; i < intake.count; i++)
            record_add_member(&kept->record, i, DRIVE_DATA, intake.names[i]);
        if (!(err = command_record_pool(command, UNFINISHED_CREATE)))
            return opening_create(kept, &shape, intake.devices, &command->error);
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

    AUTO_WIPE struct passphrase passphrase;
    command->kept->passphrase = unlocking_argument(command->arguments, "key", &passphrase);
    err = create_pool(command);
    command->kept->passphrase = NULL;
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

static int succeed_in_parting(struct command *command, const char *deed)
{
    if (attach_end_persistence(command->controller->paths.state_dir, command->kept->record.name,
                               &command->error) < 0)
        log_warning("%s", command->error.text);
    event_note(EVENT_POOL_CLOSED, command->kept->record.name, command->controller->name,
               "%s pool %s.", deed, command->kept->record.name);
    command->result = json_pack("{ss}", "name", command->kept->record.name);
    return 0;
}

static int WAITS export_pool(struct command *command)
{
    struct kept_pool *kept = command->kept;
    int err = check_no_devices(command);
    if (!err && kept->open) {
        opening_note(kept);
        bool disconnects = argument_flag(command->arguments, "disconnect");
        err = opening_close(kept, disconnects ? SERVICE_RELEASE : SERVICE_EXPORT, &command->error);
        if (err == -EBUSY)
            error_append(&command->error, " Or add --disconnect.");
    }
    if (err)
        return err;

    /* Until this save a kill leaves the pool imported, and the next start reopens it. */
    roster_remember_drives(&command->controller->roster, &kept->record);
    kept->recorded = false;
    if ((err = roster_save(kept, &command->error))) {
        kept->recorded = true;
        roster_publish(kept);
        roster_wake(kept);
        return error_set(&command->error, err, "%s Pool %s stays imported.", command->error.text,
                         kept->record.name);
    }
    opening_forget(kept);
    return succeed_in_parting(command, "Exported");
}

int WAITS command_pool_export(struct command *command)
{
    int err = suspension_lock_for_export(command);
    if (err)
        return err;
    err = export_pool(command);
    mutex_unlock(&command->kept->changes);
    return err;
}

static int is_encrypted(struct service *service, void *unused)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    return report.encrypted;
}

static int WAITS destroy_pool(struct command *command, enum unfinished ending)
{
    struct kept_pool *kept = command->kept;
    if (!kept->open)
        return error_set(&command->error, SERVICE_CLOSED,
                         "Pool %s is not open, so it cannot be destroyed. Nothing was changed. "
                         "`lunctl pool export %s` forgets it, and `lunctl pool create --force` can "
                         "then reuse its drives.",
                         kept->record.name, kept->record.name);

    bool encrypted = service_visit(&kept->service, is_encrypted, NULL);
    if (ending == UNFINISHED_ERASE && !encrypted)
        return error_set(&command->error, -EINVAL,
                         "Pool %s is not encrypted, so its data cannot be erased at once. Nothing "
                         "was changed. `lunctl pool destroy %s` ends the pool, and leaves the data "
                         "readable on its drives.",
                         kept->record.name, kept->record.name);

    opening_note(kept);
    int err = check_no_devices(command);
    if (!err)
        err = command_record_pool(command, ending);
    if (!err)
        err = opening_close(kept, SERVICE_DESTROY, &command->error);
    if (err) {
        /* The keeper finds out whether the pool is still there, and mends the record. */
        if (kept->open)
            opening_note(kept);
        roster_wake(kept);
        return err;
    }
    json_t *left = encrypted ? remains_erase_keys(kept, kept->service.keys_left) : NULL;
    opening_forget(kept);
    succeed_in_parting(command, encrypted ? "Erased" : "Destroyed");
    if (left)
        json_object_set_new(command->result, "absent_drives", left);
    return 0;
}

int WAITS command_pool_destroy(struct command *command)
{
    return destroy_pool(command, UNFINISHED_DESTROY);
}

int WAITS command_pool_erase(struct command *command)
{
    return destroy_pool(command, UNFINISHED_ERASE);
}

static int check_heir(struct command *command, const char *name)
{
    const struct seat *peer = pair_peer(command->controller->pair);
    if (!peer)
        return error_set(&command->error, -ENOTCONN,
                         "There is no second controller to hand pool %s to. Nothing was changed. "
                         "Start another lund on the same directory.",
                         command->kept->record.name);
    if (name && strcmp(name, peer->name) != 0)
        return error_set(&command->error, -ENOENT,
                         "There is no controller named %s, only %s and %s. Nothing was changed.",
                         name_printable(name).text, command->controller->name, peer->name);
    return 0;
}

static int WAITS hand_over(struct command *command, const char *heir)
{
    int err = check_heir(command, heir);
    if (err)
        return err;
    if (custody_await_standby(command->kept) == COVER_NONE)
        return error_set(&command->error, -ESHUTDOWN,
                         "The other controller is stopping, or has gone. Nothing was changed.");
    return custody_hand_over(command->kept, &command->error);
}

int WAITS command_pool_handover(struct command *command)
{
    struct kept_pool *kept = command->kept;
    const char *heir = argument_text(command->arguments, "controller");
    int err = command_lock(command);
    if (err)
        return err;
    bool was_served = kept->open && !kept->failed && !kept->suspended;
    if (!heir || strcmp(heir, command->controller->name) != 0)
        err = hand_over(command, heir);
    mutex_unlock(&kept->changes);
    if (err)
        return err;

    custody_await_standby(kept);
    command->result = report_pool(kept, REPORT_QUICK);
    roster_refresh(&command->controller->roster);
    if (!was_served || roster_is_open(kept))
        return 0;
    return error_set(
        &command->error, -EIO,
        "Controller %s now has pool %s, but cannot open it. %s To move it back: lunctl "
        "pool handover %s %s",
        argument_text(command->result, "controller"), kept->record.name,
        argument_text(command->result, "reason"), kept->record.name, command->controller->name);
}
