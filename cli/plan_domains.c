#include "cli/plan_domains.h"

#include <string.h>

#include "cli/commands.h"

static bool holds(const struct wanted *domain, const char *path)
{
    return drives_find(json_object_get(domain->arguments, "drives"), path) >= 0;
}

static const char *domain_of(const struct wanted_pool *pool, const char *path)
{
    for (unsigned i = 0; i < pool->domain_count; i++)
        if (holds(&pool->domains[i], path))
            return text_of(pool->domains[i].arguments, "domain");
    return DEFAULT_DOMAIN;
}

void plan_name_domains(const struct wanted_pool *pool, json_t *arguments)
{
    json_auto_t *domains = json_array();
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(arguments, "drives"), i, drive)
        json_array_append_new(domains, json_string(domain_of(pool, json_string_value(drive))));
    if (pool->domain_count && json_array_size(domains))
        json_object_set(arguments, "domain", domains);
}

static void plan_domain(const struct wanted *domain, const json_t *report, bool of_cache,
                        struct plan *plan)
{
    const char *wanted = text_of(domain->arguments, "domain");
    json_auto_t *members = json_array();
    size_t i;
    json_t *drive;
    json_array_foreach(json_object_get(report, "drives"), i, drive) {
        const char *present =
            argument_flag(drive, "domain_given") ? text_of(drive, "domain") : DEFAULT_DOMAIN;
        if (text_is(drive, "role", "cache") == of_cache && !argument_flag(drive, "leaving") &&
            holds(domain, text_of(drive, "path")) && strcasecmp(present, wanted) != 0)
            json_array_append_new(members, json_sprintf("%ju", (uintmax_t)number_of(drive, "id")));
    }
    size_t count = json_array_size(members);
    if (!count)
        return;
    const char *pool = text_of(report, "name");
    json_auto_t *arguments =
        json_pack("{ss sO ss}", "pool", pool, "members", members, "domain", wanted);
    json_array_append_new(
        plan->changes,
        plan_change(OPERATION_DRIVE_SET, arguments,
                    json_sprintf("put %zu %sdrive%s of pool %s in domain %s", count,
                                 of_cache ? "cache " : "", count > 1 ? "s" : "", pool, wanted)));
}

void plan_domains(const struct wanted_pool *pool, const json_t *report, struct plan *plan)
{
    for (unsigned i = 0; i < pool->domain_count; i++) {
        plan_domain(&pool->domains[i], report, false, plan);
        plan_domain(&pool->domains[i], report, true, plan);
    }
}
