/* The life of a ublk device. With the recovery flags it outlasts its server, and the kernel sends
 * the next one every request that was not answered. */
#include <stdlib.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach/host.h"
#include "export/attach/ublk_queue.h"
#include "export/attach/ublk_stand_in.h"
#include "runtime/loop.h"
#include "runtime/worker.h"

enum { SECTOR_SHIFT = 9, BLOCK_SHIFT = 12 };

#define REQUIRED_FEATURES                                                                          \
    (UBLK_F_NEED_GET_DATA | UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE)
#define MAX_ZERO_BYTES GIB

/* A dead server's ring, and so its device, is held until the drives have finished its requests. */
#define RECOVERY_WAIT_NS (45 * SECOND_NS)
#define FIRST_RETRY_NS MILLISECOND_NS
#define LAST_RETRY_NS (100 * MILLISECOND_NS)

struct ublk_device {
    struct attachment attachment;
    struct ublksrv_ctrl_dev_info info;
    struct ublk_queue *queue;
};

static int run_command(void *command)
{
    return ublk_control(command);
}

static int WAITS control(const struct ublk_device *device, struct ublk_command command)
{
    command.device = device->attachment.record.index;
    return run_blocking(run_command, &command);
}

static int probe(void)
{
    return access(UBLK_CONTROL_PATH, R_OK | W_OK) ? -errno : 0;
}

static int find(const struct attach_record *record)
{
    struct ublksrv_ctrl_dev_info info = {};
    int err = ublk_control(
        &(struct ublk_command){ UBLK_CMD_GET_DEV_INFO, record->index, &info, sizeof info });
    if (err == -ENOENT || (!err && info.ublksrv_flags != record->token))
        return -ENODEV;
    return err;
}

static int tune(const char *device)
{
    /* Not a limit. If a scheduler is set later, every tag can be in use, and then this is how often
     * Linux 6.12 looks whether the server has died. */
    return host_write_attribute(device, "queue/io_timeout", "1000");
}

/* The plain command waits until every user of the device has closed it. */
static int remove_device(const struct attach_record *record)
{
    int err = ublk_control(&(struct ublk_command){ UBLK_COMMAND_DELETE_ASYNC, record->index });
    if (err == -EOPNOTSUPP || err == -ENODEV)
        err = ublk_control(&(struct ublk_command){ UBLK_CMD_DEL_DEV, record->index });
    return err;
}

static void WAITS release(struct attachment *attachment)
{
    struct ublk_device *device = CONTAINER_OF(attachment, struct ublk_device, attachment);
    if (device->queue)
        ublk_queue_close(device->queue);
    free(device);
}

static int WAITS add(struct ublk_device *device)
{
    const struct attach_record *record = &device->attachment.record;
    device->info = (struct ublksrv_ctrl_dev_info){
        .dev_id = record->index,
        .nr_hw_queues = 1,
        /* Linux 6.12 notices a server's death through an idle tag, so one is never used. */
        .queue_depth = record->options.queue_depth + 1,
        .max_io_buf_bytes = UBLK_MAX_REQUEST_BYTES,
        .flags = REQUIRED_FEATURES | UBLK_FEATURE_UPDATE_SIZE,
        .ublksrv_flags = record->token,
    };
    int err = control(device, (struct ublk_command){ UBLK_CMD_ADD_DEV, .buffer = &device->info,
                                                     .buffer_bytes = sizeof device->info });
    if (!err && (device->info.flags & REQUIRED_FEATURES) != REQUIRED_FEATURES)
        return -EOPNOTSUPP;
    return err;
}

static int WAITS describe(struct ublk_device *device, const struct lun *lun)
{
    uint64_t size_bytes = lun_record(lun)->settings.size_bytes;
    struct ublk_params parameters = {
        .len = sizeof parameters,
        .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
        .basic = { .attrs = lun_is_read_only(lun) ? UBLK_ATTR_READ_ONLY
                                                  : UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA,
                   .logical_bs_shift = SECTOR_SHIFT,
                   .physical_bs_shift = BLOCK_SHIFT,
                   .io_min_shift = BLOCK_SHIFT,
                   .io_opt_shift = BLOCK_SHIFT,
                   .max_sectors = device->info.max_io_buf_bytes / SECTOR_BYTES,
                   .dev_sectors = size_bytes / SECTOR_BYTES },
        .discard = { .discard_granularity = BLOCK_BYTES,
                     .max_discard_sectors = MAX_ZERO_BYTES / SECTOR_BYTES,
                     .max_write_zeroes_sectors = MAX_ZERO_BYTES / SECTOR_BYTES,
                     .max_discard_segments = 1 },
    };
    return control(device, (struct ublk_command){ UBLK_CMD_SET_PARAMS, .buffer = &parameters,
                                                  .buffer_bytes = sizeof parameters });
}

static int WAITS try_recovery(struct ublk_device *device)
{
    int err = control(device, (struct ublk_command){ UBLK_CMD_START_USER_RECOVERY });
    /* A controller began a recovery, and died. */
    if (err == -EINVAL)
        return ublk_stand_in_finish_fetching(&device->info) ?: -EBUSY;
    return err;
}

/* Nothing says when the kernel has let go of the last server. The tries thin out as time passes. */
static int WAITS begin_recovery(struct ublk_device *device)
{
    int err = control(device, (struct ublk_command){ UBLK_CMD_GET_DEV_INFO, .buffer = &device->info,
                                                     .buffer_bytes = sizeof device->info });
    if (err)
        return err;
    uint64_t started_ns = loop_now_ns();
    while ((err = try_recovery(device)) == -EBUSY) {
        uint64_t waited_ns = loop_now_ns() - started_ns;
        if (waited_ns > RECOVERY_WAIT_NS || device->attachment.context->closing)
            break;
        fiber_sleep(MIN(FIRST_RETRY_NS + waited_ns / 16, LAST_RETRY_NS));
    }
    return err;
}

static int WAITS resume(struct attach_context *context, const struct attach_record *record,
                        struct lun *lun, struct attachment **attachment)
{
    struct ublk_device *device = NEW(struct ublk_device);
    device->attachment = (struct attachment){ .context = context, .record = *record };
    ublk_queue_prepare(context);
    int err = begin_recovery(device)
                  ?: ublk_queue_open(context, lun, &device->info, &device->queue)
                  ?: control(device, (struct ublk_command){ UBLK_CMD_END_USER_RECOVERY,
                                                            .argument = getpid() });
    if (err)
        release(&device->attachment);
    else
        *attachment = &device->attachment;
    return err;
}

static int WAITS create(struct attach_context *context, const struct attach_record *record,
                        int claim_fd, struct lun *lun, struct attachment **attachment)
{
    struct ublk_device device = { .attachment.record = *record };
    return add(&device)
               ?: describe(&device, lun)
               ?: ublk_stand_in_start(&device.info, lun, claim_fd)
               ?: resume(context, record, lun, attachment);
}

static int WAITS grow(struct attachment *attachment, uint64_t size_bytes)
{
    struct ublk_device *device = CONTAINER_OF(attachment, struct ublk_device, attachment);
    if (!(device->info.flags & UBLK_FEATURE_UPDATE_SIZE))
        return 0;
    return control(device, (struct ublk_command){ UBLK_COMMAND_UPDATE_SIZE,
                                                  .argument = size_bytes / SECTOR_BYTES });
}

const struct attach_driver ublk_driver = {
    .module = "ublk_drv",
    .max_queue_depth = 1024,
    .probe = probe,
    .find = find,
    .tune = tune,
    .remove = remove_device,
    .create = create,
    .resume = resume,
    .grow = grow,
    .release = release,
};
