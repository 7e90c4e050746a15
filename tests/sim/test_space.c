/* A full pool is not a broken pool, and neither is one on a full file system. */
#include <inttypes.h>

#include "common/alloc.h"
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"

static uint64_t share(const struct rig *rig, unsigned percent)
{
    return round_down(rig->plan.usable_bytes * percent / 100, BLOCK_BYTES);
}

static void WAITS expect_request(int expected, struct slot *slot, enum request_operation operation,
                                 uint64_t at, uint64_t length, unsigned flags)
{
    int err = host_request(slot, operation, slot->start + at, length, flags);
    EXPECT(err == expected, "%" PRIu64 " bytes at %" PRIu64 " gave %d, not %d", length, at, err,
           expected);
}

static void WAITS expect_used(struct rig *rig, uint64_t expected)
{
    hosts_audit_space(rig);
    uint64_t used = rig_report(rig).used_bytes;
    EXPECT(used == expected, "%" PRIu64 " bytes are used, not %" PRIu64, used, expected);
}

static void WAITS restart(struct rig *rig)
{
    if (!one_in(3))
        rig_cut(rig, CUT_KILL);
    rig_close(rig);
    rig_open(rig);
}

/* Writes from `at` until not one more block fits, and returns where that was. */
static uint64_t WAITS fill_pool(struct slot *slot, uint64_t at)
{
    for (uint64_t piece = REQUEST_MAX_DATA_BYTES; piece >= BLOCK_BYTES; piece /= 4)
        while (!host_request(slot, REQUEST_WRITE, slot->start + at, piece, 0))
            at += piece;
    expect_used(slot->rig, share(slot->rig, 100));
    return at;
}

static void WAITS overwrite_at_random(struct slot *slot, uint64_t within, uint64_t total)
{
    for (uint64_t done = 0, length; done < total; done += length) {
        length = BLOCK_BYTES * skewed(64);
        expect_request(0, slot, REQUEST_WRITE, round_down(below(within - length), SECTOR_BYTES),
                       length, 0);
    }
}

static void WAITS a_full_pool_goes_on_and_frees_space_at_once(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *thin = &rig->slots[0], *thick = &rig->slots[1], *late = &rig->slots[2];
    uint64_t thick_bytes = share(rig, 25);
    rig_format(rig);
    admin_create(thin, share(rig, 100) + 4 * MIB, false);
    admin_create(thick, thick_bytes, true);
    rig->overcommitted = true;
    uint64_t end = fill_pool(thin, 0);
    EXPECT(admin_create(late, MIB, true) == -ENOSPC, "a thick volume fits in a full pool");
    EXPECT(admin_resize(thick, thick_bytes + MIB) == -ENOSPC,
           "a thick volume grows in a full pool");
    restart(rig);

    /* A thick volume keeps its space through a trim. */
    expect_request(0, thick, REQUEST_ZERO, 0, thick_bytes, 0);
    expect_request(-ENOSPC, thin, REQUEST_WRITE, end, BLOCK_BYTES, 0);
    host_fill(thick, 0, thick_bytes);
    overwrite_at_random(thin, end, share(rig, 50));

    /* So does a range that is zeroed with NO_HOLE. */
    expect_request(0, thin, REQUEST_ZERO, 0, MIB, REQUEST_NO_HOLE);
    expect_request(-ENOSPC, thin, REQUEST_WRITE, end, SECTOR_BYTES, 0);
    expect_request(-ENOSPC, thin, REQUEST_ZERO, end, BLOCK_BYTES, REQUEST_NO_HOLE);
    expect_request(0, thin, REQUEST_ZERO, end + SECTOR_BYTES, SECTOR_BYTES, 0);
    restart(rig);
    expect_request(0, thin, REQUEST_WRITE, 0, MIB, 0);

    for (uint64_t at = 0, length; at < 2 * MIB; at += length, end += length) {
        length = BLOCK_BYTES * skewed(64);
        expect_request(0, thin, REQUEST_ZERO, at, length, 0);
        expect_request(0, thin, REQUEST_WRITE, end, length, 0);
    }
    expect_used(rig, share(rig, 100));

    admin_destroy(thick);
    EXPECT(!admin_create(late, thick_bytes, true), "a destroyed volume's space was not freed");
    hosts_verify(rig);
    expect_request(0, thin, REQUEST_ZERO, 0, thin->settings.size_bytes - thin->start, 0);
    expect_used(rig, thick_bytes);
    rig_destroy(rig);
}

struct overwriter {
    struct slot *slot;
    uint64_t within;
};

static void overwrite_until_fenced(void *argument)
{
    const struct overwriter *overwriter = argument;
    while (!overwriter->slot->fenced)
        overwrite_at_random(overwriter->slot, overwriter->within, 1);
}

static void WAITS overwrites_under_way_do_not_take_the_space_of_a_trim(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    rig_format(rig);
    admin_create(slot, share(rig, 100) + 4 * MIB, false);
    admin_set_when_full(slot, WHEN_FULL_ERROR);
    rig->overcommitted = true;
    uint64_t end = fill_pool(slot, 0), trimmed = end - 2 * MIB;

    struct overwriter overwriter = { slot, trimmed };
    for (uint64_t hosts = between(1, 8); hosts; hosts--)
        latch_spawn(&rig->hosts, overwrite_until_fenced, &overwriter);
    for (int i = 0; i < 8; i++, trimmed += 256 * KIB) {
        expect_request(0, slot, REQUEST_ZERO, trimmed, 256 * KIB, 0);
        for (int piece = 0; piece < 4; piece++, end += 64 * KIB)
            expect_request(0, slot, REQUEST_WRITE, end, 64 * KIB, 0);
    }
    slot->fenced = true;
    latch_wait(&rig->hosts);
    expect_used(rig, share(rig, 100));
    rig_destroy(rig);
}

/* Every open starts new segments, and every crash wastes what the mover had done. */
static void WAITS a_full_pool_survives_a_crash_loop(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    struct workload overwrites = { .hosts = skewed(32),
                                   .weights[REQUEST_WRITE] = 1,
                                   .longest_bytes = 16 * KIB << below(6) };
    rig_format(rig);
    admin_create(slot, share(rig, 100), true);
    host_fill(slot, 0, share(rig, 100));
    overwrite_at_random(slot, share(rig, 100), share(rig, 25));

    uint64_t latest_cut = 16 << below(7);
    for (int life = 0; life < 100; life++) {
        rig_cut_later(rig, one_in(2) ? CUT_KILL : CUT_POWER, AT_ANY_IO, between(1, latest_cut));
        overwrites.requests = UINT64_MAX;
        hosts_run(rig, overwrites);
        rig_close(rig);
        if (trial->seed % 2)
            faults_shuffle_drives(rig);
        rig_open(rig);
    }
    overwrite_at_random(slot, share(rig, 100), 4 * MIB);
    hosts_verify(rig);
    rig_destroy(rig);
}

struct waiting_write {
    struct slot *slot;
    struct request request;
    int result;
};

static void write_one_block(void *argument)
{
    struct waiting_write *write = argument;
    write->result = host_execute(write->slot, &write->request);
}

static void WAITS start_waiting(struct waiting_write *write)
{
    struct latch *hosts = &write->slot->rig->hosts;
    latch_spawn(hosts, write_one_block, write);
    fiber_sleep(VOLUME_FULL_WAIT_NS / 2);
    EXPECT(hosts->count, "a write did not wait for room, but gave %d", write->result);
}

static void WAITS a_write_waits_for_room_without_holding_up_others(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    rig_format(rig);
    admin_create(slot, share(rig, 100) + 4 * MIB, false);
    rig->overcommitted = true;
    AUTO_FREE void *data = alloc_blocks(1);
    struct waiting_write write = {
        slot, { REQUEST_WRITE, 0, slot->start + fill_pool(slot, 0), BLOCK_BYTES, data }
    };
    admin_set_when_full(slot, WHEN_FULL_WAIT);

    start_waiting(&write);
    expect_request(0, slot, REQUEST_WRITE, 0, MIB, REQUEST_FUA);
    expect_request(0, slot, REQUEST_ZERO, 0, BLOCK_BYTES, 0);
    latch_wait(&rig->hosts);
    EXPECT(!write.result, "a waiting write did not get the space of a trim");

    write.request.offset += BLOCK_BYTES;
    start_waiting(&write);
    latch_wait(&rig->hosts);
    EXPECT(write.result == -ENOSPC, "a write that found no room gave %d", write.result);

    start_waiting(&write);
    volume_cancel(slot->volume, &write.request);
    latch_wait(&rig->hosts);
    EXPECT(write.result == -ECANCELED, "a write that was cancelled gave %d", write.result);

    write.request.cancelled = false;
    start_waiting(&write);
    rig_close(rig);
    EXPECT(write.result == -ESHUTDOWN, "a write that waited while the pool closed gave %d",
           write.result);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_full_file_system_fails_no_drive(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_ANY);
    rig_format(rig);
    admin_create(&rig->slots[0], 2 * MIB, one_in(2));
    for (int i = 0; i < 4; i++) {
        struct workload workload = workload_random(100);
        hosts_run(rig, workload);
        faults_fill_file_system(rig, 30 * SECOND_NS);
        hosts_start(rig, &workload);
        fiber_sleep(10 * SECOND_NS);
        rig_review_drives(rig);

        /* Neither closing nor opening may wait for room, or nobody could look after the pool. */
        if (one_in(2)) {
            if (one_in(2))
                rig_cut(rig, one_in(2) ? CUT_KILL : CUT_POWER);
            rig_close(rig);
            EXPECT(rig->room_returns.heap_position, "closing waited for room");
            rig_open(rig);
        }
        latch_wait(&rig->hosts);
        fiber_sleep(30 * SECOND_NS);
        struct pool_report report = rig_report(rig);
        EXPECT(report.state == POOL_HEALTHY && !report.starved, "the pool has not got over it");
        hosts_verify(rig);
    }
    faults_remove_most(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_full_pool_goes_on_and_frees_space_at_once), 9,
          SEEN(FULL_POOLS) | SEEN(MOVED_BLOCKS) },
        { SCENARIO(overwrites_under_way_do_not_take_the_space_of_a_trim), 9, SEEN(FULL_POOLS) },
        { SCENARIO(a_full_pool_survives_a_crash_loop), 6, SEEN(POWER_CUTS) | SEEN(MOVED_BLOCKS) },
        { SCENARIO(a_write_waits_for_room_without_holding_up_others), 3, SEEN(FULL_POOLS) },
        { SCENARIO(a_full_file_system_fails_no_drive), 27, SEEN(FULL_FILE_SYSTEMS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
