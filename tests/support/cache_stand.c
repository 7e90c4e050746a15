#include "tests/support/cache_stand.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/checksum.h"
#include "tests/support/check.h"

static void stay_inside_area(struct sim_drive *ssd, const struct device_io *io)
{
    assert_in_range(io->offset, AREA_OFFSET, ssd->size_bytes - AREA_OFFSET - io->length);
}

void WAITS stand_open(struct stand *stand)
{
    struct cache_area areas[MAX_SSDS];
    for (unsigned i = 0; i < stand->count; i++) {
        struct drive *drive = drive_set_add(&stand->set, i, DRIVE_CACHE);
        if (!stand->missing[i])
            drive_connect(drive, sim_drive_open(stand->ssds[i]));
        areas[i] =
            (struct cache_area){ drive, AREA_OFFSET, stand->ssds[i]->size_bytes - 2 * AREA_OFFSET };
    }
    stand->cache = cache_open(areas, stand->count, stand->memory_bytes, stand->identity);
    if (!stand->hurried)
        cache_await_index(stand->cache);
    fiber_yield();
}

void WAITS stand_close(struct stand *stand)
{
    cache_close(stand->cache);
    drive_set_clear(&stand->set);
}

void WAITS stand_restart(struct stand *stand)
{
    stand_close(stand);
    stand_open(stand);
}

void WAITS stand_crash(struct stand *stand, void (*how)(struct sim_drive *))
{
    for (unsigned i = 0; i < stand->count; i++)
        how(stand->ssds[i]);
    stand_restart(stand);
}

struct stand *WAITS stand_create(unsigned count, uint64_t area_bytes, size_t memory_bytes)
{
    struct stand *stand = NEW(struct stand);
    *stand = (struct stand){ .count = count,
                             .memory_bytes = memory_bytes,
                             .identity = loop_random(),
                             .buffer = alloc_blocks(MAX_READ_BLOCKS) };
    for (unsigned i = 0; i < count; i++) {
        stand->ssds[i] = sim_drive_create("ssd", area_bytes + 2 * AREA_OFFSET);
        stand->ssds[i]->latency_ns = 10 * MICROSECOND_NS;
        stand->ssds[i]->observe = stay_inside_area;
    }
    stand_open(stand);
    return stand;
}

void WAITS stand_destroy(struct stand *stand)
{
    stand_close(stand);
    for (unsigned i = 0; i < stand->count; i++)
        sim_drive_destroy(stand->ssds[i]);
    free(stand->buffer);
    free(stand);
}

struct cache_report stand_describe(const struct stand *stand)
{
    struct cache_report report;
    cache_describe(stand->cache, &report);
    return report;
}

uint64_t stand_used_blocks(const struct stand *stand)
{
    return stand_describe(stand).used_bytes / BLOCK_BYTES;
}

struct block stand_contents(uint64_t key, uint64_t version)
{
    return (struct block){ { key, version, [BLOCK_BYTES / 8 - 1] = ~key } };
}

void stand_offer_version(struct stand *stand, uint64_t key, uint64_t version)
{
    struct block block = stand_contents(key, version);
    cache_offer(stand->cache, key, &block);
}

void WAITS stand_offer(struct stand *stand, uint64_t first, uint64_t count)
{
    for (uint64_t key = first; key < first + count; key++) {
        stand_offer_version(stand, key, stand->version);
        fiber_sleep(MILLISECOND_NS);
    }
}

uint64_t WAITS stand_read(struct stand *stand, char *buffer, uint64_t first, size_t count,
                          uint64_t version)
{
    struct cache_block blocks[MAX_READ_BLOCKS];
    for (size_t i = 0; i < count; i++) {
        struct block expected = stand_contents(first + i, version);
        blocks[i] = (struct cache_block){ first + i, checksum_block(&expected),
                                          buffer + i * BLOCK_BYTES, .hit = true };
    }
    cache_read(stand->cache, blocks, count);

    uint64_t hits = 0;
    for (size_t i = 0; i < count; i++) {
        struct block expected = stand_contents(first + i, version);
        assert_true(!blocks[i].hit || !memcmp(blocks[i].data, &expected, BLOCK_BYTES));
        hits += blocks[i].hit;
    }
    return hits;
}

uint64_t WAITS stand_hits(struct stand *stand, uint64_t first, uint64_t count)
{
    uint64_t hits = 0;
    for (uint64_t done = 0; done < count; done += MAX_READ_BLOCKS)
        hits += stand_read(stand, stand->buffer, first + done, MIN(count - done, MAX_READ_BLOCKS),
                           stand->version);
    return hits;
}

uint64_t WAITS stand_read_through(struct stand *stand, uint64_t first, uint64_t count)
{
    uint64_t hits = 0;
    for (uint64_t key = first; key < first + count; key++) {
        if (stand_hits(stand, key, 1))
            hits++;
        else
            stand_offer(stand, key, 1);
    }
    return hits;
}
