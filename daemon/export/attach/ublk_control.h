/* The commands of the kernel's ublk driver. */
#pragma once

#include <liburing.h>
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

/* Blocks, for some commands until the device's queue has been served. */
int ublk_control(const struct ublk_command *command);

/* Gives the descriptor for a device's queue, which only one may hold, or -EBUSY. */
int ublk_open_queue(const struct ublksrv_ctrl_dev_info *info);

/* Maps the table in which the kernel describes each tag's request. */
int ublk_map_descriptors(int fd, const struct ublksrv_ctrl_dev_info *info,
                         const struct ublksrv_io_desc **descriptors);
void ublk_unmap_descriptors(const struct ublksrv_ctrl_dev_info *info,
                            const struct ublksrv_io_desc *descriptors);

/* Fills an entry with a command for one tag. `features` are the device's flags. */
void ublk_prepare_command(struct io_uring_sqe *entry, int fd, uint64_t features, unsigned number,
                          const struct ublksrv_io_cmd *command);
