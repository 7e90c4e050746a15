#include "drive/set.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

struct drive *drive_set_next(const struct drive_set *set, unsigned id)
{
    for (; id < POOL_MAX_DRIVES; id++)
        if (set->drives[id])
            return set->drives[id];
    return NULL;
}

static void count_in(struct drive *drive, struct drive_account *account)
{
    drive->counters = &account->counters;
    drive->meter = &account->meter;
}

struct drive *drive_set_add(struct drive_set *set, unsigned id, enum drive_role role)
{
    assert(id < POOL_MAX_DRIVES && !set->drives[id]);
    struct drive *drive = set->drives[id] = NEW(struct drive);
    drive->set = set;
    drive->id = id;
    drive->role = role;
    drive->span = role == DRIVE_CACHE ? CACHE_SPAN : 0;
    drive->state = DRIVE_MISSING;
    drive->durable_before = set->clock;
    drive->own_account = NEW(struct drive_account);
    meter_start(&drive->own_account->meter);
    count_in(drive, drive->own_account);
    return drive;
}

void drive_connect(struct drive *drive, struct device *device)
{
    drive->device = device;
    drive->state = DRIVE_ONLINE;
    memcpy(drive->path, device->path, sizeof drive->path);
    memcpy(drive->serial, device->serial, sizeof drive->serial);
    /* Its last owner may have died with writes still in the drive's cache. */
    drive->writes_done++;
}

void drive_carry_account(struct drive *drive, struct drive_account *accounts)
{
    if (!accounts)
        return;
    struct drive_account *account = &accounts[drive->id];
    if (account->tag != drive->tag) {
        account->tag = 0;
        IN_ORDER();
        *account = *drive->own_account;
        IN_ORDER();
        account->tag = drive->tag;
    }
    meter_resume(&account->meter);
    count_in(drive, account);
}

void WAITS drive_set_remove(struct drive_set *set, struct drive *drive)
{
    set->drives[drive->id] = NULL;
    latch_wait(&drive->pending);
    if (drive->device)
        drive->device->close(drive->device);
    free(drive->own_account);
    free(drive);
}

void WAITS drive_set_clear(struct drive_set *set)
{
    for (struct drive *drive; (drive = drive_set_next(set, 0));)
        drive_set_remove(set, drive);
}

void drive_mark_absent(struct drive *drive)
{
    if (!drive_is_vital(drive))
        return;
    if (!drive->missed_until)
        drive->missed_from = drive->durable_before;
    drive->missed_until = NEVER;
}

int drive_set_margin(const struct drive_set *set, unsigned span)
{
    int margin = span == CACHE_SPAN ? set->cache_tolerance : set->tolerance;
    drive_set_for_each(drive, set)
        margin -= drive->span == span && drive->missed_until;
    return margin;
}

struct drive_call {
    struct drive *drive;
    int (*function)(struct drive *, void *);
    void *argument;
    int *result;
};

static void WAITS call_for_drive(void *argument)
{
    AUTO_FREE struct drive_call *call = argument;
    int err = call->function(call->drive, call->argument);
    if (err)
        *call->result = err;
    latch_lower(&call->drive->pending);
}

int WAITS drive_set_apply(struct drive_set *set, int (*function)(struct drive *, void *),
                          void *argument)
{
    struct latch calls = { 0 };
    int result = 0;
    drive_set_for_each(drive, set) {
        if (drive->state != DRIVE_ONLINE)
            continue;
        struct drive_call *call = NEW(struct drive_call);
        *call = (struct drive_call){ drive, function, argument, &result };
        latch_raise(&drive->pending);
        latch_spawn(&calls, call_for_drive, call);
    }
    latch_wait(&calls);
    return result;
}

struct flush {
    uint64_t clock;
    bool cache_only;
};

static int WAITS flush_drive(struct drive *drive, void *argument)
{
    const struct flush *flush = argument;
    if (!drive_is_vital(drive) || (flush->cache_only && drive->role != DRIVE_CACHE))
        return 0;
    int err = drive_flush(drive);
    if (!err)
        drive->durable_before = MAX(drive->durable_before, flush->clock);
    return err == -ENOSPC ? err : 0;
}

int WAITS drive_set_flush(struct drive_set *set)
{
    return drive_set_apply(set, flush_drive, &(struct flush){ ++set->clock });
}

int WAITS drive_set_flush_cache(struct drive_set *set)
{
    return drive_set_apply(set, flush_drive, &(struct flush){ ++set->clock, .cache_only = true });
}
