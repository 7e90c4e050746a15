/* From finished pieces to the socket. Each piece either carries a part of its command's reply
 * through the outbox, or is dropped. */
#include "export/nbd/connection.h"

static void free_memory(struct nbd_connection *connection, struct nbd_piece *piece)
{
    nbd_return(&connection->account, &piece->loan);
    connection->room_made = true;
}

static void drop(struct nbd_connection *connection, struct nbd_piece *piece)
{
    struct nbd_ledger *ledger = &connection->ledger;
    free_memory(connection, piece);
    piece->data_bytes = 0; /* A takeover must find nothing of worth in a free slot. */
    nbd_slot_free(&ledger->piece_slots, piece - ledger->pieces);
    if (piece->ends_reply)
        nbd_slot_free(&ledger->command_slots, piece->command);
}

static uint8_t *outbox_place(struct nbd_ledger *ledger, unsigned index)
{
    return &ledger->outbox[(ledger->outbox_first + index) % NBD_MAX_PIECES];
}

static void post(struct nbd_connection *connection, struct nbd_piece *piece)
{
    struct nbd_ledger *ledger = &connection->ledger;
    if (!piece->data_bytes)
        free_memory(connection, piece);
    ledger->outbox_end += piece->header_bytes + piece->data_bytes;
    piece->reply_end = ledger->outbox_end;
    *outbox_place(ledger, ledger->outbox_count++) = piece - ledger->pieces;
}

static void add_simple_header(struct nbd_piece *piece, const struct nbd_command *command)
{
    piece->header.simple = (struct nbd_wire_simple_reply){ .magic = htobe32(NBD_SIMPLE_REPLY_MAGIC),
                                                           .error = htobe32(command->error),
                                                           .cookie = command->cookie };
    piece->header_bytes = sizeof piece->header.simple;
}

static void add_chunk_header(struct nbd_piece *piece, const struct nbd_command *command)
{
    struct nbd_wire_chunk *chunk = &piece->header.chunk;
    size_t body_bytes;
    if (command->error) {
        chunk->type = htobe16(NBD_CHUNK_ERROR);
        chunk->body.error.code = htobe32(command->error);
        chunk->body.error.message_length = 0;
        body_bytes = sizeof chunk->body.error;
    } else if (command->type == NBD_CMD_READ) {
        chunk->type = htobe16(NBD_CHUNK_OFFSET_DATA);
        chunk->body.offset = htobe64(command->offset + piece->start);
        body_bytes = sizeof chunk->body.offset;
    } else {
        chunk->type = htobe16(NBD_CHUNK_BLOCK_STATUS);
        chunk->body.context_id = htobe32(piece->context_id);
        body_bytes = sizeof chunk->body.context_id;
    }
    chunk->magic = htobe32(NBD_CHUNK_MAGIC);
    chunk->flags = htobe16(piece->ends_reply ? NBD_CHUNK_FLAG_DONE : 0);
    chunk->cookie = command->cookie;
    chunk->length = htobe32(body_bytes + piece->data_bytes);
    piece->header_bytes = offsetof(struct nbd_wire_chunk, body) + body_bytes;
}

/* Data goes out with the piece that holds it. The outcome goes out with the last piece. */
static void answer(struct nbd_connection *connection, struct nbd_piece *piece)
{
    struct nbd_ledger *ledger = &connection->ledger;
    struct nbd_command *command = &ledger->commands[piece->command];
    if (command->error)
        piece->data_bytes = 0;
    if (!piece->data_bytes && !piece->ends_reply) {
        drop(connection, piece);
        return;
    }

    if (connection->entry->terms.structured_replies &&
        (command->type == NBD_CMD_READ || command->type == NBD_CMD_BLOCK_STATUS)) {
        add_chunk_header(piece, command);
    } else if (!command->simple_reply_begun) {
        add_simple_header(piece, command);
        command->simple_reply_begun = true;
    }
    post(connection, piece);
}

/* A simple reply cannot report an error once it has begun. So a read that cannot be held whole is
 * first run with its data thrown away. If that succeeds, it is cut again to be sent as it comes. */
static void rehearse(struct nbd_connection *connection, struct nbd_piece *piece, bool is_last)
{
    struct nbd_command *command = &connection->ledger.commands[piece->command];
    if (is_last) {
        command->rehearsed = true;
        command->cut_bytes = 0;
        connection->ledger.cutting = piece->command;
    }
    drop(connection, piece);
}

/* Answers the finished pieces at the front of a read with a simple reply. */
static void answer_in_order(struct nbd_connection *connection, uint8_t slot)
{
    struct nbd_ledger *ledger = &connection->ledger;
    struct nbd_command *command = &ledger->commands[slot];
    if (command->error && command->simple_reply_begun) {
        nbd_complain(connection, "disconnected, because a long read failed after its reply had "
                                 "begun. Only structured replies can report that.");
        nbd_abandon(connection);
        return;
    }

    while (command->first != NBD_NO_SLOT && ledger->pieces[command->first].finished) {
        struct nbd_piece *piece = &ledger->pieces[command->first];
        command->first = piece->next;
        bool is_last = command->first == NBD_NO_SLOT && ledger->cutting != slot;
        if (ledger->streaming == slot && !command->rehearsed && !command->error) {
            rehearse(connection, piece, is_last);
            continue;
        }
        piece->ends_reply = is_last;
        if (is_last && ledger->streaming == slot) {
            ledger->streaming = NBD_NO_SLOT;
            connection->room_made = true;
        }
        answer(connection, piece);
    }
}

void nbd_reply(struct nbd_connection *connection, struct nbd_piece *piece)
{
    struct nbd_ledger *ledger = &connection->ledger;
    struct nbd_command *command = &ledger->commands[piece->command];
    piece->finished = true;
    command->unfinished--;
    bool all_finished = !command->unfinished && ledger->cutting != piece->command;

    if (!nbd_replies_in_order(connection, command)) {
        piece->ends_reply = all_finished;
        answer(connection, piece);
    } else if (all_finished || ledger->streaming == piece->command) {
        answer_in_order(connection, piece->command);
    }
}

void nbd_reply_stream(struct nbd_connection *connection)
{
    connection->ledger.streaming = connection->ledger.cutting;
    answer_in_order(connection, connection->ledger.streaming);
}

/* Lists what is left to send of `bytes` that end at the position `end`. Returns 0 or 1. */
static size_t list_unsent(struct iovec *part, void *data, size_t bytes, uint64_t end, uint64_t sent)
{
    if (!bytes || end <= sent)
        return 0;
    size_t unsent = MIN(bytes, end - sent);
    *part = (struct iovec){ (char *)data + bytes - unsent, unsent };
    return 1;
}

static void send_outbox(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    uint64_t sent = nbd_stream_position(&connection->entry->out);
    struct iovec parts[2 * NBD_MAX_PIECES];
    size_t count = 0;
    for (unsigned i = 0; i < ledger->outbox_count; i++) {
        struct nbd_piece *piece = &ledger->pieces[*outbox_place(ledger, i)];
        count += list_unsent(&parts[count], &piece->header, piece->header_bytes,
                             piece->reply_end - piece->data_bytes, sent);
        count += list_unsent(&parts[count], nbd_piece_buffer(connection, piece), piece->data_bytes,
                             piece->reply_end, sent);
    }

    ssize_t moved = nbd_stream_send(&connection->entry->out, connection->socket.fd, parts, count);
    if (moved < 0) {
        nbd_note_failure(connection, moved);
        connection->socket.hung_up = connection->socket.half_closed = true;
    }
    connection->socket.full = nbd_stream_position(&connection->entry->out) < ledger->outbox_end;
}

void nbd_reply_send(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    const struct nbd_socket *socket = &connection->socket;
    if (nbd_stream_position(&connection->entry->out) < ledger->outbox_end && !socket->full &&
        !socket->hung_up)
        send_outbox(connection);

    ledger->replies_lost = socket->hung_up;
    uint64_t sent =
        socket->hung_up ? ledger->outbox_end : nbd_stream_position(&connection->entry->out);
    for (; ledger->outbox_count; ledger->outbox_count--) {
        struct nbd_piece *piece = &ledger->pieces[*outbox_place(ledger, 0)];
        if (piece->reply_end > sent)
            break;
        drop(connection, piece);
        ledger->outbox_first = (ledger->outbox_first + 1) % NBD_MAX_PIECES;
    }
}
