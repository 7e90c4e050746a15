/* Stands by for a pool of the peer's: keeps a follower of its journal warm. On the main thread. */
#pragma once

#include "controller/controller.h"

/* Before pair_start: lets the peer stand by for this controller's pools. */
void standby_answer_peer(struct controller *controller);

/* Returns when the pool is no longer the peer's, or lund is stopping. */
void WAITS standby_run(struct kept_pool *kept);

/* True if its follower is warm, or if the peer has found that it cannot serve the pool. */
bool standby_is_ready(const struct kept_pool *kept);
