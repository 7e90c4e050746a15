/* What a write-back cache promises, beyond losing nothing to faults that it tolerates. */
#include <inttypes.h>
#include <string.h>

#include "pool/header.h"
#include "tests/sim/admin.h"
#include "tests/sim/dirty.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"
#include "tests/sim/ssds.h"

static uint64_t count_writes(struct rig *rig)
{
    uint64_t count = 0;
    for_each_drive(member, rig)
        count += member->drive->writes;
    return count;
}

static void WAITS expect_refusal(struct rig *rig, int expected)
{
    uint64_t writes = count_writes(rig);
    int err = rig_try_open(rig);
    EXPECT(err == expected, "opening gave %d, not %d: %s", err, expected,
           err ? rig->error.text : "");
    EXPECT(count_writes(rig) == writes, "an open that was refused has written");
    trial_count(REFUSED_OPENS, 1);
}

static void WAITS write_back_pauses_without_a_mirror_and_resumes_with_one(struct trial *trial)
{
    unsigned ssds = between(2, 3);
    struct rig *rig = start_dirty(rig_level(trial->seed), ssds);
    struct member *victim = rig_ssd(rig, below(ssds));
    struct workload workload = workload_random(300);
    hosts_start(rig, &workload);
    faults_remove(victim);
    latch_wait(&rig->hosts);
    ssds_await_order(rig);
    EXPECT(cache_of(rig).state == (ssds == 2 ? WRITE_BACK_OFF : WRITE_BACK_ACTIVE),
           "with %u good SSDs, write-back is in state %d", ssds - 1, cache_of(rig).state);
    hosts_run(rig, workload_random(50));

    if (ssds == 2 && one_in(2)) {
        admin_add_ssds(rig, 1, true);
    } else {
        crash(rig);
        victim->absent = false;
        rig_open(rig);
    }
    ssds_await_order(rig);
    EXPECT(cache_of(rig).state == WRITE_BACK_ACTIVE, "write-back has not resumed");
    make_dirty(rig);
    finish(rig);
}

static void WAITS a_power_cut_may_take_all_drives_that_can_be_spared(struct trial *trial)
{
    struct rig *rig = start_dirty(rig_level(trial->seed), 2 + trial->seed % 2);
    unsigned ssds = 2 + trial->seed % 2, copies = cache_of(rig).copies;
    EXPECT(copies == MIN(ssds, MAX(rig->plan.survives_drives, 1) + 1), "there are %u copies",
           copies);
    admin_create(&rig->slots[1], VOLUME_BYTES, false);
    admin_set_uncached(&rig->slots[1], true);
    rig_cut_later(rig, CUT_POWER, AT_ANY_IO, skewed(2000));
    hosts_run(rig, workload_random(UINT64_MAX));
    rig_close(rig);

    for (unsigned i = 0, first = below(ssds); i < copies - 1; i++)
        faults_remove(rig_ssd(rig, (first + i) % ssds));
    faults_remove_most(rig);
    rig_open(rig);
    hosts_verify(rig);
    ssds_await_order(rig);
    finish(rig);
}

static void ruin(struct member *ssd)
{
    ssd->deceitful = true;
    for (uint64_t i = 0; i < sim_drive_written_blocks(ssd->drive); i++) {
        uint64_t offset = sim_drive_written_offset(ssd->drive, i);
        if (!rig_is_reserved(ssd->drive, offset))
            (one_in(8) ? sim_drive_spoil : sim_drive_rot)(ssd->drive, offset);
    }
}

static void WAITS bad_dirty_blocks_wait_for_the_ssd_that_is_absent(struct trial *trial)
{
    struct rig *rig = start_dirty(rig_level(trial->seed), 2);
    rig_close(rig);
    ruin(rig_ssd(rig, 0));
    rig_ssd(rig, 1)->absent = true;
    rig_open(rig);
    fiber_sleep(LONG_IDLE_NS);
    EXPECT(cache_of(rig).state == WRITE_BACK_DRAINING, "the blocks have been given up");
    rig_close(rig);
    rig_ssd(rig, 1)->absent = false;
    rig_open(rig);
    ssds_await_order(rig);
    finish(rig);
}

static void WAITS a_rotten_ssd_loses_nothing(struct trial *trial)
{
    struct rig *rig = start_dirty(rig_level(trial->seed), 2);
    struct member *ssd = rig_ssd(rig, below(2));
    bool closed = one_in(2);
    if (closed)
        crash(rig);
    ruin(ssd);
    if (closed)
        rig_open(rig);
    if (one_in(2))
        fiber_sleep(LONG_IDLE_NS);
    finish(rig);
}

static void WAITS without_its_ssds_a_dirty_pool_waits_for_a_current_one(struct trial *trial)
{
    unsigned ssds = 1 + trial->seed % 2;
    struct rig *rig = start_dirty(rig_level(trial->seed), ssds);
    struct member *current = rig_ssd(rig, below(ssds));
    struct member *stale = ssds > 1 && one_in(2) ? rig_ssd(rig, current == rig_ssd(rig, 0)) : NULL;
    if (stale) {
        faults_remove(stale);
        host_request(&rig->slots[0], REQUEST_WRITE, rig->slots[0].start, BLOCK_BYTES, REQUEST_FUA);
    }
    if (one_in(3) && !stale) {
        rig_close(rig);
    } else if (one_in(2) && !stale) {
        struct workload workload = small_writes(4, 50);
        rig->overwhelmed = true;
        hosts_start(rig, &workload);
        fiber_sleep(below(MILLISECOND_NS));
        for_each_ssd(ssd, rig)
            sim_drive_disconnect(ssd->drive);
        latch_wait(&rig->hosts);
        fiber_sleep(LONG_IDLE_NS);
        EXPECT(rig_report(rig).state == POOL_SUSPENDED, "the pool goes on without what was dirty");
        rig_close(rig);
    } else {
        crash(rig);
    }

    keep_ssds_away(rig, true);
    expect_refusal(rig, -ENOMEDIUM);
    EXPECT(strstr(rig->error.text, current->drive->path) &&
               strstr(rig->error.text, "--discard-cache"),
           "the refusal does not help: %s", rig->error.text);
    if (stale) {
        stale->absent = false;
        expect_refusal(rig, -ENOMEDIUM);
    }

    /* With an SSD back, asking to discard it does no harm. */
    for_each_ssd(ssd, rig)
        ssd->behind |= ssd != current;
    current->absent = false;
    rig->options.discard_cache = one_in(2);
    rig_open(rig);
    EXPECT(!rig->at_open.discarded_since, "a cache that was there has been discarded");
    rig->options.discard_cache = false;
    finish(rig);
}

/* A pool whose SSDs are gone. Its second volume was destaged long ago, and must lose nothing. */
static struct rig *WAITS start_bereft(const struct trial *trial, uint64_t bytes, uint64_t requests)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *old = &rig->slots[1];
    start_clean(rig, between(1, RIG_SSDS), bytes);
    admin_create(old, bytes, false);
    host_fill(old, old->start, bytes);
    fiber_sleep(LONG_IDLE_NS);
    old->fenced = true;

    hosts_run(rig, workload_random(skewed(requests)));
    hosts_run(rig, small_writes(4, 8));
    pool_settle(rig->pool, NEVER);
    model_note_checkpoint(rig->slots[0].model);
    hosts_run(rig, workload_random(skewed(requests)));
    crash(rig);
    keep_ssds_away(rig, true);
    for_each_ssd(ssd, rig)
        ssd->intended = SSD_OUT;
    return rig;
}

/* Excuses errors in the ranges that are listed as lost, expects them, and returns their size. */
static uint64_t WAITS check_lost_ranges(struct slot *slot)
{
    struct pool *pool = slot->rig->pool;
    uint64_t total = 0;
    for (struct lost_range range = { 0 }; pool_find_lost(pool, volume_record(slot->volume)->number,
                                                         range.offset + range.length, &range);) {
        model_note_damage(slot->model, range.offset, range.length);
        for (uint64_t at = range.offset; at < range.offset + range.length; at += BLOCK_BYTES)
            EXPECT(host_request(slot, REQUEST_READ, at, BLOCK_BYTES, 0) == -EIO,
                   "the block at %" PRIu64 " is listed as lost, but can be read", at);
        total += range.length;
    }
    return total;
}

static void WAITS check_discarded(struct rig *rig)
{
    struct slot *slot = &rig->slots[0];
    EXPECT(!rig->at_open.has_cache, "a discarded cache is still there");
    model_return_to_checkpoint(slot->model);
    EXPECT(check_lost_ranges(slot) == rig->at_open.lost_blocks * BLOCK_BYTES,
           "the lost blocks are miscounted");
    hosts_verify(rig);

    hosts_run(rig, workload_random(10));
    crash(rig);
    keep_ssds_away(rig, false);
    rig_open(rig);
    hosts_verify(rig);

    if (one_in(2))
        admin_add_ssds(rig, between(1, RIG_SSDS), true);
    uint64_t bytes = slot->settings.size_bytes - slot->start;
    EXPECT(host_fill(slot, slot->start, bytes) == bytes, "lost blocks cannot be rewritten");
    EXPECT(!check_lost_ranges(slot), "blocks that were rewritten are listed as lost");
    finish(rig);
}

static void WAITS
discarding_loses_only_what_is_listed_or_came_after_the_checkpoint(struct trial *trial)
{
    struct rig *rig = start_bereft(trial, VOLUME_BYTES, 500);
    if (one_in(2))
        faults_remove_most(rig);
    rig->options.discard_cache = true;
    rig_open(rig);
    rig->options.discard_cache = false;
    EXPECT(rig->at_open.discarded_since && rig->at_open.discarded_since <= loop_unix_seconds(),
           "the time of the checkpoint is not given");
    check_discarded(rig);
}

static void WAITS a_discard_cut_at_any_io_has_happened_or_not(struct trial *trial)
{
    struct rig *rig = start_bereft(trial, 128 * KIB, 16);
    rig_cut_later(rig, trial->seed % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
    rig->options.discard_cache = true;
    bool discarded = rig_open(rig);
    rig->options.discard_cache = false;
    trial->was_cut = !rig->cut.countdown;
    rig->cut.countdown = 0;
    rig_close(rig);

    keep_ssds_away(rig, false);
    rig_open(rig);
    if (discarded || !rig->at_open.has_cache)
        check_discarded(rig);
    else
        finish(rig);
}

/* Its root names places on the SSDs that hold the other half's only copies by now. */
static void WAITS a_stale_half_of_a_mirror_leaves_the_ssds_alone(struct trial *trial)
{
    struct rig *rig = start_dirty(RAID_1, between(1, RIG_SSDS));
    faults_remove(rig->members);
    while (rig_report(rig).state != POOL_DEGRADED)
        make_dirty(rig);
    admin_set_uncached(&rig->slots[0], trial->seed % 2);
    hosts_run(rig, small_writes(4, skewed(500)));
    host_request(&rig->slots[0], REQUEST_FLUSH, 0, 0, 0);
    crash(rig);

    for_each_member(member, rig)
        member->absent = member != rig->members;
    rig->options.known_generation = 0;
    expect_refusal(rig, -ESTALE);
    faults_end(rig);
    rig_open(rig);
    finish(rig);
}

/* Rots every copy of the log's header with this sequence. Returns the highest sequence there is. */
static uint64_t rot_header(struct rig *rig, uint64_t sequence)
{
    uint64_t highest = 0;
    for_each_drive(member, rig) {
        member->deceitful = true;
        for (uint64_t i = 0; i < sim_drive_written_blocks(member->drive); i++) {
            uint64_t offset = sim_drive_written_offset(member->drive, i);
            const struct header *header = sim_drive_peek(member->drive, offset);
            if (rig_is_reserved(member->drive, offset) ||
                header->head.checksum != stored_checksum(header, BLOCK_BYTES))
                continue;
            highest = MAX(highest, header->sequence);
            if (header->sequence == sequence)
                sim_drive_rot(member->drive, offset);
        }
    }
    return highest;
}

static void WAITS no_lost_header_hides_a_log_that_changes_drives(struct trial *trial)
{
    struct rig *rig = rig_create(RAID_1, RIG_SMALL);
    struct slot *slot = &rig->slots[0];
    rig_format(rig);
    admin_create(slot, 16 * BLOCK_BYTES, false);
    admin_start_write_back(rig, 2);
    for (uint64_t block = 0; block < 4; block++) {
        if (block == 2 && trial->seed % 2)
            admin_set_write_back(rig, false);
        host_request(slot, REQUEST_WRITE, slot->start + block * BLOCK_BYTES, BLOCK_BYTES,
                     REQUEST_FUA);
    }
    rig_cut(rig, CUT_POWER);
    rig_close(rig);

    /* Nothing can prove that the last one was flushed, so the sweep ends there. */
    trial->was_cut = trial->cut < rot_header(rig, trial->cut);
    if (!trial->was_cut) {
        rig_destroy(rig);
        return;
    }
    int err = rig_try_open(rig);
    EXPECT(!err || err == -EBADMSG, "opening gave: %s", rig->error.text);
    trial_count(REFUSED_OPENS, err != 0);
    if (!err)
        hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS fill_while_it_works(void *argument)
{
    struct slot *slot = argument;
    while (host_fill(slot, slot->start, VOLUME_BYTES))
        continue;
}

static void WAITS a_pool_that_fails_amid_long_bypassed_writes_can_be_closed(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    rig->options.budget.commits_in_flight = 2;
    start_clean(rig, between(1, RIG_SSDS), VOLUME_BYTES);
    admin_set_uncached(&rig->slots[0], true);
    slow_down_data_drives(rig);
    latch_spawn(&rig->hosts, fill_while_it_works, &rig->slots[0]);
    fiber_sleep(below(10 * SLOW_DRIVE_NS));

    rig->overwhelmed = true;
    for_each_ssd(ssd, rig) {
        ssd->behind = true;
        sim_drive_disconnect(ssd->drive);
    }
    while (rig_report(rig).state != POOL_SUSPENDED)
        fiber_sleep(100 * MICROSECOND_NS);
    rig_close(rig);
    rig_open(rig);
    finish(rig);
}

static void WAITS a_full_file_system_fails_no_ssd(struct trial *trial)
{
    unsigned ssds = between(1, RIG_SSDS);
    struct rig *rig = start_dirty(rig_level(trial->seed), ssds);
    struct workload workload = workload_random(200);
    enum sim_room room = one_in(2) ? SIM_ROOM_NONE : SIM_ROOM_FOR_OVERWRITES;
    for (unsigned i = below(ssds); i < ssds; i++)
        rig_ssd(rig, i)->drive->faults.room = room;
    hosts_start(rig, &workload);
    fiber_sleep(LONG_IDLE_NS);
    hosts_verify(rig);
    for (uint64_t restarts = below(4); restarts; restarts--) {
        crash(rig);
        int err = rig_try_open(rig);
        EXPECT(!err || err == -ENOSPC, "opening gave: %s", rig->error.text);
    }
    faults_end(rig);
    if (!rig->pool)
        rig_open(rig);

    latch_wait(&rig->hosts);
    fiber_sleep(LONG_IDLE_NS);
    struct pool_report report = rig_report(rig);
    EXPECT(report.state == POOL_HEALTHY && !report.starved && !report.write_back.dirty_bytes &&
               report.write_back.state == WRITE_BACK_ACTIVE,
           "the pool has not got over it");
    finish(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(write_back_pauses_without_a_mirror_and_resumes_with_one), 18, DESTAGED },
        { SCENARIO(a_power_cut_may_take_all_drives_that_can_be_spared), 36, DESTAGED | BYPASSED },
        { SCENARIO(bad_dirty_blocks_wait_for_the_ssd_that_is_absent), 9, DESTAGED },
        { SCENARIO(a_rotten_ssd_loses_nothing), 18, DESTAGED | SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(without_its_ssds_a_dirty_pool_waits_for_a_current_one), 36,
          SEEN(REFUSED_OPENS) },
        { SCENARIO(discarding_loses_only_what_is_listed_or_came_after_the_checkpoint), 27,
          SEEN(UNREADABLE_RANGES) },
        { SCENARIO(a_discard_cut_at_any_io_has_happened_or_not), 2,
          SEEN(CUT_RECOVERIES) | SEEN(UNREADABLE_RANGES) },
        { SCENARIO(a_stale_half_of_a_mirror_leaves_the_ssds_alone), 6, SEEN(REFUSED_OPENS) },
        { SCENARIO(no_lost_header_hides_a_log_that_changes_drives), 4, SEEN(REFUSED_OPENS) },
        { SCENARIO(a_pool_that_fails_amid_long_bypassed_writes_can_be_closed), 18, BYPASSED },
        { SCENARIO(a_full_file_system_fails_no_ssd), 18, SEEN(FULL_FILE_SYSTEMS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
