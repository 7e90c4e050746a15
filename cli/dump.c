#include "cli/dump.h"

#include <string.h>

#include "cli/array_file.h"
#include "common/units.h"

const struct operation dump_operation = {
    "dump", "Print all pools, volumes and hosts as a file for apply"
};

/* Adds to `group` the settings that operation `id` would need to make what is reported. */
static json_t *add_settings(json_t *group, enum operation_id id, const json_t *report)
{
    parameters_for_each(parameter, operations[id].parameters) {
        if (!array_file_has_key(parameter))
            continue;
        json_t *value = reported_value(report, parameter);
        bool is_size = parameter->type == PARAMETER_SIZE || parameter->type == PARAMETER_RATE;
        json_object_set_new(group, parameter->name,
                            is_size ? json_string(units_exact_size(json_integer_value(value)).text)
                                    : json_incref(value));
    }
    return group;
}

struct dump {
    json_t *addresses; /* Those that the file gives each host, under its name. */
    int result;
    struct error *error;
};

/* A namesake's grant is left out: in the file it would be another machine's. */
static json_t *describe_grants(struct dump *dump, const json_t *volume)
{
    json_t *groups = json_array(), *grant;
    size_t i;
    json_array_foreach(json_object_get(volume, "grants"), i, grant) {
        const char *host = text_of(grant, "host");
        if (json_equal(json_object_get(grant, "addresses"), json_object_get(dump->addresses, host)))
            json_array_append_new(groups, json_pack("{ss sb}", "host", host, "read_only",
                                                    text_is(grant, "access", "read-only")));
        else
            dump->result = error_set(dump->error, -EEXIST,
                                     "The dump is incomplete: several hosts are named %s, so a "
                                     "grant of %s was left out. See: lunctl host show %s",
                                     host, text_of(volume, "name"), host);
    }
    return groups;
}

static json_t *describe_hosts(struct dump *dump, const json_t *hosts)
{
    json_t *groups = json_array(), *host;
    size_t i;
    json_array_foreach(hosts, i, host) {
        const char *name = text_of(host, "name");
        json_t *addresses = json_object_get(host, "addresses");
        if (json_object_get(dump->addresses, name))
            continue;
        json_object_set(dump->addresses, name, addresses);
        json_array_append_new(groups, json_pack("{ss sO}", "name", name, "addresses", addresses));
    }
    return groups;
}

/* Only those that were given: the others follow from the paths. */
static json_t *describe_domains(const json_t *pool)
{
    json_t *groups = json_array(), *drive;
    size_t i;
    json_array_foreach(json_object_get(pool, "drives"), i, drive) {
        if (!argument_flag(drive, "domain_given") || argument_flag(drive, "leaving"))
            continue;
        const char *name = text_of(drive, "domain");
        size_t place = 0;
        while (place < json_array_size(groups) &&
               strcasecmp(text_of(json_array_get(groups, place), "name"), name) != 0)
            place++;
        if (place == json_array_size(groups))
            json_array_append_new(groups, json_pack("{ss s[]}", "name", name, "drives"));
        json_array_append(json_object_get(json_array_get(groups, place), "drives"),
                          json_object_get(drive, "path"));
    }
    return groups;
}

static json_t *describe_pool(struct dump *dump, const json_t *pool)
{
    const char *name = text_of(pool, "name");
    json_t *group = add_settings(json_pack("{ss}", "name", name), OPERATION_POOL_CREATE, pool);
    if (argument_flag(pool, "encrypted"))
        json_object_set_new(group, "encrypted", json_true());
    json_object_set_new(group, "drives", reported_drives(pool, "data"));
    json_auto_t *spares = reported_drives(pool, "spare");
    if (json_array_size(spares))
        json_object_set(group, "spares", spares);
    json_auto_t *domains = describe_domains(pool);
    if (json_array_size(domains))
        json_object_set(group, "domains", domains);
    add_settings(group, OPERATION_POOL_SET, pool);

    const json_t *cache = json_object_get(pool, "cache");
    if (json_array_size(json_object_get(cache, "drives"))) {
        json_t *settings = add_settings(json_object(), OPERATION_CACHE_ADD, cache);
        json_object_set_new(settings, "drives", reported_drives(pool, "cache"));
        json_object_set_new(group, "cache", settings);
    }

    json_t *volumes = json_array(), *volume;
    size_t i;
    json_array_foreach(json_object_get(pool, "volumes"), i, volume) {
        json_t *named = json_pack("{ss}", "name", text_of(volume, "name") + strlen(name) + 1);
        json_array_append_new(volumes, add_settings(named, OPERATION_VOLUME_CREATE, volume));
        json_auto_t *grants = describe_grants(dump, volume);
        if (json_array_size(grants))
            json_object_set(named, "grants", grants);
    }
    json_object_set_new(group, "volumes", volumes);
    return group;
}

/* Each grant has its host's name and addresses. */
static json_t *grantees_of(const json_t *pools)
{
    json_t *hosts = json_array(), *pool, *volume, *grant;
    size_t i, j, k;
    json_array_foreach(pools, i, pool)
        json_array_foreach(json_object_get(pool, "volumes"), j, volume)
            json_array_foreach(json_object_get(volume, "grants"), k, grant)
                json_array_append_new(hosts,
                                      json_pack("{ss sO}", "name", text_of(grant, "host"),
                                                "addresses", json_object_get(grant, "addresses")));
    return hosts;
}

int dump_run(const struct invocation *invocation, json_t **result, struct error *error)
{
    json_auto_t *pools = NULL, *hosts = NULL, *addresses = json_object();
    int err = client_call(&invocation->paths, OPERATION_POOL_LIST, NULL, &pools, error);
    if (err)
        return err;

    struct dump dump = { addresses, .error = error };
    err = client_call(&invocation->paths, OPERATION_HOST_LIST, NULL, &hosts, error);
    if (err && err != -EREMOTE)
        return err;
    if (err) {
        hosts = grantees_of(pools);
        dump.result =
            error_set(error, err, "The dump is incomplete: hosts without a grant were left out. %s",
                      error->text);
    }
    *result = json_object();
    if (json_array_size(hosts))
        json_object_set_new(*result, "hosts", describe_hosts(&dump, hosts));
    json_t *groups = json_array(), *pool;
    size_t i;
    json_array_foreach(pools, i, pool) {
        if (pool_is_open(pool))
            json_array_append_new(groups, describe_pool(&dump, pool));
        else
            dump.result =
                error_set(error, -ENODEV,
                          "The dump is incomplete: pool %s is not open, so it was left out. %s",
                          text_of(pool, "name"), text_of(pool, "reason"));
    }
    json_object_set_new(*result, "pools", groups);
    return dump.result;
}

static void add_members(config_setting_t *parent, json_t *members);

static void add_value(config_setting_t *parent, const char *name, json_t *value)
{
    json_int_t number = json_integer_value(value);
    if (json_is_string(value))
        config_setting_set_string(config_setting_add(parent, name, CONFIG_TYPE_STRING),
                                  json_string_value(value));
    else if (json_is_boolean(value))
        config_setting_set_bool(config_setting_add(parent, name, CONFIG_TYPE_BOOL),
                                json_is_true(value));
    else if (json_is_integer(value))
        config_setting_set_int64(
            config_setting_add(parent, name,
                               number > INT32_MAX ? CONFIG_TYPE_INT64 : CONFIG_TYPE_INT),
            number);
    else if (json_is_object(value))
        add_members(config_setting_add(parent, name, CONFIG_TYPE_GROUP), value);
    else if (json_is_string(json_array_get(value, 0)))
        add_members(config_setting_add(parent, name, CONFIG_TYPE_ARRAY), value);
    else
        add_members(config_setting_add(parent, name, CONFIG_TYPE_LIST), value);
}

/* Of an object or an array. */
static void add_members(config_setting_t *parent, json_t *members)
{
    const char *name;
    size_t i;
    json_t *member;
    json_object_foreach(members, name, member)
        add_value(parent, name, member);
    json_array_foreach(members, i, member)
        add_value(parent, NULL, member);
}

void dump_print(const struct invocation *invocation, json_t *result)
{
    config_t config;
    config_init(&config);
    config_set_options(&config, CONFIG_OPTION_SEMICOLON_SEPARATORS |
                                    CONFIG_OPTION_OPEN_BRACE_ON_SEPARATE_LINE);
    add_members(config_root_setting(&config), result);
    config_write(&config, stdout);
    config_destroy(&config);
}
