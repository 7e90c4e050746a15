/* The control commands of the kernel's ublk driver. Each blocks, and some until the device's queue
 * has been served, so none may run on the pool's thread. */
#pragma once

#include <linux/ioctl.h>
#include <linux/ublk_cmd.h>

#include "common/base.h"

/* These came after Linux 6.1, whose headers Debian 12 has. */
enum { UBLK_COMMAND_DELETE_ASYNC = 0x14, UBLK_COMMAND_UPDATE_SIZE = 0x15 };
enum { UBLK_FEATURE_ENCODED_COMMANDS = 1 << 6, UBLK_FEATURE_UPDATE_SIZE = 1 << 10 };

#define UBLK_CONTROL_PATH "/dev/ublk-control"

struct ublk_command {
    unsigned number; /* UBLK_CMD_ADD_DEV and so on. */
    unsigned device;
    void *buffer;
    size_t buffer_bytes;
    uint64_t argument;
};

int ublk_control(const struct ublk_command *command);
