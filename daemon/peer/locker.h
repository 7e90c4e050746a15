/* Descriptors and memory that outlive either controller, because each holds a copy. They end with
 * the last one. Never put a drive or a ublk device here: their locks must die with their owner.
 *
 * These may be called on any loop. */
#pragma once

#include "common/error.h"

struct locker;

enum locker_kind {
    LOCKER_LISTENER,
    LOCKER_CONNECTIONS, /* Memory: every NBD connection's handshake or ledger. */
    LOCKER_SOCKET,      /* Of one NBD connection. */
    LOCKER_OWNERS,      /* Memory: which controller has which pool. */

    /* Memory of one pool. The id is the first word of the pool's. */
    LOCKER_JOURNAL,
    LOCKER_NBD_BUFFERS,
    LOCKER_COUNTERS,
    LOCKER_KINDS
};

struct locker_key {
    enum locker_kind kind;
    uint64_t id;
};

/* Takes the descriptor, which stays open until the key is dropped. When this returns, the peer has
 * it or will find it on the link, if there is a peer. It replaces an item under the same key, but
 * the two controllers must not put one key at the same time. */
void WAITS locker_put(struct locker *locker, struct locker_key key, int fd);

/* The locker's own descriptor, or -1. */
int locker_get(struct locker *locker, struct locker_key key);

/* Closes it in both controllers, if it is there. A mapping of it stays valid. */
void locker_drop(struct locker *locker, struct locker_key key);

/* The ids of one kind, in an array that the caller frees. Returns how many. */
size_t locker_list(struct locker *locker, enum locker_kind kind, uint64_t **ids);

/* Pages take memory only once touched. */
struct shared_memory {
    void *data;
    size_t bytes;
    bool inherited; /* It was there already, and has the size that it was made with. */
};

/* Maps the memory under `key`. If there is none, it is made, of `bytes` zeros; with 0 bytes, `data`
 * is then NULL. Only one controller may make a key: the pool's owner, or the first to start. */
struct shared_memory WAITS locker_map(struct locker *locker, struct locker_key key, size_t bytes);
/* Takes a NULL `data` too. */
void shared_memory_unmap(struct shared_memory *memory);
