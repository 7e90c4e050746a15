/* What sysfs and the mount table tell of how files and block devices lie on each other.
 * These functions block, but open no drive. Free the strings that they return. */
#pragma once

#include <sys/types.h>

#include "common/limits.h"

/* Where some bytes are, below any partitions and loop devices. */
struct place {
    dev_t device; /* A block device, or the one that holds the file. */
    ino_t inode;  /* 0 for a block device. */
    uint64_t start, bytes;
};

/* False unless the path leads to a file or a block device. */
bool topology_locate(const char *path, struct place *place);

/* True if both are in one file or on one disk. */
bool places_share_holder(const struct place *first, const struct place *second);

/* True if `path` is the block device `device`, or can be reached only with its help. */
bool topology_lies_on(const char *path, dev_t device);

/* How the kernel uses the path, such as "/dev/sdb1 is mounted on /srv". NULL if it is not seen to.
 */
char *topology_find_use(const char *path);

/* The file of a loop device, or of the one that a partition is on. Otherwise NULL. */
char *topology_backing_file(dev_t device);

/* A block device's attribute in sysfs, or 0. */
uint64_t topology_read_number(dev_t device, const char *name);

/* The sysfs directory of a disk, or of the one that a partition is on. */
char *topology_disk_directory(dev_t device);

/* Leaves it empty if the disk has none. */
void topology_read_serial(const char *disk_directory, char serial[DRIVE_SERIAL_MAX_BYTES + 1]);
