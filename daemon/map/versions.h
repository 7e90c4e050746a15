/* All the versions of one block, as a merge gathers them, and what is to become of them. */
#pragma once

#include "map/lineage.h"
#include "map/table.h"

/* Empty when zeroed. */
struct versions {
    struct map_entry *entries; /* By rising key. */
    size_t count, capacity;
};

void versions_free(struct versions *versions);

/* Replaces any with the same key. */
void versions_put(struct versions *versions, struct map_entry entry);

/* For a block some of whose versions may have been on a lost page: no bereft layer may fall back
 * on an older one's. `key` is the block's first. */
void versions_assume_the_worst(struct versions *versions, const struct family *family,
                               uint64_t key);

/* Leaves only what the family needed at the freeze, each in the youngest layer that all its viewers
 * share, and sets their flags. Every viewer sees what it saw before. */
void versions_settle(struct versions *versions, const struct family *family);
