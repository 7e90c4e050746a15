/* Finding damage that no host has read, and getting data out of a pool that is beyond repair. */
#include <inttypes.h>
#include <string.h>

#include "drive/label.h"
#include "tests/sim/mechanic.h"

#define DAY_NS (86400 * SECOND_NS)

static struct task_report WAITS scrub(struct rig *rig)
{
    EXPECT(!pool_start_scrub(rig->pool, &rig->error), "no scrub: %s", rig->error.text);
    mechanic_await_tasks(rig);
    trial_count(SCRUBS, 1);
    return pool_task(rig->pool, TASK_SCRUB);
}

static void rot_some(struct member *member, unsigned rate)
{
    member->deceitful = true;
    for (uint64_t left = sim_drive_written_blocks(member->drive) / rate; left; left--) {
        uint64_t offset = sim_drive_pick_written(member->drive);
        if (!rig_is_reserved(member->drive, offset))
            (one_in(8) ? sim_drive_spoil : sim_drive_rot)(member->drive, offset);
    }
}

static void overwrite_end(struct member *member, bool far)
{
    uint64_t start = far ? label_far_offset(member->drive->size_bytes) : 0;
    member->deceitful = true;
    for (uint64_t offset = 0; offset < DRIVE_RESERVED_BYTES; offset += BLOCK_BYTES)
        sim_drive_rot(member->drive, start + offset);
}

static bool has_wrong_labels(const struct check_report *report)
{
    return memchr(report->wrong_labels, true, sizeof report->wrong_labels);
}

static void WAITS a_scrub_repairs_data_parity_pages_and_labels(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 30);
    struct member *member = mechanic_pick_member(rig);
    hosts_run(rig, workload_random(100));
    /* The hosts may have trimmed nearly all, and then rot could miss what is left. */
    struct slot *slot = &rig->slots[0];
    host_fill(slot, slot->start, round_down((slot->settings.size_bytes - slot->start) / 2, MIB));
    rig_close(rig);
    rot_some(member, 50);
    if (trial->seed % 2)
        overwrite_end(member, one_in(2));
    struct check_report check = mechanic_check(rig);
    EXPECT(check.wrong_blocks && !check.lost_blocks && has_wrong_labels(&check) == trial->seed % 2,
           "a check misses the damage");

    rig_open(rig);
    overwrite_end(member, one_in(2));
    struct task_report task = scrub(rig);
    EXPECT(task.state == TASK_DONE && task.repaired_blocks && task.done_bytes == task.total_bytes,
           "the scrub ends in state %d, with %" PRIu64 " repairs", task.state,
           task.repaired_blocks);
    check = mechanic_check(rig);
    EXPECT(!check.wrong_blocks && !has_wrong_labels(&check),
           "the scrub has left %" PRIu64 " wrong blocks", check.wrong_blocks);
    member->deceitful = false;
    mechanic_finish(rig);
}

static uint64_t WAITS note_lost_ranges(struct rig *rig)
{
    struct slot *slot = &rig->slots[0];
    uint64_t bytes = 0;
    for (struct lost_range range = { 0 };
         pool_find_lost(rig->pool, volume_record(slot->volume)->number, range.offset + range.length,
                        &range);) {
        model_note_damage(slot->model, range.offset, range.length);
        bytes += range.length;
    }
    return bytes;
}

/* Makes some of the volume's blocks on this drive unreadable. */
static void spoil_data(struct member *member, const struct slot *slot)
{
    struct sim_drive *drive = member->drive;
    member->deceitful = true;
    for (uint64_t i = 0, offset; i < sim_drive_written_blocks(drive); i++) {
        uint64_t place = sim_drive_written_offset(drive, i);
        if (model_recognise(slot->model, sim_drive_peek(drive, place), &offset) && one_in(100))
            sim_drive_spoil(drive, place);
    }
}

/* Any block that gives an error has been listed, or the hosts' reads fail the trial. */
static void WAITS expect_listed_losses(struct rig *rig, struct task_report task)
{
    uint64_t lost_bytes = note_lost_ranges(rig);
    EXPECT(task.lost_blocks == lost_bytes / BLOCK_BYTES &&
               task.state == (lost_bytes ? TASK_FAILED : TASK_DONE),
           "the task ends in state %d with %" PRIu64 " lost blocks, and %" PRIu64 " are listed",
           task.state, task.lost_blocks, lost_bytes / BLOCK_BYTES);
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    EXPECT(note_lost_ranges(rig) == lost_bytes, "a restart forgets what is lost");
    hosts_verify(rig);
    host_fill(&rig->slots[0], 0, rig->slots[0].settings.size_bytes);
    mechanic_finish(rig);
}

static void WAITS what_a_scrub_cannot_repair_is_listed(struct trial *trial)
{
    struct rig *rig = mechanic_start(trial->seed % 2 ? RAID_0 : RAID_00, 0, 30);
    spoil_data(mechanic_pick_member(rig), &rig->slots[0]);
    struct check_report check = mechanic_check(rig);
    rig_open(rig);
    struct task_report task = scrub(rig);
    EXPECT(check.lost_blocks == task.lost_blocks,
           "a check finds %" PRIu64 " lost blocks, and a scrub %" PRIu64, check.lost_blocks,
           task.lost_blocks);
    expect_listed_losses(rig, task);
}

static void WAITS unreadable_sectors_on_a_second_drive_do_not_stop_a_rebuild(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 1, 40);
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    spoil_data(&rig->members[1], &rig->slots[0]);
    faults_remove(&rig->members[0]);
    EXPECT(!mechanic_replace(rig, &rig->members[0], mechanic_pick_blank(rig)), "no replacement: %s",
           rig->error.text);
    mechanic_await_tasks(rig);
    struct task_report task = pool_task(rig->pool, TASK_REBUILD);
    EXPECT(rig_report(rig).state == POOL_HEALTHY &&
               (rig->plan.parity_columns == 1 || !task.lost_blocks),
           "the rebuild has lost %" PRIu64 " blocks", task.lost_blocks);
    expect_listed_losses(rig, task);
}

static void WAITS nothing_is_given_up_that_a_missing_drive_may_bring_back(struct trial *trial)
{
    struct rig *rig = mechanic_start(RAID_5, 0, 20);
    struct slot *slot = &rig->slots[0];
    host_request(slot, REQUEST_FLUSH, 0, 0, 0);
    spoil_data(&rig->members[1], slot);
    faults_remove(&rig->members[0]);
    pool_set_upkeep(rig->pool, POOL_DEFAULT_UPKEEP, &rig->error);
    fiber_sleep(100 * SECOND_NS);
    struct task_report task = pool_task(rig->pool, TASK_REBUILD);
    EXPECT(task.state == (task.lost_blocks ? TASK_WAITING : TASK_DONE),
           "the rebuild is in state %d", task.state);
    trial_count(UNREADABLE_RANGES, task.lost_blocks);

    EXPECT(!rig_readmit(rig, &rig->members[0], false), "it is not taken back: %s", rig->error.text);
    mechanic_await_tasks(rig);
    hosts_verify(rig);
    mechanic_finish(rig);
}

static void WAITS a_scrub_pauses_and_resumes_across_restarts(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 0, 80);
    for_each_member(member, rig)
        member->drive->latency_ns = 100 * MICROSECOND_NS;
    rig->options.budget.mend_bytes = 512 * KIB;
    rig_close(rig);
    rig_open(rig);
    fiber_sleep(5 * SECOND_NS);
    EXPECT(!pool_start_scrub(rig->pool, &rig->error), "no scrub: %s", rig->error.text);
    struct task_report task = { 0 };
    for (; task.done_bytes <= task.total_bytes / 2; task = pool_task(rig->pool, TASK_SCRUB))
        fiber_sleep(100 * MICROSECOND_NS);
    EXPECT(!pool_pause_task(rig->pool, TASK_SCRUB, true, &rig->error), "no pause: %s",
           rig->error.text);
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    fiber_sleep(5 * SECOND_NS);
    uint64_t reads = rig->members[0].drive->reads;
    fiber_sleep(60 * SECOND_NS);
    task = pool_task(rig->pool, TASK_SCRUB);
    EXPECT(task.state == TASK_PAUSED && reads == rig->members[0].drive->reads &&
               task.done_bytes > task.total_bytes / 4,
           "the scrub is in state %d, at %" PRIu64 " of %" PRIu64, task.state, task.done_bytes,
           task.total_bytes);
    EXPECT(scrub(rig).started_at == task.started_at, "the scrub has started again");
    mechanic_finish(rig);
}

static void WAITS sleep_days(unsigned days)
{
    for (uint64_t end_ns = loop_now_ns() + days * DAY_NS; loop_now_ns() < end_ns; trial_progress())
        fiber_sleep(500 * SECOND_NS);
}

static void WAITS a_scrub_runs_monthly(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 0, 0);
    sleep_days(29);
    rig_close(rig);
    rig_open(rig);
    EXPECT(pool_task(rig->pool, TASK_SCRUB).state == TASK_NONE, "a scrub has run early");
    sleep_days(2);
    struct task_report first = pool_task(rig->pool, TASK_SCRUB);
    EXPECT(first.state == TASK_DONE, "no scrub has run in 31 days");
    trial_count(SCRUBS, 1);
    EXPECT(!pool_set_upkeep(rig->pool, (struct upkeep_settings){ 25, 0 }, &rig->error), "%s",
           rig->error.text);
    sleep_days(40);
    EXPECT(pool_task(rig->pool, TASK_SCRUB).started_at == first.started_at,
           "a scrub has run though none should");
    mechanic_finish(rig);
}

static void WAITS a_pool_beyond_its_redundancy_gives_what_is_left(struct trial *trial)
{
    struct rig *rig =
        mechanic_create_rig((struct pool_shape){ (enum raid_level[]){
                                RAID_0, RAID_5, RAID_6, RAID_10, RAID_50 }[trial->seed % 5] },
                            8);
    mechanic_set_up(rig, 0, 30);
    rig_close(rig);
    uint64_t writes = 0;
    for_each_member(member, rig) {
        member->absent = member - rig->members <= rig->plan.parity_columns;
        writes += member->drive->writes;
    }
    EXPECT(rig_try_open(rig) == -ENODEV, "it opens for writing");

    rig->options.read_only = rig->ruined = true;
    EXPECT(!rig_try_open(rig) && rig_report(rig).state == POOL_FAILED,
           "it does not open read-only: %s", rig->error.text);
    struct slot *slot = &rig->slots[0];
    uint64_t good = 0, blocks = slot->settings.size_bytes / BLOCK_BYTES;
    for (uint64_t block = 0; block < blocks; block++)
        good += !host_request(slot, REQUEST_READ, block * BLOCK_BYTES, BLOCK_BYTES, 0);
    /* A small map can lie wholly on the one mirror that is gone. */
    EXPECT(good > blocks / 5 || rig->shape.level == RAID_10,
           "only %" PRIu64 " of %" PRIu64 " blocks can be read", good, blocks);
    EXPECT(volume_execute(slot->volume, &(struct request){ REQUEST_ZERO, .length = BLOCK_BYTES }) ==
               -EROFS,
           "a read-only pool takes a change");
    rig_close(rig);
    for_each_member(member, rig)
        writes -= member->drive->writes;
    EXPECT(!writes, "a read-only pool has written");

    rig->options.read_only = rig->ruined = false;
    mechanic_finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_scrub_repairs_data_parity_pages_and_labels), 14, SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(what_a_scrub_cannot_repair_is_listed), 6, SEEN(UNREADABLE_RANGES) },
        { SCENARIO(unreadable_sectors_on_a_second_drive_do_not_stop_a_rebuild), 14,
          SEEN(UNREADABLE_RANGES) },
        { SCENARIO(nothing_is_given_up_that_a_missing_drive_may_bring_back), 6,
          SEEN(UNREADABLE_RANGES) },
        { SCENARIO(a_scrub_pauses_and_resumes_across_restarts), 4, SEEN(SCRUBS) },
        { SCENARIO(a_scrub_runs_monthly), 1, SEEN(SCRUBS) },
        { SCENARIO(a_pool_beyond_its_redundancy_gives_what_is_left), 5, SEEN(UNREADABLE_RANGES) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
