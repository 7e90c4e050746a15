/* Where the writes of a pool with a write-back cache go, and when. */
#include <inttypes.h>
#include <string.h>

#include "pool/header.h"
#include "tests/sim/admin.h"
#include "tests/sim/dirty.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/ssds.h"

static uint64_t count_ios(struct member *first, const struct member *end)
{
    uint64_t count = 0;
    for (; first < end; first++)
        count += first->drive->reads + first->drive->writes + first->drive->flushes;
    return count;
}

static void WAITS an_idle_pool_destages_and_rests_and_then_needs_no_ssd(struct trial *trial)
{
    struct rig *rig = start_dirty(rig_level(trial->seed), between(1, RIG_SSDS));
    for (int round = 0; round < 3; round++) {
        hosts_run(rig, workload_random(skewed(300)));
        if (one_in(3)) {
            crash(rig);
            rig_open(rig);
        }
        fiber_sleep(LONG_IDLE_NS);
        EXPECT(!cache_of(rig).dirty_bytes && cache_of(rig).state == WRITE_BACK_ACTIVE,
               "an idle pool has %" PRIu64 " dirty bytes", cache_of(rig).dirty_bytes);
        uint64_t ios = count_ios(rig->members, rig_ssd(rig, RIG_SSDS));
        fiber_sleep(10 * LONG_IDLE_NS);
        EXPECT(count_ios(rig->members, rig_ssd(rig, RIG_SSDS)) == ios, "an idle pool does I/O");
    }
    rig_close(rig);
    rig_cut(rig, CUT_POWER);
    keep_ssds_away(rig, true);
    rig_open(rig);
    finish(rig);
}

static void WAITS removal_ends_under_a_steady_load_and_across_cuts(struct trial *trial)
{
    unsigned ssds = between(1, RIG_SSDS);
    struct rig *rig = start_dirty(rig_level(trial->seed), ssds);
    struct workload workload = small_writes(skewed(8), UINT64_MAX);
    slow_down_data_drives(rig);
    hosts_start(rig, &workload);
    admin_remove_ssd(rig, one_in(2) ? NULL : rig_ssd(rig, below(ssds)));
    for (uint64_t cuts = below(3); cuts; cuts--) {
        fiber_sleep(skewed(300) * MILLISECOND_NS);
        crash(rig);
        rig_open(rig);
        hosts_start(rig, &workload);
    }
    ssds_await_order(rig);
    EXPECT(rig->hosts.count, "the load has ended");
    workload.requests = 0;
    latch_wait(&rig->hosts);
    for_each_ssd(ssd, rig)
        if (ssd->standing != SSD_IN)
            faults_remove(ssd);
    finish(rig);
}

static void WAITS a_fua_write_touches_no_data_drive(struct trial *trial)
{
    struct rig *rig = start_dirty(rig_level(trial->seed), between(1, RIG_SSDS));
    struct slot *slot = &rig->slots[0];
    fiber_sleep(LONG_IDLE_NS);
    uint64_t ios = count_ios(rig->members, rig_ssd(rig, 0));
    for (uint64_t at = 0; at < 40 * BLOCK_BYTES; at += BLOCK_BYTES) {
        host_request(slot, REQUEST_WRITE, slot->start + at, BLOCK_BYTES, REQUEST_FUA);
        host_request(slot, REQUEST_READ, slot->start + at, BLOCK_BYTES, 0);
    }
    EXPECT(count_ios(rig->members, rig_ssd(rig, 0)) == ios, "a data drive was used");
    finish(rig);
}

static void WAITS a_long_stream_bypasses_the_cache(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    rig_set_ssd_size(rig, GIB);
    start_clean(rig, between(1, RIG_SSDS), 8 * MIB);
    host_fill(slot, slot->start, 7 * MIB);
    uint64_t bypassed = cache_of(rig).bypassed_blocks;
    EXPECT(bypassed * BLOCK_BYTES == 3 * MIB, "%" PRIu64 " blocks bypassed it", bypassed);
    host_request(slot, REQUEST_FLUSH, 0, 0, 0);

    rig_cut_later(rig, CUT_POWER, AT_ANY_IO, skewed(64));
    for (uint64_t at = 7 * MIB; at < 8 * MIB && !rig->dead; at += 256 * KIB)
        host_request(slot, REQUEST_WRITE, slot->start + at, 256 * KIB, 0);
    rig->cut.countdown = 0;
    crash(rig);
    rig_open(rig);
    finish(rig);
}

static void WAITS a_full_cache_slows_writers_but_never_stops_them(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_ROOMY);
    struct workload workload = small_writes(2 << below(5), 4000);
    workload.fua_rate = 0;
    rig->options.budget.map_table_bytes = MIB;
    start_clean(rig, between(1, RIG_SSDS), 8 * MIB);
    slow_down_data_drives(rig);
    hosts_start(rig, &workload);
    for (uint64_t left; (left = workload.requests);) {
        fiber_sleep(2 * SLOWEST_WRITE_NS);
        EXPECT(workload.requests < left, "the writers have stopped");
    }
    latch_wait(&rig->hosts);
    EXPECT(cache_of(rig).bypassed_blocks, "the cache was never full");
    finish(rig);
}

static struct {
    const struct model *model;
    uint64_t blocks, neighbours, neighbours_in_order;
} written;

static void note_written(struct sim_drive *drive, const struct device_io *io)
{
    if (io->operation != DEVICE_WRITE || rig_is_reserved(drive, io->offset))
        return;
    written.blocks += io->length / BLOCK_BYTES;
    for (size_t at = BLOCK_BYTES; at < io->length; at += BLOCK_BYTES) {
        const char *block = (const char *)io->data + at;
        uint64_t previous, offset;
        if (model_recognise(written.model, block - BLOCK_BYTES, &previous) &&
            model_recognise(written.model, block, &offset)) {
            written.neighbours++;
            written.neighbours_in_order += previous < offset;
        }
    }
}

static void WAITS scattered_writes_are_destaged_sorted_and_in_full_rows(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct workload workload = small_writes(4, 1500);
    workload.longest_bytes = BLOCK_BYTES;
    rig->options.budget.map_table_bytes = MIB;
    rig_set_ssd_size(rig, GIB);
    start_clean(rig, between(1, RIG_SSDS), 8 * MIB);
    hosts_run(rig, workload);
    pool_settle(rig->pool, NEVER);

    written = (typeof(written)){ rig->slots[0].model };
    for_each_member(member, rig)
        member->drive->observe = note_written;
    fiber_sleep(LONG_IDLE_NS);
    EXPECT(written.neighbours && written.neighbours_in_order == written.neighbours,
           "%" PRIu64 " of %" PRIu64 " neighbours are in order", written.neighbours_in_order,
           written.neighbours);

    /* The rest is for headers, and for the map and the catalog of one checkpoint. */
    uint64_t least = cache_of(rig).destaged_blocks *
                     (rig->plan.data_columns + rig->plan.parity_columns) / rig->plan.data_columns;
    EXPECT(written.blocks >= least && written.blocks <= least + least / 20,
           "%" PRIu64 " blocks were written, where full rows take %" PRIu64, written.blocks, least);
    finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(an_idle_pool_destages_and_rests_and_then_needs_no_ssd), 18, DESTAGED },
        { SCENARIO(removal_ends_under_a_steady_load_and_across_cuts), 18, DESTAGED | SEEN(KILLS) },
        { SCENARIO(a_fua_write_touches_no_data_drive), 9, SEEN(CACHE_HITS) },
        { SCENARIO(a_long_stream_bypasses_the_cache), 9, BYPASSED },
        { SCENARIO(a_full_cache_slows_writers_but_never_stops_them), 9, DESTAGED | BYPASSED },
        { SCENARIO(scattered_writes_are_destaged_sorted_and_in_full_rows), 9, DESTAGED },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
