/* Cells that are known to be dead, so that the cleaner need not ask the map about them.
 *
 * This is a cache. It starts empty, and a segment that finds no room in it has no marks. Nor could
 * a wrong mark lose data, since only the map's own count frees a segment. */
#pragma once

#include "raid/raid.h"

/* The map no longer names this address. */
void dead_cells_mark(struct raid *raid, uint64_t address);

bool dead_cells_have(const struct segment *segment, uint64_t address);

/* For raid.c. */
void dead_cells_forget(struct raid *raid, struct segment *segment);
