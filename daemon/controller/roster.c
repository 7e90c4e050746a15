#include "controller/roster.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "controller/controller.h"
#include "runtime/worker.h"

enum { FILE_VERSION = 1, MAX_FORMER_DRIVES = 2 * POOL_MAX_DRIVES };

static char *file_path(const struct controller *controller)
{
    return alloc_printf("%s/pools.json", controller->paths.state_dir);
}

struct kept_pool *roster_by_name(const struct roster *roster, const char *name)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (strcmp(kept->record.name, name) == 0)
            return kept;
    return NULL;
}

struct kept_pool *roster_by_id(const struct roster *roster, struct pool_id id)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (pool_id_equal(kept->record.id, id))
            return kept;
    return NULL;
}

unsigned roster_count(const struct roster *roster)
{
    unsigned count = 0;
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        count++;
    return count;
}

static int check_vacancy(const struct controller *controller, struct pool_id id, const char *name,
                         struct error *error)
{
    const struct roster *roster = &controller->roster;
    if (controller->stopping)
        return error_set(error, -ESHUTDOWN, "lund is stopping. Nothing was changed.");
    if (roster_by_id(roster, id))
        return error_set(error, -EALREADY, "Pool %s is already imported.",
                         roster_by_id(roster, id)->record.name);
    if (roster_by_name(roster, name))
        return error_set(error, -EEXIST, "There is already a pool named %s. Nothing was written.",
                         name);

    if (roster_count(roster) == MAX_POOLS)
        return error_set(error, -ERANGE,
                         "A controller keeps %d pools at most. Nothing was written. Export one "
                         "first.",
                         MAX_POOLS);
    return 0;
}

void WAITS roster_free_pool(struct kept_pool *kept)
{
    latch_wait(&kept->holds);
    close(kept->service.changed_fd);
    free(kept->record.members);
    free(kept);
}

int roster_add(struct controller *controller, struct pool_id id, const char *name,
               struct kept_pool **added, struct error *error)
{
    int err = check_vacancy(controller, id, name, error);
    if (err)
        return err;
    int changed_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (changed_fd < 0)
        return error_set(error, -errno, "Cannot add pool %s: %m. Nothing was written.", name);

    struct kept_pool *kept = NEW(struct kept_pool);
    kept->controller = controller;
    kept->service.paths = &controller->paths;
    kept->service.connections = controller->connections;
    kept->service.changed_fd = changed_fd;
    kept->record.id = id;
    snprintf(kept->record.name, sizeof kept->record.name, "%s", name);
    error_set(&kept->reason, 0, "It is being opened.");
    list_append(&controller->roster.pools, &kept->link);
    *added = kept;
    return 0;
}

void roster_remove(struct kept_pool *kept)
{
    assert(!kept->open);
    list_remove(&kept->controller->roster.pools, &kept->link);
    kept->gone = true;
    error_set(&kept->reason, 0, "It has just been exported or destroyed.");
    eventfd_write(kept->service.changed_fd, 1);
}

void roster_remember_drives(struct roster *roster, const struct pool_record *record)
{
    json_t *paths = roster->former_drives;
    for (unsigned i = 0; i < record->member_count; i++) {
        json_t *path = text_to_json(record->members[i].path);
        for (size_t at = json_array_size(paths); at--;)
            if (json_equal(json_array_get(paths, at), path))
                json_array_remove(paths, at);
        json_array_append_new(paths, path);
    }
    while (json_array_size(paths) > MAX_FORMER_DRIVES)
        json_array_remove(paths, 0);
}

static int refuse_file(const char *path, const char *cause, struct error *error)
{
    return error_set(error, -EINVAL,
                     "%s, the list of known pools, cannot be read: %s. The pools themselves are "
                     "unharmed. Move the file away, start lund, and run `lunctl pool import`.",
                     path, cause);
}

static int add_recorded(struct controller *controller, const char *path, json_t *json,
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
    kept->recorded = kept->listed = kept->starting = true;
    latch_raise(&controller->roster.starting);
    return 0;
}

int roster_load(struct controller *controller, struct error *error)
{
    controller->roster.former_drives = json_array();
    AUTO_FREE char *path = file_path(controller);
    if (access(path, F_OK) && errno == ENOENT)
        return 0;

    json_error_t problem;
    json_auto_t *file = json_load_file(path, 0, &problem);
    if (json_integer_value(json_object_get(file, "version")) > FILE_VERSION)
        return refuse_file(path, "a newer lund wrote it", error);

    json_t *pools, *former_drives;
    if (!file || json_unpack_ex(file, &problem, 0, "{so so}", "pools", &pools, "former_drives",
                                &former_drives))
        return refuse_file(path, problem.text, error);
    if (!json_is_array(pools))
        return refuse_file(path, "\"pools\" is not a list", error);

    for (size_t i = 0; i < json_array_size(former_drives); i++)
        if (json_is_string(json_array_get(former_drives, i)))
            json_array_append(controller->roster.former_drives, json_array_get(former_drives, i));

    int err = 0;
    for (size_t i = 0; !err && i < json_array_size(pools); i++)
        err = add_recorded(controller, path, json_array_get(pools, i), error);
    return err;
}

static char *file_text(const struct roster *roster)
{
    json_t *pools = json_array();
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (kept->recorded)
            json_array_append_new(pools, record_to_json(&kept->record));
    json_auto_t *file = json_pack("{si so sO}", "version", FILE_VERSION, "pools", pools,
                                  "former_drives", roster->former_drives);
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

int WAITS roster_save(struct controller *controller, struct error *error)
{
    struct roster *roster = &controller->roster;
    WITH_MUTEX(&roster->saving);
    char *text = file_text(roster);
    bool current = !roster->unsaved && roster->saved_text && strcmp(text, roster->saved_text) == 0;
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

void WAITS roster_release(struct roster *roster)
{
    for (struct kept_pool *kept; (kept = list_pop(&roster->pools, struct kept_pool, link));)
        roster_free_pool(kept);
    json_decref(roster->former_drives);
    free(roster->saved_text);
}

static int refuse_unknown(const struct roster *roster, const char *name, struct error *error)
{
    struct nearest nearest = { .typed = name };
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (kept->listed)
            nearest_offer(&nearest, kept->record.name);

    error_set(error, -ENOENT, "There is no pool named %s.", name);
    if (nearest_is_close(&nearest))
        nearest_suggest(&nearest, error);
    else
        error_append(error, " `lunctl pool list` shows the pools, and `lunctl pool import` those "
                            "that could be imported.");
    return -ENOENT;
}

int roster_hold(const struct roster *roster, const char *name, struct kept_pool **held,
                struct error *error)
{
    struct kept_pool *found = roster_by_name(roster, name);
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (!found && strcasecmp(pool_id_text(kept->record.id).text, name) == 0)
            found = kept;
    if (!found || !found->listed)
        return refuse_unknown(roster, name, error);

    latch_raise(&found->holds);
    *held = found;
    return 0;
}

void roster_drop(struct kept_pool **kept)
{
    if (*kept)
        latch_lower(&(*kept)->holds);
}

static int compare_names(const void *first, const void *second)
{
    return strcmp((*(struct kept_pool *const *)first)->record.name,
                  (*(struct kept_pool *const *)second)->record.name);
}

struct held_pools roster_hold_all(const struct roster *roster)
{
    struct held_pools held = {};
    list_for_each(kept, &roster->pools, struct kept_pool, link) {
        if (kept->listed) {
            latch_raise(&kept->holds);
            held.pools[held.count++] = kept;
        }
    }
    qsort(held.pools, held.count, sizeof held.pools[0], compare_names);
    return held;
}

void roster_drop_all(struct held_pools *held)
{
    for (unsigned i = 0; i < held->count; i++)
        roster_drop(&held->pools[i]);
}

enum whereabouts WAITS roster_locate(struct kept_pool *kept, uint64_t deadline_ns)
{
    while (kept->starting)
        if (!condition_wait_until(&kept->controller->roster.starting.lowered, deadline_ns))
            return POOL_UNDER_WAY;
    return POOL_HERE;
}

int roster_explain_closed(const struct kept_pool *kept, struct error *error)
{
    return error_set(error, SERVICE_CLOSED, "Pool %s is not open. %s", kept->record.name,
                     kept->reason.text);
}
