#include "cli/plan_access.h"

#include "cli/output.h"
#include "common/alloc.h"
#include "common/limits.h"

static char *show_addresses(const json_t *object, const char *key)
{
    return output_cell(object, &(struct field){ .key = key });
}

static void plan_host(const struct wanted *host, const json_t *report, struct plan *plan)
{
    const char *name = text_of(host->arguments, "host");
    AUTO_FREE char *wanted = show_addresses(host->arguments, "address");
    AUTO_FREE char *present = show_addresses(report, "addresses");
    if (!report)
        json_array_append_new(plan->changes,
                              plan_change(OPERATION_HOST_CREATE, host->arguments,
                                          json_sprintf("create host %s at %s", name, wanted)));
    else if (strcmp(wanted, present) != 0)
        json_array_append_new(plan->changes, plan_change(OPERATION_HOST_SET, host->arguments,
                                                         json_sprintf("move host %s from %s to %s",
                                                                      name, present, wanted)));
}

static bool mentions_hosts(const struct array_file *file)
{
    for (unsigned i = 0; i < file->pool_count; i++)
        if (file->pools[i].grant_count)
            return true;
    return file->host_count;
}

int plan_hosts(const struct paths *paths, const struct array_file *file, json_t *known,
               struct plan *plan, struct error *error)
{
    if (!mentions_hosts(file))
        return 0;
    json_auto_t *reports = NULL, *unnamed = json_object();
    int err = client_call(paths, OPERATION_HOST_LIST, NULL, &reports, error);
    size_t i;
    json_t *report;
    json_array_foreach(reports, i, report) {
        if (*text_of(report, "pool"))
            continue;
        json_object_set(unnamed, text_of(report, "name"), report);
        json_object_set_new(known, text_of(report, "name"),
                            json_pack("[O]", json_object_get(report, "addresses")));
    }

    for (const struct wanted *host = file->hosts; !err && host < file->hosts + file->host_count;
         host++) {
        const char *name = text_of(host->arguments, "host");
        report = json_object_get(unnamed, name);
        plan_host(host, report, plan);
        json_object_set_new(known, name,
                            json_pack("[O O*]", json_object_get(host->arguments, "address"),
                                      json_object_get(report, "addresses")));
        json_object_del(unnamed, name);
        if (json_object_size(known) > MAX_HOSTS)
            err = settings_refuse(host->place, NULL, error,
                                  "The array would have more than %d hosts, which is the limit.",
                                  MAX_HOSTS);
    }
    plan_note_unnamed(plan, "Host", unnamed);
    return err;
}

/* A pool's grants, in objects by volume and by host; and its hosts' addresses, by name. */
struct granted {
    json_t *grants, *hosts;
};

static struct granted index_grants(const json_t *pool)
{
    struct granted granted = { json_object(), json_object() };
    size_t i, j;
    json_t *volume, *grant;
    json_array_foreach(json_object_get(pool, "volumes"), i, volume) {
        json_t *by_host = json_object();
        json_object_set_new(granted.grants, text_of(volume, "name"), by_host);
        json_array_foreach(json_object_get(volume, "grants"), j, grant) {
            json_object_set(by_host, text_of(grant, "host"), grant);
            json_object_set(granted.hosts, text_of(grant, "host"),
                            json_object_get(grant, "addresses"));
        }
    }
    return granted;
}

static void granted_release(struct granted *granted)
{
    json_decref(granted->grants);
    json_decref(granted->hosts);
}

static int check_grantee(const struct wanted *grant, const struct granted *granted,
                         const json_t *known, struct error *error)
{
    const char *host = text_of(grant->arguments, "host");
    const json_t *own = json_object_get(granted->hosts, host);
    const json_t *arrays = json_object_get(known, host);
    if (!own && !arrays)
        return settings_refuse(grant->place, "host", error,
                               "There is no host named %s. Add it to the file's \"hosts\".", host);
    if (own && arrays && !json_equal(own, json_array_get(arrays, 0)) &&
        !json_equal(own, json_array_get(arrays, 1)))
        return settings_refuse(
            grant->place, "host", error,
            "The pool brought a host %s of its own, with other addresses. If they "
            "are one machine: lunctl host set %s --address ADDRESS --namesakes",
            host, host);
    return 0;
}

static void plan_grant(const struct wanted *grant, const struct granted *granted, struct plan *plan)
{
    const char *volume = text_of(grant->arguments, "volume"),
               *host = text_of(grant->arguments, "host");
    const char *access = argument_flag(grant->arguments, "read_only") ? "read-only" : "read-write";
    json_t *unnamed = json_object_get(granted->grants, volume);
    if (!text_is(json_object_get(unnamed, host), "access", access))
        json_array_append_new(
            plan->changes, plan_change(OPERATION_VOLUME_GRANT, grant->arguments,
                                       json_sprintf("grant %s to %s, %s", volume, host, access)));
    json_object_del(unnamed, host);
}

int plan_grants(const struct wanted_pool *pool, const json_t *report, const json_t *known,
                struct plan *plan, struct error *error)
{
    CLEANUP(granted_release) struct granted granted = index_grants(report);
    for (unsigned i = 0; i < pool->grant_count; i++) {
        int err = check_grantee(&pool->grants[i], &granted, known, error);
        if (err)
            return err;
        plan_grant(&pool->grants[i], &granted, plan);
    }

    for (unsigned i = 0; i < pool->volume_count; i++) {
        const char *volume = text_of(pool->volumes[i].arguments, "volume"), *host;
        json_t *grant;
        json_object_foreach(json_object_get(granted.grants, volume), host, grant)
            json_array_append_new(
                plan->notes,
                json_sprintf("The grant of %s to %s is not in the file, and stays. To end it: "
                             "lunctl volume revoke %s %s",
                             volume, host, volume, host));
    }
    return 0;
}
