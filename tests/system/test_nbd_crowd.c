/* As many NBD clients as lund takes. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "common/limits.h"
#include "pool/pool.h"
#include "tests/support/control.h"
#include "tests/support/controllers.h"
#include "tests/support/wire.h"

static uint64_t peak_resident_bytes(struct daemon *daemon)
{
    const char *status = read_file(daemon, format_text(daemon, "/proc/%d/status", daemon->pid));
    return strtoull(strstr(status, "VmHWM:") + strlen("VmHWM:"), NULL, 10) * KIB;
}

static void stalled_clients_up_to_the_limit_take_bounded_memory(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/other --size 64M");
    struct nbd_handle *simple = export_connect(daemon_uri(daemon, "tank/db"), false);
    struct nbd_handle *structured = daemon_connect(daemon, "tank/other");
    uint64_t before = peak_resident_bytes(daemon);

    /* None stalls in its handshake, where it would have to give way to a newcomer. */
    int fds[MAX_CONNECTIONS - 2];
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        fds[i] = wire_open_stalled(i % 2 ? "tank/db" : "tank/other",
                                   i % 3 ? STALL_IN_READS : STALL_IN_WRITE);
    size_t budget = pool_budget(POOL_DEFAULT_MEMORY_BYTES).export_bytes;
    print_message("The peak grew by %zu KiB, of a budget of %zu KiB.\n",
                  (peak_resident_bytes(daemon) - before) / KIB, budget / KIB);
    assert_in_range(peak_resident_bytes(daemon) - before, 0, budget);

    run_refused(daemon, "1024", "qemu-img info '%s'", daemon_uri(daemon, "tank/db"));
    check_round_trip(simple, 512, 2 * MIB);
    check_round_trip(structured, 512, 2 * MIB);

    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        close(fds[i]);
    await_true(count_users(daemon, "tank/db") + count_users(daemon, "tank/other") == 2);
    nbd_close(simple);
}

enum dribble { SILENT, IN_AN_OPTION, IN_LISTS, IDLE, IN_A_HEADER, IN_A_PAYLOAD, DRIBBLES };

static int open_dribbler(enum dribble kind)
{
    int fd = kind == SILENT ? wire_connect() : kind < IDLE ? wire_greet() : wire_open("tank/db");
    struct nbd_wire_option option = { htobe64(NBD_OPTION_MAGIC), htobe32(NBD_OPT_LIST),
                                      htobe32(kind == IN_AN_OPTION ? 8 * KIB : 0) };
    if (kind == IN_AN_OPTION)
        wire_send(fd, &option, sizeof option);
    for (unsigned i = 0; kind == IN_LISTS && i < 8; i++)
        wire_offer(fd, &option, sizeof option);
    if (kind == IN_A_PAYLOAD)
        wire_send_request(fd, NBD_CMD_WRITE, 32 * MIB, 32 * MIB);
    return fd;
}

/* With the least memory, every place but one is taken by a client that is idle or sends a byte now
 * and then. The bound is that of docs/nbd.md. */
static void dribbling_clients_starve_nobody(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    struct nbd_handle *worker = daemon_connect(daemon, "tank/db");
    check_round_trip(worker, 0, 4 * MIB);
    uint64_t before = peak_resident_bytes(daemon);
    int fds[MAX_CONNECTIONS - 1];
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        fds[i] = open_dribbler(i % DRIBBLES);

    struct nbd_wire_request flush = wire_request(NBD_CMD_FLUSH, 0, 0);
    for (unsigned round = 0; round < 8; round++) {
        for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
            if (i % DRIBBLES == IN_AN_OPTION || i % DRIBBLES > IDLE)
                wire_offer(fds[i], (const char *)&flush + round, 1);
        check_round_trip(worker, 0, 4 * MIB);
        run_ok(daemon, "lunctl volume create tank/v%u --size 1M", round);
    }
    /* A newcomer takes the place of one that is stuck in its handshake. */
    await_true(!run(daemon, "nbdinfo --size '%s'", daemon_uri(daemon, "tank/db")).status);

    print_message("The peak grew by %zu KiB.\n", (peak_resident_bytes(daemon) - before) / KIB);
    assert_in_range(peak_resident_bytes(daemon) - before, 0, 69 * MIB);
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        close(fds[i]);
}

static void idle_clients_of_the_control_socket_do_not_lock_lunctl_out(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    int fds[MAX_CONNECTIONS];
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++) {
        fds[i] = socket_connect("control.sock");
        socket_send(fds[i], i % 2 ? "{" : "");
    }
    check_round_trip(daemon_connect(daemon, "tank/db"), 0, MIB);
    run_ok(daemon, "lunctl status");
    for (unsigned i = 0; i < ARRAY_COUNT(fds); i++)
        close(fds[i]);
}

static void full_queues_are_answered_however_much_memory_there_is(void **state)
{
    enum { CLIENTS = 400, DEPTH = 128 };
    struct daemon *daemon = *state;
    start_array(daemon, "memory = \"16G\";");
    mark_volume(daemon, "tank/db", 1);
    int fds[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++)
        fds[i] = wire_open("tank/db");
    await_true(count_users(daemon, "tank/db") >= CLIENTS);

    struct nbd_wire_request reads[DEPTH];
    for (unsigned i = 0; i < DEPTH; i++)
        reads[i] = wire_request(NBD_CMD_READ, 0, SECTOR_BYTES);
    /* So that lund finds them all in one turn. */
    kill(daemon->pid, SIGSTOP);
    for (unsigned i = 0; i < CLIENTS; i++)
        wire_send(fds[i], reads, sizeof reads);
    kill(daemon->pid, SIGCONT);

    for (unsigned i = 0; i < CLIENTS; i++) {
        for (unsigned reply = 0; reply < DEPTH; reply++) {
            assert_int_equal(wire_await_reply(fds[i]), 0);
            wire_receive(fds[i], (char[SECTOR_BYTES]){}, SECTOR_BYTES);
        }
        close(fds[i]);
    }
}

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void clients_up_to_the_limit_are_all_taken_over(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    int fds[MAX_CONNECTIONS];
    for (unsigned i = 0; i < MAX_CONNECTIONS; i++) {
        fds[i] = wire_open("tank/db");
        wire_send_request(fds[i], NBD_CMD_WRITE, (uint64_t)i * SECTOR_BYTES, SECTOR_BYTES);
    }
    controllers_start(daemon, NULL);
    pid_t owner = controllers_owner(daemon, "tank");

    double killed_ms = now_ms();
    controllers_end(daemon, owner, SIGKILL);
    for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
        wire_send(fds[i], (char[SECTOR_BYTES]){ 1 }, SECTOR_BYTES);
    for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
        assert_int_equal(wire_await_reply(fds[i]), 0);
    print_message("The last client had its answer %.0f ms after the kill.\n", now_ms() - killed_ms);

    assert_int_equal(count_users(daemon, "tank/db"), MAX_CONNECTIONS);
    for (unsigned i = 0; i < MAX_CONNECTIONS; i++)
        close(fds[i]);
}

static int allow_many_sockets(void **state)
{
    struct rlimit limit = {};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(stalled_clients_up_to_the_limit_take_bounded_memory),
        daemon_test(dribbling_clients_starve_nobody),
        daemon_test(full_queues_are_answered_however_much_memory_there_is),
        daemon_test(clients_up_to_the_limit_are_all_taken_over),
    };
    const struct CMUnitTest long_ones[] = {
        daemon_test(idle_clients_of_the_control_socket_do_not_lock_lunctl_out),
    };
    int failed = cmocka_run_group_tests(tests, allow_many_sockets, NULL);
    if (getenv("LUND_TEST_FULL"))
        failed += cmocka_run_group_tests(long_ones, allow_many_sockets, NULL);
    return failed != 0;
}
