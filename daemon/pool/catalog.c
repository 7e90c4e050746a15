#include "pool/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

/* Then come its lists, in the order of their counts. */
struct catalog_head {
    uint8_t magic[8];
    struct page_reference map_root;
    le32 map_height, map_damaged;
    le64 map_pages, lost_blocks;
    le32 layer_count, sweep_count, volume_count, snapshot_count, host_count;
    le32 doubtful_count, segment_count;
    le32 unused;
};
static_assert(sizeof(struct catalog_head) == 80, "the format fixes a catalog's head");

struct catalog_layer {
    le16 family, id, parent;
    le16 bereft;
    le64 blocks, masks, covering, exclusive;
};
static_assert(sizeof(struct catalog_layer) == 40, "the format fixes a layer");

struct catalog_sweep {
    le64 key, blocks;
};

struct roll {
    unsigned volume_count, snapshot_count, host_count;
    size_t length;
    char items[];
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

unsigned catalog_max_snapshots(const struct pool_plan *plan)
{
    return MIN(MAX(plan->extent_bytes / SECTOR_BYTES, VOLUME_MAX_SNAPSHOTS), POOL_MAX_SNAPSHOTS);
}

unsigned catalog_max_layers(const struct pool_plan *plan)
{
    return catalog_max_snapshots(plan) + 2 * POOL_MAX_VOLUMES;
}

static size_t roll_bytes(unsigned volume_count, unsigned snapshot_count, unsigned host_count)
{
    return volume_count * sizeof(struct stored_volume) +
           snapshot_count * sizeof(struct stored_snapshot) +
           host_count * sizeof(struct stored_host);
}

uint64_t catalog_max_blocks(const struct pool_plan *plan, uint64_t segment_count)
{
    uint64_t blocks = divide_up(
        sizeof(struct catalog_head) + catalog_max_layers(plan) * sizeof(struct catalog_layer) +
            POOL_MAX_VOLUMES * sizeof(struct catalog_sweep) +
            roll_bytes(POOL_MAX_VOLUMES, catalog_max_snapshots(plan), MAX_HOSTS) +
            MAX_DOUBTFUL_RANGES * sizeof(struct key_range) +
            segment_count * segment_bytes(plan->shape.width),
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

#define PUT(bytes, value) put(bytes, (typeof(value)[]){ value }, sizeof(value))

struct roll *catalog_call_roll(const struct pool *pool)
{
    struct roll counts = { pool->volume_count, pool->snapshot_count };
    for (unsigned slot = 0; slot < MAX_HOSTS; slot++)
        counts.host_count += pool->hosts[slot] != NULL;
    counts.length = roll_bytes(counts.volume_count, counts.snapshot_count, counts.host_count);
    struct roll *roll = alloc_array(1, sizeof *roll + counts.length);
    *roll = counts;

    struct bytes volumes = { roll->items };
    struct bytes rest = { roll->items, .position = roll_bytes(counts.volume_count, 0, 0) };
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++) {
        const struct pool_volume *volume = pool->volumes[number];
        if (!volume)
            continue;
        const struct layer *layer = volume->layer;
        PUT(&volumes, volume_store(&volume->record, layer->family->number, layer->id, NO_LAYER));
        list_for_each(snapshot, &volume->snapshots, struct pool_volume, link)
            PUT(&rest, snapshot_store(snapshot));
    }
    for (unsigned slot = 0; slot < MAX_HOSTS; slot++)
        if (pool->hosts[slot])
            PUT(&rest, host_store(slot, pool->hosts[slot]));
    return roll;
}

static struct catalog_layer layer_store(const struct layer *layer)
{
    const struct layer_tally *tally = &layer->tally;
    return (struct catalog_layer){
        layer->family->number, layer->id,       layer->parent ? layer->parent->id : NO_LAYER,
        layer->bereft,         tally->blocks,   tally->masks,
        tally->covering,       tally->exclusive
    };
}

static void encode_lineage(const struct lineage *lineage, struct catalog_head *head,
                           struct bytes *bytes)
{
    lineage_for_each(family, lineage) {
        family_for_each(layer, family) {
            head->layer_count += layer->then.exists;
            if (layer->then.exists)
                PUT(bytes, layer_store(layer));
        }
    }
    lineage_for_each(family, lineage) {
        struct catalog_sweep sweep = { map_key(family->number, family->sweep_from),
                                       family->sweep_blocks };
        head->sweep_count += sweep.blocks != 0;
        if (sweep.blocks)
            put(bytes, &sweep, sizeof sweep);
    }
}

static void encode(const struct pool *pool, const struct roll *roll, struct bytes *bytes)
{
    const struct map *map = pool->map;
    struct catalog_head head = {
        .magic = "LUNDCATA",
        .map_root = map->root,
        .map_height = map->height,
        .map_damaged = map->damaged,
        .map_pages = map->tally.pages,
        .lost_blocks = map->tally.lost_blocks,
        .volume_count = roll->volume_count,
        .snapshot_count = roll->snapshot_count,
        .host_count = roll->host_count,
        .doubtful_count = map->doubtful.entry_count,
    };
    raid_for_each_segment(segment, pool->raid)
        head.segment_count += segment->use.live_cells != 0;
    encode_lineage(&map->lineage, &head, &(struct bytes){ 0 });
    put(bytes, &head, sizeof head);

    encode_lineage(&map->lineage, &head, bytes);
    put(bytes, roll->items, roll->length);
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
    segment->use.live_cells = MIN(stored.live_cells, geometry_cells(&segment->geometry));
    segment->use.rows_used = MIN(stored.rows_used, segment->geometry.rows);
    return true;
}

static bool decode_layers(struct pool *pool, const struct catalog_head *head, struct bytes *bytes)
{
    struct lineage *lineage = &pool->map->lineage;
    if (head->layer_count > catalog_max_layers(&pool->plan))
        return false;
    for (unsigned i = 0; i < head->layer_count; i++) {
        struct catalog_layer stored;
        struct layer *layer =
            take(bytes, &stored, sizeof stored)
                ? lineage_add(lineage, stored.family, stored.id, stored.parent, LAYER_DEAD)
                : NULL;
        if (!layer)
            return false;
        layer->bereft = stored.bereft;
        layer->tally =
            (struct layer_tally){ stored.blocks, stored.masks, stored.covering, stored.exclusive };
    }
    for (unsigned i = 0; i < head->sweep_count; i++) {
        struct catalog_sweep sweep;
        struct family *family =
            take(bytes, &sweep, sizeof sweep) ? lineage->families[key_family(sweep.key)] : NULL;
        if (!family || sweep.blocks > FAMILY_BLOCKS)
            return false;
        family->sweep_from = key_block(sweep.key);
        family->sweep_blocks = sweep.blocks;
    }
    return true;
}

static bool decode_roll(struct pool *pool, const struct catalog_head *head, struct bytes *bytes)
{
    struct stored_volume volume;
    struct stored_snapshot snapshot;
    struct stored_host host;
    bool sound = head->snapshot_count <= catalog_max_snapshots(&pool->plan);
    for (unsigned i = 0; sound && i < head->volume_count; i++)
        sound = take(bytes, &volume, sizeof volume) && records_load_volume(pool, &volume);
    for (unsigned i = 0; sound && i < head->snapshot_count; i++)
        sound = take(bytes, &snapshot, sizeof snapshot) && records_load_snapshot(pool, &snapshot);
    for (unsigned i = 0; sound && i < head->host_count; i++)
        sound = take(bytes, &host, sizeof host) && records_load_host(pool, &host);
    return sound;
}

static bool decode(struct pool *pool, struct bytes *bytes)
{
    struct map *map = pool->map;
    struct catalog_head head;
    if (!take(bytes, &head, sizeof head) || head.map_height >= MAX_TREE_HEIGHT)
        return false;
    map->root = head.map_root;
    map->height = head.map_height;
    map->damaged = head.map_damaged;
    map->tally.pages = head.map_pages;
    map->tally.lost_blocks = head.lost_blocks;

    if (!decode_layers(pool, &head, bytes) || !decode_roll(pool, &head, bytes))
        return false;
    lineage_load_done(&map->lineage);
    for (unsigned i = 0; i < head.doubtful_count; i++) {
        struct key_range range;
        if (!take(bytes, &range, sizeof range) || range.start >= range.end)
            return false;
        ranges_add(&map->doubtful, range);
    }
    for (unsigned i = 0; i < head.segment_count; i++)
        if (!decode_segment(pool, bytes))
            return false;
    map_doubt_tallies(map);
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

int WAITS catalog_write(struct pool *pool, const struct roll *roll, struct page_writer *writer,
                        struct stored_checkpoint *checkpoint)
{
    struct bytes measured = { 0 };
    encode(pool, roll, &measured);
    size_t page_count = divide_up(measured.position, BLOCK_BYTES);
    size_t index_count = divide_up(page_count, INDEX_ENTRIES);
    assert(index_count <= CATALOG_MAX_INDEXES);

    AUTO_FREE char *data = alloc_array(page_count, BLOCK_BYTES);
    AUTO_FREE void *indexes = alloc_array(index_count, BLOCK_BYTES);
    encode(pool, roll, &(struct bytes){ .data = data });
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
        if (!raid_has_cell(raid, references[i].address))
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
