#include "drive/lease.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/set.h"

#define RENEWAL_NS (LEASE_NS / 2)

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
    return notice->epoch > epoch && !memcmp(notice->magic, notice_magic, sizeof notice_magic) &&
           !memcmp(notice->pool_id, pool_id, sizeof notice->pool_id) &&
           notice->checksum == stored_checksum(notice, BLOCK_BYTES) && notice->host.name[0] &&
           !notice->host.name[NAME_MAX_BYTES];
}

static bool has_a_share(const struct drive *drive)
{
    return drive->role == DRIVE_DATA && drive->state == DRIVE_ONLINE && drive->device->shared;
}

static int compare_times(const void *first, const void *second)
{
    const uint64_t *a = first, *b = second;
    return (*a > *b) - (*a < *b);
}

/* By half of the drives, so that a slow one holds nothing up. */
static uint64_t end_of_lease(const struct drive_set *set)
{
    uint64_t times[POOL_MAX_DRIVES];
    size_t count = 0;
    drive_set_for_each(drive, set)
        if (has_a_share(drive))
            times[count++] = drive->lease.until_ns;
    qsort(times, count, sizeof *times, compare_times);
    return count ? times[count / 2] : NEVER;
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

/* A read of one drive's notice, or the write of ours. */
struct visit {
    struct device_io io;
    struct drive *drive;
    uint64_t sent_ns;
};

static void renew(struct drive_set *set);

/* A request goes if the lease ran when it came, however long it took to find that out. */
static void release_held(struct lease *lease)
{
    while (!list_is_empty(&lease->held) &&
           list_first(&lease->held, struct drive_io, link)->held_ns < lease->until_ns)
        drive_send(list_pop(&lease->held, struct drive_io, link));
}

/* Two hosts that import a pool at the same moment take the same epoch. */
static bool outranks(const struct notice *found, const struct notice *own)
{
    return own && notice_is_newer(found, own->pool_id, own->epoch - 1) &&
           found->checksum != own->checksum;
}

/* A drive that fails here is left to the requests that follow, which find out what is wrong. */
static void end_visit(struct device_io *io, int result)
{
    AUTO_FREE struct visit *visit = CONTAINER_OF(io, struct visit, io);
    AUTO_FREE struct notice *found = io->data;
    struct drive *drive = visit->drive;
    drive->lease = (struct lease_share){ visit->sent_ns + LEASE_NS, result == BLOCK_BYTES };
    if (drive->lease.posted && drive->state == DRIVE_ONLINE &&
        outranks(found, drive->set->lease.notice))
        give_up(drive->set, found->host);
    renew(drive->set);
    latch_lower(&drive->pending);
}

/* These pass the late writes by: a notice that lands late is only older. */
static void visit_drive(struct drive *drive)
{
    bool reads = drive->lease.posted;
    struct visit *visit = NEW(struct visit);
    void *block = memcpy(alloc_blocks(1), drive->set->lease.notice, BLOCK_BYTES);
    *visit = (struct visit){
        { reads ? DEVICE_READ : DEVICE_WRITE, NOTICE_OFFSET, BLOCK_BYTES, block, end_visit },
        drive,
        loop_now_ns(),
    };
    *(reads ? &drive->counters->reads : &drive->counters->writes) += 1;
    *(reads ? &drive->counters->read_bytes : &drive->counters->write_bytes) += BLOCK_BYTES;
    drive->lease.busy = true;
    latch_raise(&drive->pending);
    drive->device->submit(drive->device, &visit->io);
}

static void visit_due_drives(struct drive_set *set)
{
    set->lease.renewal_ns = loop_now_ns() + RENEWAL_NS;
    drive_set_for_each(drive, set)
        if (has_a_share(drive) && !drive->lease.busy &&
            drive->lease.until_ns <= set->lease.renewal_ns)
            visit_drive(drive);
}

static void renew(struct drive_set *set)
{
    set->lease.until_ns = end_of_lease(set);
    release_held(&set->lease);
    if (!list_is_empty(&set->lease.held))
        visit_due_drives(set);
}

bool lease_admit(struct drive_io *io)
{
    struct drive_set *set = io->drive->set;
    struct lease *lease = &set->lease;
    if (!lease->notice || loop_now_ns() < MIN(lease->renewal_ns, lease->until_ns))
        return true;
    visit_due_drives(set);
    lease->until_ns = end_of_lease(set);
    if (loop_now_ns() < lease->until_ns)
        return true;
    io->held_ns = loop_now_ns();
    list_append(&lease->held, &io->link);
    return false;
}
