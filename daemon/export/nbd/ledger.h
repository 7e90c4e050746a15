/* All that a connection has been asked and has yet to answer.
 *
 * It is plain data: slots name each other by index, buffers are named by their place in the shared
 * memory, and progress is a position in one of the two streams. No part of it lives on a stack.
 *
 * A connection works on a private ledger, and publishes a copy in its entry before it does anything
 * that could not be done twice: before it receives, sends, or lets a buffer be used again. All else
 * follows from that copy and the bytes received, so a successor just does it again.
 */
#pragma once

#include "export/nbd/memory.h"
#include "export/nbd/protocol.h"

enum {
    /* Only the newest command can lack a piece, so there is always a slot for it. */
    NBD_MAX_COMMANDS = NBD_MAX_PIECES + 1,
    NBD_NO_SLOT = UINT8_MAX,
    NBD_OWN_PIECE_BYTES = 16 * 1024,
    NBD_OWN_INBOX_BYTES = sizeof(struct nbd_wire_request) + BLOCK_BYTES,
};

/* A client's request, from its header to the last byte of its reply. */
struct nbd_command {
    uint64_t cookie; /* As on the wire. */
    uint64_t offset;
    uint32_t length;
    uint32_t cut_bytes; /* How much of it has been made into pieces. */
    uint16_t type, flags;
    uint8_t error;           /* The first one, as on the wire. */
    uint8_t unfinished;      /* Pieces that are being received or run. */
    uint8_t first, last;     /* Of a read with a simple reply: the pieces not yet in the outbox. */
    uint8_t contexts_cut;    /* Of a block-status request, which has a piece for each. */
    bool rehearsed;          /* It was too long to hold, and has been read once without an error. */
    bool simple_reply_begun; /* From then on it can report no error. */
};

/* A part of a command, and then a part of its reply. */
struct nbd_piece {
    uint64_t reply_end;     /* In the outbox: the stream's position after its last byte. */
    struct nbd_loan loan;   /* Without a buffer, the piece uses the connection's own. */
    uint32_t start, length; /* Within the command. */
    uint32_t data_bytes;    /* How much of the buffer follows the header. */
    uint8_t command, next;
    uint8_t context_id;
    bool finished, ends_reply;
    uint8_t header_bytes;
    union {
        struct nbd_wire_simple_reply simple;
        struct nbd_wire_chunk chunk;
    } header;
};

/* The free slots of a table. Ready when zeroed. */
struct nbd_slots {
    uint8_t used_count, freed_count;
    uint8_t freed[NBD_MAX_COMMANDS];
};

static inline uint8_t nbd_slot_take(struct nbd_slots *slots)
{
    uint8_t slot = slots->freed_count ? slots->freed[--slots->freed_count] : slots->used_count;
    slots->used_count++;
    return slot;
}

static inline void nbd_slot_free(struct nbd_slots *slots, uint8_t slot)
{
    slots->freed[slots->freed_count++] = slot;
    if (!--slots->used_count)
        slots->freed_count = 0;
}

/* No slot from this one on is in use. A free piece before it is finished, and has no loan. */
static inline unsigned nbd_slots_end(const struct nbd_slots *slots)
{
    return slots->used_count + slots->freed_count;
}

struct nbd_ledger {
    bool said_goodbye; /* NBD_CMD_DISC has come. */
    bool replies_lost; /* The client had hung up, so some were dropped unsent. */

    /* Positions in `in`. A field is the header or the piece of payload that is now arriving. */
    uint64_t field_start, placed_end, inbox_start;
    struct nbd_loan inbox_loan; /* Without a buffer, the inbox is the connection's own. */
    struct nbd_wire_request request;

    uint8_t cutting;   /* The command that is being cut into pieces. */
    uint8_t filling;   /* The piece whose payload is arriving. */
    uint8_t streaming; /* The read whose simple reply goes out before all of it has been read. */

    /* A ring of the pieces to send, in order. */
    uint64_t outbox_end;
    uint8_t outbox[NBD_MAX_PIECES], outbox_first, outbox_count;

    struct nbd_slots command_slots, piece_slots;
    struct nbd_command commands[NBD_MAX_COMMANDS];
    struct nbd_piece pieces[NBD_MAX_PIECES];
};
