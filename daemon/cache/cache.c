/* What the cache keeps: CLOCK, a slab at a time, behind a filter that stops scans.
 *
 * A few fillers each hold the image of one slab in memory. Offers go into its empty slots, and the
 * image is written back in one piece. What the slab held stays in place, so nothing is ever moved.
 *
 *     claim a slab --> read it --> take offers --> write it --> release it
 *                                      ^---- has room ---'
 *
 * While there are roomy slabs, every offer is taken and nothing need be evicted. After that the
 * hand goes round, and offers replace the blocks without heat. Each hit adds heat, and each pass of
 * the hand takes some away. But a block may evict another only if it has a ghost, which means that
 * it was offered or cached a short while ago. A scan offers each block once, and displaces nothing.
 */
#include "cache/cache.h"

#include <stdlib.h>
#include <string.h>

#include "cache/slab.h"
#include "common/alloc.h"
#include "drive/checksum.h"

/* How long an offer may stay in memory alone, where a kill would lose it. */
#define WRITE_DELAY_NS SECOND_NS
#define PAUSE_AFTER_FAILURE_NS SECOND_NS
#define INDEX_WAIT_NS SECOND_NS

enum { READS_AT_ONCE = 32, SLABS_PER_TURN = 256 };

struct filler {
    struct link link;
    struct cache *cache;
    struct slab *slab;
    bool evicts;
    unsigned cursor;      /* The slots of the slab before this one have had their turn. */
    uint64_t write_by_ns; /* NEVER while the drive has all that the image has. */
    struct condition changed;
};

struct cache {
    struct slab_table table;
    struct filler fillers[SLAB_MAX_IMAGES];
    struct list filling, evicting; /* The fillers that take offers now. */
    uint32_t hand, claimed_count;

    bool is_loaded, closing;
    struct condition loaded;
    struct latch fibers;
};

static uint64_t name_of(const struct cache *cache, uint64_t key)
{
    return index_name(key, cache->table.identity);
}

static struct index_entry *entries_of(struct cache *cache, const struct slab *slab)
{
    return &cache->table.index.entries[slab_first_slot(&cache->table, slab)];
}

static uint64_t count_online_slabs(const struct slab_table *table)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < table->area_count; i++)
        if (table->areas[i].place.drive->state == DRIVE_ONLINE)
            count += table->areas[i].slab_count;
    return count;
}

/* Returns the next slab if enough of it is cold. Otherwise cools it, and returns NULL. */
static struct slab *advance_hand(struct cache *cache)
{
    struct slab_table *table = &cache->table;
    cache->hand = (cache->hand + 1) % table->slab_count;
    struct slab *slab = &table->slabs[cache->hand];
    if (slab->state == SLAB_CLAIMED || !slab_is_online(table, slab))
        return NULL;

    struct index_entry *entries = entries_of(cache, slab);
    unsigned cold = 0;
    for (unsigned i = 0; i < table->slab_slots; i++)
        cold += !entries[i].heat;
    if (slab_is_worth_writing(table, cold))
        return slab;

    for (unsigned i = 0; i < table->slab_slots; i++)
        if (entries[i].heat)
            entries[i].heat--;
    return NULL;
}

/* False if the cache is closing, or has lost so many drives that it has no use for this filler. */
static bool WAITS claim_slab(struct filler *filler)
{
    struct cache *cache = filler->cache;
    struct slab_table *table = &cache->table;
    for (unsigned tries = 1; !cache->closing && cache->claimed_count < count_online_slabs(table);
         tries++) {
        struct slab *roomy = list_first(&table->roomy, struct slab, link);
        struct slab *slab = roomy ? roomy : advance_hand(cache);
        if (slab) {
            slab_claim(table, slab);
            if (slab_is_online(table, slab)) {
                cache->claimed_count++;
                *filler = (struct filler){
                    .cache = cache, .slab = slab, .evicts = !roomy, .write_by_ns = NEVER
                };
                return true;
            }
            slab_release(table, slab);
        }
        if (tries % SLABS_PER_TURN == 0)
            fiber_yield();
    }
    return false;
}

static struct list *queue_of(struct filler *filler)
{
    return filler->evicts ? &filler->cache->evicting : &filler->cache->filling;
}

static bool is_spent(const struct filler *filler)
{
    const struct slab_table *table = &filler->cache->table;
    return filler->cursor == table->slab_slots || !slab_is_online(table, filler->slab);
}

/* Takes offers until the slab has no more room or the cache closes, and writes them. */
static int WAITS fill_slab(struct filler *filler)
{
    struct cache *cache = filler->cache;
    while (!is_spent(filler) && !cache->closing) {
        /* Finish a slab before beginning the next, so that neighbours stay together. */
        struct list *queue = queue_of(filler);
        list_insert(queue, filler->cursor ? queue->first : NULL, &filler->link);
        while (!is_spent(filler) && !cache->closing && loop_now_ns() < filler->write_by_ns)
            condition_wait_until(&filler->changed, filler->write_by_ns);
        list_remove(queue, &filler->link);

        if (filler->write_by_ns == NEVER)
            continue;
        filler->write_by_ns = NEVER;
        int err = slab_write(&cache->table, filler->slab, filler->cursor);
        if (err)
            return err;
    }
    return 0;
}

static void WAITS run_filler(void *argument)
{
    struct filler *filler = argument;
    struct cache *cache = filler->cache;
    struct slab_table *table = &cache->table;
    AUTO_FREE char *image = alloc_blocks(table->slab_blocks);
    memset(image, 0, (size_t)table->slab_blocks * BLOCK_BYTES);

    while (claim_slab(filler)) {
        slab_read(table, filler->slab, image);
        int err = fill_slab(filler);
        slab_release(table, filler->slab);
        cache->claimed_count--;
        if (err == -ENOSPC && !cache->closing)
            condition_wait_until(&filler->changed, loop_now_ns() + PAUSE_AFTER_FAILURE_NS);
    }
}

static void WAITS start(void *argument)
{
    struct cache *cache = argument;
    slab_table_load(&cache->table, &cache->closing);
    cache->hand = cache->table.newest;
    for (unsigned i = 0; i < cache->table.image_count; i++) {
        cache->fillers[i].cache = cache;
        latch_spawn(&cache->fibers, run_filler, &cache->fillers[i]);
    }
    cache->is_loaded = true;
    condition_broadcast(&cache->loaded);
}

struct cache *cache_open(const struct cache_area *areas, unsigned area_count, size_t memory_bytes,
                         uint64_t identity)
{
    static_assert(sizeof(struct cache) < BLOCK_BYTES, "the slab table leaves one block for it");
    struct cache *cache = NEW(struct cache);
    slab_table_create(&cache->table, areas, area_count, memory_bytes, identity);
    latch_spawn(&cache->fibers, start, cache);
    return cache;
}

void WAITS cache_await_index(struct cache *cache)
{
    if (!cache->is_loaded)
        condition_wait_until(&cache->loaded, loop_now_ns() + INDEX_WAIT_NS);
}

void WAITS cache_close(struct cache *cache)
{
    cache->closing = true;
    for (unsigned i = 0; i < cache->table.image_count; i++)
        condition_signal(&cache->fillers[i].changed);
    latch_wait(&cache->fibers);
    slab_table_destroy(&cache->table);
    free(cache);
}

/* Moves the cursor to a slot that can take an offer. If there is none, has the slab written. */
static bool seek_slot(struct filler *filler)
{
    struct index_entry *entries = entries_of(filler->cache, filler->slab);
    for (; !is_spent(filler); filler->cursor++) {
        struct index_entry *entry = &entries[filler->cursor];
        if (!entry->name || (filler->evicts && !entry->heat))
            return true;
        if (filler->evicts)
            entry->heat--;
    }
    condition_signal(&filler->changed);
    return false;
}

static struct filler *first_with_slot(struct list *queue)
{
    list_for_each(filler, queue, struct filler, link)
        if (seek_slot(filler))
            return filler;
    return NULL;
}

/* NULL if the block is not to be cached now. */
static struct filler *admit(struct cache *cache, uint64_t name)
{
    struct filler *filler = first_with_slot(&cache->filling);
    if (filler)
        return filler;
    /* A filler that evicts gets to a roomy slab only by finishing the one that it holds. */
    bool has_room = !list_is_empty(&cache->table.roomy);
    if (has_room || index_has_ghost(&cache->table.index, name))
        return first_with_slot(&cache->evicting);
    return NULL;
}

/* Drops any copy of the block, leaving a ghost so that its next version is welcome. */
static void forget(struct cache *cache, uint64_t name)
{
    uint32_t slot = index_find(&cache->table.index, name);
    if (slot == NO_SLOT)
        return;
    slot_empty(&cache->table, slot);
    index_add_ghost(&cache->table.index, name);
}

void cache_forget(struct cache *cache, uint64_t key)
{
    forget(cache, name_of(cache, key));
}

void cache_offer(struct cache *cache, uint64_t key, const void *data)
{
    struct slab_table *table = &cache->table;
    uint64_t name = name_of(cache, key);
    forget(cache, name);
    struct filler *filler = admit(cache, name);
    if (!filler) {
        index_add_ghost(&table->index, name);
        return;
    }

    uint32_t slot = slab_first_slot(table, filler->slab) + filler->cursor++;
    slot_empty(table, slot);
    slot_fill(table, slot, name);
    memcpy(filler->slab->image + slot_offset(table, slot), data, BLOCK_BYTES);
    if (filler->write_by_ns == NEVER || is_spent(filler)) {
        filler->write_by_ns = loop_now_ns() + WRITE_DELAY_NS;
        condition_signal(&filler->changed);
    }
}

/* Judges what was read from `slot`, which may have gone to another block meanwhile. */
static void verify(struct cache *cache, struct cache_block *block, uint32_t slot, bool was_read)
{
    block->hit = was_read && checksum_block(block->data) == block->checksum;

    uint64_t name = name_of(cache, block->key);
    struct index_entry *entry = &cache->table.index.entries[slot];
    if (entry->name != name)
        return;
    if (!block->hit)
        forget(cache, name);
    else if (entry->heat < INDEX_MAX_HEAT)
        entry->heat++;
}

/* Blocks that are neighbours in the caller's array, in its memory and in a slab: one read. */
struct run {
    struct cache_block *blocks;
    uint32_t slot, count;
    struct drive_io io;
};

static bool extends_run(const struct slab_table *table, const struct run *run,
                        const struct cache_block *block, uint32_t slot)
{
    return block == run->blocks + run->count && slot == run->slot + run->count &&
           slot % table->slab_slots != 0 &&
           block->data == (char *)run->blocks->data + (size_t)run->count * BLOCK_BYTES;
}

static void WAITS read_runs(struct cache *cache, struct run *runs, size_t count)
{
    struct slab_table *table = &cache->table;
    struct latch latch = { 0 };
    for (struct run *run = runs; run < runs + count; run++) {
        struct slab *slab = slab_of_slot(table, run->slot);
        run->io.request = (struct device_io){
            .operation = DEVICE_READ,
            .offset = slab_offset(table, slab) + slot_offset(table, run->slot),
            .length = (size_t)run->count * BLOCK_BYTES,
            .data = run->blocks->data,
            .hasty = true,
        };
        drive_submit_latched(slab_drive(table, slab), &run->io, &latch);
    }
    latch_wait(&latch);

    for (struct run *run = runs; run < runs + count; run++)
        for (uint32_t i = 0; i < run->count; i++)
            verify(cache, &run->blocks[i], run->slot + i, !run->io.result);
}

/* Returns the slot to read the block from, or NO_SLOT if it is settled without the drive. */
static uint32_t look_up(struct cache *cache, struct cache_block *block)
{
    struct slab_table *table = &cache->table;
    uint32_t slot = index_find(&table->index, name_of(cache, block->key));
    if (slot == NO_SLOT) {
        block->hit = false;
        return NO_SLOT;
    }

    const char *image = slab_of_slot(table, slot)->image;
    if (!image)
        return slot;
    memcpy(block->data, image + slot_offset(table, slot), BLOCK_BYTES);
    verify(cache, block, slot, true);
    return NO_SLOT;
}

void WAITS cache_read(struct cache *cache, struct cache_block *blocks, size_t count)
{
    struct run runs[READS_AT_ONCE];
    for (size_t next = 0; next < count;) {
        size_t run_count = 0;
        for (; next < count && run_count < READS_AT_ONCE; next++) {
            struct cache_block *block = &blocks[next];
            uint32_t slot = look_up(cache, block);
            if (slot == NO_SLOT)
                continue;
            if (run_count && extends_run(&cache->table, &runs[run_count - 1], block, slot))
                runs[run_count - 1].count++;
            else
                runs[run_count++] = (struct run){ block, slot, 1 };
        }
        read_runs(cache, runs, run_count);
    }
}

void cache_describe(const struct cache *cache, struct cache_report *report)
{
    const struct slab_table *table = &cache->table;
    *report = (struct cache_report){
        .memory_for_all_bytes = table->memory_for_all_bytes,
    };
    for (const struct slab_area *area = table->areas; area < table->areas + table->area_count;
         area++) {
        report->size_bytes += area->place.length;
        if (area->place.drive->state != DRIVE_ONLINE)
            continue;
        report->usable_bytes += area->usable_bytes;
        report->used_bytes += area->used_slots * BLOCK_BYTES;
    }
}
