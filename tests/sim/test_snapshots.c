/* Snapshots, clones and rollbacks: random trees of them, and what each promises in a full pool. */
#include <inttypes.h>

#include "pool/snapshots.h"
#include "tests/sim/admin.h"
#include "tests/sim/census.h"
#include "tests/sim/faults.h"
#include "tests/sim/life.h"
#include "tests/sim/mechanic.h"

static void WAITS compare_any_two(struct rig *rig)
{
    struct slot *slot = &rig->slots[below(RIG_MAX_VOLUMES + 4)];
    for_each_snapshot(base, rig)
        if (slot->volume && base->volume && one_in(4) &&
            pool_are_related(rig->pool, volume_record(slot->volume)->number,
                             volume_record(base->volume)->number))
            census_compare(slot, base);
}

static void WAITS live_and_check(struct rig *rig, struct life life)
{
    life.has_snapshots = true;
    life_run(rig, life);
    life_recover(rig);
    if (one_in(3))
        census_take(rig);
    if (one_in(3))
        compare_any_two(rig);
}

static void WAITS finish(struct rig *rig)
{
    faults_end(rig);
    rig_close(rig);
    rig_open(rig);
    census_take(rig);
    life_finish(rig);
}

static void WAITS random_trees_of_snapshots_lose_nothing(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_ANY, trial->seed % 5 == 0);
    uint64_t volume_bytes = 64 * KIB * skewed(16);
    admin_create(&rig->slots[0], volume_bytes, one_in(4));
    host_fill(&rig->slots[0], rig->slots[0].start, volume_bytes);
    faults_begin(rig, below(2) * 64 * rig->member_count << below(5), one_in(3));
    for (int i = 0; i < 8; i++)
        live_and_check(rig, (struct life){ workload_random(skewed(800)), 600 * rig->member_count,
                                           one_in(3) ? volume_bytes : 0 });
    finish(rig);
}

static void WAITS snapshots_outlast_cleaning_in_a_full_pool(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, trial->seed % 4 == 0);
    uint64_t volume_bytes = round_down(rig->plan.usable_bytes * between(25, 45) / 100, BLOCK_BYTES);
    for (struct slot *slot = rig->slots; slot < rig->slots + 2; slot++) {
        admin_create(slot, volume_bytes, slot == rig->slots && one_in(2));
        admin_set_when_full(slot, WHEN_FULL_ERROR);
        host_fill(slot, slot->start, volume_bytes);
    }
    faults_begin(rig, below(2) * 4000, false);
    for (int i = 0; i < 4; i++)
        live_and_check(rig, (struct life){ life_churn(rig), 20000 });
    finish(rig);
}

/* As a schedule does. Nearly all blocks are then handed down, again and again, while they move. */
static void WAITS rolling_snapshots_do_not_mislead_the_mover(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *slot = &rig->slots[0];
    uint64_t bytes = round_down(rig->plan.usable_bytes * 9 / 10, BLOCK_BYTES);
    admin_create(slot, bytes, false);
    admin_set_when_full(slot, WHEN_FULL_ERROR);
    host_fill(slot, slot->start, bytes);

    struct workload workload = { .hosts = 8,
                                 .requests = bytes / (16 * KIB),
                                 .weights[REQUEST_WRITE] = 1,
                                 .longest_bytes = 128 * KIB };
    hosts_start(rig, &workload);
    for (struct slot *older = NULL; workload.requests;) {
        struct slot *newer = admin_snapshot(slot, 1);
        if (older)
            admin_destroy(older);
        older = newer;
        for (uint64_t left = workload.requests;
             workload.requests && left - workload.requests < 40;) {
            fiber_sleep(MILLISECOND_NS);
            census_check_moves(rig);
        }
    }
    latch_wait(&rig->hosts);
    finish(rig);
}

static void WAITS snapshots_outlast_rebuilds_and_changes_of_shape(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    if (trial->seed % 2)
        rig_encrypt(rig);
    mechanic_set_up(rig, 3, between(5, 25));
    for (int life = 0; life < 3; life++) {
        struct workload workload = workload_random(400);
        rig_cut_later(rig, one_in(2) ? CUT_KILL : CUT_POWER, AT_ANY_IO, between(1, 10000));
        hosts_start(rig, &workload);
        for (int step = 0; step < 24 && rig_is_sound(rig); step++) {
            fiber_sleep(skewed(200000) * MICROSECOND_NS);
            (step % 6 ? admin_change_family : mechanic_do_something)(rig);
        }
        rig_close(rig);
        rig->cut.countdown = 0;
        rig_open(rig);
        hosts_verify(rig);
    }
    census_take(rig);
    mechanic_finish(rig);
}

/* Each branch's masks take room in the map, and none frees a block. */
static void WAITS trims_of_shared_blocks_never_stop_a_full_pool(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *origin = &rig->slots[0];
    uint64_t bytes = round_down(rig->plan.usable_bytes * between(50, 99) / 100, BLOCK_BYTES);
    admin_create(origin, bytes, false);
    admin_set_when_full(origin, WHEN_FULL_ERROR);
    host_fill(origin, origin->start, bytes);
    struct slot *whole = admin_snapshot(origin, 1);
    while (!host_request(origin, REQUEST_ZERO, origin->start, bytes, 0) &&
           admin_snapshot(origin, 1))
        admin_roll_back(whole);

    hosts_run(rig, life_churn(rig));
    for_each_snapshot(snapshot, rig)
        if (snapshot->volume)
            admin_destroy(snapshot);
    EXPECT(host_fill(origin, origin->start, bytes) == bytes, "the space has not come back");
    finish(rig);
}

static void WAITS expect_request(int expected, struct slot *slot, enum request_operation operation,
                                 uint64_t offset, uint64_t length)
{
    int err = host_request(slot, operation, slot->start + offset, length, 0);
    EXPECT(err == expected, "a request at %" PRIu64 " gave %d, not %d", offset, err, expected);
}

/* A volume of a fifth of the pool, all of it shared with a snapshot. */
static struct slot *WAITS share_a_fifth(struct rig *rig, bool thick)
{
    uint64_t bytes = round_down(rig->plan.usable_bytes / 5, BLOCK_BYTES);
    admin_create(&rig->slots[0], bytes, thick);
    admin_set_when_full(&rig->slots[0], WHEN_FULL_ERROR);
    host_fill(&rig->slots[0], rig->slots[0].start, bytes);
    return admin_snapshot(&rig->slots[0], 1);
}

static void WAITS fill_pool(struct rig *rig)
{
    struct slot *filler = &rig->slots[1];
    admin_create(filler, rig->plan.usable_bytes, false);
    admin_set_when_full(filler, WHEN_FULL_ERROR);
    uint64_t at = host_fill(filler, filler->start, rig->plan.usable_bytes);
    while (!host_request(filler, REQUEST_WRITE, filler->start + at, BLOCK_BYTES, 0))
        at += BLOCK_BYTES;
}

static void WAITS a_full_pool_takes_trims_and_gets_back_what_a_snapshot_kept(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *snapshot = share_a_fifth(rig, false), *volume = snapshot->of;
    uint64_t bytes = volume->settings.size_bytes - volume->start;
    expect_request(0, volume, REQUEST_WRITE, 0, 64 * KIB);
    fill_pool(rig);

    expect_request(-ENOSPC, volume, REQUEST_WRITE, 64 * KIB, BLOCK_BYTES);
    expect_request(0, volume, REQUEST_WRITE, 0, 64 * KIB);
    expect_request(0, volume, REQUEST_ZERO, bytes - MIB, MIB);
    census_take(rig);
    EXPECT(census_compare(volume, snapshot) == (MIB + 64 * KIB) / BLOCK_BYTES,
           "blocks are reported as changed that are not");

    /* With no pause: a write has to wait for the freeing, and not give up. */
    admin_destroy(snapshot);
    expect_request(0, volume, REQUEST_WRITE, bytes - MIB, MIB);
    EXPECT(host_fill(volume, volume->start, bytes) == bytes, "unshared blocks cannot be rewritten");
    finish(rig);
}

static void WAITS a_thick_volume_stays_guaranteed(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *snapshot = share_a_fifth(rig, true), *volume = snapshot->of;
    uint64_t bytes = volume->settings.size_bytes;
    fill_pool(rig);

    /* The rig excuses no refusal of a thick volume's request. */
    expect_request(0, volume, REQUEST_ZERO, 0, bytes);
    host_fill(volume, 0, bytes);
    EXPECT(!admin_snapshot(volume, 1), "a snapshot was taken that leaves no room to overwrite");
    admin_roll_back(snapshot);
    host_fill(volume, 0, bytes);

    admin_destroy(snapshot);
    EXPECT(admin_snapshot(volume, 1), "there is room for a snapshot, and it was refused");
    finish(rig);
}

static void WAITS a_sweep_holds_up_no_other_thick_volume(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *thin = share_a_fifth(rig, false)->of, *thick = &rig->slots[2];
    admin_create(thick, MIB, true);
    fill_pool(rig);
    expect_request(0, thin, REQUEST_ZERO, 0, 64 * KIB);

    /* On slow drives a sweep may end first by chance, but not every time. */
    for (unsigned tries = 0; !tries || !pool_is_freeing(rig->pool); tries++) {
        EXPECT(tries < 8, "each write has waited for the sweep");
        struct slot *snapshot = admin_snapshot(thin, 1);
        census_await_freeing(rig);
        admin_destroy(snapshot);
        expect_request(0, thick, REQUEST_WRITE, tries * BLOCK_BYTES, BLOCK_BYTES);
    }
    finish(rig);
}

static void WAITS a_base_that_ends_within_a_shared_block_differs_there(struct trial *trial)
{
    struct rig *rig = life_start(trial, RIG_SMALL, false);
    struct slot *volume = rig->slots;
    admin_create(volume, 3 * BLOCK_BYTES, false);
    host_fill(volume, volume->start, 3 * BLOCK_BYTES);
    struct slot *whole = admin_snapshot(volume, 1);
    admin_resize(volume, BLOCK_BYTES + SECTOR_BYTES);
    EXPECT(census_compare(whole, admin_snapshot(volume, 1)) == 2, "the wrong blocks are reported");
    finish(rig);
}

static void WAITS change_family(struct rig *rig)
{
    struct slot *snapshot = admin_snapshot(rig->slots, 2);
    if (!snapshot || admin_clone(&rig->slots[2], snapshot, false))
        return;
    hosts_run(rig, workload_small_writes(12));
    admin_roll_back(snapshot);
    admin_destroy(snapshot);
    admin_destroy(&rig->slots[0]);
    census_await_freeing(rig);
}

static void WAITS a_cut_at_any_io_leaves_each_change_whole_or_undone(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    rig_format(rig);
    for (struct slot *slot = rig->slots; slot < rig->slots + 2; slot++) {
        admin_create(slot, 128 * KIB, false);
        host_fill(slot, slot->start, 128 * KIB);
    }
    rig_cut_later(rig, trial->seed % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
    change_family(rig);
    trial->was_cut = rig->dead;
    rig->cut.countdown = 0;
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);
    census_take(rig);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const uint64_t trees = SEEN(SNAPSHOTS) | SEEN(CLONES) | SEEN(ROLLBACKS) | SEEN(CENSUSES);
    const struct scenario scenarios[] = {
        { SCENARIO(random_trees_of_snapshots_lose_nothing), 45,
          trees | SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(TAKEOVERS) | SEEN(CUT_CHANGES) |
              SEEN(DRIVE_LOSSES) | SEEN(DESTAGED_BLOCKS) },
        { SCENARIO(snapshots_outlast_cleaning_in_a_full_pool), 4,
          trees | SEEN(FULL_POOLS) | SEEN(MOVED_BLOCKS) | SEEN(PAGED_MAPS) },
        { SCENARIO(rolling_snapshots_do_not_mislead_the_mover), 2, SEEN(MOVED_BLOCKS) },
        { SCENARIO(snapshots_outlast_rebuilds_and_changes_of_shape), 9,
          trees | SEEN(RESHAPES) | SEEN(MOVED_BLOCKS) },
        { SCENARIO(trims_of_shared_blocks_never_stop_a_full_pool), 3, SEEN(FULL_POOLS) },
        { SCENARIO(a_full_pool_takes_trims_and_gets_back_what_a_snapshot_kept), 3, SEEN(CENSUSES) },
        { SCENARIO(a_sweep_holds_up_no_other_thick_volume), 1, SEEN(CENSUSES) },
        { SCENARIO(a_base_that_ends_within_a_shared_block_differs_there), 1, SEEN(CENSUSES) },
        { SCENARIO(a_thick_volume_stays_guaranteed), 3, SEEN(CENSUSES) },
        { SCENARIO(a_cut_at_any_io_leaves_each_change_whole_or_undone), 2,
          trees | SEEN(CUT_CHANGES) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
