#include "pool/batch.h"

#include <string.h>

#include "common/alloc.h"
#include "pool/cipher.h"
#include "pool/internal.h"

/* A commit being put together. */
struct draft {
    struct header *header;
    struct batch_block *blocks;
    unsigned room;
    uint64_t reserved_blocks;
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

static bool take_data(struct draft *draft, struct change *change)
{
    struct header *header = draft->header;
    bool outside_log = !header->sequence;
    for (; change->blocks_taken < change->count; change->blocks_taken++) {
        unsigned index = header->head.block_count;
        if (index == draft->room || (outside_log && !header_can_grow_outside_log(header)))
            return false;
        uint64_t key = change->key + change->blocks_taken * KEY_STEP;
        le64 *checksum = header_add_block(header, key, 0);
        if (!checksum)
            return false;
        draft->blocks[index] = (struct batch_block){ source_block(change, change->blocks_taken),
                                                     key, checksum, change->cacheable };
    }
    return true;
}

/* False if the change, or the rest of it, has to wait for the next commit. */
static bool take_change(struct draft *draft, struct change *change)
{
    if (change->type == RECORD_DATA)
        return take_data(draft, change);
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

void batch_fill(struct batch *batch, struct segment *segment, struct list *queue,
                unsigned most_blocks)
{
    struct commit_head *head = &batch->header.head;
    struct draft draft = { &batch->header, batch->blocks,
                           MIN(commit_room(segment, head->row), most_blocks) };
    /* At least two headers name each successor, or losing one would hide the rest of the log. */
    draft.room = MIN(draft.room, geometry_cells(&segment->geometry) / 2);
    while (!list_is_empty(queue) && take_change(&draft, list_first(queue, struct change, link)))
        list_append(&batch->changes, list_take_first(queue));
    commit_begin(&batch->stripe, segment, head);
}

struct encoding {
    const struct pool *pool;
    struct batch *batch;
};

static void encode(void *argument, bool aside)
{
    const struct encoding *encoding = argument;
    struct batch *batch = encoding->batch;
    for (unsigned i = 0; i < batch->header.head.block_count; i++) {
        const struct batch_block *block = &batch->blocks[i];
        void *cell = commit_block(&batch->stripe, &batch->header.head, i);
        if (encoding->pool->encrypted)
            cipher_encrypt(encoding->pool->ciphers[aside], block->key / KEY_STEP, block->data,
                           cell);
        else
            memcpy(cell, block->data, BLOCK_BYTES);
        *block->checksum = checksum_block(cell);
    }
    commit_seal(&batch->stripe, &batch->header.head);
    stripe_encode(&batch->stripe);
}

/* The cache may hear of them early: a copy counts only once the map has its checksum. */
static void tell_cache(struct pool *pool, const struct batch *batch)
{
    for (unsigned i = 0; i < batch->header.head.block_count; i++) {
        uint64_t key = records_resolve(pool, batch->blocks[i].key);
        if (batch->blocks[i].cacheable)
            cache_offer(pool->cache, key, commit_block(&batch->stripe, &batch->header.head, i));
        else
            cache_forget(pool->cache, key);
    }
}

void WAITS batch_submit(struct pool *pool, struct batch *batch)
{
    pool->raid->run_heavy(encode, &(struct encoding){ pool, batch },
                          (size_t)batch->header.head.block_count * BLOCK_BYTES);
    /* What goes to the write-back cache is offered to the read cache when it is destaged. */
    if (pool->cache && batch->stripe.segment->kind != SEGMENT_CACHE)
        tell_cache(pool, batch);
    stripe_write(pool->raid, &batch->stripe);
}
