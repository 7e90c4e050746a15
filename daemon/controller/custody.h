/* Which controller owns a pool. Each keeps its own state for it, and at most one of the two is in
 * any state but PEER. The locks on the drives fence whatever a dead owner still writes.
 *
 *               the peer dies, or says "take"              the keeper has opened it, or given up
 *       PEER ---------------------------------> ARRIVING ---------------------------------> HERE
 *        ^                                         ^                                         |
 *        |                                         | the peer refuses, or dies               |
 *        '----------- the peer accepts -------- LEAVING <--------- custody_hand_over --------'
 *
 * A pool that is still awaited from the start skips ARRIVING: no client waits for it yet.
 * All on the main thread. */
#pragma once

#include "controller/controller.h"

/* Before pair_start. */
void custody_watch(struct controller *controller);

/* Two controllers that start together split the pools. This gives the second a moment to come. */
void WAITS custody_await_company(struct controller *controller);

/* Whether a new pool should rather go to the peer. */
bool custody_favours_peer(struct controller *controller);

enum cover {
    COVER_NONE, /* There is no standby, or it is stopping. */
    COVER_SLOW, /* It would have to recover the pool from its drives. */
    COVER_READY,
};

/* Waits a few seconds at most for the controller that does not own the pool to be ready for it. */
enum cover WAITS custody_await_standby(struct kept_pool *kept);

/* The caller has locked the pool's `changes`, and it is HERE. If this fails, it comes back. */
int WAITS custody_hand_over(struct kept_pool *kept, struct error *error);

/* The keeper has opened the pool, or given up for now. */
void custody_settle(struct kept_pool *kept);

/* The keeper has ended. */
void custody_retire(struct kept_pool *kept);

/* Waits until the pool is neither ARRIVING nor LEAVING. False if the deadline came first. */
bool WAITS custody_await_rest(struct kept_pool *kept, uint64_t deadline_ns);
/* The same for every pool, listed or not, and for some seconds at most. */
void WAITS custody_await_all(struct roster *roster);

/* Whether this controller has opened, or could at once take over, every pool that can be opened. */
bool custody_is_ready(struct roster *roster);
