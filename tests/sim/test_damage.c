/* Beyond what the level tolerates, lund may refuse or give errors, but never wrong data. */
#include <inttypes.h>
#include <string.h>

#include "pool/internal.h"
#include "raid/commit.h"
#include "tests/sim/admin.h"
#include "tests/sim/census.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"

#define VOLUME_BYTES (4 * MIB)

static struct rig *WAITS start_with_data(enum raid_level level)
{
    struct rig *rig = rig_create(level, RIG_SMALL);
    rig_format(rig);
    admin_create(&rig->slots[0], VOLUME_BYTES, one_in(3));
    host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES);
    hosts_run(rig, workload_random(100));
    return rig;
}

static void WAITS expect_refusal(struct rig *rig, int expected, const char *what)
{
    int err = rig_try_open(rig);
    EXPECT(err == expected, "%s gave %d, not %d: %s", what, err, expected,
           err ? rig->error.text : "");
    trial_count(REFUSED_OPENS, 1);
}

static void rot_or_spoil(struct sim_drive *drive, uint64_t offset)
{
    (one_in(8) ? sim_drive_spoil : sim_drive_rot)(drive, offset);
}

/* Damages every block on the drive that holds the volume's data from the range. */
static void damage_data(struct member *member, const struct slot *slot, uint64_t from,
                        uint64_t length, void (*damage)(struct sim_drive *, uint64_t))
{
    struct sim_drive *drive = member->drive;
    member->deceitful = true;
    for (uint64_t i = 0; i < sim_drive_written_blocks(drive); i++) {
        uint64_t place = sim_drive_written_offset(drive, i), offset;
        if (model_recognise(slot->model, sim_drive_peek(drive, place), &offset) &&
            offset - slot->start - from < length)
            damage(drive, place);
    }
}

static uint64_t count_changed_data(const struct sim_drive *drive, const struct sim_drive *original,
                                   const struct model *model)
{
    uint64_t count = 0;
    for (uint64_t i = 0; i < sim_drive_written_blocks(original); i++) {
        uint64_t place = sim_drive_written_offset(original, i), offset;
        const void *block = sim_drive_peek(original, place);
        count += model_recognise(model, block, &offset) &&
                 memcmp(block, sim_drive_peek(drive, place), BLOCK_BYTES) != 0;
    }
    return count;
}

static void WAITS a_bad_block_is_repaired_when_it_is_read(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_redundant_level(trial->seed));
    struct slot *slot = &rig->slots[0];
    rig_close(rig);
    struct member *member = &rig->members[below(rig->member_count)];
    struct sim_drive *drive = member->drive;
    struct sim_drive *original = sim_drive_clone(drive, "original");
    damage_data(member, slot, 0, VOLUME_BYTES, sim_drive_rot);
    uint64_t damaged = count_changed_data(drive, original, slot->model);

    rig_open(rig);
    hosts_verify(rig);
    fiber_sleep(SECOND_NS);
    uint64_t found = pool_drive(rig->pool, member - rig->members)->counters->checksum_errors;
    uint64_t claimed = rig_report(rig).repaired_blocks;
    uint64_t repaired = damaged - count_changed_data(drive, original, slot->model);
    /* A host and the healer may come upon one at the same time. */
    EXPECT(found >= repaired && found <= 2 * repaired && claimed >= repaired && claimed <= found,
           "%" PRIu64 " bad blocks were found and %" PRIu64 " called repaired, but %" PRIu64 " are",
           found, claimed, repaired);
    sim_drive_destroy(original);
    rig_destroy(rig);
}

/* Fills the pool with a second volume and keeps overwriting that, so that the first has to move. */
static void WAITS clean_every_segment(struct rig *rig)
{
    struct slot *slot = &rig->slots[0], *filler = &rig->slots[1];
    uint64_t bytes =
        round_down(rig->plan.usable_bytes - (slot->shares ? 2 : 1) * VOLUME_BYTES, BLOCK_BYTES);
    admin_create(filler, bytes, true);
    host_fill(filler, 0, bytes);
    slot->fenced = true;
    hosts_run(rig, (struct workload){ .hosts = 8,
                                      .requests = bytes / (32 * KIB),
                                      .weights[REQUEST_WRITE] = 1,
                                      .longest_bytes = 512 * KIB });
    slot->fenced = false;
    admin_destroy(filler);
}

static void WAITS a_block_beyond_repair_gives_eio_alone_until_rewritten(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_level(trial->seed));
    struct slot *slot = &rig->slots[0];
    uint64_t length = BLOCK_BYTES * between(16, 512),
             from = round_down(below(VOLUME_BYTES - length), BLOCK_BYTES);
    rig_close(rig);
    for_each_member(member, rig)
        damage_data(member, slot, from, length, rot_or_spoil);
    model_note_damage(slot->model, slot->start + from, length);
    rig_open(rig);
    hosts_verify(rig);

    /* The cleaner must get past the damage, and must not make it look like data. */
    if (trial->seed % 8 == 2)
        clean_every_segment(rig);
    hosts_run(rig, workload_random(30));
    rig_cut(rig, one_in(2) ? CUT_KILL : CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);

    EXPECT(host_fill(slot, slot->start + from, length) == length,
           "a lost range cannot be rewritten");
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

static void WAITS ruined_drives_give_errors_but_never_wrong_data(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_level(trial->seed));
    rig_close(rig);
    rig->ruined = true;
    unsigned rate = 2 << below(7);
    /* With every copy of the newest root gone, nothing could tell that it was ever written. */
    struct member *witness = &rig->members[below(rig->member_count)];
    for_each_member(member, rig) {
        member->deceitful = true;
        for (uint64_t left = sim_drive_written_blocks(member->drive) / rate; left; left--) {
            uint64_t offset = sim_drive_pick_written(member->drive);
            if (member != witness || !rig_is_reserved(member->drive, offset))
                rot_or_spoil(member->drive, offset);
        }
    }

    if (rig_open(rig)) {
        hosts_verify(rig);
        hosts_run(rig, workload_random(200));
        rig_close(rig);
    }
    /* A drive that has lost both labels is missing, and for it a damaged map page would wait. */
    rig->options.accept_damaged_log = true;
    if (rig_open(rig)) {
        hosts_verify(rig);
        /* Once all is rewritten, the past is no excuse. */
        rig->ruined = false;
        host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES);
        if (trial->seed % 32 == 1)
            clean_every_segment(rig);
        hosts_verify(rig);
    }
    rig_destroy(rig);
}

static bool is_map_page(const void *block)
{
    return !memcmp(block, "LUNDPAGE", 8);
}

static bool is_commit_header(const void *block)
{
    const struct commit_head *head = block;
    return head->checksum == stored_checksum(head, BLOCK_BYTES);
}

/* Chooses by checksum, so that all copies of a block share their fate. */
static void damage_metadata(struct rig *rig, bool (*is_wanted)(const void *block))
{
    unsigned rate = between(1, 3);
    for_each_member(member, rig) {
        member->deceitful = true;
        for (uint64_t i = 0; i < sim_drive_written_blocks(member->drive); i++) {
            uint64_t place = sim_drive_written_offset(member->drive, i);
            const void *block = sim_drive_peek(member->drive, place);
            if (!rig_is_reserved(member->drive, place) && is_wanted(block) &&
                checksum_block(block) % rate == 0)
                sim_drive_rot(member->drive, place);
        }
    }
}

static void WAITS lost_headers_cost_no_data_and_do_not_stop_the_cleaner(struct trial *trial)
{
    /* Elsewhere parity would bring most of them back. */
    struct rig *rig = start_with_data(trial->seed % 2 ? RAID_0 : RAID_1);
    if (trial->seed % 4 < 2 && !rig->slots[0].settings.thick) {
        admin_snapshot(&rig->slots[0], 1);
        host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES / 2);
    }
    rig_close(rig);
    damage_metadata(rig, is_commit_header);
    rig_open(rig);
    clean_every_segment(rig);
    hosts_verify(rig);
    hosts_audit_space(rig);
    rig_destroy(rig);
}

static void WAITS
a_lost_page_of_the_map_gives_eio_until_its_blocks_are_rewritten(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_level(trial->seed));
    struct slot *slot = &rig->slots[0];
    rig_close(rig);

    damage_metadata(rig, is_map_page);
    if (one_in(2))
        damage_metadata(rig, is_commit_header);
    model_note_damage(slot->model, slot->start, VOLUME_BYTES);
    rig_open(rig);
    if (one_in(2))
        hosts_verify(rig);
    if (trial->seed % 9 < 2)
        clean_every_segment(rig);
    hosts_run(rig, workload_random(skewed(100)));
    if (one_in(2))
        rig_cut(rig, one_in(2) ? CUT_KILL : CUT_POWER);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);

    EXPECT(host_fill(slot, slot->start, VOLUME_BYTES) == VOLUME_BYTES,
           "the volume cannot be rewritten");
    hosts_verify(rig);
    admin_destroy(slot);
    fiber_sleep(10 * SECOND_NS);
    struct pool_report report = rig_report(rig);
    /* An empty leaf can be left, in the range of a volume that was destroyed earlier. */
    uint64_t leaf_bytes = rig->pool->map->height == 1 ? BLOCK_BYTES : 0;
    EXPECT(!report.used_bytes && !report.lost_blocks && report.map_bytes == leaf_bytes,
           "an empty pool still counts what it lost");
    rig_destroy(rig);
}

/* Any drives at all may be gone, and others back. Flushed writes must not vanish in silence. */
/* Above all, a version that is lost must not let an older one show through. */
static void WAITS a_lost_page_gives_no_snapshot_the_data_of_another(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    struct slot *slot = &rig->slots[0], *snapshots[6];
    struct workload writes = {
        .hosts = 4, .requests = 60, .weights[REQUEST_WRITE] = 1, .longest_bytes = 256 * KIB
    };
    rig_format(rig);
    admin_create(slot, MIB, false);
    for (size_t i = 0; i < ARRAY_COUNT(snapshots); i++) {
        hosts_run(rig, writes);
        snapshots[i] = admin_snapshot(slot, 1);
    }
    rig_close(rig);

    damage_metadata(rig, is_map_page);
    for_each_image(image, rig)
        if (image->model)
            model_note_damage(image->model, slot->start, MIB);
    rig_open(rig);
    if (one_in(2)) {
        hosts_run(rig, writes);
        admin_destroy(snapshots[below(ARRAY_COUNT(snapshots))]);
        census_await_freeing(rig);
    }
    hosts_verify(rig);

    /* What is written or trimmed is sound again, whatever comes before the next checkpoint. */
    EXPECT(host_fill(slot, slot->start, MIB / 2) == MIB / 2 &&
               !host_request(slot, REQUEST_ZERO, slot->start + MIB / 2, MIB / 2, 0),
           "the volume cannot be rewritten");
    admin_snapshot(slot, 1);
    admin_resize(slot, 2 * MIB);
    hosts_verify(rig);
    census_await_freeing(rig);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS any_set_of_drives_is_refused_or_right(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_redundant_level(trial->seed));
    for (int life = 0; life < 12; life++) {
        struct workload workload = workload_random(skewed(100));
        if (rig->pool) {
            rig->overwhelmed = true;
            hosts_start(rig, &workload);
            do {
                fiber_sleep(skewed(5000) * MICROSECOND_NS);
                faults_remove(&rig->members[below(rig->member_count)]);
            } while (one_in(2));
            fiber_sleep(skewed(20000) * MICROSECOND_NS);
            rig_cut(rig, CUT_POWER);
            rig_close(rig);
        }
        for_each_member(member, rig)
            member->absent = one_in(4);
        rig_cut_later(rig, CUT_POWER, AT_ROOT_WRITE,
                      one_in(2) ? between(1, 6 * rig->member_count) : 0);
        int err = rig_try_open(rig);
        rig->cut.countdown = 0;
        EXPECT(!err || rig->dead || err == -ENODEV || err == -ESTALE || err == -ENOTUNIQ ||
                   err == -ENOENT,
               "opening gave: %s", rig->error.text);
        trial_count(REFUSED_OPENS, err && !rig->dead);
        if (!err)
            hosts_verify(rig);
    }
    rig_destroy(rig);
}

static void WAITS a_flushed_write_beyond_repair_is_not_taken_for_a_torn_tail(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_level(trial->seed));
    struct slot *slot = &rig->slots[0];
    uint64_t before[RIG_MAX_DRIVES] = { 0 }, after[RIG_MAX_DRIVES] = { 0 };
    rig_close(rig);
    rig_open(rig);

    /* The drives are still mostly blank, so the blocks that are new on them are the record. */
    for (unsigned i = 0; i < rig->member_count; i++)
        before[i] = sim_drive_written_blocks(rig->members[i].drive);
    host_request(slot, REQUEST_WRITE, slot->start, 16 * KIB, 0);
    for (unsigned i = 0; i < rig->member_count; i++)
        after[i] = sim_drive_written_blocks(rig->members[i].drive);
    host_request(slot, REQUEST_FLUSH, 0, 0, 0);
    if (one_in(2))
        host_request(slot, REQUEST_WRITE, slot->start + MIB, 16 * KIB, REQUEST_FUA);
    else
        fiber_sleep(300 * MILLISECOND_NS); /* Idle, but not long enough for a checkpoint. */
    rig_cut(rig, CUT_KILL);
    rig_close(rig);

    for (unsigned i = 0; i < rig->member_count; i++)
        for (struct sim_drive *drive = rig->members[i].drive; before[i] < after[i]; before[i]++)
            sim_drive_rot(drive, sim_drive_written_offset(drive, before[i]));
    for_each_member(member, rig)
        member->deceitful = true;
    model_note_damage(slot->model, slot->start, 16 * KIB);
    if (rig_try_open(rig)) {
        expect_refusal(rig, -EBADMSG, "a damaged log");
        rig->options.accept_damaged_log = true;
        model_accept_loss(slot->model);
        rig_open(rig);
        rig->options.accept_damaged_log = false;
    }
    hosts_verify(rig);
    host_fill(slot, slot->start, MIB);
    rig_cut(rig, CUT_KILL);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS an_old_copy_of_a_drive_misleads_nobody(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_redundant_level(trial->seed));
    struct member *original = &rig->members[below(rig->member_count)];
    struct sim_drive *copy = sim_drive_clone(original->drive, "copy");
    hosts_run(rig, workload_random(20));
    rig_close(rig);
    /* It is offered in the place of an SSD that this pool does not use. */
    struct member *place = rig_ssd(rig, 0), ssd = *place;
    *place = (struct member){ copy };
    expect_refusal(rig, -ENOTUNIQ, "a drive with its copy");
    *place = ssd;

    /* Alone, the copy lacks writes that the other drives believe it has. */
    sim_drive_destroy(original->drive);
    *original = (struct member){ copy, .behind = true };
    rig_open(rig);
    rig_await_catch_up(rig);
    faults_remove_most(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void pull_last_drive(struct rig *rig)
{
    rig->strike_rate = 0;
    rig->overwhelmed = true;
    sim_drive_disconnect(rig->members[rig->member_count - 1].drive);
}

/* At level 0, taking it for an old image or going on without it would be the pool's end. */
static void WAITS a_drive_may_vanish_at_any_point_of_an_open(struct trial *trial)
{
    struct rig *rig = rig_create(RAID_0, RIG_SMALL);
    if (trial->seed % 2)
        rig_encrypt(rig);
    rig_format(rig);
    admin_create(&rig->slots[0], MIB, false);
    host_fill(&rig->slots[0], rig->slots[0].start, MIB);
    rig->strike = pull_last_drive;
    for (int i = 0; i < 150; i++) {
        rig_close(rig);
        rig->strike_rate = 50 * rig->member_count;
        rig_open(rig);
        rig->strike_rate = 0;
        rig_close(rig);
        rig_open(rig);
    }
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS too_many_missing_drives_are_named_and_nothing_is_lost(struct trial *trial)
{
    struct rig *rig = start_with_data(rig_level(trial->seed));
    rig_cut(rig, one_in(2) ? CUT_KILL : CUT_POWER);
    rig_close(rig);
    unsigned missing = rig->plan.survives_drives + 1;
    if (missing < rig->member_count) {
        for (unsigned i = 0; i < missing; i++)
            rig->members[i].absent = true;
        expect_refusal(rig, -ENODEV, "opening with too few drives");
        for (unsigned i = 0; i < missing; i++)
            EXPECT(strstr(rig->error.text, rig->members[i].drive->path),
                   "a drive is not named in: %s", rig->error.text);
    }
    faults_end(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

/* Offers the next open either the mirror's first drive, or all the others. */
static void choose_half(struct rig *rig, bool first)
{
    for_each_member(member, rig)
        member->absent = member->behind = (member == rig->members) != first;
}

static void WAITS mirror_halves_that_went_separate_ways_are_refused(struct trial *trial)
{
    struct rig *rig = start_with_data(RAID_1);
    struct slot *slot = &rig->slots[0];
    rig_close(rig);

    /* Each half lives a few lives, so that either may have the higher count of anything. */
    for (int half = 0; half < 2; half++) {
        choose_half(rig, half);
        if (half) {
            expect_refusal(rig, -ESTALE, "the half that is known to be stale");
            rig->options.known_generation = 0;
        }
        for (uint64_t lives = between(1, 3); lives; lives--) {
            rig_open(rig);
            host_request(slot, REQUEST_WRITE, slot->start, BLOCK_BYTES, REQUEST_FUA);
            if (one_in(2))
                rig_cut(rig, CUT_POWER);
            rig_close(rig);
        }
    }
    faults_end(rig);
    expect_refusal(rig, -ENOTUNIQ, "both halves together");

    /* The refusal has harmed nothing: the user can still choose. */
    choose_half(rig, true);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { SCENARIO(a_bad_block_is_repaired_when_it_is_read), 18, SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(a_block_beyond_repair_gives_eio_alone_until_rewritten), 18,
          SEEN(UNREADABLE_RANGES) | SEEN(MOVED_BLOCKS) },
        { SCENARIO(ruined_drives_give_errors_but_never_wrong_data), 90,
          SEEN(UNREADABLE_RANGES) | SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(a_lost_page_of_the_map_gives_eio_until_its_blocks_are_rewritten), 27,
          SEEN(UNREADABLE_RANGES) },
        { SCENARIO(a_lost_page_gives_no_snapshot_the_data_of_another), 18,
          SEEN(UNREADABLE_RANGES) },
        { SCENARIO(lost_headers_cost_no_data_and_do_not_stop_the_cleaner), 4, SEEN(MOVED_BLOCKS) },
        { SCENARIO(an_old_copy_of_a_drive_misleads_nobody), 14,
          SEEN(REFUSED_OPENS) | SEEN(CATCH_UPS) },
        { SCENARIO(any_set_of_drives_is_refused_or_right), 70,
          SEEN(REFUSED_OPENS) | SEEN(CUT_RECOVERIES) },
        { SCENARIO(a_flushed_write_beyond_repair_is_not_taken_for_a_torn_tail), 27,
          SEEN(REFUSED_OPENS) },
        { SCENARIO(a_drive_may_vanish_at_any_point_of_an_open), 6 },
        { SCENARIO(too_many_missing_drives_are_named_and_nothing_is_lost), 18,
          SEEN(REFUSED_OPENS) },
        { SCENARIO(mirror_halves_that_went_separate_ways_are_refused), 20, SEEN(REFUSED_OPENS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
