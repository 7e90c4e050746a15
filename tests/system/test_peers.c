/* Two lund processes in one directory: how they meet, what they share, and when one kills the
 * other. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "peer/pair.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/host.h"

#define ANY_PORT "nbd_listen = [ \"127.0.0.1:0\" ];\n"
#define IMPATIENT "frozen_timeout_seconds = 1;\n"

enum { LONGER_THAN_FROZEN_US = 1600 * 1000 };

static unsigned count_logged(struct daemon *daemon, const char *text)
{
    unsigned count = 0;
    for (const char *at = daemon_log(daemon); (at = strstr(at, text)); at++)
        count++;
    return count;
}

static void assert_named_a_and_b(json_t *status)
{
    const char *first = json_text_at(status, "controllers.0.name");
    assert_true(strcmp(first, "a") == 0 || strcmp(first, "b") == 0);
    assert_string_equal(json_text_at(status, "controllers.1.name"), *first == 'a' ? "b" : "a");
}

static void two_that_start_and_stop_at_once_pair_up_and_leave_no_socket(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);
    for (unsigned round = 0; round < (getenv("LUND_TEST_FULL") ? 30 : 3); round++) {
        controllers_launch(daemon);
        controllers_launch(daemon);
        assert_named_a_and_b(controllers_await_ready(daemon));
        assert_marked(daemon, "tank/db", 1);

        kill(daemon->pid, SIGTERM);
        controllers_end(daemon, daemon->peer_pid, SIGTERM);
        daemon_stop(daemon);
        assert_string_equal(run_ok(daemon, "find . -type s"), "");
    }
}

static void third_is_refused_unless_one_was_just_killed(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    const char *refusal = run_refused(daemon, "Stop one first", "lund");
    assert_contains(refusal, format_text(daemon, "a (pid %d)", daemon->pid));
    assert_contains(refusal, format_text(daemon, "b (pid %d)", daemon->peer_pid));

    pid_t killed = daemon->peer_pid;
    kill(killed, SIGKILL);
    daemon->peer_pid = daemon_spawn(daemon);
    assert_named_a_and_b(controllers_await_ready(daemon));
    assert_int_equal(reap(daemon, killed, 0), 128 + SIGKILL);
}

static json_t *tcp_addresses(struct daemon *daemon, pid_t pid)
{
    json_t *controllers = json_at(controllers_await_ready(daemon), "controllers");
    return json_at(controllers, json_number_at(controllers, "0.pid") == (uint64_t)pid
                                    ? "0.nbd_tcp"
                                    : "1.nbd_tcp");
}

static bool serves_nbd(struct daemon *daemon, const char *address)
{
    struct outcome outcome = run(daemon, "nbdinfo --list nbd://%s", address);
    if (outcome.status)
        assert_contains(outcome.err, "Connection refused");
    return !outcome.status;
}

static const char *common_address(struct daemon *daemon)
{
    const char *address = json_text_at(tcp_addresses(daemon, daemon->pid), "0");
    assert_string_equal(json_text_at(tcp_addresses(daemon, daemon->peer_pid), "0"), address);
    return address;
}

static void listening_sockets_outlive_the_controller_that_bound_them(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, ANY_PORT);
    /* A link keeps the inode, so that a new socket could not pass for the old. */
    run_ok(daemon, "ln control.sock control.first && ln nbd.sock nbd.first");
    controllers_start(daemon, NULL);
    const char *address = common_address(daemon);

    static const int signals[] = { SIGKILL, SIGTERM };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++) {
        controllers_end(daemon, daemon->pid, signals[i]);
        assert_true(serves_nbd(daemon, address));
        controllers_start(daemon, NULL);
        assert_string_equal(common_address(daemon), address);
    }
    run_ok(daemon, "test control.sock -ef control.first && test nbd.sock -ef nbd.first");
}

static void reload_of_either_reaches_both(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, "");
    write_file("lund.conf", ANY_PORT);
    kill(daemon->peer_pid, SIGHUP);
    await_true(count_logged(daemon, "Reloaded") == 2);
    const char *address = common_address(daemon);

    write_file("lund.conf", "");
    kill(daemon->pid, SIGHUP);
    await_true(count_logged(daemon, "Reloaded") == 4);
    await_true(!serves_nbd(daemon, address));

    write_file("lund.conf", ANY_PORT);
    kill(daemon->peer_pid, SIGHUP);
    kill(daemon->pid, SIGHUP);
    await_true(count_logged(daemon, "Reloaded") == 8);
    assert_true(serves_nbd(daemon, common_address(daemon)));
}

static void address_that_only_one_is_set_to_serve_closes_with_it(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, ANY_PORT);
    controllers_start(daemon, "");
    const char *address = json_text_at(tcp_addresses(daemon, daemon->pid), "0");
    assert_int_equal(json_array_size(tcp_addresses(daemon, daemon->peer_pid)), 0);
    assert_true(serves_nbd(daemon, address));

    controllers_end(daemon, daemon->pid, SIGKILL);
    daemon_await_log(daemon, "has died");
    controllers_await_ready(daemon);
    assert_false(serves_nbd(daemon, address));
}

static void stopped_controller_is_killed_but_a_pause_of_both_kills_nobody(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, IMPATIENT);
    run_ok(daemon, "kill -STOP %d %d", daemon->pid, daemon->peer_pid);
    usleep(LONGER_THAN_FROZEN_US);
    run_ok(daemon, "kill -CONT %d %d", daemon->pid, daemon->peer_pid);
    controllers_await_ready(daemon);
    assert_int_equal(count_logged(daemon, "frozen"), 0);

    controllers_end(daemon, daemon->pid, SIGSTOP);
    assert_contains(daemon_log(daemon), "frozen for 1 s");
    controllers_await_ready(daemon);
}

static void controller_that_waits_for_a_slow_drive_is_not_killed(void **state)
{
    struct daemon *daemon = *state;
    struct nbdkit drive = host_nbdkit(daemon, "slow.sock", "memory 256M");
    controllers_start(daemon, IMPATIENT);
    run_ok(daemon, "lunctl pool create tank --level 0 '%s'", drive.uri);
    run_ok(daemon, "lunctl volume create tank/db --size 16M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");

    static const char block[BLOCK_BYTES] = "slow";
    kill(drive.pid, SIGSTOP);
    await_true(strstr(read_file(daemon, format_text(daemon, "/proc/%d/stat", drive.pid)), ") T "));
    int64_t cookie = nbd_aio_pwrite(nbd, block, sizeof block, 0, NBD_NULL_COMPLETION, 0);
    usleep(LONGER_THAN_FROZEN_US);
    assert_int_equal(nbd_poll(nbd, 0), 0);
    kill(drive.pid, SIGCONT);
    while (nbd_aio_in_flight(nbd))
        assert_nbd_ok(nbd_poll(nbd, -1));
    assert_int_equal(nbd_aio_command_completed(nbd, cookie), 1);
    controllers_await_ready(daemon);
}

static int open_socket(const char *path, int type,
                       int (*attach)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
    struct sockaddr_un address;
    assert_int_equal(paths_socket_address(path, &address, &(struct error){}), 0);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    assert_int_equal(attach(fd, (struct sockaddr *)&address, sizeof address), 0);
    return fd;
}

static void assert_received(int fd, const char *expected)
{
    char text[64] = "";
    assert_true(recv(fd, text, sizeof text - 1, 0) >= 0);
    assert_string_equal(text, expected);
}

/* Every past and future lund relies on these very words, and on the seat's lock and socket. */
static void exchange_hellos(struct daemon *daemon, int fd)
{
    socket_send(fd, "lund pair 4000\n");
    assert_received(fd, format_text(daemon, "lund pair %d\n", PAIR_VERSION));
    assert_received(fd, "");
    close(fd);
}

static void newcomer_refuses_a_peer_of_another_version(void **state)
{
    struct daemon *daemon = *state;
    int lock_fd = open("controller.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(fcntl(lock_fd, F_OFD_SETLK, &(struct flock){ F_WRLCK, .l_len = 1 }), 0);
    int listener = open_socket("seat0.sock", SOCK_SEQPACKET, bind);
    assert_int_equal(listen(listener, 1), 0);
    close(open_socket("nbd.sock", SOCK_STREAM, bind));

    pid_t newcomer = daemon_spawn(daemon);
    exchange_hellos(daemon, accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    assert_int_equal(reap(daemon, newcomer, 0), 1);
    assert_contains(daemon_log(daemon), "version 4000");
    assert_contains(daemon_log(daemon), "stop that one first");
    run_ok(daemon, "test -S seat0.sock && test -S nbd.sock");

    assert_int_equal(flock(lock_fd, LOCK_EX), 0);
    run_refused(daemon, "too old to have a peer", "lund");
    close(listener);
    close(lock_fd);
}

static void running_controller_is_unharmed_by_callers_that_cannot_join(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    assert_string_equal(run_ok(daemon, "stat -c %%a seat0.sock"), "600\n");
    exchange_hellos(daemon, open_socket("seat0.sock", SOCK_SEQPACKET, connect));
    daemon_await_log(daemon, "version 4000");

    int fd = open_socket("seat0.sock", SOCK_SEQPACKET, connect);
    socket_send(fd, "status\n");
    assert_received(fd, "");
    close(fd);
    controllers_start(daemon, NULL);
}

static uint64_t count_wake_ups(struct daemon *daemon, pid_t pid)
{
    const char *key = "\nvoluntary_ctxt_switches:";
    const char *status = read_file(daemon, format_text(daemon, "/proc/%d/status", pid));
    return strtoull(strstr(status, key) + strlen(key), NULL, 10);
}

static bool sleeps_through(struct daemon *daemon, pid_t pid, useconds_t duration_us)
{
    uint64_t before = count_wake_ups(daemon, pid);
    usleep(duration_us);
    return count_wake_ups(daemon, pid) == before;
}

static void idle_pair_uses_next_to_no_cpu_and_a_survivor_never_wakes(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, NULL);
    uint64_t before_ns = host_cpu_ns(daemon->pid) + host_cpu_ns(daemon->peer_pid);
    sleep(1);
    assert_in_range(host_cpu_ns(daemon->pid) + host_cpu_ns(daemon->peer_pid) - before_ns, 0,
                    30 * MILLISECOND_NS);

    controllers_end(daemon, daemon->peer_pid, SIGKILL);
    controllers_await_ready(daemon);
    bool slept = false;
    for (unsigned attempt = 0; !slept && attempt < 10; attempt++)
        slept = sleeps_through(daemon, daemon->pid, 600 * 1000);
    assert_true(slept);
}

static bool has_sent(int fd, const char *message)
{
    char text[64] = "";
    return recv(fd, text, sizeof text - 1, MSG_DONTWAIT) > 0 && strcmp(text, message) == 0;
}

static void under_systemd_it_feeds_the_watchdog_and_starts_before_the_network(void **state)
{
    struct daemon *daemon = *state;
    int fd = open_socket("notify", SOCK_DGRAM, bind);
    /* In a new network namespace, the host has no IPv6 address at all. */
    write_file("lund.conf", "nbd_listen = [ \"[::1]:0\" ];");
    run_refused(daemon, "Cannot listen on [::1]", "unshare --net lund");

    daemon->wrapper = format_text(
        daemon, "unshare --net env NOTIFY_SOCKET=%s/notify WATCHDOG_USEC=1000000", daemon->dir);
    daemon_start(daemon, NULL);
    assert_contains(daemon_log(daemon), "no address ::1 yet");
    unsigned beats = 0;
    await_true((beats += has_sent(fd, "WATCHDOG=1")) == 2);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(two_that_start_and_stop_at_once_pair_up_and_leave_no_socket),
        daemon_test(third_is_refused_unless_one_was_just_killed),
        daemon_test(listening_sockets_outlive_the_controller_that_bound_them),
        daemon_test(reload_of_either_reaches_both),
        daemon_test(address_that_only_one_is_set_to_serve_closes_with_it),
        daemon_test(stopped_controller_is_killed_but_a_pause_of_both_kills_nobody),
        daemon_test(controller_that_waits_for_a_slow_drive_is_not_killed),
        daemon_test(newcomer_refuses_a_peer_of_another_version),
        daemon_test(running_controller_is_unharmed_by_callers_that_cannot_join),
        daemon_test(idle_pair_uses_next_to_no_cpu_and_a_survivor_never_wakes),
        daemon_test(under_systemd_it_feeds_the_watchdog_and_starts_before_the_network),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
