#include "plugins/upstream.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define NBDKIT_API_VERSION 2
#include <nbdkit-plugin.h>

#include "common/address.h"
#include "common/alloc.h"
#include "common/names.h"
#include "common/paths.h"
#include "plugins/client.h"

/* Returns the socket, or a negative errno. */
static int connect_for(const char *socket_path, const struct relay_note *note)
{
    struct sockaddr_un address;
    int err = paths_socket_address(socket_path, &address, &(struct error){});
    if (err)
        return err;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;

    struct {
        uint32_t magic;
        struct relay_note note;
    } opening = { htobe32(RELAY_MAGIC), *note };
    if (!connect(fd, (struct sockaddr *)&address, sizeof address) &&
        send(fd, &opening, sizeof opening, MSG_NOSIGNAL) == sizeof opening)
        return fd;
    err = -errno;
    close(fd);
    return err;
}

static struct nbd_handle *report_unreachable(const char *socket_path, int err, const char *cause)
{
    nbdkit_error("Cannot reach lund at %s: %s. %s", socket_path, err ? strerror(err) : cause,
                 err == EACCES ? "Run nbdkit in the group that nbd_group names in lund.conf."
                               : "Is it running? If it has a --dir, give the same one as dir=DIR.");
    return NULL;
}

struct nbd_handle *upstream_greet(const char *socket_path, const struct relay_note *note)
{
    int fd = connect_for(socket_path, note);
    if (fd < 0)
        return report_unreachable(socket_path, -fd, NULL);

    struct nbd_handle *nbd = nbd_create();
    if (!nbd || nbd_set_opt_mode(nbd, true) || nbd_set_pread_initialize(nbd, false) ||
        nbd_add_meta_context(nbd, LIBNBD_CONTEXT_BASE_ALLOCATION))
        close(fd);
    else if (!nbd_connect_socket(nbd, fd))
        return nbd;
    report_unreachable(socket_path, nbd_get_errno(), nbd_get_error());
    nbd_close(nbd);
    return NULL;
}

void upstream_abort(struct nbd_handle *nbd)
{
    nbd_opt_abort(nbd);
    nbd_close(nbd);
}

/* nbdkit 1.32 aborts if two of its threads find a client's socket closed at the same time. So the
 * replies that are on their way get a moment to leave first; and of the calls that fail, one
 * returns well before the others, which tells nbdkit not to send the rest. */
enum { LAST_REPLIES_MS = 100, FIRST_FAILURE_MS = 1000 };

static void hang_up_on_client(const struct upstream *upstream)
{
    if (upstream->client_fd < 0)
        return;
    poll(NULL, 0, LAST_REPLIES_MS);
    shutdown(upstream->client_fd, SHUT_RDWR);
}

static void *move_replies(void *argument)
{
    struct upstream *upstream = argument;
    struct nbd_handle *nbd = upstream->nbd;
    /* There is no direction once the connection has ended, and libnbd has failed every call. */
    for (unsigned direction; !upstream->closing && (direction = nbd_aio_get_direction(nbd));) {
        struct pollfd fds[] = {
            { nbd_aio_get_fd(nbd),
              POLLIN | (direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0) },
            { upstream->doorbell_fd, POLLIN },
        };
        poll(fds, ARRAY_COUNT(fds), -1);
        if (fds[1].revents)
            eventfd_read(upstream->doorbell_fd, &(eventfd_t){ 0 });
        if (fds[0].revents & ~POLLOUT)
            nbd_aio_notify_read(nbd);
        else if (fds[0].revents && nbd_aio_get_direction(nbd) & LIBNBD_AIO_DIRECTION_WRITE)
            nbd_aio_notify_write(nbd);
    }
    if (!upstream->closing)
        hang_up_on_client(upstream);
    return NULL;
}

static int start_thread(struct upstream *upstream)
{
    upstream->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (upstream->doorbell_fd < 0)
        return -errno;
    int err = -pthread_create(&upstream->thread, NULL, move_replies, upstream);
    if (err)
        close(upstream->doorbell_fd);
    return err;
}

/* libnbd does not pass on lund's own message. */
static void report_refusal(const struct relay_note *note, const char *volume)
{
    int err = nbd_get_errno();
    struct address_range address;
    if (err == ENOENT && address_from_socket(&note->client.any, &address))
        nbdkit_error("lund does not serve \"%s\" to %s: there is no such volume, or it is not "
                     "granted. See `lunctl volume grant --help`.",
                     name_printable(volume).text, address_format(&address).text);
    else
        nbdkit_error("lund does not serve \"%s\": %s. See `lunctl volume list` and lund's log.",
                     name_printable(volume).text,
                     err == ENOENT  ? "there is no such volume"
                     : err == EPERM ? "its pool awaits `lunctl pool unlock`, or lund has reached "
                                      "max_connections"
                                    : nbd_get_error());
}

int upstream_check(const char *socket_path, const struct relay_note *note, const char *volume)
{
    struct nbd_handle *nbd = upstream_greet(socket_path, note);
    if (!nbd)
        return -1;
    bool refused = volume && (nbd_set_export_name(nbd, volume) || nbd_opt_info(nbd));
    if (refused)
        report_refusal(note, volume);
    upstream_abort(nbd);
    return refused ? -1 : 0;
}

static void free_upstream(struct upstream *upstream)
{
    if (upstream->client_fd >= 0)
        close(upstream->client_fd);
    nbd_close(upstream->nbd);
    free(upstream);
}

struct upstream *upstream_open(const char *socket_path, const struct relay_note *note,
                               const char *volume, bool hangs_up)
{
    struct nbd_handle *nbd = upstream_greet(socket_path, note);
    if (!nbd)
        return NULL;
    if (nbd_set_export_name(nbd, volume) || nbd_opt_go(nbd)) {
        report_refusal(note, volume);
        upstream_abort(nbd);
        return NULL;
    }

    struct upstream *upstream = NEW(struct upstream);
    upstream->nbd = nbd;
    upstream->client_fd = hangs_up ? client_copy_socket(note) : -1;
    int err = start_thread(upstream);
    if (err) {
        nbdkit_error("Cannot start a thread for the connection: %s.", strerror(-err));
        free_upstream(upstream);
        return NULL;
    }
    return upstream;
}

void upstream_close(struct upstream *upstream)
{
    upstream->closing = true;
    eventfd_write(upstream->doorbell_fd, 1);
    pthread_join(upstream->thread, NULL);
    close(upstream->doorbell_fd);
    nbd_shutdown(upstream->nbd, 0);
    free_upstream(upstream);
}

static int finish_call(void *argument, int *error)
{
    struct call *call = argument;
    call->error = *error;
    sem_post(&call->finished);
    return 1; /* libnbd may forget the command. */
}

nbd_completion_callback call_begin(struct call *call)
{
    sem_init(&call->finished, false, 0);
    return (nbd_completion_callback){ .callback = finish_call, .user_data = call };
}

static int fail(struct upstream *upstream, int err, const char *message)
{
    /* nbdkit would tell the client that its request was invalid. */
    if (err == ENOTCONN || nbd_aio_is_dead(upstream->nbd) || nbd_aio_is_closed(upstream->nbd)) {
        hang_up_on_client(upstream);
        if (upstream->client_fd >= 0 && atomic_exchange(&upstream->has_failed_a_call, true))
            poll(NULL, 0, FIRST_FAILURE_MS);
        err = EIO;
        message = upstream->client_fd >= 0
                      ? "lund has closed the connection, so the client's is closed too."
                      : "lund has closed the connection. To reconnect by itself, nbdkit needs "
                        "--filter=retry. For clients that reconnect, give hangup=true.";
    }
    nbdkit_error("%s", message);
    nbdkit_set_error(err ? err : EIO);
    return -1;
}

int call_await(struct upstream *upstream, struct call *call, int64_t cookie)
{
    if (cookie < 0)
        return fail(upstream, nbd_get_errno(), nbd_get_error());

    /* The socket took only a part of the request, or is gone: either way the thread must look. */
    if (nbd_aio_get_direction(upstream->nbd) != LIBNBD_AIO_DIRECTION_READ)
        eventfd_write(upstream->doorbell_fd, 1);
    while (sem_wait(&call->finished))
        assert(errno == EINTR);
    return call->error ? fail(upstream, call->error, strerror(call->error)) : 0;
}
