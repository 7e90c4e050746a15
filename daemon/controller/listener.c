#include "controller/listener.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/paths.h"
#include "common/tcp.h"
#include "drive/checksum.h"
#include "runtime/log.h"
#include "runtime/ring.h"
#include "runtime/sync.h"

enum { BIND_ATTEMPTS = 20 };

struct listener {
    struct locker *locker;
    struct locker_key key;
    int fd;     /* The locker's. */
    char *path; /* NULL for TCP. */
    void (*accepted)(void *context, int fd);
    void *context;
    bool closing;
    struct latch running;
    struct log_limit complaints;
};

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

/* Returns the socket, or a negative errno. */
static int listen_at(const struct sockaddr *address, socklen_t length, bool ahead_of_network)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;

    if (address->sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true);
    if (address->sa_family != AF_UNIX)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    if (ahead_of_network)
        set_option(fd, IPPROTO_IP, IP_FREEBIND, true);
    if (bind(fd, address, length) || listen(fd, SOMAXCONN)) {
        int err = -errno;
        close(fd);
        return err;
    }
    return fd;
}

/* Each controller puts in the locker what it listens on, under a key that ends in its seat. */
static struct locker_key key_of(const struct seat *seat, const char *name)
{
    return (struct locker_key){ LOCKER_LISTENER,
                                checksum_bytes(name, strlen(name)) << 1 | seat->number };
}

/* A duplicate of the peer's socket of that name, -ENOENT if it has none, or a negative errno. */
static int inherit(struct pair *pair, const char *name)
{
    int fd = pair_peer(pair) ? locker_get(pair_locker(pair), key_of(pair_peer(pair), name)) : -1;
    if (fd < 0)
        return -ENOENT;
    fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

void listener_forget_peer(struct pair *pair)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = locker_list(pair_locker(pair), LOCKER_LISTENER, &ids);
    for (size_t i = 0; i < count; i++)
        if ((ids[i] & 1) != pair_self(pair)->number)
            locker_drop(pair_locker(pair), (struct locker_key){ LOCKER_LISTENER, ids[i] });
}

static struct listener *WAITS listener_new(struct pair *pair, const char *name, int fd)
{
    struct listener *listener = NEW(struct listener);
    listener->locker = pair_locker(pair);
    listener->key = key_of(pair_self(pair), name);
    listener->fd = fd;
    locker_put(listener->locker, listener->key, fd);
    return listener;
}

int WAITS listener_open_unix(struct pair *pair, const char *path, struct listener **listener,
                             struct error *error)
{
    struct sockaddr_un address;
    int err = paths_socket_address(path, &address, error);
    if (err)
        return err;

    struct stat status;
    if (!lstat(path, &status) && !S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST,
                         "%s is where a socket belongs, but is not one. It was left alone. Move it "
                         "away, or choose another --dir.",
                         path);

    /* The two may know the directory by different paths. */
    const char *name = basename(path);
    int fd = inherit(pair, name);
    if (fd == -ENOENT) {
        unlink(path);
        fd = listen_at((struct sockaddr *)&address, sizeof address, false);
    }
    if (fd < 0)
        return error_set(error, fd, "Cannot listen on %s: %s.", path, strerror(-fd));
    *listener = listener_new(pair, name, fd);
    (*listener)->path = alloc_printf("%s", path);
    return 0;
}

int listener_set_group(struct listener *listener, gid_t group, struct error *error)
{
    if (chown(listener->path, -1, group) || chmod(listener->path, group == NO_GROUP ? 0600 : 0660))
        return error_set(error, -errno,
                         "Cannot give %s to group %u: %m. Run lund as root, or as a member of that "
                         "group.",
                         listener->path, group);
    return 0;
}

int WAITS listener_open_tcp(struct pair *pair, const struct tcp_address *address,
                            struct listener **listener, struct tcp_address *bound,
                            struct error *error)
{
    union socket_address local = {};
    bool is_v4 = inet_pton(AF_INET, address->host, &local.v4.sin_addr);
    if (!is_v4)
        inet_pton(AF_INET6, address->host, &local.v6.sin6_addr);
    local.any.sa_family = is_v4 ? AF_INET : AF_INET6;
    in_port_t *port = is_v4 ? &local.v4.sin_port : &local.v6.sin6_port;
    *port = htons(address->port);

    /* The ring of a controller that was just killed holds its port for a moment. */
    struct tcp_address_text name = tcp_address_text(address);
    int fd = -EADDRINUSE;
    for (int attempt = 0; fd == -EADDRINUSE && attempt < BIND_ATTEMPTS; attempt++) {
        if (attempt)
            fiber_sleep(100 * MILLISECOND_NS);
        if ((fd = inherit(pair, name.text)) == -ENOENT)
            fd = listen_at(&local.any, sizeof local, false);
    }
    /* At boot the network waits for the mounts, and they wait for lund. */
    if (fd == -EADDRNOTAVAIL && getenv("NOTIFY_SOCKET")) {
        log_warning("This host has no address %s yet. NBD is served there once it does.",
                    address->host);
        fd = listen_at(&local.any, sizeof local, true);
    }
    if (fd < 0)
        return error_set(error, fd, "Cannot listen on %s: %s. Change nbd_listen in lund.conf.",
                         name.text, strerror(-fd));

    getsockname(fd, &local.any, &(socklen_t){ sizeof local });
    *bound = *address;
    bound->port = ntohs(*port);
    *listener = listener_new(pair, name.text, fd);
    return 0;
}

static void WAITS accept_clients(void *argument)
{
    struct listener *listener = argument;
    while (!listener->closing) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->accepted(listener->context, fd);
            fiber_yield();
        } else if (errno == EAGAIN) {
            ring_poll(listener->fd, POLLIN, NEVER);
        } else {
            /* Out of descriptors, most likely. The client stays queued, so do not spin. */
            int err = errno;
            if (log_limit_allows(&listener->complaints))
                log_warning("Cannot accept a client: %s.", strerror(err));
            fiber_sleep(100 * MILLISECOND_NS);
        }
    }
}

void listener_start(struct listener *listener, void (*accepted)(void *context, int fd),
                    void *context)
{
    listener->accepted = accepted;
    listener->context = context;
    latch_spawn(&listener->running, accept_clients, listener);
}

void WAITS listener_close(struct listener *listener)
{
    if (!listener)
        return;

    listener->closing = true;
    struct io_uring_sqe *entry = ring_entry(NULL);
    io_uring_prep_cancel_fd(entry, listener->fd, 0);
    ring_await(entry, NEVER);
    latch_wait(&listener->running);

    locker_drop(listener->locker, listener->key);
    free(listener->path);
    free(listener);
}
