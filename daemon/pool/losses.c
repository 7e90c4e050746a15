/* What is known to be beyond repair. */
#include "pool/blocks.h"
#include "pool/internal.h"

enum { MAX_UNREADABLE_KEYS = 65536 };

void pool_announce_loss(struct pool *pool, uint64_t key)
{
    const struct volume_record *volume = records_find_viewer(pool, key);
    if (volume)
        event_note(EVENT_BLOCK_LOST, pool->set.name, volume->settings.name,
                   "%s %s/%s: the block at byte %ju is beyond repair. It gives errors %s.",
                   volume->snapshot_of ? "Snapshot" : "Volume", pool->set.name,
                   volume->settings.name, (uintmax_t)(key_block(key) * BLOCK_BYTES),
                   volume->snapshot_of ? "there, and in the volumes that still share it"
                                       : "until it is written again");
}

void pool_note_unreadable(struct pool *pool, uint64_t key)
{
    if (pool->unreadable.entry_count < MAX_UNREADABLE_KEYS)
        table_put(&pool->unreadable, (struct map_entry){ key });
    pool_announce_loss(pool, key);
}

void pool_forget_pruned_losses(struct pool *pool)
{
    for (const struct map_entry *entry = table_from(&pool->unreadable, 0); entry;) {
        uint64_t key = entry->key;
        if (!lineage_layer_at(&pool->map->lineage, key))
            table_erase(&pool->unreadable, key, key + 1);
        entry = table_from(&pool->unreadable, key + 1);
    }
}

bool WAITS pool_find_lost(struct pool *pool, unsigned number, uint64_t offset,
                          struct lost_range *range)
{
    uint64_t size_bytes = pool_volume(pool, number)->settings.size_bytes;
    uint64_t block = divide_up(offset, BLOCK_BYTES), end = divide_up(size_bytes, BLOCK_BYTES);
    *range = (struct lost_range){ 0 };
    /* Or each of a thousand snapshots would read its family's map, to find nothing. */
    if (number >= VOLUME_NUMBERS && !pool->has_met_lost_page && !pool_count_lost_blocks(pool))
        return false;
    struct map_view view;
    for (uint64_t probes = 1; block < end; block += view.count, probes++) {
        pool_look(pool, number, block, false, &view);
        bool is_lost =
            view.entry.address == ADDRESS_LOST ||
            (address_is_cell(view.entry.address) && table_find(&pool->unreadable, view.entry.key));
        if (pool->error || (range->length && !is_lost))
            break;
        if (is_lost) {
            range->offset = range->length ? range->offset : block * BLOCK_BYTES;
            range->length = MIN((block + view.count) * BLOCK_BYTES, size_bytes) - range->offset;
        }
        if (probes % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
    return range->length;
}

static uint64_t doubtful_blocks(const struct pool *pool, const struct pool_volume *volume)
{
    uint64_t start = map_key(volume->layer->family->number, 0), keys = 0;
    uint64_t end = start + divide_up(volume->record.settings.size_bytes, BLOCK_BYTES) * KEY_STEP;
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
            count += doubtful_blocks(pool, pool->volumes[number]);
    return count;
}
