#include "drive/set.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "drive/guard.h"
#include "drive/watchdog.h"

struct drive *drive_set_next(const struct drive_set *set, unsigned id)
{
    for (; id < POOL_MAX_DRIVES; id++)
        if (set->drives[id])
            return set->drives[id];
    return NULL;
}

struct drive *drive_set_holder(const struct drive_set *set, unsigned slot)
{
    drive_set_for_each(drive, set)
        if (drive->role == DRIVE_DATA && drive->slot == slot && !drive->leaving)
            return drive;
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
    drive->former_span = NO_SPAN;
    drive->slot = drive->domain.number = id;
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
    drive->trouble = TROUBLE_NONE;
    drive->barred = false;
    drive->read_error_score = 0;
    drive->lease = (struct lease_share){ 0 };
    drive->online_since_ns = loop_now_ns();
    memcpy(drive->path, device->path, sizeof drive->path);
    memcpy(drive->serial, device->serial, sizeof drive->serial);
    if (!drive->domain.is_given)
        domain_name(drive, "");
    /* Its last owner may have died with writes still in the drive's cache. */
    drive->writes_done++;
    watchdog_adopt(drive);
}

struct device *WAITS drive_disconnect(struct drive *drive)
{
    assert(drive->state != DRIVE_ONLINE);
    latch_wait(&drive->pending);
    struct device *device = drive->device;
    drive->device = NULL;
    if (guard_of(device))
        guard_set_patience(guard_of(device), drive->set->stall_ns);
    return device;
}

void drive_transfer(struct drive *drive, struct drive_set *to)
{
    assert(!to->drives[drive->id]);
    drive->set->drives[drive->id] = NULL;
    to->drives[drive->id] = drive;
    drive->set = to;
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

void WAITS drive_set_dismiss(struct drive_set *set, struct drive_set *keeper)
{
    for (struct drive *drive; (drive = drive_set_next(set, 0));) {
        latch_wait(&drive->pending);
        drive->state = DRIVE_MISSING;
        struct device *device = drive_disconnect(drive);
        set->drives[drive->id] = NULL;
        drive->set = keeper;
        count_in(drive, drive->own_account);
        list_append(&keeper->departed, &drive->among_departed);
        if (device)
            device->close(device);
    }
}

void WAITS drive_set_clear(struct drive_set *set)
{
    drive_set_dismiss(set, set);
    for (struct drive *drive; (drive = list_pop(&set->departed, struct drive, among_departed));) {
        free(drive->own_account);
        free(drive);
    }
    free(set->lease.notice);
    set->lease = (struct lease){ 0 };
}

void drive_mark_absent(struct drive *drive)
{
    if (!drive_is_vital(drive))
        return;
    if (!drive->missed_until)
        drive->missed_from = drive->durable_before;
    drive->missed_until = NEVER;
}

static bool is_out(const struct drive *drive, const bool *also)
{
    return drive->missed_until || (also && also[drive->id] && drive_is_vital(drive));
}

/* The drives that are out in spans which have lost more than they tolerate. */
struct excess {
    int margin; /* Of the worst such span, or 0. */
    const struct drive *first;
    bool is_scattered; /* They are not all covered drives of one domain. */
};

static void add_to_excess(struct excess *excess, const struct drive *drive, int margin)
{
    excess->margin = MIN(excess->margin, margin);
    excess->first = excess->first ?: drive;
    excess->is_scattered |=
        !drive->domain.is_covered || drive->domain.number != excess->first->domain.number;
}

static unsigned span_of(const struct drive *drive, bool former)
{
    return former ? drive->former_span : drive->span;
}

struct absentees {
    const struct drive *drives[POOL_MAX_DRIVES];
    /* No segment has two columns in one slot, so a drive and its heir count as one. */
    bool counts[POOL_MAX_DRIVES];
    unsigned count;
};

static int spans_margin(const struct absentees *out, int tolerance, bool former)
{
    struct excess excess = { 0 };
    int margin = INT_MAX;
    for (unsigned i = 0; i < out->count; i++) {
        unsigned span = span_of(out->drives[i], former);
        if (former && span == NO_SPAN)
            continue;
        int left = tolerance;
        for (unsigned j = 0; j < out->count; j++)
            left -= out->counts[j] && span_of(out->drives[j], former) == span;
        margin = MIN(margin, MAX(left, 0));
        if (left < 0)
            add_to_excess(&excess, out->drives[i], left);
    }
    return excess.is_scattered ? excess.margin : margin;
}

static int data_margin(const struct drive_set *set, const bool *also)
{
    struct absentees out;
    out.count = 0;
    int margin = set->tolerance;
    drive_set_for_each(drive, set) {
        if (drive->former_span != NO_SPAN)
            margin = MIN(margin, (int)set->former_tolerance);
        if (drive->role != DRIVE_DATA || !is_out(drive, also))
            continue;
        for (unsigned i = 0; i < out.count; i++)
            out.counts[i] &= out.drives[i]->slot != drive->slot;
        out.counts[out.count] = true;
        out.drives[out.count++] = drive;
    }
    int now = spans_margin(&out, set->tolerance, false);
    int formerly = spans_margin(&out, set->former_tolerance, true);
    return MIN(margin, MIN(now, formerly));
}

static int cache_margin(const struct drive_set *set, const bool *also)
{
    int margin = set->cache_tolerance;
    struct excess excess = { 0 };
    drive_set_for_each(drive, set)
        if (drive->role == DRIVE_CACHE && is_out(drive, also))
            add_to_excess(&excess, drive, --margin);
    return excess.is_scattered ? margin : MAX(margin, 0);
}

int drive_set_margin(const struct drive_set *set)
{
    return data_margin(set, NULL);
}

int drive_set_cache_margin(const struct drive_set *set)
{
    return cache_margin(set, NULL);
}

bool drive_set_can_spare(const struct drive_set *set, const bool out[POOL_MAX_DRIVES])
{
    return data_margin(set, out) >= 0 && cache_margin(set, out) >= 0;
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

static int WAITS flush_set(struct drive_set *set, bool cache_only)
{
    struct flush flush = { ++set->clock, cache_only };
    uint64_t began_ns = loop_now_ns(), written_bytes = set->unflushed_bytes;
    bool is_alone = !set->flushing_count++;
    set->unflushed_bytes = 0;
    int err = drive_set_apply(set, flush_drive, &flush);
    set->flushing_count--;
    if (is_alone && flush.clock == set->clock && !cache_only)
        flush_size_adapt(&set->flush_size, loop_now_ns() - began_ns, written_bytes);
    return err;
}

int WAITS drive_set_flush(struct drive_set *set)
{
    return flush_set(set, false);
}

int WAITS drive_set_flush_cache(struct drive_set *set)
{
    return flush_set(set, true);
}
