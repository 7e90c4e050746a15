/* Every NBD connection of both controllers: its socket in the locker, and an entry in shared
 * memory.
 *
 *     free -> a controller's, for the handshake -> a pool's, for transmission -> free
 *
 * Who holds an entry is one word, so a kill leaves it with one holder or the next. Only the holder
 * touches the entry or its socket. A connection's id is never 0, and never used again.
 *
 * Handshakes belong to the main thread. The rest may be called on any loop. */
#pragma once

#include "export/nbd.h"

/* Whether a client counts towards max_connections. */
enum nbd_standing { NBD_UNDECIDED, NBD_COUNTED, NBD_REFUSED };

struct nbd_entry;

struct locker *nbd_registry_locker(const struct nbd_registry *registry);
struct nbd_entry *nbd_registry_entry(const struct nbd_registry *registry, uint64_t id);
int nbd_registry_socket(const struct nbd_registry *registry, uint64_t id);

/* Disconnects the client, and frees the entry and its pages. */
void nbd_registry_release(struct nbd_registry *registry, uint64_t id);
/* Puts new, zeroed pages in the place of a part of an entry. */
void nbd_registry_renew(struct nbd_registry *registry, void *part, size_t bytes);

/* Handshakes */

/* Takes a socket that was just accepted. If no entry is free, closes it and returns 0. */
uint64_t WAITS nbd_registry_admit(struct nbd_registry *registry, int fd);
uint64_t nbd_registry_admitted_ns(const struct nbd_registry *registry, uint64_t id);

enum nbd_standing nbd_registry_standing(const struct nbd_registry *registry, uint64_t id);
void nbd_registry_set_standing(struct nbd_registry *registry, uint64_t id, enum nbd_standing);
/* How many are NBD_COUNTED. */
unsigned nbd_registry_count(const struct nbd_registry *registry);

/* Whether this controller still holds the handshake. */
bool nbd_registry_holds(const struct nbd_registry *registry, uint64_t id);
/* Lets go of a handshake, for the peer to inherit. */
void nbd_registry_leave(struct nbd_registry *registry, uint64_t id);

/* Takes the handshakes that neither this controller nor its peer holds, and gives their ids in an
 * array that the caller frees. Without a peer, `peer_token` is 0, and whatever a kill has left half
 * made or half freed is cleared away. */
size_t nbd_registry_inherit(struct nbd_registry *registry, uint64_t peer_token, uint64_t **ids);

/* Transmission */

/* An entry that ends with this controller, until it is deposited. 0 if none is free. */
uint64_t nbd_registry_reserve(struct nbd_registry *registry);
void WAITS nbd_registry_deposit(struct nbd_registry *registry, uint64_t id, int fd,
                                struct pool_id pool);

/* Moves a handshake to a pool. False if the controller of `token` does not hold it. */
bool nbd_registry_pass(struct nbd_registry *registry, uint64_t id, uint64_t token,
                       struct pool_id pool);

/* The ids of a pool's connections, in an array that the caller frees. Returns how many. */
size_t nbd_registry_list(const struct nbd_registry *registry, struct pool_id pool, uint64_t **ids);
