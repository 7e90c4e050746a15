/* NBD clients that are caught half-way by a takeover or a handover, or that meet both controllers.
 */
#include <string.h>
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/exports.h"
#include "tests/support/wire.h"

/* These tests stop a controller for a moment, to choose which one accepts. */
#define PATIENT "frozen_timeout_seconds = 600;\n"

static const int endings[] = { SIGKILL, SIGTERM };

static void start_pair(struct daemon *daemon, const char *config)
{
    start_array(daemon, config);
    controllers_start(daemon, NULL);
}

static int greet_at(struct daemon *daemon, pid_t controller)
{
    pid_t other = controller == daemon->pid ? daemon->peer_pid : daemon->pid;
    kill(other, SIGSTOP);
    await_true(strstr(read_file(daemon, format_text(daemon, "/proc/%d/stat", other)), ") T "));
    int fd = wire_greet();
    kill(other, SIGCONT);
    return fd;
}

static uint32_t choose(int fd, const char *volume)
{
    wire_send_named_option(fd, NBD_OPT_GO, volume, "\0", 2);
    return wire_await_verdict(fd).type;
}

static void assert_served(int fd)
{
    wire_send_request(fd, NBD_CMD_FLUSH, 0, 0);
    assert_int_equal(wire_await_reply(fd), 0);
}

static size_t count_sockets(struct daemon *daemon, pid_t pid)
{
    return strlen(run_ok(daemon, "find /proc/%d/fd -lname 'socket:*' -printf x || true", pid));
}

static void handshakes_go_on_in_the_middle_of_an_option(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, PATIENT);
    static const char rest[] = "\0\0\0\7tank/db\0";
    struct nbd_wire_option go = { htobe64(NBD_OPTION_MAGIC), htobe32(NBD_OPT_GO),
                                  htobe32(sizeof rest) };
    for (size_t i = 0; i < ARRAY_COUNT(endings); i++) {
        int fds[] = { greet_at(daemon, daemon->pid), greet_at(daemon, daemon->peer_pid) };
        for (size_t client = 0; client < ARRAY_COUNT(fds); client++) {
            wire_send(fds[client], &go, sizeof go);
            wire_send(fds[client], rest, 6);
        }
        controllers_fail_over(daemon, "tank", endings[i]);
        controllers_fail_over(daemon, "tank", endings[i]);
        for (size_t client = 0; client < ARRAY_COUNT(fds); client++) {
            wire_send(fds[client], rest + 6, sizeof rest - 6);
            assert_int_equal(wire_await_verdict(fds[client]).type, NBD_REP_ACK);
            assert_served(fds[client]);
            close(fds[client]);
        }
    }
}

static void half_a_payload_and_half_a_reply_are_completed(void **state)
{
    static char written[6 * MIB], read[sizeof written];
    const size_t part = 2 * MIB + 777;
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    int fd = wire_open("tank/db");
    assert_served(fd);
    json_t *users = json_at(lunctl_json(daemon, "volume show tank/db"), "users");

    for (size_t i = 0; i < ARRAY_COUNT(endings); i++) {
        fill_random(written, sizeof written, i);
        wire_send_request(fd, NBD_CMD_WRITE, SECTOR_BYTES, sizeof written);
        wire_send(fd, written, part);
        controllers_fail_over(daemon, "tank", endings[i]);
        wire_send(fd, written + part, sizeof written - part);
        assert_int_equal(wire_await_reply(fd), 0);

        wire_send_request(fd, NBD_CMD_READ, SECTOR_BYTES, sizeof read);
        assert_int_equal(wire_await_reply(fd), 0);
        wire_receive(fd, read, part);
        controllers_fail_over(daemon, "tank", endings[i]);
        wire_receive(fd, read + part, sizeof read - part);
        assert_int_equal(memcmp(read, written, sizeof read), 0);
    }
    assert_true(json_equal(users, json_at(lunctl_json(daemon, "volume show tank/db"), "users")));
    wire_send_request(fd, NBD_CMD_DISC, 0, 0);
    assert_int_equal(wire_await_hangup(fd), 0);
}

static void requests_that_wait_for_qos_do_not_hold_up_a_handover(void **state)
{
    enum { READS = 2000 };
    struct daemon *daemon = *state;
    start_pair(daemon, NULL);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    int fd = wire_open("tank/db");
    static struct nbd_wire_request reads[READS];
    for (unsigned i = 0; i < READS; i++)
        reads[i] = wire_request(NBD_CMD_READ, 0, SECTOR_BYTES);
    wire_send(fd, reads, sizeof reads);
    wire_await_readable(fd);

    controllers_fail_over(daemon, "tank", SIGTERM);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    for (unsigned i = 0; i < READS; i++) {
        assert_int_equal(wire_await_reply(fd), 0);
        wire_receive(fd, (char[SECTOR_BYTES]){}, SECTOR_BYTES);
    }
    wire_send_request(fd, NBD_CMD_DISC, 0, 0);
    assert_int_equal(wire_await_hangup(fd), 0);
}

static void the_standby_finds_exports_and_both_let_go_of_a_client_that_leaves(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, PATIENT);
    pid_t standby = controllers_standby(daemon, "tank");
    size_t before = count_sockets(daemon, daemon->pid) + count_sockets(daemon, daemon->peer_pid);

    int fd = greet_at(daemon, standby);
    wire_send_named_option(fd, NBD_OPT_GO, "tank/none", "\0", 2);
    assert_contains(wire_await_verdict(fd).data, "The exports are tank/db.");
    assert_int_equal(choose(fd, "tank/db"), NBD_REP_ACK);
    assert_served(fd);
    close(fd);
    await_true(count_sockets(daemon, daemon->pid) + count_sockets(daemon, daemon->peer_pid) <=
               before);
}

static void max_connections_counts_both_controllers(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon, PATIENT "max_connections = 1;\n");
    int stalled = greet_at(daemon, daemon->pid);

    /* The other controller has to make the stalled handshake give way, so it cannot be stopped for
     * long. Whichever accepts is therefore left to chance. */
    int fd = -1;
    await_true((close(fd), choose(fd = wire_greet(), "tank/db") == NBD_REP_ACK));
    wire_await_hangup(stalled);
    assert_served(fd);

    controllers_fail_over(daemon, "tank", SIGKILL);
    for (unsigned i = 0; i < 4; i++)
        run_refused(daemon, "max_connections", "qemu-img info '%s'", daemon_uri(daemon, "tank/db"));
    assert_served(fd);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(handshakes_go_on_in_the_middle_of_an_option),
        daemon_test(half_a_payload_and_half_a_reply_are_completed),
        daemon_test(requests_that_wait_for_qos_do_not_hold_up_a_handover),
        daemon_test(the_standby_finds_exports_and_both_let_go_of_a_client_that_leaves),
        daemon_test(max_connections_counts_both_controllers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
