/* Packets to and from the peer, in order, over a SEQPACKET socket. Sending never blocks: what the
 * socket has no room for is queued. Any thread may send; the rest is for the main thread. */
#pragma once

#include <pthread.h>

#include "common/list.h"

enum { PACKET_MAX_PAYLOAD_BYTES = 32 * 1024 };

enum packet_type {
    PACKET_INTRODUCTION, /* With a pidfd of the sender. */
    PACKET_WELCOME,      /* The copy of the locker is complete. */
    PACKET_BEAT,
    PACKET_GOODBYE,
    PACKET_PUT, /* With the descriptor. */
    PACKET_DROP,
    PACKET_PART, /* Of the text that the next request or answer ends. */
    PACKET_REQUEST,
    PACKET_ANSWER,
};

struct packet_header {
    uint32_t type;
    uint32_t kind;   /* Of a locker's key. */
    uint64_t id;     /* Of a locker's key, or of a request that wants an answer. */
    uint64_t serial; /* Of a locker's item. */
};

struct packet {
    struct packet_header header;
    const void *payload;
    size_t payload_bytes;
    int fd; /* Or -1. */
};

/* These two need no channel, and give -EAGAIN rather than wait. */
int packet_send(int socket, const struct packet *packet);
/* The payload goes to `buffer`, and the caller owns the descriptor.
 *   -EPIPE   the other end is closed, and all that it sent has been read
 *   -EMFILE  the packet is whole but for its descriptor, which is lost */
int packet_receive(int socket, void *buffer, size_t buffer_bytes, struct packet *packet);

struct channel {
    pthread_mutex_t lock;
    int socket; /* -1 while there is no peer. Packets then go nowhere. */
    struct list queue;
    uint64_t last_ticket;
};

void channel_init(struct channel *channel);
/* Takes the socket, or -1. Closes the old one and forgets what was queued for it. */
void channel_connect(struct channel *channel, int socket);

/* Copies the payload but borrows the descriptor. Returns a ticket for channel_await_sent. */
uint64_t channel_send(struct channel *channel, const struct packet *packet);
/* Sends a packet that is only a type. */
uint64_t channel_signal(struct channel *channel, enum packet_type type);
/* Forgets any queued packet that borrows `fd`. */
void channel_withdraw(struct channel *channel, int fd);

/* For when the socket has room again. */
void channel_flush(struct channel *channel);
/* Returns once that packet is in the socket, where it outlives this process, or is forgotten. */
void WAITS channel_await_sent(struct channel *channel, uint64_t ticket);
