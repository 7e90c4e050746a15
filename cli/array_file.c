#include "cli/array_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/commands.h"
#include "common/alloc.h"
#include "common/names.h"
#include "common/units.h"
#include "qos/limits.h"

enum { MAX_POOLS = 64, MAX_OTHER_KEYS = 11 };

bool array_file_has_key(const struct parameter *parameter)
{
    return !parameter->positional && parameter->type != PARAMETER_SECRET &&
           parameter->type != PARAMETER_DOMAINS && strcmp(parameter->name, "force") != 0 &&
           strcmp(parameter->name, "dry_run") != 0;
}

json_t *reported_value(const json_t *report, const struct parameter *parameter)
{
    AUTO_FREE char *key =
        alloc_printf("%s%s", parameter->name, parameter->type == PARAMETER_SIZE ? "_bytes" : "");
    return json_object_get(report, key);
}

static int compare_places(const void *first, const void *second)
{
    static const char *const keys[] = { "span", "slot", "id" };
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++) {
        uint64_t a = number_of(*(json_t *const *)first, keys[i]);
        uint64_t b = number_of(*(json_t *const *)second, keys[i]);
        if (a != b)
            return a < b ? -1 : 1;
    }
    return 0;
}

json_t *reported_drives(const json_t *pool, const char *role)
{
    const json_t *drives = json_object_get(pool, "drives");
    AUTO_FREE json_t **chosen = NEW_ARRAY(json_t *, json_array_size(drives) + 1);
    size_t count = 0, i;
    json_t *drive;
    json_array_foreach(drives, i, drive) {
        if (text_is(drive, "role", role) && !argument_flag(drive, "leaving"))
            chosen[count++] = drive;
    }
    qsort(chosen, count, sizeof(json_t *), compare_places);

    json_t *paths = json_array();
    for (i = 0; i < count; i++)
        json_array_append(paths, json_object_get(chosen[i], "path"));
    return paths;
}

int drives_find(const json_t *drives, const char *name)
{
    struct stat sought, other;
    bool exists = !stat(name, &sought);
    for (size_t i = 0; i < json_array_size(drives); i++) {
        const char *path = json_string_value(json_array_get(drives, i));
        if (!strcmp(path, name) || (exists && !stat(path, &other) &&
                                    other.st_dev == sought.st_dev && other.st_ino == sought.st_ino))
            return i;
    }
    return -1;
}

/* Takes `value`, and stores it as the argument of `parameter`. */
static int store(struct wanted *wanted, const char *key, const struct parameter *parameter,
                 json_t *value, struct error *error)
{
    json_t *checked;
    int err = parameter_check(parameter, value, &checked, error);
    json_decref(value);
    if (err)
        return settings_refuse(wanted->place, key, error, "%s: %s", key, error->text);
    json_object_set_new(wanted->arguments, parameter->name, checked);
    return 0;
}

/* Reads a group whose keys are `others`, which end with an empty one, and an operation's. */
static int read_group(const config_setting_t *group, enum operation_id id,
                      const struct settings_key *others, struct wanted *wanted, struct error *error)
{
    *wanted = (struct wanted){ .place = group, .arguments = json_object() };
    const struct parameter *const *parameters = operations[id].parameters;
    const char *texts[OPERATION_MAX_PARAMETERS] = {};
    bool flags[OPERATION_MAX_PARAMETERS] = {};

    struct settings_key keys[MAX_OTHER_KEYS + OPERATION_MAX_PARAMETERS + 1] = {}, *key = keys;
    while (others->name)
        *key++ = *others++;
    for (size_t i = 0; parameters[i]; i++) {
        if (!array_file_has_key(parameters[i]))
            continue;
        *key++ =
            parameters[i]->type == PARAMETER_FLAG
                ? (struct settings_key){ parameters[i]->name, SETTINGS_FLAG, .flag = &flags[i] }
                : (struct settings_key){ parameters[i]->name, SETTINGS_WORD, .text = &texts[i] };
    }

    int err = settings_read(group, keys, error);
    for (size_t i = 0; parameters[i] && !err; i++)
        if (texts[i] || flags[i])
            err = store(wanted, parameters[i]->name, parameters[i],
                        texts[i] ? json_string_nocheck(texts[i]) : json_true(), error);
    return err;
}

/* `named` has the drives of the file so far, and gains these. */
static int read_drives(const config_setting_t *list, unsigned limit, struct wanted *wanted,
                       json_t *named, struct error *error)
{
    const char *key = config_setting_name(list);
    if (settings_length(list) > limit)
        return settings_refuse(wanted->place, key, error,
                               "%u drives are too many. The limit is %u.", settings_length(list),
                               limit);
    json_auto_t *drives = json_array();
    for (unsigned i = 0; i < settings_length(list); i++) {
        if (drives_append(drives, settings_text_at(list, i), error))
            return settings_refuse(wanted->place, key, error, "%s", error->text);
        json_t *drive = json_array_get(drives, i);
        int earlier = drives_find(named, json_string_value(drive));
        if (earlier >= 0)
            return settings_refuse(
                wanted->place, key, error, "%s is named twice: it is the same drive as %s.",
                json_string_value(drive), json_string_value(json_array_get(named, earlier)));
        json_array_append(named, drive);
    }
    return store(wanted, key, operation_parameter(&operations[OPERATION_POOL_CREATE], "drives"),
                 json_incref(drives), error);
}

static int read_cache(const config_setting_t *group, struct wanted_pool *pool, json_t *named,
                      struct error *error)
{
    const config_setting_t *drives = NULL;
    const struct settings_key keys[] = {
        { "drives", SETTINGS_TEXTS, .setting = &drives, .required = true },
        {},
    };
    int err = read_group(group, OPERATION_CACHE_ADD, keys, &pool->cache, error);
    json_object_set(pool->cache.arguments, "pool", json_object_get(pool->pool.arguments, "pool"));
    return err ?: read_drives(drives, POOL_MAX_CACHE_DRIVES, &pool->cache, named, error);
}

/* Another command's part of a pool's own group. */
static struct wanted part_of(const struct wanted *pool)
{
    return (struct wanted){ pool->place,
                            json_pack("{ss}", "pool", text_of(pool->arguments, "pool")) };
}

static bool has_drive(const struct wanted *part, const char *path)
{
    return drives_find(json_object_get(part->arguments, "drives"), path) >= 0;
}

static int read_domain(const config_setting_t *group, const struct wanted_pool *pool,
                       struct wanted *domain, json_t *named, struct error *error)
{
    *domain = (struct wanted){ group, part_of(&pool->pool).arguments };
    const char *name = "";
    const config_setting_t *drives = NULL;
    const struct settings_key keys[] = {
        { "name", SETTINGS_TEXT, .text = &name, .required = true },
        { "drives", SETTINGS_TEXTS, .setting = &drives, .required = true },
        {},
    };
    const struct parameter *parameter =
        operation_parameter(&operations[OPERATION_DRIVE_SET], "domain");
    int err = settings_read(group, keys, error);
    err = err ?: store(domain, "name", parameter, json_string_nocheck(name), error);
    err = err ?: read_drives(drives, POOL_MAX_DRIVES, domain, named, error);
    if (err || !json_object_get(pool->pool.arguments, "drives"))
        return err;
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(domain->arguments, "drives"), i, drive) {
        const char *path = json_string_value(drive);
        if (!has_drive(&pool->pool, path) && !has_drive(&pool->spares, path) &&
            !has_drive(&pool->cache, path))
            return settings_refuse(
                group, "drives", error,
                "%s is not among the pool's drives, spares or cache drives. List it there too.",
                path);
    }
    return 0;
}

static int read_domains(const config_setting_t *list, struct wanted_pool *pool, struct error *error)
{
    if (settings_length(list) > POOL_MAX_DRIVES)
        return settings_refuse(list, NULL, error, "A pool has at most %d domains.",
                               POOL_MAX_DRIVES);
    json_auto_t *named = json_array();
    pool->domain_count = settings_length(list);
    pool->domains = NEW_ARRAY(struct wanted, pool->domain_count);
    int err = 0;
    for (unsigned i = 0; i < pool->domain_count && !err; i++)
        err = read_domain(settings_at(list, i), pool, &pool->domains[i], named, error);
    return err;
}

static int read_upkeep(struct wanted *upkeep, const char *key, const char *text,
                       struct error *error)
{
    const struct parameter *parameter = operation_parameter(&operations[OPERATION_POOL_SET], key);
    return text ? store(upkeep, key, parameter, json_string_nocheck(text), error) : 0;
}

static json_t *default_value(const struct parameter *parameter)
{
    if (parameter->type == PARAMETER_CHOICE)
        return json_string(parameter->choices[0]);
    return parameter->type == PARAMETER_FLAG ? json_false() : json_integer(0);
}

/* Gives each setting the value that lund would report, so that equal means unchanged. */
static int complete_volume(struct wanted *volume, struct error *error)
{
    json_t *arguments = volume->arguments;
    uint64_t size_bytes = number_of(arguments, "size");
    if (!size_bytes || size_bytes > VOLUME_MAX_BYTES)
        return settings_refuse(
            volume->place, "size", error,
            "A volume needs a size above 0 and up to %s, such as size = \"10G\";",
            units_size(VOLUME_MAX_BYTES).text);
    if (size_bytes % SECTOR_BYTES)
        return settings_refuse(
            volume->place, "size", error,
            "The size is not a whole number of %d-byte sectors. Give it a unit, as in \"10G\".",
            SECTOR_BYTES);

    struct qos_limits limits = {
        .min_iops = number_of(arguments, "min_iops"),
        .max_iops = number_of(arguments, "max_iops"),
        .burst_iops = number_of(arguments, "burst_iops"),
        .burst_seconds = number_of(arguments, "burst_seconds"),
        .max_bytes_per_second = number_of(arguments, "max_bandwidth"),
    };
    uint64_t kept = number_of(arguments, "keep_hourly") + number_of(arguments, "keep_daily") +
                    number_of(arguments, "keep_weekly");
    if (qos_limits_check(&limits, error) || keep_check(kept, error))
        return settings_refuse(volume->place, NULL, error, "%s", error->text);

    json_object_set_new(arguments, "burst_seconds", json_integer(limits.burst_seconds));
    parameters_for_each(parameter, operations[OPERATION_VOLUME_SET].parameters) {
        if (!json_object_get(arguments, parameter->name))
            json_object_set_new(arguments, parameter->name, default_value(parameter));
    }
    return 0;
}

/* `names` is the set of those that the file has used so far. */
static int store_name(struct wanted *wanted, enum operation_id id, const char *name, json_t *names,
                      struct error *error)
{
    int err = store(wanted, "name", operations[id].parameters[0], json_string_nocheck(name), error);
    if (!err && json_object_get(names, name))
        return settings_refuse(wanted->place, "name", error, "%s is in the file twice.", name);
    json_object_set_new(names, name, json_true());
    return err;
}

static int read_grants(const config_setting_t *list, const char *volume, struct wanted_pool *pool,
                       struct error *error)
{
    if (settings_length(list) > MAX_HOSTS)
        return settings_refuse(list, NULL, error, "A volume has at most %d grants.", MAX_HOSTS);
    pool->grants = alloc_resize(pool->grants, pool->grant_count + settings_length(list) + 1,
                                sizeof *pool->grants);
    const struct parameter *parameter =
        operation_parameter(&operations[OPERATION_VOLUME_GRANT], "host");
    json_auto_t *hosts = json_object();
    int err = 0;
    for (unsigned i = 0; i < settings_length(list) && !err; i++) {
        const char *host = "";
        const struct settings_key keys[] = {
            { "host", SETTINGS_TEXT, .text = &host, .required = true }, {}
        };
        struct wanted *grant = &pool->grants[pool->grant_count++];
        err = read_group(settings_at(list, i), OPERATION_VOLUME_GRANT, keys, grant, error)
                  ?: store(grant, "host", parameter, json_string_nocheck(host), error);
        if (!err && json_object_get(hosts, host))
            err = settings_refuse(grant->place, "host", error, "%s is granted to %s twice.", volume,
                                  host);
        json_object_set_new(hosts, host, json_true());
        json_object_set_new(grant->arguments, "volume", json_string(volume));
    }
    return err;
}

static int read_volume(const config_setting_t *group, struct wanted_pool *owner,
                       struct wanted *volume, json_t *names, struct error *error)
{
    const char *pool = text_of(owner->pool.arguments, "pool"), *name = "";
    const config_setting_t *grants = NULL;
    const struct settings_key keys[] = {
        { "name", SETTINGS_TEXT, .text = &name, .required = true },
        { "grants", SETTINGS_GROUPS, .setting = &grants },
        {},
    };
    int err = read_group(group, OPERATION_VOLUME_CREATE, keys, volume, error);
    if (err)
        return err;

    const char *slash = strchr(name, '/');
    AUTO_FREE char *full_name = alloc_printf("%s/%s", pool, slash ? slash + 1 : name);
    if (slash && strcmp(name, full_name) != 0)
        return settings_refuse(group, "name", error, "\"%s\" is not a volume of pool %s.",
                               name_printable(name).text, pool);
    return store_name(volume, OPERATION_VOLUME_CREATE, full_name, names, error)
               ?: complete_volume(volume, error) ?: read_grants(grants, full_name, owner, error);
}

static int read_pool(const config_setting_t *group, struct wanted_pool *pool, json_t *names,
                     json_t *named_drives, struct error *error)
{
    const char *name = "", *rebuild_share = NULL, *scrub_days = NULL, *discard = NULL;
    const config_setting_t *drives = NULL, *spares = NULL, *cache = NULL, *volumes = NULL;
    const config_setting_t *domains = NULL;
    const struct settings_key keys[MAX_OTHER_KEYS + 1] = {
        { "name", SETTINGS_TEXT, .text = &name, .required = true },
        { "drives", SETTINGS_TEXTS, .setting = &drives },
        { "spares", SETTINGS_TEXTS, .setting = &spares },
        { "domains", SETTINGS_GROUPS, .setting = &domains },
        { "rebuild_share", SETTINGS_WORD, .text = &rebuild_share },
        { "scrub_days", SETTINGS_WORD, .text = &scrub_days },
        { "discard", SETTINGS_WORD, .text = &discard },
        { "encrypted", SETTINGS_FLAG, .flag = &pool->encrypted },
        { "key_file", SETTINGS_TEXT, .text = &pool->key_file },
        { "cache", SETTINGS_GROUP, .setting = &cache },
        { "volumes", SETTINGS_GROUPS, .setting = &volumes },
    };
    int err = read_group(group, OPERATION_POOL_CREATE, keys, &pool->pool, error)
                  ?: store_name(&pool->pool, OPERATION_POOL_CREATE, name, names, error);
    if (!err && pool->key_file && !pool->encrypted)
        return settings_refuse(group, "key_file", error, "A key_file goes with: encrypted = true;");
    if (!err && drives)
        err = read_drives(drives, POOL_MAX_DATA_DRIVES, &pool->pool, named_drives, error);
    pool->upkeep = part_of(&pool->pool);
    err = err ?: read_upkeep(&pool->upkeep, "rebuild_share", rebuild_share, error);
    err = err ?: read_upkeep(&pool->upkeep, "scrub_days", scrub_days, error);
    err = err ?: read_upkeep(&pool->upkeep, "discard", discard, error);
    if (!err && settings_length(spares)) {
        pool->spares = part_of(&pool->pool);
        err = read_drives(spares, POOL_MAX_DRIVES, &pool->spares, named_drives, error);
    }
    if (!err && cache)
        err = read_cache(cache, pool, named_drives, error);
    err = err ?: read_domains(domains, pool, error);

    pool->volume_count = settings_length(volumes);
    pool->volumes = NEW_ARRAY(struct wanted, pool->volume_count);
    for (unsigned i = 0; i < pool->volume_count && !err; i++)
        err = read_volume(settings_at(volumes, i), pool, &pool->volumes[i], names, error);
    return err;
}

static int read_host(const config_setting_t *group, struct wanted *host, json_t *names,
                     struct error *error)
{
    *host = (struct wanted){ .place = group, .arguments = json_object() };
    const char *name = "";
    const config_setting_t *list = NULL;
    const struct settings_key keys[] = {
        { "name", SETTINGS_TEXT, .text = &name, .required = true },
        { "addresses", SETTINGS_TEXTS, .setting = &list, .required = true },
        {},
    };
    int err = settings_read(group, keys, error)
                  ?: store_name(host, OPERATION_HOST_CREATE, name, names, error);
    if (err)
        return err;

    json_t *addresses = json_array();
    for (unsigned i = 0; i < settings_length(list); i++)
        json_array_append_new(addresses, json_string_nocheck(settings_text_at(list, i)));
    return store(host, "addresses",
                 operation_parameter(&operations[OPERATION_HOST_CREATE], "address"), addresses,
                 error);
}

static int read_hosts(const config_setting_t *list, struct array_file *file, struct error *error)
{
    if (settings_length(list) > MAX_HOSTS)
        return settings_refuse(list, NULL, error, "An array has at most %d hosts.", MAX_HOSTS);
    json_auto_t *names = json_object();
    file->host_count = settings_length(list);
    file->hosts = NEW_ARRAY(struct wanted, file->host_count);
    int err = 0;
    for (unsigned i = 0; i < file->host_count && !err; i++)
        err = read_host(settings_at(list, i), &file->hosts[i], names, error);
    return err;
}

int array_file_read(const char *path, struct array_file *file, struct error *error)
{
    *file = (struct array_file){};
    const config_setting_t *pools = NULL, *hosts = NULL;
    const struct settings_key keys[] = {
        { "pools", SETTINGS_GROUPS, .setting = &pools, .required = true },
        { "hosts", SETTINGS_GROUPS, .setting = &hosts },
        {},
    };
    int err = settings_open(path, &file->settings, error)
                  ?: settings_read(settings_root(file->settings), keys, error) ?: read_hosts(hosts, file, error);
    if (err)
        return err;
    if (settings_length(pools) > MAX_POOLS)
        return settings_refuse(pools, NULL, error, "A file may describe at most %d pools.",
                               MAX_POOLS);

    json_auto_t *names = json_object(), *drives = json_array();
    file->pool_count = settings_length(pools);
    file->pools = NEW_ARRAY(struct wanted_pool, file->pool_count);
    for (unsigned i = 0; i < file->pool_count && !err; i++)
        err = read_pool(settings_at(pools, i), &file->pools[i], names, drives, error);
    return err;
}

static void release_all(struct wanted *parts, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        json_decref(parts[i].arguments);
    free(parts);
}

void array_file_release(struct array_file *file)
{
    release_all(file->hosts, file->host_count);
    for (unsigned i = 0; i < file->pool_count; i++) {
        struct wanted_pool *pool = &file->pools[i];
        release_all(pool->volumes, pool->volume_count);
        release_all(pool->grants, pool->grant_count);
        release_all(pool->domains, pool->domain_count);
        json_decref(pool->cache.arguments);
        json_decref(pool->spares.arguments);
        json_decref(pool->upkeep.arguments);
        json_decref(pool->pool.arguments);
    }
    free(file->pools);
    settings_close(&file->settings);
}
