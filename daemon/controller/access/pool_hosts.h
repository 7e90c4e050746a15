/* A pool's copies of hosts, in the terms of host_file.h. On the pool's worker. */
#pragma once

#include <jansson.h>

#include "controller/service.h"
#include "pool/hosts.h"

/* The slot of the host with this name, or -ENOENT. A copy whose last grant has ended counts as
 * gone, here and below. */
int pool_hosts_find(const struct pool *pool, const char *name);
/* -E2BIG if every slot is taken. */
int pool_hosts_find_room(const struct pool *pool);

/* A new array. */
json_t *pool_hosts_addresses(const struct host_record *host);

/* Ends the connections that this shuts out. NULL for `addresses` ends the slot's grants. */
int WAITS pool_hosts_store(struct service *service, unsigned slot, const char *name,
                           const json_t *addresses, struct error *error);
