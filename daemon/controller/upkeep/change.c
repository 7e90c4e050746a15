#include "controller/upkeep/change.h"

#include <stdlib.h>

#include "controller/opening.h"
#include "controller/report.h"

int WAITS change_make(struct command *command, int (*make)(struct change *change))
{
    struct kept_pool *kept = command->kept;
    if (!kept->open)
        return roster_explain_closed(kept, &command->error);

    struct change change = {
        command,
        .intake = { .min_bytes = DRIVE_MIN_BYTES,
                    .force = argument_flag(command->arguments, "force") },
    };
    opening_note(kept);
    int err = make(&change);
    opening_note(kept);
    if (!err && !command->result)
        command->result = report_pool(kept, REPORT_QUICK);
    return err;
}

struct visit {
    struct change *change;
    change_step *step;
};

static int WAITS run_step(struct service *service, void *argument)
{
    const struct visit *visit = argument;
    return visit->step(service->pool, visit->change);
}

int WAITS change_visit(struct change *change, change_step *step)
{
    return service_visit(&change->command->kept->service, run_step,
                         &(struct visit){ change, step });
}

void WAITS change_remember_drives(struct kept_pool *kept, const struct intake *intake)
{
    struct pool_record newcomers = {};
    for (unsigned i = 0; i < intake->count; i++)
        record_add_member(&newcomers, i, DRIVE_DATA, intake->devices[i]->path);
    roster_remember_drives(&kept->controller->roster, &newcomers);
    free(newcomers.members);
    opening_save(kept);
}

int WAITS change_add_drives(struct change *change, change_step *step)
{
    struct command *command = change->command;
    int err = intake_take(command->kept, &change->intake, &command->error);
    if (err)
        return err;
    change_remember_drives(command->kept, &change->intake);
    return change_visit(change, step);
}

static int WAITS try_drives(struct command *command, uint64_t min_bytes)
{
    struct intake intake;
    int err = command_take_drives(command, min_bytes, &intake);
    if (err)
        return err;
    command->result = intake_describe(command->kept, &intake);
    intake_release(command->kept, &intake);
    return 0;
}

int WAITS change_try_drives(struct command *command, const char *pool, uint64_t min_bytes)
{
    if (command->kept)
        return try_drives(command, min_bytes);

    struct pool_id id = { { loop_random(), loop_random() } };
    int err = command_add_pool(command, id, pool ?: pool_id_text(id).text);
    if (err)
        return err;
    err = service_start(&command->kept->service, command->kept->record.name, &command->error);
    if (!err) {
        err = try_drives(command, min_bytes);
        service_stop(&command->kept->service);
    }
    command_finish_pool(command);
    if (!err && !pool)
        json_object_set_new(command->result, "name", json_null());
    return err;
}
