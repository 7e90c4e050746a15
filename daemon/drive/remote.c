/* One fiber per connection makes every call to libnbd, whose callbacks run under its lock and
 * perhaps inside the call that made the request. Requests queue for that fiber on both ways:
 *
 *     submit -> submitted -> libnbd -> answered -> done
 */
#include "drive/remote.h"

#include <inttypes.h>
#include <libnbd.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/alloc.h"
#include "drive/dial.h"
#include "runtime/ring.h"
#include "runtime/sync.h"
#include "runtime/worker.h"

/* A poll of the socket in one direction. */
struct watch {
    struct ring_operation operation;
    struct remote *remote;
    bool armed, fired;
};

struct remote {
    struct device device;
    struct nbd_handle *nbd;
    size_t request_max_bytes;

    struct list submitted, answered;
    struct watch readable, writable;
    struct condition changed;
    struct latch serving;
    bool closing;
};

/* Lives in a request's scratch space. */
struct command {
    struct remote *remote;
    int result;
    bool answered;
};
static_assert(sizeof(struct command) <= sizeof((struct device_io){ 0 }.scratch), "it must fit");

static struct command *command_of(struct device_io *io)
{
    return (struct command *)io->scratch;
}

static bool is_lost(struct remote *remote)
{
    return nbd_aio_is_dead(remote->nbd) || nbd_aio_is_closed(remote->nbd);
}

static int note_answer(void *argument, int *code)
{
    struct device_io *io = argument;
    struct command *command = command_of(io);
    if (*code == ENOTCONN || *code == ESHUTDOWN)
        command->result = -ENODEV;
    else if (*code == ENOSPC && io->operation == DEVICE_WRITE)
        command->result = -ENOSPC;
    else if (*code)
        command->result = -EIO;
    command->answered = true;
    list_append(&command->remote->answered, &io->link);
    return 1;
}

static void issue(struct remote *remote, struct device_io *io)
{
    size_t length = device_io_has_data(io) ? MIN(io->length, remote->request_max_bytes) : 0;
    *command_of(io) = (struct command){ remote, length };

    nbd_completion_callback answer = { .callback = note_answer, .user_data = io };
    int64_t cookie = -1;
    switch (io->operation) {
    case DEVICE_READ:
        cookie = nbd_aio_pread(remote->nbd, io->data, length, io->offset, answer, 0);
        break;
    case DEVICE_WRITE:
        cookie = nbd_aio_pwrite(remote->nbd, io->data, length, io->offset, answer, 0);
        break;
    case DEVICE_FLUSH:
        cookie = nbd_aio_flush(remote->nbd, answer, 0);
        break;
    case DEVICE_DISCARD:
        cookie = nbd_aio_trim(remote->nbd, io->length, io->offset, answer, 0);
        break;
    }
    /* If the call has answered the command, libnbd 1.14 returns a cookie from freed memory. */
    if (cookie < 0 && !command_of(io)->answered)
        note_answer(io, &(int){ is_lost(remote) ? ENOTCONN : EIO });
}

static void fire_watch(struct ring_operation *operation, int result)
{
    struct watch *watch = CONTAINER_OF(operation, struct watch, operation);
    watch->armed = false;
    watch->fired = true;
    condition_signal(&watch->remote->changed);
}

static bool wants(struct remote *remote, unsigned direction)
{
    return nbd_aio_get_direction(remote->nbd) & direction;
}

static void arm(struct watch *watch, unsigned events)
{
    if (watch->armed)
        return;
    watch->armed = true;
    io_uring_prep_poll_add(ring_entry(&watch->operation), nbd_aio_get_fd(watch->remote->nbd),
                           events);
}

static void WAITS disarm(struct watch *watch)
{
    if (watch->armed)
        ring_cancel(&watch->operation);
    while (watch->armed)
        condition_wait(&watch->remote->changed);
}

/* A poll on the ring can report bytes that have been read since. Told of those, libnbd would wait
 * for a reply, and send nothing until it came. */
static bool has_input(struct remote *remote)
{
    return remote->readable.fired && wants(remote, LIBNBD_AIO_DIRECTION_READ) &&
           poll(&(struct pollfd){ nbd_aio_get_fd(remote->nbd), POLLIN }, 1, 0) > 0;
}

static void WAITS serve(void *argument)
{
    struct remote *remote = argument;
    while (!remote->closing) {
        if (has_input(remote))
            nbd_aio_notify_read(remote->nbd);
        if (remote->writable.fired && wants(remote, LIBNBD_AIO_DIRECTION_WRITE))
            nbd_aio_notify_write(remote->nbd);
        remote->readable.fired = remote->writable.fired = false;

        for (struct device_io *io; (io = list_pop(&remote->submitted, struct device_io, link));)
            issue(remote, io);
        for (struct device_io *io; (io = list_pop(&remote->answered, struct device_io, link));)
            io->done(io, command_of(io)->result);
        if (!list_is_empty(&remote->submitted))
            continue;
        if (is_lost(remote) && remote->device.on_loss)
            remote->device.on_loss(remote->device.holder);

        if (wants(remote, LIBNBD_AIO_DIRECTION_READ))
            arm(&remote->readable, POLLIN);
        if (wants(remote, LIBNBD_AIO_DIRECTION_WRITE))
            arm(&remote->writable, POLLOUT);
        condition_wait(&remote->changed);
    }
    disarm(&remote->readable);
    disarm(&remote->writable);
}

static void submit_remote(struct device *device, struct device_io *io)
{
    struct remote *remote = CONTAINER_OF(device, struct remote, device);
    list_append(&remote->submitted, &io->link);
    condition_signal(&remote->changed);
}

/* libnbd then finds the connection broken, and answers all that it has. */
static void abort_remote(struct device *device)
{
    struct remote *remote = CONTAINER_OF(device, struct remote, device);
    if (!is_lost(remote))
        shutdown(nbd_aio_get_fd(remote->nbd), SHUT_RDWR);
}

static void WAITS close_remote(struct device *device)
{
    struct remote *remote = CONTAINER_OF(device, struct remote, device);
    remote->closing = true;
    condition_signal(&remote->changed);
    latch_wait(&remote->serving);

    if (remote->nbd)
        dial_hang_up(remote->nbd);
    free(remote);
}

static bool is_remote_cut_off(struct device *device)
{
    struct remote *remote = CONTAINER_OF(device, struct remote, device);
    return !is_lost(remote) && dial_is_cut_off(remote->nbd);
}

struct connecting {
    const char *uri;
    bool exclusive;
    uint64_t patience_ns;
    struct remote *remote;
    struct error *error;
};

static int inspect_export(struct connecting *connecting)
{
    struct remote *remote = connecting->remote;
    if (connecting->exclusive && nbd_is_read_only(remote->nbd))
        return error_set(connecting->error, -EROFS, "%s is read-only.", connecting->uri);
    if (connecting->exclusive && !nbd_can_flush(remote->nbd))
        return error_set(connecting->error, -ENOTSUP,
                         "The server of %s cannot flush, so no write to it is known to be safe.",
                         connecting->uri);

    int64_t least = nbd_get_block_size(remote->nbd, LIBNBD_SIZE_MINIMUM);
    int64_t most = nbd_get_block_size(remote->nbd, LIBNBD_SIZE_MAXIMUM) ?: INT32_MAX;
    if (least > BLOCK_BYTES || most < BLOCK_BYTES)
        return error_set(connecting->error, -EINVAL,
                         "%s takes requests of %" PRId64 " to %" PRId64
                         " bytes, and lund needs 4096.",
                         connecting->uri, least, most);
    remote->request_max_bytes = round_down(most, BLOCK_BYTES);
    remote->device.size_bytes = MAX(nbd_get_size(remote->nbd), 0);
    return 0;
}

static int connect_blocking(void *argument)
{
    struct connecting *connecting = argument;
    struct remote *remote = connecting->remote;
    int err = dial(connecting->uri, connecting->patience_ns, &remote->nbd, connecting->error);
    if (!err && connecting->exclusive)
        dial_be_patient(remote->nbd);
    return err ?: inspect_export(connecting);
}

int WAITS remote_open(const char *uri, enum device_access access, uint64_t patience_ns,
                      struct device **device, struct error *error)
{
    struct remote *remote = NEW(struct remote);
    *remote = (struct remote){ .device = { submit_remote, close_remote, abort_remote,
                                           .is_cut_off = is_remote_cut_off, .unfenced = true,
                                           .shared = true },
                               .readable = { { fire_watch }, remote },
                               .writable = { { fire_watch }, remote } };
    struct connecting connecting = { uri, access == DEVICE_EXCLUSIVE, patience_ns, remote, error };
    int err = run_blocking(connect_blocking, &connecting);
    if (err) {
        close_remote(&remote->device);
        return err;
    }
    latch_spawn(&remote->serving, serve, remote);
    *device = &remote->device;
    return 0;
}
