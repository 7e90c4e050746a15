#include "pool/blocks.h"

#include <string.h>

#include "pool/internal.h"

enum { MAX_UNREADABLE_KEYS = 65536 };

/* The blocks of a read that are on the drives, each with a pin on its segment. */
struct fetch {
    size_t count;
    struct block_read reads[POOL_MAX_READ_BLOCKS];
    uint64_t first_key;
    char *data;
};

static uint64_t key_of(const struct fetch *fetch, const struct block_read *read)
{
    return fetch->first_key + ((char *)read->data - fetch->data) / BLOCK_BYTES * KEY_STEP;
}

void pool_announce_loss(struct pool *pool, uint64_t key)
{
    const struct volume_record *volume = pool_volume(pool, key_family(key));
    if (volume)
        event_note(EVENT_BLOCK_LOST, pool->set.name, volume->settings.name,
                   "Volume %s/%s: the block at byte %ju is beyond repair. It gives errors until it "
                   "is written again.",
                   pool->set.name, volume->settings.name,
                   (uintmax_t)(key / KEY_STEP % FAMILY_BLOCKS * BLOCK_BYTES));
}

void pool_note_unreadable(struct pool *pool, uint64_t key)
{
    if (pool->unreadable.entry_count < MAX_UNREADABLE_KEYS)
        table_put(&pool->unreadable, (struct map_entry){ key });
    pool_announce_loss(pool, key);
}

static int note_unreadable(struct pool *pool, uint64_t key)
{
    if (!pool->error)
        pool_note_unreadable(pool, key);
    return pool->error ?: -EIO;
}

static int WAITS locate(struct pool *pool, struct fetch *fetch, uint64_t block_count)
{
    for (uint64_t i = 0; i < block_count; i++) {
        struct map_entry entry;
        char *block = fetch->data + i * BLOCK_BYTES;
        if (map_get(pool->map, fetch->first_key + i * KEY_STEP, &entry, NULL))
            return note_unreadable(pool, entry.key);
        if (entry.address == ADDRESS_LOST)
            return -EIO;
        if (address_is_cell(entry.address)) {
            raid_pin(raid_segment_at(pool->raid, entry.address));
            fetch->reads[fetch->count++] =
                (struct block_read){ entry.address, entry.checksum, block };
        } else {
            memset(block, 0, BLOCK_BYTES);
        }
    }
    return 0;
}

static void unpin(struct pool *pool, const struct block_read *read)
{
    raid_unpin(pool->raid, raid_segment_at(pool->raid, read->address));
}

static void count_cache(struct pool *pool, const struct fetch *fetch, size_t hits, size_t misses)
{
    struct meter *meter = pool->volumes[key_family(fetch->first_key)]->meter;
    if (meter)
        meter_count_cache(meter, hits, misses);
    pool->counters->cache_hits += hits;
    pool->counters->cache_misses += misses;
}

static bool is_dirty(const struct pool *pool, const struct block_read *read)
{
    return raid_segment_at(pool->raid, read->address)->kind == SEGMENT_CACHE;
}

/* Takes the read cache's hits out of the fetch. A dirty block stays, but is a hit all the same. */
static void WAITS read_from_cache(struct pool *pool, struct fetch *fetch)
{
    struct cache_block blocks[POOL_MAX_READ_BLOCKS];
    size_t count = fetch->count, clean = 0;
    for (const struct block_read *read = fetch->reads; read < fetch->reads + count; read++)
        if (!is_dirty(pool, read))
            blocks[clean++] =
                (struct cache_block){ key_of(fetch, read), read->checksum, read->data };
    if (clean) {
        latch_raise(&pool->cache_readers);
        cache_read(pool->cache, blocks, clean);
        latch_lower(&pool->cache_readers);
    }

    fetch->count = 0;
    for (size_t i = 0, asked = 0; i < count; i++) {
        if (asked < clean && blocks[asked].data == fetch->reads[i].data && blocks[asked++].hit)
            unpin(pool, &fetch->reads[i]);
        else
            fetch->reads[fetch->count++] = fetch->reads[i];
    }
    size_t misses = fetch->count - (count - clean);
    count_cache(pool, fetch, count - misses, misses);
}

static int WAITS read_from_drives(struct pool *pool, struct fetch *fetch, bool cacheable)
{
    int err = 0;
    raid_read(pool->raid, fetch->reads, fetch->count);
    for (const struct block_read *read = fetch->reads; read < fetch->reads + fetch->count; read++) {
        uint64_t key = key_of(fetch, read);
        if (read->result) {
            err = note_unreadable(pool, key);
            continue;
        }
        if (pool->unreadable.entry_count)
            table_erase(&pool->unreadable, key, key + 1);
        if (cacheable && pool->cache && !is_dirty(pool, read))
            cache_offer(pool->cache, key, read->data);
    }
    return err;
}

int WAITS pool_read(struct pool *pool, struct block_range range, void *data, bool cacheable)
{
    assert(range.count <= POOL_MAX_READ_BLOCKS);
    struct fetch fetch; /* Not zeroed: most reads use one of its slots. */
    fetch.count = 0;
    fetch.first_key = map_key(range.volume, range.first);
    fetch.data = data;
    if (range.count == 1 && range.first == pool->echo.block)
        pool->echo.volume = pool_volume(pool, range.volume);

    int err = pool->error ?: locate(pool, &fetch, range.count);
    if (!err && fetch.count && pool->cache)
        read_from_cache(pool, &fetch);
    err = err ?: read_from_drives(pool, &fetch, cacheable);
    for (size_t i = 0; i < fetch.count; i++)
        unpin(pool, &fetch.reads[i]);
    return err;
}

int WAITS pool_probe(struct pool *pool, struct block_range range, enum block_state *state,
                     uint64_t *count)
{
    uint64_t key = map_key(range.volume, range.first), until;
    struct map_entry entry;
    map_get(pool->map, key, &entry, &until);
    *state = entry.address == ADDRESS_NONE       ? BLOCK_HOLE
             : entry.address == ADDRESS_RESERVED ? BLOCK_RESERVED
             : entry.address == ADDRESS_LOST     ? BLOCK_LOST
                                                 : BLOCK_DATA;
    *count = MIN(range.count, divide_up(until - key, KEY_STEP));
    return pool->error;
}

bool WAITS pool_find_lost(struct pool *pool, unsigned number, uint64_t offset,
                          struct lost_range *range)
{
    uint64_t size_bytes = pool_volume(pool, number)->settings.size_bytes;
    uint64_t block = divide_up(offset, BLOCK_BYTES), end = divide_up(size_bytes, BLOCK_BYTES);
    *range = (struct lost_range){ 0 };
    for (uint64_t count, probes = 1; block < end; block += count, probes++) {
        enum block_state state;
        if (pool_probe(pool, (struct block_range){ number, block, end - block }, &state, &count))
            break;
        const struct map_entry *unreadable = table_from(&pool->unreadable, map_key(number, block));
        if (state == BLOCK_DATA && unreadable && unreadable->key == map_key(number, block))
            state = BLOCK_LOST;
        if (range->length && state != BLOCK_LOST)
            break;
        if (state == BLOCK_LOST) {
            range->offset = range->length ? range->offset : block * BLOCK_BYTES;
            range->length = MIN((block + count) * BLOCK_BYTES, size_bytes) - range->offset;
        }
        if (probes % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
    return range->length;
}

uint64_t pool_cache_blocks(const struct pool *pool)
{
    struct cache_report report = { 0 };
    if (pool->cache)
        cache_describe(pool->cache, &report);
    return report.usable_bytes / BLOCK_BYTES;
}

static struct change change_of(enum record_type type, struct block_range range)
{
    assert(range.count && range.first + range.count <= FAMILY_BLOCKS);
    return (struct change){ type, map_key(range.volume, range.first), range.count };
}

int WAITS pool_write(struct pool *pool, struct block_range range, const struct block_source *source,
                     bool cacheable)
{
    struct change change = change_of(RECORD_DATA, range);
    change.source = source;
    change.cacheable = cacheable;
    return write_log_append(pool, &change);
}

int WAITS pool_reserve(struct pool *pool, struct block_range range)
{
    assert(range.count <= POOL_MAX_RESERVE_BLOCKS);
    struct change change = change_of(RECORD_RESERVE, range);
    return write_log_append(pool, &change);
}

int WAITS pool_punch(struct pool *pool, struct block_range range)
{
    /* mkfs and fstrim trim mostly what was never written. */
    enum block_state state;
    uint64_t count;
    int err = pool_probe(pool, range, &state, &count);
    if (err || (state == BLOCK_HOLE && count == range.count))
        return err;
    struct change change = change_of(RECORD_HOLE, range);
    return write_log_append(pool, &change);
}

static uint64_t doubtful_blocks(const struct pool *pool, const struct volume_record *volume)
{
    uint64_t start = map_key(volume->number, 0), keys = 0;
    uint64_t end = start + divide_up(volume->settings.size_bytes, BLOCK_BYTES) * KEY_STEP;
    for (struct key_range doubt;
         start < end && (doubt = ranges_from(&pool->map->doubtful, start)).start < end;
         start = doubt.end)
        keys += MIN(doubt.end, end) - MAX(doubt.start, start);
    return keys / KEY_STEP;
}

uint64_t pool_count_lost_blocks(const struct pool *pool)
{
    uint64_t count = pool->map->tally.lost_blocks + pool->unreadable.entry_count;
    for (unsigned number = 0; pool->map->doubtful.entry_count && number < VOLUME_NUMBERS; number++)
        if (pool->volumes[number])
            count += doubtful_blocks(pool, &pool->volumes[number]->record);
    return count;
}
