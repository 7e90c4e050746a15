/* An encrypted pool's key, as passphrases change and drives come and go. What the drives hold is
 * judged as by someone who has them and a passphrase: from every block ever written. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/label.h"
#include "pool/keys.h"
#include "pool/wrapping.h"
#include "tests/sim/mechanic.h"
#include "tests/sim/ssds.h"

#define VOLUME_BYTES (128 * KIB)

static const struct passphrase first = { "first" }, second = { "second" }, third = { "third" };

/* Those with a wrong checksum count too. */
static unsigned count_keys(const struct sim_drive *drive, const struct passphrase *passphrase)
{
    unsigned count = 0;
    for (uint64_t i = 0; i < sim_drive_written_blocks(drive); i++) {
        const struct stored_key *key = sim_drive_peek(drive, sim_drive_written_offset(drive, i));
        count += wrapping_is_sound(&key->wrapped) &&
                 !wrapping_unwrap(key, passphrase, &(struct data_key){ 0 });
    }
    return count;
}

/* With NULL, it holds none. */
static void expect_only(const struct member *member, const struct passphrase *passphrase)
{
    const struct passphrase *const all[] = { &first, &second, &third };
    for (size_t i = 0; i < ARRAY_COUNT(all); i++) {
        unsigned count = count_keys(member->drive, all[i]);
        EXPECT(count == (all[i] == passphrase ? 2 : 0), "%s has %u keys for the %s passphrase",
               member->drive->path, count, all[i]->digest);
    }
}

/* Of the drives that are present, the members have that key, and the others none. */
static void expect_everywhere(struct rig *rig, const struct passphrase *passphrase)
{
    for_each_drive(member, rig)
        if (!member->absent)
            expect_only(member, rig_drive(rig, member) ? passphrase : NULL);
}

static void WAITS fill(struct rig *rig)
{
    rig->options.passphrase = &first;
    rig->options.key_cost = 1;
    rig_format(rig);
    admin_create(&rig->slots[0], VOLUME_BYTES, false);
    host_fill(&rig->slots[0], rig->slots[0].start, VOLUME_BYTES);
}

static struct rig *WAITS start(enum raid_level level, unsigned blanks)
{
    struct rig *rig = rig_create(level, RIG_SMALL);
    rig_add_blanks(rig, blanks);
    fill(rig);
    return rig;
}

static void arm(struct rig *rig, const struct trial *trial)
{
    rig_cut_later(rig, trial->seed % 2 ? CUT_POWER : CUT_KILL, AT_ANY_IO, trial->cut);
}

static void disarm(struct rig *rig, struct trial *trial)
{
    trial->was_cut = rig->dead;
    trial_count(CUT_CHANGES, rig->dead);
    rig->cut.countdown = 0;
}

static void WAITS cut_power(struct rig *rig)
{
    rig_cut(rig, CUT_POWER);
    rig_close(rig);
}

static void WAITS rekey(struct rig *rig, const struct passphrase *next)
{
    EXPECT(!pool_rekey(rig->pool, rig->options.passphrase, next, &rig->error), "rekey: %s",
           rig->error.text);
    rig->options.passphrase = next;
}

/* Opens the pool locked, and finds out which one of the two unlocks it. */
static const struct passphrase *WAITS open_with_either(struct rig *rig, const struct passphrase *a,
                                                       const struct passphrase *b)
{
    rig->options.passphrase = NULL;
    rig_open(rig);
    EXPECT(pool_is_locked(rig->pool), "the pool has opened without a key");
    bool a_fits = !pool_unlock(rig->pool, a, &rig->error);
    bool b_fits = !pool_unlock(rig->pool, b, &rig->error);
    EXPECT(a_fits != b_fits, "%s passphrase opens the pool", a_fits ? "each" : "neither");
    hosts_verify(rig);
    return rig->options.passphrase = a_fits ? a : b;
}

static void rot_a_key(struct member *member)
{
    member->deceitful = true;
    uint64_t end = one_in(2) ? label_far_offset(member->drive->size_bytes) : 0;
    (one_in(2) ? sim_drive_rot : sim_drive_spoil)(member->drive, end + KEY_OFFSET);
}

static void rot_both_keys(struct member *member)
{
    member->deceitful = true;
    sim_drive_rot(member->drive, KEY_OFFSET);
    sim_drive_rot(member->drive, label_far_offset(member->drive->size_bytes) + KEY_OFFSET);
}

/* Whatever the absent drives hold, they change nothing by coming back. */
static void WAITS finish_with_all_drives(struct rig *rig)
{
    cut_power(rig);
    faults_end(rig);
    rig_open(rig);
    expect_everywhere(rig, rig->options.passphrase);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_new_passphrase_cut_at_any_io_holds_or_does_not(struct trial *trial)
{
    struct rig *rig = start(rig_level(trial->seed), 0);
    if (one_in(3))
        admin_add_ssds(rig, 1, false);
    if (one_in(3))
        faults_remove_most(rig);

    struct workload workload = workload_small_writes(4);
    hosts_start(rig, &workload);
    arm(rig, trial);
    int err = pool_rekey(rig->pool, &first, &second, &rig->error);
    disarm(rig, trial);
    EXPECT(!err || trial->was_cut, "rekey: %s", rig->error.text);
    if (!trial->was_cut)
        rig_cut(rig, CUT_POWER);
    rig_close(rig);
    if (!trial->was_cut)
        for_each_drive(member, rig)
            EXPECT(member->absent || !count_keys(member->drive, &first), "%s keeps the old key",
                   member->drive->path);

    /* The opening that finishes or undoes it may be cut too. */
    if (one_in(2)) {
        rig->options.passphrase = NULL;
        rig_cut_later(rig, CUT_POWER, AT_ROOT_WRITE, between(1, 4 * rig->member_count));
        rig_open(rig);
        rig_close(rig);
        rig->cut.countdown = 0;
    }
    if (one_in(2))
        faults_remove_most(rig);
    const struct passphrase *holds = open_with_either(rig, &first, &second);
    EXPECT(holds == &second || trial->was_cut, "a change that was answered is undone");
    expect_everywhere(rig, holds);
    /* An absent drive may now hold a rival of the same generation. */
    if (one_in(2))
        rekey(rig, &third);
    finish_with_all_drives(rig);
}

static void WAITS a_change_that_reached_only_absent_drives_stays_undone(struct trial *trial)
{
    struct rig *rig = start(RAID_1, 0);
    rig->members[0].drive->latency_ns = 100 * MILLISECOND_NS;
    rig_cut_later(rig, CUT_KILL, AT_FLUSH, 1);
    pool_rekey(rig->pool, &first, &second, &rig->error);
    rig_close(rig);
    for_each_member(member, rig)
        if (count_keys(member->drive, &second) && member > rig->members)
            faults_remove(member);
    EXPECT(open_with_either(rig, &first, &second) == &first, "a change holds without its root");
    finish_with_all_drives(rig);
}

static struct rig *WAITS create_on_one_drive(void)
{
    struct rig *rig;
    while ((rig = rig_create(RAID_0, RIG_SMALL))->member_count > 1)
        rig_destroy(rig);
    return rig;
}

static void WAITS the_last_good_copy_of_a_key_outlasts_a_torn_write(struct trial *trial)
{
    struct rig *rig = create_on_one_drive();
    fill(rig);
    rot_a_key(&rig->members[0]);
    rig_cut_later(rig, CUT_POWER, AT_FLUSH, between(1, 4));
    pool_rekey(rig->pool, &first, &second, &rig->error);
    EXPECT(rig->dead, "the change has ended before its cut");
    rig_close(rig);
    open_with_either(rig, &first, &second);
    finish_with_all_drives(rig);
}

static void WAITS a_drive_that_returns_gets_the_new_key_whatever_is_cut(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), 0);
    struct member *away = &rig->members[below(rig->member_count)];
    unsigned id = rig_drive(rig, away)->id;
    faults_remove(away);
    rekey(rig, &second);
    if (one_in(2)) {
        rig_close(rig);
        rig_open(rig);
    }
    struct key_holders stale = pool_list_stale_keys(rig->pool), expected = { 0 };
    expected.drives[id] = true;
    EXPECT(!memcmp(&stale, &expected, sizeof stale), "the drive that is away is not the one named");
    expect_only(away, &first);

    arm(rig, trial);
    int err = rig_readmit(rig, away, true);
    disarm(rig, trial);
    EXPECT(!err || trial->was_cut, "the drive is not taken back: %s", rig->error.text);
    if (!trial->was_cut)
        expect_everywhere(rig, &second);
    cut_power(rig);
    EXPECT(open_with_either(rig, &first, &second) == &second, "the old passphrase is back");
    finish_with_all_drives(rig);
}

static void WAITS change_drives(struct rig *rig, uint64_t choice)
{
    struct member *blank = mechanic_pick_blank(rig);
    if (choice == 0) {
        mechanic_replace(rig, mechanic_pick_member(rig), blank);
        mechanic_await_tasks(rig);
    } else if (choice == 1) {
        if (!mechanic_add_spare(rig, blank)) {
            expect_only(blank, &first);
            pool_remove_spare(rig->pool, rig_drive(rig, blank)->id, &rig->error);
        }
    } else if (choice == 2) {
        admin_toggle_cache(rig);
        admin_toggle_cache(rig);
    } else {
        for_each_member(member, rig)
            sim_drive_grow(member->drive, member->drive->size_bytes + 16 * MIB);
        mechanic_grow(rig, 0);
    }
}

/* Not on a drive that has left or never quite joined, and not where a drive used to end. */
static void WAITS no_change_of_drives_cut_at_any_io_strands_a_key(struct trial *trial)
{
    struct rig *rig = start(trial->seed % 3 ? RAID_1 : RAID_5, 1);
    arm(rig, trial);
    change_drives(rig, trial->seed / 2 % 4);
    disarm(rig, trial);
    if (!trial->was_cut)
        expect_everywhere(rig, &first);
    rig_close(rig);
    /* So the size that it was growing to is never heard of again. But only its size leads to the
     * far label of a drive whose first one is torn. */
    if (one_in(2))
        for_each_member(member, rig)
            if (label_is_in(sim_drive_peek(member->drive, 0)))
                sim_drive_grow(member->drive, member->drive->size_bytes + 16 * MIB);
    rig_open(rig);
    rekey(rig, &second);
    fiber_sleep(SECOND_NS);
    mechanic_await_tasks(rig);
    ssds_await_order(rig);
    expect_everywhere(rig, &second);
    hosts_verify(rig);
    rig_destroy(rig);
}

static int WAITS identify(struct rig *rig, struct member *member, struct pool_identity *identity)
{
    struct device *device = sim_drive_open(member->drive);
    int err = pool_identify(device, identity, &rig->error);
    device->close(device);
    return err;
}

/* What the controller needs in order to finish it: see controller/remains.h. */
static void WAITS expect_keys_can_be_found(struct rig *rig)
{
    bool any_key = false, any_proof = false;
    for_each_drive(member, rig) {
        struct pool_identity identity;
        bool has_label = !identify(rig, member, &identity);
        bool has_key = count_keys(member->drive, &first);
        EXPECT(has_label || !has_key, "%s has a key, and no label", member->drive->path);
        any_key |= has_key;
        any_proof |= has_label && identity.abandoned;
    }
    EXPECT(any_proof || !any_key, "keys are left, and no drive says that the pool has ended");
}

static void WAITS an_erasure_cut_at_any_io_is_undone_or_can_be_finished(struct trial *trial)
{
    struct rig *rig = start(rig_level(trial->seed), 0);
    if (one_in(2))
        admin_add_ssds(rig, 1, false);
    if (one_in(2))
        faults_remove_most(rig);
    arm(rig, trial);
    rig_destroy_pool(rig);
    disarm(rig, trial);
    rig_cut(rig, CUT_POWER);
    if (!trial->was_cut)
        for_each_drive(member, rig)
            if (!member->absent)
                expect_only(member, NULL);

    int err = rig_try_open(rig);
    if (!err) {
        EXPECT(trial->was_cut, "a pool that was erased is back");
        finish_with_all_drives(rig);
        return;
    }
    EXPECT(err == -ENOENT, "the pool is neither there nor gone: %s", rig->error.text);
    trial_count(REFUSED_OPENS, 1);
    expect_keys_can_be_found(rig);
    rig_destroy(rig);
}

/* Gives the table of late writes, to be freed. */
static struct late_writes *take_fences_away(struct rig *rig)
{
    for_each_drive(member, rig)
        member->drive->faults.late_by_ns = LATE_WRITE_NS - SECOND_NS;
    return rig->options.late_writes = NEW(struct late_writes);
}

static void WAITS a_key_that_lands_late_is_overwritten_again(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    AUTO_FREE struct late_writes *table = take_fences_away(rig);
    fill(rig);
    rig_cut_later(rig, CUT_KILL, AT_ROOT_WRITE, trial->cut);
    pool_rekey(rig->pool, &first, &second, &rig->error);
    disarm(rig, trial);
    rig_close(rig);

    uint64_t killed_ns = loop_now_ns();
    const struct passphrase *holds = open_with_either(rig, &first, &second);
    EXPECT(loop_now_ns() - killed_ns < LATE_WRITE_NS / 2, "the opening has waited for late writes");
    if (one_in(3) && !pool_rekey(rig->pool, holds, &third, &rig->error))
        holds = &third;
    fiber_sleep(2 * LATE_WRITE_NS);
    expect_everywhere(rig, holds);
    for_each_drive(member, rig)
        trial_count(LATE_WRITES, member->drive->late_writes);
    rig_destroy(rig);
}

/* A kill keeps the key from the heir for as long as a write could land late, but not the data. */
static void WAITS a_drive_stays_until_its_heir_has_the_key(struct trial *trial)
{
    struct rig *rig = create_on_one_drive();
    rig_add_blanks(rig, 1);
    AUTO_FREE struct late_writes *table = take_fences_away(rig);
    fill(rig);
    rig_cut_later(rig, CUT_KILL, AT_ROOT_WRITE, trial->cut);
    struct member *heir = &rig->members[1];
    heir->absent = false;
    int err = pool_replace_drive(rig->pool, 0, sim_drive_open(heir->drive), &rig->error);
    disarm(rig, trial);
    EXPECT(!err || trial->was_cut, "replace: %s", rig->error.text);
    rig_close(rig);
    /* The write that was cut has yet to arrive. */
    if (count_keys(heir->drive, &first) == 1)
        rot_both_keys(heir);

    rig_open(rig);
    mechanic_await_tasks(rig);
    trial_count(LATE_WRITES, heir->drive->late_writes);
    rig_close(rig);
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS the_next_owner_restores_a_key_that_every_drive_has_lost(struct trial *trial)
{
    struct rig *rig = rig_create(rig_level(trial->seed), RIG_SMALL);
    AUTO_FREE struct keyring *keyring = rig->options.keyring = NEW(struct keyring);
    fill(rig);
    rekey(rig, &second);
    rig_cut(rig, CUT_KILL);
    rig_close(rig);
    for_each_member(member, rig)
        rot_both_keys(member);

    rig->options.passphrase = NULL;
    rig_open(rig);
    hosts_verify(rig);
    cut_power(rig);
    rig->options.keyring = NULL;
    EXPECT(open_with_either(rig, &first, &second) == &second, "the old passphrase is back");
    finish_with_all_drives(rig);
}

static void WAITS a_locked_pool_checks_and_repairs_its_keys(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), 0);
    struct member *member = mechanic_pick_member(rig);
    unsigned id = rig_drive(rig, member)->id;
    rig_close(rig);
    rig->options.passphrase = NULL;
    rig_open(rig);
    fiber_sleep(SECOND_NS);

    rot_a_key(member);
    pool_start_scrub(rig->pool, &rig->error);
    mechanic_await_tasks(rig);
    EXPECT(rig_report(rig).repaired_blocks == 1, "the repair is not counted");
    expect_everywhere(rig, &first);

    rot_a_key(member);
    struct check_report report = mechanic_check(rig);
    EXPECT(report.wrong_labels[id] && !report.lost_blocks, "the check misjudges a bad key");
    rig_destroy(rig);
}

static uint64_t count_writes(struct rig *rig)
{
    uint64_t count = 0;
    for_each_drive(member, rig)
        count += member->drive->writes;
    return count;
}

static void WAITS a_wrong_passphrase_writes_nothing(struct trial *trial)
{
    struct rig *rig = start(rig_level(trial->seed), 0);
    fiber_sleep(100 * SECOND_NS);
    uint64_t writes = count_writes(rig);
    EXPECT(pool_rekey(rig->pool, &second, &third, &rig->error) == -EKEYREJECTED, "it is rekeyed");
    cut_power(rig);

    rig->options.passphrase = &second;
    EXPECT(rig_try_open(rig) == -EKEYREJECTED, "the pool opens");
    EXPECT(count_writes(rig) == writes, "a drive was written");
    rig->options.passphrase = &first;
    rig_open(rig);
    hosts_verify(rig);
    rig_destroy(rig);
}

static void WAITS a_drive_that_drops_writes_cannot_fake_a_new_passphrase(struct trial *trial)
{
    struct rig *rig = start(rig_redundant_level(trial->seed), 0);
    fiber_sleep(100 * SECOND_NS);
    struct member *member = mechanic_pick_member(rig);
    member->deceitful = true;
    member->drive->faults.lost_writes = 1;
    EXPECT(pool_rekey(rig->pool, &first, &second, &rig->error) == -EIO &&
               strstr(rig->error.text, member->drive->path),
           "the drive is not found out");
    expect_everywhere(rig, &first);
    finish_with_all_drives(rig);
}

int main(int argc, char **argv)
{
    enum { CUTS = SEEN(KILLS) | SEEN(POWER_CUTS) | SEEN(CUT_CHANGES) };
    static const struct scenario scenarios[] = {
        { SCENARIO(a_new_passphrase_cut_at_any_io_holds_or_does_not), 4,
          CUTS | SEEN(DRIVE_LOSSES) | SEEN(CUT_RECOVERIES) },
        { SCENARIO(a_change_that_reached_only_absent_drives_stays_undone), 3, SEEN(DRIVE_LOSSES) },
        { SCENARIO(the_last_good_copy_of_a_key_outlasts_a_torn_write), 40, SEEN(POWER_CUTS) },
        { SCENARIO(a_drive_that_returns_gets_the_new_key_whatever_is_cut), 3,
          CUTS | SEEN(RETURNS) },
        { SCENARIO(no_change_of_drives_cut_at_any_io_strands_a_key), 8,
          CUTS | SEEN(REPLACEMENTS) | SEEN(RESHAPES) },
        { SCENARIO(an_erasure_cut_at_any_io_is_undone_or_can_be_finished), 3,
          CUTS | SEEN(REFUSED_OPENS) },
        { SCENARIO(a_key_that_lands_late_is_overwritten_again), 6, SEEN(LATE_WRITES) },
        { SCENARIO(a_drive_stays_until_its_heir_has_the_key), 5, SEEN(KILLS) | SEEN(LATE_WRITES) },
        { SCENARIO(the_next_owner_restores_a_key_that_every_drive_has_lost), 3, SEEN(KILLS) },
        { SCENARIO(a_locked_pool_checks_and_repairs_its_keys), 3, SEEN(REPAIRED_BLOCKS) },
        { SCENARIO(a_wrong_passphrase_writes_nothing), 3, SEEN(POWER_CUTS) },
        { SCENARIO(a_drive_that_drops_writes_cannot_fake_a_new_passphrase), 3, SEEN(POWER_CUTS) },
    };
    return trial_main(scenarios, ARRAY_COUNT(scenarios), argv);
}
