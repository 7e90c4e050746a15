#include "pool/blocks.h"

#include <string.h>

#include "pool/cipher.h"
#include "pool/internal.h"

/* The blocks of a read that are on the drives, each with a pin on its segment. */
struct fetch {
    unsigned volume;
    size_t count;
    struct block_read reads[POOL_MAX_READ_BLOCKS];
    char *data;
    uint64_t keys[POOL_MAX_READ_BLOCKS]; /* By place in the data; NO_KEY for zeros. */
};

static uint64_t key_of(const struct fetch *fetch, const struct block_read *read)
{
    return fetch->keys[((char *)read->data - fetch->data) / BLOCK_BYTES];
}

int WAITS pool_look(struct pool *pool, unsigned number, uint64_t block, bool inherited,
                    struct map_view *view)
{
    int err;
    do {
        const struct pool_volume *volume = pool->volumes[number];
        const struct layer *layer = !volume     ? NULL
                                    : inherited ? volume->layer->parent
                                                : volume->layer;
        *view = (struct map_view){ .count = FAMILY_BLOCKS };
        err = layer ? map_look(pool->map, layer, block, view) : volume ? 0 : -ENOENT;
    } while (err == -ESTALE);
    pool->has_met_lost_page |= err == -EBADMSG;
    return err;
}

static int note_unreadable(struct pool *pool, uint64_t key)
{
    if (!pool->error)
        pool_note_unreadable(pool, key);
    return pool->error ?: -EIO;
}

static int WAITS locate(struct pool *pool, struct fetch *fetch, struct block_range range)
{
    for (uint64_t i = 0; i < range.count; i++) {
        struct map_view view;
        char *block = fetch->data + i * BLOCK_BYTES;
        if (pool_look(pool, range.volume, range.first + i, false, &view))
            return note_unreadable(pool, view.entry.key);
        struct map_entry entry = view.entry;
        fetch->keys[i] = address_is_cell(entry.address) ? entry.key : NO_KEY;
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
    struct meter *meter = pool->volumes[fetch->volume]->meter;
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

struct decryption {
    const struct pool *pool;
    const struct fetch *fetch;
    uint64_t count;
};

static void decrypt(void *argument, bool aside)
{
    const struct decryption *decryption = argument;
    const struct fetch *fetch = decryption->fetch;
    for (uint64_t i = 0; i < decryption->count; i++)
        if (fetch->keys[i] != NO_KEY)
            cipher_decrypt(decryption->pool->ciphers[aside], fetch->keys[i] / KEY_STEP,
                           fetch->data + i * BLOCK_BYTES);
}

int WAITS pool_read(struct pool *pool, struct block_range range, void *data, bool cacheable)
{
    assert(range.count <= POOL_MAX_READ_BLOCKS);
    struct fetch fetch; /* Not zeroed: most reads use one of its slots. */
    fetch.count = 0;
    fetch.volume = range.volume;
    fetch.data = data;
    if (range.count == 1 && range.first == pool->echo.block)
        pool->echo.volume = pool_volume(pool, range.volume);

    int err = pool->error ?: pool_is_locked(pool) ? -ENOKEY : locate(pool, &fetch, range);
    if (!err && fetch.count && pool->cache)
        read_from_cache(pool, &fetch);
    err = err ?: read_from_drives(pool, &fetch, cacheable);
    for (size_t i = 0; i < fetch.count; i++)
        unpin(pool, &fetch.reads[i]);
    if (!err && pool->encrypted)
        pool->raid->run_heavy(decrypt, &(struct decryption){ pool, &fetch, range.count },
                              range.count * BLOCK_BYTES);
    return err;
}

static enum block_state state_of(const struct map_view *view)
{
    return view->entry.address == ADDRESS_NONE       ? BLOCK_HOLE
           : view->entry.address == ADDRESS_RESERVED ? BLOCK_RESERVED
           : view->entry.address == ADDRESS_LOST     ? BLOCK_LOST
                                                     : BLOCK_DATA;
}

int WAITS pool_probe(struct pool *pool, struct block_range range, enum block_state *state,
                     uint64_t *count)
{
    struct map_view view;
    pool_look(pool, range.volume, range.first, false, &view);
    *state = state_of(&view);
    *count = MIN(range.count, view.count);
    return pool->error;
}

/* Versions are told apart by their layers: checksums can be made to agree, and addresses move. */
int WAITS pool_compare(struct pool *pool, struct block_range range, unsigned base, bool *changed,
                       uint64_t *count)
{
    struct map_view ours, theirs;
    uint64_t tree_version;
    do {
        tree_version = pool->map->tree_version;
        pool_look(pool, base, range.first, false, &theirs);
        pool_look(pool, range.volume, range.first, false, &ours);
    } while (tree_version != pool->map->tree_version);

    enum block_state state = state_of(&ours), other = state_of(&theirs);
    bool are_zeros = state <= BLOCK_RESERVED && other <= BLOCK_RESERVED;
    *changed = !are_zeros &&
               (state != BLOCK_DATA || other != BLOCK_DATA || ours.entry.key != theirs.entry.key);
    *count = MIN(range.count, MIN(ours.count, theirs.count));
    return pool->error;
}

uint64_t pool_cache_blocks(const struct pool *pool)
{
    struct cache_report report = { 0 };
    if (pool->cache)
        cache_describe(pool->cache, &report);
    return report.usable_bytes / BLOCK_BYTES;
}

static struct change change_of(const struct pool *pool, enum record_type type,
                               struct block_range range)
{
    assert(range.volume < VOLUME_NUMBERS);
    assert(range.count && range.first + range.count <= FAMILY_BLOCKS);
    unsigned family = pool->volumes[range.volume]->layer->family->number;
    return (struct change){ type, map_key(family, range.first) + range.volume, range.count };
}

int WAITS pool_write(struct pool *pool, struct block_range range, const struct block_source *source,
                     bool cacheable)
{
    struct change change = change_of(pool, RECORD_DATA, range);
    change.source = source;
    change.cacheable = cacheable;
    return pool_is_locked(pool) ? -ENOKEY : write_log_append(pool, &change);
}

int WAITS pool_reserve(struct pool *pool, struct block_range range)
{
    assert(range.count <= POOL_MAX_RESERVE_BLOCKS);
    struct change change = change_of(pool, RECORD_RESERVE, range);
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
    struct change change = change_of(pool, RECORD_HOLE, range);
    return write_log_append(pool, &change);
}
