#include "cache/index.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

size_t index_bytes(uint64_t slot_count)
{
    /* Besides its entry, a slot has 2 bytes of the buckets and 1.5 of the ghosts. */
    return slot_count * sizeof(struct index_entry) + divide_up(slot_count * 7, 2);
}

void index_create(struct cache_index *index, uint32_t slot_count)
{
    index->bucket_count = MAX(slot_count / 2, 1);
    index->ghost_set_count = MAX((uint64_t)slot_count * 3 / 16, 1);
    index->entries = NEW_ARRAY(struct index_entry, slot_count);
    index->buckets = NEW_ARRAY(uint32_t, index->bucket_count);
    index->ghosts = NEW_ARRAY(struct ghost_set, index->ghost_set_count);
    memset(index->buckets, 0xff, index->bucket_count * sizeof *index->buckets);
}

void index_destroy(struct cache_index *index)
{
    free(index->entries);
    free(index->buckets);
    free(index->ghosts);
}

uint64_t index_name(uint64_t key, uint64_t salt)
{
    /* The finaliser of SplitMix64. */
    uint64_t word = key ^ salt;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return MAX((word ^ word >> 31) >> (64 - INDEX_NAME_BITS), 1);
}

/* A number below `count`, from the name's low 32 bits. */
static uint32_t spread(uint64_t name, uint32_t count)
{
    return (name & UINT32_MAX) * count >> 32;
}

static uint32_t *bucket_of(const struct cache_index *index, uint64_t name)
{
    return &index->buckets[spread(name, index->bucket_count)];
}

uint32_t index_find(const struct cache_index *index, uint64_t name)
{
    uint32_t slot = *bucket_of(index, name);
    while (slot != NO_SLOT && index->entries[slot].name != name)
        slot = index->entries[slot].next;
    return slot;
}

void index_insert(struct cache_index *index, uint32_t slot, uint64_t name)
{
    assert(!index->entries[slot].name);
    uint32_t *bucket = bucket_of(index, name);
    index->entries[slot] = (struct index_entry){ .name = name, .next = *bucket };
    *bucket = slot;
}

void index_remove(struct cache_index *index, uint32_t slot)
{
    struct index_entry *entries = index->entries;
    assert(entries[slot].name);
    uint32_t *bucket = bucket_of(index, entries[slot].name);
    if (*bucket == slot) {
        *bucket = entries[slot].next;
    } else {
        uint32_t previous = *bucket;
        while (entries[previous].next != slot)
            previous = entries[previous].next;
        entries[previous].next = entries[slot].next;
    }
    entries[slot] = (struct index_entry){ 0 };
}

static uint16_t mark_of(uint64_t name)
{
    return MAX((uint16_t)(name >> 32), 1);
}

bool index_has_ghost(const struct cache_index *index, uint64_t name)
{
    const struct ghost_set *set = &index->ghosts[spread(name, index->ghost_set_count)];
    for (size_t i = 0; i < ARRAY_COUNT(set->marks); i++)
        if (set->marks[i] == mark_of(name))
            return true;
    return false;
}

void index_add_ghost(struct cache_index *index, uint64_t name)
{
    if (index_has_ghost(index, name))
        return;
    /* The victim is random. If it were the oldest, five names that came round in turn would keep
     * each other out for ever. */
    struct ghost_set *set = &index->ghosts[spread(name, index->ghost_set_count)];
    uint64_t victim = index_name(index->ghosts_added++, name) % ARRAY_COUNT(set->marks);
    set->marks[victim] = mark_of(name);
}
