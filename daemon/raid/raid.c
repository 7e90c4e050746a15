#include "raid/raid.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"
#include "raid/dead_cells.h"
#include "raid/parity.h"
#include "raid/stand_in.h"

enum { MIN_CACHE_EXTENTS = 48, MAX_CACHE_EXTENTS = 256 };
enum { MAX_REBUILDERS = 128 };

struct raid *raid_create(struct drive_set *set, const struct layout *layout, size_t repair_bytes)
{
    struct raid *raid = NEW(struct raid);
    raid->set = set;
    raid->lowest_unused_id = 1;
    raid->run_heavy = run_unaided;
    raid->repair_buffers = buffer_pool_create(repair_bytes);
    raid->stand_in_buffers = buffer_pool_create(STAND_IN_BYTES);
    raid->for_hosts.limit = MAX_REBUILDERS;
    /* QoS may hold their reads back for long, so they leave half of the buffers to the hosts. */
    size_t row_bytes = buffer_footprint(geometry_width(&layout->geometry) * BLOCK_BYTES);
    raid->in_background.limit = MIN(divide_up(repair_bytes / 2, row_bytes), MAX_REBUILDERS);
    placement_set_layout(raid, layout);
    return raid;
}

static void free_segment(struct raid *raid, struct segment *segment)
{
    dead_cells_forget(raid, segment);
    free(segment);
}

void raid_destroy(struct raid *raid)
{
    for (uint32_t id = 0; id < raid->id_limit; id++)
        if (raid->segments[id])
            free_segment(raid, raid->segments[id]);
    placement_free(&raid->placement);
    staging_free(&raid->staging);
    buffer_pool_destroy(raid->repair_buffers);
    buffer_pool_destroy(raid->stand_in_buffers);
    free(raid->segments);
    free(raid);
}

void raid_open_cache(struct raid *raid, unsigned copies)
{
    uint64_t least_blocks = UINT64_MAX;
    drive_set_for_each(drive, raid->set)
        if (drive->writes_back)
            least_blocks =
                MIN(least_blocks, cache_segment_area_bytes(drive->size_bytes) / BLOCK_BYTES);
    uint32_t rows = 4;
    while (least_blocks / rows >= 2 * MIN_CACHE_EXTENTS)
        rows *= 2;

    raid->cache_geometry = (struct geometry){ 1, copies - 1, rows, 1 };
    drive_set_for_each(drive, raid->set) {
        if (!drive->writes_back)
            continue;
        uint64_t bytes = cache_segment_area_bytes(drive->size_bytes);
        placement_stock_cache(raid, drive, label_far_offset(drive->size_bytes) - bytes,
                              MIN(bytes / BLOCK_BYTES / rows, MAX_CACHE_EXTENTS));
    }
}

void raid_close_cache(struct raid *raid)
{
    assert(!raid->cache_segment_count);
    drive_set_for_each(drive, raid->set)
        if (drive->writes_back)
            placement_drop_stock(raid, drive->id);
    raid->cache_geometry = (struct geometry){ 0 };
    raid->free_cache_segments = 0;
}

struct segment *raid_next_segment(const struct raid *raid, uint32_t id)
{
    /* Callers go through them all, and they lie all over the heap. */
    const struct segment *later = raid_segment(raid, id + 8);
    if (later) {
        __builtin_prefetch(later);
        __builtin_prefetch(&later->use.in_hand);
    }
    for (; id < raid->id_limit; id++)
        if (raid->segments[id] && !raid->segments[id]->released)
            return raid->segments[id];
    return NULL;
}

static void count_segment(struct raid *raid, const struct segment *segment, bool in_use)
{
    int change = in_use ? 1 : -1;
    placement_mark(raid, segment, in_use);
    if (segment->kind == SEGMENT_CACHE)
        raid->cache_segment_count += change;
    else if (segment->kind == SEGMENT_TRUNK)
        raid->trunk_segments += change;
    else if (segment->kind == SEGMENT_PAGES)
        raid->leaf_segments += change;
}

static struct segment *new_segment(uint32_t id, enum segment_kind kind, struct geometry geometry)
{
    struct segment *segment =
        alloc_array(1, sizeof *segment + geometry_width(&geometry) * sizeof(struct column));
    segment->id = id;
    segment->kind = kind;
    segment->geometry = geometry;
    return segment;
}

static void enroll(struct raid *raid, struct segment *segment)
{
    if (segment->id >= raid->id_limit) {
        uint32_t limit = 2 * segment->id;
        raid->segments = alloc_resize(raid->segments, limit, sizeof *raid->segments);
        while (raid->id_limit < limit)
            raid->segments[raid->id_limit++] = NULL;
    }
    raid->segments[segment->id] = segment;
    count_segment(raid, segment, true);
}

struct segment *raid_allocate(struct raid *raid, enum segment_kind kind)
{
    struct column columns[POOL_MAX_WIDTH];
    unsigned count = placement_choose(raid, kind, columns);
    const struct layout *layout = &raid->layout;
    struct geometry geometry =
        kind == SEGMENT_TRUNK
            ? layout_trunk_geometry(layout, count / geometry_width(&layout->geometry))
        : kind == SEGMENT_PAGES ? layout_page_geometry(layout)
        : kind == SEGMENT_CACHE ? raid->cache_geometry
                                : layout->geometry;
    if (geometry_width(&geometry) > count) {
        columns[1] = columns[0];
        columns[1].first_block += geometry.rows;
    }

    while (raid_segment(raid, raid->lowest_unused_id))
        raid->lowest_unused_id++;
    struct segment *segment = new_segment(raid->lowest_unused_id, kind, geometry);
    segment->nonce = loop_random();
    segment->stamp = raid->set->clock;
    segment->birth = ++raid->births;
    memcpy(segment->columns, columns, geometry_width(&geometry) * sizeof *columns);
    enroll(raid, segment);
    return segment;
}

uint64_t raid_seal(struct raid *raid)
{
    return raid->stale_below = raid->births + 1;
}

/* It is on the right kind of drive, and overlaps no earlier column. */
static bool column_suits(const struct raid *raid, const struct segment *segment, unsigned column)
{
    const struct column *columns = segment->columns;
    for (unsigned i = 0; i < column; i++)
        if (columns[i].drive_id == columns[column].drive_id &&
            llabs((long long)columns[i].first_block - (long long)columns[column].first_block) <
                segment->geometry.rows)
            return false;
    return (raid_drive(raid, segment, column)->role == DRIVE_CACHE) ==
           (segment->kind == SEGMENT_CACHE);
}

struct segment *raid_adopt(struct raid *raid, const struct segment_descriptor *descriptor)
{
    struct segment *segment = raid_segment(raid, descriptor->id);
    if (segment)
        return segment->nonce == descriptor->nonce ? segment : NULL;

    struct geometry geometry = { descriptor->data_columns, descriptor->parity_columns,
                                 descriptor->rows, descriptor->strip_rows };
    if (!descriptor->id || descriptor->id > MAX_SEGMENT_ID ||
        !parity_suits(geometry.data_columns, geometry.parity_columns) ||
        geometry_width(&geometry) > POOL_MAX_WIDTH || !geometry.strip_rows ||
        descriptor->kind < SEGMENT_COMMITS || descriptor->kind > SEGMENT_TRUNK)
        return NULL;

    segment = new_segment(descriptor->id, descriptor->kind, geometry);
    segment->nonce = descriptor->nonce;
    segment->use.stage = SEGMENT_CLOSED;
    for (unsigned i = 0; i < geometry_width(&geometry); i++) {
        uint64_t stored = descriptor->columns[i];
        segment->columns[i] = (struct column){ stored, stored >> 48 };
        if (!placement_is_free(raid, segment->columns[i], geometry.rows) ||
            !column_suits(raid, segment, i)) {
            free(segment);
            return NULL;
        }
    }
    enroll(raid, segment);
    return segment;
}

struct segment_descriptor segment_describe(const struct segment *segment)
{
    if (!segment)
        return (struct segment_descriptor){ 0 };
    struct segment_descriptor descriptor = {
        .nonce = segment->nonce,
        .id = segment->id,
        .rows = segment->geometry.rows,
        .strip_rows = segment->geometry.strip_rows,
        .kind = segment->kind,
        .data_columns = segment->geometry.data_columns,
        .parity_columns = segment->geometry.parity_columns,
    };
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++)
        descriptor.columns[i] =
            (uint64_t)segment->columns[i].drive_id << 48 | segment->columns[i].first_block;
    return descriptor;
}

void raid_release(struct raid *raid, struct segment *segment)
{
    segment->released = true;
    if (segment->pins)
        return;
    count_segment(raid, segment, false);
    raid->segments[segment->id] = NULL;
    raid->lowest_unused_id = MIN(raid->lowest_unused_id, segment->id);
    free_segment(raid, segment);
    if (raid->freed)
        condition_broadcast(raid->freed);
}

void raid_unpin(struct raid *raid, struct segment *segment)
{
    assert(segment->pins);
    if (!--segment->pins && segment->released)
        raid_release(raid, segment);
}

void raid_suspect(struct raid *raid, struct segment *segment)
{
    if (!segment->use.suspect && raid->suspected)
        condition_broadcast(raid->suspected);
    raid->suspicions += !segment->use.suspect;
    segment->use.suspect = true;
}

bool raid_lacks_a_drive(const struct raid *raid, const struct segment *segment)
{
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
        if (raid_drive(raid, segment, column)->state != DRIVE_ONLINE)
            return true;
    return false;
}

bool raid_awaits_a_drive(const struct raid *raid, const struct segment *segment)
{
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        const struct drive *drive = raid_drive(raid, segment, column);
        if (drive->state != DRIVE_ONLINE && !drive->leaving && !(drive->shunned && drive->barred))
            return true;
    }
    return false;
}

bool raid_is_broken(const struct raid *raid)
{
    return !raid->set->read_only &&
           (drive_set_margin(raid->set) < 0 || drive_set_cache_margin(raid->set) < 0);
}
