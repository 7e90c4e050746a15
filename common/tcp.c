#include "common/tcp.h"

#include <netinet/tcp.h>

enum { KEEPALIVE_IDLE_SECONDS = 10, KEEPALIVE_INTERVAL_SECONDS = 3 };

static int set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value);
}

void tcp_tune(int fd)
{
    if (set_option(fd, IPPROTO_TCP, TCP_NODELAY, true))
        return;
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    /* It also takes the place of a count of keepalive probes. */
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, TCP_PATIENCE_SECONDS * 1000);
}
