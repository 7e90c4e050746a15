#include "drive/watchdog.h"

#include "drive/guard.h"
#include "drive/times.h"
#include "runtime/event.h"

#define NEVER_SLUGGISH_BELOW_NS (100 * MILLISECOND_NS)
enum { SLUGGISH_TIMES = 8 };

static struct guard_pace pace_of(const struct drive *drive)
{
    const struct guard *guard = guard_of(drive->device);
    return guard ? guard_pace(guard) : (struct guard_pace){ 0 };
}

/* By the median of the others: under a heavy load all are slow, and more reads would not help. */
static uint64_t sluggish_from_ns(const struct drive *drive)
{
    uint64_t times[POOL_MAX_DRIVES];
    size_t count = 0;
    drive_set_for_each(other, drive->set) {
        if (other == drive || other->role != DRIVE_DATA || other->state != DRIVE_ONLINE)
            continue;
        struct guard_pace pace = pace_of(other);
        times[count++] = MAX(pace.typical_ns, pace.longest_transfer_ns);
    }
    times_sort(times, count);
    return count ? MAX(NEVER_SLUGGISH_BELOW_NS, SLUGGISH_TIMES * times[(count - 1) / 2]) : NEVER;
}

/* No answer from the other end of a network can beat the round trip. */
static uint64_t distance_ns(const struct drive *drive, struct guard_pace pace)
{
    return drive->device->unfenced && pace.quickest_ns != NEVER ? pace.quickest_ns : 0;
}

/* It tries the sluggish ones again, since the hosts' reads may all be stuck on this one. */
static bool can_read_without(const struct drive *drive)
{
    bool out[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(other, drive->set)
        out[other->id] =
            other == drive || (other->state == DRIVE_ONLINE && watchdog_spares_read(other, 0));
    return drive_set_can_spare(drive->set, out);
}

/* Drives on one cable do not hang at the same instant. */
static bool can_write_without(const struct drive *drive)
{
    bool out[POOL_MAX_DRIVES] = { 0 };
    drive_set_for_each(other, drive->set)
        out[other->id] = 2 * pace_of(other).longest_wait_ns >= drive->set->stall_ns;
    return !drive_is_vital(drive) || drive_set_can_spare(drive->set, out);
}

static bool has_passed(uint64_t waited_ns, uint64_t limit_ns)
{
    return limit_ns && waited_ns >= limit_ns;
}

/* Drives on one cable do not come back at the same instant either. */
static uint64_t blamed_wait_ns(const struct drive *drive, struct guard_pace pace)
{
    const struct drive_set *set = drive->set;
    return set->held_up_at_ns ? MIN(pace.longest_wait_ns, loop_now_ns() - set->held_up_at_ns)
                              : pace.longest_wait_ns;
}

static void note_hold_up(const struct drive *drive)
{
    struct drive_set *set = drive->set;
    if (!set->held_up)
        event_note(EVENT_POOL_SUSPENDED, set->name, NULL,
                   "Pool %s is suspended: more drives hang than it can do without, %s among "
                   "them. Requests wait until they answer.",
                   set->name, drive->path);
    set->held_up = true;
    set->held_up_at_ns = loop_now_ns();
}

static void look_at_online(struct drive *drive, struct guard_pace pace)
{
    struct drive_set *set = drive->set;
    if (has_passed(pace.longest_wait_ns, set->stall_ns)) {
        bool is_hopeless =
            set->forsaken || (set->impatient && has_passed(pace.longest_wait_ns, set->fail_ns));
        if (!is_hopeless && !can_write_without(drive)) {
            note_hold_up(drive);
        } else if (is_hopeless || has_passed(blamed_wait_ns(drive, pace), set->stall_ns)) {
            drive_take_out(drive, TROUBLE_STALLED, "it does not answer");
            return;
        }
    } else if (set->held_up && !watchdog_is_held_up(set)) {
        set->held_up = false;
        event_note(EVENT_POOL_RESUMED, set->name, NULL, "Pool %s has resumed: its drives answer.",
                   set->name);
    }

    if (drive->sluggish_ns || pace.longest_transfer_ns < NEVER_SLUGGISH_BELOW_NS || !set->stall_ns)
        return;
    uint64_t from_ns = MAX(sluggish_from_ns(drive), SLUGGISH_TIMES * distance_ns(drive, pace));
    if (pace.longest_transfer_ns >= from_ns && can_read_without(drive)) {
        drive->sluggish_ns = from_ns;
        guard_give_up(guard_of(drive->device), true);
    }
}

static bool is_cut_off(const struct drive *drive)
{
    const struct guard *guard = guard_of(drive->device);
    struct device *device = guard && drive->state != DRIVE_FAILED ? guard_inner(guard) : NULL;
    return device && device->is_cut_off && device->is_cut_off(device);
}

/* TCP tries ever more seldom, so a new connection gets through sooner than the old. Those behind
 * one switch go together: a root that had only some of them out would put those out of date. */
static void drop_cut_off_drives(struct drive_set *set)
{
    drive_set_for_each(drive, set)
        if (2 * pace_of(drive).longest_wait_ns >= set->stall_ns && is_cut_off(drive))
            drive_take_out(drive, TROUBLE_VANISHED, "its host cannot be reached");
}

static void look(void *context)
{
    struct drive *drive = context;
    struct guard_pace pace = pace_of(drive);
    if (watchdog_has_lost(drive) && drive->set->answered)
        drive->set->answered(drive->set);
    if (has_passed(pace.longest_wait_ns, drive->set->stall_ns) && is_cut_off(drive))
        drop_cut_off_drives(drive->set);
    if (drive->state == DRIVE_ONLINE)
        look_at_online(drive, pace);
    if (drive->state == DRIVE_ONLINE)
        return;

    guard_give_up(guard_of(drive->device), false);
    if (drive->trouble == TROUBLE_STALLED &&
        has_passed(blamed_wait_ns(drive, pace), drive->set->fail_ns))
        drive_take_out(drive, TROUBLE_HUNG, "it hangs");
    else if (watchdog_has_answered(drive) && drive->set->answered)
        drive->set->answered(drive->set);
}

void watchdog_adopt(struct drive *drive)
{
    drive->sluggish_ns = 0;
    if (drive->set->bounce && !drive->device->never_hangs)
        drive->device = guard_wrap(drive->device, drive->set->bounce);
    if (guard_of(drive->device))
        guard_watch(guard_of(drive->device), look, drive);
}

bool watchdog_spares_read(struct drive *drive, uint64_t offset)
{
    if (!drive->sluggish_ns)
        return false;
    struct guard_pace pace = pace_of(drive);
    if (MAX(pace.last_read_ns, pace.longest_transfer_ns) < drive->sluggish_ns)
        drive->sluggish_ns = 0;
    else
        guard_probe(guard_of(drive->device), offset);
    return drive->sluggish_ns;
}

bool watchdog_is_held_up(const struct drive_set *set)
{
    drive_set_for_each(drive, set)
        if (set->held_up && drive->state == DRIVE_ONLINE &&
            has_passed(pace_of(drive).longest_wait_ns, set->stall_ns))
            return true;
    return false;
}

bool watchdog_has_answered(const struct drive *drive)
{
    struct guard_pace pace = pace_of(drive);
    return drive->trouble == TROUBLE_STALLED && drive->device && !pace.busy && !pace.lost;
}

bool watchdog_has_lost(const struct drive *drive)
{
    return drive->state != DRIVE_FAILED && pace_of(drive).lost;
}
