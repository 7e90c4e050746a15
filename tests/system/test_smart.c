/* What lund makes of SMART, with mock-smartctl answering for loop devices. */
#include "tests/support/controllers.h"
#include "tests/system/events.h"
#include "tests/system/upkeep.h"

#define WELL "ata true 30 1"
#define FAILING "ata false 30 1"

static const char *settings(struct daemon *daemon)
{
    return format_text(daemon,
                       "smartctl = \"%s/tests/system/mock-smartctl\"; smart_interval_seconds = 1;\n"
                       "rebuild_delay_seconds = \"1h\";\n",
                       getenv("LUND_SOURCE"));
}

static void answer(struct daemon *daemon, const char *disk, const char *line)
{
    run_ok(daemon, "echo %s >answer && mv answer smart.%s", line, basename(disk));
}

static const char *make_disk(struct daemon *daemon, const char *file, const char *line)
{
    run_ok(daemon, "truncate -s 128M %s.image", file);
    const char *disk =
        host_loop(daemon, format_text(daemon, "%s.image", file), (struct loop_options){});
    answer(daemon, disk, line);
    return disk;
}

static unsigned count_questions(struct daemon *daemon, const char *disk)
{
    return strtoul(run(daemon, "wc -l <asked.%s", basename(disk)).out, NULL, 10);
}

/* A drive is asked again only when lund has dealt with its last answer. */
static void await_fresh_answer(struct daemon *daemon, const char *disk)
{
    unsigned before = count_questions(daemon, disk);
    await_true(count_questions(daemon, disk) >= before + 2);
}

static json_t *await_smart(struct daemon *daemon, const char *disk)
{
    await_true(json_is_object(json_at(drive_at(daemon, disk), "smart")));
    return json_at(drive_at(daemon, disk), "smart");
}

static void assert_facts(json_t *smart, const char *model, unsigned celsius, unsigned wear)
{
    assert_string_equal(json_text_at(smart, "model"), model);
    assert_string_equal(json_text_at(smart, "health"), "ok");
    assert_int_equal(json_number_at(smart, "temperature_celsius"), celsius);
    assert_int_equal(json_number_at(smart, "wear_percent"), wear);
    assert_int_equal(json_number_at(smart, "power_on_hours"), 1234);
}

static void drive_list_shows_what_ata_and_nvme_drives_say(void **state)
{
    struct daemon *daemon = *state;
    const char *ata = make_disk(daemon, "a", "ata true 31 7");
    const char *old = make_disk(daemon, "b", "old-ata true 32 12");
    const char *hot = make_disk(daemon, "c", "nvme false 88 103 2");
    daemon_start(daemon, settings(daemon));
    run_ok(daemon, "lunctl pool create tank --level 5 %s %s %s %s", ata, old, hot,
           make_drives(daemon, "d", 1, DRIVE_BYTES));

    assert_facts(await_smart(daemon, ata), "Mock ATA", 31, 7);
    assert_facts(await_smart(daemon, old), "Mock ATA", 32, 12);
    assert_facts(await_smart(daemon, hot), "Mock NVMe", 88, 103);
    assert_true(json_is_null(json_at(drive_at(daemon, "d0"), "smart")));
    assert_int_equal(count_questions(daemon, "d0"), 0);
    run_ok(daemon, "lunctl drive list | grep -E 'ok +7 +31 +1234 +SN-%s +Mock ATA'", basename(ata));
    run_ok(daemon, "lunctl status --check && grep -e '--json --nocheck=standby' asked.%s",
           basename(ata));

    answer(daemon, ata, "asleep");
    answer(daemon, hot, "nvme false 40 103 4");
    await_event(daemon, "drive.predicts_failure", hot);
    assert_string_equal(json_text_at(await_smart(daemon, hot), "health"), "failing");
    run_refused(daemon, hot, "lunctl status --check");
    await_fresh_answer(daemon, ata);
    assert_facts(await_smart(daemon, ata), "Mock ATA", 31, 7);
    assert_int_equal(count_events_like(daemon, "drive.predicts_failure", ""), 1);
}

/* The drive never counts as failed, so redundancy is whole throughout. */
static void assert_is_replaced(struct workload *workload, const char *disk, const char *spare)
{
    struct daemon *daemon = workload->daemon;
    await_true(!drive_at(daemon, disk));
    await_healthy(daemon);
    assert_string_equal(json_text_at(drive_at(daemon, spare), "role"), "data");
    assert_true(task_is(daemon, "replace", "done"));
    assert_null(task_of(daemon, "rebuild"));
    assert_survives(workload, "d0");
}

static void drive_that_predicts_its_failure_is_copied_to_the_pools_spare(void **state)
{
    struct daemon *daemon = *state;
    const char *disk = make_disk(daemon, "a", WELL);
    controllers_start(daemon, settings(daemon));
    run_ok(daemon, "lunctl pool create tank --level 5 %s %s", disk,
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);
    run_ok(daemon, "lunctl spare add --pool tank %s", make_drives(daemon, "s", 1, DRIVE_BYTES));
    controllers_fail_over(daemon, "tank", SIGKILL);
    answer(daemon, disk, FAILING);
    assert_is_replaced(&workload, disk, "s0");
    assert_int_equal(count_events_like(daemon, "drive.predicts_failure", disk), 1);
}

static void failing_drive_waits_for_a_spare_that_is_not_failing_too(void **state)
{
    struct daemon *daemon = *state;
    const char *disk = make_disk(daemon, "a", FAILING);
    const char *global = make_disk(daemon, "b", FAILING), *own = make_disk(daemon, "c", FAILING);
    daemon_start(daemon, settings(daemon));
    run_ok(daemon, "lunctl pool create tank --level 5 %s %s", disk,
           make_drives(daemon, "d", 2, DRIVE_BYTES));
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);
    run_ok(daemon, "lunctl spare add %s && lunctl spare add --pool tank %s", global, own);
    await_event(daemon, "drive.predicts_failure", global);
    await_event(daemon, "drive.failed", own);
    assert_null(task_of(daemon, "replace"));

    run_ok(daemon, "lunctl spare add %s", make_drives(daemon, "s", 1, 2 * DRIVE_BYTES));
    assert_is_replaced(&workload, disk, "s0");
    assert_string_equal(json_text_at(lunctl_json(daemon, "spare list"), "0.state"), "failing");
}

static void garbage_and_hangs_do_no_harm(void **state)
{
    struct daemon *daemon = *state;
    const char *odd = make_disk(daemon, "a", "nonsense"), *cut = make_disk(daemon, "b", "cut");
    const char *flood = make_disk(daemon, "c", "flood"), *hung = make_disk(daemon, "e", "hang");
    daemon_start(daemon, settings(daemon));
    run_ok(daemon, "lunctl pool create tank --level 5 %s %s %s %s && lunctl spare add %s", odd, cut,
           flood, hung, make_drives(daemon, "s", 1, DRIVE_BYTES));
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);
    daemon_await_log(daemon, "it did not print JSON");
    daemon_await_log(daemon, "it prints too much");
    daemon_await_log(daemon, "it did not answer in time");

    assert_true(json_equal(await_smart(daemon, odd),
                           parse_json(daemon, "{\"model\": \"[2JOdd\", \"serial\": null, "
                                              "\"health\": null, \"wear_percent\": null, "
                                              "\"temperature_celsius\": null, "
                                              "\"power_on_hours\": null}")));
    assert_true(json_is_null(json_at(drive_at(daemon, cut), "smart")));
    run_ok(daemon, "lunctl status --check");
    assert_null(task_of(daemon, "replace"));
    assert_int_equal(workload_verify(&workload), 0);

    answer(daemon, cut, WELL);
    assert_facts(await_smart(daemon, cut), "Mock ATA", 30, 1);
    daemon_stop(daemon);
    await_true(
        run(daemon, "for pid in $(cat hung); do cat /proc/$pid/cmdline; done | grep -a sleep")
            .status);
}

static void missing_smartctl_is_mentioned_once(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, format_text(daemon, "smartctl = \"%s/none\";", daemon->dir));
    run_ok(daemon, "lunctl pool create tank --level 1 %s %s", make_disk(daemon, "a", WELL),
           make_disk(daemon, "b", WELL));
    daemon_await_log(daemon, "Install smartmontools");
    run_ok(daemon, "lunctl status --check");
    daemon_stop(daemon);
    assert_null(strstr(strstr(daemon_log(daemon), "Install smartmontools") + 1, "Install smart"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        host_test(drive_list_shows_what_ata_and_nvme_drives_say),
        host_test(drive_that_predicts_its_failure_is_copied_to_the_pools_spare),
        host_test(failing_drive_waits_for_a_spare_that_is_not_failing_too),
        host_test(garbage_and_hangs_do_no_harm),
        host_test(missing_smartctl_is_mentioned_once),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
