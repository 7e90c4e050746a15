/* Drives that hang, and drives that all go at once. Time is virtual, so the waits are exact. */
#include <inttypes.h>

#include "pool/volumes.h"
#include "tests/sim/mechanic.h"
#include "tests/sim/standby.h"

static void hang(struct member *member, uint64_t duration_ns)
{
    trial_trace("%s hangs", member->drive->path);
    member->troubled = member->behind = true;
    member->drive->faults.hung_until_ns = loop_now_ns() + duration_ns;
}

/* The longest wait among requests that go all over the volume. */
static uint64_t WAITS longest_wait_ns(struct rig *rig, enum request_operation operation,
                                      unsigned flags)
{
    struct slot *slot = &rig->slots[0];
    uint64_t longest_ns = 0;
    for (uint64_t offset = 0; offset + 256 * KIB <= slot->settings.size_bytes;
         offset += 256 * KIB) {
        uint64_t began_ns = loop_now_ns();
        host_request(slot, operation, offset, 256 * KIB, flags);
        longest_ns = MAX(longest_ns, loop_now_ns() - began_ns);
    }
    return longest_ns;
}

static void WAITS requests_do_not_wait_long_for_a_hung_drive(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 20);
    struct member *member = mechanic_pick_member(rig);
    fiber_sleep(3 * SECOND_NS);
    hang(member, 9 * SECOND_NS);
    uint64_t read_ns = longest_wait_ns(rig, REQUEST_READ, 0);
    uint64_t write_ns = longest_wait_ns(rig, REQUEST_WRITE, REQUEST_FUA);
    EXPECT(read_ns < SECOND_NS / 2 && write_ns < 5500 * MILLISECOND_NS,
           "a read took %" PRIu64 " ms, and a write %" PRIu64, read_ns / MILLISECOND_NS,
           write_ns / MILLISECOND_NS);

    fiber_sleep(10 * SECOND_NS);
    mechanic_await_tasks(rig);
    EXPECT(rig_drive(rig, member)->state == DRIVE_ONLINE && rig_report(rig).state == POOL_HEALTHY,
           "a drive that answers again has not caught up");
    mechanic_finish(rig);
}

static void WAITS reads_avoid_a_very_slow_drive_until_it_recovers(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 30);
    fiber_sleep(3 * SECOND_NS);
    for_each_member(member, rig)
        member->drive->latency_ns = 100 * MICROSECOND_NS;
    struct member *member = mechanic_pick_member(rig);
    /* A second of latency would now and then become 40, and that is a hang. */
    member->drive->distance_ns = SECOND_NS;
    member->troubled = true;
    uint64_t read_ns = longest_wait_ns(rig, REQUEST_READ, 0);
    EXPECT(read_ns < SECOND_NS / 4, "a read took %" PRIu64 " ms", read_ns / MILLISECOND_NS);

    member->drive->distance_ns = 0;
    fiber_sleep(60 * SECOND_NS);
    hosts_verify(rig);
    EXPECT(!rig_drive(rig, member)->sluggish_ns, "a drive that is quick again is still avoided");
    mechanic_finish(rig);
}

static uint64_t count_reads(struct rig *rig)
{
    uint64_t reads = 0;
    for_each_member(member, rig)
        reads += member->drive->reads;
    return reads;
}

static struct rig *WAITS start_six_drives(enum raid_level level)
{
    struct rig *rig = mechanic_create_rig((struct pool_shape){ level, 16 * KIB }, 6);
    mechanic_set_up(rig, 0, 30);
    fiber_sleep(3 * SECOND_NS);
    return rig;
}

static void WAITS a_drive_that_was_slow_does_not_keep_reads_on_a_hung_one(struct trial *trial)
{
    struct rig *rig = start_six_drives(RAID_5);
    for_each_member(member, rig)
        member->drive->latency_ns = 10 * MICROSECOND_NS;
    hang(&rig->members[0], SECOND_NS);
    longest_wait_ns(rig, REQUEST_READ, 0);
    fiber_sleep(2 * SECOND_NS);
    EXPECT(rig_drive(rig, &rig->members[0])->sluggish_ns, "the drive was not avoided to the end");

    hang(&rig->members[between(1, 5)], 4 * SECOND_NS);
    uint64_t read_ns = longest_wait_ns(rig, REQUEST_READ, 0);
    EXPECT(read_ns < SECOND_NS, "a read took %" PRIu64 " ms", read_ns / MILLISECOND_NS);
    fiber_sleep(10 * SECOND_NS);
    mechanic_finish(rig);
}

static void WAITS long_reads_around_a_hung_drive_stay_long(struct trial *trial)
{
    struct rig *rig = start_six_drives(trial->seed % 2 ? RAID_5 : RAID_6);
    uint64_t before = count_reads(rig);
    longest_wait_ns(rig, REQUEST_READ, 0);
    uint64_t healthy = count_reads(rig) - before;

    hang(mechanic_pick_member(rig), 4 * SECOND_NS);
    for_each_member(member, rig)
        member->drive->latency_ns = MICROSECOND_NS;
    longest_wait_ns(rig, REQUEST_READ, 0);
    uint64_t degraded = count_reads(rig) - before - healthy;
    EXPECT(degraded < 2 * healthy, "%" PRIu64 " requests have become %" PRIu64, healthy, degraded);

    /* One for the blocks that are there, one for long stretches, and one for lone blocks. */
    for_each_member(member, rig)
        member->drive->distance_ns = MILLISECOND_NS;
    uint64_t round_trips = longest_wait_ns(rig, REQUEST_READ, 0) / MILLISECOND_NS;
    EXPECT(round_trips <= 3, "a read took %" PRIu64 " round trips", round_trips);
    fiber_sleep(10 * SECOND_NS);
    mechanic_finish(rig);
}

static void WAITS a_drive_that_hangs_for_long_has_failed(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 0);
    struct member *member = mechanic_pick_member(rig);
    member->drive->faults.cannot_abort = trial->seed % 2;
    rig_close(rig);
    rig_open(rig);
    hang(member, 60 * SECOND_NS);
    longest_wait_ns(rig, REQUEST_WRITE, REQUEST_FUA);
    fiber_sleep(20 * SECOND_NS);
    EXPECT(rig_drive(rig, member)->state == DRIVE_MISSING, "it does not count as absent");
    fiber_sleep(11 * SECOND_NS);
    EXPECT(rig_drive(rig, member)->state == DRIVE_FAILED, "it has not failed");

    /* What it was asked long ago is carried out now, from memory that has to be there still. */
    hosts_run(rig, workload_small_writes(50));
    fiber_sleep(30 * SECOND_NS);
    EXPECT(!rig_readmit(rig, member, false), "it is not taken back: %s", rig->error.text);
    mechanic_finish(rig);
}

static void WAITS a_pool_whose_drives_all_hang_waits_and_fails_none(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 0, 0);
    struct workload workload = workload_small_writes(200);
    hosts_start(rig, &workload);
    fiber_sleep(below(5) * MILLISECOND_NS);
    for_each_member(member, rig) {
        member->drive->faults.hung_until_ns =
            loop_now_ns() + 100 * SECOND_NS + below(2 * SECOND_NS);
        fiber_sleep(below(100) * MICROSECOND_NS);
    }
    fiber_sleep(90 * SECOND_NS);
    EXPECT(rig_report(rig).state == POOL_SUSPENDED, "the pool is in state %d",
           rig_report(rig).state);
    fiber_sleep(15 * SECOND_NS);
    latch_wait(&rig->hosts);
    EXPECT(rig_report(rig).state == POOL_HEALTHY && !mechanic_is_under_way(rig, TASK_REBUILD),
           "the pool has not simply resumed");
    mechanic_finish(rig);
}

/* Gives how many bytes the pool lists as lost, all of which must lie below `limit`. */
static uint64_t WAITS note_lost_ranges(struct slot *slot, uint64_t limit)
{
    uint64_t bytes = 0;
    for (struct lost_range range = { 0 };
         pool_find_lost(slot->rig->pool, volume_record(slot->volume)->number,
                        range.offset + range.length, &range);) {
        EXPECT(range.offset + range.length <= limit, "a flushed write is lost");
        model_note_damage(slot->model, range.offset, range.length);
        bytes += range.length;
    }
    return bytes;
}

static int WAITS flush(struct slot *slot)
{
    return volume_execute(slot->volume, &(struct request){ REQUEST_FLUSH });
}

/* The hosts keep their power, so the model goes on expecting every answered write. */
static void WAITS writes_that_drives_lose_with_their_power_become_lost_blocks(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    standby_join(rig);
    mechanic_set_up(rig, 0, 10);
    if (one_in(3))
        admin_start_write_back(rig, 2);
    struct slot *slot = &rig->slots[0], *bystander = &rig->slots[1];
    admin_create(bystander, MIB, true);
    host_fill(bystander, 0, MIB);
    host_request(slot, REQUEST_FLUSH, 0, 0, 0);

    uint64_t half = round_down(slot->settings.size_bytes / 2, BLOCK_BYTES);
    for (uint64_t left = skewed(200); left; left--) {
        uint64_t offset = below(half / BLOCK_BYTES) * BLOCK_BYTES;
        uint64_t length = skewed(64) * BLOCK_BYTES;
        host_request(slot, one_in(8) ? REQUEST_ZERO : REQUEST_WRITE, offset,
                     MIN(length, half - offset), 0);
    }
    rig->overwhelmed = true;
    for_each_drive(member, rig) {
        member->troubled = member->behind = true;
        sim_drive_cut_power(member->drive);
    }
    EXPECT(host_request(slot, REQUEST_FLUSH, 0, 0, 0) && pool_has_lost_its_drives(rig->pool),
           "the pool goes on without its drives");
    rig_close(rig);
    do
        rig_cut_later(rig, CUT_KILL, AT_ANY_IO, one_in(2) ? between(1, 50 * rig->member_count) : 0);
    while (!rig_open(rig));
    rig->cut.countdown = 0;

    uint64_t lost_bytes = note_lost_ranges(slot, half);
    trial_count(LOST_WRITES, lost_bytes / BLOCK_BYTES);
    EXPECT(!flush(bystander), "a volume that has lost nothing fails its flush");
    EXPECT(flush(slot) == -EIO || !lost_bytes, "the flush after a lost write does not fail");
    EXPECT(!flush(slot), "more than one flush fails");
    hosts_verify(rig);
    host_fill(slot, 0, half);
    /* The rows of lost blocks are not what their headers say, until a scrub has cleared them. */
    rig->members[0].deceitful = lost_bytes || one_in(2);
    mechanic_finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(requests_do_not_wait_long_for_a_hung_drive), 14, SEEN(REBUILDS) },
        { SCENARIO(reads_avoid_a_very_slow_drive_until_it_recovers), 7, SEEN(REQUESTS) },
        { SCENARIO(a_drive_that_was_slow_does_not_keep_reads_on_a_hung_one), 5, SEEN(REQUESTS) },
        { SCENARIO(long_reads_around_a_hung_drive_stay_long), 6, SEEN(REQUESTS) },
        { SCENARIO(a_drive_that_hangs_for_long_has_failed), 14, SEEN(RETURNS) },
        { SCENARIO(a_pool_whose_drives_all_hang_waits_and_fails_none), 18, SEEN(REQUESTS) },
        { SCENARIO(writes_that_drives_lose_with_their_power_become_lost_blocks), 45,
          SEEN(LOST_WRITES) | SEEN(CUT_RECOVERIES) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
