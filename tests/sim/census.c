#include "tests/sim/census.h"

#include <inttypes.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "raid/dead_cells.h"

void WAITS census_await_freeing(struct rig *rig)
{
    pool_settle(rig->pool, NEVER);
    while (rig_is_sound(rig) && pool_is_freeing(rig->pool))
        fiber_sleep(10 * MILLISECOND_NS);
    pool_settle(rig->pool, NEVER);
}

/* `seen` has each version's key, with its number of viewers and the first one's slot. */
static uint64_t WAITS note_versions(struct slot *slot, struct table *seen)
{
    uint64_t count = 0;
    struct map_view view;
    /* Without its drives, a pool gives an error for one block after another. */
    for (uint64_t block = 0; block < FAMILY_BLOCKS && rig_is_sound(slot->rig);
         block += view.count) {
        pool_look(slot->rig->pool, volume_record(slot->volume)->number, block, false, &view);
        if (!view.entry.address)
            continue;
        const struct segment *segment = raid_segment_at(slot->rig->pool->raid, view.entry.address);
        EXPECT(!segment || !dead_cells_have(segment, view.entry.address),
               "a live cell is marked as dead");
        const struct map_entry *known = table_find(seen, view.entry.key);
        table_put(seen, (struct map_entry){ view.entry.key, known ? known->address + 1 : 1,
                                            slot - slot->rig->slots });
        count++;
        view.count = 1;
    }
    return count;
}

static uint64_t count_exclusive(const struct slot *slot, const struct table *seen)
{
    uint64_t count = 0;
    for (const struct map_entry *version = table_from(seen, 0); version;
         version = table_from(seen, version->key + 1))
        count += version->address == 1 && slot->rig->slots + version->checksum == slot;
    return count;
}

static void check_layers(struct rig *rig, const struct table *seen)
{
    uint64_t blocks = 0;
    lineage_for_each(family, &rig->pool->map->lineage) {
        family_for_each(layer, family) {
            blocks += layer->tally.blocks;
            EXPECT(layer->state != LAYER_DEAD || layer->then.heir == layer,
                   "a dead layer is left, though no branches part there");
        }
    }
    EXPECT(blocks == seen->entry_count, "the tree has %" PRIu64 " blocks, and %zu are seen", blocks,
           seen->entry_count);
    EXPECT(rig_report(rig).used_bytes >= blocks * BLOCK_BYTES, "less is said to be used than is");
}

void WAITS census_take(struct rig *rig)
{
    census_await_freeing(rig);
    CLEANUP(table_clear) struct table seen = { 0 };
    uint64_t visible[ARRAY_COUNT(rig->slots)];
    for_each_image(slot, rig)
        visible[slot - rig->slots] = slot->volume ? note_versions(slot, &seen) : 0;
    if (!rig_is_sound(rig) || rig_report(rig).starved || pool_is_freeing(rig->pool))
        return;

    check_layers(rig, &seen);
    for_each_image(slot, rig) {
        if (!slot->volume)
            continue;
        unsigned number = volume_record(slot->volume)->number;
        uint64_t data = pool_volume_data_bytes(rig->pool, number) / BLOCK_BYTES;
        EXPECT(data == visible[slot - rig->slots],
               "\"%s\" is said to hold %" PRIu64 " blocks, but holds %" PRIu64, slot->settings.name,
               data, visible[slot - rig->slots]);
        uint64_t used = pool_volume_used_bytes(rig->pool, number) / BLOCK_BYTES;
        EXPECT(!slot->of || used == count_exclusive(slot, &seen),
               "destroying \"%s\" is said to free %" PRIu64 " blocks, but frees %" PRIu64,
               slot->settings.name, used, count_exclusive(slot, &seen));
    }
    trial_count(CENSUSES, 1);
}

void census_check_moves(struct rig *rig)
{
    raid_for_each_segment(segment, rig->pool->raid)
        EXPECT(!segment->use.search_map, "the map still names a segment that was emptied");
}

static void WAITS read_block(struct slot *slot, uint64_t offset, void *data)
{
    memset(data, 0, BLOCK_BYTES);
    uint64_t size = slot->settings.size_bytes;
    struct request request = { REQUEST_READ, 0, offset, MIN(BLOCK_BYTES, size - offset), data };
    if (offset < size)
        volume_execute(slot->volume, &request);
}

uint64_t WAITS census_compare(struct slot *slot, struct slot *base)
{
    AUTO_FREE char *blocks = alloc_blocks(2);
    uint64_t size = slot->settings.size_bytes, changed = 0;
    for (uint64_t offset = slot->start; offset < size && rig_is_sound(slot->rig);) {
        struct volume_extent extent;
        struct request request = { REQUEST_EXTENTS,
                                   0,
                                   offset,
                                   size - offset,
                                   .extents = &extent,
                                   .extent_count = 1,
                                   .base = volume_record(base->volume) };
        if (volume_execute(slot->volume, &request))
            break;
        changed += extent.changed ? divide_up(extent.length, BLOCK_BYTES) : 0;
        for (uint64_t at = offset; !extent.changed && at < offset + extent.length;
             at += BLOCK_BYTES) {
            read_block(slot, at, blocks);
            read_block(base, at, blocks + BLOCK_BYTES);
            EXPECT(!memcmp(blocks, blocks + BLOCK_BYTES, MIN(BLOCK_BYTES, size - at)) ||
                       !rig_is_sound(slot->rig),
                   "\"%s\" and \"%s\" differ at %" PRIu64 ", which is not reported",
                   slot->settings.name, base->settings.name, at);
        }
        offset += extent.length;
    }
    trial_progress();
    return changed;
}
