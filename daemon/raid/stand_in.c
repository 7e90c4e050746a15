#include "raid/stand_in.h"

#include "raid/parity.h"

/* Of the repair buffers, so that several can be under way. */
#define MAX_SOURCE_BYTES (512 * KIB)

/* Counts the reads, from the first on, that can be worked out together. */
static size_t measure_stretch(const struct block_read *reads, size_t count)
{
    unsigned fill = cell_at(reads->address).fill;
    size_t taken = 1;
    while (taken < count && cell_at(reads[taken].address).fill == fill &&
           (taken + 1) * fill * BLOCK_BYTES <= MAX_SOURCE_BYTES)
        taken++;
    return taken;
}

static bool WAITS read_sources(struct raid *raid, struct cell cell, const unsigned *sources,
                               uint8_t **cells, size_t bytes)
{
    const struct segment *segment = raid_segment(raid, cell.segment_id);
    struct drive_io reads[POOL_MAX_WIDTH];
    struct latch latch = { 0 };
    for (unsigned i = 0; i < cell.fill; i++) {
        reads[i] = (struct drive_io){
            .request = { DEVICE_READ, segment_offset(segment, sources[i], cell.row), bytes,
                         cells[i], .hasty = true },
        };
        drive_submit_latched(raid_drive(raid, segment, sources[i]), &reads[i], &latch);
    }
    latch_wait(&latch);

    for (unsigned i = 0; i < cell.fill; i++)
        if (reads[i].result)
            return false;
    return true;
}

static void WAITS stand_in_for_stretch(struct raid *raid, unsigned column, struct block_read *reads,
                                       size_t count)
{
    struct cell cell = cell_at(reads->address);
    cell.column = column;
    size_t bytes = count * BLOCK_BYTES;
    uint8_t *buffer = buffer_acquire(raid->repair_buffers, cell.fill * bytes);
    uint8_t *cells[POOL_MAX_WIDTH];
    for (unsigned i = 0; i < cell.fill; i++)
        cells[i] = buffer + i * bytes;

    unsigned sources[POOL_MAX_WIDTH];
    if (cell.fill && raid_list_sources(raid, cell, sources) >= cell.fill &&
        read_sources(raid, cell, sources, cells, bytes)) {
        parity_decode(&raid_segment(raid, cell.segment_id)->geometry, cell.fill, sources, cells,
                      column, reads->data, bytes);
        for (struct block_read *read = reads; read < reads + count; read++)
            if (checksum_block(read->data) == read->checksum)
                read->result = 0;
    }
    buffer_release(raid->repair_buffers, buffer);
}

void WAITS raid_stand_in(struct raid *raid, unsigned column, struct block_read *reads, size_t count)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        taken = measure_stretch(&reads[done], count - done);
        if (taken > 1)
            stand_in_for_stretch(raid, column, &reads[done], taken);
    }
}
