#include "plugins/client.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define NBDKIT_API_VERSION 2
#include <nbdkit-plugin.h>

static bool is_on_tcp(const union socket_address *client)
{
    return client->any.sa_family == AF_INET || client->any.sa_family == AF_INET6;
}

/* nbdkit does not hand out the socket, so it is known by its peer. -1 if it is gone. */
static int find_socket_of(const union socket_address *client)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors) {
        nbdkit_error("Cannot read /proc/self/fd: %m. If this client's host dies, its connection "
                     "stays until `lunctl volume disconnect` ends it.");
        return -1;
    }
    int found = -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        union socket_address peer = {};
        socklen_t length = sizeof peer;
        if (!getpeername(fd, &peer.any, &length) &&
            !memcmp(&peer, client, MIN(length, sizeof peer)))
            found = fd;
    }
    closedir(descriptors);
    return found;
}

int client_copy_socket(const struct relay_note *note)
{
    int fd = is_on_tcp(&note->client) ? find_socket_of(&note->client) : -1;
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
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

    if (is_on_tcp(&note->client)) {
        /* nbdkit sets no timeout of its own. */
        tcp_tune(find_socket_of(&note->client));
    } else if (note->client.any.sa_family != AF_UNIX) {
        nbdkit_error("lund grants volumes to IPv4 and IPv6 addresses, and this client has none. "
                     "Serve it over TCP or a Unix socket.");
        return -1;
    }
    return 0;
}
