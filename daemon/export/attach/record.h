/* What the next controller, and udev, need to know about an attached device.
 *
 * A record is a file of KEY=VALUE lines in the run directory. It is written before its device is
 * made and removed after the device has gone, so no kill leaves a device without one. The kernel
 * keeps the record's token with the device, which tells it from a later one of the same name.
 *
 * Everything here blocks. */
#pragma once

#include "export/attach.h"

struct attach_record {
    uint64_t token;                /* Random. */
    unsigned index;                /* The 3 of "ublkb3". */
    struct attach_options options; /* With the defaults filled in. */
    struct pool_id pool;
    uint64_t volume_tag;
    char volume[LUN_NAME_MAX_BYTES + 1];
    bool unfinished; /* Its queue has not been set up yet. */
};

/* "ublkb3" */
struct kernel_name {
    char text[16];
};

struct kernel_name record_device(const struct attach_record *record);

/* True if the volume had another name. */
bool record_rename(struct attach_record *record, const char *volume);

/* A report without the device's path and number. */
struct attach_report record_report(const struct attach_record *record);

/* Writes the record, and shows it to udev under the device's name.
 *   -EEXIST  another record has that name; this one is saved all the same */
int record_save(const char *run_directory, const struct attach_record *record);

void record_remove(const char *run_directory, const struct attach_record *record);

/* Every record, whether or not its device still exists. Free the array. */
size_t record_load_all(const char *run_directory, struct attach_record **records);

/* Says that the device is being made, until the descriptor that this gives and its copies are
 * closed, or the record is saved again. -EWOULDBLOCK if it is claimed already. */
int record_claim(const char *run_directory, const struct attach_record *record);

/* The files themselves. A name is a prefix and hexadecimal digits. */
int record_write(const char *directory, const char *name, const struct attach_record *record,
                 bool sync);
size_t record_read_all(const char *directory, const char *prefix, struct attach_record **records);
