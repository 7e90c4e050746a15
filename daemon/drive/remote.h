/* Exports of NBD servers, through libnbd. Nothing locks them, and a lost connection stays lost. */
#pragma once

#include "drive/open.h"

/* As device_open_within, which fills in the device's path. With NEVER, as device_open. */
int WAITS remote_open(const char *uri, enum device_access access, uint64_t patience_ns,
                      struct device **device, struct error *error);
