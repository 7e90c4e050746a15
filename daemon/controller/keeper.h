/* Keeps pools open. Each has a fiber on the main thread that opens it at the start, saves what
 * changes, tries again when it cannot be opened or has failed, and closes it at the end. */
#pragma once

#include "controller/scan.h"

void keeper_start(struct kept_pool *kept);

/* The controller is stopping. Returns when every pool is closed. */
void WAITS keeper_stop_all(struct roster *roster);

/* For the rest, the caller has locked the pool's `changes`. */

/* Formats the record's members, which are open as `devices` on the pool's worker. If that
 * fails, the worker is stopped. */
int WAITS keeper_create(struct kept_pool *kept, const struct pool_shape *shape,
                        struct device **devices, struct error *error);

/* What the user has agreed to lose, if the pool cannot be opened otherwise. */
struct accepted_losses {
    bool damaged_log, cache;
};

/* Opens the pool on `members`, or if that is NULL, on those that a scan finds. */
int WAITS keeper_open(struct kept_pool *kept, const struct sightings *members,
                      struct accepted_losses accepted, struct error *error);

/* Results are service_close's. */
int WAITS keeper_close(struct kept_pool *kept, enum service_ending ending, struct error *error);

/* Closes a pool that has failed, so that it can be opened again. */
void WAITS keeper_close_failed(struct kept_pool *kept);

/* Brings the record of an open pool up to date and saves it. True if the pool has failed. */
bool WAITS keeper_note(struct kept_pool *kept);

/* Saves the roster. A failure is logged, and the keeper tries again. */
void WAITS keeper_save(struct kept_pool *kept);

/* Removes a closed pool from the roster and its file. */
void WAITS keeper_forget(struct kept_pool *kept);

/* Has the keeper look at its pool again. Needs no lock. */
void keeper_wake(struct kept_pool *kept);
