#include "export/nbd/stream.h"

static struct mmsghdr *prepare_call(struct nbd_stream *stream, struct iovec *parts, size_t count)
{
    unsigned idle = !stream->current;
    stream->slots[idle] = (struct nbd_stream_slot){
        .base = nbd_stream_position(stream),
        .header.msg_hdr = { .msg_iov = parts, .msg_iovlen = count },
    };
    IN_ORDER();
    stream->current = idle;
    return &stream->slots[idle].header;
}

static ssize_t failure(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

ssize_t nbd_stream_receive(struct nbd_stream *stream, int fd, struct iovec *parts, size_t count)
{
    struct mmsghdr *header = prepare_call(stream, parts, count);
    int received = recvmmsg(fd, header, 1, MSG_DONTWAIT, NULL);
    /* If the client closed with replies unread, this comes once, ahead of its last requests. */
    if (received < 0 && errno == ECONNRESET)
        received = recvmmsg(fd, header, 1, MSG_DONTWAIT, NULL);
    if (received < 0)
        return failure();
    return header->msg_len ? (ssize_t)header->msg_len : -ECONNRESET;
}

ssize_t nbd_stream_send(struct nbd_stream *stream, int fd, struct iovec *parts, size_t count)
{
    struct mmsghdr *header = prepare_call(stream, parts, count);
    if (sendmmsg(fd, header, 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return failure();
    return header->msg_len;
}
