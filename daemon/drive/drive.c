#include "drive/drive.h"

#include "drive/watchdog.h"

#define LATE_RETRY_NS (250 * MILLISECOND_NS)
#define STARVED_RETRY_NS (100 * MILLISECOND_NS)

static void send_remainder(struct drive_io *io)
{
    if (io->drive->state != DRIVE_ONLINE || lease_admit(io))
        drive_send(io);
}

static void finish(struct drive_io *io, int result)
{
    static const enum io_kind kinds[] = {
        [DEVICE_READ] = IO_READ,
        [DEVICE_WRITE] = IO_WRITE,
        [DEVICE_FLUSH] = IO_OTHER,
        [DEVICE_DISCARD] = IO_OTHER,
    };
    struct drive *drive = io->drive;
    struct metered_request metered = { kinds[io->request.operation], io->request.length, 1,
                                       io->begun_ns };
    meter_end(drive->meter, metered, result);
    drive->set->starved_count -= io->starved;
    io->result = result;
    traffic_note_end(io);
    for (struct drive_io *held; (held = traffic_next(drive));)
        send_remainder(held);
    latch_lower(&drive->pending);
    io->done(io);
}

static void retry(struct timer *timer)
{
    send_remainder(CONTAINER_OF(timer, struct drive_io, retry));
}

static void wait_for_late_writes(struct drive_io *io, uint64_t until_ns)
{
    struct drive_set *set = io->drive->set;
    if (io->may_skip || set->forsaken) {
        finish(io, -ENOSPC);
        return;
    }
    bool has_waited = io->retry.fire;
    if (!has_waited && log_limit_allows(&set->complaints))
        log_warning("Pool %s: a write to %s waits for %ju s, because an earlier one that was never "
                    "answered could still land on top of it.",
                    set->name, io->drive->path,
                    (uintmax_t)divide_up(until_ns - loop_now_ns(), SECOND_NS));
    /* Meanwhile the drive may go, or the pool fail. */
    timer_start(&io->retry, MIN(until_ns, loop_now_ns() + LATE_RETRY_NS), retry);
}

void drive_send(struct drive_io *io)
{
    struct drive *drive = io->drive;
    struct drive_counters *counters = drive->counters;
    if (drive->state != DRIVE_ONLINE) {
        finish(io, -ENODEV);
        return;
    }
    if (drive->set->read_only && io->request.operation != DEVICE_READ) {
        finish(io, -EROFS);
        return;
    }
    if (io->request.hasty && watchdog_spares_read(drive, io->remainder.offset)) {
        finish(io, -ETIMEDOUT);
        return;
    }
    uint64_t held_until_ns = late_writes_admit(io);
    if (held_until_ns) {
        wait_for_late_writes(io, held_until_ns);
        return;
    }
    switch (io->remainder.operation) {
    case DEVICE_READ:
        counters->reads++;
        counters->read_bytes += io->remainder.length;
        break;
    case DEVICE_WRITE:
        counters->writes++;
        counters->write_bytes += io->remainder.length;
        drive->set->unflushed_bytes += io->remainder.length;
        break;
    case DEVICE_FLUSH:
        counters->flushes++;
        break;
    case DEVICE_DISCARD:
        break;
    }
    io->remainder.background = io->background;
    io->sent_ns = loop_now_ns();
    drive->device->submit(drive->device, &io->remainder);
}

static void wait_for_room(struct drive_io *io)
{
    struct drive_set *set = io->drive->set;
    if (io->may_skip || set->impatient) {
        finish(io, -ENOSPC);
        return;
    }
    if (!set->starved_count && log_limit_allows(&set->complaints))
        log_warning("Pool %s: there is no room left under %s. Writes wait until there is.",
                    set->name, io->drive->path);
    set->starved_count += !io->starved;
    io->starved = true;
    timer_start(&io->retry, loop_now_ns() + STARVED_RETRY_NS, retry);
}

static void device_answered(struct device_io *remainder, int result)
{
    struct drive_io *io = CONTAINER_OF(remainder, struct drive_io, remainder);
    late_writes_note_end(io, result);
    int progress = device_progress(remainder, result);
    if (progress == -ETIMEDOUT && io->drive->state != DRIVE_ONLINE) {
        finish(io, -ENODEV);
    } else if (progress == -ETIMEDOUT && remainder->hasty && io->drive->sluggish_ns) {
        finish(io, progress);
    } else if (progress < 0 && progress != -ENODEV && remainder->operation == DEVICE_DISCARD) {
        io->drive->refuses_discards = true;
        finish(io, 0);
    } else if (progress == -ENOSPC) {
        wait_for_room(io);
    } else if (progress < 0) {
        drive_blame(io, progress);
        finish(io, progress);
    } else if ((size_t)progress < remainder->length) {
        remainder->offset += progress;
        remainder->length -= progress;
        remainder->data = (char *)remainder->data + progress;
        send_remainder(io);
    } else {
        if (remainder->operation == DEVICE_READ && io->drive->read_error_score)
            io->drive->read_error_score--;
        io->drive->writes_done += remainder->operation == DEVICE_WRITE;
        finish(io, 0);
    }
}

void drive_submit(struct drive *drive, struct drive_io *io)
{
    io->drive = drive;
    io->remainder = io->request;
    io->remainder.done = device_answered;
    io->retry = (struct timer){ 0 };
    io->starved = false;
    io->note = NULL;
    io->sent_ns = NEVER;
    io->begun_ns = meter_begin(drive->meter);
    latch_raise(&drive->pending);
    if (traffic_admit(io))
        send_remainder(io);
}

static void lower_latch(struct drive_io *io)
{
    latch_lower(io->context);
}

void drive_submit_latched(struct drive *drive, struct drive_io *io, struct latch *latch)
{
    io->done = lower_latch;
    io->context = latch;
    latch_raise(latch);
    drive_submit(drive, io);
}

int WAITS drive_execute(struct drive *drive, struct drive_io *io)
{
    struct latch latch = { 0 };
    drive_submit_latched(drive, io, &latch);
    latch_wait(&latch);
    io->context = NULL;
    return io->result;
}

static int WAITS transfer(struct drive *drive, struct device_io request)
{
    struct drive_io io = { .request = request, .may_skip = !drive_is_vital(drive) };
    return drive_execute(drive, &io);
}

int WAITS drive_read(struct drive *drive, uint64_t offset, size_t length, void *data)
{
    return transfer(drive, (struct device_io){ DEVICE_READ, offset, length, data });
}

int WAITS drive_write(struct drive *drive, uint64_t offset, size_t length, const void *data)
{
    return transfer(drive, (struct device_io){ DEVICE_WRITE, offset, length, (void *)data });
}

int WAITS drive_flush(struct drive *drive)
{
    WITH_MUTEX(&drive->flushing);
    uint64_t covered = drive->writes_done;
    if (covered == drive->writes_flushed)
        return drive->state == DRIVE_ONLINE ? 0 : -ENODEV;
    int err = transfer(drive, (struct device_io){ DEVICE_FLUSH });
    if (!err)
        drive->writes_flushed = covered;
    return err;
}

int WAITS drive_flush_anyway(struct drive *drive)
{
    drive->writes_done++;
    return drive_flush(drive);
}
