/* Global spares go to the pool that needs one, and lund writes to no drive that is not one. */
#include "tests/support/controllers.h"
#include "tests/system/events.h"
#include "tests/system/upkeep.h"

static struct workload create_mirror(struct daemon *daemon)
{
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    return fill_new_volume(daemon, 2 * MIB);
}

static void add_spare(struct daemon *daemon, const char *options, const char *name, uint64_t bytes)
{
    run_ok(daemon, "truncate -s %ju %s && lunctl spare add %s %s", bytes, name, options, name);
}

static json_t *list_spares(struct daemon *daemon)
{
    return lunctl_json(daemon, "spare list");
}

static void await_takeover_by(struct daemon *daemon, const char *spare)
{
    await_true(drive_at(daemon, spare) &&
               !strcmp(json_text_at(drive_at(daemon, spare), "role"), "data"));
    await_healthy(daemon);
}

static void spare_outlasts_restarts_and_takes_over_by_itself(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    add_spare(daemon, "", "s0", DRIVE_BYTES);
    daemon_restart(daemon, SIGKILL);
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    daemon_restart(daemon, SIGTERM);
    controllers_start(daemon, NULL);
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_string_equal(json_text_at(list_spares(daemon), "0.state"), "online");

    workload_start(&workload);
    run_ok(daemon, "lunctl drive fail tank d1");
    await_takeover_by(daemon, "s0");
    workload_stop(&workload);
    assert_int_equal(json_array_size(list_spares(daemon)), 0);
    assert_int_equal(count_events_like(daemon, "spare.given", "/s0"), 1);
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_survives(&workload, "d0");
}

static void wait_covers_the_time_that_a_missing_drive_gets_to_return(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NO_SMART "rebuild_delay_seconds = 1;\n");
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    const char *const options[] = { "--pool tank", "" };
    for (unsigned i = 0; i < ARRAY_COUNT(options); i++) {
        add_spare(daemon, options[i], format_text(daemon, "s%u", i), DRIVE_BYTES);
        daemon_stop(daemon);
        run_ok(daemon, "rm d%u", i);
        daemon_start(daemon, NULL);
        await_healthy(daemon);
    }
}

static void smallest_spare_that_will_do_is_taken(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 1 %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES + MIB));
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 2 * MIB);
    add_spare(daemon, "", "small", DRIVE_BYTES);
    add_spare(daemon, "", "huge", 4 * DRIVE_BYTES);
    add_spare(daemon, "", "large", 2 * DRIVE_BYTES);
    const char *before = fingerprint(daemon, "small huge");
    run_ok(daemon, "lunctl drive fail tank d1");
    await_takeover_by(daemon, "large");
    assert_string_equal(fingerprint(daemon, "small huge"), before);

    run_ok(daemon, "lunctl spare remove huge && lunctl drive fail tank d0");
    run_refused(daemon, "too small", "lunctl drive replace tank d0 small");
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_int_equal(json_array_size(list_spares(daemon)), 1);
    run_ok(daemon, "lunctl spare add huge");
    await_takeover_by(daemon, "huge");
    assert_survives(&workload, "large");
}

static void one_spare_goes_to_one_of_two_pools(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    run_ok(daemon, "lunctl pool create other --level 1 %s",
           make_drives(daemon, "o", 2, DRIVE_BYTES));
    run_ok(daemon, "lunctl drive fail tank d1 && lunctl drive fail other o1");
    add_spare(daemon, "", "s0", DRIVE_BYTES);
    await_true(pool_is(daemon, "tank", "healthy") || pool_is(daemon, "other", "healthy"));
    assert_string_equal(run_ok(daemon, "lunctl drive list | grep -c /s0"), "1\n");

    add_spare(daemon, "", "s1", DRIVE_BYTES);
    await_true(pool_is(daemon, "tank", "healthy") && pool_is(daemon, "other", "healthy"));
    assert_int_equal(count_events_like(daemon, "spare.given", ""), 2);
    assert_survives(&workload, "d0");
}

static void spare_is_found_under_another_path(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    add_spare(daemon, "", "s0", DRIVE_BYTES);
    run_ok(daemon, "mv s0 moved && truncate -s 128M s0 && lunctl drive fail tank d1");
    await_takeover_by(daemon, "moved");
    run_ok(daemon, "cmp -n 128M s0 /dev/zero");
    assert_survives(&workload, "d0");
}

/* Each is a line for sh that puts something of another owner's at the path $s. */
static const char *const strangers[] = {
    "rm $s && truncate -s 128M $s",      "rm $s && truncate -s 128M $s && mkfs.ext4 -q $s",
    "mkfs.ext4 -qF -E nodiscard $s", /* This leaves the label at the far end. */
    "seq 10000 | dd of=$s conv=notrunc", "cp --sparse=always away/o0 $s",
};

static void check_strangers(struct daemon *daemon, const char *options)
{
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "mkdir away && truncate -s 128M away/o0 away/o1 && "
                   "lunctl pool create other --level 1 away/o? && lunctl pool export other");
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    for (unsigned i = 0; i < ARRAY_COUNT(strangers); i++)
        add_spare(daemon, options, format_text(daemon, "s%u", i), DRIVE_BYTES);
    daemon_stop(daemon);
    for (unsigned i = 0; i < ARRAY_COUNT(strangers); i++)
        run_ok(daemon, "s=s%u && %s && cp --sparse=always $s away/$s", i, strangers[i]);

    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl drive fail tank d1");
    assert_int_equal(run(daemon, "lunctl drive replace tank d1").status, 1);
    add_spare(daemon, "", "real", 2 * DRIVE_BYTES);
    await_takeover_by(daemon, "real");
    assert_string_equal(run_ok(daemon, "lunctl spare list | grep -c missing"),
                        format_text(daemon, "%zu\n", ARRAY_COUNT(strangers)));
    run_ok(daemon, "for s in s?; do lunctl spare remove $s && cmp $s away/$s || exit; done");
    assert_int_equal(json_array_size(list_spares(daemon)), 0);
}

static void anothers_disk_at_a_global_spares_path_is_untouched(void **state)
{
    check_strangers(*state, "");
}

static void anothers_disk_at_a_pools_spares_path_is_untouched(void **state)
{
    check_strangers(*state, "--pool tank");
}

static void spare_is_not_taken_for_anything_else_until_it_is_removed(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "truncate -s 128M s0 && mkfs.ext4 -q s0");
    const char *before = fingerprint(daemon, "s0");
    run_refused(daemon, "ext4", "lunctl spare add s0");
    run_ok(daemon, "lunctl spare add --force --dry-run s0");
    assert_string_equal(fingerprint(daemon, "s0"), before);
    assert_int_equal(json_array_size(list_spares(daemon)), 0);

    run_ok(daemon, "lunctl spare add --force s0");
    before = fingerprint(daemon, "s0");
    run_refused(daemon, "lunctl spare remove", "lunctl spare add --force s0");
    run_refused(daemon, "lunctl spare remove", "lunctl pool create tank --level 0 --force s0");
    assert_string_equal(fingerprint(daemon, "s0"), before);
    run_ok(daemon, "lunctl spare remove s0 && lunctl pool create tank --level 0 s0");
    run_refused(daemon, "no spare", "lunctl spare remove s0");
}

static void damaged_list_of_spares_is_reported_and_left_alone(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    add_spare(daemon, "", "s0", DRIVE_BYTES);
    AUTO_WORKLOAD struct workload workload = create_mirror(daemon);
    daemon_stop(daemon);
    run_ok(daemon, "cp spares.json whole && truncate -s 60 spares.json");
    const char *before = fingerprint(daemon, "s0 spares.json");

    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl drive fail tank d1 && truncate -s 128M s1");
    run_refused(daemon, "Move the file away", "lunctl spare list");
    run_refused(daemon, "Nothing was written", "lunctl spare add s1");
    assert_int_equal(count_events_like(daemon, "spare.missing", "spares.json"), 1);
    assert_string_equal(fingerprint(daemon, "s0 spares.json"), before);

    run_ok(daemon, "mv whole spares.json && lunctl spare list");
    await_takeover_by(daemon, "s0");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(spare_outlasts_restarts_and_takes_over_by_itself),
        daemon_test(wait_covers_the_time_that_a_missing_drive_gets_to_return),
        daemon_test(smallest_spare_that_will_do_is_taken),
        daemon_test(one_spare_goes_to_one_of_two_pools),
        daemon_test(spare_is_found_under_another_path),
        daemon_test(anothers_disk_at_a_global_spares_path_is_untouched),
        daemon_test(anothers_disk_at_a_pools_spares_path_is_untouched),
        daemon_test(spare_is_not_taken_for_anything_else_until_it_is_removed),
        daemon_test(damaged_list_of_spares_is_reported_and_left_alone),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
