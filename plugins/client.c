#include "plugins/client.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#define NBDKIT_API_VERSION 2
#include <nbdkit-plugin.h>

/* nbdkit neither sets such a timeout nor hands out the socket, so it is known by its peer. */
static void tune_socket_of(const union socket_address *client, socklen_t length)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors) {
        nbdkit_error("Cannot read /proc/self/fd: %m. If this client's host dies, its connection "
                     "stays until `lunctl volume disconnect` ends it.");
        return;
    }
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        union socket_address peer = {};
        if (!getpeername(fd, &peer.any, &(socklen_t){ sizeof peer }) &&
            !memcmp(&peer, client, length))
            tcp_tune(fd);
    }
    closedir(descriptors);
}

int client_identify(bool reads_only, struct relay_note *note)
{
    *note = (struct relay_note){ .reads_only = reads_only };
    socklen_t length = sizeof note->client;
    if (nbdkit_peer_name(&note->client.any, &length)) {
        /* With --single, the client may be at the end of a pipe, and so on this host. */
        if (errno != ENOTSOCK)
            return -1;
        note->client.any.sa_family = AF_UNIX;
    }

    sa_family_t family = note->client.any.sa_family;
    if (family == AF_INET || family == AF_INET6) {
        tune_socket_of(&note->client, length);
    } else if (family != AF_UNIX) {
        nbdkit_error("lund grants volumes to IPv4 and IPv6 addresses, and this client has none. "
                     "Serve it over TCP or a Unix socket.");
        return -1;
    }
    return 0;
}
