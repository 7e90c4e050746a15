#include "tests/sim/life.h"

#include "pool/tasks.h"
#include "tests/sim/admin.h"
#include "tests/sim/census.h"
#include "tests/sim/faults.h"
#include "tests/sim/ssds.h"
#include "tests/sim/standby.h"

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

void WAITS life_run(struct rig *rig, struct life life)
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
        for (uint64_t changes = life.has_snapshots ? skewed(4) : 0; changes; changes--)
            admin_change_family(rig);
    }
    if (one_in(2))
        latch_wait(&rig->hosts);
    if (rig_is_sound(rig) && !rig_has_deceit(rig))
        census_check_moves(rig);
    if (!rig->dead && one_in(2))
        rig_cut(rig, any_cut(rig));
    if (rig->standby && !rig->dead)
        rig_hand_over(rig);
    rig_close(rig);
    /* What a killed process left in the drives' caches can still be lost. */
    if (one_in(8))
        rig_cut(rig, CUT_POWER);
}

void WAITS life_recover(struct rig *rig)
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

void WAITS life_finish(struct rig *rig)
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

/* As a helper thread may, at any time during the wait. */
static void WAITS run_slowly(heavy_work *work, void *argument, size_t bytes)
{
    bool aside = bytes > BLOCK_BYTES && one_in(2);
    if (aside)
        fiber_sleep(skewed(2000) * MICROSECOND_NS);
    work(argument, aside);
    if (aside)
        fiber_sleep(skewed(2000) * MICROSECOND_NS);
}

struct rig *WAITS life_start(const struct trial *trial, enum rig_size size, bool write_back)
{
    struct rig *rig = rig_create(rig_level(trial->seed), size);
    if (one_in(2))
        standby_join(rig);
    if (trial->seed % 4 == 3)
        rig_encrypt(rig);
    if (trial->seed % 7 < 2)
        rig_share(rig);
    rig->seeks = trial->seed % 5 < 2;
    if (rig->seeks)
        rig->options.timeouts.defragment_ns = skewed(10000) * MICROSECOND_NS;
    if (one_in(4))
        rig->options.budget.log_bytes = 256 * KIB * skewed(16);
    if (one_in(2))
        rig->options.run_heavy = run_slowly;
    rig->options.budget.staging_bytes = below(3) * MIB;
    rig_format(rig);
    struct upkeep_settings upkeep = POOL_DEFAULT_UPKEEP;
    upkeep.discards = true;
    if (one_in(3))
        pool_set_upkeep(rig->pool, upkeep, &rig->error);
    if (write_back)
        admin_start_write_back(rig, 1 + (trial->seed + trial->seed / 9) % RIG_SSDS);
    return rig;
}

struct workload life_churn(const struct rig *rig)
{
    struct workload workload = workload_random(rig->plan.usable_bytes / (128 * KIB));

    workload.weights[REQUEST_WRITE] = 200;
    workload.longest_bytes = workload.longest_zeroing_bytes = MIB >> below(3) * below(4);
    workload.hot_bytes = 0;
    workload.pause_rate = 0;
    return workload;
}
