/* How a pool that is open gets its key: from a command, or from a credential of systemd's. */
#pragma once

#include "controller/service.h"
#include "pool/keys.h"

/* Fills `passphrase` from a checked argument and returns it; or gives NULL if that was left out. */
const struct passphrase *unlocking_argument(const json_t *arguments, const char *name,
                                            struct passphrase *passphrase);

/* These two run on the pool's worker. */

/* pool_unlock, after which the requests that waited go on. */
int WAITS unlocking_try(struct service *service, const struct passphrase *passphrase,
                        struct error *error);

/* For a pool that has just been opened. If it is locked, this tries the credential that has its
 * name, and otherwise tells that it waits for its key. */
void WAITS unlocking_at_open(struct pool *pool);
