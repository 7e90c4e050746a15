/* A real lund changes a pool's shape while it serves, and its data stays exact. */
#include "tests/support/caches.h"
#include "tests/system/upkeep.h"

static void assert_dump_applies(struct daemon *daemon)
{
    assert_string_equal(run_ok(daemon, "lunctl dump | lunctl apply -"), "Nothing to change.\n");
}

/* Writes a new volume that takes all the room but a MiB, and removes it again. */
static void assert_can_be_filled(struct daemon *daemon)
{
    uint64_t free_bytes = pool_figure(daemon, "usable_bytes") - pool_figure(daemon, "used_bytes");
    uint64_t bytes = round_down(free_bytes, MIB) - MIB;
    run_ok(daemon, "lunctl volume create tank/rest --size %ju --when-full error", (uintmax_t)bytes);
    AUTO_WORKLOAD struct workload rest = workload_create(daemon, "tank/rest", bytes);
    workload_fill(&rest);
    assert_int_equal(workload_verify(&rest), 0);
    run_ok(daemon, "lunctl volume destroy tank/rest --yes");
}

/* As much as a new pool on such drives would have, or nearly. */
static void assert_has_capacity_of(struct daemon *daemon, unsigned count, uint64_t drive_bytes)
{
    json_t *plan = lunctl_json(daemon, "pool create new --dry-run --level %s %s",
                               pool_text(daemon, "tank", "level"),
                               make_drives(daemon, "model", count, drive_bytes));
    assert_true(pool_figure(daemon, "usable_bytes") >=
                json_number_at(plan, "usable_bytes") / 100 * 97);
}

static void capacity_arrives_after_growing_by_one_and_by_many(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 5 %s",
           make_drives(daemon, "d", 3, DRIVE_BYTES));
    AUTO_WORKLOAD struct workload workload =
        fill_new_volume(daemon, round_down(pool_figure(daemon, "usable_bytes") / 10 * 9, MIB));
    make_drives(daemon, "e", 3, DRIVE_BYTES);

    assert_contains(run_ok(daemon, "lunctl pool grow tank e0"), "RAID 5, 3+1");
    await_healthy(daemon);
    assert_has_capacity_of(daemon, 4, DRIVE_BYTES);
    assert_can_be_filled(daemon);

    run_ok(daemon, "lunctl pool grow tank e1 e2");
    await_healthy(daemon);
    assert_has_capacity_of(daemon, 6, DRIVE_BYTES);
    assert_can_be_filled(daemon);
    assert_dump_applies(daemon);
    daemon_restart(daemon, SIGKILL);
    assert_survives(&workload, "d0");
}

static void capacity_arrives_after_growing_a_small_pool(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    run_ok(daemon, "lunctl pool grow tank %s", make_drives(daemon, "e", 1, DRIVE_BYTES));
    await_healthy(daemon);
    assert_has_capacity_of(daemon, 4, DRIVE_BYTES);
    assert_can_be_filled(daemon);
    assert_survives(&workload, "d0");
}

static void larger_replacements_give_their_space(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 1", 2);
    make_drives(daemon, "e", 2, 192 * MIB);
    run_ok(daemon, "lunctl drive replace tank d0 e0 && lunctl task wait");
    run_ok(daemon, "lunctl drive replace tank d1 e1");
    await_healthy(daemon);
    assert_has_capacity_of(daemon, 2, 192 * MIB);
    assert_can_be_filled(daemon);
    assert_dump_applies(daemon);
    assert_survives(&workload, "e0");
}

static void drives_that_have_grown_give_their_space(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 1", 2);
    assert_contains(run(daemon, "lunctl pool grow tank 2>&1").out, "no ");
    run_ok(daemon, "truncate -s 160M d? && lunctl pool grow tank");
    assert_has_capacity_of(daemon, 2, 160 * MIB);
    run_ok(daemon, "truncate -s 192M d? && ln -s d1 link && lunctl pool grow tank d0 link");
    await_healthy(daemon);
    assert_int_equal(count_drives(daemon), 2);

    daemon_restart(daemon, SIGKILL);
    assert_has_capacity_of(daemon, 2, 192 * MIB);
    assert_can_be_filled(daemon);
    assert_survives(&workload, "d0");
}

static void removed_drives_are_emptied_and_free_to_use(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 6", 6);
    workload_start(&workload);
    run_ok(daemon, "lunctl drive remove tank d1 4");
    await_healthy(daemon);
    workload_stop(&workload);
    assert_int_equal(count_drives(daemon), 4);
    assert_dump_applies(daemon);
    run_ok(daemon, "lunctl pool create other --level 1 d1 d4");
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "lunctl status --check");
    assert_survives(&workload, "d0 d5");
}

static void migrate(struct daemon *daemon, const char *layout)
{
    json_t *plan = lunctl_json(daemon, "pool migrate tank --dry-run %s", layout);
    run_ok(daemon, "lunctl pool migrate tank %s", layout);
    await_healthy(daemon);
    json_t *pool = lunctl_json(daemon, "pool show tank");
    const char *fields[] = { "level",       "width",        "spans",
                             "strip_bytes", "usable_bytes", "survives_drives" };
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
        if (!json_equal(json_at(plan, fields[i]), json_at(pool, fields[i])))
            fail_msg("After %s, %s is not as planned.", layout, fields[i]);
    assert_dump_applies(daemon);
}

static void pool_migrates_between_levels_widths_and_strips_under_load(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 0", 6);
    run_ok(daemon, "lunctl pool set tank --rebuild-share 100");
    workload_start(&workload);
    const char *layouts[] = { "--level raid10", "--level 50 --strip 16K", "--level 5 --width 3",
                              "--level 6 --width 5 --strip 256k" };
    for (size_t i = 0; i < ARRAY_COUNT(layouts); i++)
        migrate(daemon, layouts[i]);
    workload_stop(&workload);
    assert_int_equal(pool_figure(daemon, "data_columns"), 3);
    assert_int_equal(pool_figure(daemon, "strip_bytes"), 256 * KIB);
    assert_survives(&workload, "d2 d3");
}

static void pool_migrates_between_any_two_levels(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 0", 8);
    const char *levels[] = { "0", "1", "5", "6", "7", "00", "10", "50", "60" };
    for (size_t from = 0; from < ARRAY_COUNT(levels); from++) {
        for (size_t to = from + 1; to < ARRAY_COUNT(levels); to++) {
            migrate(daemon, format_text(daemon, "--level %s", levels[to]));
            migrate(daemon, format_text(daemon, "--level %s", levels[from]));
            assert_int_equal(workload_verify(&workload), 0);
        }
    }
}

static void status_gives_the_old_protection_until_a_migration_ends(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 4);
    slow_down(daemon, true);
    run_ok(daemon, "lunctl pool migrate tank --level 6 && lunctl task pause tank reshape");
    slow_down(daemon, false);
    assert_string_equal(pool_text(daemon, "tank", "level"), "6");
    assert_int_equal(pool_figure(daemon, "survives_drives"), 1);
    assert_contains(run_ok(daemon, "lunctl status"), "loss of 1 more drive; level 6 survives 2");
    assert_dump_applies(daemon);

    run_ok(daemon, "lunctl task cancel tank reshape");
    await_healthy(daemon);
    assert_string_equal(pool_text(daemon, "tank", "level"), "5");
    assert_survives(&workload, "0");
}

static void what_does_not_fit_is_refused_with_the_numbers(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 5 %s",
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    run_ok(daemon, "lunctl volume create tank/db --size 300M --thick");
    assert_contains(run_ok(daemon, "lunctl status"), "% full. Free some space");
    const char *before = run_ok(daemon, "lunctl dump");
    const char *cases[][2] = {
        { "pool migrate tank --level 6", "300 MiB" },
        { "pool migrate tank --level 1 --dry-run", "300 MiB" },
        { "pool migrate tank --width 3", "300 MiB" },
        { "drive remove tank d3", "300 MiB" },
        { "drive remove tank d2 d3", "at least 3" },
        { "pool migrate tank --level 7", "at least 5" },
        { "pool migrate tank --width 9", "from 3 to 4" },
        { "pool migrate tank --strip 3K", "power of two" },
        { "pool migrate tank --spans 2", "no spans" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], "lunctl %s", cases[i][0]);
    assert_string_equal(run_ok(daemon, "lunctl dump"), before);
    assert_null(task_of(daemon, "reshape"));
}

static void write_back_stays_on(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    add_write_back(daemon, 2, 64 * MIB);
    workload_start(&workload);
    run_ok(daemon, "lunctl pool grow tank %s", make_drives(daemon, "e", 2, DRIVE_BYTES));
    run_ok(daemon, "lunctl pool migrate tank --level 6 && lunctl drive remove tank d0");
    await_healthy(daemon);
    assert_true(cache_is(daemon, "active"));
    workload_stop(&workload);
    daemon_restart(daemon, SIGKILL);
    assert_survives(&workload, "d1 e0");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(capacity_arrives_after_growing_a_small_pool),
        daemon_test(larger_replacements_give_their_space),
        daemon_test(drives_that_have_grown_give_their_space),
        daemon_test(removed_drives_are_emptied_and_free_to_use),
        daemon_test(pool_migrates_between_levels_widths_and_strips_under_load),
        daemon_test(status_gives_the_old_protection_until_a_migration_ends),
        daemon_test(what_does_not_fit_is_refused_with_the_numbers),
        daemon_test(write_back_stays_on),
    };
    const struct CMUnitTest long_tests[] = {
        daemon_test(capacity_arrives_after_growing_by_one_and_by_many),
        daemon_test(pool_migrates_between_any_two_levels),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
