#include "peer/locker.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/thread_lock.h"
#include "peer/mirror.h"
#include "runtime/log.h"
#include "runtime/loop.h"

struct item {
    struct link link;
    struct locker_key key;
    uint64_t serial; /* Random, so that a drop that was slow to arrive spares a newer item. */
    int fd;
};

struct locker {
    pthread_mutex_t lock; /* Also held to send a change, so that the peer sees the same order. */
    struct list items[LOCKER_KINDS];
    struct channel *channel;
};

static struct item *find(struct locker *locker, struct locker_key key)
{
    list_for_each(item, &locker->items[key.kind], struct item, link)
        if (item->key.id == key.id)
            return item;
    return NULL;
}

static void discard(struct locker *locker, struct item *item)
{
    list_remove(&locker->items[item->key.kind], &item->link);
    channel_withdraw(locker->channel, item->fd);
    close(item->fd);
    free(item);
}

static struct item *store(struct locker *locker, struct locker_key key, uint64_t serial, int fd)
{
    struct item *item = find(locker, key);
    if (item)
        discard(locker, item);
    item = NEW(struct item);
    *item = (struct item){ .key = key, .serial = serial, .fd = fd };
    list_append(&locker->items[key.kind], &item->link);
    return item;
}

static uint64_t announce(struct locker *locker, enum packet_type type, const struct item *item)
{
    struct packet packet = { .header = { type, item->key.kind, item->key.id, item->serial },
                             .fd = type == PACKET_PUT ? item->fd : -1 };
    return channel_send(locker->channel, &packet);
}

struct locker *locker_create(struct channel *channel)
{
    struct locker *locker = NEW(struct locker);
    *locker = (struct locker){ .lock = PTHREAD_MUTEX_INITIALIZER, .channel = channel };
    return locker;
}

void locker_destroy(struct locker *locker)
{
    for (unsigned kind = 0; kind < LOCKER_KINDS; kind++)
        list_for_each(item, &locker->items[kind], struct item, link)
            discard(locker, item);
    free(locker);
}

static void copy_kind(struct locker *locker, enum locker_kind kind)
{
    list_for_each(item, &locker->items[kind], struct item, link)
        announce(locker, PACKET_PUT, item);
}

/* If the copy is cut short, no socket arrives without the memory that says what it was doing. */
void locker_copy(struct locker *locker)
{
    WITH_THREAD_LOCK(&locker->lock);
    for (unsigned kind = 0; kind < LOCKER_KINDS; kind++)
        if (kind != LOCKER_SOCKET)
            copy_kind(locker, kind);
    copy_kind(locker, LOCKER_SOCKET);
}

void locker_receive(struct locker *locker, const struct packet *packet)
{
    assert(packet->header.kind < LOCKER_KINDS);
    struct locker_key key = { packet->header.kind, packet->header.id };
    WITH_THREAD_LOCK(&locker->lock);
    if (packet->header.type == PACKET_PUT) {
        store(locker, key, packet->header.serial, packet->fd);
        return;
    }
    struct item *item = find(locker, key);
    if (item && item->serial == packet->header.serial)
        discard(locker, item);
}

void WAITS locker_put(struct locker *locker, struct locker_key key, int fd)
{
    pthread_mutex_lock(&locker->lock);
    uint64_t ticket = announce(locker, PACKET_PUT, store(locker, key, loop_random(), fd));
    pthread_mutex_unlock(&locker->lock);
    channel_await_sent(locker->channel, ticket);
}

int locker_get(struct locker *locker, struct locker_key key)
{
    WITH_THREAD_LOCK(&locker->lock);
    const struct item *item = find(locker, key);
    return item ? item->fd : -1;
}

void locker_drop(struct locker *locker, struct locker_key key)
{
    WITH_THREAD_LOCK(&locker->lock);
    struct item *item = find(locker, key);
    if (!item)
        return;
    announce(locker, PACKET_DROP, item);
    discard(locker, item);
}

size_t locker_list(struct locker *locker, enum locker_kind kind, uint64_t **ids)
{
    WITH_THREAD_LOCK(&locker->lock);
    size_t count = 0;
    list_for_each(item, &locker->items[kind], struct item, link)
        count++;
    uint64_t *next = *ids = NEW_ARRAY(uint64_t, count + 1);
    list_for_each(item, &locker->items[kind], struct item, link)
        *next++ = item->key.id;
    return count;
}

/* As with any other memory, running out is fatal. */
static void __attribute__((noreturn)) lack_memory(size_t bytes)
{
    log_error("Cannot get %zu bytes of shared memory: %m. Check the limits on address space and "
              "file size (ulimit -v and -f).",
              bytes);
    _exit(EXIT_FAILURE);
}

static void *map(int fd, size_t bytes)
{
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        lack_memory(bytes);
    /* A core dump would fill every untouched page, for as long as the peer lives. */
    madvise(data, bytes, MADV_DONTDUMP);
    return data;
}

static struct shared_memory map_inherited(struct locker *locker, struct locker_key key)
{
    WITH_THREAD_LOCK(&locker->lock);
    const struct item *item = find(locker, key);
    struct stat status;
    if (!item || fstat(item->fd, &status))
        return (struct shared_memory){};
    return (struct shared_memory){ map(item->fd, status.st_size), status.st_size, true };
}

struct shared_memory WAITS locker_map(struct locker *locker, struct locker_key key, size_t bytes)
{
    struct shared_memory memory = map_inherited(locker, key);
    if (memory.data || !bytes)
        return memory;

    int fd;
    while ((fd = memfd_create("lund", MFD_CLOEXEC)) < 0 && (errno == EMFILE || errno == ENFILE))
        fiber_sleep(10 * MILLISECOND_NS);
    if (fd < 0 || ftruncate(fd, bytes))
        lack_memory(bytes);
    memory = (struct shared_memory){ map(fd, bytes), bytes };
    locker_put(locker, key, fd);
    return memory;
}

void shared_memory_unmap(struct shared_memory *memory)
{
    if (memory->data)
        munmap(memory->data, memory->bytes);
    *memory = (struct shared_memory){};
}
