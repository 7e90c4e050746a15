/* A connection's life, and the one fiber that gives every awake connection its turn. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "export/nbd/connection.h"

static void leave_luns(struct nbd_connection *connection)
{
    for (unsigned i = 0; i < connection->base_count; i++)
        lun_leave(&connection->bases[i].user);
    free(connection->bases);
    lun_leave(&connection->user);
}

static void connection_free(struct nbd_connection *connection)
{
    /* First, since a successor would take the loans of an entry that is still there. */
    if (connection->entry->abandoned)
        nbd_registry_release(connection->server->registry, connection->id);

    struct nbd_ledger *ledger = &connection->ledger;
    for (unsigned slot = 0; slot < nbd_slots_end(&ledger->piece_slots); slot++)
        nbd_return(&connection->account, &ledger->pieces[slot].loan);
    nbd_return(&connection->account, &ledger->inbox_loan);
    nbd_account_close(&connection->account);
    list_remove(&connection->server->connections, &connection->membership);
    leave_luns(connection);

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
    if (connection->phase == NBD_FINISHING && !connection->ledger.command_slots.used_count)
        nbd_abandon(connection);

    if (connection->phase != NBD_PAUSING && connection->phase != NBD_ABANDONED)
        return;
    if (connection->running) {
        lun_cancel(&connection->user);
    } else {
        nbd_socket_unwatch(&connection->socket);
        connection->phase = NBD_OVER;
    }
}

static void end_turn(struct nbd_connection *connection)
{
    if (connection->phase < NBD_ABANDONED) {
        nbd_reply_send(connection);
        nbd_ledger_settle(connection);
    }
    advance_phase(connection);
    if (connection->phase < NBD_ABANDONED)
        nbd_socket_watch(connection);
    if (connection->phase == NBD_SERVING && connection->blocked && connection->room_made) {
        list_append(&connection->server->awake, &connection->link);
        return;
    }

    connection->awake = false;
    if (connection->phase == NBD_OVER && !connection->depositing &&
        !nbd_socket_is_watched(&connection->socket))
        connection_free(connection);
}

static void WAITS take_turns(void *argument)
{
    struct nbd_server *server = argument;
    for (;;) {
        list_for_each(connection, &server->awake, struct nbd_connection, link)
            nbd_receive(connection);
        fiber_await_turn_end();
        /* All before any send: once a client has read what a write left, on whichever connection,
         * and written over it, that write must not be run again. */
        list_for_each(connection, &server->awake, struct nbd_connection, link)
            nbd_ledger_publish(connection);
        struct list published = server->awake;
        server->awake = (struct list){};
        while (!list_is_empty(&published))
            end_turn(list_pop(&published, struct nbd_connection, link));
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
    connection->entry->abandoned = true;
    connection->phase = MAX(connection->phase, NBD_ABANDONED);
    nbd_wake(connection);
}

void nbd_note_failure(struct nbd_connection *connection, int err)
{
    if (err == -ETIMEDOUT || err == -EHOSTUNREACH || err == -ENETUNREACH)
        lun_expel(&connection->user, "it no longer answers");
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
    struct nbd_connection *connection = CONTAINER_OF(user, struct nbd_connection, user);
    if (!connection->server->paused)
        nbd_abandon(connection);
}

static void follow_size(struct lun_user *user)
{
    CONTAINER_OF(user, struct nbd_connection, user)->entry->terms.export.size_bytes =
        lun_record(user->lun)->settings.size_bytes;
}

static void disconnect_user(struct lun_user *user)
{
    nbd_abandon(CONTAINER_OF(user, struct nbd_connection, user));
}

static void stop_base_user(struct lun_user *user)
{
    stop_user(&CONTAINER_OF(user, struct nbd_base_user, user)->connection->user);
}

static void disconnect_base_user(struct lun_user *user)
{
    nbd_abandon(CONTAINER_OF(user, struct nbd_base_user, user)->connection);
}

static int join_next_base(struct nbd_connection *connection)
{
    const struct nbd_base *base = &connection->entry->terms.bases[connection->base_count];
    struct lun *lun = lun_find_number(connection->server->luns, base->number);
    if (!lun || lun_record(lun)->tag != base->tag)
        return -ESTALE;

    struct nbd_base_user *user = &connection->bases[connection->base_count];
    *user = (struct nbd_base_user){ connection->user, connection };
    user->user.stop = stop_base_user;
    user->user.disconnect = disconnect_base_user;
    user->user.writes = false;
    int err = lun_join(lun, &user->user);
    connection->base_count += !err;
    return err;
}

static int join_luns(struct nbd_connection *connection, struct lun *lun)
{
    const struct nbd_terms *terms = &connection->entry->terms;
    struct lun_user *user = &connection->user;
    *user = (struct lun_user){ .stop = stop_user,
                               .resized = terms->device_token ? follow_size : NULL,
                               .id = terms->device_token ? 0 : connection->id,
                               .initiator = terms->initiator,
                               .writes = !terms->export.read_only,
                               .disconnect = terms->device_token ? NULL : disconnect_user };
    snprintf(user->description, sizeof user->description, "%s", terms->peer);
    int err = lun_join(lun, user);
    if (err || !terms->base_count)
        return err;

    connection->bases = NEW_ARRAY(struct nbd_base_user, terms->base_count);
    while (!err && connection->base_count < terms->base_count)
        err = join_next_base(connection);
    if (err)
        leave_luns(connection);
    return err;
}

/* Serves an entry from wherever it stands. */
static int connection_open(struct nbd_server *server, struct lun *lun, uint64_t id, int fd,
                           struct nbd_connection **opened)
{
    struct nbd_entry *entry = nbd_registry_entry(server->registry, id);
    const struct nbd_terms *terms = &entry->terms;
    if (!lun || lun_record(lun)->tag != terms->export.tag ||
        (lun_is_read_only(lun) && !terms->export.read_only) ||
        lun_record(lun)->settings.size_bytes < terms->export.size_bytes)
        return -ESTALE;

    struct nbd_connection *connection = NEW(struct nbd_connection);
    connection->id = id;
    connection->entry = entry;
    connection->server = server;
    connection->socket.fd = fd;
    int err = join_luns(connection, lun);
    if (err) {
        free(connection);
        return err;
    }

    if (terms->device_token)
        follow_size(&connection->user);
    list_append(&server->connections, &connection->membership);
    nbd_account_open(&connection->account, &server->memory, lun);
    nbd_ledger_resume(connection);
    nbd_wake(connection);
    *opened = connection;
    return 0;
}

/* The entry is the pool's. One that cannot be served is disconnected. */
static void adopt(struct nbd_server *server, uint64_t id)
{
    const struct nbd_entry *entry = nbd_registry_entry(server->registry, id);
    int fd = nbd_registry_socket(server->registry, id);
    struct lun *lun = lun_find(server->luns, strchr(entry->terms.export.name, '/') + 1);
    struct nbd_connection *connection;
    int err =
        fd < 0 || entry->abandoned ? -ENOTCONN : connection_open(server, lun, id, fd, &connection);
    if (err == -EACCES && log_limit_allows(&server->log_limit))
        log_warning("Disconnected %s from %s: since its handshake, its grant has changed or "
                    "another host has begun to write.",
                    entry->terms.peer, entry->terms.export.name);
    if (err)
        nbd_registry_release(server->registry, id);
}

struct nbd_server *WAITS nbd_server_create(struct nbd_registry *registry, struct pool_id pool,
                                           struct lun_table *luns, const struct pool_budget *budget)
{
    struct nbd_server *server = NEW(struct nbd_server);
    *server = (struct nbd_server){ .registry = registry, .pool = pool, .luns = luns };

    /* A controller whose join was cut off may have the ledgers without their buffers. */
    struct locker *locker = nbd_registry_locker(registry);
    struct locker_key key = { LOCKER_NBD_BUFFERS, pool.words[0] };
    if (locker_get(locker, key) < 0)
        nbd_registry_evict(registry, pool);

    /* What connections own comes out of the budget first. One too small still shares half. */
    size_t bytes = budget->export_bytes / 4 * 3;
    size_t own_bytes = MAX_CONNECTIONS * (sizeof(struct nbd_entry) + sizeof(struct nbd_connection));
    nbd_memory_open(&server->memory, locker, key, bytes - MIN(own_bytes, bytes / 2));

    AUTO_FREE uint64_t *ids = NULL;
    size_t count = nbd_registry_list(registry, pool, &ids);
    for (size_t i = 0; i < count; i++)
        adopt(server, ids[i]);
    nbd_memory_renew(&server->memory);
    return server;
}

void nbd_server_pause(struct nbd_server *server)
{
    server->paused = true;
    list_for_each(connection, &server->connections, struct nbd_connection, membership) {
        connection->phase = MAX(connection->phase, NBD_PAUSING);
        lun_cancel(&connection->user);
        nbd_wake(connection);
    }
}

void nbd_server_destroy(struct nbd_server *server)
{
    assert(!server->taking_turns);
    nbd_memory_close(&server->memory);
    if (!server->paused)
        nbd_registry_evict(server->registry, server->pool);
    free(server);
}

void nbd_server_receive(struct nbd_server *server, uint64_t id, uint64_t token)
{
    if (nbd_registry_pass(server->registry, id, token, server->pool))
        adopt(server, id);
}

static void WAITS deposit(void *argument)
{
    struct nbd_connection *connection = argument;
    const struct nbd_server *server = connection->server;
    nbd_registry_deposit(server->registry, connection->id, connection->socket.fd, server->pool);
    connection->depositing = false;
    nbd_wake(connection);
}

int nbd_serve(struct nbd_server *server, struct lun *lun, int fd, const struct nbd_terms *terms,
              const struct nbd_hooks *hooks, struct nbd_connection **connection)
{
    uint64_t id = nbd_registry_reserve(server->registry);
    if (!id)
        return -EMFILE;
    nbd_registry_entry(server->registry, id)->terms = *terms;
    int err = connection_open(server, lun, id, fd, connection);
    if (err) {
        nbd_registry_release(server->registry, id);
        return err;
    }
    (*connection)->hooks = *hooks;
    (*connection)->depositing = true;
    fiber_spawn(deposit, *connection);
    return 0;
}

struct nbd_connection *nbd_reclaim(struct nbd_server *server, uint64_t device_token,
                                   const struct nbd_hooks *hooks)
{
    list_for_each(connection, &server->connections, struct nbd_connection, membership) {
        if (connection->entry->terms.device_token == device_token) {
            connection->hooks = *hooks;
            return connection;
        }
    }
    return NULL;
}

void nbd_disconnect(struct nbd_connection *connection)
{
    nbd_abandon(connection);
    shutdown(connection->socket.fd, SHUT_RDWR);
}
