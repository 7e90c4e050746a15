/* Keeps pools open. Each has a fiber on the main thread. While the pool is the peer's, that stands
 * by. Otherwise it opens the pool, saves what changes, tries again when it cannot be opened or has
 * stopped, and at the end hands it over or closes it. */
#pragma once

#include "controller/controller.h"

/* How long connected clients wait for a pool that its new owner cannot open, unless it is
 * suspended. */
#define CLIENT_WAIT_NS (30 * SECOND_NS)

/* Starts those of the pools in the roster, and of those that the peer adds later. */
void keeper_start_all(struct roster *roster);
void keeper_start(struct kept_pool *kept);

/* The controller is stopping. Returns when every pool is closed, or the peer's. */
void WAITS keeper_stop_all(struct roster *roster);
