#include "controller/command.h"

#include <string.h>

#include "controller/losses.h"
#include "controller/watch/watch.h"

static enum report_detail usual_detail(const struct command *command)
{
    return command->passive ? REPORT_QUICK : REPORT_SETTLED;
}

static int WAITS status(struct command *command)
{
    /* The controllers come first: if they are ready, what follows is from after that. */
    json_t *controllers = report_controllers(command->controller);
    command->result = json_pack("{so so}", "controllers", controllers, "pools",
                                report_all_pools(command->controller, usual_detail(command)));
    return 0;
}

static int WAITS list_controllers(struct command *command)
{
    command->result = report_controllers(command->controller);
    return 0;
}

static int WAITS list_pools(struct command *command)
{
    command->result = report_all_pools(command->controller, usual_detail(command));
    return 0;
}

static int WAITS show_pool(struct command *command)
{
    command->result = report_pool(command->kept, usual_detail(command));
    return 0;
}

json_t *WAITS command_chosen_pools(const struct command *command, enum report_detail detail)
{
    return command->kept ? json_pack("[o]", report_pool(command->kept, detail))
                         : report_all_pools(command->controller, detail);
}

static int WAITS show_stats(struct command *command)
{
    command->result = command_chosen_pools(
        command, argument_flag(command->arguments, "brief") ? REPORT_BRIEF : REPORT_HISTOGRAMS);
    return 0;
}

int WAITS command_list_part(struct command *command, const char *part, enum report_detail detail)
{
    json_auto_t *pools = command_chosen_pools(command, detail);
    command->result = json_array();
    for (size_t i = 0; i < json_array_size(pools); i++)
        json_array_extend(command->result, json_object_get(json_array_get(pools, i), part));
    return 0;
}

static int WAITS list_drives(struct command *command)
{
    return command_list_part(command, "drives", REPORT_BARE);
}

static int WAITS list_volumes(struct command *command)
{
    /* An empty list would say that the pool has no volumes. */
    if (command->kept && !command->kept->open)
        return roster_explain_closed(command->kept, &command->error);
    return command_list_part(command, "volumes", usual_detail(command));
}

static int WAITS list_tasks(struct command *command)
{
    if (command->kept && !command->kept->open)
        return roster_explain_closed(command->kept, &command->error);
    return command_list_part(command, "tasks", REPORT_BARE);
}

static int WAITS list_losses(struct command *command)
{
    command->result = losses_of_pool(command->kept->service.pool);
    return 0;
}

/* Like any change, it becomes an event. */
static int take_note(struct command *command)
{
    command->result = json_pack("{sO}", "name", json_object_get(command->arguments, "name"));
    return 0;
}

enum needs {
    NEEDS_POOL = 1 << 0,               /* `kept` is held, if the arguments name a pool. */
    NEEDS_LOCK = 1 << 1 | NEEDS_POOL,  /* It is locked for a change. */
    NEEDS_VISIT = 1 << 2 | NEEDS_POOL, /* It is open, and the handler runs on its worker. */
};

static const struct handler {
    int (*run)(struct command *command);
    unsigned needs;
    int (*settled)(struct command *command); /* For command_poll, or NULL. */
} handlers[OPERATION_COUNT] = {
    [OPERATION_STATUS] = { status },
    [OPERATION_STATS] = { show_stats, NEEDS_POOL },
    [OPERATION_CONTROLLER_LIST] = { list_controllers },
    [OPERATION_POOL_CREATE] = { command_pool_create },
    [OPERATION_POOL_LIST] = { list_pools },
    [OPERATION_POOL_SHOW] = { show_pool, NEEDS_POOL },
    [OPERATION_POOL_LOST] = { list_losses, NEEDS_VISIT },
    [OPERATION_POOL_IMPORT] = { command_pool_import },
    [OPERATION_POOL_EXPORT] = { command_pool_export, NEEDS_POOL },
    [OPERATION_POOL_DESTROY] = { command_pool_destroy, NEEDS_LOCK },
    /* A change that has the lock may be waiting for requests that wait for the key. */
    [OPERATION_POOL_UNLOCK] = { command_pool_unlock, NEEDS_POOL },
    [OPERATION_POOL_REKEY] = { command_pool_rekey, NEEDS_LOCK },
    [OPERATION_POOL_ERASE] = { command_pool_erase, NEEDS_LOCK },
    [OPERATION_POOL_HANDOVER] = { command_pool_handover, NEEDS_POOL },
    [OPERATION_POOL_KILL_OWNER] = { command_pool_kill_owner, NEEDS_LOCK },
    [OPERATION_POOL_GROW] = { command_pool_grow, NEEDS_LOCK },
    [OPERATION_POOL_MIGRATE] = { command_pool_migrate, NEEDS_LOCK },
    [OPERATION_POOL_SCRUB] = { command_pool_scrub, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_POOL_SET] = { command_pool_set, NEEDS_LOCK },
    [OPERATION_POOL_CHECK] = { command_pool_check },
    [OPERATION_DRIVE_LIST] = { list_drives, NEEDS_POOL },
    [OPERATION_DRIVE_SET] = { command_drive_set, NEEDS_LOCK },
    [OPERATION_DRIVE_FAIL] = { command_drive_fail, NEEDS_LOCK },
    [OPERATION_DRIVE_ONLINE] = { command_drive_online, NEEDS_LOCK },
    [OPERATION_DRIVE_REPLACE] = { command_drive_replace, NEEDS_LOCK },
    [OPERATION_DRIVE_REMOVE] = { command_drive_remove, NEEDS_LOCK },
    [OPERATION_SPARE_ADD] = { command_spare_add },
    [OPERATION_SPARE_LIST] = { command_spare_list },
    [OPERATION_SPARE_REMOVE] = { command_spare_remove },
    [OPERATION_TASK_LIST] = { list_tasks, NEEDS_POOL },
    [OPERATION_TASK_PAUSE] = { command_task_pause, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_TASK_RESUME] = { command_task_resume, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_TASK_CANCEL] = { command_task_cancel, NEEDS_LOCK },
    [OPERATION_EVENTS] = { command_events },
    [OPERATION_VOLUME_CREATE] = { command_volume_create, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_LIST] = { list_volumes, NEEDS_POOL },
    [OPERATION_VOLUME_SHOW] = { command_volume_show, NEEDS_VISIT },
    [OPERATION_VOLUME_LOST] = { command_volume_lost, NEEDS_VISIT },
    [OPERATION_VOLUME_SET] = { command_volume_set, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_RESIZE] = { command_volume_resize, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_RENAME] = { command_volume_rename, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_DESTROY] = { command_volume_destroy, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_CLONE] = { command_volume_clone, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_GRANT] = { command_volume_grant, NEEDS_LOCK },
    [OPERATION_VOLUME_REVOKE] = { command_volume_revoke, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_VOLUME_DISCONNECT] = { command_volume_disconnect, NEEDS_VISIT },
    [OPERATION_SNAPSHOT_CREATE] = { command_snapshot_create, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_SNAPSHOT_LIST] = { command_snapshot_list, NEEDS_POOL },
    [OPERATION_SNAPSHOT_SHOW] = { command_volume_show, NEEDS_VISIT },
    [OPERATION_SNAPSHOT_ROLLBACK] = { command_snapshot_rollback, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_SNAPSHOT_DESTROY] = { command_volume_destroy, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_HOST_CREATE] = { command_host_create },
    [OPERATION_HOST_LIST] = { command_host_list },
    [OPERATION_HOST_SHOW] = { command_host_show },
    [OPERATION_HOST_SET] = { command_host_set },
    [OPERATION_HOST_DESTROY] = { command_host_destroy },
    [OPERATION_CACHE_ADD] = { command_cache_add, 0, command_cache_settled },
    [OPERATION_CACHE_SHOW] = { command_cache_show, NEEDS_POOL },
    [OPERATION_CACHE_SET] = { command_cache_set, NEEDS_POOL, command_cache_settled },
    [OPERATION_CACHE_REPLACE] = { command_cache_replace, NEEDS_POOL, command_cache_settled },
    [OPERATION_CACHE_REMOVE] = { command_cache_remove, NEEDS_POOL, command_cache_settled },
    [OPERATION_ATTACH] = { command_attach, NEEDS_LOCK | NEEDS_VISIT },
    [OPERATION_DETACH] = { command_detach },
    [OPERATION_ADVISE] = { command_advise, NEEDS_POOL },
    [OPERATION_TOKEN_CREATE] = { take_note },
    [OPERATION_TOKEN_REVOKE] = { take_note },
};

static bool needs(const struct handler *handler, enum needs need)
{
    return (handler->needs & need) == need;
}

int WAITS command_lock(struct command *command)
{
    struct kept_pool *kept = command->kept;
    mutex_lock(&kept->changes);
    bool here = !kept->gone && kept->custody == CUSTODY_HERE;
    if (here && !command->controller->stopping)
        return 0;

    mutex_unlock(&kept->changes);
    /* Its keeper may yet hand it over. */
    while (here && pair_peer(command->controller->pair) && !kept->retired)
        condition_wait(&command->controller->roster.changed);
    if (kept->gone || kept->custody != CUSTODY_HERE)
        return roster_explain_closed(kept, &command->error);
    return error_set(&command->error, -ESHUTDOWN, "lund is stopping. Nothing was changed.");
}

unsigned command_drives(const struct command *command, const char *names[POOL_MAX_DRIVES])
{
    const json_t *drives = json_object_get(command->arguments, "drives");
    for (size_t i = 0; i < json_array_size(drives); i++)
        names[i] = json_string_value(json_array_get(drives, i));
    return json_array_size(drives);
}

struct visit {
    struct command *command;
    int (*handler)(struct command *);
};

static int WAITS visit_with_command(struct service *service, void *argument)
{
    const struct visit *visit = argument;
    return visit->handler(visit->command);
}

int WAITS command_visit(struct command *command, int (*handler)(struct command *))
{
    int err = service_visit(&command->kept->service, visit_with_command,
                            &(struct visit){ command, handler });
    return err == SERVICE_CLOSED ? roster_explain_closed(command->kept, &command->error) : err;
}

static int WAITS dispatch(struct command *command, const struct handler *handler)
{
    const char *pool_name = argument_text(command->arguments, "pool");
    const char *volume_name = operation_subject(command->arguments);
    const char *scope = argument_text(command->arguments, "of");
    if (scope && strchr(scope, '/'))
        volume_name = scope;
    else if (scope)
        pool_name = scope;

    int err = 0;
    if (volume_name) {
        err = name_parse_lun(volume_name, &command->volume, &command->error);
        pool_name = command->volume.pool;
    }

    if (!err && pool_name && needs(handler, NEEDS_POOL))
        err = roster_hold(&command->controller->roster, pool_name, &command->kept, &command->error);
    if (!err && needs(handler, NEEDS_LOCK))
        err = command_lock(command);
    if (err)
        return err;

    err =
        needs(handler, NEEDS_VISIT) ? command_visit(command, handler->run) : handler->run(command);
    if (needs(handler, NEEDS_LOCK))
        mutex_unlock(&command->kept->changes);
    return err;
}

int WAITS command_run(struct command *command, enum operation_id id)
{
    int err = dispatch(command, &handlers[id]);
    if (!err && command->kept && operation_changes(id, command->arguments))
        watch_notice_change(command->kept);
    return err;
}

bool command_settles_later(enum operation_id id, const json_t *arguments)
{
    return handlers[id].settled && !argument_flag(arguments, "dry_run");
}

int WAITS command_poll(struct command *command, enum operation_id id)
{
    return dispatch(command, &(struct handler){ handlers[id].settled, NEEDS_POOL });
}
