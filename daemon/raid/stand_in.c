#include "raid/stand_in.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "raid/parity.h"

/* So that several can be under way. */
#define MAX_SOURCE_BYTES (STAND_IN_BYTES / 4)

/* Blocks in rows of one fill, which are worked out together. */
struct stretch {
    struct raid *raid;
    struct cell first;
    struct block_read *reads;
    size_t count;
    uint8_t *buffer;
};

static size_t measure_stretch(const struct block_read *reads, size_t count)
{
    unsigned fill = cell_at(reads->address).fill;
    size_t taken = 1;
    while (taken < count && cell_at(reads[taken].address).fill == fill &&
           (taken + 1) * fill * BLOCK_BYTES <= MAX_SOURCE_BYTES)
        taken++;
    return taken;
}

static bool WAITS read_sources(const struct stretch *stretch, const unsigned *sources,
                               uint8_t **cells)
{
    struct cell first = stretch->first;
    const struct segment *segment = raid_segment(stretch->raid, first.segment_id);
    size_t bytes = stretch->count * BLOCK_BYTES;
    struct drive_io reads[POOL_MAX_WIDTH];
    struct latch latch = { 0 };
    for (unsigned i = 0; i < first.fill; i++) {
        cells[i] = stretch->buffer + i * bytes;
        reads[i] = (struct drive_io){
            .request = { DEVICE_READ, segment_offset(segment, sources[i], first.row), bytes,
                         cells[i], .hasty = true },
        };
        drive_submit_latched(raid_drive(stretch->raid, segment, sources[i]), &reads[i], &latch);
    }
    latch_wait(&latch);

    for (unsigned i = 0; i < first.fill; i++)
        if (reads[i].result)
            return false;
    return true;
}

static void WAITS rebuild_stretch(void *argument)
{
    AUTO_FREE struct stretch *stretch = argument;
    struct raid *raid = stretch->raid;
    struct cell first = stretch->first;
    struct block_read *reads = stretch->reads;
    unsigned sources[POOL_MAX_WIDTH];
    uint8_t *cells[POOL_MAX_WIDTH];
    if (raid_list_sources(raid, first, sources) >= first.fill &&
        read_sources(stretch, sources, cells)) {
        parity_decode(&raid_segment(raid, first.segment_id)->geometry, first.fill, sources, cells,
                      first.column, reads->data, stretch->count * BLOCK_BYTES);
        for (struct block_read *read = reads; read < reads + stretch->count; read++)
            if (checksum_block(read->data) == read->checksum)
                read->result = 0;
    }
    buffer_release(raid->stand_in_buffers, stretch->buffer);
}

void WAITS raid_stand_in(struct raid *raid, unsigned column, struct block_read *reads, size_t count,
                         struct latch *latch)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        struct cell first = cell_at(reads[done].address);
        first.column = column;
        taken = measure_stretch(&reads[done], count - done);
        if (taken == 1 || !first.fill)
            continue;
        uint8_t *buffer = buffer_acquire(raid->stand_in_buffers, first.fill * taken * BLOCK_BYTES);
        struct stretch *stretch = NEW(struct stretch);
        *stretch = (struct stretch){ raid, first, &reads[done], taken, buffer };
        latch_spawn(latch, rebuild_stretch, stretch);
    }
}
