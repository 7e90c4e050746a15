/* Listening sockets, each with a fiber that accepts on it.
 *
 * Where the peer listens at the same address, both accept on the very same socket, so no client is
 * turned away when one of them dies. It closes when neither listens there any more. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "common/tcp.h"
#include "peer/pair.h"

#define NO_GROUP ((gid_t)-1)

struct listener;

/* Unless the peer listens there, it replaces a socket left at `path`, and only lund's own user may
 * connect. The path stays when the listener closes. */
int WAITS listener_open_unix(struct pair *pair, const char *path, struct listener **listener,
                             struct error *error);

/* Who else may connect to a Unix socket. */
int listener_set_group(struct listener *listener, gid_t group, struct error *error);

/* Port 0 takes the peer's or any free one, which `bound` then gives. */
int WAITS listener_open_tcp(struct pair *pair, const struct tcp_address *address,
                            struct listener **listener, struct tcp_address *bound,
                            struct error *error);

/* `accepted` owns the socket. While it waits, further clients stay in the backlog. */
void listener_start(struct listener *listener, void (*accepted)(void *context, int fd),
                    void *context);

/* Takes NULL too. No `accepted` runs once it has returned. */
void WAITS listener_close(struct listener *listener);

/* For when the peer has left: closes the sockets on which only it listened. */
void listener_forget_peer(struct pair *pair);
