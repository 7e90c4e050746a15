#include "cli/commands.h"

#include <stdio.h>
#include <string.h>

#include "cli/access.h"
#include "cli/advice.h"
#include "cli/apply.h"
#include "cli/backup.h"
#include "cli/cache.h"
#include "cli/consent.h"
#include "cli/drives.h"
#include "cli/dump.h"
#include "cli/events.h"
#include "cli/failover_test.h"
#include "cli/health.h"
#include "cli/output.h"
#include "cli/pool_check.h"
#include "cli/reports.h"
#include "cli/snapshots.h"
#include "cli/task_wait.h"
#include "cli/tasks.h"
#include "cli/top.h"
#include "common/alloc.h"
#include "common/names.h"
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
    if (!err && !argument_flag(*pool, "dry_run"))
        access_warn_of_own_hosts(&invocation->paths, *pool);
    return err;
}

static const struct parameter check = { "check", PARAMETER_FLAG, NULL,
                                        "Exit with 1 unless all is healthy" };
static const struct parameter yes = { "yes", PARAMETER_FLAG, NULL, "Do not ask first" };
static const struct parameter key_file = { "key_file", PARAMETER_TEXT, "FILE",
                                           "The file that holds the pool's passphrase" };
static const struct parameter new_key_file = { "new_key_file", PARAMETER_TEXT, "FILE",
                                               "The file that holds the new passphrase" };
static const struct parameter encrypt_flag = { "encrypt", PARAMETER_FLAG, NULL,
                                               "Encrypt it, and ask for a passphrase" };

#define OPERATION(name) (&operations[OPERATION_##name])

const struct command commands[COMMAND_COUNT] = {
    { OPERATION(STATUS), print_status, run_status, { &check } },
    { &top_operation, NULL, top_run },
    { OPERATION(STATS), print_stats },
    { OPERATION(ADVISE), advice_print },
    { OPERATION(EVENTS), events_print, events_run, { &events_follow } },
    { OPERATION(CONTROLLER_LIST), print_controllers },
    { OPERATION(POOL_CREATE), print_pool_created, NULL, { &key_file, &encrypt_flag } },
    { OPERATION(POOL_LIST), print_pools },
    { OPERATION(POOL_SHOW), print_pool },
    { OPERATION(POOL_LOST), print_losses },
    { OPERATION(POOL_IMPORT), print_pool_imported, run_import, { &key_file } },
    { OPERATION(POOL_EXPORT), print_pool_exported },
    { OPERATION(POOL_DESTROY), print_destroyed, consent_run, { &yes } },
    { OPERATION(POOL_UNLOCK), print_pool_unlocked, NULL, { &key_file } },
    { OPERATION(POOL_REKEY), print_pool_rekeyed, NULL, { &key_file, &new_key_file } },
    { OPERATION(POOL_ERASE), print_destroyed, consent_run, { &yes } },
    { OPERATION(POOL_HANDOVER), print_pool_handed_over },
    { OPERATION(POOL_GROW), print_pool_grown },
    { OPERATION(POOL_MIGRATE), print_pool_migrated },
    { OPERATION(POOL_SCRUB), print_tasks_steered },
    { OPERATION(POOL_SET), print_pool_set },
    { OPERATION(POOL_CHECK), pool_check_print, pool_check_run },
    { OPERATION(DRIVE_LIST), print_drives },
    { OPERATION(DRIVE_SET), print_drives_set },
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
    { OPERATION(VOLUME_DESTROY), print_destroyed, consent_run, { &yes } },
    { OPERATION(VOLUME_CLONE), print_cloned },
    { &backup_operation, backup_print, backup_run },
    { OPERATION(VOLUME_GRANT), print_granted },
    { OPERATION(VOLUME_REVOKE), print_revoked },
    { OPERATION(VOLUME_DISCONNECT), print_disconnected },
    { OPERATION(SNAPSHOT_CREATE), print_snapshots_created },
    { OPERATION(SNAPSHOT_LIST), print_snapshots },
    { OPERATION(SNAPSHOT_SHOW), print_snapshot },
    { OPERATION(SNAPSHOT_ROLLBACK), print_rolled_back, consent_run, { &yes } },
    { OPERATION(SNAPSHOT_DESTROY), print_destroyed, consent_run, { &yes } },
    { OPERATION(HOST_CREATE), print_host },
    { OPERATION(HOST_LIST), print_hosts },
    { OPERATION(HOST_SHOW), print_host },
    { OPERATION(HOST_SET), print_host },
    { OPERATION(HOST_DESTROY), print_host_destroyed },
    { OPERATION(CACHE_ADD), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_SHOW), print_cache },
    { OPERATION(CACHE_SET), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_REPLACE), print_cache_changed, cache_change_run },
    { OPERATION(CACHE_REMOVE), print_cache_changed, cache_change_run },
    { OPERATION(ATTACH), print_attached },
    { OPERATION(DETACH), print_detached },
    { &failover_test_operation, failover_test_print, failover_test_run, { &yes } },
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

struct parameter_list command_parameters(const struct command *command)
{
    struct parameter_list list = {};
    size_t count = 0;
    parameters_for_each(parameter, command->operation->parameters)
        if (parameter->type != PARAMETER_SECRET)
            list.items[count++] = parameter;
    parameters_for_each(parameter, command->own_options)
        list.items[count++] = parameter;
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
