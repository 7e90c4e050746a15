/* Pools that change their drives and their shape, under load and bad luck. */
#include <inttypes.h>
#include <string.h>

#include "tests/sim/mechanic.h"
#include "tests/sim/standby.h"

static enum cut any_cut(void)
{
    return one_in(2) ? CUT_KILL : CUT_POWER;
}

static void WAITS reopen(struct rig *rig)
{
    rig_close(rig);
    do
        rig_cut_later(rig, any_cut(), AT_ANY_IO,
                      one_in(4) ? between(1, 50 * rig->member_count) : 0);
    while (!rig_open(rig));
    rig->cut.countdown = 0;
}

static void WAITS live(struct rig *rig)
{
    struct workload workload = workload_random(skewed(600));
    if (one_in(2))
        rig_cut_later(rig, any_cut(), AT_ANY_IO, between(1, 4000));
    else
        rig_cut_later(rig, any_cut(), one_in(2) ? AT_FLUSH : AT_ROOT_WRITE, between(1, 400));
    hosts_start(rig, &workload);
    for (uint64_t changes = between(1, 8); changes && rig_is_sound(rig); changes--) {
        fiber_sleep(skewed(one_in(4) ? 20000000 : 200000) * MICROSECOND_NS);
        mechanic_do_something(rig);
    }
    if (one_in(2))
        latch_wait(&rig->hosts);
    if (one_in(4))
        mechanic_lose_most(rig);
    if (!rig->dead && one_in(2))
        rig_cut(rig, any_cut());
    rig_close(rig);
    for_each_member(member, rig) {
        member->absent &= one_in(2);
        member->drive->faults.hung_until_ns = 0;
    }
    reopen(rig);
    if (one_in(2))
        hosts_verify(rig);
}

static void WAITS live_lives(struct trial *trial, unsigned percent_full, unsigned lives,
                             bool deceit)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    if (one_in(2))
        standby_join(rig);
    mechanic_set_up(rig, between(2, 5), percent_full);
    if (one_in(4))
        admin_start_write_back(rig, 2);
    mechanic_begin_faults(rig, below(4) * 200 << below(4), deceit);
    while (lives--)
        live(rig);
    mechanic_finish(rig);
}

static void WAITS any_changes_and_faults_lose_nothing(struct trial *trial)
{
    live_lives(trial, skewed(30), 8, one_in(3));
}

static void WAITS any_changes_of_a_crowded_pool_lose_nothing(struct trial *trial)
{
    live_lives(trial, one_in(3) ? 100 : between(60, 100), 4, false);
}

/* Fills what is left of the usable size, and overwrites until the mover has had to work for it. */
static void WAITS use_all_space(struct rig *rig)
{
    struct pool_report report = rig_report(rig);
    uint64_t bytes = report.plan.usable_bytes - report.used_bytes;
    if (bytes) {
        EXPECT(!admin_create(&rig->slots[1], bytes, true), "the usable size is not there");
        EXPECT(host_fill(&rig->slots[1], 0, bytes) == bytes, "the usable size cannot be filled");
    }
    hosts_run(rig, (struct workload){ .hosts = 8,
                                      .requests = report.plan.usable_bytes / (256 * KIB),
                                      .weights[REQUEST_WRITE] = 1,
                                      .longest_bytes = MIB });
}

static void WAITS expect_success(struct rig *rig, int err)
{
    EXPECT(!err || !rig_is_sound(rig), "a good change was refused: %s", rig->error.text);
}

static unsigned least_growth(const struct rig *rig)
{
    return rig->plan.shape.level == RAID_10 ? rig->plan.shape.width : 1;
}

static void WAITS a_full_pool_grows_and_the_capacity_arrives(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 4, 100);
    uint64_t raw_bytes = rig->plan.raw_bytes, usable_bytes = rig->plan.usable_bytes;
    struct workload workload = workload_random(200);
    hosts_start(rig, &workload);
    expect_success(rig, mechanic_grow(rig, one_in(2) ? 4 : least_growth(rig)));
    EXPECT(rig->plan.raw_bytes > raw_bytes && rig->plan.usable_bytes >= usable_bytes,
           "the pool has not grown");
    latch_wait(&rig->hosts);
    if (one_in(2))
        mechanic_await_tasks(rig);
    use_all_space(rig);
    mechanic_finish(rig);
}

static void WAITS larger_drives_give_their_space(struct trial *trial)
{
    struct rig *rig = mechanic_start(rig_level(trial->seed), 1, 50);
    uint64_t usable_bytes = rig->plan.usable_bytes;
    for_each_member(member, rig)
        sim_drive_grow(member->drive, 64 * MIB + below(2) * 16 * MIB);
    if (trial->seed % 3 == 0) {
        expect_success(rig, mechanic_grow(rig, 0));
    } else {
        reopen(rig);
        fiber_sleep(SECOND_NS);
        rig_review_drives(rig);
    }
    EXPECT(rig->plan.usable_bytes > usable_bytes * 3 / 2, "grown drives give only %" PRIu64,
           rig->plan.usable_bytes);

    struct member *blank = mechanic_pick_blank(rig);
    uint64_t raw_bytes = rig->plan.raw_bytes;
    sim_drive_grow(blank->drive, 96 * MIB);
    expect_success(rig, mechanic_replace(rig, mechanic_pick_member(rig), blank));
    mechanic_await_tasks(rig);
    EXPECT(rig->plan.raw_bytes > raw_bytes, "a larger drive gives nothing");
    if (trial->seed % 3 == 1)
        use_all_space(rig);
    mechanic_finish(rig);
}

/* Eight drives suit every level. */
static struct rig *WAITS start_with_eight(enum raid_level level, unsigned percent_full)
{
    struct rig *rig = mechanic_create_rig((struct pool_shape){ level }, 8);
    mechanic_set_up(rig, 0, percent_full);
    return rig;
}

static void WAITS any_level_migrates_to_any_other(struct trial *trial)
{
    struct rig *rig = start_with_eight(rig_level(trial->seed), 0);
    struct pool_plan old = rig->plan;
    struct pool_shape shape = { rig_level(trial->seed / 9), STRIP_MIN_BYTES << below(9) };
    struct workload workload = workload_random(100);
    hosts_start(rig, &workload);
    expect_success(rig, mechanic_migrate(rig, shape));
    EXPECT(rig->plan.shape.level == shape.level && rig->plan.shape.strip_bytes == shape.strip_bytes,
           "the shape is not the new one");
    EXPECT(!mechanic_is_under_way(rig, TASK_RESHAPE) ||
               rig_report(rig).survives_drives == MIN(old.parity_columns, rig->plan.parity_columns),
           "during a migration the pool claims to survive %u drives",
           rig_report(rig).survives_drives);

    fiber_sleep(skewed(200) * MILLISECOND_NS);
    if (one_in(2))
        mechanic_lose_most(rig);
    latch_wait(&rig->hosts);
    hosts_verify(rig);
    mechanic_finish(rig);
}

static void WAITS what_does_not_fit_is_refused_with_the_numbers(struct trial *trial)
{
    struct rig *rig =
        mechanic_create_rig((struct pool_shape){ trial->seed % 2 ? RAID_5 : RAID_50 }, 8);
    /* Uneven drives leave space unused, which a narrower pool may be able to use. */
    uint64_t largest = 0;
    for_each_member(member, rig)
        largest = MAX(largest, member->drive->size_bytes);
    for_each_member(member, rig)
        sim_drive_grow(member->drive, largest);
    mechanic_set_up(rig, 0, 98);
    uint64_t usable_bytes = rig->plan.usable_bytes;
    int err = trial->seed % 4 < 2 ? mechanic_migrate(rig, (struct pool_shape){ RAID_7 })
                                  : mechanic_remove(rig, mechanic_pick_member(rig));
    EXPECT(err == -ENOSPC && strstr(rig->error.text, "MiB"), "it gave %d: %s", err,
           rig->error.text);
    EXPECT(rig->plan.usable_bytes == usable_bytes && !mechanic_is_under_way(rig, TASK_RESHAPE),
           "a refusal has changed the pool");
    mechanic_finish(rig);
}

static void WAITS a_cancelled_change_is_turned_round(struct trial *trial)
{
    struct rig *rig = start_with_eight(rig_level(trial->seed), 10);
    struct pool_plan old = rig->plan;
    expect_success(
        rig, one_in(2) && old.shape.level != RAID_60
                 ? mechanic_remove(rig, mechanic_pick_member(rig))
                 : mechanic_migrate(
                       rig, (struct pool_shape){ old.shape.level == RAID_6 ? RAID_10 : RAID_6 }));
    fiber_sleep(below(20) * MILLISECOND_NS);
    /* One that was at its last step ends while the pause is being saved. */
    if (!pool_pause_task(rig->pool, TASK_RESHAPE, true, &rig->error) &&
        mechanic_is_under_way(rig, TASK_RESHAPE)) {
        if (one_in(2))
            reopen(rig);
        EXPECT(pool_task(rig->pool, TASK_RESHAPE).state == TASK_PAUSED, "the pause has not lasted");
        expect_success(rig, pool_cancel_task(rig->pool, TASK_RESHAPE, &rig->error));
        mechanic_await_tasks(rig);
        EXPECT(rig->plan.shape.level == old.shape.level &&
                   rig->plan.shape.width == old.shape.width &&
                   rig->plan.usable_bytes == old.usable_bytes,
               "the pool has not got its shape back");
    }
    mechanic_finish(rig);
}

/* Successive seeds take the kinds of change in turn. */
static int WAITS make_change(struct rig *rig, uint64_t seed)
{
    struct member *member = mechanic_pick_member(rig);
    switch (seed % 4) {
    case 0:
        return mechanic_grow(rig, least_growth(rig));
    case 1:
        return mechanic_remove(rig, member);
    case 2:
        return mechanic_migrate(
            rig, (struct pool_shape){ rig->plan.shape.level == RAID_6 ? RAID_5 : RAID_6 });
    default:
        return mechanic_replace(rig, member, mechanic_pick_blank(rig));
    }
}

/* Five drives, and for odd rounds of the four changes, one of them is gone. */
static struct rig *WAITS start_for_change(uint64_t seed, unsigned percent_full)
{
    struct rig *rig = mechanic_create_rig(
        (struct pool_shape){ one_in(2) ? RAID_5 : RAID_6, .width = one_in(3) ? 4 : 0 }, 5);
    mechanic_set_up(rig, 1, percent_full);
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    if (seed / 4 % 2)
        faults_remove(mechanic_pick_member(rig));
    return rig;
}

static void WAITS a_change_survives_a_cut_at_every_io(struct trial *trial)
{
    struct rig *rig = start_for_change(trial->seed, 0);
    struct workload workload = workload_small_writes(6);
    rig_cut_later(rig, trial->cut % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
    hosts_start(rig, &workload);
    int err = make_change(rig, trial->seed);
    expect_success(rig, err);
    struct pool_plan plan = rig->plan;
    mechanic_await_tasks(rig);
    latch_wait(&rig->hosts);
    trial->was_cut = rig->dead;
    rig->cut.countdown = 0;

    rig_close(rig);
    rig_open(rig);
    EXPECT(err || (rig->plan.shape.level == plan.shape.level &&
                   rig->plan.shape.width == plan.shape.width),
           "a change that was answered is gone");
    hosts_verify(rig);
    mechanic_finish(rig);
}

/* As full as the change allows. Cuts come too often for any life to finish it. */
static void WAITS a_change_of_a_nearly_full_pool_survives_a_crash_loop(struct trial *trial)
{
    struct rig *rig = start_for_change(trial->seed, 100);
    struct slot *slot = &rig->slots[0];
    int err;
    while ((err = make_change(rig, trial->seed)) == -ENOSPC)
        admin_resize(slot, slot->settings.size_bytes - MIB);
    expect_success(rig, err);

    for (unsigned life = 0;
         mechanic_is_under_way(rig, TASK_RESHAPE) || mechanic_is_under_way(rig, TASK_REPLACE);
         life++) {
        struct workload workload = workload_small_writes(20);
        rig_cut_later(rig, any_cut(), AT_ANY_IO, between(1, 200 + 50 * life));
        hosts_start(rig, &workload);
        mechanic_await_tasks(rig);
        reopen(rig);
    }
    hosts_verify(rig);
    mechanic_finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(any_changes_and_faults_lose_nothing), 72,
          SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(TAKEOVERS) | SEEN(CUT_CHANGES) | SEEN(RETURNS) |
              SEEN(REBUILDS) | SEEN(REPLACEMENTS) | SEEN(RESHAPES) | SEEN(SCRUBS) |
              SEEN(RETIRED_EXTENTS) | SEEN(DESTAGED_BLOCKS) },
        { SCENARIO(any_changes_of_a_crowded_pool_lose_nothing), 9,
          SEEN(RESHAPES) | SEEN(REFUSED_CHANGES) },
        { SCENARIO(a_full_pool_grows_and_the_capacity_arrives), 5, SEEN(MOVED_BLOCKS) },
        { SCENARIO(larger_drives_give_their_space), 3, SEEN(REPLACEMENTS) },
        { SCENARIO(any_level_migrates_to_any_other), 81, SEEN(MOVED_BLOCKS) | SEEN(DRIVE_LOSSES) },
        { SCENARIO(what_does_not_fit_is_refused_with_the_numbers), 4, SEEN(REFUSED_CHANGES) },
        { SCENARIO(a_cancelled_change_is_turned_round), 9, SEEN(RESHAPES) },
        { SCENARIO(a_change_survives_a_cut_at_every_io), 2,
          SEEN(CUT_CHANGES) | SEEN(KILLS) | SEEN(POWER_CUTS) },
        { SCENARIO(a_change_of_a_nearly_full_pool_survives_a_crash_loop), 8,
          SEEN(KILLS) | SEEN(MOVED_BLOCKS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
