/* Short scenarios, each run once for every I/O in it, with a kill or a power cut at that I/O. */
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/ssds.h"

#define VOLUME_BYTES (256 * KIB)

static struct rig *WAITS start_with_data(const struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    rig_format(rig);
    admin_create(&rig->slots[0], VOLUME_BYTES, one_in(3));
    host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES / 2);
    return rig;
}

/* With nine levels, the seeds of a full run give each level both kinds of cut. */
static void arm(struct rig *rig, const struct trial *trial)
{
    rig_cut_later(rig, trial->seed % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
}

static void WAITS disarm(struct rig *rig, struct trial *trial)
{
    rig_close(rig);
    trial->was_cut = !rig->cut.countdown;
    rig->cut.countdown = 0;
}

/* The pool holds what it promised, and can make and keep new promises. */
static void WAITS check_open_pool(struct rig *rig)
{
    hosts_verify(rig);
    hosts_run(rig, workload_small_writes(4));
    rig_await_catch_up(rig);
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

static void WAITS check_recovery(struct rig *rig, struct trial *trial)
{
    disarm(rig, trial);
    if (one_in(2))
        faults_remove_most(rig);
    rig_open(rig);
    check_open_pool(rig);
}

static void WAITS writes_and_checkpoints_survive_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = start_with_data(trial);
    struct workload workload = workload_small_writes(16);
    arm(rig, trial);
    hosts_run(rig, workload_small_writes(8));
    /* A change of volumes makes a checkpoint, while the writes go on. */
    hosts_start(rig, &workload);
    admin_rename(&rig->slots[0]);
    pool_settle(rig->pool, NEVER);
    latch_wait(&rig->hosts);
    check_recovery(rig, trial);
}

static void WAITS cut_recovery(struct rig *rig, struct trial *trial)
{
    rig_cut_later(rig, one_in(2) ? CUT_KILL : CUT_POWER, AT_ANY_IO, between(20, 60));
    hosts_run(rig, workload_small_writes(1000));
    rig_close(rig);
    if (one_in(2))
        faults_remove_most(rig);

    arm(rig, trial);
    rig_open(rig);
    disarm(rig, trial);
    faults_end(rig);
    rig_open(rig);
    check_open_pool(rig);
}

static void WAITS recovery_survives_a_cut_at_every_io(struct trial *trial)
{
    cut_recovery(start_with_data(trial), trial);
}

static void WAITS catching_up_survives_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = rig_create(rig_redundant_level(trial->seed), RIG_SMALL);
    rig_format(rig);
    admin_create(&rig->slots[0], VOLUME_BYTES, false);
    hosts_run(rig, workload_small_writes(4));

    arm(rig, trial);
    faults_remove_most(rig);
    hosts_run(rig, workload_small_writes(6));
    rig_close(rig);
    for_each_member(member, rig)
        member->absent = false;
    if (!rig->dead && rig_open(rig))
        rig_await_catch_up(rig);
    check_recovery(rig, trial);
}

static void WAITS a_change_cut_at_any_io_has_happened_or_not(struct trial *trial)
{
    struct rig *rig = start_with_data(trial);
    struct slot *old = &rig->slots[0], *new = &rig->slots[1];
    arm(rig, trial);
    switch (trial->seed / 2 % 4) {
    case 0:
        admin_create(new, VOLUME_BYTES, one_in(2));
        break;
    case 1: /* What is cut off, even within a block, must not come back. */
        admin_resize(old, VOLUME_BYTES / 4 + SECTOR_BYTES);
        admin_resize(old, VOLUME_BYTES);
        break;
    case 2: /* The new volume may get the old one's number, but not its data. */
        admin_destroy(old);
        admin_create(new, VOLUME_BYTES, false);
        break;
    default:
        admin_toggle_cache(rig);
        admin_toggle_cache(rig);
    }
    check_recovery(rig, trial);
}

/* The second volume stays out of the cache. */
static struct rig *WAITS start_writing_back(const struct trial *trial)
{
    struct rig *rig = start_with_data(trial);
    admin_create(&rig->slots[1], VOLUME_BYTES / 4, false);
    admin_set_uncached(&rig->slots[1], true);
    admin_start_write_back(rig, 1 + (trial->seed + trial->seed / 9) % RIG_SSDS);
    hosts_run(rig, workload_small_writes(8));
    return rig;
}

static void WAITS writing_back_and_destaging_survive_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = start_writing_back(trial);
    arm(rig, trial);
    hosts_run(rig, workload_small_writes(12));
    fiber_sleep(10 * SECOND_NS);
    check_recovery(rig, trial);
}

static void WAITS recovery_from_the_cache_survives_a_cut_at_every_io(struct trial *trial)
{
    cut_recovery(start_writing_back(trial), trial);
}

static void WAITS a_change_of_a_dirty_cache_survives_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = start_writing_back(trial);
    struct workload workload = workload_small_writes(8);
    unsigned change = trial->seed % 5;
    if (change == 0) {
        admin_set_write_back(rig, false);
        ssds_await_order(rig);
    }
    arm(rig, trial);
    hosts_start(rig, &workload);
    if (change <= 1)
        admin_set_write_back(rig, change == 0);
    else if (change == 2)
        admin_remove_ssd(rig, NULL);
    else if (change == 3)
        admin_remove_ssds(rig, rig_ssd(rig, 0), 2);
    else if (rig_ssd(rig, RIG_SSDS - 1)->standing == SSD_IN)
        admin_remove_ssd(rig, rig_ssd(rig, 0));
    else
        admin_add_ssds(rig, 1, true);
    ssds_await_order(rig);
    latch_wait(&rig->hosts);
    check_recovery(rig, trial);
}

/* Odd seeds have a long stream, and even ones a full cache. */
static void WAITS what_the_cache_turns_away_survives_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    bool streams = trial->seed % 2;
    uint64_t at = streams ? 4 * MIB : 0;
    rig_set_ssd_size(rig, (streams ? 4 : 1) * CACHE_DRIVE_MIN_BYTES);
    rig_format(rig);
    admin_create(slot, at + VOLUME_BYTES, false);
    admin_start_write_back(rig, 2);
    ssds_await_order(rig);
    for_each_drive(member, rig)
        member->drive->latency_ns = (member < rig_ssd(rig, 0) ? 20000 : 100) * MICROSECOND_NS;
    host_fill(slot, slot->start, at);
    while (!streams && !rig_report(rig).write_back.bypassed_blocks)
        host_fill(slot, slot->start, VOLUME_BYTES);

    rig_cut_later(rig, CUT_POWER, AT_ANY_IO, trial->cut);
    for (int i = 0; i < 4 && !rig->dead; i++, at += 32 * KIB) {
        host_request(slot, REQUEST_WRITE, slot->start + at, 32 * KIB, 0);
        if (i % 2 && !rig->dead)
            host_request(slot, REQUEST_FLUSH, 0, 0, 0);
    }
    trial->was_cut = rig->dead;
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS expect_drives_free(struct rig *rig)
{
    for_each_member(member, rig) {
        struct pool_identity identity;
        struct device *device = sim_drive_open(member->drive);
        int err = pool_identify(device, &identity, &rig->error);
        EXPECT(err ? err == -ENOENT : identity.abandoned, "%s is not free for another pool",
               device->path);
        device->close(device);
    }
}

/* True if it opened. */
static bool WAITS opens_or_is_gone(struct rig *rig)
{
    int err = rig_try_open(rig);
    EXPECT(!err || err == -ENOENT, "the pool is neither there nor gone: %s", rig->error.text);
    trial_count(REFUSED_OPENS, err != 0);
    return !err;
}

static void WAITS a_pool_cut_while_created_is_whole_or_absent(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    arm(rig, trial);
    bool created = rig_format(rig);
    disarm(rig, trial);
    if (!opens_or_is_gone(rig)) {
        EXPECT(!created, "a pool that was created is gone");
        expect_drives_free(rig);
        rig->id.words[0]++;
        rig_format(rig);
    }
    admin_create(&rig->slots[0], VOLUME_BYTES, false);
    check_open_pool(rig);
}

static void WAITS a_pool_cut_while_destroyed_is_whole_or_absent(struct trial *trial)
{
    struct rig *rig = start_with_data(trial);
    arm(rig, trial);
    rig_destroy_pool(rig);
    disarm(rig, trial);
    if (!trial->was_cut) {
        rig_cut(rig, CUT_POWER);
        expect_drives_free(rig);
    }
    if (opens_or_is_gone(rig)) {
        EXPECT(trial->was_cut, "a pool that was destroyed is back");
        check_open_pool(rig);
    } else {
        rig_destroy(rig);
    }
}

int main(int argc, char **argv)
{
    enum { CUTS = SEEN(KILLS) | SEEN(POWER_CUTS) };
    static const struct scenario scenarios[] = {
        { SCENARIO(writes_and_checkpoints_survive_a_cut_at_every_io), 5, CUTS | SEEN(CHECKPOINTS) },
        { SCENARIO(recovery_survives_a_cut_at_every_io), 5, CUTS | SEEN(CUT_RECOVERIES) },
        { SCENARIO(catching_up_survives_a_cut_at_every_io), 4, CUTS | SEEN(CATCH_UPS) },
        { SCENARIO(a_change_cut_at_any_io_has_happened_or_not), 8, CUTS | SEEN(CUT_CHANGES) },
        { SCENARIO(writing_back_and_destaging_survive_a_cut_at_every_io), 2,
          CUTS | SEEN(DESTAGED_BLOCKS) | SEEN(BYPASSED_BLOCKS) },
        { SCENARIO(recovery_from_the_cache_survives_a_cut_at_every_io), 1,
          SEEN(POWER_CUTS) | SEEN(CUT_RECOVERIES) },
        { SCENARIO(a_change_of_a_dirty_cache_survives_a_cut_at_every_io), 5,
          CUTS | SEEN(CUT_CHANGES) | SEEN(DESTAGED_BLOCKS) },
        { SCENARIO(what_the_cache_turns_away_survives_a_cut_at_every_io), 2,
          SEEN(POWER_CUTS) | SEEN(BYPASSED_BLOCKS) },
        { SCENARIO(a_pool_cut_while_created_is_whole_or_absent), 9, CUTS | SEEN(REFUSED_OPENS) },
        { SCENARIO(a_pool_cut_while_destroyed_is_whole_or_absent), 9, CUTS | SEEN(REFUSED_OPENS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
