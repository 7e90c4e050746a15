/* The NBD server. A handshake runs on either controller's main thread and yields terms. The
 * connection then passes to the server of the pool that holds the export, on that pool's loop.
 *
 * Both keep all that matters in the locker, so a connection outlives its controller; see
 * nbd/registry.h for who holds it, and nbd/entry.h for how it stays whole at every instruction. */
#pragma once

#include "common/limits.h"
#include "export/lun.h"
#include "peer/locker.h"

enum { NBD_EXPORT_NAME_MAX_BYTES = LUN_NAME_MAX_BYTES, NBD_MAX_BASES = 4 };

#define NBD_MAX_PAYLOAD_BYTES (32 * MIB)

struct nbd_export {
    char name[NBD_EXPORT_NAME_MAX_BYTES + 1]; /* "tank/db" */
    bool read_only;                           /* For this client. */
    unsigned number;                          /* Of its volume_record, like the tag. */
    uint64_t tag;
    uint64_t size_bytes;
};

/* The snapshot that a lund:changed: context compares with. */
struct nbd_base {
    unsigned number;
    uint64_t tag;
};

struct nbd_terms {
    struct nbd_export export;
    uint64_t device_token; /* Not 0 for an attached device, whose size follows the volume's. */
    struct initiator initiator;
    bool structured_replies, base_allocation;
    unsigned base_count;
    struct nbd_base bases[NBD_MAX_BASES];
    char peer[128]; /* "NBD client pid 812 (qemu-system-x86)", "NBD client 192.0.2.7 port 40112" */
};

/* Every connection of both controllers, in the locker. It may be used on any loop. */
struct nbd_registry;

/* `token` is this controller's seat's. The first controller to start makes the registry. */
struct nbd_registry *WAITS nbd_registry_open(struct locker *locker, uint64_t token);
/* Disconnects nobody. */
void nbd_registry_close(struct nbd_registry *registry);

/* Disconnects the clients that the last owner of a pool left, if the pool cannot be opened again.
 * Until then they wait. The caller owns the pool, and has no server for it. */
void nbd_registry_evict(struct nbd_registry *registry, struct pool_id pool);
/* The same for just the attached device of a volume, "tank/db". */
void nbd_registry_evict_device(struct nbd_registry *registry, struct pool_id pool,
                               const char *volume);
/* Copies the terms of one of those clients that has not hung up. False if there is none. */
bool nbd_registry_find_waiter(const struct nbd_registry *registry, struct pool_id pool,
                              struct nbd_terms *terms);

/* Lets a Unix socket hold more of a large reply. Unlike TCP's, its buffer does not grow. */
void nbd_widen_socket(int fd);

/* The connections of one pool, and their buffers. Everything below runs on the pool's loop. */
struct nbd_server;

/* Takes three quarters of the budget's export_bytes, and serves at once the connections that the
 * pool's last owner left. That owner runs no more, or has destroyed its server. */
struct nbd_server *WAITS nbd_server_create(struct nbd_registry *registry, struct pool_id pool,
                                           struct lun_table *luns,
                                           const struct pool_budget *budget);
/* Call it just before lun_table_destroy, with no wait between. The connections then leave their
 * LUNs as ever, but stay connected, and the pool's next owner answers what is left. */
void nbd_server_pause(struct nbd_server *server);
/* After lun_table_destroy, which ends every connection. */
void nbd_server_destroy(struct nbd_server *server);

/* Takes a connection whose handshake has succeeded, if the controller of `token` still holds it.
 * If its volume is no longer what the terms describe, or its grant or another writer no longer
 * allows them, the client is disconnected. */
void nbd_server_receive(struct nbd_server *server, uint64_t id, uint64_t token);

struct nbd_hooks {
    /* The connection has left its LUN and been freed. Must not wait; may be NULL. */
    void (*ended)(void *context);
    void *context;
};

struct nbd_connection;

/* Joins the LUN as `terms->peer`, and serves a socket that has had no handshake.
 * On 0 the socket is the server's, and `*connection` is valid until `ended`.
 * On failure the socket is still the caller's, and no hook runs.
 *   -ESTALE  `lun` is NULL, or is no longer what the terms describe
 *   -EBUSY, -EACCES  see lun_join
 *   -EMFILE  the registry is full */
int nbd_serve(struct nbd_server *server, struct lun *lun, int fd, const struct nbd_terms *terms,
              const struct nbd_hooks *hooks, struct nbd_connection **connection);

/* The connection with this `device_token` that the server took over from the pool's last owner, and
 * has served since. It now has these hooks. NULL if there is none, or if it has ended. */
struct nbd_connection *nbd_reclaim(struct nbd_server *server, uint64_t device_token,
                                   const struct nbd_hooks *hooks);

/* Shuts the socket down and cancels what waits, answering nothing more. `ended` follows later. */
void nbd_disconnect(struct nbd_connection *connection);

/* The NBD_FLAG_ bits of linux/nbd.h that an export is offered with. */
uint16_t nbd_transmission_flags(bool read_only);
