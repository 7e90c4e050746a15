/* A controller: the `lund` process.
 *
 *     main thread                                          a worker for each pool
 *
 *     control.sock -> control -> commands --.
 *     nbd.sock, TCP -> gateway -> lobby ----+-> roster --> service: pool, LUNs, NBD, devices
 *     keeper -> scan -----------------------'     |
 *                                             pools.json
 *
 * The main thread decides which pools are open and who may reach them, and never touches one. All
 * of a pool's state belongs to its worker, and is reached through the calls of service.h.
 */
#pragma once

#include "controller/config.h"
#include "controller/roster.h"
#include "peer/pair.h"

struct controller {
    /* These never change, so any thread may read them. */
    const char *name;
    struct paths paths;
    struct pair *pair; /* Only its locker is for any thread. */
    struct nbd_registry *connections;

    struct config config;
    bool ready, stopping;
    struct roster roster;
    struct gateway *gateway;
};
