/* The segments of a pool, and the extents that are free for new ones. */
#pragma once

#include "raid/segment.h"
#include "runtime/buffer.h"

/* How a pool cuts up its drives. */
struct layout {
    struct geometry geometry; /* Of a new segment of commits; its rows fill an extent. */
    unsigned spans;
};

/* The geometry of a new segment of pages. */
struct geometry layout_page_geometry(const struct layout *layout);

uint64_t layout_extents_on(const struct layout *layout, uint64_t drive_bytes);

/* How many sets of `width` things, no two from one drive, the drives' stocks make. */
uint64_t layout_capacity(const uint64_t *stocks, unsigned drive_count, unsigned width);

struct extent_stock {
    uint64_t *in_use; /* A bit for each extent. */
    uint64_t total, free;
    uint64_t first_block;
    uint32_t extent_rows;
};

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
    uint64_t page_segment_count;

    struct extent_stock stocks[POOL_MAX_DRIVES];
    uint64_t free_segments;  /* How many more could be placed. */
    struct condition *freed; /* If set, hears when that rises. */

    /* Of the write-back cache. All zeros without one. */
    struct geometry cache_geometry;
    uint64_t cache_segment_count, free_cache_segments;

    struct buffer_pool *repair_buffers;
    struct rebuilders for_hosts, in_background;
    bool torn_writes_expected; /* During recovery: what is mended is no drive's fault. */
    uint64_t *repaired_blocks; /* Where to count them. Set it. */
};

/* All of the set's data drives are there, present or not. */
struct raid *raid_create(struct drive_set *set, const struct layout *layout, size_t repair_bytes);
void raid_destroy(struct raid *raid);

/* The part of a cache drive that holds segments in write-back mode. It ends at the far end. */
uint64_t cache_segment_area_bytes(uint64_t drive_bytes);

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

/* Places a new, open segment, which lowers the count of free ones of its kind by exactly one. */
struct segment *raid_allocate(struct raid *raid, enum segment_kind kind);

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

/* True if one of its columns lies on a drive that is back, but may have missed its writes. */
bool raid_needs_healing(const struct raid *raid, const struct segment *segment);

bool raid_lacks_a_drive(const struct raid *raid, const struct segment *segment);

/* True once a span has more drives absent or out of date than it can do without. */
bool raid_is_broken(const struct raid *raid);
