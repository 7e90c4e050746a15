#include "raid/raid.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "drive/label.h"

enum { MIN_CACHE_EXTENTS = 48, MAX_CACHE_EXTENTS = 256 };
#define MAX_CACHE_SEGMENT_AREA_BYTES (32 * GIB)

struct geometry layout_page_geometry(const struct layout *layout)
{
    struct geometry geometry = layout->geometry;
    if (geometry.parity_columns)
        return geometry;
    geometry.parity_columns = 1;
    if (geometry.data_columns > 1)
        geometry.data_columns--;
    else
        geometry.rows /= 2; /* One drive: the halves of its extent mirror each other. */
    return geometry;
}

uint64_t layout_extents_on(const struct layout *layout, uint64_t drive_bytes)
{
    return (label_far_offset(drive_bytes) - DRIVE_RESERVED_BYTES) / BLOCK_BYTES /
           layout->geometry.rows;
}

uint64_t layout_capacity(const uint64_t *stocks, unsigned drive_count, unsigned width)
{
    /* A drive with more than there are sets is in every one, and the others share what is left. */
    for (uint64_t sets = UINT64_MAX;;) {
        uint64_t shared = 0;
        unsigned places = width;
        for (unsigned i = 0; i < drive_count; i++) {
            if (stocks[i] > sets)
                places--;
            else
                shared += stocks[i];
        }
        assert(places);
        if (shared / places >= sets)
            return sets;
        sets = shared / places;
    }
}

/* A span's drives, while a segment is being placed. */
struct span {
    unsigned count;
    struct drive *drives[POOL_MAX_DATA_DRIVES];
    uint64_t free[POOL_MAX_DATA_DRIVES];
    uint64_t capacity;
    double free_share;
};

static unsigned span_width(const struct raid *raid, unsigned number)
{
    return geometry_width(number == CACHE_SPAN ? &raid->cache_geometry : &raid->layout.geometry);
}

static void survey_span(const struct raid *raid, unsigned number, struct span *span)
{
    uint64_t total = 0, unused = 0;
    span->count = 0;
    drive_set_for_each(drive, raid->set) {
        if (!drive_is_vital(drive) || drive->span != number)
            continue;
        total += raid->stocks[drive->id].total;
        unused += span->free[span->count] = raid->stocks[drive->id].free;
        span->drives[span->count++] = drive;
    }
    span->capacity = layout_capacity(span->free, span->count, span_width(raid, number));
    span->free_share = (double)unused / (double)total;
}

static uint64_t span_capacity(const struct raid *raid, unsigned number)
{
    struct span span;
    survey_span(raid, number, &span);
    return span.capacity;
}

static struct extent_stock new_stock(uint64_t offset, uint32_t extent_rows, uint64_t extents)
{
    return (struct extent_stock){ NEW_ARRAY(uint64_t, divide_up(extents, 64)), extents, extents,
                                  offset / BLOCK_BYTES, extent_rows };
}

enum { MAX_REBUILDERS = 128 };

struct raid *raid_create(struct drive_set *set, const struct layout *layout, size_t repair_bytes)
{
    struct raid *raid = NEW(struct raid);
    raid->set = set;
    raid->layout = *layout;
    raid->lowest_unused_id = 1;
    raid->repair_buffers = buffer_pool_create(repair_bytes);
    raid->for_hosts.limit = MAX_REBUILDERS;
    /* QoS may hold their reads back for long, so they leave half of the buffers to the hosts. */
    size_t row_bytes = buffer_footprint(geometry_width(&layout->geometry) * BLOCK_BYTES);
    raid->in_background.limit = MIN(divide_up(repair_bytes / 2, row_bytes), MAX_REBUILDERS);
    drive_set_for_each(drive, set)
        if (drive->role == DRIVE_DATA)
            raid->stocks[drive->id] = new_stock(DRIVE_RESERVED_BYTES, layout->geometry.rows,
                                                layout_extents_on(layout, drive->size_bytes));
    for (unsigned number = 0; number < layout->spans; number++)
        raid->free_segments += span_capacity(raid, number);
    return raid;
}

void raid_destroy(struct raid *raid)
{
    for (uint32_t id = 0; id < raid->id_limit; id++)
        free(raid->segments[id]);
    for (unsigned id = 0; id < POOL_MAX_DRIVES; id++)
        free(raid->stocks[id].in_use);
    buffer_pool_destroy(raid->repair_buffers);
    free(raid->segments);
    free(raid);
}

uint64_t cache_segment_area_bytes(uint64_t drive_bytes)
{
    uint64_t quarter = (label_far_offset(drive_bytes) - DRIVE_RESERVED_BYTES) / 4;
    return MIN(quarter, MAX_CACHE_SEGMENT_AREA_BYTES);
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
        raid->stocks[drive->id] = new_stock(label_far_offset(drive->size_bytes) - bytes, rows,
                                            MIN(bytes / BLOCK_BYTES / rows, MAX_CACHE_EXTENTS));
    }
    raid->free_cache_segments = span_capacity(raid, CACHE_SPAN);
}

void raid_close_cache(struct raid *raid)
{
    assert(!raid->cache_segment_count);
    drive_set_for_each(drive, raid->set) {
        if (!drive->writes_back)
            continue;
        free(raid->stocks[drive->id].in_use);
        raid->stocks[drive->id] = (struct extent_stock){ 0 };
    }
    raid->cache_geometry = (struct geometry){ 0 };
    raid->free_cache_segments = 0;
}

struct segment *raid_next_segment(const struct raid *raid, uint32_t id)
{
    for (; id < raid->id_limit; id++)
        if (raid->segments[id] && !raid->segments[id]->released)
            return raid->segments[id];
    return NULL;
}

static uint64_t extent_of(const struct raid *raid, struct column column)
{
    const struct extent_stock *stock = &raid->stocks[column.drive_id];
    return (column.first_block - stock->first_block) / stock->extent_rows;
}

static bool is_in_use(const struct extent_stock *stock, uint64_t extent)
{
    return stock->in_use[extent / 64] >> extent % 64 & 1;
}

static void mark_extents(struct raid *raid, const struct segment *segment, bool in_use)
{
    unsigned span = raid_drive(raid, segment, 0)->span;
    uint64_t *free_count = span == CACHE_SPAN ? &raid->free_cache_segments : &raid->free_segments;
    *free_count -= span_capacity(raid, span);
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        struct extent_stock *stock = &raid->stocks[segment->columns[i].drive_id];
        uint64_t extent = extent_of(raid, segment->columns[i]);
        if (is_in_use(stock, extent) == in_use)
            continue; /* The second half of one. */
        stock->in_use[extent / 64] ^= UINT64_C(1) << extent % 64;
        stock->free += in_use ? -1 : 1;
    }
    *free_count += span_capacity(raid, span);
    if (segment->kind == SEGMENT_CACHE)
        raid->cache_segment_count += in_use ? 1 : -1;
    if (segment->kind == SEGMENT_PAGES)
        raid->page_segment_count += in_use ? 1 : -1;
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
    mark_extents(raid, segment, true);
}

/* Takes an extent from each of the `width` drives that rank highest, and lists those drives. */
static void take_best(struct span *span, const double *rank, unsigned width, struct drive **chosen)
{
    bool taken[POOL_MAX_DATA_DRIVES] = { 0 };
    for (unsigned place = 0; place < width; place++) {
        int best = -1;
        for (unsigned i = 0; i < span->count; i++)
            if (!taken[i] && span->free[i] && (best < 0 || rank[i] > rank[best]))
                best = i;
        assert(best >= 0);
        taken[best] = true;
        span->free[best]--;
        chosen[place] = span->drives[best];
    }
}

static unsigned emptiest_span(const struct raid *raid)
{
    unsigned emptiest = 0;
    double free_share = 0;
    for (unsigned number = 0; number < raid->layout.spans; number++) {
        struct span span;
        survey_span(raid, number, &span);
        if (span.capacity && span.free_share > free_share) {
            emptiest = number;
            free_share = span.free_share;
        }
    }
    return emptiest;
}

/* Drives fill in proportion, and absent ones are passed over, unless that would strand space.
 * Taking from those with the most free extents never does. */
static void choose_drives(const struct raid *raid, unsigned number, struct drive **chosen)
{
    unsigned width = span_width(raid, number);
    struct span span, trial;
    survey_span(raid, number, &span);
    assert(span.capacity);

    double rank[POOL_MAX_DATA_DRIVES] = { 0 };
    for (unsigned i = 0; i < span.count; i++)
        rank[i] = (span.drives[i]->state == DRIVE_ONLINE) +
                  (double)span.free[i] / (double)raid->stocks[span.drives[i]->id].total;
    trial = span;
    take_best(&trial, rank, width, chosen);
    if (layout_capacity(trial.free, trial.count, width) + 1 == span.capacity)
        return;

    for (unsigned i = 0; i < span.count; i++)
        rank[i] = (double)span.free[i];
    take_best(&span, rank, width, chosen);
}

static uint64_t next_free_extent(const struct extent_stock *stock, uint64_t extent)
{
    while (extent < stock->total && is_in_use(stock, extent))
        extent += stock->in_use[extent / 64] == UINT64_MAX ? 64 - extent % 64 : 1;
    return extent;
}

/* The lowest is the fast end of a disk, and the part of a sparse file that is already there. But
 * where a late write may land, ours would wait. */
static struct column choose_extent(const struct raid *raid, const struct drive *drive)
{
    const struct extent_stock *stock = &raid->stocks[drive->id];
    struct column best = { .drive_id = drive->id };
    uint64_t best_ns = NEVER;
    for (uint64_t extent = 0; best_ns && (extent = next_free_extent(stock, extent)) < stock->total;
         extent++) {
        uint64_t block = stock->first_block + extent * stock->extent_rows;
        uint64_t clear_ns = late_writes_end_ns(drive, block * BLOCK_BYTES,
                                               (uint64_t)stock->extent_rows * BLOCK_BYTES);
        if (clear_ns < best_ns) {
            best.first_block = block;
            best_ns = clear_ns;
        }
    }
    assert(best_ns != NEVER);
    return best;
}

struct segment *raid_allocate(struct raid *raid, enum segment_kind kind)
{
    while (raid_segment(raid, raid->lowest_unused_id))
        raid->lowest_unused_id++;
    struct segment *segment =
        new_segment(raid->lowest_unused_id, kind,
                    kind == SEGMENT_PAGES   ? layout_page_geometry(&raid->layout)
                    : kind == SEGMENT_CACHE ? raid->cache_geometry
                                            : raid->layout.geometry);
    segment->nonce = loop_random();

    segment->stamp = raid->set->clock;

    unsigned span = kind == SEGMENT_CACHE ? CACHE_SPAN : emptiest_span(raid);
    unsigned width = span_width(raid, span);
    struct drive *chosen[POOL_MAX_WIDTH];
    choose_drives(raid, span, chosen);
    /* Turning them by chance spreads parity and headers, whatever the order of allocation. */
    uint64_t turn = loop_random() >> 1;
    for (unsigned i = 0; i < width; i++)
        segment->columns[i] = choose_extent(raid, chosen[(turn + i) % width]);
    if (geometry_width(&segment->geometry) > width) {
        segment->columns[1] = segment->columns[0];
        segment->columns[1].first_block += segment->geometry.rows;
    }
    enroll(raid, segment);
    return segment;
}

static bool is_free_extent(const struct raid *raid, struct column column, uint32_t rows)
{
    if (column.drive_id >= POOL_MAX_DRIVES)
        return false;
    const struct extent_stock *stock = &raid->stocks[column.drive_id];
    return rows && rows <= stock->extent_rows && column.first_block >= stock->first_block &&
           extent_of(raid, column) < stock->total && !is_in_use(stock, extent_of(raid, column));
}

struct segment *raid_adopt(struct raid *raid, const struct segment_descriptor *descriptor)
{
    struct segment *segment = raid_segment(raid, descriptor->id);
    if (segment)
        return segment->nonce == descriptor->nonce ? segment : NULL;

    struct geometry geometry = { descriptor->data_columns, descriptor->parity_columns,
                                 descriptor->rows, descriptor->strip_rows };
    if (!descriptor->id || descriptor->id > MAX_SEGMENT_ID || !geometry.data_columns ||
        geometry_width(&geometry) > POOL_MAX_WIDTH || !geometry.strip_rows)
        return NULL;

    segment = new_segment(descriptor->id, descriptor->kind, geometry);
    segment->nonce = descriptor->nonce;
    segment->use.stage = SEGMENT_CLOSED;
    for (unsigned i = 0; i < geometry_width(&geometry); i++) {
        uint64_t stored = descriptor->columns[i];
        segment->columns[i] = (struct column){ stored, stored >> 48 };
        if (!is_free_extent(raid, segment->columns[i], geometry.rows)) {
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
    mark_extents(raid, segment, false);
    raid->segments[segment->id] = NULL;
    raid->lowest_unused_id = MIN(raid->lowest_unused_id, segment->id);
    free(segment);
    if (raid->freed)
        condition_broadcast(raid->freed);
}

void raid_unpin(struct raid *raid, struct segment *segment)
{
    assert(segment->pins);
    if (!--segment->pins && segment->released)
        raid_release(raid, segment);
}

bool raid_needs_healing(const struct raid *raid, const struct segment *segment)
{
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        const struct drive *drive = raid_drive(raid, segment, column);
        if (drive->state == DRIVE_ONLINE && drive_may_lack(drive, segment->stamp))
            return true;
    }
    return false;
}

bool raid_lacks_a_drive(const struct raid *raid, const struct segment *segment)
{
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
        if (raid_drive(raid, segment, column)->state != DRIVE_ONLINE)
            return true;
    return false;
}

bool raid_is_broken(const struct raid *raid)
{
    for (unsigned span = 0; span < raid->layout.spans; span++)
        if (drive_set_margin(raid->set, span) < 0)
            return true;
    return drive_set_margin(raid->set, CACHE_SPAN) < 0;
}
