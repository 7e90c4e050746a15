/* The segments of a pool. */
#pragma once

#include "raid/placement.h"
#include "raid/staging.h"
#include "runtime/buffer.h"
#include "runtime/helper.h"

/* The fibers that rebuild blocks, whose stacks the repair buffers do not bound. */
struct rebuilders {
    unsigned count, limit;
    struct condition ended;
};

struct raid {
    struct drive_set *set;
    struct layout layout;

    struct segment **segments; /* By id. */
    uint32_t id_limit, lowest_unused_id;
    uint64_t births, stale_below;
    uint32_t leaf_segments, trunk_segments; /* How many there are of these kinds. */

    struct placement placement;
    uint64_t free_segments;  /* How many more could be placed. */
    struct condition *freed; /* If set, hears when that rises. */

    /* Of the write-back cache. All zeros without one. */
    struct geometry cache_geometry;
    uint64_t cache_segment_count, free_cache_segments;

    /* These three may be set at first. */
    size_t dead_cells_room_bytes; /* See dead_cells.h. */
    struct staging staging;
    heavy_runner *run_heavy;

    struct buffer_pool *repair_buffers, *stand_in_buffers;
    struct rebuilders for_hosts, in_background;
    struct condition repaired;
    bool torn_writes_expected;   /* During recovery: what is mended is no drive's fault. */
    uint64_t *repaired_blocks;   /* Where to count them. Set it. */
    uint64_t suspicions;         /* Rises when a segment becomes `suspect`. */
    struct condition *suspected; /* If set, hears of that. */
};

/* All of the set's data drives are there, present or not. */
struct raid *raid_create(struct drive_set *set, const struct layout *layout, size_t repair_bytes);
void raid_destroy(struct raid *raid);

/* Allows segments on the drives that write back, each with this many copies. */
void raid_open_cache(struct raid *raid, unsigned copies);
/* No such segment is left. */
void raid_close_cache(struct raid *raid);

/* NULL if no segment has this id. */
static inline struct segment *raid_segment(const struct raid *raid, uint32_t id)
{
    return id < raid->id_limit ? raid->segments[id] : NULL;
}

static inline struct segment *raid_segment_at(const struct raid *raid, uint64_t address)
{
    return raid_segment(raid, cell_at(address).segment_id);
}

/* For an address that comes from the drives: whether it can be read or counted. */
static inline bool raid_has_cell(const struct raid *raid, uint64_t address)
{
    struct cell cell = cell_at(address);
    const struct segment *segment = raid_segment(raid, cell.segment_id);
    return segment && !segment->released && cell.row < segment->geometry.rows &&
           cell.column < cell.fill && cell.fill <= segment->geometry.data_columns;
}

static inline struct drive *raid_drive(const struct raid *raid, const struct segment *segment,
                                       unsigned column)
{
    return raid->set->drives[segment->columns[column].drive_id];
}

/* The unreleased segment with the lowest id from `id` on, or NULL. */
struct segment *raid_next_segment(const struct raid *raid, uint32_t id);

/* The body may release `segment`, and must not wait. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define raid_for_each_segment(segment, raid)                                                       \
    for (struct segment *segment = raid_next_segment(raid, 0), *segment##_next;                    \
         segment && (segment##_next = raid_next_segment(raid, segment->id + 1), true);             \
         segment = segment##_next)
// NOLINTEND(bugprone-macro-parentheses)

/* Places a new, open segment, which lowers the count of free ones of its kind by exactly one: for
 * the trunk, by one in each of its spans. */
struct segment *raid_allocate(struct raid *raid, enum segment_kind kind);

/* Asks for the segments that are open now to be closed soon. Returns the birth of the next. */
uint64_t raid_seal(struct raid *raid);

/* Takes NULL too. */
static inline bool raid_is_to_close(const struct raid *raid, const struct segment *segment)
{
    return segment && segment->birth < raid->stale_below;
}

/* Takes a stored segment back into use, or finds it if it already is.
 * NULL if the descriptor makes no sense, or clashes with another. */
struct segment *raid_adopt(struct raid *raid, const struct segment_descriptor *descriptor);

/* `segment` may be NULL. */
struct segment_descriptor segment_describe(const struct segment *segment);

/* Frees the segment and its extents, as soon as it has no pins. */
void raid_release(struct raid *raid, struct segment *segment);

/* Whoever has looked up an address pins its segment before waiting, until the read is over. */
static inline void raid_pin(struct segment *segment)
{
    segment->pins++;
}

void raid_unpin(struct raid *raid, struct segment *segment);

/* A read has found damage in it, so all of it is to be gone over. */
void raid_suspect(struct raid *raid, struct segment *segment);

bool raid_lacks_a_drive(const struct raid *raid, const struct segment *segment);
/* The same, but not counting drives that the pool has given up. */
bool raid_awaits_a_drive(const struct raid *raid, const struct segment *segment);

/* True once a span has more drives absent or out of date than it can do without. A set that is
 * read-only never is: each block then takes its chance. */
bool raid_is_broken(const struct raid *raid);
