/* The host's side of a block device: its sysfs attributes, its users, and the programs that manage
 * it. A device is named as the kernel names it: "ublkb0". Everything here blocks. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Reads the first line of /sys/block/DEVICE/ATTRIBUTE. */
int host_read_attribute(const char *device, const char *attribute, char *text, size_t size);
int host_write_attribute(const char *device, const char *attribute, const char *text);

int host_device_number(const char *device, dev_t *number);

/* These do what they can. The caller looks at the outcome itself. */
void host_load_module(const char *module);
void host_await_udev(void);
void host_reread_partitions(const char *device);

/* Each gives -EBUSY and names a user of the device or of one of its partitions. */
int host_check_unmounted(const char *device, struct error *error);
/* The device must be served. */
int host_check_unused(const char *device, struct error *error);
