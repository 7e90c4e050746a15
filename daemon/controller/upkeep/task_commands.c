/* The commands that steer a pool's tasks, and `pool set`. */
#include <string.h>

#include "controller/command.h"
#include "controller/upkeep/change.h"
#include "controller/upkeep/task_report.h"

enum steering { PAUSE, RESUME, CANCEL };

static int WAITS steer(struct pool *pool, enum task_kind kind, enum steering steering,
                       struct error *error)
{
    return steering == CANCEL ? pool_cancel_task(pool, kind, error)
                              : pool_pause_task(pool, kind, steering == PAUSE, error);
}

/* The one that was named, or else all that are under way. */
static unsigned choose_tasks(struct pool *pool, const char *name, enum task_kind kinds[TASK_KINDS])
{
    unsigned count = 0;
    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++)
        if (name ? !strcmp(name, task_name(kind)) : task_is_under_way(pool_task(pool, kind).state))
            kinds[count++] = kind;
    return count;
}

static int WAITS steer_chosen(struct pool *pool, struct command *command, enum steering steering)
{
    const char *name = argument_text(command->arguments, "pool");
    const char *named_kind = argument_text(command->arguments, "kind");
    enum task_kind kinds[TASK_KINDS];
    unsigned count = choose_tasks(pool, named_kind, kinds);
    if (!count)
        return error_set(&command->error, -ENOENT,
                         "Pool %s has no task under way. Nothing was changed.", name);
    if (steering == CANCEL && count > 1)
        return error_set(&command->error, -EINVAL,
                         "Pool %s has %u tasks under way. Nothing was changed. Name one, as in: "
                         "lunctl task cancel %s %s",
                         name, count, name, task_name(kinds[count - 1]));

    command->result = json_array();
    for (unsigned i = 0; i < count; i++) {
        int err = steer(pool, kinds[i], steering, &command->error);
        /* One may end while another is being paused. */
        if (err && (err != -ENOENT || count == 1))
            return err;
        json_array_append_new(command->result, report_task(pool, kinds[i]));
    }
    return 0;
}

int WAITS command_task_pause(struct command *command)
{
    return steer_chosen(command->kept->service.pool, command, PAUSE);
}

int WAITS command_task_resume(struct command *command)
{
    return steer_chosen(command->kept->service.pool, command, RESUME);
}

static int WAITS cancel_on_worker(struct pool *pool, struct change *change)
{
    return steer_chosen(pool, change->command, CANCEL);
}

static int WAITS cancel(struct change *change)
{
    return change_visit(change, cancel_on_worker);
}

int WAITS command_task_cancel(struct command *command)
{
    return change_make(command, cancel);
}

int WAITS command_pool_scrub(struct command *command)
{
    static const char *const flags[] = {
        [PAUSE] = "pause", [RESUME] = "resume", [CANCEL] = "cancel"
    };
    enum steering steering = PAUSE;
    unsigned count = 0;
    for (enum steering flag = 0; flag < ARRAY_COUNT(flags); flag++) {
        if (argument_flag(command->arguments, flags[flag])) {
            steering = flag;
            count++;
        }
    }
    if (count > 1)
        return error_set(&command->error, -EINVAL,
                         "Give only one of --pause, --resume and --cancel. Nothing was changed.");

    struct pool *pool = command->kept->service.pool;
    int err = count ? steer(pool, TASK_SCRUB, steering, &command->error)
                    : pool_start_scrub(pool, &command->error);
    if (!err)
        command->result = report_task(pool, TASK_SCRUB);
    return err;
}

static int WAITS set_on_worker(struct pool *pool, struct change *change)
{
    const json_t *arguments = change->command->arguments;
    struct pool_report report;
    pool_describe(pool, &report);
    const char *discard = argument_text(arguments, "discard");
    struct upkeep_settings settings = {
        .share_percent = argument_number(arguments, "rebuild_share", report.upkeep.share_percent),
        .scrub_days = argument_number(arguments, "scrub_days", report.upkeep.scrub_days),
        .discards = discard ? strcmp(discard, "on") == 0 : report.upkeep.discards,
    };
    return pool_set_upkeep(pool, settings, &change->command->error);
}

static int WAITS set(struct change *change)
{
    struct command *command = change->command;
    if (!json_object_get(command->arguments, "rebuild_share") &&
        !json_object_get(command->arguments, "scrub_days") &&
        !json_object_get(command->arguments, "discard"))
        return error_set(&command->error, -EINVAL,
                         "Say what is to change: --rebuild-share, --scrub-days or --discard. For "
                         "the level, the width or the strip, use `lunctl pool migrate`.");
    return change_visit(change, set_on_worker);
}

int WAITS command_pool_set(struct command *command)
{
    return change_make(command, set);
}
