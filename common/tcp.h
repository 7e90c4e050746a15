/* TCP addresses, and the connections of clients. */
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "common/error.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Since Linux 6.15. */
#endif

/* A peer may be silent for about this long, or leave data unacknowledged for about this long. The
 * second span can begin just before the first ends, and the two must stay within a minute. */
enum { TCP_PATIENCE_SECONDS = 25 };

/* Sends without delay, and has the connection fail when its peer is dead. Without TCP_RTO_MAX_MS,
 * a peer that leaves data unread counts as dead too. Does nothing to a socket of another kind. */
void tcp_tune(int fd);

struct tcp_address {
    char host[INET6_ADDRSTRLEN]; /* Numeric, in its one spelling. */
    unsigned port;
};

/* "192.0.2.1:10809" or "[::1]:10809". Without a port, it has the usual one. */
int tcp_address_parse(const char *text, unsigned usual_port, struct tcp_address *address,
                      struct error *error);
bool tcp_address_equal(const struct tcp_address *first, const struct tcp_address *second);

struct tcp_address_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

struct tcp_address_text tcp_address_text(const struct tcp_address *address);
