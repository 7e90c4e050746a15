/* The commands on snapshots and clones. A snapshot is shown and destroyed as a volume is. */
#include <stdio.h>
#include <string.h>

#include "controller/report.h"
#include "controller/volume_commands.h"
#include "controller/volume_report.h"
#include "pool/snapshots.h"

static int read_order(struct command *command, const char *text, struct snapshot_order *order)
{
    struct volume_name name;
    int err = name_parse_snapshot(text, &name, &command->error);
    if (err)
        return err;
    if (!command_is_about_pool(command, name.pool))
        return error_set(&command->error, -EXDEV,
                         "Only volumes of one pool can be taken at one instant, and %s is not in "
                         "pool %s. Nothing was changed. Give a command for each pool.",
                         text, command->volume.pool);

    snprintf(order->name, sizeof order->name, "%s", name_of_snapshot(text));
    *strchrnul(name.volume, '@') = '\0';
    command->volume = name;
    const struct volume_record *volume = command_find_record(command);
    if (!volume)
        return -ENOENT;
    order->volume = volume->number;
    return 0;
}

int WAITS command_snapshot_create(struct command *command)
{
    struct service *service = &command->kept->service;
    const json_t *names = json_object_get(command->arguments, "snapshots");
    struct snapshot_order orders[MAX_SNAPSHOTS_AT_ONCE] = {};
    unsigned count = json_array_size(names);
    int err = 0;
    for (unsigned i = 0; i < count && !err; i++)
        err = read_order(command, json_string_value(json_array_get(names, i)), &orders[i]);
    err = err ?: pool_take_snapshots(service->pool, orders, count, &command->error);
    if (err)
        return err;

    command->result = json_array();
    for (unsigned i = 0; i < count; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        log_info("Took snapshot %s.", name);
        json_array_append_new(command->result, report_volume(service, strchr(name, '/') + 1));
    }
    return 0;
}

static int WAITS list_on_worker(struct command *command)
{
    if (!command->passive)
        report_settle(&command->kept->service);
    const char *volume = *command->volume.volume ? command->volume.volume : NULL;
    if (volume && !command_find_record(command))
        return -ENOENT;
    command->result = report_snapshots(&command->kept->service, volume);
    return 0;
}

int WAITS command_snapshot_list(struct command *command)
{
    if (command->kept)
        return command_visit(command, list_on_worker);
    return command_list_part(command, "snapshots",
                             command->passive ? REPORT_QUICK_SNAPSHOTS : REPORT_SNAPSHOTS);
}

int WAITS command_snapshot_rollback(struct command *command)
{
    HELD_LUN struct lun *snapshot = command_hold_settled_lun(command);
    if (!snapshot)
        return -ENOENT;
    struct service *service = &command->kept->service;
    const struct volume_record *volume = lun_record(snapshot)->snapshot_of;
    HELD_LUN struct lun *lun = lun_hold(lun_find_number(service->luns, volume->number));
    if (lun) {
        service_await_unused(lun);
        attach_forget_if_gone(service->devices, lun);
    }
    int err = lun_roll_back(snapshot, &command->error);
    if (err)
        return err;

    log_info("Rolled back to %s.", lun_name(snapshot));
    return command_succeed_with_volume(command, volume->settings.name);
}

int WAITS command_volume_clone(struct command *command)
{
    const struct volume_record *snapshot = command_find_record(command);
    if (!snapshot)
        return -ENOENT;
    struct volume_name clone;
    int err =
        name_parse_volume(argument_text(command->arguments, "volume"), &clone, &command->error);
    if (!err && !command_is_about_pool(command, clone.pool))
        return error_set(
            &command->error, -EXDEV,
            "A clone shares its snapshot's blocks, and so stays in pool %s. Nothing "
            "was changed. For a copy elsewhere, create %s/%s and fill it with nbdcopy.",
            command->volume.pool, clone.pool, clone.volume);

    /* It inherits no setting, and so no grant. */
    struct volume_settings settings = { .size_bytes = snapshot->settings.size_bytes };
    memcpy(settings.name, clone.volume, sizeof settings.name);
    err = err ?: command_apply_settings(command, &settings);
    err = err
              ?: pool_clone(command->kept->service.pool, snapshot->number, &settings,
                            &command->error);
    if (err)
        return err;

    log_info("Cloned %s/%s to %s/%s.", clone.pool, command->volume.volume, clone.pool,
             clone.volume);
    return command_succeed_with_volume(command, settings.name);
}
