#include "drive/open.h"

#include <string.h>

#include "drive/local.h"
#include "drive/remote.h"
#include "runtime/loop.h"

int WAITS device_open_within(const char *name, enum device_access access, uint64_t patience_ns,
                             struct device **device, struct error *error)
{
    char absolute[DRIVE_PATH_MAX_BYTES + 1];
    int err = device_name_absolute(name, NULL, absolute, error);
    if (err)
        return err;
    err = (device_name_is_uri(absolute) ? remote_open : local_open)(absolute, access, patience_ns,
                                                                    device, error);
    if (err)
        return err;

    memcpy((*device)->path, absolute, strlen(absolute) + 1);
    (*device)->size_bytes = round_down((*device)->size_bytes, BLOCK_BYTES);
    return 0;
}

int WAITS device_open(const char *name, enum device_access access, struct device **device,
                      struct error *error)
{
    return device_open_within(name, access, NEVER, device, error);
}
