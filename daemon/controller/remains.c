#include "controller/remains.h"

#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"
#include "drive/open.h"

static int WAITS erase_label(struct device *device, struct pool_id id)
{
    /* Read again, since the scan held no lock. */
    struct drive_label label;
    int err = label_read(device, &label);
    if (err || memcmp(label.pool_id, id.words, sizeof id.words) != 0)
        return err;

    AUTO_FREE void *zeros = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    return device_write(device, 0, BLOCK_BYTES, zeros)
               ?: device_write(device, label_far_offset(label.size_bytes), BLOCK_BYTES, zeros)
               ?: device_flush(device);
}

static void WAITS erase_member(const struct sighting *member)
{
    struct device *device;
    int err = device_open(member->path, DEVICE_EXCLUSIVE, &device, &(struct error){});
    if (!err) {
        err = erase_label(device, member->identity.id);
        device->close(device);
    }
    if (err)
        log_warning("%s keeps the label of a destroyed pool (%s). Reusing it needs --force.",
                    member->path, strerror(-err));
}

void WAITS remains_erase(const struct sightings *members)
{
    bool confirmed = false;
    for (unsigned i = 0; i < members->count; i++)
        confirmed |= members->items[i].identity.abandoned;

    /* Those that confirm it are free as they are, and stay as proof if this is cut off too. */
    for (unsigned i = 0; confirmed && i < members->count; i++)
        if (!members->items[i].identity.abandoned)
            erase_member(&members->items[i]);
}
