#include "common/tcp.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"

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

static bool parse_port(const char *text, unsigned *port)
{
    size_t digits = strspn(text, "0123456789");
    *port = strtoul(text, NULL, 10);
    return digits && digits <= 5 && !text[digits] && *port <= UINT16_MAX;
}

int tcp_address_parse(const char *text, unsigned usual_port, struct tcp_address *address,
                      struct error *error)
{
    bool bracketed = text[0] == '[';
    int family = bracketed ? AF_INET6 : AF_INET;
    const char *start = text + bracketed, *end = strchrnul(start, bracketed ? ']' : ':');
    const char *rest = end + (*end == ']');
    AUTO_FREE char *host = alloc_printf("%.*s", (int)(end - start), start);

    struct in6_addr binary;
    address->port = usual_port;
    if ((bracketed && *end != ']') || !inet_pton(family, host, &binary) ||
        (*rest && (*rest != ':' || !parse_port(rest + 1, &address->port))))
        return error_set(error, -EINVAL,
                         "\"%s\" is not a numeric address with a port up to 65535. Write it like "
                         "\"127.0.0.1:%u\" or \"[::1]:%u\".",
                         name_printable(text).text, usual_port, usual_port);
    inet_ntop(family, &binary, address->host, sizeof address->host);
    return 0;
}

bool tcp_address_equal(const struct tcp_address *first, const struct tcp_address *second)
{
    return first->port == second->port && strcmp(first->host, second->host) == 0;
}

struct tcp_address_text tcp_address_text(const struct tcp_address *address)
{
    struct tcp_address_text result;
    snprintf(result.text, sizeof result.text, strchr(address->host, ':') ? "[%s]:%u" : "%s:%u",
             address->host, (uint16_t)address->port);
    return result;
}
