#include "map/changes.h"

void changes_clear(struct map_changes *changes)
{
    table_clear(&changes->entries);
    table_clear(&changes->holes);
    table_clear(&changes->layer_holes);
    table_clear(&changes->stirred);
}

size_t changes_bytes(const struct map_changes *changes)
{
    return table_bytes(&changes->entries) + table_bytes(&changes->holes) +
           table_bytes(&changes->layer_holes) + table_bytes(&changes->stirred);
}

/* Where a layer's blocks start in `layer_holes`. */
static uint64_t layer_start(unsigned family, unsigned layer)
{
    return (family * KEY_STEP + layer) * FAMILY_BLOCKS;
}

void table_erase_layer(struct table *table, struct map_hole hole)
{
    if (hole.layer == NO_LAYER) {
        table_erase(table, hole.range.start, hole.range.end);
        return;
    }
    for (const struct map_entry *entry = table_from(table, hole.range.start);
         entry && entry->key < hole.range.end;) {
        uint64_t key = entry->key;
        if (key_layer(key) == hole.layer)
            table_erase(table, key, key + 1);
        entry = table_from(table, key + 1);
    }
}

void changes_punch(struct map_changes *changes, struct map_hole hole)
{
    struct key_range range = hole.range;
    table_erase_layer(&changes->entries, hole);
    if (hole.layer == NO_LAYER) {
        ranges_add(&changes->holes, range);
        return;
    }
    uint64_t start = layer_start(key_family(range.start), hole.layer) + key_block(range.start);
    ranges_add(&changes->layer_holes,
               (struct key_range){ start, start + (range.end - range.start) / KEY_STEP });
    ranges_add(&changes->stirred, range);
}

void changes_extend(struct map_changes *changes, const struct map_changes *later)
{
    for (struct key_range hole = { 0 };
         (hole = ranges_from(&later->holes, hole.end)).start != UINT64_MAX;)
        changes_punch(changes, (struct map_hole){ hole, NO_LAYER });

    /* A range there can run on into the next layer. */
    for (struct key_range hole, part = { 0 };
         (hole = ranges_from(&later->layer_holes, part.end)).start != UINT64_MAX;) {
        part.start = MAX(hole.start, part.end);
        part.end = MIN(hole.end, round_down(part.start, FAMILY_BLOCKS) + FAMILY_BLOCKS);
        uint64_t key = map_key(key_family(part.start), part.start % FAMILY_BLOCKS);
        changes_punch(changes, (struct map_hole){ { key, key + (part.end - part.start) * KEY_STEP },
                                                  part.start / FAMILY_BLOCKS % KEY_STEP });
    }

    for (const struct map_entry *entry = table_from(&later->entries, 0); entry;
         entry = table_from(&later->entries, entry->key + 1))
        table_put(&changes->entries, *entry);
}

bool changes_have_layer_hole(const struct map_changes *changes, uint64_t key, uint64_t *until)
{
    uint64_t start = layer_start(key_family(key), key_layer(key)), place = start + key_block(key);
    struct key_range hole = ranges_from(&changes->layer_holes, place);
    bool inside = hole.start <= place;
    uint64_t edge = MIN((inside ? hole.end : hole.start) - start, FAMILY_BLOCKS);
    *until = MIN(*until, map_key(key_family(key), edge));
    return inside;
}

unsigned changes_next_holed_layer(const struct map_changes *changes, unsigned family, unsigned from)
{
    uint64_t start = layer_start(family, from);
    uint64_t place = MAX(ranges_from(&changes->layer_holes, start).start, start);
    return place < layer_start(family, NO_LAYER) ? place / FAMILY_BLOCKS % KEY_STEP : NO_LAYER;
}

bool changes_override(const struct map_changes *changes, uint64_t key)
{
    return table_find(&changes->entries, key) || ranges_have(&changes->holes, key) ||
           changes_have_layer_hole(changes, key, &(uint64_t){ 0 });
}

bool changes_touch(const struct map_changes *changes, struct key_range range)
{
    const struct map_entry *entry = table_from(&changes->entries, range.start);
    return (entry && entry->key < range.end) ||
           ranges_from(&changes->holes, range.start).start < range.end ||
           ranges_from(&changes->stirred, range.start).start < range.end;
}
