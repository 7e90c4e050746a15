/* `spare add` and `spare remove` for global spares, and `spare list`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/report.h"
#include "controller/upkeep/domain_report.h"
#include "controller/watch/internal.h"
#include "controller/watch/spare_search.h"
#include "controller/watch/spares.h"
#include "runtime/worker.h"

static json_t *describe(struct watch *watch, const struct spare *spare)
{
    const char *state = spare->state == SPARE_LEAVING                      ? "taken"
                        : spare->state != SPARE_READY                      ? "missing"
                        : smart_predicts_failure(watch->smart, spare->tag) ? "failing"
                                                                           : "online";
    return json_pack("{so so sI sn ss so}", "path", text_to_json(spare->path), //
                     "serial", text_to_json(spare->serial),                    //
                     "size_bytes", (json_int_t)spare->size_bytes, "pool", "state", state, "domain",
                     report_domain_at(spare->path, spare->domain));
}

struct labelling {
    struct device *device;
    uint64_t tag;
};

static int WAITS label_on_worker(void *argument)
{
    const struct labelling *labelling = argument;
    return spare_label_write(labelling->device, labelling->tag);
}

/* A spare that has lost its label and is added again must not be listed twice. */
static void WAITS drop_former_self(struct controller *controller, const struct spare *spare)
{
    const struct shelf *shelf = &controller->watch->shelf;
    for (const struct spare *other = shelf->spares; other < shelf->spares + shelf->count; other++) {
        if (other->state != SPARE_MISSING || strcmp(other->path, spare->path) != 0 ||
            strcmp(other->serial, spare->serial) != 0)
            continue;
        uint64_t tag = other->tag;
        struct error ignored;
        SPARE_LOCK int lock = shelf_lock(controller, tag, SPARE_LOCK_WAIT_NS, &ignored);
        if (lock >= 0)
            shelf_drop(controller, tag, &ignored);
        return;
    }
}

static int WAITS add_one(struct command *command, struct device *device, json_t *added)
{
    struct controller *controller = command->controller;
    struct error *error = &command->error;
    struct spare spare = { shelf_new_tag(), .size_bytes = device->size_bytes,
                           .state = SPARE_JOINING };
    memcpy(spare.path, device->path, sizeof spare.path);
    memcpy(spare.serial, device->serial, sizeof spare.serial);
    memcpy(spare.domain, device->domain, sizeof spare.domain);
    drop_former_self(controller, &spare);

    SPARE_LOCK int lock = shelf_lock(controller, spare.tag, 0, error);
    int err = lock < 0 ? lock : shelf_put(controller, &spare, error);
    if (err)
        return error_set(error, err, "%s Nothing was written to %s.", error->text, spare.path);
    err = worker_call(command->kept->service.worker, label_on_worker,
                      &(struct labelling){ device, spare.tag });
    if (err) {
        shelf_drop(controller, spare.tag, error);
        return error_set(error, err, "%s cannot be written, and is not a spare: %s.", spare.path,
                         strerror(-err));
    }

    /* If this fails, the next look at the label makes up for it. */
    spare.state = SPARE_READY;
    shelf_put(controller, &spare, error);
    json_array_append_new(added, describe(controller->watch, &spare));
    return 0;
}

static int WAITS add_all(struct command *command, json_t *added)
{
    struct intake intake;
    int err = command_take_drives(command, DRIVE_MIN_BYTES, &intake);
    if (err)
        return err;
    for (unsigned i = 0; !err && i < intake.count; i++)
        err = add_one(command, intake.devices[i], added);
    if (err && json_array_size(added))
        error_append(&command->error, " The drives named before it have become spares.");
    intake_release(command->kept, &intake);
    return err;
}

static int WAITS check_room(struct command *command)
{
    if (shelf_load(command->controller, &command->error))
        return error_set(&command->error, -EINVAL, "%s Nothing was written.", command->error.text);
    unsigned count = command->controller->watch->shelf.count;
    if (count + json_array_size(json_object_get(command->arguments, "drives")) > MAX_GLOBAL_SPARES)
        return error_set(&command->error, -ERANGE,
                         "lund keeps %d global spares at most, and has %u. Nothing was written.",
                         MAX_GLOBAL_SPARES, count);
    return 0;
}

/* The intake works for a pool, so the drives are taken for one that nobody sees. */
int WAITS spares_add(struct command *command)
{
    int err = check_room(command);
    if (err)
        return err;
    struct command scratch = { command->controller, command->arguments, .placed = true };
    struct pool_id id = { { loop_random(), loop_random() } };
    AUTO_FREE char *name = alloc_printf("spares-%.16s", pool_id_text(id).text);
    json_auto_t *added = json_array();
    if (!(err = command_add_pool(&scratch, id, name))) {
        if (!(err = service_start(&scratch.kept->service, name, &scratch.error))) {
            err = add_all(&scratch, added);
            service_stop(&scratch.kept->service);
        }
        command_finish_pool(&scratch);
        roster_drop(&scratch.kept);
    }
    command->error = scratch.error;
    command->result = err ? NULL : json_incref(added);
    return err;
}

static int refuse_unknown(struct command *command, const char *name)
{
    return error_set(&command->error, -ENOENT,
                     "There is no spare \"%s\". Nothing was changed. `lunctl spare list` shows the "
                     "spares.",
                     name_printable(name).text);
}

/* One that is missing is only forgotten: whatever has its path is left alone. */
int WAITS spares_remove(struct command *command)
{
    struct controller *controller = command->controller;
    struct error *error = &command->error;
    const char *name = argument_text(command->arguments, "member");
    int err = shelf_load(controller, error);
    if (err)
        return err;
    uint64_t tag = spare_named(controller, name);
    if (!tag)
        return refuse_unknown(command, name);
    SPARE_LOCK int lock = shelf_lock(controller, tag, SPARE_LOCK_WAIT_NS, error);
    if (lock < 0)
        return error_set(error, lock, "%s Nothing was changed.", error->text);

    AUTO_SEARCH struct spare_search search = {};
    struct spare spare;
    struct device *device = NULL;
    err = spare_locate(controller, tag, &search, &spare, error);
    if (err == -ESRCH)
        return refuse_unknown(command, name);
    if (!err && (err = spare_open(&spare, DEVICE_EXCLUSIVE, &device, error)))
        device = NULL;

    json_auto_t *result = describe(controller->watch, &spare);
    int unlisted = shelf_drop(controller, tag, error);
    if (device) {
        err = unlisted ? 0 : spare_label_erase(device);
        device->close(device);
    }
    if (unlisted)
        return error_set(error, unlisted, "%s Nothing was changed.", error->text);
    if (err && spare.state == SPARE_READY)
        log_warning("%s keeps the label of a global spare (%s). Reusing it needs --force.",
                    spare.path, strerror(-err));
    command->result = json_incref(result);
    return 0;
}

static void list_dedicated(struct controller *controller, const json_t *pool, json_t *spares)
{
    const json_t *drives = json_object_get(pool, "drives");
    for (size_t i = 0; i < json_array_size(drives); i++) {
        const json_t *drive = json_array_get(drives, i);
        if (strcmp(argument_text(drive, "role"), "spare") != 0)
            continue;
        json_auto_t *smart = smart_describe(controller, argument_text(drive, "path"));
        bool failing = !strcmp(argument_text(smart, "health") ?: "", "failing");
        json_array_append_new(
            spares, json_pack("{sO sO sO sO sO ss}", "path", json_object_get(drive, "path"), //
                              "serial", json_object_get(drive, "serial"),                    //
                              "size_bytes", json_object_get(drive, "size_bytes"),            //
                              "domain", json_object_get(drive, "domain"),                    //
                              "pool", json_object_get(pool, "name"),                         //
                              "state", failing ? "failing" : argument_text(drive, "state")));
    }
}

int WAITS command_spare_list(struct command *command)
{
    struct controller *controller = command->controller;
    int err = shelf_load(controller, &command->error);
    if (err)
        return err;
    spare_survey(controller, true);

    struct watch *watch = controller->watch;
    command->result = json_array();
    for (unsigned i = 0; i < watch->shelf.count; i++)
        json_array_append_new(command->result, describe(watch, &watch->shelf.spares[i]));
    json_auto_t *pools = report_all_pools(controller, REPORT_QUICK);
    for (size_t i = 0; i < json_array_size(pools); i++)
        list_dedicated(controller, json_array_get(pools, i), command->result);
    return 0;
}
