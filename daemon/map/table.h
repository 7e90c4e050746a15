/* Entries in memory, in the order of their keys. */
#pragma once

#include "drive/stored.h"

/* Also an entry of a page, as stored. */
struct map_entry {
    le64 key, address, checksum;
};

/* Empty when zeroed. Any change may move its entries. */
struct table {
    struct table_chunk **chunks;
    uint64_t *first_keys; /* Of each chunk: apart, so that a search touches little memory. */
    size_t chunk_count, chunk_capacity;
    size_t entry_count;
};

void table_clear(struct table *table);
size_t table_bytes(const struct table *table);

/* Replaces any entry with the same key, and returns its address, or else 0. */
uint64_t table_put(struct table *table, struct map_entry entry);

/* Removes the entries with keys in [start, end). */
void table_erase(struct table *table, uint64_t start, uint64_t end);

/* The first entry at or after `key`, and the last at or before it. NULL if there is none. */
const struct map_entry *table_from(const struct table *table, uint64_t key);
const struct map_entry *table_up_to(const struct table *table, uint64_t key);

static inline const struct map_entry *table_find(const struct table *table, uint64_t key)
{
    const struct map_entry *entry = table_from(table, key);
    return entry && entry->key == key ? entry : NULL;
}

/* For qsort. */
int entries_compare(const void *first, const void *second);

/* The position of the first of these sorted entries at or after `key`, or `count`. */
size_t entries_search(const struct map_entry *entries, size_t count, uint64_t key);

/* A table can also hold ranges of keys, which neither overlap nor touch. */
struct key_range {
    uint64_t start, end;
};

void ranges_add(struct table *ranges, struct key_range range);
void ranges_remove(struct table *ranges, struct key_range range);

/* The first range that ends after `key`. If there is none, it starts and ends at UINT64_MAX. */
struct key_range ranges_from(const struct table *ranges, uint64_t key);

static inline bool ranges_have(const struct table *ranges, uint64_t key)
{
    return ranges->entry_count && ranges_from(ranges, key).start <= key;
}
