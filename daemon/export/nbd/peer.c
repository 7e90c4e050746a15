#include "export/nbd/peer.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

enum { KEEPALIVE_IDLE_SECONDS = 60, KEEPALIVE_INTERVAL_SECONDS = 10, KEEPALIVE_PROBES = 6 };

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

void nbd_peer_describe(int fd, char *text, size_t size)
{
    struct sockaddr_storage address = {};
    socklen_t length = sizeof address;
    char host[64], port[8], program[32];
    struct ucred credentials = {};

    if (!getpeername(fd, (struct sockaddr *)&address, &length) && address.ss_family != AF_UNIX &&
        !getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                     NI_NUMERICHOST | NI_NUMERICSERV)) {
        snprintf(text, size, "NBD client %s port %s", host, port);
        return;
    }

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){ sizeof credentials });
    read_program_name(credentials.pid, program, sizeof program);
    if (*program)
        snprintf(text, size, "NBD client pid %d (%s)", credentials.pid, program);
    else if (credentials.pid)
        snprintf(text, size, "NBD client pid %d", credentials.pid);
    else
        snprintf(text, size, "NBD client"); /* From another PID namespace, or already gone. */
}

static int set_option(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof value);
}

void nbd_peer_tune(int fd)
{
    if (set_option(fd, IPPROTO_TCP, TCP_NODELAY, true))
        return;
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}
