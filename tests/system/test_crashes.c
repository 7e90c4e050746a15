/* A request that crashes controllers ends as an error, and no other request does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/exports.h"
#include "tests/support/scatter.h"
#include "tests/support/workload.h"
#include "tests/system/faulty_volume.h"

#define POISON_OFFSET (32 * MIB)

static void start_faulty(struct daemon *daemon, const char *config)
{
    daemon->program = "\"$LUND_FAULTY\"";
    daemon->wrapper = "prlimit --core=0 env ASAN_OPTIONS=handle_segv=0";
    write_file(FAULT_REACHED_FILE, "");
    start_array(daemon, config);
}

static int64_t send_poison(struct nbd_handle *nbd, const char *fault)
{
    static char block[BLOCK_BYTES];
    snprintf(block, sizeof block, FAULT_MAGIC "%s", fault);
    int64_t cookie =
        nbd_aio_pwrite(nbd, block, sizeof block, POISON_OFFSET, NBD_NULL_COMPLETION, 0);
    assert_true(cookie > 0);
    return cookie;
}

static bool is_answered(struct nbd_handle *nbd)
{
    while (nbd_aio_in_flight(nbd) > 0 && nbd_poll(nbd, 0) > 0)
        continue;
    return !nbd_aio_in_flight(nbd);
}

static void expect_io_error(struct nbd_handle *nbd, int64_t cookie)
{
    await_true(is_answered(nbd));
    assert_nbd_fails(nbd_aio_command_completed(nbd, cookie), EIO);
}

static bool fault_is_reached(struct daemon *daemon)
{
    return strchr(read_file(daemon, FAULT_REACHED_FILE), '\n');
}

/* Returns the thread that is about to go wrong. */
static pid_t await_fault(struct daemon *daemon)
{
    await_true(fault_is_reached(daemon));
    pid_t thread = strtol(read_file(daemon, FAULT_REACHED_FILE), NULL, 10);
    write_file(FAULT_REACHED_FILE, "");
    return thread;
}

/* It is always the older controller that dies here. */
static void expect_death(struct daemon *daemon, int signal)
{
    assert_int_equal(reap(daemon, daemon->pid, 0), 128 + signal);
    daemon->pid = daemon->peer_pid;
    daemon->peer_pid = 0;
}

static void let_it_crash(struct daemon *daemon, int signal)
{
    await_fault(daemon);
    write_file(FAULT_PERMIT_FILE, "");
    expect_death(daemon, signal);
}

static void crash_lone_controller(struct daemon *daemon, const char *fault, int signal)
{
    send_poison(daemon_connect(daemon, "tank/db"), fault);
    let_it_crash(daemon, signal);
    daemon_start(daemon, NULL);
}

static void request_that_crashes_a_lone_controller_twice_gets_an_error(void **state)
{
    struct daemon *daemon = *state;
    start_faulty(daemon, NULL);
    crash_lone_controller(daemon, "abort", SIGABRT);
    crash_lone_controller(daemon, "stack overflow", SIGSEGV);

    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    expect_io_error(nbd, send_poison(nbd, "abort"));
    assert_contains(daemon_log(daemon),
                    "tank/db: a write of 4096 bytes at byte 33554432 has crashed");
    check_round_trip(nbd, POISON_OFFSET + BLOCK_BYTES, BLOCK_BYTES);

    daemon_restart(daemon, SIGTERM);
    nbd = daemon_connect(daemon, "tank/db");
    expect_io_error(nbd, send_poison(nbd, "abort"));
}

static void signals_from_outside_condemn_no_request(void **state)
{
    struct daemon *daemon = *state;
    start_faulty(daemon, NULL);
    crash_lone_controller(daemon, "abort", SIGABRT);

    static const int signals[] = { SIGKILL, SIGSEGV, SIGABRT };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++) {
        send_poison(daemon_connect(daemon, "tank/db"), "abort");
        assert_int_equal(tgkill(daemon->pid, await_fault(daemon), signals[i]), 0);
        expect_death(daemon, signals[i]);
        daemon_start(daemon, NULL);
    }
    check_round_trip(daemon_connect(daemon, "tank/db"), POISON_OFFSET, BLOCK_BYTES);
}

static void crash_both_in_turn(struct daemon *daemon, const char *fault, int signal)
{
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_int_equal(controllers_owner(daemon, "tank"), daemon->pid);
    int64_t cookie = send_poison(nbd, fault);
    /* It takes more than two if other requests are slow, as they may be on a busy machine. */
    int crashes = 0;
    for (;; crashes++) {
        await_true(is_answered(nbd) || fault_is_reached(daemon));
        if (is_answered(nbd))
            break;
        assert_true(crashes < 8);
        let_it_crash(daemon, signal);
        /* Not its status: that would wait for the pool's thread. */
        daemon_await_log(daemon,
                         format_text(daemon, "(pid %d) is ready", controllers_launch(daemon)));
    }
    assert_true(crashes >= 2);
    expect_io_error(nbd, cookie);
    check_round_trip(nbd, 0, BLOCK_BYTES);
}

static void others_notice_nothing_of_a_request_that_crashes_both(void **state)
{
    struct daemon *daemon = *state;
    start_faulty(daemon, "frozen_timeout_seconds = 300;\n");
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl volume create tank/other --size 4M");
    struct workload other = workload_create(daemon, "tank/other", 4 * MIB);
    workload_start(&other);
    crash_both_in_turn(daemon, "bad address", SIGSEGV);
    workload_await_progress(&other);
    workload_stop(&other);
    workload_destroy(&other);
}

static void request_that_loops_for_ever_gets_an_error(void **state)
{
    struct daemon *daemon = *state;
    start_faulty(daemon, NULL);
    controllers_start(daemon, NULL);
    crash_both_in_turn(daemon, "loop", SIGABRT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(request_that_crashes_a_lone_controller_twice_gets_an_error),
        daemon_test(signals_from_outside_condemn_no_request),
        daemon_test(others_notice_nothing_of_a_request_that_crashes_both),
        daemon_test(request_that_loops_for_ever_gets_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
