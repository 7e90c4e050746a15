/* A sorted array of sorted chunks, none of them empty. */
#include "map/table.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum { CHUNK_ENTRIES = 128 };

struct table_chunk {
    size_t count;
    struct map_entry entries[CHUNK_ENTRIES];
};

void table_clear(struct table *table)
{
    for (size_t i = 0; i < table->chunk_count; i++)
        free(table->chunks[i]);
    free(table->chunks);
    free(table->first_keys);
    *table = (struct table){ 0 };
}

size_t table_bytes(const struct table *table)
{
    return table->chunk_count * sizeof(struct table_chunk);
}

int entries_compare(const void *first, const void *second)
{
    const struct map_entry *a = first, *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

size_t entries_search(const struct map_entry *entries, size_t count, uint64_t key)
{
    size_t low = 0;
    while (count) {
        size_t half = count / 2;
        /* Either may be next, and in a large map neither is in the CPU's cache. */
        __builtin_prefetch(&entries[low + half / 2]);
        __builtin_prefetch(&entries[low + count - half + half / 2]);
        low += entries[low + half].key < key ? count - half : 0;
        count = half;
    }
    return low;
}

/* The chunk where `key` belongs: the last that starts at or before it, or else the first. */
static size_t chunk_for(const struct table *table, uint64_t key)
{
    size_t low = 0;
    for (size_t count = table->chunk_count; count > 1; count -= count / 2)
        low += table->first_keys[low + count / 2] <= key ? count / 2 : 0;
    return low;
}

/* Moves the chunks from `from` on, so that they start at `to`. */
static void shift_chunks(struct table *table, size_t from, size_t to)
{
    size_t count = table->chunk_count - from;
    table->chunk_count = to + count;
    if (table->chunk_count > table->chunk_capacity) {
        table->chunk_capacity = 2 * table->chunk_count;
        table->chunks = alloc_resize(table->chunks, table->chunk_capacity, sizeof *table->chunks);
        table->first_keys =
            alloc_resize(table->first_keys, table->chunk_capacity, sizeof(uint64_t));
    }
    memmove(&table->chunks[to], &table->chunks[from], count * sizeof *table->chunks);
    memmove(&table->first_keys[to], &table->first_keys[from], count * sizeof(uint64_t));
}

static void insert_chunk(struct table *table, size_t index, const struct map_entry *entries,
                         size_t count)
{
    struct table_chunk *chunk = alloc_resize(NULL, 1, sizeof *chunk);
    chunk->count = count;
    memcpy(chunk->entries, entries, count * sizeof *entries);
    shift_chunks(table, index, index + 1);
    table->chunks[index] = chunk;
    table->first_keys[index] = entries->key;
}

uint64_t table_put(struct table *table, struct map_entry entry)
{
    if (!table->chunk_count) {
        insert_chunk(table, 0, &entry, 1);
        table->entry_count = 1;
        return 0;
    }
    size_t index = chunk_for(table, entry.key);
    struct table_chunk *chunk = table->chunks[index];
    size_t position = entries_search(chunk->entries, chunk->count, entry.key);
    if (position < chunk->count && chunk->entries[position].key == entry.key) {
        uint64_t replaced = chunk->entries[position].address;
        chunk->entries[position] = entry;
        return replaced;
    }

    if (chunk->count == CHUNK_ENTRIES) {
        /* A sequential stream leaves full chunks behind it. */
        size_t kept = position == CHUNK_ENTRIES ? CHUNK_ENTRIES - 1 : CHUNK_ENTRIES / 2;
        insert_chunk(table, index + 1, &chunk->entries[kept], CHUNK_ENTRIES - kept);
        chunk->count = kept;
        if (position > kept) {
            chunk = table->chunks[++index];
            position -= kept;
        }
    }
    memmove(&chunk->entries[position + 1], &chunk->entries[position],
            (chunk->count++ - position) * sizeof entry);
    chunk->entries[position] = entry;
    table->first_keys[index] = chunk->entries[0].key;
    table->entry_count++;
    return 0;
}

void table_erase(struct table *table, uint64_t start, uint64_t end)
{
    size_t kept = chunk_for(table, start), index = kept;
    for (; index < table->chunk_count && table->first_keys[index] < end; index++) {
        struct table_chunk *chunk = table->chunks[index];
        size_t from = entries_search(chunk->entries, chunk->count, start);
        size_t to = entries_search(chunk->entries, chunk->count, end);
        memmove(&chunk->entries[from], &chunk->entries[to],
                (chunk->count - to) * sizeof *chunk->entries);
        chunk->count -= to - from;
        table->entry_count -= to - from;
        if (chunk->count) {
            table->first_keys[kept] = chunk->entries[0].key;
            table->chunks[kept++] = chunk;
        } else {
            free(chunk);
        }
    }
    if (kept < index)
        shift_chunks(table, index, kept);
}

const struct map_entry *table_from(const struct table *table, uint64_t key)
{
    if (!table->chunk_count)
        return NULL;
    size_t index = chunk_for(table, key);
    const struct table_chunk *chunk = table->chunks[index];
    size_t position = entries_search(chunk->entries, chunk->count, key);
    if (position < chunk->count)
        return &chunk->entries[position];
    return index + 1 < table->chunk_count ? table->chunks[index + 1]->entries : NULL;
}

const struct map_entry *table_up_to(const struct table *table, uint64_t key)
{
    if (!table->chunk_count || table->first_keys[0] > key)
        return NULL;
    const struct table_chunk *chunk = table->chunks[chunk_for(table, key)];
    size_t position = entries_search(chunk->entries, chunk->count, key);
    bool exact = position < chunk->count && chunk->entries[position].key == key;
    return &chunk->entries[position - !exact];
}

/* A range is an entry with its start as the key, and its end as the address. */
static void put_range(struct table *ranges, uint64_t start, uint64_t end)
{
    if (start < end)
        table_put(ranges, (struct map_entry){ start, end });
}

/* Takes out the ranges that overlap or touch `range`, and returns it widened by them. */
static struct key_range absorb(struct table *ranges, struct key_range range)
{
    const struct map_entry *first = table_up_to(ranges, range.start);
    const struct map_entry *last = table_up_to(ranges, range.end);
    if (first && first->address >= range.start)
        range.start = first->key;
    if (last)
        range.end = MAX(range.end, last->address);
    table_erase(ranges, range.start, range.end);
    return range;
}

void ranges_add(struct table *ranges, struct key_range range)
{
    struct key_range whole = absorb(ranges, range);
    put_range(ranges, whole.start, whole.end);
}

void ranges_remove(struct table *ranges, struct key_range range)
{
    assert(range.start < range.end);
    struct key_range whole = absorb(ranges, range);
    put_range(ranges, whole.start, range.start);
    put_range(ranges, range.end, whole.end);
}

struct key_range ranges_from(const struct table *ranges, uint64_t key)
{
    const struct map_entry *range = table_up_to(ranges, key);
    if (!range || range->address <= key)
        range = table_from(ranges, key);
    return range ? (struct key_range){ range->key, range->address }
                 : (struct key_range){ UINT64_MAX, UINT64_MAX };
}
