/* A pool that has lost too many drives, and whose hosts wait for them. On the main thread.
 *
 * Its LUNs hold the requests that the engine cannot carry out. The keeper then leaves the pool as
 * for a handover, and tries to open it until that succeeds. Clients, paused devices and the journal
 * wait where a next owner would find them, so either controller can go on from here. */
#pragma once

#include "controller/command.h"

/* Closes an open pool that has been noted as suspended. The caller has locked its `changes`. */
void WAITS suspension_leave_pool(struct kept_pool *kept);

/* Suspends a pool that its last owner served, if `err` says that drives keep it from opening. */
void suspension_consider(struct kept_pool *kept, int err, const struct error *cause);

/* Makes the reason that status gives, from why the pool is not open. */
struct error suspension_reason(const struct kept_pool *kept, const struct error *cause);

/* command_lock, for `pool export`. If the pool's clients wait for drives, this refuses, or with
 * "force" closes the pool, disconnects them and removes its devices. */
int WAITS suspension_lock_for_export(struct command *command);

/* Another host has had this closed pool. What its users here wait to write is out of date, and so
 * is all that they have cached: they are cut off. */
void WAITS suspension_abandon(struct kept_pool *kept);
