/* The results of docs/control.md. Each function gives a new reference. */
#pragma once

#include "controller/controller.h"

/* These run on the main thread. */

json_t *report_controller(const struct controller *controller);

/* With `settle`, used space is exact unless the pool is busy or stuck. */
json_t *WAITS report_pool(struct kept_pool *kept, bool settle);
json_t *WAITS report_all_pools(const struct controller *controller, bool settle);

/* The fields that a POOL shares with a PLAN. */
json_t *report_plan(const struct pool_plan *plan);

json_t *report_attachment(const struct attach_report *attachment);

/* These are for visitors, on a pool's worker. */

void WAITS report_settle(struct service *service);
/* NULL if there is no such volume. `name` is without the pool's. */
json_t *WAITS report_volume(struct service *service, const char *name);
json_t *report_cache(const struct service *service);
