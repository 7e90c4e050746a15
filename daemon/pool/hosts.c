#include "pool/hosts.h"

#include "pool/internal.h"

const struct host_record *pool_host(const struct pool *pool, unsigned slot)
{
    return pool->hosts[slot];
}

int WAITS pool_set_host(struct pool *pool, unsigned slot, const struct host_record *host,
                        struct error *error)
{
    assert(slot < MAX_HOSTS);
    struct stored_host stored = host_store(slot, host);
    return pool_check_changeable(pool, error)
               ?: records_log(pool, &(struct change){ RECORD_HOST, .payload = &stored }, error);
}
