/* Drives across a network, whose links go silent and whose servers restart. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "pool/volumes.h"
#include "tests/sim/mechanic.h"
#include "tests/sim/standby.h"

#define HOUR_NS (3600 * SECOND_NS)

/* Late writes land when the scenario says so, however long after they were sent. */
static void take_fences_away(struct rig *rig)
{
    for_each_drive(member, rig)
        member->drive->faults.late_by_ns = 10 * HOUR_NS;
}

static struct rig *WAITS start(enum raid_level level, enum rig_size size, bool has_standby)
{
    struct rig *rig = rig_create(level, size);
    rig->options.late_writes = NEW(struct late_writes);
    take_fences_away(rig);
    if (has_standby)
        standby_join(rig);
    mechanic_set_up(rig, 0, size == RIG_SMALL ? 10 : 0);
    rig->options.timeouts.rebuild_ns = 0;
    pool_set_timeouts(rig->pool, rig->options.timeouts);
    return rig;
}

static void land_late_writes(struct rig *rig)
{
    for_each_drive(member, rig) {
        uint64_t before = member->drive->late_writes;
        sim_drive_land_late_writes(member->drive);
        trial_count(LATE_WRITES, member->drive->late_writes - before);
    }
}

static void WAITS finish(struct rig *rig)
{
    AUTO_FREE struct late_writes *table = rig->options.late_writes;
    mechanic_finish(rig);
}

static void silence(struct member *member, bool is_link_down)
{
    trial_trace("%s falls silent", member->drive->path);
    member->troubled = member->behind = true;
    member->drive->faults.hung_until_ns = loop_now_ns() + HOUR_NS;
    member->drive->faults.is_link_down = is_link_down;
}

static void WAITS write_durably(struct rig *rig)
{
    struct slot *slot = &rig->slots[0];
    host_fill(slot, 0, slot->settings.size_bytes);
    host_request(slot, REQUEST_FLUSH, 0, 0, 0);
}

/* As the controller does, and never by order. */
static void WAITS take_back(struct rig *rig, struct member *member, uint64_t within_ns)
{
    uint64_t from_ns = pool_awaits_drive_from(rig->pool, rig_drive(rig, member)->id);
    EXPECT(from_ns <= loop_now_ns() + within_ns, "%s is kept out for too long",
           member->drive->path);
    fiber_sleep(from_ns - MIN(from_ns, loop_now_ns()));
    member->drive->faults.hung_until_ns = 0;
    EXPECT(!rig_readmit(rig, member, false), "it is not taken back: %s", rig->error.text);
}

static void WAITS await_failure(struct rig *rig, struct member *member)
{
    /* A root goes to every drive. */
    pool_set_upkeep(rig->pool, POOL_DEFAULT_UPKEEP, &rig->error);
    for (unsigned seconds = 0; rig_drive(rig, member)->device; seconds++) {
        EXPECT(seconds < 40, "%s keeps its old connection", member->drive->path);
        fiber_sleep(SECOND_NS);
    }
}

static void WAITS a_drive_returns_promptly_from_any_number_of_outages(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), RIG_SMALL, false);
    struct member *member = mechanic_pick_member(rig);
    for (int round = 0; round < 20; round++) {
        struct workload workload = workload_small_writes(30);
        hosts_start(rig, &workload);
        fiber_sleep(below(3 * MILLISECOND_NS));
        bool looks_hung = one_in(3), restarts = !looks_hung && one_in(2);
        silence(member, !looks_hung);
        if (restarts)
            sim_drive_cut_power(member->drive);
        await_failure(rig, member);
        latch_wait(&rig->hosts);
        enum drive_trouble trouble = rig_drive(rig, member)->trouble;
        EXPECT(trouble == (looks_hung ? TROUBLE_HUNG : TROUBLE_VANISHED), "its trouble is %d",
               trouble);
        take_back(rig, member, (looks_hung ? 30 : 8) * SECOND_NS);
        land_late_writes(rig);
    }
    finish(rig);
}

/* The server may have restarted without a word, or it thaws long after it was given up. */
static void WAITS writes_stuck_in_an_old_connection_do_no_harm(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), RIG_SMALL, false);
    struct member *member = mechanic_pick_member(rig);
    silence(member, false);
    write_durably(rig);
    if (one_in(2))
        sim_drive_disconnect(member->drive);
    await_failure(rig, member);
    if (one_in(2))
        fiber_sleep(3 * LATE_WRITE_NS);

    take_back(rig, member, 30 * SECOND_NS);
    for (int round = 0; round < 4; round++) {
        write_durably(rig);
        fiber_sleep(3 * SECOND_NS); /* An idle pool frees the extents of the round before. */
    }
    land_late_writes(rig);
    finish(rig);
}

static int WAITS flush(struct slot *slot)
{
    return volume_execute(slot->volume, &(struct request){ REQUEST_FLUSH });
}

/* These go to the first half of the volume, whose second half stays as it was flushed. */
static void WAITS write_without_flush(struct slot *slot, uint64_t count, uint64_t most_blocks)
{
    uint64_t half = round_down(slot->settings.size_bytes / 2, BLOCK_BYTES);
    for (; count; count--) {
        uint64_t offset = below(half / BLOCK_BYTES) * BLOCK_BYTES;
        uint64_t length = skewed(most_blocks) * BLOCK_BYTES;
        host_request(slot, REQUEST_WRITE, offset, MIN(length, half - offset), 0);
    }
}

/* The model goes on expecting every answered write that the pool does not list as lost. */
static void WAITS accept_reported_losses(struct rig *rig)
{
    struct slot *slot = &rig->slots[0];
    uint64_t half = round_down(slot->settings.size_bytes / 2, BLOCK_BYTES), lost = 0;
    for (struct lost_range range = { 0 };
         pool_find_lost(rig->pool, volume_record(slot->volume)->number, range.offset + range.length,
                        &range);) {
        EXPECT(range.offset + range.length <= half, "a flushed write is lost");
        model_note_damage(slot->model, range.offset, range.length);
        lost += range.length / BLOCK_BYTES;
    }
    trial_count(LOST_WRITES, lost);
    EXPECT(flush(slot) == -EIO || !lost, "the flush after a lost write does not fail");
    hosts_verify(rig);
    host_fill(slot, 0, half);
    /* The rows of lost blocks are not what their headers say, until a scrub has cleared them. */
    rig->members[0].deceitful = true;
}

static void WAITS a_switch_cuts_off_all_drives(struct trial *trial)
{
    struct rig *rig = start(rig_level(trial->seed), RIG_SMALL, true);
    bool caches_are_lost = one_in(2);
    write_durably(rig);
    write_without_flush(&rig->slots[0], skewed(100), 64);

    rig->overwhelmed = true;
    for_each_member(member, rig)
        silence(member, true);
    /* Drives with nothing to flush are asked only once the others have been given up. */
    uint64_t began_ns = loop_now_ns();
    EXPECT(host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0) &&
               pool_has_lost_its_drives(rig->pool) && loop_now_ns() - began_ns < 11 * SECOND_NS,
           "the pool has not given up its connections");
    rig_close(rig);
    fiber_sleep(skewed(400) * SECOND_NS);
    for_each_member(member, rig) {
        member->drive->faults.hung_until_ns = 0;
        if (caches_are_lost)
            sim_drive_cut_power(member->drive);
    }

    rig_open(rig);
    land_late_writes(rig);
    if (caches_are_lost)
        accept_reported_losses(rig);
    EXPECT(!flush(&rig->slots[0]), "a flush fails with nothing lost");
    hosts_verify(rig);
    finish(rig);
}

/* Nothing tells the standby of the restart: the servers are back before it looks. */
static void WAITS servers_restart_just_as_the_owner_dies(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), RIG_SMALL, true);
    bool all_restart = one_in(3);
    if (one_in(3))
        admin_start_write_back(rig, 2);
    take_fences_away(rig);
    write_durably(rig);
    standby_await_warmth(rig);
    write_without_flush(&rig->slots[0], skewed(100), 64);
    rig_cut(rig, CUT_KILL);
    rig_close(rig);

    sim_drive_cut_power(rig->members[below(rig->member_count)].drive);
    sim_drive_cut_power(rig_ssd(rig, 0)->drive);
    for_each_drive(member, rig)
        if (all_restart)
            sim_drive_cut_power(member->drive);
    int err = rig_try_open(rig);
    EXPECT(!err || (err == -EAGAIN && all_restart), "it does not open: %s", rig->error.text);
    if (err)
        rig_open(rig);
    if (all_restart)
        accept_reported_losses(rig);
    finish(rig);
}

/* Only the time that the drives take is virtual, so this counts round trips. */
static uint64_t WAITS round_trips_to_open(struct rig *rig)
{
    for_each_member(member, rig)
        member->drive->latency_ns = MILLISECOND_NS;
    uint64_t began_ns = loop_now_ns();
    rig_open(rig);
    for_each_member(member, rig)
        member->drive->latency_ns = 10 * MICROSECOND_NS;
    return (loop_now_ns() - began_ns) / MILLISECOND_NS;
}

static void WAITS unflushed_commits_are_verified_many_to_a_round_trip(struct trial *trial)
{
    enum { COMMITS = 900 };
    struct rig *rig = start(rig_redundant_level(trial->seed), RIG_ROOMY, trial->seed % 2);
    rig->options.budget.map_table_bytes = rig->options.budget.mend_bytes = 4 * MIB;
    rig_close(rig);
    round_trips_to_open(rig);
    if (rig->standby)
        standby_await_warmth(rig);
    write_without_flush(&rig->slots[0], COMMITS, 1);
    rig_cut(rig, CUT_KILL);
    rig_close(rig);
    uint64_t round_trips = round_trips_to_open(rig);
    EXPECT(round_trips < COMMITS, "it took %" PRIu64 " round trips", round_trips);
    finish(rig);
}

static void WAITS a_distant_drive_among_near_ones_is_not_sluggish(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), RIG_SMALL, false);
    struct member *member = mechanic_pick_member(rig);
    rig_close(rig);
    member->drive->distance_ns = 200 * MILLISECOND_NS;
    rig_open(rig);
    for (int round = 0; round < 20; round++) {
        hosts_run(rig, workload_random(5));
        const struct drive *drive = rig_drive(rig, member);
        EXPECT(drive->state == DRIVE_ONLINE && !drive->sluggish_ns, "it is avoided");
    }
    member->drive->distance_ns = 0;
    finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_drive_returns_promptly_from_any_number_of_outages), 7,
          SEEN(RETURNS) | SEEN(LATE_WRITES) },
        { SCENARIO(writes_stuck_in_an_old_connection_do_no_harm), 14, SEEN(LATE_WRITES) },
        { SCENARIO(a_switch_cuts_off_all_drives), 18, SEEN(LOST_WRITES) },
        { SCENARIO(servers_restart_just_as_the_owner_dies), 21,
          SEEN(TAKEOVERS) | SEEN(LOST_WRITES) },
        { SCENARIO(unflushed_commits_are_verified_many_to_a_round_trip), 4, SEEN(TAKEOVERS) },
        { SCENARIO(a_distant_drive_among_near_ones_is_not_sluggish), 4, SEEN(REQUESTS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
