/* One direction of a socket, with a position that is exact at every instruction.
 *
 * A process that stored the result of recvmsg could be killed between the call and the store.
 * recvmmsg and sendmmsg have the kernel store it, in msg_len. So the position is a base plus that
 * msg_len, and each call is prepared in the idle one of two slots, which one store makes current.
 */
#pragma once

#include <sys/socket.h>

#include "common/base.h"

/* Ready when zeroed. The pointers inside a header mean nothing once its call has returned. */
struct nbd_stream {
    struct nbd_stream_slot {
        uint64_t base;
        struct mmsghdr header;
    } slots[2];
    unsigned current;
};

/* How many bytes have passed. */
static inline uint64_t nbd_stream_position(const struct nbd_stream *stream)
{
    const struct nbd_stream_slot *slot = &stream->slots[stream->current];
    return slot->base + slot->header.msg_len;
}

/* Each makes one system call, which never blocks, and returns how many bytes it moved: 0 if the
 * socket was not ready, and a negative errno if it is broken or has ended. */
ssize_t nbd_stream_receive(struct nbd_stream *stream, int fd, struct iovec *parts, size_t count);
ssize_t nbd_stream_send(struct nbd_stream *stream, int fd, struct iovec *parts, size_t count);
