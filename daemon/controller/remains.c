#include "controller/remains.h"

#include <string.h>

#include "drive/label.h"
#include "drive/open.h"

/* `set` is empty, and takes the device. */
static int WAITS erase_if_member(struct drive_set *set, struct device *device, struct pool_id id)
{
    struct drive *drive = drive_set_add(set, 0, DRIVE_DATA);
    drive_connect(drive, device);
    /* Read again, since the scan held no lock. */
    struct drive_label label;
    int err = label_read(device, &label);
    if (err || memcmp(label.pool_id, id.words, sizeof id.words) != 0)
        return err;
    drive->size_bytes = label.size_bytes;
    return label_erase_all(set);
}

static void WAITS erase_member(const struct sighting *member)
{
    struct drive_set set = { .impatient = true };
    memcpy(set.name, member->identity.name, sizeof set.name);
    struct device *device;
    int err = device_open(member->path, DEVICE_EXCLUSIVE, &device, &(struct error){})
                  ?: erase_if_member(&set, device, member->identity.id);
    drive_set_clear(&set);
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
