#include "pool/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

/* Then come the volumes, the doubtful ranges, and the segments. */
struct catalog_head {
    uint8_t magic[8];
    struct page_reference map_root;
    le32 map_height, map_damaged;
    le64 map_pages, lost_blocks;
    le32 volume_count, doubtful_count, segment_count;
    le32 unused;
};
static_assert(sizeof(struct catalog_head) == 64, "the format fixes a catalog's head");

struct catalog_volume {
    struct stored_volume volume;
    le64 blocks;
};

struct catalog_segment {
    le64 stamp;
    le32 live_cells, rows_used;
    struct segment_descriptor descriptor; /* Ends after its last column. */
};

enum { INDEX_ENTRIES = BLOCK_BYTES / sizeof(struct page_reference) };

static size_t segment_bytes(unsigned width)
{
    return offsetof(struct catalog_segment, descriptor.columns) + width * sizeof(le64);
}

uint64_t catalog_max_blocks(uint64_t segment_count, unsigned width)
{
    uint64_t blocks = divide_up(
        sizeof(struct catalog_head) + POOL_MAX_VOLUMES * sizeof(struct catalog_volume) +
            MAX_DOUBTFUL_RANGES * sizeof(struct key_range) + segment_count * segment_bytes(width),
        BLOCK_BYTES);
    return blocks + divide_up(blocks, INDEX_ENTRIES);
}

struct bytes {
    char *data;
    size_t length, position;
};

/* Without data, this only measures. */
static void put(struct bytes *bytes, const void *item, size_t length)
{
    if (bytes->data)
        memcpy(bytes->data + bytes->position, item, length);
    bytes->position += length;
}

static bool take(struct bytes *bytes, void *item, size_t length)
{
    if (length > bytes->length - bytes->position)
        return false;
    memcpy(item, bytes->data + bytes->position, length);
    bytes->position += length;
    return true;
}

static void encode(const struct pool *pool, const struct volume_snapshot *snapshot,
                   struct bytes *bytes)
{
    const struct map *map = pool->map;
    struct catalog_head head = {
        .magic = "LUNDCATA",
        .map_root = map->root,
        .map_height = map->height,
        .map_damaged = map->damaged,
        .map_pages = map->tally.pages,
        .lost_blocks = map->tally.lost_blocks,
        .volume_count = snapshot->count,
        .doubtful_count = map->doubtful.entry_count,
    };
    raid_for_each_segment(segment, pool->raid)
        head.segment_count += segment->use.live_cells != 0;
    put(bytes, &head, sizeof head);

    for (unsigned i = 0; i < snapshot->count; i++) {
        const struct stored_volume *volume = &snapshot->volumes[i];
        put(bytes, &(struct catalog_volume){ *volume, map->tally.family_blocks[volume->number] },
            sizeof(struct catalog_volume));
    }
    struct key_range range = { 0 };
    for (unsigned i = 0; i < head.doubtful_count; i++) {
        range = ranges_from(&map->doubtful, range.end);
        put(bytes, &range, sizeof range);
    }
    raid_for_each_segment(segment, pool->raid)
        if (segment->use.live_cells)
            put(bytes,
                &(struct catalog_segment){ segment->stamp, segment->use.live_cells,
                                           segment->use.rows_used, segment_describe(segment) },
                segment_bytes(geometry_width(&segment->geometry)));
}

static bool decode_segment(struct pool *pool, struct bytes *bytes)
{
    struct catalog_segment stored = { 0 };
    if (!take(bytes, &stored, segment_bytes(0)))
        return false;
    unsigned width = stored.descriptor.data_columns + stored.descriptor.parity_columns;
    if (width > POOL_MAX_WIDTH || !take(bytes, stored.descriptor.columns, width * sizeof(le64)))
        return false;
    struct segment *segment = raid_adopt(pool->raid, &stored.descriptor);
    if (!segment)
        return false;
    segment->stamp = MAX(segment->stamp, stored.stamp);
    segment->use.live_cells = stored.live_cells;
    segment->use.rows_used = stored.rows_used;
    return true;
}

static bool decode(struct pool *pool, struct bytes *bytes)
{
    struct map *map = pool->map;
    struct catalog_head head;
    if (!take(bytes, &head, sizeof head) || head.map_height > MAX_TREE_HEIGHT)
        return false;
    map->root = head.map_root;
    map->height = head.map_height;
    map->damaged = head.map_damaged;
    map->tally.pages = head.map_pages;
    map->tally.lost_blocks = head.lost_blocks;

    for (unsigned i = 0; i < head.volume_count; i++) {
        struct catalog_volume stored;
        if (!take(bytes, &stored, sizeof stored) || stored.volume.number >= VOLUME_NUMBERS)
            return false;
        pool_set_volume(pool, stored.volume.number, &stored.volume);
        map->tally.family_blocks[stored.volume.number] = stored.blocks;
    }
    for (unsigned i = 0; i < head.doubtful_count; i++) {
        struct key_range range;
        if (!take(bytes, &range, sizeof range))
            return false;
        ranges_add(&map->doubtful, range);
    }
    for (unsigned i = 0; i < head.segment_count; i++)
        if (!decode_segment(pool, bytes))
            return false;
    return true;
}

/* Writes whole blocks, and lists their segments in the checkpoint. */
static int WAITS write_pages(struct page_writer *writer, const char *data, size_t count,
                             struct page_reference *references,
                             struct stored_checkpoint *checkpoint)
{
    for (size_t i = 0; i < count; i++) {
        int err = page_write(writer, data + i * BLOCK_BYTES, &references[i]);
        if (err)
            return err;
        const struct segment *segment = raid_segment_at(writer->raid, references[i].address);
        struct segment_descriptor *listed = checkpoint->catalog_segments;
        while (listed->id && listed->id != segment->id) {
            listed++;
            assert(listed < checkpoint->catalog_segments + CATALOG_MAX_SEGMENTS);
        }
        *listed = segment_describe(segment);
    }
    return 0;
}

int WAITS catalog_write(struct pool *pool, const struct volume_snapshot *snapshot,
                        struct page_writer *writer, struct stored_checkpoint *checkpoint)
{
    struct bytes measured = { 0 };
    encode(pool, snapshot, &measured);
    size_t page_count = divide_up(measured.position, BLOCK_BYTES);
    size_t index_count = divide_up(page_count, INDEX_ENTRIES);
    assert(index_count <= CATALOG_MAX_INDEXES);

    AUTO_FREE char *data = alloc_array(page_count, BLOCK_BYTES);
    AUTO_FREE void *indexes = alloc_array(index_count, BLOCK_BYTES);
    encode(pool, snapshot, &(struct bytes){ .data = data });
    int err = write_pages(writer, data, page_count, indexes, checkpoint);
    err = err ?: write_pages(writer, indexes, index_count, checkpoint->catalog_indexes, checkpoint);
    err = err ?: page_writer_drain(writer);
    checkpoint->catalog_bytes = measured.position;
    checkpoint->catalog_stamp = pool->set.clock;
    return err;
}

static int WAITS read_pages(struct raid *raid, const struct page_reference *references,
                            size_t count, char *data)
{
    AUTO_FREE struct block_read *reads = NEW_ARRAY(struct block_read, count);
    for (size_t i = 0; i < count; i++) {
        if (!raid_segment_at(raid, references[i].address))
            return -EBADMSG;
        reads[i] = (struct block_read){ references[i].address, references[i].checksum,
                                        data + i * BLOCK_BYTES };
    }
    return raid_read(raid, reads, count);
}

int WAITS catalog_read(struct pool *pool)
{
    const struct stored_checkpoint *checkpoint = &pool->root->checkpoint;
    for (unsigned i = 0; i < CATALOG_MAX_SEGMENTS && checkpoint->catalog_segments[i].id; i++) {
        struct segment *segment = raid_adopt(pool->raid, &checkpoint->catalog_segments[i]);
        if (!segment)
            return -EBADMSG;
        segment->stamp = checkpoint->catalog_stamp;
    }

    size_t page_count = divide_up(checkpoint->catalog_bytes, BLOCK_BYTES);
    size_t index_count = divide_up(page_count, INDEX_ENTRIES);
    if (!index_count || index_count > CATALOG_MAX_INDEXES)
        return -EBADMSG;
    AUTO_FREE void *indexes = alloc_blocks(index_count);
    AUTO_FREE char *data = alloc_blocks(page_count);
    int err = read_pages(pool->raid, checkpoint->catalog_indexes, index_count, indexes);
    err = err ?: read_pages(pool->raid, indexes, page_count, data);
    if (err)
        return err;
    return decode(pool, &(struct bytes){ data, checkpoint->catalog_bytes }) ? 0 : -EBADMSG;
}
