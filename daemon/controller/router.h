/* What an NBD handshake needs of a pool, from whichever controller has it open. A pool that is on
 * its way from one to the other is waited for. All on the main thread. */
#pragma once

#include "controller/controller.h"
#include "export/nbd/handshake.h"

/* Lets the peer ask the same of this controller. Before pair_start. */
void router_listen(struct controller *controller);

struct route {
    struct controller *controller;
    /* Either ends the wait for a pool. */
    uint64_t deadline_ns;
    const bool *interrupted;
};

/* These two are those of struct nbd_directory. */
void WAITS router_list(const struct route *route, struct nbd_page *page);
int WAITS router_find(const struct route *route, const struct nbd_query *query,
                      struct nbd_export *export, struct error *error);

/* Passes a connection whose handshake has succeeded to the server of its export's pool, and waits
 * a while for one that is not open, or as long as it is suspended. The registry then says whether
 * this controller holds it. */
void WAITS router_deliver(const struct route *route, const struct nbd_export *export, uint64_t id);
