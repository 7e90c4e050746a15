#include "cli/plan.h"

#include <inttypes.h>
#include <string.h>

#include "cli/keys.h"
#include "cli/plan_access.h"
#include "cli/plan_domains.h"
#include "common/alloc.h"
#include "common/limits.h"
#include "common/units.h"

json_t *plan_change(enum operation_id id, json_t *arguments, json_t *description)
{
    return json_pack("{ss sO so}", "operation", operations[id].name, "arguments", arguments,
                     "description", description);
}

/* A new object with the members of an array of reports under their names. */
static json_t *by_name(const json_t *reports)
{
    json_t *index = json_object(), *report;
    size_t i;
    json_array_foreach(reports, i, report)
        json_object_set(index, text_of(report, "name"), report);
    return index;
}

void plan_note_unnamed(struct plan *plan, const char *kind, json_t *unnamed)
{
    const char *name;
    json_t *report;
    json_object_foreach(unnamed, name, report)
        json_array_append_new(
            plan->notes, json_sprintf("%s %s is not in the file, and stays as it is.", kind, name));
}

static struct units_text show_value(const struct parameter *parameter, const json_t *value)
{
    if (parameter->type == PARAMETER_SIZE || parameter->type == PARAMETER_RATE)
        return units_exact_size(json_integer_value(value));
    struct units_text shown = {};
    json_dumpb(value, shown.text, sizeof shown.text - 1, JSON_ENCODE_ANY);
    return shown;
}

/* Has lund check a request, and its drives. */
static int try_request(const struct paths *paths, enum operation_id id, const struct wanted *wanted,
                       json_t **result, struct error *error)
{
    json_auto_t *trial = json_copy(wanted->arguments);
    json_object_set_new(trial, "dry_run", json_true());
    if (!client_call(paths, id, trial, result, error))
        return 0;
    return settings_refuse(
        wanted->place, NULL, error, "%s%s", error->text,
        strstr(error->text, "--force")
            ? " (apply erases no drive: that option is for the command that adds it.)"
            : "");
}

/* To the arguments that create the pool. */
static int add_key(const struct wanted_pool *pool, struct error *error)
{
    if (pool->encrypted && !pool->key_file)
        return settings_refuse(pool->pool.place, "encrypted", error,
                               "There is no pool %s, and to create it encrypted the key "
                               "\"key_file\" is needed. Or first run: lunctl pool create --encrypt",
                               text_of(pool->pool.arguments, "pool"));
    if (pool->key_file && keys_read_file(pool->key_file, pool->pool.arguments, "key", error))
        return settings_refuse(pool->pool.place, "key_file", error, "%s", error->text);
    return 0;
}

static int check_encryption(const struct wanted_pool *pool, const json_t *report,
                            struct error *error)
{
    if (pool->encrypted && !argument_flag(report, "encrypted"))
        return settings_refuse(pool->pool.place, "encrypted", error,
                               "Pool %s is not encrypted, and only a new pool can be. Correct the "
                               "file, or copy its volumes to a new pool.",
                               text_of(report, "name"));
    return 0;
}

static int plan_new_pool(const struct paths *paths, const struct wanted *pool, json_t **layout,
                         struct plan *plan, struct error *error)
{
    const char *name = text_of(pool->arguments, "pool");
    parameters_for_each(parameter, operations[OPERATION_POOL_CREATE].parameters) {
        if (parameter->required && !json_object_get(pool->arguments, parameter->name))
            return settings_refuse(
                pool->place, NULL, error,
                "There is no pool %s, and to create it the key \"%s\" is needed.", name,
                parameter->name);
    }
    int err = try_request(paths, OPERATION_POOL_CREATE, pool, layout, error);
    if (err)
        return err;

    json_t *change = plan_change(
        OPERATION_POOL_CREATE, pool->arguments,
        json_sprintf("create %spool %s",
                     json_object_get(pool->arguments, "key") ? "encrypted " : "", name));
    json_object_set(change, "layout", *layout);
    json_array_append_new(plan->changes, change);
    return 0;
}

/* A new array of the wanted drives that are not among `members`. */
static json_t *strangers(const struct wanted *wanted, const json_t *members)
{
    json_t *result = json_array(), *drive;
    size_t i;
    json_array_foreach(json_object_get(wanted->arguments, "drives"), i, drive) {
        if (drives_find(members, json_string_value(drive)) < 0)
            json_array_append(result, drive);
    }
    return result;
}

static int check_pool(const struct wanted *pool, const json_t *report, struct plan *plan,
                      struct error *error)
{
    const char *name = text_of(report, "name");
    if (!pool_is_open(report) || !strcmp(text_of(report, "state"), "failed"))
        return settings_refuse(pool->place, NULL, error, "Pool %s is %s. %s", name,
                               text_of(report, "state"), text_of(report, "reason"));

    parameters_for_each(parameter, operations[OPERATION_POOL_CREATE].parameters) {
        const json_t *value = json_object_get(pool->arguments, parameter->name);
        const json_t *present = reported_value(report, parameter);
        bool is_default = json_is_integer(value) && !json_integer_value(value);
        if (array_file_has_key(parameter) && value && !is_default && !json_equal(value, present))
            return settings_refuse(
                pool->place, parameter->name, error,
                "Pool %s has %s %s, not %s, and apply never moves data. Correct the file, or run: "
                "lunctl pool migrate %s --%s %s",
                name, parameter->name, show_value(parameter, present).text,
                show_value(parameter, value).text, name, parameter->name,
                json_string_value(value) ?: show_value(parameter, value).text);
    }

    json_auto_t *members = reported_drives(report, "data"), *others = strangers(pool, members);
    size_t count = json_array_size(json_object_get(pool->arguments, "drives"));
    if (count && count != json_array_size(members))
        return settings_refuse(pool->place, "drives", error,
                               "Pool %s has %zu drives, not %zu, and apply never moves data. "
                               "Correct the file, or run: lunctl %s %s DRIVE...",
                               name, json_array_size(members), count,
                               count > json_array_size(members) ? "pool grow" : "drive remove",
                               name);
    /* No error: a member is known by its label, and may well have moved since the file was made. */
    size_t i;
    json_t *drive;
    json_array_foreach(others, i, drive)
        json_array_append_new(plan->notes,
                              json_sprintf("Pool %s has no drive at %s, and keeps those it has.",
                                           name, json_string_value(drive)));
    return 0;
}

/* A new pool's report has no settings, so all that the file gives are set. */
static void plan_upkeep(const struct wanted *upkeep, const json_t *report, struct plan *plan)
{
    struct error differences = {};
    parameters_for_each(parameter, operations[OPERATION_POOL_SET].parameters) {
        const json_t *value = json_object_get(upkeep->arguments, parameter->name);
        if (array_file_has_key(parameter) && value &&
            !json_equal(value, reported_value(report, parameter)))
            error_append(&differences, ", %s to %s", parameter->name,
                         show_value(parameter, value).text);
    }
    if (*differences.text)
        json_array_append_new(plan->changes,
                              plan_change(OPERATION_POOL_SET, upkeep->arguments,
                                          json_sprintf("change pool %s:%s", text_of(report, "name"),
                                                       differences.text + 1)));
}

static int plan_spares(const struct paths *paths, const struct wanted_pool *pool,
                       const json_t *report, struct plan *plan, struct error *error)
{
    const struct wanted *spares = &pool->spares;
    const char *name = text_of(report, "name");
    json_auto_t *present = reported_drives(report, "spare"),
                *data = reported_drives(report, "data");
    json_auto_t *absent = strangers(spares, present), *added = json_array();
    size_t i;
    json_t *drive;
    json_array_foreach(present, i, drive) {
        if (drives_find(json_object_get(spares->arguments, "drives"), json_string_value(drive)) < 0)
            json_array_append_new(plan->notes,
                                  json_sprintf("Spare %s is not in the file, and stays as it is.",
                                               json_string_value(drive)));
    }
    json_array_foreach(absent, i, drive) {
        if (drives_find(data, json_string_value(drive)) < 0)
            json_array_append(added, drive);
        else
            json_array_append_new(
                plan->notes, json_sprintf("Spare %s has taken over, and holds data of pool %s.",
                                          json_string_value(drive), name));
    }
    if (!json_array_size(added))
        return 0;

    json_auto_t *arguments = json_pack("{ss sO}", "pool", name, "drives", added), *result = NULL;
    plan_name_domains(pool, arguments);
    json_array_append_new(
        plan->changes,
        plan_change(OPERATION_SPARE_ADD, arguments,
                    json_sprintf("add %zu spare%s to pool %s", json_array_size(added),
                                 json_array_size(added) > 1 ? "s" : "", name)));
    return try_request(paths, OPERATION_SPARE_ADD, &(struct wanted){ spares->place, arguments },
                       &result, error);
}

/* What the file leaves out stays as it is. The flag `risk_data_loss` only permits a mode. */
static int plan_cache_mode(const struct paths *paths, const struct wanted *cache,
                           const json_t *report, struct plan *plan, struct error *error)
{
    const char *mode = argument_text(cache->arguments, "mode");
    bool ends_pause = argument_flag(cache->arguments, "risk_data_loss") &&
                      !strcmp(text_of(report, "state"), "paused") &&
                      json_array_size(json_object_get(report, "drives")) == 1 &&
                      !argument_flag(report, "risk_data_loss");
    if (!mode || (!strcmp(mode, text_of(report, "mode")) && !ends_pause))
        return 0;

    json_auto_t *arguments = json_copy(cache->arguments), *result = NULL;
    json_object_del(arguments, "drives");
    json_array_append_new(plan->changes,
                          plan_change(OPERATION_CACHE_SET, arguments,
                                      json_sprintf("set the cache of pool %s to %s",
                                                   text_of(arguments, "pool"), mode)));
    return try_request(paths, OPERATION_CACHE_SET, &(struct wanted){ cache->place, arguments },
                       &result, error);
}

static int plan_cache(const struct paths *paths, const struct wanted_pool *pool,
                      const json_t *report, struct plan *plan, struct error *error)
{
    const char *name = text_of(pool->pool.arguments, "pool");
    json_auto_t *members = reported_drives(report, "cache"),
                *added = strangers(&pool->cache, members);
    size_t wanted_count = json_array_size(json_object_get(pool->cache.arguments, "drives"));
    if (wanted_count - json_array_size(added) < json_array_size(members)) {
        json_array_append_new(
            plan->notes,
            json_sprintf("The cache of pool %s has drives that are not in the file, and stays "
                         "as it is. To drop it: lunctl cache remove %s",
                         name, name));
        return 0;
    }
    if (!json_array_size(added))
        return plan_cache_mode(paths, &pool->cache, json_object_get(report, "cache"), plan, error);

    json_auto_t *arguments = json_copy(pool->cache.arguments), *result = NULL;
    json_object_set(arguments, "drives", added);
    plan_name_domains(pool, arguments);
    json_array_append_new(
        plan->changes,
        plan_change(OPERATION_CACHE_ADD, arguments,
                    json_sprintf("add %zu cache drive%s to pool %s", json_array_size(added),
                                 json_array_size(added) > 1 ? "s" : "", name)));
    return try_request(paths, OPERATION_CACHE_ADD, &(struct wanted){ pool->cache.place, arguments },
                       &result, error);
}

static bool becomes_thin(const struct wanted *volume, const json_t *report)
{
    return argument_flag(report, "thick") && !argument_flag(volume->arguments, "thick");
}

static void plan_settings(const struct wanted *volume, const json_t *report, struct plan *plan)
{
    json_auto_t *arguments = json_copy(volume->arguments);
    json_object_del(arguments, "size");

    struct error differences = {};
    parameters_for_each(parameter, operations[OPERATION_VOLUME_SET].parameters) {
        const json_t *value = json_object_get(arguments, parameter->name);
        const json_t *present = reported_value(report, parameter);
        if (array_file_has_key(parameter) && !json_equal(value, present))
            error_append(&differences, ", %s from %s to %s", parameter->name,
                         show_value(parameter, present).text, show_value(parameter, value).text);
    }
    if (!*differences.text)
        return;

    /* Room that is given back may be needed by any other change. */
    size_t position = becomes_thin(volume, report) ? 0 : json_array_size(plan->changes);
    json_array_insert_new(
        plan->changes, position,
        plan_change(OPERATION_VOLUME_SET, arguments,
                    json_sprintf("change %s:%s", text_of(report, "name"), differences.text + 1)));
}

static size_t count_scheduled(const json_t *snapshots, const char *schedule)
{
    size_t count = 0, i, j;
    json_t *snapshot, *name;
    json_array_foreach(snapshots, i, snapshot) {
        json_array_foreach(json_object_get(snapshot, "schedules"), j, name)
            count += !strcmp(json_string_value(name), schedule);
    }
    return count;
}

/* A schedule that is off keeps all its snapshots, so turning it on can lower its count too. */
static int check_retention(const struct paths *paths, const struct wanted *volume,
                           const json_t *report, struct error *error)
{
    static const char *const schedules[] = { "hourly", "daily", "weekly" };
    const char *name = text_of(report, "name");
    for (size_t i = 0; number_of(report, "snapshots") && i < ARRAY_COUNT(schedules); i++) {
        AUTO_FREE char *key = alloc_printf("keep_%s", schedules[i]);
        uint64_t wanted = number_of(volume->arguments, key), present = number_of(report, key);
        if (!wanted || (present && wanted >= present))
            continue;
        json_auto_t *arguments = json_pack("{ss}", "of", name), *snapshots = NULL;
        int err = client_call(paths, OPERATION_SNAPSHOT_LIST, arguments, &snapshots, error);
        if (err)
            return err;
        size_t count = count_scheduled(snapshots, schedules[i]);
        if (count > wanted)
            return settings_refuse(volume->place, key, error,
                                   "%s has %zu %s snapshots, and apply never destroys one. Correct "
                                   "the file, or lose the oldest with: lunctl volume set %s "
                                   "--keep-%s %" PRIu64,
                                   name, count, schedules[i], name, schedules[i], wanted);
    }
    return 0;
}

static int plan_volume(const struct wanted *volume, const json_t *report, struct plan *plan,
                       struct error *error)
{
    const char *name = text_of(volume->arguments, "volume");
    uint64_t bytes = number_of(volume->arguments, "size");
    struct units_text size = units_exact_size(bytes);
    if (!report) {
        json_array_append_new(plan->changes,
                              plan_change(OPERATION_VOLUME_CREATE, volume->arguments,
                                          json_sprintf("create volume %s of %s", name, size.text)));
        return 0;
    }

    uint64_t present_bytes = number_of(report, "size_bytes");
    struct units_text present = units_exact_size(present_bytes);
    if (bytes < present_bytes)
        return settings_refuse(
            volume->place, "size", error,
            "%s has %s, and apply never shrinks a volume. Correct the file, or lose "
            "the data past %s with: lunctl volume resize %s --size %s --shrink",
            name, present.text, size.text, name, size.text);
    plan_settings(volume, report, plan);
    if (bytes > present_bytes) {
        json_auto_t *arguments = json_pack("{ss ss}", "volume", name, "size", size.text);
        json_array_append_new(plan->changes, plan_change(OPERATION_VOLUME_RESIZE, arguments,
                                                         json_sprintf("grow %s from %s to %s", name,
                                                                      present.text, size.text)));
    }
    return 0;
}

/* `report` is a POOL, or the PLAN of a new one. */
static int plan_volumes(const struct paths *paths, const struct wanted_pool *pool,
                        const json_t *report, struct plan *plan, struct error *error)
{
    json_auto_t *unnamed = by_name(json_object_get(report, "volumes"));
    uint64_t usable_bytes = number_of(report, "usable_bytes"), needed_bytes = 0;
    uint64_t free_bytes = usable_bytes - MIN(number_of(report, "used_bytes"), usable_bytes);
    for (unsigned i = 0; i < pool->volume_count; i++) {
        const struct wanted *volume = &pool->volumes[i];
        const char *name = text_of(volume->arguments, "volume");
        const json_t *present = json_object_get(unnamed, name);
        int err = check_retention(paths, volume, present, error)
                      ?: plan_volume(volume, present, plan, error);
        if (err)
            return err;

        uint64_t bytes = number_of(volume->arguments, "size"),
                 used_bytes = number_of(present, "used_bytes");
        if (argument_flag(volume->arguments, "thick"))
            needed_bytes += bytes - MIN(used_bytes, bytes);
        /* At best: only the pool knows how much of it has been written. */
        if (becomes_thin(volume, present))
            free_bytes += used_bytes;
        json_object_del(unnamed, name);
    }

    const char *name = text_of(report, "name");
    size_t count = pool->volume_count + json_object_size(unnamed);
    if (count > POOL_MAX_VOLUMES)
        return settings_refuse(pool->pool.place, "volumes", error,
                               "Pool %s would have %zu volumes. The limit is %d.", name, count,
                               POOL_MAX_VOLUMES);
    if (needed_bytes > free_bytes)
        return settings_refuse(pool->pool.place, "volumes", error,
                               "The thick volumes need %s more, and pool %s has %s free. Make them "
                               "smaller, or thin.",
                               units_size(needed_bytes).text, name, units_size(free_bytes).text);
    plan_note_unnamed(plan, "Volume", unnamed);
    return 0;
}

int plan_make(const struct paths *paths, const struct array_file *file, struct plan *plan,
              struct error *error)
{
    *plan = (struct plan){ .changes = json_array(), .notes = json_array() };
    json_auto_t *reports = NULL;
    int err = client_call(paths, OPERATION_POOL_LIST, NULL, &reports, error);
    json_auto_t *unnamed = by_name(reports), *hosts = json_object();
    err = err ?: plan_hosts(paths, file, hosts, plan, error);

    for (unsigned i = 0; i < file->pool_count && !err; i++) {
        const struct wanted_pool *pool = &file->pools[i];
        const char *name = text_of(pool->pool.arguments, "pool");
        json_auto_t *report = json_incref(json_object_get(unnamed, name));
        json_object_del(unnamed, name);
        if (report) {
            err = check_pool(&pool->pool, report, plan, error)
                      ?: check_encryption(pool, report, error);
            plan_domains(pool, report, plan);
        } else {
            plan_name_domains(pool, pool->pool.arguments);
            err = add_key(pool, error) ?: plan_new_pool(paths, &pool->pool, &report, plan, error);
        }
        if (!err)
            plan_upkeep(&pool->upkeep, report, plan);
        err = err ?: plan_spares(paths, pool, report, plan, error);
        err = err ?: plan_cache(paths, pool, report, plan, error);
        err = err ?: plan_volumes(paths, pool, report, plan, error);
        err = err ?: plan_grants(pool, report, hosts, plan, error);
    }
    plan_note_unnamed(plan, "Pool", unnamed);
    return err;
}

void plan_release(struct plan *plan)
{
    json_decref(plan->changes);
    json_decref(plan->notes);
}
