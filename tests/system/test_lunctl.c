/* What people see of lunctl, against a real lund. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/daemon.h"

static void start_with_volume(struct daemon *daemon)
{
    daemon_start(daemon, NULL);
    make_drives(daemon, "d", 3, GIB);
    run_ok(daemon,
           "lunctl pool create tank --level 5 d0 d1 d2 && lunctl volume create tank/db --size 1G");
}

/* The output, with each run of spaces as one. */
static const char *shown(struct daemon *daemon, const char *arguments)
{
    run_ok(daemon, "lunctl %s >shown", arguments);
    return run_ok(daemon, "tr -s ' ' <shown");
}

static void each_command_tells_what_it_did(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_drives(daemon, "d", 7, GIB);
    const char *steps[][2] = {
        { "status --check", "There are no pools. Make one with: lunctl pool create" },
        { "controller list", format_text(daemon, " ready %d ", daemon->pid) },
        { "pool create tank --level 0 d0 --dry-run", "It does not survive the loss of a drive." },
        { "pool create tank --level 50 d[0-5] --dry-run", "RAID 50, 2+1 in each of 2 spans" },
        { "pool create tank --level 6 d[0-5]",
          "usable of 6 GiB. It survives the loss of any 2 drives." },
        { "pool list", "\ntank healthy 6 " },
        { "pool show tank", "\nWidth 6\n" },
        { "drive list", "\ntank 5 data online 1 GiB " },
        { "volume list", "There are no volumes." },
        { "volume create tank/db --size 1.5T", "Created thin volume tank/db of 1.5 TiB" },
        { "volume set tank/db --max-iops 5k --max-bandwidth 200M", "\nMax IOPS 5000\n" },
        { "volume resize tank/db --size +512G", "tank/db is now 2 TiB." },
        { "volume rename tank/db tank/pg", "Renamed tank/db to tank/pg." },
        { "status", "\ntank/pg 2 TiB 0 B - no - 5000 200 MiB/s -\n" },
        { "cache show tank", "Pool tank has no cache." },
        { "cache add tank d6 --dry-run", "Nothing was written." },
        { "cache add tank d6", "Pool tank has a write-through cache of " },
        { "cache show tank", format_text(daemon, "\nDrives %s/d6\n", daemon->dir) },
        { "cache remove tank", "Removed the cache of pool tank." },
        { "pool export tank", "Exported pool tank." },
        { "pool import", format_text(daemon, " 6 6 - %s/d0, ", daemon->dir) },
        { "pool import d[0-5] --as pond", "Imported pool pond, which is healthy." },
        { "volume destroy pond/pg --yes", "Destroyed pond/pg." },
        { "pool destroy pond --yes", "Destroyed pond." },
        { "pool import", "The scan found no pool to import." },
    };
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++)
        assert_contains(shown(daemon, steps[i][0]), steps[i][1]);
}

static void printed_uri_reaches_the_volume(void **state)
{
    start_with_volume(*state);
    assert_string_equal(
        run_ok(*state,
               "nbdinfo --size \"$(lunctl volume show tank/db | sed -n 's/^NBD URI *//p')\""),
        "1073741824\n");
}

static void resize_names_those_who_must_reconnect(void **state)
{
    start_with_volume(*state);
    daemon_connect(*state, "tank/db");
    const char *out = run_ok(*state, "lunctl volume resize tank/db --size 2G");
    assert_contains(out, format_text(*state, "pid %d", getpid()));
    assert_contains(out, "must reconnect to see the new size.");
}

static void nothing_is_destroyed_without_consent(void **state)
{
    struct daemon *daemon = *state;
    start_with_volume(daemon);
    run_refused(daemon, "lunctl pool destroy tank --yes", "lunctl pool destroy tank");
    run_refused(daemon, "lunctl volume destroy tank/db --yes",
                "yes | lunctl volume destroy tank/db");
    run_refused(daemon, "no terminal", "lunctl volume destroy tank/db --yes=no");

    const char *refusals[] = { "\n", "n\n", "yellow\n", "\004" };
    for (size_t i = 0; i < ARRAY_COUNT(refusals); i++) {
        struct outcome outcome = run_on_terminal(daemon, "volume destroy tank/db", refusals[i]);
        assert_contains(outcome.err, "Destroy volume tank/db and all its data?");
        assert_int_equal(outcome.status, 1);
    }
    assert_null(strstr(run_on_terminal(daemon, "volume destroy tank/x", "y\n").err, "[y/N]"));
    run_ok(daemon, "lunctl volume show tank/db");

    assert_int_equal(run_on_terminal(daemon, "volume destroy tank/db", "y\n").status, 0);
    assert_int_equal(json_array_size(lunctl_json(daemon, "volume list")), 0);
    assert_int_equal(run_on_terminal(daemon, "pool destroy tank", " YES\n").status, 0);
    assert_int_equal(json_array_size(lunctl_json(daemon, "pool list")), 0);
}

static void status_points_at_a_missing_drive(void **state)
{
    struct daemon *daemon = *state;
    start_with_volume(daemon);
    run_ok(daemon, "lunctl status --check");
    daemon_stop(daemon);
    assert_int_equal(unlink("d1"), 0);
    daemon_start(daemon, NULL);

    run_refused(daemon, "Pool tank is degraded.", "lunctl status --check");
    const char *status = shown(daemon, "status");
    assert_contains(status, "\ntank 1 data missing ");
    assert_null(strstr(status, " data online "));
}

static void report_goes_on_after_being_suspended(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    kill(daemon->pid, SIGSTOP);
    pid_t lunctl = spawn(daemon, "lunctl status >/dev/null");
    for (unsigned i = 0; i < 20; i++) {
        usleep(10 * 1000);
        kill(lunctl, i % 2 ? SIGCONT : SIGSTOP);
    }
    kill(daemon->pid, SIGCONT);
    assert_int_equal(reap(daemon, lunctl, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(each_command_tells_what_it_did),
        daemon_test(printed_uri_reaches_the_volume),
        daemon_test(resize_names_those_who_must_reconnect),
        daemon_test(nothing_is_destroyed_without_consent),
        daemon_test(report_goes_on_after_being_suspended),
        daemon_test(status_points_at_a_missing_drive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
