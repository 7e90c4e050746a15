/* Serves the requests of a ublk device from a LUN, on the pool's ring. */
#pragma once

#include "export/attach/driver.h"
#include "export/attach/ublk_control.h"

#define UBLK_MAX_REQUEST_BYTES (512 * KIB)

struct ublk_queue;

/* Makes the buffers that a pool's queues share, if need be. It comes before the next. */
void WAITS ublk_queue_prepare(struct attach_context *context);

/* Joins the LUN. On 0 the kernel has a fetch for every tag, so the device can go on. The
 * queue serves until the device is removed or the LUN's users are told to stop. */
int WAITS ublk_queue_open(struct attach_context *context, struct lun *lun,
                          const struct ublksrv_ctrl_dev_info *info, struct ublk_queue **queue);

/* Stops serving, and leaves the LUN. What has not been answered waits for the next server. */
void WAITS ublk_queue_close(struct ublk_queue *queue);
