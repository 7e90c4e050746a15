#include "raid/discard.h"

void WAITS raid_discard(struct raid *raid, const struct segment *segment)
{
    uint32_t rows = segment->geometry.rows, step = DEVICE_MAX_DISCARD_BYTES / BLOCK_BYTES;
    struct drive_io discards[POOL_MAX_WIDTH];
    for (uint32_t row = 0; row < rows; row += step) {
        struct latch latch = { 0 };
        for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
            discards[column] = (struct drive_io){
                .request = { DEVICE_DISCARD, segment_offset(segment, column, row),
                             (size_t)MIN(step, rows - row) * BLOCK_BYTES },
                .may_skip = true,
            };
            struct drive *drive = raid_drive(raid, segment, column);
            if (!drive->refuses_discards && !placement_is_retired(raid, segment->columns[column]))
                drive_submit_latched(drive, &discards[column], &latch);
        }
        latch_wait(&latch);
    }
}
