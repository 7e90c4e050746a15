/* Exports of NBD servers, through libnbd. Nothing locks them, and a lost connection stays lost. */
#pragma once

#include "drive/open.h"

/* As device_open, which fills in the device's path. */
int WAITS remote_open(const char *uri, enum device_access access, struct device **device,
                      struct error *error);
