/* What outlives a controller of one connection, besides its socket and its borrowed buffers.
 *
 * A kill may come between any two instructions. So whatever has more than one field is kept twice:
 * the idle copy is written, and one store makes it the current one. Only the streams' positions run
 * ahead of that copy, and it says where the bytes that they count have gone.
 *
 * The layout is a part of PAIR_VERSION. */
#pragma once

#include <stdalign.h>

#include "common/relay.h"
#include "export/nbd/ledger.h"
#include "export/nbd/options.h"
#include "export/nbd/stream.h"

enum nbd_step {
    NBD_STEP_GREET,
    NBD_STEP_RECEIVE_FLAGS,
    NBD_STEP_RECEIVE_RELAY,
    NBD_STEP_RECEIVE_HEADER,
    NBD_STEP_RECEIVE_DATA,
    NBD_STEP_ANSWER,
    NBD_STEP_END,
};

struct nbd_progress {
    enum nbd_step step;
    int verdict; /* Of NBD_STEP_END. */
    struct nbd_negotiation negotiation;
    uint64_t field_start;              /* In `in`: where what the step receives begins. */
    uint64_t answer_start, answer_end; /* In `out`: what has to be sent before the step. */
};

struct nbd_handshake_state {
    struct nbd_stream in, out;
    unsigned current;
    struct nbd_progress progress[2];

    uint32_t client_flags;
    struct relay_note relay;
    struct nbd_wire_option header;
    struct nbd_option option;
    char answer[NBD_ANSWER_MAX_BYTES];
};

/* Zeroed, it is a handshake that has yet to begin. */
struct nbd_entry {
    struct nbd_terms terms;
    struct nbd_stream in, out; /* These begin with transmission. */
    bool abandoned;
    unsigned published; /* Which of the ledgers, counting from 1; 0 before the first. */
    struct nbd_ledger ledgers[2];
    char own_inbox[NBD_OWN_INBOX_BYTES];

    union {
        struct nbd_handshake_state handshake; /* Until a pool has the entry. */
        alignas(BLOCK_BYTES) char own_piece[NBD_OWN_PIECE_BYTES];
    };
};
static_assert(sizeof(struct nbd_handshake_state) <= NBD_OWN_PIECE_BYTES, "it takes no room");
