/* The way in for NBD clients: listens, counts them, runs their handshakes on the main thread, and
 * passes each socket to the worker of its pool. */
#pragma once

#include "controller/controller.h"

/* Binds the Unix socket. Clients wait in the backlogs until gateway_start. */
int WAITS gateway_open(struct controller *controller, struct gateway **gateway,
                       struct error *error);

/* Takes on the socket's group and the TCP addresses of `config`: all of that, or nothing.
 * Connections are not disturbed. */
int WAITS gateway_configure(struct gateway *gateway, const struct config *config,
                            struct error *error);
void gateway_start(struct gateway *gateway);

/* Where it listens, with the ports that were really taken. Returns how many. */
unsigned gateway_addresses(const struct gateway *gateway,
                           struct tcp_address addresses[CONFIG_MAX_ADDRESSES]);

/* Stops listening, and ends the handshakes. */
void WAITS gateway_stop(struct gateway *gateway);
/* Once the pools are closed, since their connections are counted here. */
void gateway_free(struct gateway *gateway);
