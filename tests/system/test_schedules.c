/* Scheduled snapshots, in a lund whose calendar the test sets. */
#include <time.h>

#include "tests/support/controllers.h"
#include "tests/system/snapshots.h"

static void set_clock(struct daemon *daemon, const char *moment)
{
    struct tm parts = {};
    assert_non_null(strptime(moment, "%F %T", &parts));
    write_file("clock.new", format_text(daemon, "%jd", (intmax_t)(timegm(&parts) - time(NULL))));
    assert_int_equal(rename("clock.new", "clock"), 0);
}

/* Any command makes lund look at the clock, as it otherwise does within ten minutes. */
static void jump_to(struct daemon *daemon, const char *moment)
{
    set_clock(daemon, moment);
    run_ok(daemon, "lunctl volume set tank/logs");
}

/* Each name is cut after its hour, since the minute depends on how busy the machine is. */
static void await_snapshots(struct daemon *daemon, const char *expected)
{
    await_true(
        !strcmp(run_ok(daemon, "echo '%s' | sed -E 's/auto-([0-9]+-..)[^ ]*/\\1/g' | tr -d '\\n'",
                       snapshot_names(daemon, "tank/db")),
                expected));
}

static void schedules_take_and_retire_snapshots_under_any_owner(void **state)
{
    struct daemon *daemon = *state;
    daemon->program = "\"$LUND_SHIFTED\"";
    set_clock(daemon, "2031-03-04 09:10:00");
    controllers_start(daemon, PATIENT);
    create_tank(daemon);
    set_counter(daemon, "tank/db", 9);
    run_ok(daemon, "lunctl snapshot create tank/db@mine && "
                   "lunctl volume set tank/db --keep-hourly 1 --keep-daily 2");
    await_snapshots(daemon, "mine 20310304-09 ");
    json_t *first = json_at(lunctl_json(daemon, "snapshot list tank/db"), "1");
    assert_true(
        json_equal(json_at(first, "schedules"), parse_json(daemon, "[\"hourly\", \"daily\"]")));
    set_counter(daemon, "tank/db", 10);
    assert_int_equal(read_counter(daemon, json_text_at(first, "name")), 9);

    /* The hour turns with no command to help. */
    jump_to(daemon, "2031-03-04 09:59:59");
    await_snapshots(daemon, "mine 20310304-09 20310304-10 ");
    struct nbd_handle *reader = daemon_connect(
        daemon, json_text_at(lunctl_json(daemon, "snapshot list tank/db"), "2.name"));
    set_clock(daemon, "2031-03-04 11:10:00");
    controllers_fail_over(daemon, "tank", SIGKILL);
    await_snapshots(daemon, "mine 20310304-09 20310304-10 20310304-11 ");
    jump_to(daemon, "2031-03-04 12:10:00");
    await_snapshots(daemon, "mine 20310304-09 20310304-10 20310304-12 ");
    daemon_disconnect(daemon, reader);

    controllers_end(daemon, controllers_standby(daemon, "tank"), SIGKILL);
    set_clock(daemon, "2099-01-01 00:10:00");
    daemon_restart(daemon, SIGKILL);
    await_snapshots(daemon, "mine 20310304-09 20990101-00 ");
    jump_to(daemon, "2031-03-04 13:10:00");
    await_snapshots(daemon, "mine 20310304-09 20990101-00 20310304-13 ");
    assert_string_equal(snapshot_names(daemon, "tank/logs"), "");
}

static void refused_snapshot_is_one_event_and_is_taken_once_there_is_room(void **state)
{
    struct daemon *daemon = *state;
    daemon->program = "\"$LUND_SHIFTED\"";
    set_clock(daemon, "2031-03-04 09:10:00");
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    run_ok(daemon, "lunctl volume set tank/db --thick");
    AUTO_WORKLOAD struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    workload_fill(&workload);
    run_ok(daemon,
           "lunctl volume create tank/hog --thick --size %juM && "
           "lunctl volume set tank/db --keep-hourly 5",
           (uintmax_t)(pool_figure(daemon, "usable_bytes") / MIB - 16 - 4));
    await_true(count_events(daemon, "tank", "schedule.failed"));

    /* This one comes later in the same pass as another try. */
    run_ok(daemon, "lunctl volume set tank/logs --keep-weekly 1");
    await_true(*snapshot_names(daemon, "tank/logs"));
    assert_int_equal(count_events(daemon, "tank", "schedule.failed"), 1);
    assert_string_equal(snapshot_names(daemon, "tank/db"), "");
    run_ok(daemon, "lunctl volume destroy tank/hog --yes");
    await_snapshots(daemon, "20310304-09 ");
    await_true(count_events(daemon, "tank", "schedule.resumed"));
}

static void locked_pool_keeps_its_history_as_it_is(void **state)
{
    struct daemon *daemon = *state;
    daemon->program = "\"$LUND_SHIFTED\"";
    set_clock(daemon, "2031-03-04 09:10:00");
    daemon_start(daemon, PATIENT);
    run_ok(daemon,
           "echo sesame >key && lunctl pool create tank --level 0 --key-file key %s && "
           "lunctl volume create tank/db --size 1M --keep-hourly 1",
           make_drives(daemon, "d", 1, DRIVE_BYTES));
    await_snapshots(daemon, "20310304-09 ");
    daemon_stop(daemon);
    set_clock(daemon, "2031-03-04 10:10:00");
    daemon_start(daemon, NULL);

    /* The schedule has its turn between two changes. */
    run_ok(daemon, "lunctl volume set tank/db && lunctl volume set tank/db");
    assert_contains(snapshot_names(daemon, "tank/db"), "20310304-09");
    assert_null(strstr(snapshot_names(daemon, "tank/db"), "20310304-10"));
    run_ok(daemon, "lunctl pool unlock tank --key-file key");
    await_snapshots(daemon, "20310304-10 ");
}

static void write_array(struct daemon *daemon, unsigned keep_hourly)
{
    write_file("array.conf", format_text(daemon,
                                         "pools = ({ name = \"tank\"; volumes = ({ name = \"db\"; "
                                         "size = 16M; keep_hourly = %u; }); });\n",
                                         keep_hourly));
}

static void apply_lowers_no_count_below_the_snapshots_that_there_are(void **state)
{
    struct daemon *daemon = *state;
    daemon->program = "\"$LUND_SHIFTED\"";
    set_clock(daemon, "2031-03-04 09:10:00");
    daemon_start(daemon, PATIENT);
    create_tank(daemon);
    run_ok(daemon,
           "lunctl snapshot create tank/db@mine && lunctl volume set tank/db --keep-hourly 5");
    await_snapshots(daemon, "mine 20310304-09 ");
    jump_to(daemon, "2031-03-04 10:10:00");
    await_snapshots(daemon, "mine 20310304-09 20310304-10 ");

    static const unsigned harmless[] = { 2, 0 };
    for (size_t i = 0; i < ARRAY_COUNT(harmless); i++) {
        write_array(daemon, harmless[i]);
        assert_contains(run_ok(daemon, "lunctl apply array.conf"), "keep_hourly");
        write_array(daemon, 1);
        run_refused(daemon, "lunctl volume set tank/db --keep-hourly 1", "lunctl apply array.conf");
    }
    await_snapshots(daemon, "mine 20310304-09 20310304-10 ");
    run_ok(daemon, "lunctl volume set tank/db --keep-hourly 1");
    await_snapshots(daemon, "mine 20310304-10 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(schedules_take_and_retire_snapshots_under_any_owner),
        daemon_test(refused_snapshot_is_one_event_and_is_taken_once_there_is_room),
        daemon_test(locked_pool_keeps_its_history_as_it_is),
        daemon_test(apply_lowers_no_count_below_the_snapshots_that_there_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
