/* Long random lives of a pool, in which everything happens at once. */
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/ssds.h"
#include "tests/sim/standby.h"

struct life {
    struct workload workload;
    uint64_t latest_cut;   /* In I/Os. */
    uint64_t volume_bytes; /* The most that the operator gives a volume, or 0 for no operator. */
};

static enum cut any_cut(const struct rig *rig)
{
    return one_in(3) == !rig->standby ? CUT_KILL : CUT_POWER;
}

static void plan_cut(struct rig *rig, uint64_t latest)
{
    enum cut kind = any_cut(rig);
    /* Few I/Os are flushes or roots, but that is where the protocol turns. */
    if (one_in(2))
        rig_cut_later(rig, kind, AT_ANY_IO, between(1, latest));
    else
        rig_cut_later(rig, kind, one_in(2) ? AT_FLUSH : AT_ROOT_WRITE, between(1, latest / 20));
}

static void WAITS live(struct rig *rig, struct life life)
{
    if (rig->standby && !one_in(3))
        standby_await_warmth(rig);
    if (!one_in(5))
        plan_cut(rig, life.latest_cut);
    hosts_start(rig, &life.workload);
    while (life.workload.requests && rig_is_sound(rig)) {
        condition_wait_until(&rig->hosts.lowered, loop_now_ns() + skewed(200000) * MICROSECOND_NS);
        if (life.volume_bytes && one_in(2))
            admin_change_something(rig, life.volume_bytes);
    }
    if (one_in(2))
        latch_wait(&rig->hosts);
    if (!rig->dead && one_in(2))
        rig_cut(rig, any_cut(rig));
    if (rig->standby && !rig->dead)
        rig_hand_over(rig);
    rig_close(rig);
    /* What a killed process left in the drives' caches can still be lost. */
    if (one_in(8))
        rig_cut(rig, CUT_POWER);
}

static void WAITS recover(struct rig *rig)
{
    do {
        if (!rig->standby || one_in(4))
            faults_shuffle_drives(rig);
        rig->cut.countdown = 0;
        if (one_in(3))
            plan_cut(rig, 100 * rig->member_count);
    } while (!rig_open(rig));
    rig->cut.countdown = 0;

    /* Cut the next life short before the checkpoint that follows a takeover. */
    if (rig->at_open.taken_over && one_in(2))
        return;
    /* Reading repairs, so sometimes the damage is left for the next life to find. */
    if (!one_in(3))
        hosts_verify(rig);
    if (one_in(4))
        hosts_audit_space(rig);
    if (one_in(3))
        rig_await_catch_up(rig);
}

/* Whatever it has been through, a pool that calls its drives whole can spare any of them. */
static void WAITS finish(struct rig *rig)
{
    faults_end(rig);
    rig_close(rig);
    rig_open(rig);
    rig_await_catch_up(rig);
    ssds_await_order(rig);
    faults_remove_most(rig);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

/* Three seeds in a row have one, two and three SSDs, and 27 have each of those at each level. */
static struct rig *WAITS start(const struct trial *trial, enum rig_size size, bool write_back)
{
    struct rig *rig = rig_create(rig_level(trial->seed), size);
    if (one_in(2))
        standby_join(rig);
    rig_format(rig);
    if (write_back)
        admin_start_write_back(rig, 1 + (trial->seed + trial->seed / 9) % RIG_SSDS);
    return rig;
}

static void WAITS suffer_faults(struct rig *rig)
{
    uint64_t volume_bytes = 64 * KIB * skewed(32);
    admin_create(&rig->slots[0], volume_bytes, one_in(3));
    faults_begin(rig, 16 * rig->member_count << below(7), one_in(3));
    for (int i = 0; i < 10; i++) {
        live(rig,
             (struct life){ workload_random(skewed(800)), 300 * rig->member_count, volume_bytes });
        recover(rig);
    }
    finish(rig);
}

static void WAITS faults_within_tolerance_lose_nothing(struct trial *trial)
{
    suffer_faults(start(trial, RIG_ANY, false));
}

static void WAITS faults_within_tolerance_lose_nothing_dirty(struct trial *trial)
{
    suffer_faults(start(trial, RIG_ANY, true));
}

/* Overwrites scattered enough that no segment empties by itself. */
static struct workload churn(const struct rig *rig)
{
    struct workload workload = workload_random(rig->plan.usable_bytes / (128 * KIB));

    workload.weights[REQUEST_WRITE] = 200;
    workload.longest_bytes = workload.longest_zeroing_bytes = MIB >> below(3) * below(4);
    workload.hot_bytes = 0;
    workload.pause_rate = 0;
    return workload;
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
        live(rig, (struct life){ churn(rig), 20000 });
        recover(rig);
    }
    finish(rig);
}

static void WAITS cleaning_a_crowded_pool_loses_nothing(struct trial *trial)
{
    clean_crowded_pool(start(trial, RIG_SMALL, false));
}

static void WAITS destaging_into_a_crowded_pool_loses_nothing(struct trial *trial)
{
    clean_crowded_pool(start(trial, RIG_SMALL, true));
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
        live(rig, (struct life){ churn(rig), 20000, i < 2 ? 0 : volume_bytes });
        recover(rig);
    }
    finish(rig);
}

static void WAITS an_overcommitted_pool_refuses_only_new_space(struct trial *trial)
{
    overcommit(start(trial, RIG_SMALL, false));
}

static void WAITS a_full_pool_that_writes_back_refuses_only_new_space(struct trial *trial)
{
    overcommit(start(trial, RIG_SMALL, true));
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(faults_within_tolerance_lose_nothing), 270,
          SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(CUT_RECOVERIES) | SEEN(CUT_CHANGES) |
              SEEN(DRIVE_LOSSES) | SEEN(CATCH_UPS) | SEEN(OUTAGES) | SEEN(CHECKPOINTS) |
              SEEN(TAKEOVERS) | SEEN(HANDOVERS) | SEEN(REPAIRED_BLOCKS) | SEEN(CACHE_HITS) |
              SEEN(FULL_FILE_SYSTEMS) },
        { SCENARIO(cleaning_a_crowded_pool_loses_nothing), 18,
          SEEN(POWER_CUTS) | SEEN(DRIVE_LOSSES) | SEEN(MOVED_BLOCKS) | SEEN(PAGED_MAPS) |
              SEEN(TAKEOVERS) },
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
