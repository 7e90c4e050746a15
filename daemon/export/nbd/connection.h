/* A connection in transmission, as the files of this folder share it.
 *
 *   socket -> inbox -> command -> pieces -> LUN -> outbox -> socket
 *             \----- receive.c -----/   command.c   \- reply.c -/
 *
 * A connection has no fiber. Whatever happens to it wakes it, and server.c then gives it a turn:
 * first it takes in all that has arrived, and when the loop's turn ends it sends all that is ready.
 */
#pragma once

#include "export/nbd/entry.h"
#include "export/nbd/registry.h"
#include "runtime/log.h"
#include "runtime/ring.h"

struct nbd_server {
    struct nbd_registry *registry;
    struct pool_id pool;
    struct lun_table *luns;
    struct nbd_memory memory;
    struct list connections, awake;
    bool taking_turns, paused;
    struct log_limit log_limit;
};

enum nbd_phase {
    NBD_SERVING,
    NBD_FINISHING, /* After NBD_CMD_DISC: what came before it is still carried out. */
    NBD_PAUSING,   /* Nothing more is read or begun. The rest is for the pool's next owner. */
    NBD_ABANDONED, /* Nothing more is read or answered. */
    NBD_OVER,      /* No piece is running. Only the socket's watches have yet to end. */
};

struct nbd_watch {
    struct ring_operation operation;
    struct nbd_connection *connection;
    bool armed;
};

/* What is known about the socket; see socket.c. */
struct nbd_socket {
    int fd;
    unsigned receives_left; /* Calls worth making before it is polled again. */
    bool full;
    bool half_closed; /* The client will send no more. */
    bool hung_up;     /* Nor will it read. */
    struct nbd_watch input, output, hangup;
    struct timer recheck;
    uint64_t recheck_interval_ns;
};

/* A connection as the user of a snapshot that it compares with. */
struct nbd_base_user {
    struct lun_user user;
    struct nbd_connection *connection;
};

struct nbd_connection {
    uint64_t id;
    struct nbd_entry *entry;
    struct nbd_server *server;
    struct link membership;
    struct lun_user user;
    struct nbd_base_user *bases;
    unsigned base_count; /* Those that it has joined. */
    struct nbd_account account;
    struct nbd_hooks hooks;
    struct nbd_socket socket;
    enum nbd_phase phase;

    struct link link;
    bool awake;
    bool depositing;    /* The socket is on its way to the locker. */
    bool blocked;       /* Receiving has stopped for want of room. */
    bool room_made;     /* Since then, some has been freed. */
    bool small_writes;  /* The last write was small, so more of them probably follow. */
    bool goodbye_ahead; /* NBD_CMD_DISC waits behind the other requests. */
    unsigned running;   /* Pieces at the LUN. */

    struct nbd_ledger ledger;
};

static inline void *nbd_piece_buffer(struct nbd_connection *connection,
                                     const struct nbd_piece *piece)
{
    return nbd_loan_buffer(&connection->account, piece->loan, connection->entry->own_piece);
}

/* A simple reply is a header and then all the data, so its pieces cannot go out as they finish. */
static inline bool nbd_replies_in_order(const struct nbd_connection *connection,
                                        const struct nbd_command *command)
{
    return command->type == NBD_CMD_READ && !connection->entry->terms.structured_replies;
}

/* server.c */

void nbd_wake(struct nbd_connection *connection);
/* Ends the connection. The client sees that only when none of its requests can still land. */
void nbd_abandon(struct nbd_connection *connection);
/* A call on the socket has failed with `err`. */
void nbd_note_failure(struct nbd_connection *connection, int err);
/* Logs "PEER on VOLUME: ...", unless there has been too much of that. */
void nbd_complain(struct nbd_connection *connection, const char *format, ...) PRINTF(2, 3);

/* ledger.c */

/* From now on a successor would begin here. The loans returned since the last time are repaid. */
void nbd_ledger_publish(struct nbd_connection *connection);
/* Publishes it, if there are such loans. */
void nbd_ledger_settle(struct nbd_connection *connection);
/* Takes up the entry's ledger, if it has one, and runs the pieces that had not finished. */
void nbd_ledger_resume(struct nbd_connection *connection);

/* socket.c */

/* Arranges a wake for whatever the connection now waits for. */
void nbd_socket_watch(struct nbd_connection *connection);
/* Each watch then ends, and wakes the connection. */
void nbd_socket_unwatch(struct nbd_socket *socket);
bool nbd_socket_is_watched(const struct nbd_socket *socket);

/* receive.c */

/* Starts every request that has arrived and that there is room for. */
void nbd_receive(struct nbd_connection *connection);
/* Notes in the ledger what the last receive has put in place. */
void nbd_receive_catch_up(struct nbd_connection *connection);
/* Looks ahead: whether the last thing that the client has sent is NBD_CMD_DISC. */
bool nbd_receive_ends_in_goodbye(struct nbd_connection *connection);

/* command.c */

/* The error that refuses the command, or 0. */
uint8_t nbd_command_check(struct nbd_connection *connection, const struct nbd_command *command);
/* Runs the piece, unless its command has failed already, and then calls nbd_reply. */
void nbd_piece_run(struct nbd_connection *connection, struct nbd_piece *piece);

/* reply.c */

/* The piece has finished. Puts whatever can now be answered in the outbox. */
void nbd_reply(struct nbd_connection *connection, struct nbd_piece *piece);
/* Stops holding the pieces of the read that is being cut until all of it has been read. */
void nbd_reply_stream(struct nbd_connection *connection);
/* Sends as much of the outbox as one system call takes. The ledger has just been published. */
void nbd_reply_send(struct nbd_connection *connection);
