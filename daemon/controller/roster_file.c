#include "controller/roster_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/worker.h"

enum { FILE_VERSION = 1 };

static char *file_path(const struct controller *controller)
{
    return alloc_printf("%s/pools.json", controller->paths.state_dir);
}

static int refuse_file(const char *path, const char *cause, struct error *error)
{
    return error_set(error, -EINVAL,
                     "%s, the list of known pools, cannot be read: %s. The pools themselves are "
                     "unharmed. Move the file away, start lund, and run `lunctl pool import`.",
                     path, cause);
}

static int WAITS add_recorded(struct controller *controller, const char *path, json_t *json,
                              struct error *error)
{
    struct pool_record record;
    struct kept_pool *kept = NULL;
    int err = record_from_json(json, &record)
                  ? roster_add(controller, record.id, record.name, &kept, error)
                  : -EINVAL;
    if (!kept) {
        free(record.members);
        bool malformed = err == -EINVAL || err == -EEXIST || err == -EALREADY || err == -ERANGE;
        return malformed ? refuse_file(path, "a pool's entry is damaged", error) : err;
    }

    kept->record = record;
    kept->recorded = kept->listed = kept->awaited = true;
    roster_publish(kept);
    return 0;
}

int WAITS roster_file_load(struct controller *controller, struct error *error)
{
    AUTO_FREE char *path = file_path(controller);
    json_auto_t *file = NULL;
    struct error cause;
    if (record_read_file(path, FILE_VERSION, &file, &cause))
        return refuse_file(path, cause.text, error);
    if (!file)
        return 0;

    json_error_t problem;
    json_t *pools, *former_drives;
    if (json_unpack_ex(file, &problem, 0, "{so so}", "pools", &pools, "former_drives",
                       &former_drives))
        return refuse_file(path, problem.text, error);
    if (!json_is_array(pools))
        return refuse_file(path, "\"pools\" is not a list", error);

    struct pool_record former = {};
    for (size_t i = 0; i < json_array_size(former_drives); i++)
        if (json_is_string(json_array_get(former_drives, i)))
            record_add_member(&former, i, DRIVE_DATA,
                              json_string_value(json_array_get(former_drives, i)));
    roster_remember_drives(&controller->roster, &former);
    free(former.members);

    int err = 0;
    for (size_t i = 0; !err && i < json_array_size(pools); i++)
        err = add_recorded(controller, path, json_array_get(pools, i), error);
    return err;
}

static char *file_text(const struct roster *roster)
{
    json_t *pools = json_array();
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (kept->recorded && !kept->record.once)
            json_array_append_new(pools, record_to_json(&kept->record));
    json_auto_t *file = json_pack("{si so so}", "version", FILE_VERSION, "pools", pools,
                                  "former_drives", roster_former_drives(roster));
    char *text = json_dumps(file, JSON_INDENT(2));
    assert(text);
    return text;
}

struct file_contents {
    const char *path, *text;
};

static int write_file(void *argument)
{
    const struct file_contents *contents = argument;
    return record_write_file(contents->path, contents->text);
}

int WAITS roster_file_save(struct controller *controller, struct error *error)
{
    struct roster *roster = &controller->roster;
    WITH_BOARD(&roster->board);
    roster_refresh(roster);
    char *text = file_text(roster);
    uint64_t *last_saver = board_last_saver(&roster->board);
    uint64_t self = pair_self(controller->pair)->token;
    bool current = *last_saver == self && !roster->unsaved && strcmp(text, roster->saved_text) == 0;
    *last_saver = self;
    free(roster->saved_text);
    roster->saved_text = text;
    if (current)
        return 0;

    AUTO_FREE char *path = file_path(controller);
    int err = run_blocking(write_file, &(struct file_contents){ path, text });
    roster->unsaved = err;
    if (err)
        return error_set(error, err, "Cannot write %s, the list of known pools: %s.", path,
                         strerror(-err));
    return 0;
}
