#include "cli/backup_gaps.h"

#include "common/client.h"

static void replace(struct gaps *gaps, size_t first, size_t after, struct gap gap)
{
    memmove(&gaps->items[first + 1], &gaps->items[after], (gaps->count - after) * sizeof gap);
    gaps->items[first] = gap;
    gaps->count = gaps->count + 1 - (after - first);
}

static void join_nearest(struct gaps *gaps)
{
    const struct gap *items = gaps->items;
    size_t best = 0;
    for (size_t i = 1; i + 1 < gaps->count; i++)
        if (items[i + 1].start - items[i].end < items[best + 1].start - items[best].end)
            best = i;
    replace(gaps, best, best + 2, (struct gap){ items[best].start, items[best + 1].end });
}

void gaps_add(struct gaps *gaps, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    size_t first = 0;
    while (first < gaps->count && gaps->items[first].end < start)
        first++;
    size_t after = first;
    for (; after < gaps->count && gaps->items[after].start <= end; after++) {
        start = MIN(start, gaps->items[after].start);
        end = MAX(end, gaps->items[after].end);
    }
    replace(gaps, first, after, (struct gap){ start, end });
    if (gaps->count > MAX_GAPS)
        join_nearest(gaps);
}

struct stretch gaps_ask(const struct gaps *gaps, uint64_t offset)
{
    for (const struct gap *gap = gaps->items; gap < gaps->items + gaps->count; gap++)
        if (offset < gap->end)
            return offset < gap->start ? (struct stretch){ gap->start, false }
                                       : (struct stretch){ gap->end, true };
    return (struct stretch){ UINT64_MAX, false };
}

uint64_t gaps_bytes(const struct gaps *gaps)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < gaps->count; i++)
        bytes += gaps->items[i].end - gaps->items[i].start;
    return bytes;
}

json_t *gaps_to_json(const struct gaps *gaps)
{
    json_t *array = json_array();
    for (const struct gap *gap = gaps->items; gap < gaps->items + gaps->count; gap++)
        json_array_append_new(array, json_pack("{sI sI}", "offset", (json_int_t)gap->start,
                                               "length", (json_int_t)(gap->end - gap->start)));
    return array;
}

void gaps_from_json(struct gaps *gaps, const json_t *array)
{
    gaps->count = 0;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *gap = json_array_get(array, i);
        uint64_t offset = number_of(gap, "offset");
        gaps_add(gaps, offset, offset + number_of(gap, "length"));
    }
}
