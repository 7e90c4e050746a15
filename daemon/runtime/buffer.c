/* A buddy allocator, as a binary tree in which each node holds the size of its largest free piece.
 * Nothing is stored in the buffers themselves. */
#include "runtime/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "common/alloc.h"
#include "runtime/sync.h"

struct buffer_pool {
    char *memory;
    size_t bytes;
    bool owns_memory;
    size_t leaf_count;     /* A power of two. Leaves past the memory are never free. */
    uint8_t *largest_free; /* Per node, from index 1: 0 for none, else 1 + log2 of its blocks. */
    uint8_t *lent_order;   /* Per leaf that starts a lent piece: log2 of its blocks. */
    struct mutex line;
    struct condition released;
};

static unsigned order_of(size_t bytes)
{
    size_t blocks = divide_up(bytes, BLOCK_BYTES);
    return blocks <= 1 ? 0 : 64 - __builtin_clzll(blocks - 1);
}

size_t buffer_footprint(size_t bytes)
{
    return (size_t)BLOCK_BYTES << order_of(bytes);
}

static void set_node(struct buffer_pool *pool, size_t node, unsigned order, bool is_free)
{
    uint8_t *largest = pool->largest_free;
    largest[node] = is_free ? order + 1 : 0;
    for (; node > 1; order++) {
        uint8_t own = largest[node], buddy = largest[node ^ 1];
        uint8_t merged = own == order + 1 && buddy == own ? own + 1 : MAX(own, buddy);
        node /= 2;
        if (largest[node] == merged)
            break;
        largest[node] = merged;
    }
}

struct buffer_pool *buffer_pool_create_on(void *memory, size_t bytes)
{
    struct buffer_pool *pool = NEW(struct buffer_pool);
    pool->memory = memory;
    pool->bytes = bytes;
    pool->leaf_count = (size_t)1 << order_of(pool->bytes);
    pool->largest_free = NEW_ARRAY(uint8_t, 2 * pool->leaf_count);
    pool->lent_order = NEW_ARRAY(uint8_t, pool->leaf_count);
    for (size_t leaf = 0; leaf < pool->bytes / BLOCK_BYTES; leaf++)
        set_node(pool, pool->leaf_count + leaf, 0, true);
    return pool;
}

struct buffer_pool *buffer_pool_create(size_t bytes)
{
    bytes = round_up(MAX(bytes, 1), BUFFER_MAX_BYTES);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    struct buffer_pool *pool = buffer_pool_create_on(memory, bytes);
    pool->owns_memory = true;
    return pool;
}

void buffer_pool_destroy(struct buffer_pool *pool)
{
    if (pool->owns_memory)
        munmap(pool->memory, pool->bytes);
    free(pool->largest_free);
    free(pool->lent_order);
    free(pool);
}

static void *lend(struct buffer_pool *pool, size_t node, unsigned order)
{
    assert(order < 64 && pool->largest_free[node] == order + 1);
    set_node(pool, node, order, false);
    size_t leaf = (node << order) - pool->leaf_count;
    pool->lent_order[leaf] = order;
    return pool->memory + leaf * BLOCK_BYTES;
}

static void *take(struct buffer_pool *pool, size_t bytes)
{
    assert(bytes <= BUFFER_MAX_BYTES);
    unsigned order = order_of(bytes);
    if (pool->largest_free[1] <= order)
        return NULL;

    size_t node = 1;
    while (node < pool->leaf_count >> order)
        node = 2 * node + (pool->largest_free[2 * node] <= order);
    return lend(pool, node, order);
}

void *buffer_try_acquire(struct buffer_pool *pool, size_t bytes)
{
    return pool->line.held ? NULL : take(pool, bytes);
}

void *WAITS buffer_acquire(struct buffer_pool *pool, size_t bytes)
{
    WITH_MUTEX(&pool->line);
    void *buffer;
    while (!(buffer = take(pool, bytes)))
        condition_wait(&pool->released);
    return buffer;
}

void buffer_acquire_at(struct buffer_pool *pool, void *buffer, size_t bytes)
{
    size_t leaf = ((char *)buffer - pool->memory) / BLOCK_BYTES;
    unsigned order = order_of(bytes);
    lend(pool, (pool->leaf_count + leaf) >> order, order);
}

void buffer_release(struct buffer_pool *pool, void *buffer)
{
    size_t leaf = ((char *)buffer - pool->memory) / BLOCK_BYTES;
    unsigned order = pool->lent_order[leaf];
    size_t node = (pool->leaf_count + leaf) >> order;
    assert(!pool->largest_free[node]);
    set_node(pool, node, order, true);
    condition_signal(&pool->released);
}

void buffer_pool_visit_free(const struct buffer_pool *pool, buffer_visitor *visit, void *context)
{
    for (size_t leaf = 0; leaf < pool->leaf_count;) {
        /* Go down towards the leaf, to the first node that is all free or all lent. */
        unsigned order = order_of(pool->bytes), largest;
        while ((largest = pool->largest_free[(pool->leaf_count + leaf) >> order]) &&
               largest <= order)
            order--;
        if (largest)
            visit(context, pool->memory + leaf * BLOCK_BYTES, (size_t)BLOCK_BYTES << order);
        leaf += (size_t)1 << order;
    }
}
