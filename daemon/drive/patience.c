/* A path that is being reset fails every read for a moment, which says nothing about the data.
 * A bad sector fails alone. Reading the drive's labels tells the two apart. */
#include <stdlib.h>

#include "common/alloc.h"
#include "drive/label.h"

enum { BAD_SECTOR_TRIES = 8 };
#define MAX_OUTAGE_NS (10 * SECOND_NS)

static bool WAITS reads_anything(struct drive *drive)
{
    AUTO_FREE void *block = alloc_blocks(1);
    return !drive_read(drive, 0, BLOCK_BYTES, block) ||
           !drive_read(drive, label_far_offset(drive->size_bytes), BLOCK_BYTES, block);
}

int WAITS drive_read_patiently(struct drive *drive, uint64_t offset, size_t length, void *data)
{
    uint64_t waited_ns = 0;
    for (unsigned tries = 0;;) {
        int err = drive_read(drive, offset, length, data);
        if (!err || drive->state != DRIVE_ONLINE)
            return err;
        if (reads_anything(drive)) {
            if (++tries == BAD_SECTOR_TRIES)
                return err;
        } else if (waited_ns >= MAX_OUTAGE_NS) {
            drive_fail(drive, "it cannot be read", err);
        } else {
            uint64_t pause_ns = MILLISECOND_NS + waited_ns / 2;
            fiber_sleep(pause_ns);
            waited_ns += pause_ns;
        }
    }
}
