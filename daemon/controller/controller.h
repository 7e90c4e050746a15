/* A controller: the `lund` process.
 *
 *     main thread                                               a worker for each pool it owns
 *
 *     control.sock -> control -> forwarding -> commands -.
 *     nbd.sock, TCP -> gateway -> lobby -> router -------+-> roster --> service: pool, LUNs,
 *     keeper, returns -> opening -> scan -> probe -------'     |                 NBD, devices
 *        '----> standby, custody                             board --> pools.json
 *                   :                                          :
 *     the peer ..... messages over the pair's link ............. memory in the locker
 *
 * The main thread decides which pools are open and who may reach them, and never touches one. All
 * of a pool's state belongs to its worker, and is reached through the calls of service.h.
 * Both controllers know every pool, and custody.h decides which of them owns it.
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
    struct watch *watch;
    struct list probes; /* probe.c's. */

    /* These are forwarding.c's. */
    struct list guests; /* Commands that run here for a peer. */
    bool predecessor_is_done;
};
