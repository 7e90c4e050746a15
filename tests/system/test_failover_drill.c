/* `lunctl failover-test` on a real pair. */
#include <string.h>
#include <unistd.h>

#include "tests/support/control.h"
#include "tests/support/controllers.h"

#define DRILL "lunctl failover-test tank"

static void start_pair(struct daemon *daemon, const char *config)
{
    start_array(daemon, config);
    controllers_start(daemon, NULL);
}

static json_t *volumes(struct daemon *daemon)
{
    return lunctl_json(daemon, "volume list tank");
}

static bool scratch_is_in_use(struct daemon *daemon)
{
    json_t *list = volumes(daemon);
    return json_array_size(list) == 2 && json_array_size(json_at(list, "1.users"));
}

static const char *ask_to_kill(struct daemon *daemon, pid_t pid)
{
    int fd = socket_connect("control.sock");
    socket_send(fd, format_text(daemon,
                                "{\"operation\": \"pool.kill_owner\", \"arguments\": "
                                "{\"pool\": \"tank\", \"pid\": %d}}\n",
                                pid));
    const char *answer = socket_receive_line(daemon, fd);
    close(fd);
    assert_non_null(answer);
    return answer;
}

/* Starts a drill, and stops it once it has connected to its volume. */
static pid_t start_and_hold_drill(struct daemon *daemon)
{
    pid_t drill = spawn(daemon, DRILL " --yes --json >out 2>err");
    /* It runs only in short steps, so that it cannot get as far as the kill during a look. */
    await_true(
        (kill(drill, SIGCONT), usleep(10 * 1000), kill(drill, SIGSTOP), scratch_is_in_use(daemon)));
    return drill;
}

static int resume(struct daemon *daemon, pid_t drill)
{
    return reap(daemon, drill, SIGCONT);
}

static void drill_kills_the_owner_and_reports_the_pause(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    pid_t owner = controllers_owner(daemon, "tank");
    json_t *report = lunctl_json(daemon, "failover-test tank --yes");
    controllers_end(daemon, owner, 0);
    assert_true(json_is_true(json_at(report, "passed")));
    assert_true(json_is_false(json_at(report, "restarted")));
    assert_int_equal(json_number_at(report, "killed_pid"), owner);
    assert_string_equal(json_text_at(report, "survivor"), pool_text(daemon, "tank", "controller"));
    assert_true(json_real_value(json_at(report, "pause_ms")) > 0);
    assert_true(json_number_at(report, "answered_writes") > 0);
    assert_int_equal(json_number_at(report, "lost_writes"), 0);
    assert_int_equal(json_array_size(volumes(daemon)), 1);
    assert_marked(daemon, "tank/db", 1);
}

static void drill_needs_only_the_control_socket(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, "control_group = 4242;");
    pid_t owner = controllers_owner(daemon, "tank");
    run_ok(daemon, "chmod 711 . && install -m 755 \"$(command -v lunctl)\" .");
    const char *out =
        run_ok(daemon, "setpriv --reuid 4242 --regid 4242 --clear-groups ./" DRILL " --yes");
    controllers_end(daemon, owner, 0);
    assert_contains(out, "I/O paused for ");
    assert_contains(out, " answered writes were read back.");
    assert_contains(out, format_text(daemon, "run: lund --dir %s --name a", daemon->dir));
}

static void drill_kills_nothing_without_consent_or_a_peer(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_refused(daemon, "No peer is ready", DRILL " --yes");
    run_refused(daemon, "Did you mean", "lunctl failover-test tnak --yes");
    assert_contains(ask_to_kill(daemon, daemon->pid), "No peer is ready");

    controllers_start(daemon, NULL);
    run_refused(daemon, "To go ahead: " DRILL " --yes", DRILL);
    struct outcome declined = run_on_terminal(daemon, "failover-test tank", "n\n");
    assert_contains(declined.err, format_text(daemon, "Kill controller a (pid %d)", daemon->pid));
    assert_int_equal(declined.status, 1);
    assert_contains(ask_to_kill(daemon, controllers_standby(daemon, "tank")), "does not own");
    assert_int_equal(json_array_size(volumes(daemon)), 1);
    controllers_await_ready(daemon);
}

static void interrupted_drill_leaves_no_volume(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    pid_t drill = start_and_hold_drill(daemon);
    run_refused(daemon, "Another failover test may be running", DRILL " --yes");
    kill(drill, SIGINT);
    assert_int_equal(resume(daemon, drill), 1);
    assert_contains(read_file(daemon, "err"), "No controller was killed");
    assert_int_equal(json_array_size(volumes(daemon)), 1);
    controllers_await_ready(daemon);
}

static void drill_takes_no_credit_for_a_restart(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    pid_t drill = start_and_hold_drill(daemon);
    controllers_fail_over(daemon, "tank", SIGTERM);
    assert_int_equal(resume(daemon, drill), 1);
    assert_contains(read_file(daemon, "err"), "No controller was killed");
    assert_int_equal(json_array_size(volumes(daemon)), 1);
    controllers_await_ready(daemon);
}

static void next_drill_removes_a_leftover_and_nothing_like_it(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    reap(daemon, start_and_hold_drill(daemon), SIGKILL);
    json_t *leftover = json_at(volumes(daemon), "1");
    run_ok(daemon, "lunctl volume create tank/failover-test-0123456789abcdef --size 16M");
    run_ok(daemon, "lunctl volume create tank/failover-test-mine --size %ju",
           json_number_at(leftover, "size_bytes"));

    pid_t owner = controllers_owner(daemon, "tank");
    run_ok(daemon, DRILL " --yes");
    controllers_end(daemon, owner, 0);
    assert_int_equal(json_array_size(volumes(daemon)), 3);
    run_refused(daemon, "no volume", "lunctl volume show %s", json_text_at(leftover, "name"));
}

static void drill_fails_if_a_write_is_missing(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    pid_t owner = controllers_owner(daemon, "tank"), drill = start_and_hold_drill(daemon);
    run_ok(daemon, "qemu-io -f raw -c 'write -P 7 0 1M' '%s'",
           daemon_uri(daemon, json_text_at(volumes(daemon), "1.name")));
    assert_int_equal(resume(daemon, drill), 1);
    controllers_end(daemon, owner, 0);
    json_t *report = parse_json(daemon, read_file(daemon, "out"));
    assert_true(json_is_false(json_at(report, "passed")));
    assert_true(json_number_at(report, "lost_writes") > 0);
}

static void drill_fails_if_its_connection_breaks(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    pid_t drill = start_and_hold_drill(daemon);
    daemon_kill(daemon);
    daemon_kill(daemon);
    controllers_start(daemon, NULL);
    assert_int_equal(resume(daemon, drill), 1);
    assert_contains(read_file(daemon, "err"), "The connection broke");
    assert_int_equal(json_array_size(volumes(daemon)), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(drill_kills_the_owner_and_reports_the_pause),
        daemon_test(drill_needs_only_the_control_socket),
        daemon_test(drill_kills_nothing_without_consent_or_a_peer),
        daemon_test(interrupted_drill_leaves_no_volume),
        daemon_test(drill_takes_no_credit_for_a_restart),
        daemon_test(next_drill_removes_a_leftover_and_nothing_like_it),
        daemon_test(drill_fails_if_a_write_is_missing),
        daemon_test(drill_fails_if_its_connection_breaks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
