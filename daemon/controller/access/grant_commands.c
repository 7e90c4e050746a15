/* Who may use a volume, and who does. */
#include "controller/access/host_changes.h"
#include "controller/access/pool_hosts.h"
#include "controller/volume_commands.h"

static int WAITS set_access(struct command *command, struct lun *lun, unsigned slot,
                            enum access access)
{
    struct volume_settings settings = lun_record(lun)->settings;
    grants_set(&settings.grants, slot, access);
    return lun_change(lun, &settings, &command->error)
               ?: command_succeed_with_volume(command, settings.name);
}

static int refuse_namesake(struct command *command, const char *name)
{
    return error_set(&command->error, -EEXIST,
                     "Pool %s brought a host %s of its own, whose addresses are not those of this "
                     "array's %s. Nothing was changed. Compare them with `lunctl host show %s`. If "
                     "they are one machine: lunctl host set %s --address ADDRESS --namesakes",
                     command->volume.pool, name, name, name, name);
}

/* Returns the slot of the pool's copy, which this makes if there is none. `addresses` are those of
 * the array's host, or NULL. */
static int WAITS provide_copy(struct command *command, const json_t *addresses)
{
    struct service *service = &command->kept->service;
    const char *name = argument_text(command->arguments, "host");
    int slot = pool_hosts_find(service->pool, name);
    if (slot >= 0) {
        json_auto_t *present = pool_hosts_addresses(pool_host(service->pool, slot));
        return !addresses || json_equal(present, addresses) ? slot : refuse_namesake(command, name);
    }

    if (!addresses)
        return error_set(&command->error, -ENOENT,
                         "This array has no host named %s. Nothing was changed. `lunctl host list` "
                         "shows the hosts. To add one: lunctl host create NAME --address ADDRESS",
                         name);
    if ((slot = pool_hosts_find_room(service->pool)) < 0)
        return error_set(
            &command->error, slot,
            "Pool %s has grants for %d hosts, which is the limit. Nothing was changed.",
            command->volume.pool, MAX_HOSTS);
    return pool_hosts_store(service, slot, name, addresses, &command->error) ?: slot;
}

struct grant {
    struct command *command;
    const json_t *addresses;
};

static int WAITS grant_on_worker(struct service *service, void *argument)
{
    const struct grant *grant = argument;
    struct command *command = grant->command;
    HELD_LUN struct lun *lun = command_hold_lun(command);
    int slot = lun ? provide_copy(command, grant->addresses) : -ENOENT;
    if (slot < 0)
        return slot;
    return set_access(command, lun, slot,
                      argument_flag(command->arguments, "read_only") ? ACCESS_READ : ACCESS_WRITE);
}

/* If the host changes meanwhile, that change waits for the pool's lock and so reaches this copy. */
int WAITS command_volume_grant(struct command *command)
{
    AUTO_HOST_FILE struct host_file file = {};
    int err = host_changes_deliver(command->kept, &file, &command->error);
    if (err)
        return err;
    struct grant grant = { command,
                           json_object_get(file.hosts, argument_text(command->arguments, "host")) };
    err = service_visit(&command->kept->service, grant_on_worker, &grant);
    return err == SERVICE_CLOSED ? roster_explain_closed(command->kept, &command->error) : err;
}

int WAITS command_volume_revoke(struct command *command)
{
    HELD_LUN struct lun *lun = command_hold_lun(command);
    if (!lun)
        return -ENOENT;
    const char *name = argument_text(command->arguments, "host");
    int slot = pool_hosts_find(command->kept->service.pool, name);
    if (slot < 0 || !grants_get(&lun_record(lun)->settings.grants, slot))
        return error_set(&command->error, -ENOENT,
                         "Host %s has no grant for %s. Nothing was changed. `lunctl volume show "
                         "%s` lists the grants.",
                         name, lun_name(lun), lun_name(lun));
    return set_access(command, lun, slot, ACCESS_NONE);
}

int WAITS command_volume_disconnect(struct command *command)
{
    const char *who = argument_text(command->arguments, "user");
    bool all = argument_flag(command->arguments, "all");
    if ((who && all) || (!who && !all))
        return error_set(&command->error, -EINVAL,
                         "Either name a user, as `lunctl %s show %s` lists them, or give --all.",
                         name_of_snapshot(command->volume.volume) ? "snapshot" : "volume",
                         argument_text(command->arguments, "volume"));
    HELD_LUN struct lun *lun = command_hold_lun(command);
    if (!lun)
        return -ENOENT;

    int count = lun_disconnect(lun, who, &command->error);
    if (count >= 0)
        command->result = json_pack("{ss si}", "name", lun_name(lun), "disconnected", count);
    return MIN(count, 0);
}
