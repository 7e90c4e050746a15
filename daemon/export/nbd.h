/* The NBD server. A handshake runs on any loop and yields terms, as plain data. The socket then
 * passes to the server of the pool that holds the export, on that pool's loop. */
#pragma once

#include "common/limits.h"
#include "export/lun.h"

enum { NBD_EXPORT_NAME_MAX_BYTES = 2 * NAME_MAX_BYTES + 1 };

#define NBD_HANDSHAKE_TIMEOUT_NS (30 * SECOND_NS)
#define NBD_MAX_PAYLOAD_BYTES (32 * MIB)

struct nbd_export {
    char name[NBD_EXPORT_NAME_MAX_BYTES + 1]; /* "tank/db" */
    uint64_t tag;                             /* Of its volume_record. */
    uint64_t size_bytes;
};

/* What a handshake may ask of the controller. Both may wait. */
struct nbd_directory {
    /* Every export, in an array that the caller frees. Returns how many. */
    size_t (*list)(struct nbd_directory *directory, struct nbd_export **exports);
    /* `name` is the client's text, and may be empty. On -ENOENT the handshake tells the client
     * what exists; on any other failure it passes on the message. */
    int (*find)(struct nbd_directory *directory, const char *name, struct nbd_export *export,
                struct error *error);
};

struct nbd_terms {
    struct nbd_export export;
    uint64_t device_token; /* Not 0 if it serves an attached device; see nbd_reclaim. */
    bool structured_replies, base_allocation;
    char peer[128]; /* "NBD client pid 812 (qemu-system-x86)", "NBD client 192.0.2.7 port 40112" */
};

/* Negotiates on an accepted socket, reading nothing past the handshake's last byte. The socket
 * stays the caller's. A failure costs only this connection, and is logged if it is worth that.
 * shutdown(2) on the socket ends a handshake early.
 *
 * With a `refusal`, such as that there are too many connections, the client's first request for an
 * export or a list is answered with that text, and the handshake fails with -ECONNREFUSED. */
int WAITS nbd_handshake(int fd, struct nbd_directory *directory, const char *refusal,
                        uint64_t deadline_ns, struct nbd_terms *terms);

/* Every connection of both controllers, in the locker. It may be used on any loop. */
struct nbd_registry;

/* Disconnects the clients that the last owner of a pool left, if the pool cannot be opened again.
 * Until then they wait. The caller owns the pool, and has no server for it. */
void nbd_registry_evict(struct nbd_registry *registry, struct pool_id pool);

/* The connections of one pool, and their buffers. Everything below runs on the pool's loop. */
struct nbd_server;

/* Takes three quarters of the budget's export_bytes. */
struct nbd_server *nbd_server_create(const struct pool_budget *budget);
/* Call it just before lun_table_destroy, with no wait between. The connections then leave their
 * LUNs as ever, but stay connected, and the pool's next owner answers what is left. */
void nbd_server_pause(struct nbd_server *server);
/* After lun_table_destroy, which ends every connection. */
void nbd_server_destroy(struct nbd_server *server);

/* The callbacks run on the pool's loop, must not wait, and may be NULL. */
struct nbd_hooks {
    /* The connection has left its LUN, closed its socket and been freed. To count connections
     * across threads, lower an atomic counter here. */
    void (*ended)(void *context);
    /* The volume has grown. With this hook, requests are checked against the volume's current
     * size; without it, against the size in the terms. */
    void (*resized)(void *context);
    void *context;
};

struct nbd_connection;

/* Joins the LUN as `terms->peer` and serves the socket, which need not have had a handshake.
 * On 0 the socket is the server's, and `*connection`, if asked for, is valid until `ended`.
 * On failure the socket is still the caller's, and no hook runs.
 *   -ESTALE  `lun` is NULL, or is no longer what the terms describe
 *   -EBUSY   see lun_join */
int nbd_serve(struct nbd_server *server, struct lun *lun, int fd, const struct nbd_terms *terms,
              const struct nbd_hooks *hooks, struct nbd_connection **connection);

/* The connection with this `device_token` that the server took over from the pool's last owner, and
 * has served since. It now has these hooks. NULL if there is none, or if it has ended. */
struct nbd_connection *nbd_reclaim(struct nbd_server *server, uint64_t device_token,
                                   const struct nbd_hooks *hooks);

/* Changes how the connection appears among the LUN's users: "/dev/nbd0". */
void nbd_describe(struct nbd_connection *connection, const char *description);

/* Shuts the socket down and cancels what waits, answering nothing more. `ended` follows later. */
void nbd_disconnect(struct nbd_connection *connection);

/* The NBD_FLAG_ bits of linux/nbd.h that a connection without structured replies has. */
uint16_t nbd_transmission_flags(void);
