#include "common/tcp.h"

enum {
    KEEPALIVE_IDLE_SECONDS = 10,
    KEEPALIVE_INTERVAL_SECONDS = 3,
    KEEPALIVE_PROBES = (TCP_PATIENCE_SECONDS - KEEPALIVE_IDLE_SECONDS) / KEEPALIVE_INTERVAL_SECONDS,
    KERNEL_RETRIES = 15, /* The default of net.ipv4.tcp_retries2. */
};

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
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);

    /* Keepalives are not sent while data waits. The kernel then retransmits, or probes a closed
     * window, at intervals that grow to two minutes. A cap on those spares a peer that answers and
     * only has stopped reading, which a timeout does not. */
    int patience_ms = TCP_PATIENCE_SECONDS * 1000;
    if (set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, patience_ms / KERNEL_RETRIES))
        set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, patience_ms);
}
