#include "pool/ownership.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

/* DHCP and DNS add domains and change case. Without a machine id, there is only the name. */
static bool is_same_host(const struct host_id *first, const struct host_id *second)
{
    if (first->machine != second->machine)
        return false;
    size_t length = first->machine ? strcspn(first->name, ".") : strlen(first->name);
    return !strncasecmp(first->name, second->name, length) &&
           (!second->name[length] || (first->machine && second->name[length] == '.'));
}

/* The controllers of a pair go by their shared memory, since their host may have been renamed.
 * Some hosts get a new machine id at each boot. */
static bool is_ours(const struct pool *pool, const struct host_id *owner)
{
    const struct journal *journal = pool->options.journal;
    struct host_id formerly = *pool->options.host;
    formerly.machine = *(pool->options.former_machine ?: &formerly.machine);
    return is_same_host(owner, pool->options.host) || is_same_host(owner, &formerly) ||
           (journal && journal->owner.name[0] && is_same_host(owner, &journal->owner));
}

struct search {
    const struct pool *pool;
    struct host_id owner;
    uint64_t epoch; /* The highest that is promised, or that a notice has. */
};

/* A host that is taking the pool over has posted notices, but not yet written a root. */
static int WAITS read_notice(struct drive *drive, void *argument)
{
    struct search *search = argument;
    const struct root_head *head = &search->pool->root->head;
    AUTO_FREE struct notice *notice = alloc_blocks(1);
    if (!drive_takes_notices(drive) || drive_read(drive, NOTICE_OFFSET, BLOCK_BYTES, notice) ||
        !notice_is_newer(notice, head->pool_id, head->promised_epoch))
        return 0;
    search->epoch = MAX(search->epoch, notice->epoch);
    if (!is_ours(search->pool, &notice->host))
        search->owner = notice->host;
    return 0;
}

static int refuse(const struct pool *pool, const struct host_id *owner, struct error *error)
{
    const char *name = pool->set.name;
    if (!owner->name[0])
        return error_set(error, -EUSERS,
                         "Another host has used pool %s since this one had it open, and has "
                         "exported it. Nothing was written. To open it here, run: lunctl pool "
                         "import %s",
                         name, name);
    return error_set(error, -EUSERS,
                     "Pool %s is owned by host %s%s. Nothing was written. Export it there; or, "
                     "once that host is off or cut off from the drives, run: lunctl pool import %s "
                     "--takeover%s",
                     name, owner->name,
                     strcasecmp(owner->name, pool->options.host->name)
                         ? ""
                         : ", which has this host's name but another machine id",
                     name, pool->options.read_only ? " --read-only" : "");
}

int WAITS ownership_check(struct pool *pool, struct error *error)
{
    if (!pool->options.host)
        return 0;
    struct search search = { pool, pool->root->owner, pool->root->head.promised_epoch };
    drive_set_apply(&pool->set, read_notice, &search);
    /* Or the lease would yield to a notice that an opening left when it was cut off. */
    if (!pool->set.read_only)
        pool->root->head.promised_epoch = search.epoch;

    struct journal *journal = pool->options.journal;
    bool was_open_here = journal && journal->owner.name[0];
    if (search.owner.name[0] ? is_ours(pool, &search.owner) : !was_open_here)
        return 0;
    if (pool->options.takeover) {
        pool->rival = search.owner;
        return 0;
    }
    if (journal)
        journal->owner = (struct host_id){ 0 };
    return refuse(pool, &search.owner, error);
}

bool ownership_is_contested(const struct pool *pool)
{
    return pool->rival.name[0] && !pool->set.read_only;
}

/* Gives 1 if it has sent one. A drive that fails here does so again when the pool is opened. */
static int WAITS post_notice(struct drive *drive, void *notice)
{
    if (!drive_takes_notices(drive))
        return 0;
    device_write(drive->device, NOTICE_OFFSET, BLOCK_BYTES, notice);
    return 1;
}

unsigned WAITS ownership_evict(struct pool *pool, struct device *devices[POOL_MAX_DRIVES])
{
    const struct root_head *head = &pool->root->head;
    AUTO_FREE struct notice *notice =
        notice_create(head->pool_id, head->promised_epoch + 1, *pool->options.host);
    if (drive_set_apply(&pool->set, post_notice, notice))
        fiber_sleep(LEASE_NS + LEASE_NS / 8);
    late_writes_suspect_all(pool->options.late_writes);

    unsigned count = 0;
    drive_set_for_each(drive, &pool->set) {
        drive->state = DRIVE_MISSING;
        devices[count] = drive_disconnect(drive);
        count += devices[count] != NULL;
    }
    return count;
}

static void note_loss(struct drive_set *set, struct host_id to)
{
    struct pool *pool = CONTAINER_OF(set, struct pool, set);
    pool->usurper = to;
    pool->lost_drives = true;
    pool_fail(pool, -EIO);
}

void ownership_take(struct pool *pool, uint64_t epoch)
{
    const struct host_id *host = pool->options.host;
    if (!host)
        return;
    pool->root->owner = *host;
    pool->set.lease =
        (struct lease){ notice_create(pool->root->head.pool_id, epoch, *host), .lost = note_loss };
}

void ownership_note(struct pool *pool)
{
    if (pool->options.journal)
        pool->options.journal->owner = pool->root->owner;
}

void WAITS ownership_confirm(struct pool *pool)
{
    lease_confirm(&pool->set);
}
