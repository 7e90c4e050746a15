/* A ublk server that lives for a moment, in a process of its own, and leaves its device paused. It
 * takes the two steps that a controller must not be killed in, or cannot take itself. */
#pragma once

#include "export/attach/driver.h"
#include "export/attach/ublk_control.h"

/* Starts a new device. Linux 6.12 reads the partition table meanwhile, under a lock that recovery
 * and removal need too, so a server that died then would leave the device stuck until a reboot. The
 * stand-in passes those reads to `lun`, and fails them if the controller has gone.
 * It keeps `claim_fd` open while it lives. */
int WAITS ublk_stand_in_start(const struct ublksrv_ctrl_dev_info *info, struct lun *lun,
                              int claim_fd);

/* Linux 6.12 lets a recovery begin only if the last one got its fetches. This sends them for a
 * controller that died first. -EBUSY if that one still has the device open. */
int WAITS ublk_stand_in_finish_fetching(const struct ublksrv_ctrl_dev_info *info);
