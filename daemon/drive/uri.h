/* The parts of an NBD URI that tell where it leads, and with which keys. */
#pragma once

#include <netinet/in.h>

#include "common/error.h"
#include "common/limits.h"

enum { HOST_MAX_ADDRESSES = 8 };

enum { URI_PATHS = 3 };

/* Percent escapes are decoded. What the URI leaves out is empty. */
struct uri {
    char export_name[DRIVE_PATH_MAX_BYTES + 1];
    char host[DRIVE_PATH_MAX_BYTES + 1];
    unsigned port;
    bool tls;
    char user[DRIVE_PATH_MAX_BYTES + 1];

    char socket_path[DRIVE_PATH_MAX_BYTES + 1]; /* Empty over TCP. */
    char certificates[DRIVE_PATH_MAX_BYTES + 1];
    char psk_file[DRIVE_PATH_MAX_BYTES + 1];
    size_t relative_offsets[URI_PATHS]; /* Where each that is relative starts in the text, or 0. */
};

int uri_parse(const char *text, struct uri *uri, struct error *error);

/* A path as it must be written in a URI. Free it. */
char *uri_escape(const char *path);

/* IPv4 addresses are in their IPv6 form. */
struct host_addresses {
    struct in6_addr addresses[HOST_MAX_ADDRESSES];
    size_t count; /* 0 for an unknown host. */
};

/* Blocks. */
struct host_addresses host_resolve(const char *host);

bool hosts_share_address(const struct host_addresses *first, const struct host_addresses *second);

/* True if a connection to `host` would reach a listener of this machine on `listener`. */
bool host_reaches_listener(const struct host_addresses *host,
                           const struct host_addresses *listener);
