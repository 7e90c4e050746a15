#include "drive/lease.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/set.h"
#include "drive/times.h"

#define RENEWAL_NS (LEASE_NS / 2)
#define CONFIRMATION_NS (5 * SECOND_NS)
#define CONFIRMATION_POLL_NS (10 * MILLISECOND_NS)
/* An owner's epoch goes on from the notices that it finds, and has to fit a root. */
#define MAX_EPOCH (UINT64_C(1) << 61)

enum { READ_TRIES = 3 };

static const uint8_t notice_magic[8] = "LUNDNOTE";

struct notice *notice_create(const uint64_t pool_id[2], uint64_t epoch, struct host_id host)
{
    struct notice *notice = alloc_blocks(1);
    *notice = (struct notice){ .pool_id = { pool_id[0], pool_id[1] }, epoch, host };
    memcpy(notice->magic, notice_magic, sizeof notice_magic);
    notice->checksum = stored_checksum(notice, BLOCK_BYTES);
    return notice;
}

bool notice_is_newer(const struct notice *notice, const uint64_t pool_id[2], uint64_t epoch)
{
    return notice->epoch > epoch && notice->epoch < MAX_EPOCH &&
           !memcmp(notice->magic, notice_magic, sizeof notice_magic) &&
           !memcmp(notice->pool_id, pool_id, sizeof notice->pool_id) &&
           notice->checksum == stored_checksum(notice, BLOCK_BYTES) && notice->host.name[0] &&
           !notice->host.name[NAME_MAX_BYTES];
}

bool drive_takes_notices(const struct drive *drive)
{
    return (drive->role == DRIVE_DATA || drive->writes_back) && drive->state == DRIVE_ONLINE &&
           drive->device->shared;
}

static struct lease_term *term_of(const struct drive *drive)
{
    return drive->role == DRIVE_CACHE ? &drive->set->lease.cache : &drive->set->lease.data;
}

/* By half of the drives, so that a slow one holds nothing up. NEVER if there are none. */
static uint64_t median_end(const struct drive_set *set, const struct lease_term *term,
                           bool unreadable)
{
    uint64_t times[POOL_MAX_DRIVES];
    size_t count = 0;
    drive_set_for_each(drive, set)
        if (drive_takes_notices(drive) && term_of(drive) == term &&
            drive->lease.unreadable == unreadable)
            times[count++] = drive->lease.until_ns;
    times_sort(times, count);
    return count ? times[count / 2] : NEVER;
}

/* A notice that cannot be read may be newer. Only if none can be read do requests go all the same,
 * since it takes them to find out what is wrong with the drives. */
static uint64_t end_of_term(const struct drive_set *set, const struct lease_term *term)
{
    uint64_t end_ns = median_end(set, term, false);
    return end_ns != NEVER ? end_ns : median_end(set, term, true);
}

static void give_up(struct drive_set *set, struct host_id to)
{
    set->lease.lost(set, to);
    drive_set_for_each(drive, set) {
        if (drive->state != DRIVE_ONLINE)
            continue;
        drive->state = DRIVE_MISSING;
        drive_mark_absent(drive);
    }
}

/* A read of one drive's notice, and then the write of ours if that is not there. */
struct visit {
    struct device_io io;
    struct drive *drive;
    uint64_t began_ns;
    unsigned failed_reads;
};

static void renew(struct drive_set *set, struct lease_term *term);

/* A request goes if the lease ran when it came, however long it took to find that out. */
static void release_held(struct lease_term *term)
{
    while (!list_is_empty(&term->held) &&
           list_first(&term->held, struct drive_io, link)->held_ns < term->until_ns)
        drive_send(list_pop(&term->held, struct drive_io, link));
}

/* Two hosts that import a pool at the same moment take the same epoch. */
static bool outranks(const struct notice *found, const struct notice *own)
{
    return own && notice_is_newer(found, own->pool_id, own->epoch - 1) &&
           found->checksum != own->checksum;
}

static void end_visit(struct device_io *io, int result)
{
    AUTO_FREE struct visit *visit = CONTAINER_OF(io, struct visit, io);
    struct drive *drive = visit->drive;
    free(io->data);
    drive->lease = (struct lease_share){ visit->began_ns + LEASE_NS,
                                         .unreadable = visit->failed_reads == READ_TRIES };
    renew(drive->set, &drive->set->lease.data);
    renew(drive->set, &drive->set->lease.cache);
    latch_lower(&drive->pending);
}

static void end_read(struct device_io *io, int result);

/* These pass the late writes by: a notice that lands late is only older, and gets replaced. */
static void transfer(struct visit *visit, enum device_operation operation)
{
    struct drive *drive = visit->drive;
    bool reads = operation == DEVICE_READ;
    visit->io = (struct device_io){ operation, NOTICE_OFFSET, BLOCK_BYTES, visit->io.data,
                                    reads ? end_read : end_visit };
    *(reads ? &drive->counters->reads : &drive->counters->writes) += 1;
    *(reads ? &drive->counters->read_bytes : &drive->counters->write_bytes) += BLOCK_BYTES;
    drive->device->submit(drive->device, &visit->io);
}

/* What cannot be read is overwritten only at the second visit in a row: that mends a bad sector,
 * and a passing error costs no other host its notice. */
static void end_read(struct device_io *io, int result)
{
    struct visit *visit = CONTAINER_OF(io, struct visit, io);
    struct drive *drive = visit->drive;
    const struct notice *own = drive->set->lease.notice, *found = io->data;
    bool was_read = result == BLOCK_BYTES;
    if (was_read && drive->state == DRIVE_ONLINE && outranks(found, own))
        give_up(drive->set, found->host);

    bool goes_on = own && drive->state == DRIVE_ONLINE;
    if (goes_on && !was_read && ++visit->failed_reads < READ_TRIES) {
        transfer(visit, DEVICE_READ);
    } else if (goes_on &&
               (was_read ? memcmp(found, own, BLOCK_BYTES) != 0 : drive->lease.unreadable)) {
        memcpy(io->data, own, BLOCK_BYTES);
        transfer(visit, DEVICE_WRITE);
    } else {
        end_visit(io, result);
    }
}

static void visit_drive(struct drive *drive)
{
    struct visit *visit = NEW(struct visit);
    *visit = (struct visit){ { .data = alloc_blocks(1) }, drive, loop_now_ns() };
    drive->lease.busy = true;
    latch_raise(&drive->pending);
    transfer(visit, DEVICE_READ);
}

static void visit_due_drives(struct drive_set *set)
{
    set->lease.renewal_ns = loop_now_ns() + RENEWAL_NS;
    drive_set_for_each(drive, set)
        if (drive_takes_notices(drive) && !drive->lease.busy &&
            drive->lease.until_ns <= set->lease.renewal_ns)
            visit_drive(drive);
}

static void renew(struct drive_set *set, struct lease_term *term)
{
    term->until_ns = end_of_term(set, term);
    release_held(term);
    if (!list_is_empty(&term->held))
        visit_due_drives(set);
}

void WAITS lease_confirm(struct drive_set *set)
{
    uint64_t began_ns = loop_now_ns();
    while (set->lease.notice && end_of_term(set, &set->lease.data) <= began_ns &&
           loop_now_ns() - began_ns < CONFIRMATION_NS) {
        visit_due_drives(set);
        fiber_sleep(CONFIRMATION_POLL_NS);
    }
}

bool lease_admit(struct drive_io *io)
{
    struct drive_set *set = io->drive->set;
    struct lease *lease = &set->lease;
    struct lease_term *term = term_of(io->drive);
    if (!lease->notice || loop_now_ns() < MIN(lease->renewal_ns, term->until_ns))
        return true;
    visit_due_drives(set);
    term->until_ns = end_of_term(set, term);
    if (loop_now_ns() < term->until_ns)
        return true;
    io->held_ns = loop_now_ns();
    list_append(&term->held, &io->link);
    return false;
}
