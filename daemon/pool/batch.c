#include "pool/batch.h"

#include <string.h>

#include "common/alloc.h"
#include "pool/cipher.h"
#include "pool/internal.h"

/* A commit being put together. */
struct draft {
    struct header *header;
    const struct segment *segment;
    unsigned room;
    uint64_t reserved_blocks;
    const void *blocks[STRIPE_MAX_CELLS];
};

static const void *source_block(const struct change *change, uint64_t index)
{
    const struct block_source *source = change->source;
    if (source->head && index == 0)
        return source->head;
    if (source->tail && index == change->count - 1)
        return source->tail;
    return (const char *)source->middle + (index - !!source->head) * BLOCK_BYTES;
}

/* What the drives and the cache get of a commit's block. It lasts until the next commit. */
static const void *to_store(struct pool *pool, unsigned index, uint64_t key, const void *block)
{
    if (!pool->encrypted)
        return block;
    pool->log.encrypted = pool->log.encrypted ?: alloc_blocks(STRIPE_MAX_CELLS);
    char *encrypted = pool->log.encrypted + (size_t)index * BLOCK_BYTES;
    cipher_encrypt(pool->cipher, key / KEY_STEP, block, encrypted);
    return encrypted;
}

static bool take_data(struct pool *pool, struct draft *draft, struct change *change)
{
    bool outside_log = !draft->header->sequence;
    /* What goes to the write-back cache is offered to the read cache when it is destaged. */
    struct cache *cache = draft->segment->kind == SEGMENT_CACHE ? NULL : pool->cache;
    for (; change->blocks_taken < change->count; change->blocks_taken++) {
        unsigned index = draft->header->head.block_count;
        if (index == draft->room || (outside_log && !header_can_grow_outside_log(draft->header)))
            return false;
        uint64_t key = change->key + change->blocks_taken * KEY_STEP;
        const void *block = draft->blocks[index] =
            to_store(pool, index, key, source_block(change, change->blocks_taken));
        uint64_t checksum = checksum_block(block);
        if (!header_add_block(draft->header, key, checksum))
            return false;
        /* The cache may hear of it early: a copy counts only once the map has its checksum. */
        if (cache && change->cacheable)
            cache_offer(cache, records_resolve(pool, key), block);
        else if (cache)
            cache_forget(cache, records_resolve(pool, key));
    }
    return true;
}

/* False if the change, or the rest of it, has to wait for the next commit. */
static bool take_change(struct pool *pool, struct draft *draft, struct change *change)
{
    if (change->type == RECORD_DATA)
        return take_data(pool, draft, change);
    if (change->type == RECORD_BYPASS)
        return header_add_bypass(draft->header, change->bypassed);
    /* These grow into an entry for each block, and the table may overshoot by only so much. */
    if (change->type == RECORD_RESERVE &&
        (draft->reserved_blocks += change->count) > POOL_MAX_RESERVE_BLOCKS)
        return false;
    struct record *record =
        header_add_record(draft->header, change->type, change->key, change->count);
    if (record && change->payload)
        memcpy(record->payload, change->payload,
               record_size(change->type, change->count) - sizeof *record);
    return record;
}

void batch_fill(struct pool *pool, struct batch *batch, struct segment *segment, struct list *queue)
{
    struct commit_head *head = &batch->header.head;
    struct draft draft = { &batch->header, segment, commit_room(segment, head->row) };
    /* At least two headers name each successor, or losing one would hide the rest of the log. */
    draft.room = MIN(draft.room, geometry_cells(&segment->geometry) / 2);
    while (!list_is_empty(queue) &&
           take_change(pool, &draft, list_first(queue, struct change, link)))
        list_append(&batch->changes, list_take_first(queue));

    commit_begin(&batch->stripe, segment, head);
    for (unsigned i = 0; i < head->block_count; i++) {
        assert(draft.blocks[i]);
        memcpy(commit_block(&batch->stripe, head, i), draft.blocks[i], BLOCK_BYTES);
    }
    commit_seal(&batch->stripe, head);
}
