/* Bringing the leaves that a walk in key order is about to need into the cache, together.
 *
 * Each merge writes its leaves in key order. So the leaves of a stretch of keys lie in one stretch
 * of the drives for each merge that wrote some of them, and cost about that many seeks. */
#pragma once

#include "map/map.h"

typedef bool leaf_filter(void *context, const struct map_entry *leaf, struct key_range range);

/* Takes the leaves from `key` on that `is_wanted`, or all if that is NULL. Returns the key at which
 * to call again. Leaves that it cannot read are left to page_get. */
uint64_t WAITS map_read_ahead(struct map *map, struct gatherer *gatherer, uint64_t key,
                              leaf_filter *is_wanted, void *context);
