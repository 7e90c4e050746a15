/* What a pool's owner does for it unasked: it brings the pool's hosts up to date, and runs its
 * snapshot schedules. A pool without a schedule has no timer. All on the main thread. */
#pragma once

#include "controller/controller.h"

/* Before pair_start. */
struct chores *chores_start(struct controller *controller);
/* The controller is `stopping`. */
void WAITS chores_stop(struct chores *chores);

/* A pool or the peer may have come or gone. */
void chores_notice(struct chores *chores);
/* A command has changed this one. */
void chores_renew(struct chores *chores, const struct kept_pool *kept);
