/* What has happened to the map in some stretch of time. */
#pragma once

#include "map/key.h"
#include "map/table.h"

/* Whole blocks of one family read as zeros: in one layer, or with NO_LAYER in all. */
struct map_hole {
    struct key_range range;
    uint64_t layer;
};

/* Empty when zeroed. An entry inside a hole is newer than it. */
struct map_changes {
    struct table entries;
    struct table holes;       /* Those of all layers. */
    struct table layer_holes; /* Those of one layer, in order of layer and then of block. */
    struct table stirred;     /* The ranges of keys that have such a hole in any layer. */
};

void changes_clear(struct map_changes *changes);
size_t changes_bytes(const struct map_changes *changes);

/* Removes the entries that the hole covers from any table. */
void table_erase_layer(struct table *table, struct map_hole hole);

void changes_punch(struct map_changes *changes, struct map_hole hole);

/* Makes the later changes too. */
void changes_extend(struct map_changes *changes, const struct map_changes *later);

/* Whether the key's layer has a hole of its own at its block. Lowers `until`, a key, to where that
 * is no longer so. */
bool changes_have_layer_hole(const struct map_changes *changes, uint64_t key, uint64_t *until);

/* The first layer from `from` on that has holes of its own, or NO_LAYER. */
unsigned changes_next_holed_layer(const struct map_changes *changes, unsigned family,
                                  unsigned from);

/* Whether there is an entry or a hole for this very key. */
bool changes_override(const struct map_changes *changes, uint64_t key);

/* Whether there is any in the range. */
bool changes_touch(const struct map_changes *changes, struct key_range range);
