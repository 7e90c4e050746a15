/* A standby takes over from its follower. The long lives of test_chaos.c have standbys too. */
#include "pool/follower.h"
#include "pool/internal.h"
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/ssds.h"
#include "tests/sim/standby.h"

#define VOLUME_BYTES (256 * KIB)

/* Every third seed writes back, and every fourth has drives in memory. */
static struct rig *WAITS start_pair(enum raid_level level, enum rig_size size, uint64_t seed)
{
    struct rig *rig = rig_create(level, size);
    for_each_drive(member, rig)
        member->drive->in_memory = seed % 4 == 1;
    standby_join(rig);
    rig_format(rig);
    admin_create(&rig->slots[0], VOLUME_BYTES, one_in(3));
    host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES / 2);
    if (seed % 3 == 0) {
        admin_start_write_back(rig, 2);
        ssds_await_order(rig);
    }
    standby_await_warmth(rig);
    return rig;
}

static void WAITS expect_takeover(struct rig *rig)
{
    rig_close(rig);
    rig_open(rig);
    EXPECT(rig->at_open.taken_over, "a warm standby had to read the log");
}

static void WAITS check_after_power_cut(struct rig *rig)
{
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

static void WAITS a_standby_takes_over_from_a_kill_at_every_io(struct trial *trial)
{
    struct rig *rig = start_pair(rig_level(trial->seed), RIG_SMALL, trial->seed);
    struct workload workload = workload_small_writes(12);
    rig_cut_later(rig, CUT_KILL, AT_ANY_IO, trial->cut);
    hosts_run(rig, workload_small_writes(6));
    hosts_start(rig, &workload);
    admin_resize(&rig->slots[0], VOLUME_BYTES / 4 * 3);
    pool_start_journal(rig->pool); /* For the sake of its checkpoint. */
    admin_create(&rig->slots[1], VOLUME_BYTES, false);
    latch_wait(&rig->hosts);

    trial->was_cut = rig->dead;
    rig_cut(rig, CUT_KILL);
    expect_takeover(rig);
    hosts_verify(rig);
    check_after_power_cut(rig);
}

static void WAITS a_takeover_survives_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = start_pair(rig_level(trial->seed), RIG_SMALL, trial->seed);
    rig_cut_later(rig, CUT_KILL, AT_ANY_IO, between(20, 60));
    hosts_run(rig, workload_small_writes(1000));
    rig_close(rig);

    rig_cut_later(rig, trial->seed % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
    if (rig_open(rig))
        hosts_run(rig, workload_small_writes(12));
    trial->was_cut = rig->dead;
    rig_cut(rig, rig->cut.kind);
    rig_close(rig);
    if (one_in(2))
        faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_await_catch_up(rig);
    check_after_power_cut(rig);
}

static void WAITS write_and_die_before_any_root(struct rig *rig)
{
    WITH_MUTEX(&rig->pool->root_mutex);
    for (unsigned i = 0; i < 16; i++)
        host_request(&rig->slots[0], REQUEST_WRITE, rig->slots[0].start, BLOCK_BYTES, 0);
    rig_cut(rig, CUT_KILL);
}

/* The root may not say yet that the drive has failed, and to the standby it looks sound. */
static void WAITS a_drive_that_failed_just_before_a_kill_is_not_trusted(struct trial *trial)
{
    struct rig *rig = start_pair(rig_redundant_level(trial->seed), RIG_SMALL, 1);
    struct member *member = &rig->members[below(rig->member_count)];
    member->troubled = member->behind = true;
    sim_drive_disconnect(member->drive);
    /* Writes to a cache would wait for that root. */
    if (!rig->may_write_back && one_in(2)) {
        write_and_die_before_any_root(rig);
    } else {
        rig_cut_later(rig, CUT_KILL, AT_ROOT_WRITE, 1);
        hosts_run(rig, workload_small_writes(200));
        rig_cut(rig, CUT_KILL);
    }
    rig_close(rig);
    rig_open(rig);
    rig_await_catch_up(rig);
    hosts_verify(rig);
    check_after_power_cut(rig);
}

static uint64_t count_drive_requests(struct rig *rig)
{
    uint64_t count = 0;
    for_each_member(member, rig)
        count += member->drive->reads + member->drive->writes + member->drive->flushes;
    return count;
}

static void WAITS a_takeover_costs_the_same_however_long_the_log(struct trial *trial)
{
    struct rig *rig = start_pair(rig_level(trial->seed), RIG_ROOMY, 1);
    uint64_t costs[2];
    for (unsigned round = 0; round < 2; round++) {
        standby_await_warmth(rig);
        for (unsigned i = 0; i < round * 500; i++)
            host_request(&rig->slots[0], REQUEST_WRITE, rig->slots[0].start, BLOCK_BYTES, 0);
        rig_hand_over(rig);
        uint64_t before = count_drive_requests(rig);
        expect_takeover(rig);
        costs[round] = count_drive_requests(rig) - before;
    }
    EXPECT(costs[1] <= costs[0] + 4, "it took %ju requests, and %ju with an empty log",
           (uintmax_t)costs[1], (uintmax_t)costs[0]);
    hosts_verify(rig);
    rig_destroy(rig);
}

/* Reserving takes many notes and few I/Os. */
static void WAITS a_follower_that_is_overtaken_knows_it(struct trial *trial)
{
    struct rig *rig = start_pair(rig_level(trial->seed), RIG_ROOMY, 1);
    struct slot *slot = &rig->slots[1];
    admin_create(slot, 8 * MIB, false);
    struct follower *laggard = follower_create(rig->options.journal);
    pool_start_journal(rig->pool);
    fiber_sleep(10 * SECOND_NS);
    follower_poll(laggard);
    EXPECT(follower_state(laggard) == FOLLOWER_WARM, "a checkpoint did not warm a follower");

    for (unsigned i = 0; i < 80; i++) {
        host_request(slot, REQUEST_ZERO, slot->start, 8 * MIB, REQUEST_NO_HOLE);
        follower_poll(rig->options.follower);
    }
    follower_poll(laggard);
    EXPECT(follower_state(laggard) == FOLLOWER_COLD, "a follower has skipped some notes");
    follower_destroy(laggard);

    rig_cut(rig, CUT_KILL);
    expect_takeover(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    enum { TAKEN = SEEN(KILLS) | SEEN(TAKEOVERS) };
    static const struct scenario scenarios[] = {
        { SCENARIO(a_standby_takes_over_from_a_kill_at_every_io), 4, TAKEN | SEEN(CUT_CHANGES) },
        { SCENARIO(a_takeover_survives_a_cut_at_every_io), 3, TAKEN | SEEN(CUT_RECOVERIES) },
        { SCENARIO(a_drive_that_failed_just_before_a_kill_is_not_trusted), 28, SEEN(KILLS) },
        { SCENARIO(a_takeover_costs_the_same_however_long_the_log), 9, SEEN(HANDOVERS) },
        { SCENARIO(a_follower_that_is_overtaken_knows_it), 1, TAKEN },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
