/* The commands on volumes and their devices. */
#include "controller/volume_commands.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"
#include "controller/losses.h"
#include "controller/volume_report.h"
#include "controller/watch/schedule.h"
#include "pool/snapshots.h"
#include "qos/limits.h"

static int refuse_unknown(struct command *command)
{
    const struct pool *pool = command->kept->service.pool;
    const struct volume_name *name = &command->volume;
    AUTO_FREE char *volume_name =
        alloc_printf("%.*s", (int)strcspn(name->volume, "@"), name->volume);
    const struct volume_record *volume = pool_find_volume(pool, volume_name);
    bool lacks_snapshot = volume && name_of_snapshot(name->volume);

    struct nearest nearest = { .typed =
                                   lacks_snapshot ? name_of_snapshot(name->volume) : volume_name };
    for (unsigned number = 0; !lacks_snapshot && number < VOLUME_NUMBERS; number++)
        if (pool_volume(pool, number))
            nearest_offer(&nearest, pool_volume(pool, number)->settings.name);
    for (const struct volume_record *snapshot = NULL;
         lacks_snapshot && (snapshot = pool_next_snapshot(pool, volume->number, snapshot));)
        nearest_offer(&nearest, name_of_snapshot(snapshot->settings.name));

    struct error *error = &command->error;
    if (lacks_snapshot)
        error_set(error, 0, "There is no snapshot named %s/%s.", name->pool, name->volume);
    else
        error_set(error, 0, "There is no volume named %s/%s.", name->pool, volume_name);
    if (nearest_is_close(&nearest) && lacks_snapshot)
        error_append(error, " Did you mean \"%s/%s@%s\"?", name->pool, volume_name, nearest.word);
    else if (nearest_is_close(&nearest))
        error_append(error, " Did you mean \"%s/%s\"?", name->pool, nearest.word);
    else if (lacks_snapshot)
        error_append(error, " `lunctl snapshot list %s/%s` shows them.", name->pool, volume_name);
    else
        error_append(error, " `lunctl volume list %s` shows the volumes.", name->pool);
    return -ENOENT;
}

const struct volume_record *command_find_record(struct command *command)
{
    const struct volume_record *record =
        pool_find_volume(command->kept->service.pool, command->volume.volume);
    if (!record)
        refuse_unknown(command);
    return record;
}

struct lun *command_hold_lun(struct command *command)
{
    struct lun *lun = lun_find(command->kept->service.luns, command->volume.volume);
    if (!lun)
        refuse_unknown(command);
    return lun_hold(lun);
}

struct lun *WAITS command_hold_settled_lun(struct command *command)
{
    attach_table_settle(command->kept->service.devices);
    return command_hold_lun(command);
}

bool command_is_about_pool(const struct command *command, const char *name)
{
    struct pool_report report;
    pool_describe(command->kept->service.pool, &report);
    return strcmp(name, report.name) == 0 || strcasecmp(name, pool_id_text(report.id).text) == 0;
}

int WAITS command_succeed_with_volume(struct command *command, const char *name)
{
    command->result = report_volume(&command->kept->service, name);
    return command->result ? 0 : refuse_unknown(command);
}

static int check_size(uint64_t bytes, struct error *error)
{
    if (!bytes || bytes > VOLUME_MAX_BYTES)
        return error_set(error, -ERANGE,
                         "A volume has from %d bytes to %s, not %s. Nothing was changed.",
                         SECTOR_BYTES, units_size(VOLUME_MAX_BYTES).text, units_size(bytes).text);
    if (bytes % SECTOR_BYTES)
        return error_set(error, -EINVAL,
                         "%" PRIu64 " bytes are not a whole number of %d-byte sectors. Nothing was "
                         "changed. Give %" PRIu64 ", or a size with a unit, such as 10G.",
                         bytes, SECTOR_BYTES, round_up(bytes, SECTOR_BYTES));
    return 0;
}

static int apply_schedules(struct command *command, uint16_t keep[PERIOD_COUNT])
{
    unsigned total = 0;
    for (unsigned period = 0; period < PERIOD_COUNT; period++) {
        keep[period] =
            argument_number(command->arguments, schedule_periods[period].setting, keep[period]);
        total += keep[period];
    }
    return keep_check(total, &command->error);
}

int command_apply_settings(struct command *command, struct volume_settings *settings)
{
    const json_t *arguments = command->arguments;
    if (json_object_get(arguments, "thick"))
        settings->thick = argument_flag(arguments, "thick");
    if (json_object_get(arguments, "uncached"))
        settings->uncached = argument_flag(arguments, "uncached");
    if (json_object_get(arguments, "shared"))
        settings->shared = argument_flag(arguments, "shared");
    const char *when_full = argument_text(arguments, "when_full");
    if (when_full)
        settings->when_full = strcmp(when_full, "wait") == 0 ? WHEN_FULL_WAIT : WHEN_FULL_ERROR;

    struct qos_limits *limits = &settings->limits;
    limits->min_iops = argument_number(arguments, "min_iops", limits->min_iops);
    limits->max_iops = argument_number(arguments, "max_iops", limits->max_iops);
    limits->burst_iops = argument_number(arguments, "burst_iops", limits->burst_iops);
    limits->burst_seconds = argument_number(arguments, "burst_seconds", limits->burst_seconds);
    limits->max_bytes_per_second =
        argument_number(arguments, "max_bandwidth", limits->max_bytes_per_second);
    return qos_limits_check(limits, &command->error) ?: apply_schedules(command, settings->keep);
}

int WAITS command_volume_create(struct command *command)
{
    struct volume_settings settings = { .size_bytes =
                                            argument_number(command->arguments, "size", 0) };
    memcpy(settings.name, command->volume.volume, sizeof settings.name);
    int err = check_size(settings.size_bytes, &command->error);
    if (!err)
        err = command_apply_settings(command, &settings);
    if (!err)
        err = pool_create_volume(command->kept->service.pool, &settings, &command->error);
    if (err)
        return err;

    log_info("Created volume %s/%s, of %s.", command->volume.pool, settings.name,
             units_size(settings.size_bytes).text);
    return command_succeed_with_volume(command, settings.name);
}

int WAITS command_volume_show(struct command *command)
{
    if (!command->passive)
        report_settle(&command->kept->service);
    return command_succeed_with_volume(command, command->volume.volume);
}

int WAITS command_volume_lost(struct command *command)
{
    struct pool *pool = command->kept->service.pool;
    const struct volume_record *volume = command_find_record(command);
    if (!volume)
        return -ENOENT;
    command->result =
        losses_of_volume(pool, volume, argument_number(command->arguments, "from", 0));
    return 0;
}

int WAITS command_volume_set(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_lun(command);
    if (!lun)
        return -ENOENT;
    struct volume_settings settings = lun_record(lun)->settings;
    int err = command_apply_settings(command, &settings);
    if (!err)
        err = lun_change(lun, &settings, &command->error);
    if (err)
        return err;

    log_info("Changed the settings of %s.", lun_name(lun));
    return command_succeed_with_volume(command, settings.name);
}

static int read_new_size(struct command *command, const struct lun *lun, uint64_t *bytes)
{
    uint64_t old_bytes = lun_record(lun)->settings.size_bytes;
    int err = units_parse_new_size(argument_text(command->arguments, "size"), old_bytes, bytes,
                                   &command->error);
    if (!err)
        err = check_size(*bytes, &command->error);
    if (!err && *bytes < old_bytes && !argument_flag(command->arguments, "shrink"))
        return error_set(&command->error, -EPERM,
                         "That would shrink %s from %s to %s, and lose the data past the new end. "
                         "Nothing was changed. Add --shrink if that is meant.",
                         lun_name(lun), units_size(old_bytes).text, units_size(*bytes).text);
    return err;
}

int WAITS command_volume_resize(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_settled_lun(command);
    if (!lun)
        return -ENOENT;
    struct volume_settings settings = lun_record(lun)->settings;
    uint64_t old_bytes = settings.size_bytes;
    int err = read_new_size(command, lun, &settings.size_bytes);
    if (err)
        return err;

    if (settings.size_bytes < old_bytes)
        service_await_unused(lun);
    if ((err = lun_change(lun, &settings, &command->error)))
        return err;
    log_info("Resized %s from %s to %s.", lun_name(lun), units_size(old_bytes).text,
             units_size(settings.size_bytes).text);

    json_auto_t *must_reconnect = json_array();
    list_for_each(user, lun_users(lun), struct lun_user, link)
        if (!user->resized && settings.size_bytes != old_bytes)
            json_array_append_new(must_reconnect, text_to_json(user->description));

    err = attach_grow(command->kept->service.devices, lun, &command->error);
    if (!err)
        err = command_succeed_with_volume(command, settings.name);
    if (!err)
        json_object_set(command->result, "must_reconnect", must_reconnect);
    return err;
}

int WAITS command_volume_rename(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_settled_lun(command);
    if (!lun)
        return -ENOENT;
    struct volume_name target;
    int err =
        name_parse_volume(argument_text(command->arguments, "new_name"), &target, &command->error);
    if (err)
        return err;
    if (!command_is_about_pool(command, target.pool))
        return error_set(&command->error, -EXDEV,
                         "A volume cannot move to another pool. Nothing was changed. Create "
                         "%s/%s, and copy the data with nbdcopy.",
                         target.pool, target.volume);

    struct volume_settings settings = lun_record(lun)->settings;
    memcpy(settings.name, target.volume, sizeof settings.name);
    service_await_unused(lun);
    if ((err = lun_change(lun, &settings, &command->error)))
        return err;

    attach_table_follow_volumes(command->kept->service.devices);
    log_info("Renamed %s/%s to %s.", command->volume.pool, command->volume.volume, lun_name(lun));
    return command_succeed_with_volume(command, settings.name);
}

static void WAITS forget_gone_devices(struct service *service, const struct lun *lun)
{
    attach_forget_if_gone(service->devices, lun);
    const struct volume_record *volume = lun_record(lun);
    for (const struct volume_record *snapshot = NULL;
         !volume->snapshot_of &&
         (snapshot = pool_next_snapshot(service->pool, volume->number, snapshot));) {
        bool is_open = lun_peek(service->luns, snapshot->number);
        HELD_LUN struct lun *held =
            lun_hold(is_open ? lun_find_number(service->luns, snapshot->number) : NULL);
        if (held)
            attach_forget_if_gone(service->devices, held);
    }
}

int WAITS command_volume_destroy(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_settled_lun(command);
    if (!lun)
        return -ENOENT;
    AUTO_FREE char *name = alloc_printf("%s", lun_name(lun));
    service_await_unused(lun);
    forget_gone_devices(&command->kept->service, lun);
    int err = lun_destroy(lun, &command->error);
    if (err)
        return err;

    attach_table_follow_volumes(command->kept->service.devices);
    log_info("Destroyed %s %s.", name_of_snapshot(name) ? "snapshot" : "volume", name);
    command->result = json_pack("{ss}", "name", name);
    return 0;
}

int WAITS command_attach(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_settled_lun(command);
    if (!lun)
        return -ENOENT;

    struct attach_options options = {
        .queue_depth = argument_number(command->arguments, "queue_depth", 0),
        .raw = argument_flag(command->arguments, "raw"),
    };
    const char *via = argument_text(command->arguments, "via");
    if (via)
        options.via = strcmp(via, "ublk") == 0 ? ATTACH_VIA_UBLK : ATTACH_VIA_NBD;

    enum attach_persistence persistence = ATTACH_AS_BEFORE;
    if (json_object_get(command->arguments, "persistent"))
        persistence =
            argument_flag(command->arguments, "persistent") ? ATTACH_AT_BOOT : ATTACH_UNTIL_REBOOT;

    struct attach_report report;
    int err = attach_lun(command->kept->service.devices, lun, &options, persistence, &report,
                         &command->error);
    if (!err)
        command->result = report_attachment(&report);
    return err;
}

static int WAITS detach_served(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_lun(command);
    return lun ? attach_detach(command->kept->service.devices, lun, &command->error) : -ENOENT;
}

static json_t *WAITS describe_device(const char *run_directory, const char *volume)
{
    struct attach_report *attached;
    size_t count = attach_list(run_directory, &attached);
    json_t *json = NULL;
    for (size_t i = 0; !json && i < count; i++)
        if (strcmp(attached[i].volume, volume) == 0)
            json = report_attachment(&attached[i]);
    free(attached);
    return json;
}

static int WAITS remove_device(struct command *command, const char *volume)
{
    int err = command->kept ? command_visit(command, detach_served) : -ENOENT;
    /* After a failed takeover, a device may still be connected to a socket that nobody reads. */
    if (err == SERVICE_CLOSED)
        nbd_registry_evict_device(command->controller->connections, command->kept->record.id,
                                  volume);
    if (err == -ENOENT || err == SERVICE_CLOSED)
        err = attach_remove_paused(command->controller->paths.run_dir, volume, &command->error);
    return err;
}

/* If this is cut off between its two steps, a persistent volume is attached again. */
static int WAITS detach(struct command *command)
{
    const struct paths *paths = &command->controller->paths;
    AUTO_FREE char *volume =
        alloc_printf("%s/%s", command->kept ? command->kept->record.name : command->volume.pool,
                     command->volume.volume);
    if (command->kept)
        service_await_devices(&command->kept->service);

    command->result = describe_device(paths->run_dir, volume);
    int err = command->result ? remove_device(command, volume) : 0;
    if (err)
        return err;
    int ended = attach_end_persistence(paths->state_dir, volume, &command->error);
    if (ended < 0 || command->result)
        return MIN(ended, 0);
    if (!ended)
        return error_set(&command->error, -ENOENT,
                         "%s is not attached. `lunctl volume list` shows the devices.", volume);
    command->result = json_pack("{ss sn sn}", "volume", volume, "device", "via");
    return 0;
}

/* A device can be removed even when its pool is gone for good. */
int WAITS command_detach(struct command *command)
{
    if (roster_hold(&command->controller->roster, command->volume.pool, &command->kept,
                    &command->error))
        return detach(command);

    int err = command_lock(command);
    if (err)
        return err;
    err = detach(command);
    mutex_unlock(&command->kept->changes);
    return err;
}
