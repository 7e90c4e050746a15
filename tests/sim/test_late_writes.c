/* Drives without a fence, which carry out a dead owner's writes long after its death. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"
#include "pool/internal.h"
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/standby.h"

static struct rig *WAITS start(const struct trial *trial, unsigned percent_full)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    rig_share(rig);
    rig->options.late_writes = NEW(struct late_writes);
    for_each_drive(member, rig)
        member->drive->faults.late_by_ns = LATE_WRITE_NS - SECOND_NS;
    if (one_in(2))
        standby_join(rig);
    rig_format(rig);
    if (one_in(3))
        admin_start_write_back(rig, 2);
    uint64_t bytes = round_down(rig->plan.usable_bytes * percent_full / 100, BLOCK_BYTES);
    admin_create(&rig->slots[0], bytes, false);
    host_fill(&rig->slots[0], rig->slots[0].start, bytes);
    return rig;
}

static struct workload writes(uint64_t count)
{
    struct workload workload = workload_random(count);
    workload.weights[REQUEST_WRITE] = 200;
    workload.longest_bytes = workload.longest_zeroing_bytes = 256 * KIB;
    workload.hot_bytes = 0;
    workload.pause_rate = 0;
    return workload;
}

static void WAITS kill_in_mid_write(struct rig *rig, enum cut_point point)
{
    if (rig->standby)
        standby_await_warmth(rig);
    rig_cut_later(rig, CUT_KILL, point, between(1, point == AT_ANY_IO ? 500 : 8));
    hosts_run(rig, writes(200));
    if (!rig->dead)
        rig_cut(rig, CUT_KILL);
    rig_close(rig);
}

static struct root_head *WAITS read_newest_root(struct sim_drive *drive)
{
    struct device *device = sim_drive_open(drive);
    struct drive_label label;
    EXPECT(!label_read(device, &label), "%s has lost its label", drive->path);
    struct root_head *root;
    EXPECT(!root_read_newest(device, &label, &root, &(struct root_place){ 0 }), "%s has gone",
           drive->path);
    device->close(device);
    return root;
}

static void WAITS land_late_writes(struct rig *rig)
{
    rig_close(rig);
    for_each_member(member, rig) {
        AUTO_FREE struct root_head *before = read_newest_root(member->drive);
        sim_drive_land_late_writes(member->drive);
        AUTO_FREE struct root_head *after = read_newest_root(member->drive);
        EXPECT(!root_is_newer(before, after), "%s has lost its newest root", member->drive->path);
    }
    for_each_ssd(ssd, rig)
        sim_drive_land_late_writes(ssd->drive);
    rig_open(rig);
    hosts_verify(rig);
}

/* With drives taken away, damage to parity shows too. */
static void WAITS finish(struct rig *rig)
{
    AUTO_FREE struct late_writes *table = rig->options.late_writes;
    land_late_writes(rig);
    faults_remove_most(rig);
    hosts_verify(rig);
    for_each_drive(member, rig)
        trial_count(LATE_WRITES, member->drive->late_writes);
    rig_destroy(rig);
}

static void WAITS late_writes_do_no_harm(struct trial *trial)
{
    struct rig *rig = start(trial, one_in(4) ? 95 : 20);
    for (int round = 0; round < 8; round++) {
        kill_in_mid_write(rig, one_in(3) ? AT_ROOT_WRITE : AT_ANY_IO);
        do
            rig_cut_later(rig, CUT_KILL, AT_ROOT_WRITE, one_in(3) ? between(1, 20) : 0);
        while (!rig_open(rig));
        rig->cut.countdown = 0;
        hosts_run(rig, writes(skewed(300)));
        if (one_in(3))
            land_late_writes(rig);
    }
    finish(rig);
}

static void WAITS a_takeover_waits_for_no_late_write(struct trial *trial)
{
    struct rig *rig = start(trial, 20);
    uint64_t began_ns = loop_now_ns();
    for (int round = 0; round < 2; round++) {
        kill_in_mid_write(rig, one_in(2) ? AT_ROOT_WRITE : AT_ANY_IO);
        rig_open(rig);
        hosts_run(rig, writes(300));
    }
    EXPECT(loop_now_ns() - began_ns < LATE_WRITE_NS, "a write has waited for a late one");
    finish(rig);
}

/* The table of late writes has died with its host. */
static void WAITS another_host_keeps_clear_of_late_writes(struct trial *trial)
{
    struct rig *rig = start(trial, 10);
    kill_in_mid_write(rig, one_in(3) ? AT_ROOT_WRITE : AT_ANY_IO);
    rig_cut(rig, CUT_KILL);
    standby_note_death(rig, CUT_POWER);
    memset(rig->options.late_writes, 0, sizeof(struct late_writes));
    static const struct host_id heir = { "heir" };
    rig->options.host = &heir;
    rig->options.takeover = true;
    rig_open(rig);
    hosts_run(rig, writes(skewed(60)));
    finish(rig);
}

static void WAITS a_write_waits_for_late_ones_only_while_it_can_be_made(struct trial *trial)
{
    struct rig *rig = start(trial, 5);
    AUTO_FREE struct late_writes *table = rig->options.late_writes;
    struct drive *drive = rig->pool->set.drives[0];
    uint64_t until_ns = loop_now_ns() + LATE_WRITE_NS;
    table->entries[table->limit++] =
        (struct noted_write){ until_ns, drive->tag, .offset = BLOCK_BYTES, .length = BLOCK_BYTES };

    AUTO_FREE void *block = memset(alloc_blocks(1), 0, BLOCK_BYTES);
    struct drive_io io = { .request = { DEVICE_WRITE, BLOCK_BYTES, BLOCK_BYTES, block } };
    struct latch written = { 0 };
    drive_submit_latched(drive, &io, &written);
    fiber_sleep(SECOND_NS);
    rig->members[0].troubled = true;
    if (drive_is_dispensable(drive) && one_in(2))
        drive_take_out(drive, TROUBLE_VANISHED, "its connection is lost");
    else
        rig->pool->set.forsaken = true;
    latch_wait(&written);
    EXPECT(io.result && loop_now_ns() < until_ns, "the write has waited in vain");
    rig_cut(rig, CUT_KILL);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(late_writes_do_no_harm), 18,
          SEEN(LATE_WRITES) | SEEN(TAKEOVERS) | SEEN(CUT_RECOVERIES) },
        { SCENARIO(a_takeover_waits_for_no_late_write), 18, SEEN(LATE_WRITES) },
        { SCENARIO(another_host_keeps_clear_of_late_writes), 18, SEEN(LATE_WRITES) },
        { SCENARIO(a_write_waits_for_late_ones_only_while_it_can_be_made), 6 },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
