/* Carries the changes that host_file.h notes into the pools. On the main thread, but for one. */
#pragma once

#include "controller/access/host_file.h"

/* Notes a change for every pool. The caller holds the board's lock. `to` may be NULL. */
int host_changes_note(struct controller *controller, struct host_file *file, const char *host,
                      json_t *from, json_t *to, struct error *error);

/* Carries out the changes for a pool that is locked and here. On 0 its copies are current with
 * `file`, which this loads. */
int WAITS host_changes_deliver(struct kept_pool *kept, struct host_file *file, struct error *error);

/* On the worker of a pool that has opened and is not served yet, so that no former address gets in.
 * The delivery that follows reports any failure, and takes the changes off the file. */
void WAITS host_changes_catch_up(struct service *service, struct pool_id id);

/* Has both controllers deliver to their open pools. Adds to `closed_pools` the names of those
 * that get the change to `host` when they open. */
int WAITS host_changes_spread(struct controller *controller, const char *host, json_t *closed_pools,
                              struct error *error);

/* Before pair_start. */
void host_changes_answer_peer(struct controller *controller);
