#include "export/nbd/peer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"

#define CLIENT "NBD client"

/* Leaves `name` empty if the process is gone or hidden. */
static void read_program_name(pid_t pid, char *name, size_t size)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/comm", pid);
    ssize_t length = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, name, size);
        close(fd);
    }
    length = MAX(length - 1, 0); /* It ends in a newline. */
    name[length] = '\0';
    for (char *at = name; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
}

static void identify_local(int fd, struct nbd_terms *terms)
{
    struct ucred credentials = {};
    char program[32];
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){ sizeof credentials });
    read_program_name(credentials.pid, program, sizeof program);
    terms->initiator = (struct initiator){ INITIATOR_LOCAL };
    if (*program)
        snprintf(terms->peer, sizeof terms->peer, CLIENT " pid %d (%s)", credentials.pid, program);
    else if (credentials.pid)
        snprintf(terms->peer, sizeof terms->peer, CLIENT " pid %d", credentials.pid);
    else /* From another PID namespace, or already gone. */
        snprintf(terms->peer, sizeof terms->peer, CLIENT);
}

static int identify_remote(const union socket_address *address, const char *suffix,
                           struct nbd_terms *terms)
{
    struct initiator initiator = { INITIATOR_NETWORK };
    if (!address_from_socket(&address->any, &initiator.address))
        return -EAFNOSUPPORT;
    terms->initiator = initiator;
    in_port_t port =
        address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port;
    snprintf(terms->peer, sizeof terms->peer, CLIENT " %s port %u%s",
             address_format(&initiator.address).text, ntohs(port), suffix);
    return 0;
}

int nbd_peer_identify(int fd, struct nbd_terms *terms)
{
    union socket_address address = {};
    if (getpeername(fd, &address.any, &(socklen_t){ sizeof address }))
        return -errno;
    if (address.any.sa_family != AF_UNIX)
        return identify_remote(&address, "", terms);
    identify_local(fd, terms);
    return 0;
}

int nbd_peer_identify_relayed(const struct relay_note *note, struct nbd_terms *terms)
{
    if (note->client.any.sa_family == AF_UNIX)
        return 0;
    const char *relay = terms->peer + strlen(CLIENT);
    AUTO_FREE char *suffix = alloc_printf(" through%s", *relay ? relay : " a relay");
    return identify_remote(&note->client, suffix, terms);
}
