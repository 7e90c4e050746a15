#include "tests/sim/faults.h"

#include "tests/sim/ssds.h"

static struct member *any_member(struct rig *rig)
{
    struct member *ssd = rig_ssd(rig, below(RIG_SSDS));
    return ssd_has_joined(ssd) && one_in(2) ? ssd : &rig->members[below(rig->member_count)];
}

/* Whether the others in its span could stand in for all that this drive holds. */
static bool is_dispensable(struct rig *rig, const struct member *candidate)
{
    rig_review_drives(rig);
    if (candidate >= rig_ssd(rig, 0))
        return ssd_is_dispensable(rig, candidate);
    unsigned per_span = rig->member_count / MAX(rig->plan.shape.spans, 1), suspects = 0;
    for_each_member(member, rig)
        if (member != candidate &&
            (member - rig->members) / per_span == (candidate - rig->members) / per_span)
            suspects += member->behind || member->deceitful;
    return !rig->overwhelmed && suspects < rig->plan.survives_drives;
}

static void disconnect(struct member *member)
{
    bool loses_power = one_in(2);
    trial_trace("%s vanishes%s", member->drive->path, loses_power ? ", and loses power" : "");
    trial_count(DRIVE_LOSSES, !member->absent);
    member->troubled = member->behind = true;
    member->whole_since = NEVER;
    member->mishaps++;
    (loses_power ? sim_drive_cut_power : sim_drive_disconnect)(member->drive);
}

void faults_remove(struct member *member)
{
    disconnect(member);
    member->absent = true;
}

void faults_remove_most(struct rig *rig)
{
    unsigned count = rig->member_count + RIG_SSDS, first = below(count);
    for (unsigned i = 0; i < count; i++) {
        struct member *member = &rig->members[(first + i) % count];
        if (is_dispensable(rig, member))
            faults_remove(member);
    }
}

void faults_shuffle_drives(struct rig *rig)
{
    assert(!rig->pool);
    struct member *unlucky = any_member(rig);
    for_each_drive(member, rig)
        member->absent &= one_in(3);
    if (one_in(4))
        faults_remove_most(rig);
    else if (one_in(3) && is_dispensable(rig, unlucky))
        faults_remove(unlucky);
}

static void return_room(struct timer *timer)
{
    trial_trace("the file system has room again");
    for_each_drive(member, CONTAINER_OF(timer, struct rig, room_returns))
        member->drive->faults.room = SIM_ROOM_PLENTY;
}

void faults_fill_file_system(struct rig *rig, uint64_t duration_ns)
{
    trial_trace("a file system fills up");
    enum sim_room room = one_in(3) ? SIM_ROOM_NONE : SIM_ROOM_FOR_OVERWRITES;
    any_member(rig)->drive->faults.room = room;
    for_each_member(member, rig)
        if (one_in(2))
            member->drive->faults.room = room;
    timer_start(&rig->room_returns, loop_now_ns() + duration_ns, return_room);
}

void faults_refuse_writes(struct member *member)
{
    trial_trace("%s begins to fail writes or flushes", member->drive->path);
    member->troubled = member->behind = true;
    member->mishaps++;
    *(one_in(2) ? &member->drive->faults.write_errors : &member->drive->faults.flush_errors) =
        skewed(16);
}

void faults_deceive(struct sim_drive *drive)
{
    struct sim_faults *faults = &drive->faults;
    faults->lost_writes = one_in(3) ? skewed(64) : 0;
    faults->misdirected_writes = one_in(4) ? skewed(64) : 0;
    faults->read_errors = one_in(4) ? skewed(64) : 0;
    trial_trace("%s rots, and loses 1/%u of writes, misdirects 1/%u, fails 1/%u of reads",
                drive->path, faults->lost_writes, faults->misdirected_writes, faults->read_errors);

    uint64_t written = sim_drive_written_blocks(drive);
    for (uint64_t left = written ? skewed(written) / 2 : 0; left; left--)
        (one_in(4) ? sim_drive_spoil : sim_drive_rot)(drive, sim_drive_pick_written(drive));
}

/* These cost no redundancy, so any drive may suffer them at any time. */
static void annoy(struct rig *rig, struct sim_drive *drive)
{
    if (one_in(4) && rig->pool && !rig->closing) {
        faults_fill_file_system(rig, skewed(20000) * MILLISECOND_NS);
    } else if (one_in(2)) {
        trial_trace("%s hangs", drive->path);
        drive->faults.hung_until_ns = loop_now_ns() + skewed(10000) * MILLISECOND_NS;
    } else {
        drive->faults.short_transfers = below(4);
    }
}

/* The drives go one after another, and the engine answers for as long as it thinks it can. */
static void WAITS run_outage(void *argument)
{
    struct rig *rig = argument;
    bool loses_power = one_in(2);
    uint64_t longest_gap_ns = skewed(20000) * MICROSECOND_NS;
    unsigned count = rig->member_count + RIG_SSDS, first = below(count);
    for (unsigned i = 0; i < count; i++) {
        struct member *member = &rig->members[(first + i) % count];
        trial_trace("%s is cut off", member->drive->path);
        (loses_power ? sim_drive_cut_power : sim_drive_disconnect)(member->drive);
        member->troubled = member->behind = true;
        member->absent = false;
        fiber_sleep(below(longest_gap_ns));
    }
    if (loses_power)
        rig_cut(rig, CUT_POWER);
}

static void begin_outage(struct rig *rig)
{
    trial_count(OUTAGES, 1);
    rig->overwhelmed = true;
    latch_spawn(&rig->outage, run_outage, rig);
}

static void strike_openly(struct rig *rig)
{
    struct member *member = any_member(rig);
    if (one_in(12) && rig_is_sound(rig) && !rig_has_deceit(rig)) {
        begin_outage(rig);
    } else if (one_in(2) || !is_dispensable(rig, member)) {
        annoy(rig, member->drive);
    } else {
        (one_in(2) ? faults_refuse_writes : faults_remove)(member);
        /* The worst time for a cut is before the loss has been recorded. */
        if (rig->cut.countdown && one_in(3))
            rig_cut_later(rig, rig->cut.kind, AT_ANY_IO, skewed(16 * rig->member_count));
    }
}

static void strike_with_deceit(struct rig *rig)
{
    struct member *member = any_member(rig);
    if (one_in(3) || !is_dispensable(rig, member)) {
        strike_openly(rig);
        return;
    }
    member->deceitful = true;
    faults_deceive(member->drive);
}

void faults_begin(struct rig *rig, unsigned rate, bool deceit)
{
    rig->strike = deceit ? strike_with_deceit : strike_openly;
    rig->strike_rate = rate;
}

void faults_end(struct rig *rig)
{
    rig->strike_rate = 0;
    rig->cut.countdown = 0;
    for_each_drive(member, rig) {
        member->drive->faults = (struct sim_faults){ 0 };
        member->troubled |= member->absent;
        member->absent = false;
    }
}
