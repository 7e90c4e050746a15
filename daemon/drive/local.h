/* Files and block devices, through the loop's ring. */
#pragma once

#include "drive/open.h"

/* As device_open_within, which fills in the device's path. */
int WAITS local_open(const char *path, enum device_access access, uint64_t patience_ns,
                     struct device **device, struct error *error);
