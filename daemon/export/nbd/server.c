/* A connection's life, and the one fiber that gives every awake connection its turn. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/nbd/connection.h"

struct nbd_server *nbd_server_create(const struct pool_budget *budget)
{
    /* The ledgers come out of the budget first. One too small for them all still shares half. */
    size_t bytes = budget->export_bytes / 4 * 3;
    size_t ledger_bytes = MAX_CONNECTIONS * sizeof(struct nbd_ledger);
    struct nbd_server *server = NEW(struct nbd_server);
    nbd_memory_init(&server->memory, bytes - MIN(ledger_bytes, bytes / 2));
    return server;
}

void nbd_server_destroy(struct nbd_server *server)
{
    assert(!server->taking_turns);
    nbd_memory_destroy(&server->memory);
    free(server);
}

static struct nbd_ledger *ledger_create(const struct nbd_terms *terms)
{
    struct nbd_ledger *ledger =
        mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (ledger == MAP_FAILED)
        abort();
    ledger->terms = *terms;
    ledger->cutting = ledger->filling = ledger->streaming = NBD_NO_SLOT;
    return ledger;
}

static void connection_free(struct nbd_connection *connection)
{
    struct nbd_ledger *ledger = connection->ledger;
    for (unsigned slot = 0; slot < NBD_MAX_PIECES; slot++)
        nbd_repay(&connection->account, &ledger->pieces[slot].loan);
    nbd_repay(&connection->account, &ledger->inbox_loan);
    nbd_account_close(&connection->account);
    munmap(ledger, sizeof *ledger);
    close(connection->socket.fd);
    lun_leave(&connection->user);

    struct nbd_hooks hooks = connection->hooks;
    free(connection);
    if (hooks.ended)
        hooks.ended(hooks.context);
}

static void advance_phase(struct nbd_connection *connection)
{
    /* Over TCP, a client that has died looks just like one that awaits its last replies. */
    if (connection->socket.half_closed && connection->blocked && !connection->goodbye_ahead) {
        connection->goodbye_ahead = nbd_receive_ends_in_goodbye(connection);
        if (!connection->goodbye_ahead)
            nbd_abandon(connection);
    }
    if (connection->phase == NBD_FINISHING && !connection->ledger->command_slots.used_count)
        nbd_abandon(connection);

    if (connection->phase == NBD_ABANDONED && connection->running)
        lun_cancel(&connection->user);
    if (connection->phase == NBD_ABANDONED && !connection->running) {
        nbd_socket_shut(&connection->socket);
        connection->phase = NBD_SHUT;
    }
}

static void end_turn(struct nbd_connection *connection)
{
    if (connection->phase < NBD_ABANDONED)
        nbd_reply_send(connection);
    advance_phase(connection);
    if (connection->phase < NBD_ABANDONED)
        nbd_socket_watch(connection);
    if (connection->phase == NBD_SERVING && connection->blocked && connection->room_made)
        return;

    list_remove(&connection->server->awake, &connection->link);
    connection->awake = false;
    if (connection->phase == NBD_SHUT && !nbd_socket_is_watched(&connection->socket))
        connection_free(connection);
}

static void WAITS take_turns(void *argument)
{
    struct nbd_server *server = argument;
    for (;;) {
        list_for_each(connection, &server->awake, struct nbd_connection, link)
            nbd_receive(connection);
        fiber_await_turn_end();
        list_for_each(connection, &server->awake, struct nbd_connection, link)
            end_turn(connection);
        if (list_is_empty(&server->awake))
            break;
        fiber_yield();
    }
    server->taking_turns = false;
}

void nbd_wake(struct nbd_connection *connection)
{
    struct nbd_server *server = connection->server;
    if (!connection->awake)
        list_append(&server->awake, &connection->link);
    if (!server->taking_turns)
        fiber_spawn(take_turns, server);
    connection->awake = server->taking_turns = true;
}

void nbd_abandon(struct nbd_connection *connection)
{
    connection->phase = MAX(connection->phase, NBD_ABANDONED);
    nbd_wake(connection);
}

void nbd_complain(struct nbd_connection *connection, const char *format, ...)
{
    if (!log_limit_allows(&connection->server->log_limit))
        return;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_warning("%s on %s: %s", connection->user.description, lun_name(connection->user.lun), text);
}

static void stop_user(struct lun_user *user)
{
    nbd_abandon(CONTAINER_OF(user, struct nbd_connection, user));
}

static void follow_size(struct nbd_connection *connection)
{
    connection->ledger->terms.export.size_bytes =
        lun_record(connection->user.lun)->settings.size_bytes;
}

static void resize_user(struct lun_user *user)
{
    struct nbd_connection *connection = CONTAINER_OF(user, struct nbd_connection, user);
    follow_size(connection);
    connection->hooks.resized(connection->hooks.context);
}

int nbd_serve(struct nbd_server *server, struct lun *lun, int fd, const struct nbd_terms *terms,
              const struct nbd_hooks *hooks, struct nbd_connection **served)
{
    if (!lun || lun_record(lun)->tag != terms->export.tag ||
        lun_record(lun)->settings.size_bytes < terms->export.size_bytes)
        return -ESTALE;

    struct nbd_connection *connection = NEW(struct nbd_connection);
    connection->server = server;
    connection->socket.fd = fd;
    connection->hooks = hooks ? *hooks : (struct nbd_hooks){};
    connection->user.stop = stop_user;
    connection->user.resized = connection->hooks.resized ? resize_user : NULL;
    nbd_describe(connection, terms->peer);
    int err = lun_join(lun, &connection->user);
    if (err) {
        free(connection);
        return err;
    }

    connection->ledger = ledger_create(terms);
    if (connection->hooks.resized)
        follow_size(connection);
    nbd_account_open(&connection->account, &server->memory, lun);
    nbd_wake(connection);
    if (served)
        *served = connection;
    return 0;
}

void nbd_describe(struct nbd_connection *connection, const char *description)
{
    snprintf(connection->user.description, sizeof connection->user.description, "%s", description);
}

void nbd_disconnect(struct nbd_connection *connection)
{
    nbd_socket_shut(&connection->socket);
    nbd_abandon(connection);
}
