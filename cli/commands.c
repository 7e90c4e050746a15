#include "cli/commands.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/apply.h"
#include "cli/cache.h"
#include "cli/drives.h"
#include "cli/dump.h"
#include "cli/events.h"
#include "cli/failover_test.h"
#include "cli/health.h"
#include "cli/output.h"
#include "cli/pool_check.h"
#include "cli/reports.h"
#include "cli/task_wait.h"
#include "cli/tasks.h"
#include "cli/top.h"
#include "common/alloc.h"
#include "common/names.h"
#include "common/units.h"
#include "drive/open.h"

static int run_status(const struct invocation *invocation, json_t **status, struct error *error)
{
    int err = client_call(&invocation->paths, OPERATION_STATUS, NULL, status, error);
    return err || !argument_flag(invocation->options, "check") ? err : health_check(*status, error);
}

static int run_import(const struct invocation *invocation, json_t **pool, struct error *error)
{
    int err =
        client_call(&invocation->paths, OPERATION_POOL_IMPORT, invocation->arguments, pool, error);
    if (!err && argument_flag(*pool, "may_lack_last_writes"))
        output_line(stderr,
                    "lunctl: Pool %s was not closed cleanly and lacks too many drives, so some "
                    "blocks may read as they were before its last writes.",
                    text_of(*pool, "name"));
    return err;
}

/* `victim` is a POOL or a VOLUME. */
static int confirm_destruction(const char *kind, const json_t *victim, struct error *error)
{
    const char *name = text_of(victim, "name");
    if (!isatty(STDIN_FILENO))
        return error_set(error, -ECANCELED,
                         "This would erase all data in %s, and there is no terminal to ask on. "
                         "Nothing was changed. To go ahead: lunctl %s destroy %s --yes",
                         name, kind, name);

    uint64_t used_bytes = number_of(victim, "used_bytes");
    fprintf(stderr, "Destroy %s %s and all its data", kind, name);
    if (used_bytes)
        fprintf(stderr, " (%s in use)", units_size(used_bytes).text);
    fputs("? This cannot be undone.", stderr);
    return output_confirm(error);
}

static int run_destroy(const struct invocation *invocation, json_t **result, struct error *error)
{
    bool is_pool = argument_text(invocation->arguments, "pool");
    if (!argument_flag(invocation->options, "yes")) {
        json_auto_t *victim = NULL;
        int err =
            client_call(&invocation->paths, is_pool ? OPERATION_POOL_SHOW : OPERATION_VOLUME_SHOW,
                        invocation->arguments, &victim, error)
                ?: confirm_destruction(is_pool ? "pool" : "volume", victim, error);
        if (err)
            return err;
    }
    return client_call(&invocation->paths,
                       is_pool ? OPERATION_POOL_DESTROY : OPERATION_VOLUME_DESTROY,
                       invocation->arguments, result, error);
}

static const struct parameter check = { "check", PARAMETER_FLAG, NULL,
                                        "Exit with 1 unless all is healthy" };
static const struct parameter yes = { "yes", PARAMETER_FLAG, NULL, "Do not ask first" };

#define OPERATION(name) (&operations[OPERATION_##name])

const struct command commands[COMMAND_COUNT] = {
    { OPERATION(STATUS), print_status, run_status, &check },
    { &top_operation, NULL, top_run },
    { OPERATION(STATS), print_stats },
    { OPERATION(EVENTS), events_print, events_run, &events_follow },
    { OPERATION(CONTROLLER_LIST), print_controllers },
    { OPERATION(POOL_CREATE), print_pool_created },
    { OPERATION(POOL_LIST), print_pools },
    { OPERATION(POOL_SHOW), print_pool },
    { OPERATION(POOL_LOST), print_losses },
    { OPERATION(POOL_IMPORT), print_pool_imported, run_import },
    { OPERATION(POOL_EXPORT), print_pool_exported },
    { OPERATION(POOL_DESTROY), print_destroyed, run_destroy, &yes },
    { OPERATION(POOL_HANDOVER), print_pool_handed_over },
    { OPERATION(POOL_GROW), print_pool_grown },
    { OPERATION(POOL_MIGRATE), print_pool_migrated },
    { OPERATION(POOL_SCRUB), print_tasks_steered },
    { OPERATION(POOL_SET), print_pool_set },
    { OPERATION(POOL_CHECK), pool_check_print, pool_check_run },
    { OPERATION(DRIVE_LIST), print_drives },
    { OPERATION(DRIVE_FAIL), print_drive_failed },
    { OPERATION(DRIVE_ONLINE), print_drive_online },
    { OPERATION(DRIVE_REPLACE), print_drive_replaced },
    { OPERATION(DRIVE_REMOVE), print_drives_removed },
    { OPERATION(SPARE_ADD), print_spares_added },
    { OPERATION(SPARE_LIST), print_spares },
    { OPERATION(SPARE_REMOVE), print_spare_removed },
    { OPERATION(TASK_LIST), print_tasks },
    { &task_wait_operation, task_wait_print, task_wait_run },
    { OPERATION(TASK_PAUSE), print_tasks_steered },
    { OPERATION(TASK_RESUME), print_tasks_steered },
    { OPERATION(TASK_CANCEL), print_tasks_steered },
    { OPERATION(VOLUME_CREATE), print_volume_created },
    { OPERATION(VOLUME_LIST), print_volumes },
    { OPERATION(VOLUME_SHOW), print_volume },
    { OPERATION(VOLUME_LOST), print_loss },
    { OPERATION(VOLUME_SET), print_volume },
    { OPERATION(VOLUME_RESIZE), print_volume_resized },
    { OPERATION(VOLUME_RENAME), print_volume_renamed },
    { OPERATION(VOLUME_DESTROY), print_destroyed, run_destroy, &yes },
    { OPERATION(CACHE_ADD), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_SHOW), print_cache },
    { OPERATION(CACHE_SET), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_REPLACE), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_REMOVE), print_cache_changed, cache_change_run },
    { OPERATION(ATTACH), print_attached },
    { OPERATION(DETACH), print_detached },
    { &failover_test_operation, failover_test_print, failover_test_run, &yes },
    { &dump_operation, dump_print, dump_run },
    { &apply_operation, apply_print, apply_run },
};

const struct parameter *const global_options[] = {
    &(const struct parameter){ "dir", PARAMETER_TEXT, "DIR",
                               "The --dir of lund; by default $LUND_DIR, or the system's" },
    &(const struct parameter){ "json", PARAMETER_FLAG, NULL, "Print the result as JSON" },
    &(const struct parameter){ "help", PARAMETER_FLAG, NULL, "Explain the command" },
    &(const struct parameter){ "version", PARAMETER_FLAG, NULL, "Print lunctl's version" },
    NULL,
};

static struct spelling respell(const char *prefix, const char *name, char from, char to)
{
    struct spelling spelling;
    snprintf(spelling.text, sizeof spelling.text, "%s%s", prefix, name);
    for (char *found; (found = strchr(spelling.text, from));)
        *found = to;
    return spelling;
}

struct spelling command_spelling(const struct command *command)
{
    return respell("", command->operation->name, '.', ' ');
}

struct spelling parameter_spelling(const struct parameter *parameter)
{
    return parameter->positional ? respell("", parameter->placeholder, '_', '-')
                                 : respell("--", parameter->name, '_', '-');
}

bool command_has_noun(const struct command *command, const char *noun)
{
    const char *name = command->operation->name;
    return strcspn(name, ".") == strlen(noun) && !strncmp(name, noun, strlen(noun));
}

struct parameter_list command_parameters(const struct command *command)
{
    struct parameter_list list = {};
    size_t count = 0;
    parameters_for_each(parameter, command->operation->parameters)
        list.items[count++] = parameter;
    list.items[count] = command->own_option;
    return list;
}

int drives_append(json_t *drives, const char *name, struct error *error)
{
    char absolute[DRIVE_PATH_MAX_BYTES + 1];
    int err = device_name_absolute(name, NULL, absolute, error);
    if (!err && json_array_append_new(drives, json_string(absolute)))
        return error_set(error, -EILSEQ,
                         "The drive name \"%s\" is not UTF-8. Name it through a symbolic link.",
                         name_printable(absolute).text);
    return err;
}
