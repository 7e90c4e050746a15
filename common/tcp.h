/* The TCP connections of clients. */
#pragma once

#include <netinet/in.h>

#include "common/base.h"

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* A peer may be silent for this long, or leave data unacknowledged or unread for this long. The
 * second span can begin just before the first ends, and the two must stay within a minute. */
enum { TCP_PATIENCE_SECONDS = 25 };

/* Sends without delay, and has the connection fail when its peer is dead. Does nothing to a socket
 * of another kind. */
void tcp_tune(int fd);
