/* `pool unlock` and `pool rekey`. */
#include "controller/command.h"
#include "controller/opening.h"
#include "controller/remains.h"
#include "controller/report.h"
#include "controller/unlocking.h"
#include "runtime/event.h"

static int WAITS unlock(struct command *command)
{
    AUTO_WIPE struct passphrase passphrase;
    return unlocking_try(&command->kept->service,
                         unlocking_argument(command->arguments, "key", &passphrase),
                         &command->error);
}

int WAITS command_pool_unlock(struct command *command)
{
    int err = command_visit(command, unlock);
    if (!err)
        command->result = report_pool(command->kept, REPORT_QUICK);
    return err;
}

static int WAITS rekey(struct command *command)
{
    struct pool *pool = command->kept->service.pool;
    AUTO_WIPE struct passphrase current, next;
    int err = pool_rekey(pool, unlocking_argument(command->arguments, "key", &current),
                         unlocking_argument(command->arguments, "new_key", &next), &command->error);
    if (err)
        return err;

    json_t *paths = json_array();
    struct key_holders stale = pool_list_stale_keys(pool);
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        if (stale.drives[id])
            json_array_append_new(paths, text_to_json(pool_drive(pool, id)->path));
    command->result = json_pack("{so}", "absent_drives", paths);
    return 0;
}

int WAITS command_pool_rekey(struct command *command)
{
    struct kept_pool *kept = command->kept;
    int err = command_visit(command, rekey);
    if (err)
        return err;
    /* From now on, drives that missed the change are not opened on their own. */
    opening_note(kept);
    json_t *paths = json_object_get(command->result, "absent_drives");
    remains_list_strays(kept, paths);
    event_note(EVENT_POOL_REKEYED, kept->record.name, NULL, "Pool %s has a new passphrase.%s",
               kept->record.name,
               json_array_size(paths) ? " The old one still opens drives that are out." : "");
    json_object_update_new(command->result, report_pool(kept, REPORT_QUICK));
    return 0;
}
