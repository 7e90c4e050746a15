/* Spares, free space, replacements and returns: each gives a pool its redundancy back. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "pool/internal.h"
#include "tests/sim/mechanic.h"

#define LONG_NS (20 * SECOND_NS)

static void WAITS expect_success(struct rig *rig, int err)
{
    EXPECT(!err, "a good change was refused: %s", rig->error.text);
}

/* Writes smaller than a block, and trims. */
static struct workload fine_work(uint64_t requests)
{
    struct workload workload = workload_small_writes(requests);
    workload.unaligned_rate = 2;
    workload.weights[REQUEST_ZERO] = 16;
    workload.hot_bytes = 0;
    return workload;
}

/* The pool notices at its next write. */
static void WAITS lose(struct rig *rig, struct member *member)
{
    faults_remove(member);
    expect_success(rig, pool_set_upkeep(rig->pool, POOL_DEFAULT_UPKEEP, &rig->error));
}

static void WAITS await_start(struct rig *rig, enum task_kind kind)
{
    while (!mechanic_is_under_way(rig, kind))
        fiber_sleep(MILLISECOND_NS);
}

/* It is as safe as ever without the drives that are away, which then come back. */
static void WAITS expect_full_protection(struct rig *rig)
{
    struct pool_report report = rig_report(rig);
    EXPECT(report.state == POOL_HEALTHY && report.survives_drives == report.plan.parity_columns,
           "the pool is in state %d, and survives %u drives", report.state, report.survives_drives);
    trial_count(REBUILDS, 1);
    mechanic_lose_most(rig);
    hosts_verify(rig);
    mechanic_finish(rig);
}

static uint64_t bytes_written(struct rig *rig, const struct member *member)
{
    return rig_drive(rig, member)->counters->write_bytes;
}

static void WAITS a_spare_takes_over_under_small_writes_and_trims(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 1, between(5, 40));
    struct member *spare = mechanic_pick_blank(rig), *victim = mechanic_pick_member(rig);
    expect_success(rig, mechanic_add_spare(rig, spare));
    lose(rig, victim);
    EXPECT(rig_report(rig).state == POOL_DEGRADED,
           "a spare is taken before the drive has had its time");
    await_start(rig, TASK_REBUILD);
    hosts_run(rig, fine_work(300));
    mechanic_await_tasks(rig);
    EXPECT(!rig_drive(rig, victim) && rig_drive(rig, spare)->role == DRIVE_DATA,
           "the spare has not taken over");
    expect_full_protection(rig);
}

static void WAITS a_pool_is_never_rebuilding_without_a_task(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 1, 0);
    expect_success(rig, mechanic_add_spare(rig, mechanic_pick_blank(rig)));
    lose(rig, mechanic_pick_member(rig));
    while (!pool_is_rebuilding(rig->pool))
        fiber_sleep(200 * MICROSECOND_NS);
    for (; pool_is_rebuilding(rig->pool); fiber_sleep(200 * MICROSECOND_NS))
        EXPECT(mechanic_is_under_way(rig, TASK_REBUILD), "it is rebuilding, but lists no rebuild");
    mechanic_await_tasks(rig);
    expect_full_protection(rig);
}

static void WAITS a_rebuild_copies_only_what_is_in_use(struct trial *trial)
{
    struct rig *rig = rig_create(rig_redundant_level(trial->seed), RIG_ROOMY);
    mechanic_set_up(rig, 1, 1);
    struct member *blank = mechanic_pick_blank(rig), *victim = mechanic_pick_member(rig);
    uint64_t held_bytes = bytes_written(rig, victim);
    lose(rig, victim);
    expect_success(rig, mechanic_replace(rig, victim, blank));
    mechanic_await_tasks(rig);
    EXPECT(bytes_written(rig, blank) < held_bytes + 2 * MIB,
           "%" PRIu64 " bytes were written for %" PRIu64, bytes_written(rig, blank), held_bytes);
    expect_full_protection(rig);
}

static void WAITS without_a_spare_it_rebuilds_into_free_space(struct trial *trial)
{
    static const enum raid_level levels[] = { RAID_5, RAID_6, RAID_7, RAID_10, RAID_50, RAID_60 };
    struct rig *rig = mechanic_start(levels[trial->seed % ARRAY_COUNT(levels)], 0, 15);
    lose(rig, mechanic_pick_member(rig));
    await_start(rig, TASK_REBUILD);
    hosts_run(rig, fine_work(100));
    mechanic_await_tasks(rig);
    EXPECT(rig_report(rig).wanted_spare_bytes, "the pool does not ask for a spare");
    expect_full_protection(rig);
}

static void WAITS a_narrowed_pool_still_has_all_its_space(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 15);
    uint64_t bytes = rig->plan.usable_bytes - rig->slots[0].settings.size_bytes;
    lose(rig, mechanic_pick_member(rig));
    fiber_sleep(LONG_NS);
    expect_success(rig, admin_create(&rig->slots[1], bytes, trial->seed % 2));
    EXPECT(host_fill(&rig->slots[1], rig->slots[1].start, bytes) == bytes,
           "the pool cannot be filled");
    EXPECT(rig_report(rig).state == POOL_DEGRADED ||
               rig->pool->working.usable_bytes >= rig->plan.usable_bytes,
           "a full pool that lacks a drive is not called degraded");
    hosts_verify(rig);
    mechanic_finish(rig);
}

static void WAITS a_replacement_keeps_full_redundancy(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 1, 30);
    struct member *old = mechanic_pick_member(rig);
    expect_success(rig, mechanic_replace(rig, old, mechanic_pick_blank(rig)));
    hosts_run(rig, fine_work(skewed(50)));
    EXPECT(rig_report(rig).survives_drives == rig->plan.parity_columns,
           "a replacement costs redundancy");
    if (one_in(2)) {
        mechanic_lose_most(rig);
        hosts_verify(rig);
    } else {
        mechanic_await_tasks(rig);
        struct device *device = sim_drive_open(old->drive);
        EXPECT(pool_identify(device, &(struct pool_identity){ 0 }, &rig->error) == -ENOENT,
               "the old drive has kept its label");
        device->close(device);
    }
    mechanic_finish(rig);
}

static void WAITS the_new_drive_may_die_too(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 2, 40);
    struct member *old = mechanic_pick_member(rig), *first = mechanic_pick_blank(rig);
    struct member *second = first == &rig->members[rig->member_count - 1] ? first - 1 : first + 1;
    sim_drive_grow(second->drive, MAX(first->drive->size_bytes, second->drive->size_bytes));
    bool rebuilds = trial->seed % 2;
    if (rebuilds)
        lose(rig, old);
    expect_success(rig, mechanic_replace(rig, old, first));
    fiber_sleep(below(30) * MILLISECOND_NS);
    lose(rig, first);
    hosts_run(rig, fine_work(50));
    fiber_sleep(5 * SECOND_NS);
    if (rebuilds || !rig_drive(rig, old))
        expect_success(rig, mechanic_add_spare(rig, second));
    fiber_sleep(LONG_NS);
    mechanic_await_tasks(rig);
    EXPECT(!rig_drive(rig, first), "the dead drive is still in the pool");
    expect_full_protection(rig);
}

static void WAITS a_drive_that_returns_gets_only_what_it_missed(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 60);
    struct member *member = mechanic_pick_member(rig);
    fiber_sleep(2 * SECOND_NS);
    lose(rig, member);
    hosts_run(rig, fine_work(10));
    uint64_t before = bytes_written(rig, member);
    expect_success(rig, rig_readmit(rig, member, false));
    mechanic_await_tasks(rig);
    struct task_report task = pool_task(rig->pool, TASK_REBUILD);
    EXPECT(bytes_written(rig, member) - before < 3 * MIB &&
               task.total_bytes < rig->slots[0].settings.size_bytes / 2,
           "catching up wrote %" PRIu64 " bytes and read %" PRIu64,
           bytes_written(rig, member) - before, task.total_bytes);
    expect_full_protection(rig);
}

static void WAITS a_drive_that_comes_and_goes_waits_ever_longer(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 10);
    struct member *member = mechanic_pick_member(rig);
    unsigned id = rig_drive(rig, member)->id;
    struct workload workload = fine_work(600);
    workload.pause_rate = 2;
    hosts_start(rig, &workload);
    uint64_t wait_ns = 0;
    for (int round = 0; round < 14; round++) {
        lose(rig, member);
        while (pool_awaits_drive_from(rig->pool, id) == NEVER)
            fiber_sleep(MILLISECOND_NS);
        wait_ns = MAX(pool_awaits_drive_from(rig->pool, id), loop_now_ns()) - loop_now_ns();
        EXPECT(wait_ns < SECOND_NS || rig_readmit(rig, member, false) == -EAGAIN,
               "it is taken back before its time");
        fiber_sleep(wait_ns + skewed(100) * MILLISECOND_NS);
        expect_success(rig, rig_readmit(rig, member, false));
        fiber_sleep(skewed(100) * MILLISECOND_NS);
    }
    EXPECT(wait_ns > 10 * SECOND_NS, "it never has to wait");
    latch_wait(&rig->hosts);
    mechanic_await_tasks(rig);
    expect_full_protection(rig);
}

static int least_protection(struct pool *pool)
{
    int least = POOL_MAX_WIDTH;
    raid_for_each_segment(segment, pool->raid)
        if (segment->kind == SEGMENT_COMMITS && segment->use.live_cells &&
            segment->use.fate == SEGMENT_STAYING && !segment->use.in_hand &&
            need_of(pool, segment).remedy == REMEDY_MEND)
            least = MIN(least, need_of(pool, segment).protection);
    return least;
}

static void WAITS the_least_protected_segments_go_first(struct trial *trial)
{
    struct rig *rig = mechanic_create_rig((struct pool_shape){ RAID_6, .width = 5 }, 10);
    mechanic_set_up(rig, 2, 70);
    lose(rig, &rig->members[0]);
    lose(rig, &rig->members[1 + below(9)]);
    expect_success(rig, mechanic_add_spare(rig, mechanic_pick_blank(rig)));
    expect_success(rig, mechanic_add_spare(rig, mechanic_pick_blank(rig)));
    await_start(rig, TASK_REBUILD);
    expect_success(rig, pool_pause_task(rig->pool, TASK_REBUILD, true, &rig->error));
    fiber_sleep(LONG_NS);
    expect_success(rig, pool_pause_task(rig->pool, TASK_REBUILD, false, &rig->error));

    for (struct pool *pool = rig->pool; mechanic_is_under_way(rig, TASK_REBUILD);
         fiber_sleep(MILLISECOND_NS))
        raid_for_each_segment(segment, pool->raid)
            EXPECT(!segment->use.in_hand || need_of(pool, segment).remedy != REMEDY_MEND ||
                       need_of(pool, segment).protection <= least_protection(pool),
                   "a segment is rebuilt before one that has less protection");
    expect_full_protection(rig);
}

static void WAITS a_bad_region_retires_its_extent_and_no_more(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 50);
    struct member *member = mechanic_pick_member(rig);
    member->deceitful = true;
    /* Data is in the lowest extents, and the next writes go to those above. */
    bool is_in_use = trial->seed % 2;
    member->drive->faults.bad_from = (is_in_use ? 4 : 17) * MIB;
    member->drive->faults.bad_until = member->drive->faults.bad_from + 600 * KIB;
    for (int round = 0; round < 20 && !rig_drive(rig, member)->retired_count; round++) {
        if (is_in_use)
            expect_success(rig, pool_start_scrub(rig->pool, &rig->error));
        hosts_run(rig,
                  (struct workload){ 4, rig->plan.usable_bytes / (128 * KIB),
                                     .weights[REQUEST_WRITE] = 1, .longest_bytes = 256 * KIB });
        mechanic_await_tasks(rig);
    }
    const struct drive *drive = rig_drive(rig, member);
    EXPECT(drive->state == DRIVE_ONLINE && drive->retired_count >= 1 && drive->retired_count <= 2,
           "the drive is in state %d, with %u extents retired", drive->state, drive->retired_count);
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    EXPECT(rig_drive(rig, member)->retired_count, "a restart forgets retired extents");
    hosts_verify(rig);
    mechanic_finish(rig);
}

/* With no redundancy left, the pool has to stop. But it must not run into the same place again. */
static void WAITS a_bad_region_stops_a_pool_without_redundancy_only_once(struct trial *trial)
{
    struct rig *rig = rig_create(RAID_0, RIG_SMALL);
    AUTO_FREE struct drive_account *accounts = NEW_ARRAY(struct drive_account, POOL_MAX_DRIVES);
    rig->options.drive_accounts = accounts;
    mechanic_set_up(rig, 0, 10);
    struct member *member = mechanic_pick_member(rig);
    member->deceitful = true;
    member->drive->faults.bad_from = 10 * MIB + BLOCK_BYTES;
    member->drive->faults.bad_until = 10 * MIB + 64 * KIB;
    unsigned stops = 0;
    for (int round = 0; round < 40; round++) {
        rig->overwhelmed = true;
        host_fill(&rig->slots[0], 0, rig->slots[0].settings.size_bytes);
        if (!pool_has_lost_its_drives(rig->pool))
            continue;
        stops++;
        rig_close(rig);
        rig_open(rig);
    }
    EXPECT(stops <= 1 && rig_drive(rig, member)->retired_count == stops,
           "the pool has stopped %u times", stops);
    rig->overwhelmed = false;
    hosts_verify(rig);
    mechanic_finish(rig);
}

static void WAITS a_drive_that_drops_or_misplaces_its_writes_is_found_out(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 1, 20);
    struct member *liar = mechanic_pick_member(rig);
    expect_success(rig, mechanic_add_spare(rig, mechanic_pick_blank(rig)));
    liar->deceitful = true;
    *(trial->seed % 2 ? &liar->drive->faults.lost_writes
                      : &liar->drive->faults.misdirected_writes) = 1;
    hosts_run(rig, workload_random(300));
    hosts_verify(rig);
    expect_success(rig, pool_start_scrub(rig->pool, &rig->error));
    mechanic_await_tasks(rig);
    fiber_sleep(SECOND_NS);
    mechanic_await_tasks(rig);
    EXPECT(!rig_drive(rig, liar), "a drive that keeps nothing is still in the pool");
    expect_full_protection(rig);
}

static void WAITS someone_elses_drive_is_not_written(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 0);
    struct rig *other = mechanic_start(rig_level(trial->seed), 0, 0);
    rig_close(other);
    struct member *member = &rig->members[0];
    struct sim_drive *stranger = other->members[0].drive;
    uint64_t writes = stranger->writes;
    lose(rig, member);
    EXPECT(pool_readmit_drive(rig->pool, sim_drive_open(stranger), true, &rig->error) == -ENOENT,
           "a stranger is taken for a member");
    struct sim_drive *copy = sim_drive_clone(rig->members[1].drive, "copy");
    EXPECT(pool_readmit_drive(rig->pool, sim_drive_open(copy), true, &rig->error) == -EEXIST,
           "a copy is taken beside its original");
    EXPECT(stranger->writes == writes && !copy->writes,
           "a drive that was refused has been written");
    sim_drive_destroy(copy);
    mechanic_finish(other);
    mechanic_finish(rig);
}

static void WAITS an_old_image_that_returns_catches_up_on_everything(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_redundant_level(trial->seed), 0, 20);
    struct member *member = mechanic_pick_member(rig);
    struct sim_drive *image = sim_drive_clone(member->drive, member->drive->path);
    hosts_run(rig, workload_random(200));
    fiber_sleep(2 * SECOND_NS);
    lose(rig, member);
    while (member->drive->open_handles)
        fiber_sleep(MILLISECOND_NS);
    sim_drive_destroy(member->drive);
    member->drive = image;
    expect_success(rig, rig_readmit(rig, member, false));
    mechanic_await_tasks(rig);
    expect_full_protection(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_spare_takes_over_under_small_writes_and_trims), 7, SEEN(REBUILDS) },
        { SCENARIO(a_pool_is_never_rebuilding_without_a_task), 7, SEEN(REBUILDS) },
        { SCENARIO(a_rebuild_copies_only_what_is_in_use), 7, SEEN(REBUILDS) },
        { SCENARIO(without_a_spare_it_rebuilds_into_free_space), 12, SEEN(MOVED_BLOCKS) },
        { SCENARIO(a_narrowed_pool_still_has_all_its_space), 7, SEEN(MOVED_BLOCKS) },
        { SCENARIO(a_replacement_keeps_full_redundancy), 9, SEEN(REPLACEMENTS) },
        { SCENARIO(the_new_drive_may_die_too), 14, SEEN(REBUILDS) },
        { SCENARIO(a_drive_that_returns_gets_only_what_it_missed), 7, SEEN(RETURNS) },
        { SCENARIO(a_drive_that_comes_and_goes_waits_ever_longer), 7, SEEN(RETURNS) },
        { SCENARIO(the_least_protected_segments_go_first), 2, SEEN(REBUILDS) },
        { SCENARIO(a_bad_region_retires_its_extent_and_no_more), 6, SEEN(RETIRED_EXTENTS) },
        { SCENARIO(a_bad_region_stops_a_pool_without_redundancy_only_once), 6,
          SEEN(RETIRED_EXTENTS) },
        { SCENARIO(a_drive_that_drops_or_misplaces_its_writes_is_found_out), 8, SEEN(REBUILDS) },
        { SCENARIO(someone_elses_drive_is_not_written), 3, SEEN(DRIVE_LOSSES) },
        { SCENARIO(an_old_image_that_returns_catches_up_on_everything), 7, SEEN(RETURNS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
