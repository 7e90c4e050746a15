#include "export/nbd/registry.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/nbd/entry.h"

/* Besides the clients, there are attached devices, and clients that are being turned away. */
enum { ENTRY_COUNT = 2 * MAX_CONNECTIONS };

/* The low bits of a holder. The others are a seat's token or a pool's id. */
enum tenure {
    FREE,
    TRANSIENT, /* It is being made or freed, and ends with its controller. */
    HANDSHAKE,
    POOL,
    TENURES
};

/* These lie together, so that a search touches no entry's pages. */
struct tag {
    _Atomic uint64_t holder;
    _Atomic uint64_t id; /* The entry's index, plus a multiple of ENTRY_COUNT. */
    _Atomic enum nbd_standing standing;
    uint64_t admitted_ns;
};
static_assert(sizeof(struct tag) == 32, "a change here must raise PAIR_VERSION");

struct table {
    struct tag tags[ENTRY_COUNT];
    struct nbd_entry entries[ENTRY_COUNT];
};

struct nbd_registry {
    struct locker *locker;
    uint64_t token;
    struct shared_memory memory;
    struct table *table;
};

static const struct locker_key table_key = { LOCKER_CONNECTIONS };

static struct locker_key socket_key(uint64_t id)
{
    return (struct locker_key){ LOCKER_SOCKET, id };
}

static uint64_t holder_of(enum tenure tenure, uint64_t who)
{
    return who * TENURES + tenure;
}

static struct tag *tag_of(const struct nbd_registry *registry, uint64_t id)
{
    return &registry->table->tags[id % ENTRY_COUNT];
}

/* An entry that was never used has none, but its index names it as well. */
static uint64_t last_id(const struct tag *tag, unsigned index)
{
    uint64_t id = tag->id;
    return id ?: index;
}

static bool change_holder(struct tag *tag, uint64_t from, uint64_t to)
{
    return tag->holder == from && atomic_compare_exchange_strong(&tag->holder, &from, to);
}

struct nbd_registry *WAITS nbd_registry_open(struct locker *locker, uint64_t token)
{
    struct shared_memory memory = locker_map(locker, table_key, sizeof(struct table));
    struct nbd_registry *registry = NEW(struct nbd_registry);
    *registry = (struct nbd_registry){ locker, token, memory, memory.data };
    return registry;
}

void nbd_registry_close(struct nbd_registry *registry)
{
    shared_memory_unmap(&registry->memory);
    free(registry);
}

struct locker *nbd_registry_locker(const struct nbd_registry *registry)
{
    return registry->locker;
}

struct nbd_entry *nbd_registry_entry(const struct nbd_registry *registry, uint64_t id)
{
    return &registry->table->entries[id % ENTRY_COUNT];
}

int nbd_registry_socket(const struct nbd_registry *registry, uint64_t id)
{
    return locker_get(registry->locker, socket_key(id));
}

void nbd_registry_renew(struct nbd_registry *registry, void *part, size_t bytes)
{
    nbd_renew_pages(locker_get(registry->locker, table_key), (char *)part - (char *)registry->table,
                    bytes);
}

void nbd_registry_release(struct nbd_registry *registry, uint64_t id)
{
    struct tag *tag = tag_of(registry, id);
    tag->holder = holder_of(TRANSIENT, registry->token);
    tag->standing = NBD_UNDECIDED;
    int fd = nbd_registry_socket(registry, id);
    if (fd >= 0)
        shutdown(fd, SHUT_RDWR);
    locker_drop(registry->locker, socket_key(id));
    nbd_registry_renew(registry, nbd_registry_entry(registry, id), sizeof(struct nbd_entry));
    tag->holder = FREE;
}

uint64_t nbd_registry_reserve(struct nbd_registry *registry)
{
    for (unsigned index = 0; index < ENTRY_COUNT; index++) {
        struct tag *tag = tag_of(registry, index);
        if (!change_holder(tag, FREE, holder_of(TRANSIENT, registry->token)))
            continue;
        uint64_t id = last_id(tag, index) + ENTRY_COUNT;
        tag->id = id;
        return id;
    }
    return 0;
}

void WAITS nbd_registry_deposit(struct nbd_registry *registry, uint64_t id, int fd,
                                struct pool_id pool)
{
    locker_put(registry->locker, socket_key(id), fd);
    tag_of(registry, id)->holder = holder_of(POOL, pool.words[0]);
}

uint64_t WAITS nbd_registry_admit(struct nbd_registry *registry, int fd)
{
    uint64_t id = nbd_registry_reserve(registry);
    if (!id) {
        close(fd);
        return 0;
    }
    tag_of(registry, id)->admitted_ns = loop_now_ns();
    tag_of(registry, id)->holder = holder_of(HANDSHAKE, registry->token);
    locker_put(registry->locker, socket_key(id), fd);
    return id;
}

uint64_t nbd_registry_admitted_ns(const struct nbd_registry *registry, uint64_t id)
{
    return tag_of(registry, id)->admitted_ns;
}

enum nbd_standing nbd_registry_standing(const struct nbd_registry *registry, uint64_t id)
{
    return tag_of(registry, id)->standing;
}

void nbd_registry_set_standing(struct nbd_registry *registry, uint64_t id,
                               enum nbd_standing standing)
{
    tag_of(registry, id)->standing = standing;
}

unsigned nbd_registry_count(const struct nbd_registry *registry)
{
    unsigned count = 0;
    for (unsigned index = 0; index < ENTRY_COUNT; index++)
        count += tag_of(registry, index)->standing == NBD_COUNTED;
    return count;
}

bool nbd_registry_holds(const struct nbd_registry *registry, uint64_t id)
{
    const struct tag *tag = tag_of(registry, id);
    return tag->holder == holder_of(HANDSHAKE, registry->token) && tag->id == id;
}

void nbd_registry_leave(struct nbd_registry *registry, uint64_t id)
{
    tag_of(registry, id)->holder = holder_of(HANDSHAKE, 0);
}

bool nbd_registry_pass(struct nbd_registry *registry, uint64_t id, uint64_t token,
                       struct pool_id pool)
{
    struct tag *tag = tag_of(registry, id);
    return tag->id == id &&
           change_holder(tag, holder_of(HANDSHAKE, token), holder_of(POOL, pool.words[0]));
}

static void drop_stray_sockets(struct nbd_registry *registry)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = locker_list(registry->locker, LOCKER_SOCKET, &ids);
    for (size_t i = 0; i < count; i++) {
        const struct tag *tag = tag_of(registry, ids[i]);
        if (tag->holder == FREE || tag->id != ids[i])
            locker_drop(registry->locker, socket_key(ids[i]));
    }
}

/* True if its controller has gone, or has let go of it. */
static bool is_orphan(const struct nbd_registry *registry, uint64_t holder, uint64_t peer_token)
{
    enum tenure tenure = holder % TENURES;
    if (tenure == FREE || tenure == POOL || holder == holder_of(tenure, registry->token))
        return false;
    return !peer_token || holder != holder_of(tenure, peer_token);
}

size_t nbd_registry_inherit(struct nbd_registry *registry, uint64_t peer_token, uint64_t **ids)
{
    size_t count = 0;
    *ids = NEW_ARRAY(uint64_t, ENTRY_COUNT);
    for (unsigned index = 0; index < ENTRY_COUNT; index++) {
        struct tag *tag = tag_of(registry, index);
        uint64_t holder = tag->holder;
        enum tenure tenure = holder % TENURES;
        if (!is_orphan(registry, holder, peer_token) ||
            !change_holder(tag, holder, holder_of(tenure, registry->token)))
            continue;

        uint64_t id = last_id(tag, index);
        if (tenure == HANDSHAKE && nbd_registry_socket(registry, id) >= 0)
            (*ids)[count++] = id;
        else
            nbd_registry_release(registry, id);
    }
    if (!peer_token)
        drop_stray_sockets(registry);
    return count;
}

size_t nbd_registry_list(const struct nbd_registry *registry, struct pool_id pool, uint64_t **ids)
{
    size_t count = 0;
    *ids = NEW_ARRAY(uint64_t, ENTRY_COUNT);
    for (unsigned index = 0; index < ENTRY_COUNT; index++)
        if (tag_of(registry, index)->holder == holder_of(POOL, pool.words[0]))
            (*ids)[count++] = tag_of(registry, index)->id;
    return count;
}

void nbd_registry_evict(struct nbd_registry *registry, struct pool_id pool)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = nbd_registry_list(registry, pool, &ids);
    for (size_t i = 0; i < count; i++)
        nbd_registry_release(registry, ids[i]);
    locker_drop(registry->locker, (struct locker_key){ LOCKER_NBD_BUFFERS, pool.words[0] });
}

void nbd_registry_evict_device(struct nbd_registry *registry, struct pool_id pool,
                               const char *volume)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = nbd_registry_list(registry, pool, &ids);
    for (size_t i = 0; i < count; i++) {
        const struct nbd_terms *terms = &nbd_registry_entry(registry, ids[i])->terms;
        if (terms->device_token && strcmp(terms->export.name, volume) == 0)
            nbd_registry_release(registry, ids[i]);
    }
}

bool nbd_registry_find_waiter(const struct nbd_registry *registry, struct pool_id pool,
                              struct nbd_terms *terms)
{
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = nbd_registry_list(registry, pool, &ids);
    for (size_t i = 0; i < count; i++) {
        struct pollfd hangup = { nbd_registry_socket(registry, ids[i]), POLLRDHUP };
        if (hangup.fd >= 0 && poll(&hangup, 1, 0) <= 0) {
            *terms = nbd_registry_entry(registry, ids[i])->terms;
            return true;
        }
    }
    return false;
}
