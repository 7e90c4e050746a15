/* Particular runs of bad luck, at the edge of a pool's redundancy or just beyond it. */
#include <string.h>

#include "drive/label.h"
#include "tests/sim/mechanic.h"

static struct rig *WAITS start(enum raid_level level, unsigned drives, unsigned blanks,
                               unsigned percent_full)
{
    struct rig *rig = mechanic_create_rig((struct pool_shape){ level }, drives);
    mechanic_set_up(rig, blanks, percent_full);
    fiber_sleep(3 * SECOND_NS);
    return rig;
}

static void WAITS lose(struct rig *rig, struct member *member)
{
    faults_remove(member);
    pool_set_upkeep(rig->pool, POOL_DEFAULT_UPKEEP, &rig->error);
}

static void WAITS expect_to_survive_loss_of(struct rig *rig, struct member *member)
{
    lose(rig, member);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_recent_image_is_found_out_after_a_crash(struct trial *trial)
{
    struct rig *rig = start(RAID_5, 3, 0, 20);
    struct member *member = &rig->members[0];
    struct sim_drive *image = sim_drive_clone(member->drive, member->drive->path);
    host_fill(&rig->slots[0], 0, 256 * KIB);
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    fiber_sleep(trial->seed % 2 ? 3 * SECOND_NS : SECOND_NS / 4);
    rig_cut(rig, CUT_KILL);
    rig_close(rig);
    sim_drive_destroy(member->drive);
    *member = (struct member){ image, .deceitful = true };
    rig_open(rig);
    fiber_sleep(10 * SECOND_NS);
    expect_to_survive_loss_of(rig, &rig->members[1]);
}

static void WAITS a_bad_label_costs_no_redundancy(struct trial *trial)
{
    struct rig *rig = start(RAID_5, 3, 0, 60);
    struct member *member = &rig->members[0];
    rig_close(rig);
    member->deceitful = true;
    sim_drive_rot(member->drive, label_far_offset(member->drive->size_bytes));
    rig_open(rig);
    while (!mechanic_is_under_way(rig, TASK_SCRUB))
        fiber_sleep(100 * MICROSECOND_NS);
    expect_to_survive_loss_of(rig, &rig->members[1]);
}

static void WAITS a_drive_that_was_wiped_counts_as_no_protection(struct trial *trial)
{
    struct rig *rig = start(RAID_5, 3, 0, 90);
    struct member *member = &rig->members[0];
    rig_close(rig);
    member->deceitful = true;
    for (uint64_t offset = 2 * MIB; offset + BLOCK_BYTES <= member->drive->size_bytes;
         offset += BLOCK_BYTES)
        sim_drive_rot(member->drive, offset);
    rig_open(rig);
    while (rig_report(rig).survives_drives)
        fiber_sleep(100 * MICROSECOND_NS);
    mechanic_await_tasks(rig);
    expect_to_survive_loss_of(rig, &rig->members[1]);
}

/* Drive 0 gets the region, and a scrub is about to find it. */
static struct rig *WAITS start_with_bad_region(unsigned percent_full)
{
    struct rig *rig = mechanic_create_rig((struct pool_shape){ RAID_5 }, 3);
    for_each_member(member, rig)
        sim_drive_grow(member->drive, 64 * MIB);
    mechanic_set_up(rig, 0, percent_full);
    struct member *member = &rig->members[0];
    member->deceitful = true;
    member->drive->faults.bad_from = 8 * MIB;
    member->drive->faults.bad_until = 8 * MIB + 64 * KIB;
    pool_start_scrub(rig->pool, &rig->error);
    return rig;
}

static void WAITS a_bad_region_counts_until_it_is_rebuilt_even_in_a_full_pool(struct trial *trial)
{
    struct rig *rig = start_with_bad_region(100);
    struct member *member = &rig->members[0];
    while (!mechanic_is_under_way(rig, TASK_REBUILD))
        fiber_sleep(20 * MICROSECOND_NS);
    struct pool_report report = rig_report(rig);
    EXPECT(report.state == POOL_REBUILDING && !report.survives_drives, "the pool claims too much");
    mechanic_await_tasks(rig);
    EXPECT(rig_drive(rig, member)->state == DRIVE_ONLINE, "the whole drive has failed");
    trial_count(RETIRED_EXTENTS, rig_drive(rig, member)->retired_count);
    expect_to_survive_loss_of(rig, &rig->members[1]);
}

static void WAITS a_bad_region_counts_until_its_rebuild_is_durable(struct trial *trial)
{
    struct rig *rig = start_with_bad_region(trial->seed % 2 ? 100 : 60);
    while (!rig_drive(rig, &rig->members[0])->retired_count)
        fiber_sleep(100 * MICROSECOND_NS);
    trial_count(RETIRED_EXTENTS, 1);
    do
        fiber_sleep(100 * MICROSECOND_NS);
    while (!rig_report(rig).survives_drives);
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    faults_remove(&rig->members[1]);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_spare_that_serves_the_other_half_of_a_mirror_is_not_taken(struct trial *trial)
{
    struct rig *rig = start(RAID_1, 2, 1, 20);
    struct member *ours = &rig->members[0], *theirs = ours + 1, *spare = ours + 2;
    mechanic_add_spare(rig, spare);
    rig_close(rig);
    ours->absent = true;
    rig_open(rig);
    fiber_sleep(60 * SECOND_NS);
    rig_close(rig);
    ours->absent = false;
    theirs->absent = spare->absent = true;
    rig->options.known_generation = 0;
    rig_open(rig);
    uint64_t writes = theirs->drive->writes + spare->drive->writes;
    EXPECT(rig_readmit(rig, theirs, true) == -ENOTUNIQ &&
               rig_readmit(rig, spare, false) == -ENOTUNIQ,
           "the other half is taken in");
    fiber_sleep(60 * SECOND_NS);
    EXPECT(theirs->drive->writes + spare->drive->writes == writes,
           "the other half has been written");
    rig_destroy(rig);
}

static void WAITS drives_too_large_for_the_extents_are_refused_beforehand(struct trial *trial)
{
    struct rig *rig = start(RAID_1, 2, 2, 20);
    for (int i = 0; i < 2; i++) {
        sim_drive_grow(rig->members[2 + i].drive, 512 * GIB);
        int err = mechanic_replace(rig, &rig->members[i], &rig->members[2 + i]);
        EXPECT(err == (i ? -E2BIG : 0), "a replacement gave %d", err);
        mechanic_await_tasks(rig);
    }
    mechanic_finish(rig);
}

static void WAITS
a_pool_without_redundancy_can_do_without_a_new_drive_that_dies(struct trial *trial)
{
    struct rig *rig = start(trial->seed % 2 ? RAID_5 : RAID_0, 4, 1, 30);
    if (rig->plan.parity_columns)
        lose(rig, &rig->members[0]);
    mechanic_replace(rig, &rig->members[1], &rig->members[4]);
    rig->overwhelmed = true;
    lose(rig, &rig->members[4]);
    rig_close(rig);
    EXPECT(rig_try_open(rig) == -ENODEV && strstr(rig->error.text, "--accept-damaged-log"),
           "it gave: %s", rig->error.text);
    rig->options.accept_damaged_log = true;
    rig->options.timeouts.rebuild_ns = 0;
    rig_open(rig);
    fiber_sleep(10 * SECOND_NS);
    EXPECT(!rig_drive(rig, &rig->members[4]), "the dead drive is still in the pool");
    hosts_verify(rig);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_recent_image_is_found_out_after_a_crash), 4, SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(a_bad_label_costs_no_redundancy), 2, SEEN(DRIVE_LOSSES) },
        { SCENARIO(a_drive_that_was_wiped_counts_as_no_protection), 2, SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(a_bad_region_counts_until_it_is_rebuilt_even_in_a_full_pool), 1,
          SEEN(RETIRED_EXTENTS) },
        { SCENARIO(a_bad_region_counts_until_its_rebuild_is_durable), 2, SEEN(RETIRED_EXTENTS) },
        { SCENARIO(a_spare_that_serves_the_other_half_of_a_mirror_is_not_taken), 2,
          SEEN(REQUESTS) },
        { SCENARIO(drives_too_large_for_the_extents_are_refused_beforehand), 1,
          SEEN(REFUSED_CHANGES) },
        { SCENARIO(a_pool_without_redundancy_can_do_without_a_new_drive_that_dies), 4,
          SEEN(DRIVE_LOSSES) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
