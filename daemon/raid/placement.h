/* The extents of a pool's drives, and which of them a new segment gets.
 *
 * Only *seated* drives get new columns: not those that leave, are shunned or are vacant. A drive
 * that replaces another keeps an extent for each column that the other still has.
 *
 * Where a span's drives allow it, a segment gets no more columns in one failure domain than it has
 * parities. Extents that this leaves over do not count as room: see spread.h. */
#pragma once

#include "raid/layout.h"

struct raid;

struct extent_stock {
    uint64_t *in_use;     /* A bit for each extent. */
    uint64_t total, free; /* A retired extent is never free. */
    uint64_t held;        /* By segments, or vacated but still named by a durable root. */
    uint64_t columns;     /* Of segments, and not on their way to another extent. */
    uint64_t leaving_columns, vacated; /* These come free with a checkpoint or two. */
    uint64_t first_block;
    uint32_t extent_rows;
};

/* Where the drives sit, by id. The drives' own fields may be ahead of this by one root. */
struct seating {
    uint16_t spans[POOL_MAX_DRIVES]; /* NO_SPAN unless it is seated. */
    /* The seated drive of its slot, which may be itself; or NO_SEAT. */
    uint8_t seats[POOL_MAX_DRIVES];
    uint64_t extents[POOL_MAX_DRIVES];
    uint8_t domains[POOL_MAX_DRIVES];
    /* It is seated, and its span has more drives in its domain than a segment may take. */
    bool is_rationed[POOL_MAX_DRIVES];
    uint8_t unseated[POOL_MAX_DRIVES]; /* The ids of those that have an heir. */
    unsigned unseated_count;
};

enum { NO_SEAT = 0xff };

struct placement {
    struct extent_stock stocks[POOL_MAX_DRIVES];
    struct seating seating;
    uint64_t span_capacities[POOL_MAX_DATA_DRIVES];
    struct list vacated;
};

static inline bool drive_is_seated(const struct drive *drive)
{
    return drive->role == DRIVE_DATA && !drive->leaving && !drive->shunned && !drive->vacant;
}

/* Takes the data drives as they now are, new and grown ones too. New segments follow `layout`. */
void placement_set_layout(struct raid *raid, const struct layout *layout);
void placement_stock_cache(struct raid *raid, const struct drive *drive, uint64_t offset,
                           uint64_t extents);
/* None of its extents is held. */
void placement_drop_stock(struct raid *raid, unsigned id);
void placement_free(struct placement *placement);

/* What `free_segments` would be with these drives, which may be a sketch of the raid's own. */
uint64_t placement_count_free(const struct raid *raid, const struct drive_set *set,
                              const struct layout *layout);

/* Of a segment's columns, the share that lies in slots which such a set still fills. */
double placement_kept_share(const struct drive_set *set, const struct segment *segment);

/* The extents that a seated drive has for new segments. */
uint64_t placement_room_on(const struct raid *raid, unsigned id);

/* Whether the column has to go, for its domain to have no more of the segment than a new one. */
bool placement_is_crowded(const struct raid *raid, const struct segment *segment, unsigned column);

/* Fills in columns for a new segment, without taking them, and returns how many. */
unsigned placement_choose(const struct raid *raid, enum segment_kind kind, struct column *columns);
struct column placement_choose_extent(const struct raid *raid, const struct drive *drive);

bool placement_is_free(const struct raid *raid, struct column column, uint32_t rows);
void placement_mark(struct raid *raid, const struct segment *segment, bool in_use);
/* One extent, which is no segment's column. */
void placement_mark_extent(struct raid *raid, struct column column, bool in_use);
/* After a change to the drive's stock. */
void placement_recount(struct raid *raid, unsigned id);

/* The extent at `offset` of a data drive, or false if there is none. */
bool placement_extent_at(const struct raid *raid, const struct drive *drive, uint64_t offset,
                         uint32_t *extent);
bool placement_is_retired(const struct raid *raid, struct column column);
/* Adds it to the drive's list, which has room. */
void placement_retire(struct raid *raid, struct drive *drive, uint32_t extent);

/* The segment will soon be released. A checkpoint forgets all such notes, and makes them anew. */
void placement_note_leaving(struct raid *raid, const struct segment *segment);
void placement_forget_leaving(struct raid *raid);

/* How things will stand once what is leaving or vacated is free. */
struct prospect {
    uint64_t free_segments;
    /* The part of a new segment that one more free extent on each drive would make. It is 0 on a
     * drive that has more than its span can use. */
    double worth[POOL_MAX_DRIVES];
    bool has_surplus[POOL_MAX_DRIVES]; /* That would still be so with one extent less. */
};

void placement_foresee(const struct raid *raid, struct prospect *prospect);
