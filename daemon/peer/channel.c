#include "peer/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/thread_lock.h"
#include "runtime/loop.h"

#define BACKLOG_POLL_NS (2 * MILLISECOND_NS)

struct queued {
    struct link link;
    uint64_t ticket;
    struct packet packet;
    char payload[];
};

union descriptor_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

int packet_send(int socket, const struct packet *packet)
{
    struct iovec parts[] = { { (void *)&packet->header, sizeof packet->header },
                             { (void *)packet->payload, packet->payload_bytes } };
    struct msghdr message = { .msg_iov = parts, .msg_iovlen = ARRAY_COUNT(parts) };
    union descriptor_space space = { .bytes = {} };
    if (packet->fd >= 0) {
        space.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
        memcpy(CMSG_DATA(&space.header), &packet->fd, sizeof(int));
        message.msg_control = &space;
        message.msg_controllen = sizeof space;
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

int packet_receive(int socket, void *buffer, size_t buffer_bytes, struct packet *packet)
{
    *packet = (struct packet){ .payload = buffer, .fd = -1 };
    struct iovec parts[] = { { &packet->header, sizeof packet->header }, { buffer, buffer_bytes } };
    union descriptor_space space;
    struct msghdr message = { .msg_iov = parts,
                              .msg_iovlen = ARRAY_COUNT(parts),
                              .msg_control = &space,
                              .msg_controllen = sizeof space };

    /* If the sender died with packets unread, a reset comes before those that it had sent. */
    ssize_t length;
    do
        length = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    while (length < 0 && errno == ECONNRESET);
    if (length < (ssize_t)sizeof packet->header)
        return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;

    packet->payload_bytes = length - sizeof packet->header;
    if (CMSG_FIRSTHDR(&message))
        memcpy(&packet->fd, CMSG_DATA(&space.header), sizeof(int));
    return message.msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

void channel_init(struct channel *channel)
{
    *channel = (struct channel){ .lock = PTHREAD_MUTEX_INITIALIZER, .socket = -1 };
}

static void dequeue(struct channel *channel, struct queued *queued)
{
    list_remove(&channel->queue, &queued->link);
    free(queued);
}

void channel_connect(struct channel *channel, int socket)
{
    WITH_THREAD_LOCK(&channel->lock);
    list_for_each(queued, &channel->queue, struct queued, link)
        dequeue(channel, queued);
    if (channel->socket >= 0)
        close(channel->socket);
    channel->socket = socket;
}

/* No event marks the end of the kernel's own shortages, but the next beat tries again. */
static bool is_shortage(int err)
{
    return err == -EAGAIN || err == -ENOBUFS || err == -ENOMEM || err == -ETOOMANYREFS;
}

/* Any other failure is a broken link, which the reader deals with. */
static void flush(struct channel *channel)
{
    list_for_each(queued, &channel->queue, struct queued, link) {
        if (is_shortage(packet_send(channel->socket, &queued->packet)))
            return;
        dequeue(channel, queued);
    }
}

void channel_flush(struct channel *channel)
{
    WITH_THREAD_LOCK(&channel->lock);
    flush(channel);
}

uint64_t channel_send(struct channel *channel, const struct packet *packet)
{
    WITH_THREAD_LOCK(&channel->lock);
    if (channel->socket < 0)
        return 0;

    struct queued *queued = alloc_array(1, sizeof *queued + packet->payload_bytes);
    queued->ticket = ++channel->last_ticket;
    queued->packet = *packet;
    if (packet->payload_bytes)
        queued->packet.payload = memcpy(queued->payload, packet->payload, packet->payload_bytes);
    list_append(&channel->queue, &queued->link);
    flush(channel);
    return channel->last_ticket;
}

uint64_t channel_signal(struct channel *channel, enum packet_type type)
{
    return channel_send(channel, &(struct packet){ .header.type = type, .fd = -1 });
}

void channel_withdraw(struct channel *channel, int fd)
{
    WITH_THREAD_LOCK(&channel->lock);
    list_for_each(queued, &channel->queue, struct queued, link)
        if (queued->packet.fd == fd)
            dequeue(channel, queued);
}

static bool is_queued(struct channel *channel, uint64_t ticket)
{
    WITH_THREAD_LOCK(&channel->lock);
    const struct queued *oldest = list_first(&channel->queue, struct queued, link);
    return oldest && oldest->ticket <= ticket;
}

/* A backlog is rare and brief, so polling spares every thread a doorbell. */
void WAITS channel_await_sent(struct channel *channel, uint64_t ticket)
{
    while (is_queued(channel, ticket))
        fiber_sleep(BACKLOG_POLL_NS);
}
