/* The part of a plan that is about hosts and grants. It takes none of either away. */
#pragma once

#include "cli/plan.h"

/* Adds the changes to hosts. `known` gains, for each host that the array will then have, an array
 * under its name: the addresses that it will have, and those that it has now, if any. */
int plan_hosts(const struct paths *paths, const struct array_file *file, json_t *known,
               struct plan *plan, struct error *error);

/* `report` is the pool's POOL, or the PLAN of a new one. This follows the changes to its volumes.
 */
int plan_grants(const struct wanted_pool *pool, const json_t *report, const json_t *known,
                struct plan *plan, struct error *error);
