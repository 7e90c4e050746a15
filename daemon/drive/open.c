#include "drive/open.h"

#include <string.h>

#include "drive/local.h"
#include "drive/remote.h"

int WAITS device_open(const char *name, enum device_access access, struct device **device,
                      struct error *error)
{
    char absolute[DRIVE_PATH_MAX_BYTES + 1];
    int err = device_name_absolute(name, NULL, absolute, error);
    if (err)
        return err;
    err =
        (device_name_is_uri(absolute) ? remote_open : local_open)(absolute, access, device, error);
    if (err)
        return err;

    memcpy((*device)->path, absolute, strlen(absolute) + 1);
    (*device)->size_bytes = round_down((*device)->size_bytes, BLOCK_BYTES);
    return 0;
}
