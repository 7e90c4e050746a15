/* Publishing a connection's ledger, and going on from the one that was published last. */
#include <string.h>

#include "export/nbd/connection.h"

static void copy_ledger(struct nbd_ledger *to, const struct nbd_ledger *from)
{
    memcpy(to, from,
           offsetof(struct nbd_ledger, commands) +
               nbd_slots_end(&from->command_slots) * sizeof *from->commands);
    memcpy(to->pieces, from->pieces, nbd_slots_end(&from->piece_slots) * sizeof *from->pieces);
}

void nbd_ledger_publish(struct nbd_connection *connection)
{
    struct nbd_entry *entry = connection->entry;
    unsigned idle = entry->published == 1 ? 1 : 0; /* `published` counts from 1. */
    copy_ledger(&entry->ledgers[idle], &connection->ledger);
    IN_ORDER();
    entry->published = 1 + idle;
    IN_ORDER();

    connection->room_made |= connection->account.returned_count;
    nbd_account_settle(&connection->account);
}

void nbd_ledger_settle(struct nbd_connection *connection)
{
    if (connection->account.returned_count)
        nbd_ledger_publish(connection);
}

/* A drive may yet carry out a read that the last owner gave it. Memory that holds nothing of worth
 * therefore gets new pages, and the late data goes to the old ones. */
static void take_buffers(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = &connection->ledger;
    bool own_piece_matters = false;
    nbd_account_resume(&connection->account, ledger->inbox_loan, true);
    for (unsigned slot = 0; slot < nbd_slots_end(&ledger->piece_slots); slot++) {
        const struct nbd_piece *piece = &ledger->pieces[slot];
        bool matters = piece->finished ? piece->data_bytes
                                       : ledger->commands[piece->command].type == NBD_CMD_WRITE;
        nbd_account_resume(&connection->account, piece->loan, matters);
        own_piece_matters |= matters && !piece->loan.block;
    }
    if (!own_piece_matters)
        nbd_registry_renew(connection->server->registry, connection->entry->own_piece,
                           NBD_OWN_PIECE_BYTES);
}

void nbd_ledger_resume(struct nbd_connection *connection)
{
    struct nbd_entry *entry = connection->entry;
    struct nbd_ledger *ledger = &connection->ledger;
    ledger->cutting = ledger->filling = ledger->streaming = NBD_NO_SLOT;
    if (entry->published)
        copy_ledger(ledger, &entry->ledgers[entry->published - 1]);
    take_buffers(connection);

    nbd_receive_catch_up(connection);
    connection->phase = ledger->said_goodbye ? NBD_FINISHING : NBD_SERVING;
    connection->socket.hung_up = connection->socket.half_closed = ledger->replies_lost;
    for (unsigned slot = 0; slot < nbd_slots_end(&ledger->piece_slots); slot++)
        if (!ledger->pieces[slot].finished && slot != ledger->filling)
            nbd_piece_run(connection, &ledger->pieces[slot]);
}
