/* Learning when a connection's socket is ready, and when its client has gone. */
#include <poll.h>

#include "export/nbd/connection.h"

/* Keeps a client that sends without pause from making a turn endless. */
enum { RECEIVES_PER_POLL = 8 };
/* The kernel doubles it. With more, replies leave the CPU's cache before they are read. */
enum { SEND_BUFFER_BYTES = 256 * 1024 };

#define RECHECK_MIN_NS MILLISECOND_NS
#define RECHECK_MAX_NS SECOND_NS

static void observe(struct nbd_connection *connection, int events)
{
    struct nbd_socket *socket = &connection->socket;
    if (events < 0 || events & (POLLHUP | POLLERR))
        socket->hung_up = true;
    if (socket->hung_up || events & POLLRDHUP)
        socket->half_closed = true;
    if (socket->half_closed || events & POLLIN)
        socket->receives_left = RECEIVES_PER_POLL;
    if (socket->full && events & POLLOUT) {
        socket->full = false;
        socket->recheck_interval_ns = 0;
    }
    nbd_wake(connection);
}

static void watch_ended(struct ring_operation *operation, int events)
{
    struct nbd_watch *watch = CONTAINER_OF(operation, struct nbd_watch, operation);
    watch->armed = false;
    observe(watch->connection, events);
}

static void arm(struct nbd_connection *connection, struct nbd_watch *watch, unsigned events)
{
    if (watch->armed)
        return;
    *watch = (struct nbd_watch){ { watch_ended }, connection, .armed = true };
    io_uring_prep_poll_add(ring_entry(&watch->operation), connection->socket.fd, events);
}

static void recheck(struct timer *timer)
{
    struct nbd_connection *connection = CONTAINER_OF(timer, struct nbd_connection, socket.recheck);
    struct pollfd state = { .fd = connection->socket.fd, .events = POLLOUT };
    poll(&state, 1, 0);
    observe(connection, state.revents);
}

/* io_uring ends every poll of a half-closed socket at once, whatever events it asked for. Such a
 * client may still be reading its last replies, so it is looked at ever more rarely instead. */
static void schedule_recheck(struct nbd_socket *socket)
{
    if (socket->hung_up || socket->recheck.heap_position)
        return;
    socket->recheck_interval_ns =
        MIN(MAX(2 * socket->recheck_interval_ns, RECHECK_MIN_NS), RECHECK_MAX_NS);
    timer_start(&socket->recheck, loop_now_ns() + socket->recheck_interval_ns, recheck);
}

void nbd_socket_watch(struct nbd_connection *connection)
{
    struct nbd_socket *socket = &connection->socket;
    if (connection->phase == NBD_SERVING && !socket->receives_left)
        arm(connection, &socket->input, POLLIN);

    if (socket->half_closed) {
        schedule_recheck(socket);
        return;
    }
    /* A blocked connection does not read, and would not otherwise notice. */
    arm(connection, &socket->hangup, POLLRDHUP);
    if (socket->full)
        arm(connection, &socket->output, POLLOUT);
}

void nbd_socket_unwatch(struct nbd_socket *socket)
{
    struct nbd_watch *watches[] = { &socket->input, &socket->output, &socket->hangup };
    for (size_t i = 0; i < ARRAY_COUNT(watches); i++)
        if (watches[i]->armed)
            ring_cancel(&watches[i]->operation);
    timer_stop(&socket->recheck);
}

bool nbd_socket_is_watched(const struct nbd_socket *socket)
{
    return socket->input.armed || socket->output.armed || socket->hangup.armed;
}

void nbd_widen_socket(int fd)
{
    int domain = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof domain });
    if (domain == AF_UNIX)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES }, sizeof(int));
}
