#include "map/page.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "raid/read.h"

struct page_cache {
    struct raid *raid;
    struct map_page *memory;
    struct cached_page *slots, **buckets;
    size_t slot_count, slots_touched;

    struct list idle;   /* Pages that nobody holds, the next to go first. */
    struct list vacant; /* Used before untouched slots, so that a small map takes little memory. */
    struct condition slot_released;
    struct latch prefetches;
};

struct page_cache *page_cache_create(struct raid *raid, size_t bytes)
{
    struct page_cache *cache = NEW(struct page_cache);
    cache->raid = raid;
    cache->slot_count = bytes / (BLOCK_BYTES + sizeof *cache->slots + sizeof *cache->buckets);
    assert(cache->slot_count > 2 * MAX_TREE_HEIGHT);
    cache->memory = alloc_blocks(cache->slot_count);
    cache->slots = NEW_ARRAY(struct cached_page, cache->slot_count);
    cache->buckets = NEW_ARRAY(struct cached_page *, cache->slot_count);
    return cache;
}

void WAITS page_cache_destroy(struct page_cache *cache)
{
    latch_wait(&cache->prefetches);
    free(cache->memory);
    free(cache->slots);
    free(cache->buckets);
    free(cache);
}

size_t page_cache_bytes(const struct page_cache *cache)
{
    return cache->slots_touched * BLOCK_BYTES;
}

/* The link that points to the page's slot, or the end of its chain. */
static struct cached_page **find(const struct page_cache *cache, struct page_reference reference)
{
    struct cached_page **link = &cache->buckets[reference.checksum % cache->slot_count];
    while (*link && memcmp(&(*link)->reference, &reference, sizeof reference) != 0)
        link = &(*link)->next_in_bucket;
    return link;
}

static void forget(struct cached_page *slot)
{
    *find(slot->cache, slot->reference) = slot->next_in_bucket;
}

/* A held slot for a page that is not in the cache, or NULL if all are held. */
static struct cached_page *claim(struct page_cache *cache, struct page_reference reference)
{
    struct cached_page *slot = list_pop(&cache->vacant, struct cached_page, link);
    if (!slot && cache->slots_touched < cache->slot_count)
        slot = &cache->slots[cache->slots_touched++];
    if (!slot && (slot = list_pop(&cache->idle, struct cached_page, link)))
        forget(slot);
    if (!slot)
        return NULL;
    *slot = (struct cached_page){
        .page = &cache->memory[slot - cache->slots],
        .cache = cache,
        .reference = reference,
        .holders = 1,
    };
    return *find(cache, reference) = slot;
}

bool page_is_in_order(const struct map_page *page)
{
    if (memcmp(page->magic, "LUNDPAGE", sizeof page->magic) != 0 || page->count > PAGE_ENTRIES ||
        (page->level && !page->count))
        return false;
    for (unsigned i = 0; i < page->count; i++)
        if (key_family(page->entries[i].key) == MAP_FAMILIES - 1 ||
            (i && page->entries[i].key <= page->entries[i - 1].key))
            return false;
    return true;
}

static void WAITS load(struct cached_page *slot)
{
    struct block_read read = { slot->reference.address, slot->reference.checksum, slot->page };
    slot->error = raid_read(slot->cache->raid, &read, 1);
    if (!slot->error && !page_is_in_order(slot->page))
        slot->error = -EBADMSG;
    slot->loading = false;
    if (slot->error)
        forget(slot);
    condition_broadcast(&slot->loaded);
}

int WAITS page_get(struct page_cache *cache, struct page_reference reference, unsigned level,
                   struct cached_page **held)
{
    *held = NULL;
    if (!raid_has_cell(cache->raid, reference.address))
        return -EBADMSG;
    struct cached_page *slot = *find(cache, reference);
    bool ours = false;
    if (!slot) {
        struct segment *segment = raid_segment_at(cache->raid, reference.address);
        raid_pin(segment);
        while (!(slot = *find(cache, reference)) && !(ours = (slot = claim(cache, reference))))
            condition_wait(&cache->slot_released);
        if (ours) {
            slot->loading = true;
            load(slot);
        }
        raid_unpin(cache->raid, segment);
    }
    if (!ours && !slot->holders++)
        list_remove(&cache->idle, &slot->link);
    while (slot->loading)
        condition_wait(&slot->loaded);

    int err = slot->error ?: slot->page->level == level ? 0 : -EBADMSG;
    if (err)
        page_put(&slot);
    *held = slot;
    return err;
}

void page_put(struct cached_page **held)
{
    struct cached_page *slot = *held;
    *held = NULL;
    if (!slot || --slot->holders)
        return;
    struct page_cache *cache = slot->cache;
    if (slot->error)
        list_append(&cache->vacant, &slot->link);
    else if (slot->retired)
        list_prepend(&cache->idle, &slot->link);
    else
        list_append(&cache->idle, &slot->link);
    condition_broadcast(&cache->slot_released);
}

static void WAITS prefetch(void *argument)
{
    struct cached_page *slot = argument;
    struct raid *raid = slot->cache->raid;
    load(slot);
    raid_unpin(raid, raid_segment_at(raid, slot->reference.address));
    page_put(&slot);
}

void page_prefetch(struct page_cache *cache, struct page_reference reference)
{
    if (!raid_has_cell(cache->raid, reference.address))
        return;
    struct cached_page *slot = *find(cache, reference) ? NULL : claim(cache, reference);
    if (!slot)
        return;
    slot->loading = true;
    raid_pin(raid_segment_at(cache->raid, reference.address));
    latch_spawn(&cache->prefetches, prefetch, slot);
}

bool page_cache_has(const struct page_cache *cache, struct page_reference reference)
{
    return *find(cache, reference);
}

void page_cache_add(struct page_cache *cache, struct page_reference reference,
                    const struct map_page *page)
{
    struct cached_page *slot = *find(cache, reference) ? NULL : claim(cache, reference);
    if (slot)
        *slot->page = *page;
    page_put(&slot);
}

void page_cache_drop_retired(struct page_cache *cache)
{
    list_for_each(slot, &cache->idle, struct cached_page, link) {
        if (!slot->retired)
            continue;
        forget(slot);
        list_remove(&cache->idle, &slot->link);
        list_append(&cache->vacant, &slot->link);
    }
}
