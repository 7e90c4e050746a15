#include "controller/import_trial.h"

#include "controller/report.h"

static const struct pool_identity *newest_of(const struct sightings *found)
{
    const struct pool_identity *newest = &found->items[0].identity;
    for (unsigned i = 1; i < found->count; i++)
        if (found->items[i].identity.generation > newest->generation)
            newest = &found->items[i].identity;
    return newest;
}

static bool is_found(const struct sightings *found, unsigned drive_id)
{
    for (unsigned i = 0; i < found->count; i++)
        if (found->items[i].identity.drive_id == drive_id && !found->items[i].identity.abandoned)
            return true;
    return false;
}

/* `what` is the part of the pool that the marked drives are. */
static int check_found(const struct sightings *found, const bool *marked, const char *what,
                       struct error *error)
{
    struct error ids = {};
    unsigned count = 0;
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        if (marked[id] && !is_found(found, id))
            error_append(&ids, "%s%u", count++ ? ", " : "", id);
    if (!count)
        return 0;
    return error_set(error, -ENODEV,
                     "This host does not reach all of the %s of pool %s: it lacks %s %s. Nothing "
                     "was written. `lunctl drive list %s` on the pool's owner gives the paths.",
                     what, newest_of(found)->name, count > 1 ? "drives" : "drive", ids.text,
                     newest_of(found)->name);
}

int import_trial(struct command *command, const struct sightings *found)
{
    const struct pool_identity *pool = newest_of(found);
    int err = check_found(found, pool->writes_back_to, "write-back cache", &command->error)
                  ?: check_found(found, pool->keeps_data_on, "data drives", &command->error);
    if (err)
        return err;

    json_t *drives = json_array();
    for (unsigned i = 0; i < found->count; i++)
        json_array_append_new(drives, json_pack("{so sI}", "path",
                                                text_to_json(found->items[i].path), "size_bytes",
                                                (json_int_t)found->items[i].identity.size_bytes));
    command->result = json_pack("{sb so so}", "dry_run", true, "name", text_to_json(pool->name),
                                "drives", drives);
    return 0;
}
