/* Requests and answers in JSON, on the channel. pair.h has the contract. Ready when zeroed and
 * given its channel. */
#pragma once

#include "peer/channel.h"
#include "peer/pair.h"
#include "runtime/sync.h"

struct messages {
    struct channel *channel;
    struct list topics, questions;
    uint64_t last_id;
    uint64_t conversation; /* Counts peers, so that none gets the answers of another. */

    char *text; /* The parts received so far. */
    size_t text_bytes;

    struct latch held; /* While it is raised, requests wait. */
    struct latch handling;
    bool closed;
};

void messages_handle(struct messages *messages, const char *topic, pair_handler *handler,
                     void *context);
json_t *WAITS messages_ask(struct messages *messages, const char *topic, json_t *request);
void messages_tell(struct messages *messages, const char *topic, json_t *request);

/* Takes the peer's PACKET_PART, PACKET_REQUEST or PACKET_ANSWER. */
void messages_receive(struct messages *messages, const struct packet *packet);
/* The peer is gone: every question gets NULL. */
void messages_end_conversation(struct messages *messages);

/* Waits until no handler runs, and starts none from then on. */
void WAITS messages_close(struct messages *messages);
