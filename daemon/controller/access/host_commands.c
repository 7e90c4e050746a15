/* The commands on hosts. They run on whichever controller is asked. */
#include <string.h>

#include "controller/access/host_changes.h"
#include "controller/command.h"
#include "controller/report.h"

static json_t *addresses_of(const json_t *host)
{
    return json_object_get(host, "addresses");
}

static bool is_the_arrays(const json_t *host)
{
    return !argument_text(host, "pool");
}

static json_t *new_host(const char *name, json_t *addresses, const char *pool)
{
    return json_pack("{ss sO ss? s[]}", "name", name, "addresses", addresses, "pool", pool,
                     "grants");
}

/* What is known of hosts, from the file and from the open pools. */
struct survey {
    json_t *by_name;     /* For each, an array of HOST: the array's first, then those of pools. */
    json_t *closed_pool; /* The name of one whose grants are not known, or NULL. */
};

static void survey_release(struct survey *survey)
{
    json_decref(survey->by_name);
    json_decref(survey->closed_pool);
}

static json_t *find_grantee(struct survey *survey, const char *pool, const json_t *grant)
{
    const char *name = argument_text(grant, "host");
    if (!json_object_get(survey->by_name, name))
        json_object_set_new(survey->by_name, name, json_array());
    json_t *hosts = json_object_get(survey->by_name, name), *host;
    size_t i;
    json_array_foreach(hosts, i, host) {
        if (json_equal(addresses_of(host), addresses_of(grant)) &&
            (is_the_arrays(host) || !strcmp(argument_text(host, "pool"), pool)))
            return host;
    }
    host = new_host(name, addresses_of(grant), pool);
    json_array_append_new(hosts, host);
    return host;
}

static void survey_pool(struct survey *survey, const json_t *pool)
{
    if (!argument_number(pool, "usable_bytes", 0) && !survey->closed_pool)
        survey->closed_pool = json_incref(json_object_get(pool, "name"));
    size_t i, j;
    json_t *volume, *grant;
    json_array_foreach(json_object_get(pool, "volumes"), i, volume) {
        json_array_foreach(json_object_get(volume, "grants"), j, grant)
            json_array_append_new(
                json_object_get(find_grantee(survey, argument_text(pool, "name"), grant), "grants"),
                json_pack("{ss ss}", "volume", argument_text(volume, "name"), "access",
                          argument_text(grant, "access")));
    }
}

static int WAITS take_survey(struct command *command, struct survey *survey)
{
    AUTO_HOST_FILE struct host_file file = {};
    int err = host_file_load(&command->controller->paths, &file, &command->error);
    if (err)
        return err;

    survey->by_name = json_object();
    const char *name;
    json_t *item;
    json_object_foreach(file.hosts, name, item)
        json_object_set_new(survey->by_name, name, json_pack("[o]", new_host(name, item, NULL)));
    json_auto_t *pools = report_all_pools(command->controller, REPORT_QUICK);
    size_t i;
    json_array_foreach(pools, i, item)
        survey_pool(survey, item);
    return 0;
}

static const char *host_name(const struct command *command)
{
    return argument_text(command->arguments, "host");
}

/* `hosts` are those of the command's name, and last as long as the survey. */
static int WAITS survey_named(struct command *command, struct survey *survey, json_t **hosts)
{
    int err = take_survey(command, survey);
    if (err || (*hosts = json_object_get(survey->by_name, host_name(command))))
        return err;

    struct nearest nearest = { .typed = host_name(command) };
    const char *name;
    json_t *unused;
    json_object_foreach(survey->by_name, name, unused)
        nearest_offer(&nearest, name);
    error_set(&command->error, 0, "There is no host named %s.", host_name(command));
    nearest_suggest(&nearest, &command->error);
    error_append(&command->error, " `lunctl host list` shows the hosts.");
    return -ENOENT;
}

int WAITS command_host_list(struct command *command)
{
    CLEANUP(survey_release) struct survey survey = {};
    int err = take_survey(command, &survey);
    if (err)
        return err;

    json_auto_t *all = json_array();
    const char *name;
    json_t *hosts;
    json_object_foreach(survey.by_name, name, hosts)
        json_array_append_new(all, json_pack("{ss sO}", "name", name, "items", hosts));
    command->result = report_join_by_name(all);
    return 0;
}

int WAITS command_host_show(struct command *command)
{
    CLEANUP(survey_release) struct survey survey = {};
    json_t *hosts;
    int err = survey_named(command, &survey, &hosts);
    if (err)
        return err;
    command->result = json_incref(json_array_get(hosts, 0));
    json_array_remove(hosts, 0);
    json_object_set(command->result, "namesakes", hosts);
    return 0;
}

static int define(struct command *command, struct host_file *file)
{
    const char *name = host_name(command);
    if (!json_object_get(file->hosts, name) && json_object_size(file->hosts) >= MAX_HOSTS)
        return error_set(&command->error, -E2BIG,
                         "The array has %d hosts, which is the limit. Nothing was changed. One "
                         "host can stand for a range of addresses.",
                         MAX_HOSTS);
    json_object_set(file->hosts, name, json_object_get(command->arguments, "address"));
    return 0;
}

static int WAITS add_to_file(struct command *command)
{
    const char *name = host_name(command);
    WITH_BOARD(&command->controller->roster.board);
    AUTO_HOST_FILE struct host_file file = {};
    int err = host_file_load(&command->controller->paths, &file, &command->error);
    if (!err && json_object_get(file.hosts, name))
        return error_set(&command->error, -EEXIST,
                         "There is a host named %s already. Nothing was changed. To give it other "
                         "addresses: lunctl host set %s --address ADDRESS",
                         name, name);
    return err ?: define(command, &file) ?: host_file_save(&command->controller->paths, &file, &command->error);
}

int WAITS command_host_create(struct command *command)
{
    return add_to_file(command) ?: command_host_show(command);
}

/* Of the hosts of one name, keeps those that the command is meant for. */
static int choose(struct command *command, json_t *hosts)
{
    const json_t *first = json_array_get(hosts, 0);
    for (size_t i = json_array_size(hosts);
         !argument_flag(command->arguments, "namesakes") && i--;) {
        const json_t *host = json_array_get(hosts, i);
        if (json_equal(addresses_of(host), addresses_of(first)))
            continue;
        if (!is_the_arrays(first))
            return error_set(&command->error, -EEXIST,
                             "Pools %s and %s each brought a host %s, with different addresses. "
                             "Nothing was changed. Add --namesakes if both are meant.",
                             argument_text(first, "pool"), argument_text(host, "pool"),
                             host_name(command));
        json_array_remove(hosts, i);
    }
    return 0;
}

/* `to` is NULL to destroy them. */
static int WAITS record_change(struct command *command, const json_t *hosts, json_t *to)
{
    struct controller *controller = command->controller;
    const char *name = host_name(command);
    struct error *error = &command->error;
    WITH_BOARD(&controller->roster.board);
    AUTO_HOST_FILE struct host_file file = {};
    int err = host_file_load(&controller->paths, &file, error);

    /* The array's own may have changed since the survey. */
    json_t *present = json_object_get(file.hosts, name), *host;
    if (present)
        err = host_changes_note(controller, &file, name, present, to, error);
    size_t i;
    json_array_foreach(hosts, i, host) {
        if (!err && !is_the_arrays(host))
            err = host_changes_note(controller, &file, name, addresses_of(host), to, error);
    }

    if (!to)
        json_object_del(file.hosts, name);
    else
        err = err ?: define(command, &file);
    return err ?: host_file_save(&controller->paths, &file, error);
}

static int WAITS change_hosts(struct command *command, const json_t *hosts, json_t *to)
{
    json_auto_t *closed_pools = json_array();
    int err = record_change(command, hosts, to)
                  ?: host_changes_spread(command->controller, host_name(command), closed_pools,
                                         &command->error);
    if (!err && to)
        err = command_host_show(command);
    else if (!err)
        command->result = json_pack("{ss}", "name", host_name(command));
    if (!err)
        json_object_set(command->result, "closed_pools", closed_pools);
    return err;
}

int WAITS command_host_set(struct command *command)
{
    CLEANUP(survey_release) struct survey survey = {};
    json_t *hosts;
    return survey_named(command, &survey, &hosts) ?: choose(command, hosts) ?: change_hosts(command, hosts, json_object_get(command->arguments, "address"));
}

static int check_no_grants(struct command *command, const struct survey *survey,
                           const json_t *hosts)
{
    size_t i;
    json_t *host;
    json_array_foreach(hosts, i, host) {
        const json_t *grants = json_object_get(host, "grants");
        if (json_array_size(grants))
            return error_set(&command->error, -EBUSY,
                             "Host %s has a grant for %s%s. Nothing was changed. Add --revoke to "
                             "end its grants and its connections too.",
                             host_name(command), argument_text(json_array_get(grants, 0), "volume"),
                             json_array_size(grants) > 1 ? ", among others" : "");
    }
    if (survey->closed_pool)
        return error_set(
            &command->error, -EBUSY,
            "Pool %s is not open, and may hold grants of host %s. Nothing was changed. "
            "Add --revoke to end them when it opens.",
            json_string_value(survey->closed_pool), host_name(command));
    return 0;
}

int WAITS command_host_destroy(struct command *command)
{
    CLEANUP(survey_release) struct survey survey = {};
    json_t *hosts;
    int err = survey_named(command, &survey, &hosts) ?: choose(command, hosts);
    if (!err && !argument_flag(command->arguments, "revoke"))
        err = check_no_grants(command, &survey, hosts);
    return err ?: change_hosts(command, hosts, NULL);
}
