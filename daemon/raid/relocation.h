/* Moving one column of a segment to another extent. The map names cells by segment and column, so
 * it does not change. A move counts from the next checkpoint; until then the old extent is kept. */
#pragma once

#include "raid/raid.h"

/* The columns that a pinned segment is to have. */
struct relocation {
    struct segment *segment;
    uint32_t moving; /* A bit for each column. */
    struct column columns[POOL_MAX_WIDTH];
};

struct relocation relocation_begin(struct segment *segment);

/* Whether a drive replaces the column's own; and that drive, if it is online. */
bool relocation_has_heir(const struct raid *raid, const struct segment *segment, unsigned column);
struct drive *relocation_find_heir(const struct raid *raid, const struct segment *segment,
                                   unsigned column);

/* Whether the column could go to the drive without crowding that drive's failure domain. */
bool relocation_keeps_spread(const struct raid *raid, const struct relocation *relocation,
                             unsigned column, const struct drive *drive);

/* Of the online drives of the column's span that could take it, the one with most room; or NULL.
 * Unless `among` is NULL, it says by id which to consider. */
struct drive *relocation_find_room(const struct raid *raid, const struct relocation *relocation,
                                   unsigned column, const bool *among);

/* Takes an extent of `drive`, which has one free, for the column. */
void relocation_add(struct raid *raid, struct relocation *relocation, unsigned column,
                    const struct drive *drive);

/* The new extents have been written, and no repair of the segment is under way. */
void relocation_finish(struct raid *raid, const struct relocation *relocation);
void relocation_cancel(struct raid *raid, const struct relocation *relocation);

/* For the start and the end of a checkpoint. */
void relocation_freeze(struct raid *raid);
void relocation_free_vacated(struct raid *raid);
