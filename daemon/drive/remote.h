/* Exports of NBD servers, through libnbd. Nothing locks them.
 *
 * A device is one connection, and is gone with it. The server may have lost its cache meanwhile, so
 * a flush on a new connection must not vouch for writes on the old: the drive has to return. */
#pragma once

#include "drive/open.h"

/* As device_open_within, which fills in the device's path. With NEVER, as device_open. */
int WAITS remote_open(const char *uri, enum device_access access, uint64_t patience_ns,
                      struct device **device, struct error *error);
