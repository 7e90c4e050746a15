#include "controller/access/pool_hosts.h"

#include <stdio.h>
#include <string.h>

/* Not 0 for each slot that some volume is granted to. */
static struct grants all_grants(const struct pool *pool)
{
    struct grants all = {};
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct volume_record *volume = pool_volume(pool, number);
        for (size_t i = 0; volume && i < sizeof all.bits; i++)
            all.bits[i] |= volume->settings.grants.bits[i];
    }
    return all;
}

int pool_hosts_find(const struct pool *pool, const char *name)
{
    struct grants all = all_grants(pool);
    for (int slot = 0; slot < MAX_HOSTS; slot++) {
        const struct host_record *host = pool_host(pool, slot);
        if (host && grants_get(&all, slot) && !strcmp(host->name, name))
            return slot;
    }
    return -ENOENT;
}

int pool_hosts_find_room(const struct pool *pool)
{
    struct grants all = all_grants(pool);
    for (int slot = 0; slot < MAX_HOSTS; slot++)
        if (!grants_get(&all, slot))
            return slot;
    return -E2BIG;
}

json_t *pool_hosts_addresses(const struct host_record *host)
{
    json_t *addresses = json_array();
    for (unsigned i = 0; i < host->range_count; i++)
        json_array_append_new(addresses, json_string(address_format(&host->ranges[i]).text));
    return addresses;
}

int WAITS pool_hosts_store(struct service *service, unsigned slot, const char *name,
                           const json_t *addresses, struct error *error)
{
    struct host_record host = { .range_count = json_array_size(addresses) };
    snprintf(host.name, sizeof host.name, "%s", name);
    assert(host.range_count <= HOST_MAX_RANGES);
    int err = 0;
    for (unsigned i = 0; i < host.range_count && !err; i++)
        err =
            address_parse(json_string_value(json_array_get(addresses, i)), &host.ranges[i], error);
    err = err ?: pool_set_host(service->pool, slot, addresses ? &host : NULL, error);
    if (!err && service->luns)
        lun_table_recheck(service->luns);
    return err;
}
