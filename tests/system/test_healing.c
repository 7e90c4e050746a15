/* A real lund loses drives, gets them back or does without them, and its data stays exact. */
#include "tests/support/controllers.h"
#include "tests/system/upkeep.h"

static void failed_drive_stays_out_until_ordered_back_and_catches_up(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    assert_contains(run_ok(daemon, "lunctl drive fail tank d1"), "lunctl drive online tank 1");
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_int_equal(pool_figure(daemon, "survives_drives"), 0);
    assert_string_equal(pool_text(daemon, "tank", "drives.1.trouble"), "ordered");
    run_refused(daemon, "degraded", "lunctl status --check");
    run_refused(daemon, "d0", "lunctl drive fail tank d0");
    await_true(!run(daemon, "flock -n d1 true").status);

    const char *before = fingerprint(daemon, "d1");
    workload_run(&workload, 4 * MIB);
    daemon_restart(daemon, SIGKILL);
    assert_string_equal(pool_text(daemon, "tank", "drives.1.state"), "failed");
    assert_string_equal(fingerprint(daemon, "d1"), before);

    run_ok(daemon, "mkdir away && mv d1 away/moved && lunctl drive online tank away/moved");
    await_healthy(daemon);
    run_ok(daemon, "lunctl status --check");
    assert_survives(&workload, "d0");
}

static void own_spare_takes_over_by_itself(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    run_ok(daemon, "lunctl spare add --pool tank %s", make_drives(daemon, "s", 1, DRIVE_BYTES));
    daemon_restart(daemon, SIGKILL);
    assert_string_equal(json_text_at(drive_at(daemon, "s0"), "role"), "spare");

    workload_start(&workload);
    run_ok(daemon, "lunctl drive fail tank d1");
    await_healthy(daemon);
    workload_stop(&workload);
    assert_string_equal(json_text_at(drive_at(daemon, "s0"), "role"), "data");
    assert_int_equal(json_array_size(lunctl_json(daemon, "spare list")), 0);
    assert_survives(&workload, "d2");
}

static void wait_covers_the_rebuild_onto_a_global_spare(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    run_ok(daemon, "lunctl spare add %s", make_drives(daemon, "s", 1, DRIVE_BYTES));
    run_ok(daemon, "lunctl drive fail tank d1");
    await_healthy(daemon);
    assert_survives(&workload, "d2");
}

static void pool_rebuilds_into_free_space_and_check_still_names_the_drive(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, EAGER);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 5);
    run_ok(daemon, "lunctl drive fail tank 3");
    await_true(task_of(daemon, "rebuild"));
    await_healthy(daemon);
    assert_true(json_is_true(json_at(drive_at(daemon, "d3"), "vacant")));
    run_refused(daemon, "d3 of pool tank is failed", "lunctl status --check");
    assert_contains(run_ok(daemon, "lunctl status"), "lunctl drive remove tank 3");

    run_ok(daemon, "lunctl drive remove tank 3");
    await_healthy(daemon);
    run_ok(daemon, "lunctl status --check");
    assert_survives(&workload, "d0");
}

static void replacement_keeps_full_redundancy_and_frees_the_old_drive(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 3);
    slow_down(daemon, true);
    json_t *pool = lunctl_json(daemon, "drive replace tank 1 " FAR("new"));
    assert_string_equal(json_text_at(pool, "state"), "healthy");
    assert_int_equal(json_number_at(pool, "survives_drives"), 1);
    assert_int_equal(json_number_at(pool, "drives.1.replaced_by"), 3);
    assert_int_equal(json_number_at(pool, "drives.3.replacing"), 1);
    assert_contains(run_ok(daemon, "lunctl status"), "online, replacing 1");
    assert_string_equal(run_ok(daemon, "lunctl dump | lunctl apply -"), "Nothing to change.\n");

    slow_down(daemon, false);
    await_healthy(daemon);
    assert_int_equal(count_drives(daemon), 3);
    run_ok(daemon, "lunctl pool create other --level 0 " FAR("1"));
    assert_survives(&workload, "0");
}

static void cancelled_replacement_keeps_the_old_drive(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 3);
    slow_down(daemon, true);
    run_ok(daemon, "lunctl drive replace tank 1 " FAR("new"));
    assert_contains(run_ok(daemon, "lunctl task cancel tank"), "turned round");
    slow_down(daemon, false);
    await_healthy(daemon);
    assert_int_equal(count_drives(daemon), 3);
    assert_int_equal(pool_figure(daemon, "drives.1.id"), 1);
    assert_survives(&workload, "0");
}

static void new_drive_may_sit_at_the_old_path_or_be_the_old_drive(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    run_ok(daemon, "lunctl drive fail tank d1 && rm d1 && truncate -s 128M d1");
    run_ok(daemon, "lunctl drive replace tank d1 d1");
    await_healthy(daemon);

    run_refused(daemon, "lunctl drive fail tank 2", "lunctl drive replace tank d2 d2 --force");
    assert_survives(&workload, "d2");
    const char *before = fingerprint(daemon, "d2");
    run_refused(daemon, "Add --force", "lunctl drive replace tank d2 d2");
    assert_string_equal(fingerprint(daemon, "d2"), before);
    run_ok(daemon, "lunctl drive replace tank d2 d2 --force");
    await_healthy(daemon);

    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "lunctl status --check");
    assert_int_equal(count_drives(daemon), 3);
    assert_survives(&workload, "d0");
}

static void replacement_takes_a_named_spare_or_finds_one(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 6", 4);
    run_refused(daemon, "lunctl drive replace tank 0 NEW", "lunctl drive replace tank d0");
    run_ok(daemon, "lunctl spare add --pool tank %s", make_drives(daemon, "own", 2, DRIVE_BYTES));
    run_ok(daemon, "lunctl spare add %s", make_drives(daemon, "any", 2, DRIVE_BYTES));

    const char *steps[][2] = {
        { "d0 own1", "own1" }, { "d1 any1", "any1" }, { "d2", "own0" }, { "d3", "any0" }
    };
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        run_ok(daemon, "lunctl drive replace tank %s", steps[i][0]);
        assert_string_equal(json_text_at(drive_at(daemon, steps[i][1]), "role"), "data");
    }
    await_healthy(daemon);
    assert_int_equal(json_array_size(lunctl_json(daemon, "spare list")), 0);
    daemon_stop(daemon);
    run_ok(daemon, "rm d?");
    daemon_start(daemon, NULL);
    assert_survives(&workload, "own0 any1");
}

static void overwrite(struct daemon *daemon, const char *drive, unsigned from_mib, unsigned mib)
{
    run_ok(daemon,
           "tr '\\0' x </dev/zero | dd of=%s bs=1M seek=%u count=%u iflag=fullblock "
           "conv=notrunc,fsync",
           drive, from_mib, mib);
}

static void scrub_repairs_a_corrupted_member(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    daemon_restart(daemon, SIGTERM);
    overwrite(daemon, "d1", 2, 40);

    run_ok(daemon, "lunctl pool scrub tank");
    await_healthy(daemon);
    /* After a few whole columns the drive counts as behind, and the rest is a rebuild. */
    assert_true(json_number_at(task_of(daemon, "scrub"), "repaired_blocks") > 100);
    assert_true(task_is(daemon, "rebuild", "done"));
    run_ok(daemon, "lunctl pool export tank && lunctl pool check d? && lunctl pool import d?");
    assert_survives(&workload, "d0");
}

static void scrub_repairs_a_member_that_lost_its_head(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    daemon_stop(daemon);
    overwrite(daemon, "d1", 0, 40);
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool scrub tank");
    await_healthy(daemon);
    run_ok(daemon, "lunctl pool export tank && lunctl pool check d? && lunctl pool import d?");
    assert_survives(&workload, "d0");
}

static void scrub_lists_what_is_beyond_repair(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    run_ok(daemon, "lunctl volume create tank/db --size 16M");
    mark_volume(daemon, "tank/db", 1);
    char block[BLOCK_BYTES] = "the doomed block";
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_nbd_ok(nbd_pwrite(nbd, block, sizeof block, 8 * MIB, LIBNBD_CMD_FLAG_FUA));
    daemon_disconnect(daemon, nbd);
    daemon_restart(daemon, SIGTERM);
    run_ok(daemon,
           "for d in d0 d1; do at=$(grep -abom1 '%s' $d | head -1 | cut -d: -f1) && "
           "printf x | dd of=$d bs=1 seek=$at conv=notrunc,fsync || exit; done",
           block);

    run_ok(daemon, "lunctl pool scrub tank");
    struct outcome outcome = run(daemon, "lunctl task wait");
    assert_int_equal(outcome.status, 1);
    assert_contains(outcome.err, "beyond repair: 1");
    assert_contains(outcome.out, "tank/db  8388608   4096");

    /* Also for one who comes too late to see it run. */
    outcome = run(daemon, "lunctl --json task wait tank");
    assert_int_equal(outcome.status, 1);
    assert_int_equal(
        json_number_at(parse_json(daemon, outcome.out), "lost.0.ranges.0.offset_bytes"), 8 * MIB);
    assert_contains(run_ok(daemon, "lunctl status"), "lunctl pool lost tank");
    assert_marked(daemon, "tank/db", 1);
}

static void pause_outlasts_a_restart_and_wait_says_so(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 3);
    slow_down(daemon, true);
    run_ok(daemon, "lunctl pool scrub tank && lunctl pool scrub tank --pause");
    slow_down(daemon, false);
    daemon_restart(daemon, SIGTERM);
    assert_true(task_is(daemon, "scrub", "paused"));
    run_refused(daemon, "lunctl task resume tank scrub", "lunctl task wait");
    assert_contains(run_ok(daemon, "lunctl status"), "lunctl task resume tank scrub");

    run_ok(daemon, "lunctl task resume tank");
    await_healthy(daemon);
    assert_true(task_is(daemon, "scrub", "done"));

    slow_down(daemon, true);
    run_ok(daemon, "lunctl pool scrub tank && lunctl pool scrub tank --cancel && lunctl task wait");
    assert_true(task_is(daemon, "scrub", "cancelled"));
}

static void wait_draws_a_bar_and_outlasts_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 3);
    pid_t owner = controllers_owner(daemon, "tank");
    slow_down(daemon, true);
    run_ok(daemon, "lunctl drive fail tank 1 && lunctl drive replace tank 1 " FAR("new"));
    write_file("screen", "");
    pid_t waiter = spawn(daemon, "script -qefc 'lunctl task wait' screen >/dev/null </dev/null");
    await_true(strstr(read_file(daemon, "screen"), "\rtank rebuild ["));

    controllers_end(daemon, owner, SIGKILL);
    slow_down(daemon, false);
    assert_int_equal(reap(daemon, waiter, 0), 0);
    assert_contains(read_file(daemon, "screen"), "The rebuild of pool tank is done.");
    assert_true(pool_is(daemon, "tank", "healthy"));
    assert_survives(&workload, "0");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(failed_drive_stays_out_until_ordered_back_and_catches_up),
        daemon_test(own_spare_takes_over_by_itself),
        daemon_test(wait_covers_the_rebuild_onto_a_global_spare),
        daemon_test(pool_rebuilds_into_free_space_and_check_still_names_the_drive),
        daemon_test(replacement_keeps_full_redundancy_and_frees_the_old_drive),
        daemon_test(cancelled_replacement_keeps_the_old_drive),
        daemon_test(new_drive_may_sit_at_the_old_path_or_be_the_old_drive),
        daemon_test(replacement_takes_a_named_spare_or_finds_one),
        daemon_test(scrub_repairs_a_corrupted_member),
        daemon_test(scrub_repairs_a_member_that_lost_its_head),
        daemon_test(scrub_lists_what_is_beyond_repair),
        daemon_test(pause_outlasts_a_restart_and_wait_says_so),
        daemon_test(wait_draws_a_bar_and_outlasts_a_takeover),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
