/* What an error says about a drive: a bad sector, a bad region, or a bad drive. */
#include <string.h>

#include "common/error.h"
#include "drive/set.h"
#include "runtime/event.h"

/* A drive fails once more than one read in five has, in this many different places. */
enum { READ_ERROR_WEIGHT = 4, MAX_READ_ERRORS = 64 };

void drive_take_out(struct drive *drive, enum drive_trouble trouble, const char *reason)
{
    struct drive_set *set = drive->set;
    if (drive->state == DRIVE_ONLINE)
        drive->out_since_ns = loop_now_ns();
    drive->state = trouble == TROUBLE_STALLED ? DRIVE_MISSING : DRIVE_FAILED;
    drive->trouble = trouble;
    drive->absences++;
    drive_mark_absent(drive);
    bool may_be_innocent = trouble <= TROUBLE_VANISHED;
    event_note(may_be_innocent ? EVENT_DRIVE_ABSENT : EVENT_DRIVE_FAILED, set->name, drive->path,
               "Pool %s: drive %u (%s) %s: %s.", set->name, drive->id, drive->path,
               may_be_innocent ? "counts as absent" : "has failed", reason);
    if (set->failed)
        set->failed(set, drive);
}

void drive_fail(struct drive *drive, const char *cause, int err)
{
    if (drive->state != DRIVE_ONLINE)
        return;
    struct error reason;
    error_set(&reason, err, "%s: %s", cause, strerror(-err));
    drive_take_out(drive, err == -ENODEV ? TROUBLE_VANISHED : TROUBLE_ERRORS, reason.text);
}

bool drive_is_dispensable(const struct drive *drive)
{
    bool out[POOL_MAX_DRIVES] = { 0 };
    out[drive->id] = true;
    return !drive_is_vital(drive) || drive_set_can_spare(drive->set, out);
}

void drive_lapse(struct drive *drive)
{
    drive->absences++;
    drive_mark_absent(drive);
    drive->set->failed(drive->set, drive);
}

static void blame_write(const struct drive_io *io, int err)
{
    struct drive *drive = io->drive;
    struct drive_set *set = drive->set;
    if (io->segment_nonce && set->retire && set->retire(drive, io->remainder.offset)) {
        drive->counters->unwritable_offset = io->remainder.offset;
        if (!io->may_skip)
            drive_lapse(drive);
    } else if (!io->may_skip || drive_is_dispensable(drive)) {
        drive_fail(drive,
                   io->request.operation == DEVICE_WRITE ? "a write failed" : "a flush failed",
                   err);
    }
}

/* A drive that still reads something is worth more than none. */
static void blame_read(const struct drive_io *io, int err)
{
    struct drive *drive = io->drive;
    uint64_t place = 1 + io->remainder.offset / MIB;
    if (place != drive->last_unreadable_place)
        drive->read_error_score += READ_ERROR_WEIGHT;
    drive->last_unreadable_place = place;
    if (drive->read_error_score >= MAX_READ_ERRORS * READ_ERROR_WEIGHT &&
        drive_is_dispensable(drive))
        drive_fail(drive, "it cannot be read", err);
}

void drive_blame(const struct drive_io *io, int err)
{
    struct drive *drive = io->drive;
    bool reads = io->request.operation == DEVICE_READ;
    ++*(reads ? &drive->counters->read_errors : &drive->counters->write_errors);
    if (drive->state != DRIVE_ONLINE)
        return;
    if (err == -ENODEV) {
        drive_fail(drive, reads ? "it cannot be read" : "a write failed", err);
        return;
    }
    if (io->request.operation != DEVICE_FLUSH)
        event_note(EVENT_DRIVE_ERROR, drive->set->name, drive->path,
                   "Pool %s: drive %u (%s) could not %s at byte %ju: %s.", drive->set->name,
                   drive->id, drive->path, reads ? "read" : "write",
                   (uintmax_t)io->remainder.offset, strerror(-err));
    (reads ? blame_read : blame_write)(io, err);
}
