/* The way in for NBD clients: listens, and shows each to the lobby. */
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

/* Takes a connected socket, as if it had been accepted. */
void WAITS gateway_admit(struct gateway *gateway, int fd);

/* Where it listens, with the ports that were really taken. Returns how many. */
unsigned gateway_addresses(const struct gateway *gateway,
                           struct tcp_address addresses[CONFIG_MAX_ADDRESSES]);

/* Stops listening, and leaves the handshakes to the peer, or ends them if there is none. */
void WAITS gateway_stop(struct gateway *gateway);
/* After pair_close. Takes NULL too. */
void gateway_free(struct gateway *gateway);
