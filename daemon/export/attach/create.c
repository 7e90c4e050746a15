#include "export/attach/create.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "export/attach/device.h"

enum { MIN_QUEUE_DEPTH = 4, DEFAULT_QUEUE_DEPTH = 128 };

/* The message is a clause. */
static int WAITS create_device(struct attach_context *context, struct lun *lun,
                               const struct attach_options *options, struct attachment **attachment,
                               struct error *error)
{
    const struct attach_driver *driver = attach_driver_of(options->via);
    const char *via = attach_via_name(options->via);
    int err = attached_prepare_driver(options->via, error);
    if (err)
        return err;
    if (options->queue_depth < MIN_QUEUE_DEPTH || options->queue_depth > driver->max_queue_depth)
        return error_set(error, -ERANGE, "with %s the queue depth is from %d to %" PRIu64, via,
                         MIN_QUEUE_DEPTH, driver->max_queue_depth);

    struct attach_record record = { .token = loop_random(),
                                    .options = *options,
                                    .pool = context->pool,
                                    .volume_tag = lun_record(lun)->tag,
                                    .unfinished = true };
    record_rename(&record, lun_name(lun));
    for (;; record.index++) {
        int claim_fd = attached_reserve(context->paths->run_dir, &record);
        if (claim_fd < 0) {
            err = error_set(error, claim_fd, "the %s device cannot be recorded in %s and /run (%s)",
                            via, context->paths->run_dir, strerror(-claim_fd));
        } else {
            err = driver->create(context, &record, claim_fd, lun, attachment);
            close(claim_fd);
            if (!err)
                return 0;
            error_set(error, err, "the %s driver refused (%s)", via, strerror(-err));
        }
        attached_remove(context->paths->run_dir, &record);
        if (err != -EEXIST)
            return err;
    }
}

static void suggest_other_ways(const struct attach_context *context, const char *volume,
                               struct error *error)
{
    error_append(error,
                 " No driver is needed to give QEMU or another NBD client the URI "
                 "nbd+unix:///%s?socket=%s, or to make the LUN a file with `nbdfuse FILE "
                 "URI` and that a block device with `losetup`.",
                 volume, context->paths->nbd_socket);
}

int WAITS attachment_create(struct attach_context *context, struct lun *lun,
                            struct attach_options options, struct attachment **attachment,
                            struct error *error)
{
    enum attach_via asked = options.via;
    options.queue_depth = options.queue_depth ? options.queue_depth : DEFAULT_QUEUE_DEPTH;
    if (geteuid()) {
        error_set(error, -EPERM, "Cannot attach %s: lund has to run as root for that.",
                  lun_name(lun));
        suggest_other_ways(context, lun_name(lun), error);
        return -EPERM;
    }

    struct error first, second;
    options.via = asked ? asked : ATTACH_VIA_UBLK;
    int err = create_device(context, lun, &options, attachment, &first);
    if (!err)
        return 0;
    options.via = options.via == ATTACH_VIA_UBLK ? ATTACH_VIA_NBD : ATTACH_VIA_UBLK;
    if (asked) {
        error_set(error, err, "Cannot attach %s: %s.", lun_name(lun), first.text);
        if (err == -ERANGE)
            return err;
        if (!attached_prepare_driver(options.via, &second)) {
            error_append(error, " Try `lunctl attach %s --via %s`.", lun_name(lun),
                         attach_via_name(options.via));
            return err;
        }
    } else {
        if (!(err = create_device(context, lun, &options, attachment, &second)))
            return 0;
        error_set(error, err, "Cannot attach %s: %s, and %s.", lun_name(lun), first.text,
                  second.text);
    }
    if (err != -ERANGE)
        suggest_other_ways(context, lun_name(lun), error);
    return err;
}
