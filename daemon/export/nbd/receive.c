/* From the socket to pieces that are ready to run.
 *
 * Each receive fills the payload that is awaited, in place, and puts what follows it in the inbox.
 * So a large payload is hardly copied, and a batch of small requests costs one system call.
 */
#include <string.h>
#include <sys/ioctl.h>

#include "common/alloc.h"
#include "export/nbd/connection.h"

enum {
    SMALL_WRITE_BYTES = 32 * 1024,
    LARGE_INBOX_BYTES = 256 * 1024,
};

/* The most that libnbd sends. A payload up to this size is skipped and refused. */
#define MAX_SKIPPED_PAYLOAD_BYTES (2 * NBD_MAX_PAYLOAD_BYTES)

static char *inbox(struct nbd_connection *connection)
{
    return nbd_loan_buffer(&connection->account, connection->ledger.inbox_loan,
                           connection->entry->own_inbox);
}

void nbd_receive_catch_up(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    if (ledger->placed_end < ledger->inbox_start)
        ledger->placed_end = MIN(nbd_stream_position(&connection->entry->in), ledger->inbox_start);
}

/* The inbox is empty. `missing` is filled before it. */
static void receive_more(struct nbd_connection *connection, struct iovec missing)
{
    struct nbd_ledger *ledger = &connection->ledger;
    if (!connection->small_writes) {
        nbd_return(&connection->account, &ledger->inbox_loan);
    } else if (!ledger->inbox_loan.block) {
        nbd_ledger_settle(connection);
        nbd_borrow(&connection->account, LARGE_INBOX_BYTES, 0, &ledger->inbox_loan);
    }
    size_t inbox_bytes = ledger->inbox_loan.block ? LARGE_INBOX_BYTES : NBD_OWN_INBOX_BYTES;

    ledger->inbox_start = ledger->placed_end + missing.iov_len;
    nbd_ledger_publish(connection);
    struct iovec parts[] = { missing, { inbox(connection), inbox_bytes } };
    ssize_t received = nbd_stream_receive(&connection->entry->in, connection->socket.fd, parts, 2);
    nbd_receive_catch_up(connection);

    if (received < 0) {
        nbd_note_failure(connection, received);
        nbd_abandon(connection);
    }
    /* Only a receive that filled all its room can have left more in the socket. */
    if (received == (ssize_t)(missing.iov_len + inbox_bytes))
        connection->socket.receives_left--;
    else
        connection->socket.receives_left = 0;
}

/* Moves what the inbox has of a field there, and returns the part that is still missing. */
static struct iovec unpack(struct nbd_connection *connection, void *field, size_t length)
{
    struct nbd_ledger *ledger = &connection->ledger;
    uint64_t end = ledger->field_start + length;
    char *rest = (char *)field + (ledger->placed_end - ledger->field_start);

    size_t waiting = MIN(nbd_stream_position(&connection->entry->in), end) - ledger->placed_end;
    if (waiting)
        memcpy(rest, inbox(connection) + (ledger->placed_end - ledger->inbox_start), waiting);
    ledger->placed_end += waiting;
    return (struct iovec){ rest + waiting, end - ledger->placed_end };
}

/* Goes on filling `field` with the next `length` bytes of the stream. True once it is whole. */
static bool receive_field(struct nbd_connection *connection, void *field, size_t length)
{
    struct nbd_ledger *ledger = &connection->ledger;
    struct iovec missing = unpack(connection, field, length);
    if (missing.iov_len && connection->socket.receives_left) {
        /* A header's field is private, and what is received has to outlive this process. */
        receive_more(connection, field == &ledger->request ? (struct iovec){} : missing);
        missing = unpack(connection, field, length);
    }
    if (missing.iov_len)
        return false;
    ledger->field_start += length;
    return true;
}

static void begin_command(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    const struct nbd_wire_request *request = &ledger->request;
    struct nbd_command command = {
        .cookie = request->cookie,
        .offset = be64toh(request->offset),
        .length = be32toh(request->length),
        .type = be16toh(request->type),
        .flags = be16toh(request->flags),
        .first = NBD_NO_SLOT,
    };

    if (be32toh(request->magic) != NBD_REQUEST_MAGIC) {
        nbd_complain(connection, "disconnected, because a request had the wrong magic number.");
        nbd_abandon(connection);
    } else if (command.type == NBD_CMD_WRITE && command.length > MAX_SKIPPED_PAYLOAD_BYTES) {
        nbd_complain(connection,
                     "disconnected, because it wrote %u bytes at once. The limit is %u.",
                     command.length, (unsigned)NBD_MAX_PAYLOAD_BYTES);
        nbd_abandon(connection);
    } else if (command.type == NBD_CMD_DISC) {
        ledger->said_goodbye = true;
        connection->phase = NBD_FINISHING;
    } else {
        if (command.type == NBD_CMD_WRITE)
            connection->small_writes = command.length <= SMALL_WRITE_BYTES;
        command.error = nbd_command_check(connection, &command);
        ledger->cutting = nbd_slot_take(&ledger->command_slots);
        ledger->commands[ledger->cutting] = command;
    }
}

/* Finds memory for a piece of up to `*bytes`, and lowers that to what it found. A connection that
 * has other pieces waits for them to make room. One that has none is never refused. */
static bool find_room(struct nbd_connection *connection, size_t *bytes, struct nbd_loan *loan)
{
    unsigned piece_count = connection->ledger.piece_slots.used_count;
    if (piece_count == NBD_MAX_PIECES)
        return false;
    /* The own piece is free now, but the published ledger may still need it. */
    if (!piece_count)
        nbd_ledger_publish(connection);
    nbd_ledger_settle(connection);

    size_t overhead_bytes = connection->server->memory.piece_overhead_bytes;
    while (!nbd_borrow(&connection->account, *bytes, overhead_bytes, loan)) {
        if (piece_count)
            return false;
        if (*bytes <= NBD_OWN_PIECE_BYTES)
            break;
        *bytes = buffer_footprint(*bytes) / 2;
    }
    return true;
}

/* Each context gets a piece that spans the whole request. True if this is the last. */
static bool cut_context(const struct nbd_terms *terms, struct nbd_command *command,
                        struct nbd_piece *piece)
{
    unsigned first_id =
        terms->base_allocation ? NBD_ALLOCATION_CONTEXT_ID : NBD_FIRST_BASE_CONTEXT_ID;
    piece->context_id = first_id + command->contexts_cut++;
    return command->error || command->contexts_cut == terms->base_allocation + terms->base_count;
}

/* Makes the next piece of the command that is being cut, or returns NULL for want of room. */
static struct nbd_piece *cut_piece(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    struct nbd_command *command = &ledger->commands[ledger->cutting];
    uint32_t length = command->length - command->cut_bytes;
    bool carries_data =
        command->type == NBD_CMD_WRITE || (command->type == NBD_CMD_READ && !command->error);

    size_t bytes = carries_data                            ? MIN(length, REQUEST_MAX_DATA_BYTES)
                   : command->type == NBD_CMD_BLOCK_STATUS ? NBD_OWN_PIECE_BYTES
                                                           : 0;
    struct nbd_loan loan = {};
    if (!find_room(connection, &bytes, &loan))
        return NULL;
    /* Cut between blocks, so that no block has to be merged from two pieces. */
    if (carries_data && bytes < length)
        length = bytes - (command->offset + command->cut_bytes) % BLOCK_BYTES;

    uint8_t slot = nbd_slot_take(&ledger->piece_slots);
    ledger->pieces[slot] = (struct nbd_piece){ .loan = loan,
                                               .start = command->cut_bytes,
                                               .length = length,
                                               .command = ledger->cutting,
                                               .next = NBD_NO_SLOT };
    if (command->type != NBD_CMD_BLOCK_STATUS ||
        cut_context(&connection->entry->terms, command, &ledger->pieces[slot]))
        command->cut_bytes += length;
    command->unfinished++;
    if (nbd_replies_in_order(connection, command)) {
        if (command->first == NBD_NO_SLOT)
            command->first = slot;
        else
            ledger->pieces[command->last].next = slot;
        command->last = slot;
    }
    return &ledger->pieces[slot];
}

static void start_piece(struct nbd_connection *connection, struct nbd_piece *piece)
{
    struct nbd_ledger *ledger = &connection->ledger;
    const struct nbd_command *command = &ledger->commands[piece->command];
    ledger->filling = NBD_NO_SLOT;
    if (command->cut_bytes == command->length)
        ledger->cutting = NBD_NO_SLOT;
    nbd_piece_run(connection, piece);
}

/* Each of these takes one step, and returns false if it has to wait. */

static bool receive_header(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    /* No other reply may come between the parts of a simple one. */
    connection->blocked = ledger->streaming != NBD_NO_SLOT;
    if (connection->blocked || !receive_field(connection, &ledger->request, sizeof ledger->request))
        return false;
    begin_command(connection);
    return true;
}

static bool advance_command(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    const struct nbd_command *command = &ledger->commands[ledger->cutting];
    struct nbd_piece *piece = cut_piece(connection);
    connection->blocked = !piece;
    if (!piece) {
        /* A read that fills all the room by itself would wait for ever to be whole. */
        if (nbd_replies_in_order(connection, command) && ledger->command_slots.used_count == 1)
            nbd_reply_stream(connection);
        return false;
    }

    if (command->type == NBD_CMD_WRITE)
        ledger->filling = piece - ledger->pieces;
    else
        start_piece(connection, piece);
    return true;
}

static bool receive_payload(struct nbd_connection *connection)
{
    struct nbd_piece *piece = &connection->ledger.pieces[connection->ledger.filling];
    if (!receive_field(connection, nbd_piece_buffer(connection, piece), piece->length))
        return false;
    start_piece(connection, piece);
    return true;
}

void nbd_receive(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    connection->blocked = connection->room_made = false;
    for (bool going = true; going && connection->phase == NBD_SERVING;)
        going = ledger->filling != NBD_NO_SLOT   ? receive_payload(connection)
                : ledger->cutting != NBD_NO_SLOT ? advance_command(connection)
                                                 : receive_header(connection);

    if (ledger->placed_end == nbd_stream_position(&connection->entry->in))
        nbd_return(&connection->account, &ledger->inbox_loan);
}

bool nbd_receive_ends_in_goodbye(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    size_t bytes = nbd_stream_position(&connection->entry->in) - ledger->placed_end;
    int in_socket = 0;
    ioctl(connection->socket.fd, FIONREAD, &in_socket);
    AUTO_FREE char *rest = NEW_ARRAY(char, bytes + in_socket);
    if (bytes)
        memcpy(rest, inbox(connection) + (ledger->placed_end - ledger->inbox_start), bytes);
    ssize_t peeked = recv(connection->socket.fd, rest + bytes, in_socket, MSG_PEEK | MSG_DONTWAIT);
    bytes += MAX(peeked, 0);

    struct nbd_wire_request last;
    if (bytes < sizeof last)
        return false;
    memcpy(&last, rest + bytes - sizeof last, sizeof last);
    return be32toh(last.magic) == NBD_REQUEST_MAGIC && be16toh(last.type) == NBD_CMD_DISC;
}
