/* Drives that go and come back, and drives that only seem to. */
#include "tests/support/enclosure.h"
#include "tests/system/upkeep.h"

static const char *drive_text(struct daemon *daemon, unsigned id, const char *field)
{
    json_t *pool = lunctl_json(daemon, "pool show tank");
    return json_string_value(json_at(pool, format_text(daemon, "drives.%u.%s", id, field))) ?: "";
}

static bool drive_is(struct daemon *daemon, unsigned id, const char *field, const char *value)
{
    return strcmp(drive_text(daemon, id, field), value) == 0;
}

static void await_caught_up(struct daemon *daemon)
{
    await_true(pool_is(daemon, "tank", "healthy"));
    await_healthy(daemon);
}

static struct workload start_enclosed(struct enclosure *enclosure, const char *config)
{
    daemon_start(enclosure->daemon, config);
    run_ok(enclosure->daemon, "lunctl pool create tank --level 5 %s", enclosure_fill(enclosure, 3));
    return fill_new_volume(enclosure->daemon, 4 * MIB);
}

static struct workload start_on_files(struct daemon *daemon, const char *level, unsigned count)
{
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "mkdir away && lunctl pool create tank --level %s %s", level,
           make_drives(daemon, "d", count, DRIVE_BYTES));
    return fill_new_volume(daemon, 4 * MIB);
}

static void rewrite(struct workload *workload)
{
    workload_fill(workload);
    workload_flush(workload);
}

static void hung_drive_counts_as_absent_and_catches_up_when_it_answers(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    AUTO_WORKLOAD struct workload workload = start_enclosed(
        &enclosure, PATIENT "drive_stall_seconds = \"400ms\";\ndrive_fail_seconds = \"1h\";\n");

    enclosure_hang(&enclosure, BAY(1));
    assert_int_equal(workload_verify(&workload), 0);
    rewrite(&workload);
    assert_string_equal(drive_text(daemon, 1, "state"), "missing");
    assert_string_equal(drive_text(daemon, 1, "trouble"), "stalled");
    assert_true(pool_is(daemon, "tank", "degraded"));

    workload_start(&workload);
    enclosure_wake(&enclosure, BAY(1));
    await_true(pool_is(daemon, "tank", "healthy"));
    workload_stop(&workload);
    await_caught_up(daemon);
    assert_int_equal(count_events(daemon, "tank", "drive.failed"), 0);
    assert_survives(&workload, "0");
}

static void drive_that_hangs_too_long_fails_and_holds_up_no_restart(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    AUTO_WORKLOAD struct workload workload = start_enclosed(
        &enclosure, PATIENT "drive_stall_seconds = \"400ms\";\ndrive_fail_seconds = \"600ms\";\n");

    workload_start(&workload);
    enclosure_hang(&enclosure, BAY(1));
    await_true(drive_is(daemon, 1, "trouble", "hung"));
    assert_string_equal(drive_text(daemon, 1, "state"), "failed");
    workload_await_progress(&workload);
    workload_stop(&workload);

    daemon_restart(daemon, SIGTERM);
    rewrite(&workload);
    enclosure_wake(&enclosure, BAY(1));
    await_caught_up(daemon);
    assert_survives(&workload, "0");
}

static void drive_comes_back_under_another_path(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    AUTO_WORKLOAD struct workload workload = start_enclosed(&enclosure, PATIENT);
    enclosure_pull(&enclosure, BAY(1));
    rewrite(&workload);
    assert_true(pool_is(daemon, "tank", "degraded"));

    run_ok(daemon, "mv far/1 found");
    await_caught_up(daemon);
    assert_contains(drive_text(daemon, 1, "path"), "/found");
    daemon_kill(daemon);
    daemon_start(daemon, PATIENT "scan = [];\n");
    assert_survives(&workload, "0");
}

static void drive_that_comes_and_goes_loses_nothing(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon, .volatile_drives = BAY(1) };
    AUTO_WORKLOAD struct workload workload = start_enclosed(&enclosure, PATIENT);
    workload_start(&workload);

    /* It goes again as soon as it is back, whether it has caught up or not. More rounds can leave
     * a late write on every slot for roots, which takes minutes to clear. */
    for (unsigned round = 0; round < (getenv("LUND_TEST_FULL") ? 12 : 3); round++) {
        enclosure_pull(&enclosure, BAY(1));
        await_true(!drive_is(daemon, 1, "state", "online"));
        workload_await_progress(&workload);
        enclosure_plug(&enclosure, BAY(1));
        await_true(drive_is(daemon, 1, "state", "online"));
    }
    workload_stop(&workload);
    await_caught_up(daemon);
    assert_survives(&workload, "0");
}

static void stranger_at_the_path_of_a_drive_that_is_awaited_is_not_written_to(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    AUTO_WORKLOAD struct workload workload = start_enclosed(&enclosure, PATIENT);
    make_drives(daemon, "e", 3, DRIVE_BYTES);
    run_ok(daemon, "lunctl pool create other --level 5 e0 e1 e2 && lunctl pool export other");
    run_ok(daemon, "truncate -s 128M ext4 blank && mkfs.ext4 -q ext4");
    enclosure_pull(&enclosure, BAY(1));
    rewrite(&workload);
    run_ok(daemon, "mv far/1 far/own");

    static const char *const strangers[] = { "ext4", "blank", "e1" };
    for (size_t i = 0; i < ARRAY_COUNT(strangers); i++) {
        const char *before = checksum_files(daemon, strangers[i]);
        run_ok(daemon, "ln -f %s far/1", strangers[i]);
        enclosure_plug(&enclosure, BAY(1));
        run_refused(daemon, "was not found", "lunctl drive online tank 1");
        daemon_restart(daemon, SIGKILL);
        rewrite(&workload);
        assert_true(pool_is(daemon, "tank", "degraded"));
        enclosure_pull(&enclosure, BAY(1));
        assert_string_equal(checksum_files(daemon, strangers[i]), before);
    }

    run_ok(daemon, "mv far/own far/1");
    enclosure_plug(&enclosure, BAY(1));
    await_caught_up(daemon);
    assert_survives(&workload, "0");
}

static void stranger_at_the_path_of_a_spare_is_not_rebuilt_onto(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);
    run_ok(daemon, "truncate -s 128M own global && lunctl spare add --pool tank own && "
                   "lunctl spare add global");
    daemon_stop(daemon);
    run_ok(daemon, "rm d1 own global && truncate -s 128M own global && mkfs.ext4 -q own");
    const char *before = checksum_files(daemon, "own global");

    daemon_start(daemon, EAGER);
    rewrite(&workload);
    run_ok(daemon, "truncate -s 128M real && lunctl spare add real");
    await_caught_up(daemon);
    assert_survives(&workload, "0");
    assert_string_equal(checksum_files(daemon, "own global"), before);
}

static void old_image_in_the_place_of_a_member_catches_up(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "1", 2);
    daemon_stop(daemon);
    run_ok(daemon, "cp d0 away");
    daemon_start(daemon, NULL);
    rewrite(&workload);
    daemon_stop(daemon);

    run_ok(daemon, "mv away/d0 .");
    daemon_start(daemon, NULL);
    await_caught_up(daemon);
    assert_survives(&workload, "1");
}

static void copies_are_not_taken_for_a_member_that_is_away(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);
    daemon_stop(daemon);
    run_ok(daemon, "cp d1 backup");
    const char *before = checksum_files(daemon, "backup");
    daemon_start(daemon, NULL);
    rewrite(&workload);
    daemon_stop(daemon);

    run_ok(daemon, "mv d1 away");
    daemon_start(daemon, NULL);
    daemon_await_log(daemon, "backup is an old copy of drive 1");
    run_ok(daemon, "mkdir both && cp away/d1 both/first && cp away/d1 both/second");
    const char *twins = checksum_files(daemon, "both/first both/second");
    daemon_stop(daemon);
    daemon_start(daemon, NULL);
    write_file("lund.conf", format_text(daemon, PATIENT "scan = [ \"%s/both/*\" ];", daemon->dir));
    kill(daemon->pid, SIGHUP);
    daemon_await_log(daemon, "both claim to be drive 1");
    rewrite(&workload);
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_string_equal(checksum_files(daemon, "both/first both/second"), twins);

    run_ok(daemon, "lunctl drive online tank both/second");
    await_caught_up(daemon);
    assert_survives(&workload, "0");
    assert_string_equal(checksum_files(daemon, "backup"), before);
}

static void import_refuses_to_choose_between_a_member_and_its_copy(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);
    run_ok(daemon, "lunctl pool export tank && cp d1 copy");
    const char *before = checksum_files(daemon, "copy"), *members = fingerprint(daemon, "d0 d1 d2");
    run_refused(daemon, "one is a copy", "lunctl pool import tank");
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), members);

    run_ok(daemon, "lunctl pool import d0 d1 d2");
    rewrite(&workload);
    daemon_restart(daemon, SIGKILL);
    assert_survives(&workload, "0");
    assert_string_equal(checksum_files(daemon, "copy"), before);
}

/* Leaves tank exported, with mark 1 on d0 and mark 2 on d1, which has been opened more often. */
static void write_halves_apart(struct daemon *daemon)
{
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "1", 2);
    run_ok(daemon, "lunctl pool export tank && mv d1 away && lunctl pool import tank");
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl pool export tank && mv d0 away && mv away/d1 .");
    run_ok(daemon, "lunctl pool import tank && lunctl pool export tank && lunctl pool import tank");
    mark_volume(daemon, "tank/db", 2);
    run_ok(daemon, "lunctl pool export tank");
}

static void user_chooses_between_halves_that_went_separate_ways(void **state)
{
    struct daemon *daemon = *state;
    write_halves_apart(daemon);
    run_ok(daemon, "mv away/d0 .");
    const char *both = fingerprint(daemon, "d0 d1"), *other = checksum_files(daemon, "d1");
    run_refused(daemon, "naming only the drives", "lunctl pool import tank");
    run_refused(daemon, "hold different data", "lunctl pool import d0 d1");
    assert_string_equal(fingerprint(daemon, "d0 d1"), both);

    run_ok(daemon, "lunctl pool import d0");
    assert_marked(daemon, "tank/db", 1);
    daemon_restart(daemon, SIGKILL);
    assert_marked(daemon, "tank/db", 1);
    run_refused(daemon, "holds other data", "lunctl drive online tank d1");
    run_ok(daemon, "lunctl pool export tank && lunctl pool import tank");
    assert_marked(daemon, "tank/db", 1);
    assert_string_equal(checksum_files(daemon, "d1"), other);

    run_ok(daemon, "lunctl drive replace tank 1 d1 --force");
    await_caught_up(daemon);
    run_ok(daemon, "lunctl drive fail tank d0");
    assert_marked(daemon, "tank/db", 1);
}

static void other_half_that_turns_up_beside_an_open_pool_is_barred(void **state)
{
    struct daemon *daemon = *state;
    write_halves_apart(daemon);
    const char *other = checksum_files(daemon, "away/d0");
    run_ok(daemon, "lunctl pool import tank && ln away/d0 d0");
    await_true(drive_is(daemon, 0, "trouble", "diverged"));
    await_true(count_events(daemon, "tank", "drive.refused"));

    daemon_restart(daemon, SIGKILL);
    assert_marked(daemon, "tank/db", 2);
    assert_string_equal(checksum_files(daemon, "away/d0"), other);
}

static void overwritten_end_of_a_member_is_restored(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);

    /* Each round destroys the only end that the round before had left. */
    for (unsigned round = 0; round < 3; round++) {
        daemon_stop(daemon);
        run_ok(daemon,
               "for drive in d0 d1 d2; do yes | "
               "dd of=$drive bs=1M seek=%ju count=1 iflag=fullblock conv=notrunc || exit; done",
               (uintmax_t)(round % 2 ? DRIVE_BYTES / MIB - 1 : 0));
        daemon_start(daemon, NULL);
        await_caught_up(daemon);
        assert_int_equal(workload_verify(&workload), 0);
    }
}

static void truncated_member_is_refused_with_the_cause(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);
    /* So that the data is older than anything that the drive could have missed. */
    daemon_restart(daemon, SIGTERM);
    run_ok(daemon, "lunctl volume create tank/newer --size 1M");
    mark_volume(daemon, "tank/newer", 1);
    daemon_stop(daemon);
    run_ok(daemon, "truncate -s 2M d1");
    const char *before = checksum_files(daemon, "d1");

    daemon_start(daemon, NULL);
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_int_equal(workload_verify(&workload), 0);
    run_refused(daemon, "when it joined", "lunctl drive online tank 1");
    assert_string_equal(checksum_files(daemon, "d1"), before);

    run_ok(daemon, "truncate -s 128M d1");
    await_caught_up(daemon);
    assert_survives(&workload, "0");
}

static void member_that_is_truncated_in_use_gives_no_wrong_data(void **state)
{
    struct daemon *daemon = *state;
    AUTO_WORKLOAD struct workload workload = start_on_files(daemon, "5", 3);
    workload_start(&workload);
    run_ok(daemon, "truncate -s 1M d1");
    workload_await_progress(&workload);
    workload_stop(&workload);
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(workload_verify(&workload), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(hung_drive_counts_as_absent_and_catches_up_when_it_answers),
        host_test(drive_that_hangs_too_long_fails_and_holds_up_no_restart),
        host_test(drive_comes_back_under_another_path),
        host_test(drive_that_comes_and_goes_loses_nothing),
        host_test(stranger_at_the_path_of_a_drive_that_is_awaited_is_not_written_to),
        daemon_test(stranger_at_the_path_of_a_spare_is_not_rebuilt_onto),
        daemon_test(old_image_in_the_place_of_a_member_catches_up),
        daemon_test(copies_are_not_taken_for_a_member_that_is_away),
        daemon_test(import_refuses_to_choose_between_a_member_and_its_copy),
        daemon_test(user_chooses_between_halves_that_went_separate_ways),
        daemon_test(other_half_that_turns_up_beside_an_open_pool_is_barred),
        daemon_test(overwritten_end_of_a_member_is_restored),
        daemon_test(truncated_member_is_refused_with_the_cause),
        daemon_test(member_that_is_truncated_in_use_gives_no_wrong_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
