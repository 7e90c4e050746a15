/* Long random lives of a pool, in which everything happens at once. */
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/life.h"

static void WAITS suffer_faults(struct rig *rig)
{
    uint64_t volume_bytes = 64 * KIB * skewed(32);
    admin_create(&rig->slots[0], volume_bytes, one_in(3));
    faults_begin(rig, 16 * rig->member_count << below(7), one_in(3));
    for (int i = 0; i < 10; i++) {
        life_run(rig, (struct life){ workload_random(skewed(800)), 300 * rig->member_count,
                                     volume_bytes });
        life_recover(rig);
    }
    life_finish(rig);
}

static void WAITS faults_within_tolerance_lose_nothing(struct trial *trial)
{
    suffer_faults(life_start(trial, RIG_ANY, false));
}

static void WAITS faults_within_tolerance_lose_nothing_dirty(struct trial *trial)
{
    suffer_faults(life_start(trial, RIG_ANY, true));
}

static void WAITS clean_crowded_pool(struct rig *rig)
{
    uint64_t volume_bytes = round_down(
        rig->plan.usable_bytes * (one_in(2) ? 100 : between(80, 100)) / 200, BLOCK_BYTES);
    for (struct slot *slot = rig->slots; slot < rig->slots + 2; slot++) {
        admin_create(slot, volume_bytes, one_in(2));
        host_fill(slot, slot->start, volume_bytes);
    }
    if (!rig->write_back && one_in(3))
        admin_toggle_cache(rig);
    faults_begin(rig, below(3) * 4000, one_in(3));
    for (int i = 0; i < 6; i++) {
        life_run(rig, (struct life){ life_churn(rig), 20000 });
        life_recover(rig);
    }
    life_finish(rig);
}

static void WAITS cleaning_a_crowded_pool_loses_nothing(struct trial *trial)
{
    clean_crowded_pool(life_start(trial, RIG_SMALL, false));
}

static void WAITS destaging_into_a_crowded_pool_loses_nothing(struct trial *trial)
{
    clean_crowded_pool(life_start(trial, RIG_SMALL, true));
}

static void WAITS overcommit(struct rig *rig)
{
    uint64_t volume_bytes = round_down(rig->plan.usable_bytes / 2, BLOCK_BYTES);
    rig->overcommitted = true;
    for (struct slot *slot = rig->slots; slot < rig->slots + 3; slot++) {
        admin_create(slot, volume_bytes, slot == rig->slots);
        host_fill(slot, slot->start, volume_bytes - 2 * MIB);
    }
    faults_begin(rig, below(2) * 4000, false);
    for (int i = 0; i < 4; i++) {
        life_run(rig, (struct life){ life_churn(rig), 20000, i < 2 ? 0 : volume_bytes });
        life_recover(rig);
    }
    life_finish(rig);
}

static void WAITS an_overcommitted_pool_refuses_only_new_space(struct trial *trial)
{
    overcommit(life_start(trial, RIG_SMALL, false));
}

static void WAITS a_full_pool_that_writes_back_refuses_only_new_space(struct trial *trial)
{
    overcommit(life_start(trial, RIG_SMALL, true));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(faults_within_tolerance_lose_nothing), 270,
          SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(CUT_RECOVERIES) | SEEN(CUT_CHANGES) |
              SEEN(DRIVE_LOSSES) | SEEN(CATCH_UPS) | SEEN(OUTAGES) | SEEN(CHECKPOINTS) |
              SEEN(TAKEOVERS) | SEEN(HANDOVERS) | SEEN(REPAIRED_BLOCKS) | SEEN(CACHE_HITS) |
              SEEN(FULL_FILE_SYSTEMS) | SEEN(DEFRAGMENTED_BLOCKS) | SEEN(DISCARDS) },
        { SCENARIO(cleaning_a_crowded_pool_loses_nothing), 18,
          SEEN(POWER_CUTS) | SEEN(DRIVE_LOSSES) | SEEN(MOVED_BLOCKS) | SEEN(PAGED_MAPS) |
              SEEN(TAKEOVERS) | SEEN(DEFRAGMENTED_BLOCKS) | SEEN(DISCARDS) },
        { SCENARIO(an_overcommitted_pool_refuses_only_new_space), 9,
          SEEN(POWER_CUTS) | SEEN(FULL_POOLS) | SEEN(MOVED_BLOCKS) },
        { SCENARIO(faults_within_tolerance_lose_nothing_dirty), 81,
          SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(CUT_RECOVERIES) | SEEN(CUT_CHANGES) |
              SEEN(DRIVE_LOSSES) | SEEN(OUTAGES) | SEEN(REPAIRED_BLOCKS) | SEEN(FULL_FILE_SYSTEMS) |
              SEEN(TAKEOVERS) | SEEN(DESTAGED_BLOCKS) | SEEN(BYPASSED_BLOCKS) },
        { SCENARIO(destaging_into_a_crowded_pool_loses_nothing), 3,
          SEEN(POWER_CUTS) | SEEN(MOVED_BLOCKS) | SEEN(DESTAGED_BLOCKS) | SEEN(BYPASSED_BLOCKS) },
        { SCENARIO(a_full_pool_that_writes_back_refuses_only_new_space), 2,
          SEEN(FULL_POOLS) | SEEN(MOVED_BLOCKS) | SEEN(DESTAGED_BLOCKS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
