/* Limits on a real lund. A busy machine only makes requests slower, so these tests check that work
 * takes at least what the limit implies, and that work which would take many minutes under a limit
 * ends once it is lifted. The exact rates are in the unit tests. */
#include <string.h>
#include <time.h>

#include "tests/support/exports.h"
#include "tests/support/host.h"
#include "tests/support/scatter.h"

enum { BACKLOG = 600 };

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / MILLISECOND_NS;
}

/* The slack that a bucket may use, and the clock's rounding. */
static void assert_took_at_least(uint64_t start_ms, uint64_t duration_ms)
{
    assert_in_range(now_ms() - start_ms, duration_ms - 10 - 1, UINT64_MAX);
}

static struct nbd_handle *start_volume(struct daemon *daemon, const char *limits)
{
    start_array(daemon, NULL);
    run_ok(daemon, "lunctl volume set tank/db %s", limits);
    return daemon_connect(daemon, "tank/db");
}

static void queue_reads(struct nbd_handle *nbd, unsigned count)
{
    static char discarded[BLOCK_BYTES];
    for (unsigned i = 0; i < count; i++)
        assert_true(nbd_aio_pread(nbd, discarded, BLOCK_BYTES, 0, NBD_NULL_COMPLETION, 0) > 0);
}

/* Leaves minutes of work waiting on a volume with a max of 1 IOPS. */
static void build_backlog(struct nbd_handle *nbd)
{
    queue_reads(nbd, BACKLOG);
    while (nbd_aio_in_flight(nbd) == BACKLOG)
        assert_int_equal(nbd_poll(nbd, 60000), 1);
    assert_true(nbd_aio_in_flight(nbd) > BACKLOG / 2);
}

static void max_iops_hold_over_all_connections_together(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *first = start_volume(daemon, "--max-iops 200");
    struct nbd_handle *second = daemon_connect(daemon, "tank/db");
    uint64_t start_ms = now_ms();
    queue_reads(second, 100);
    scatter_write(first, 0, 101, 1);
    await_requests(second);
    assert_took_at_least(start_ms, 1000);
}

static void large_requests_pay_by_size_and_complete(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_volume(daemon, "--max-bandwidth 4M");
    static char data[5 * MIB];
    uint64_t start_ms = now_ms();
    assert_int_equal(nbd_pwrite(nbd, data, 5 * MIB, 0, 0), 0);
    assert_int_equal(nbd_flush(nbd, 0), 0);
    assert_took_at_least(start_ms, 1250);

    run_ok(daemon, "lunctl volume set tank/db --max-bandwidth 0 --max-iops 64");
    start_ms = now_ms();
    assert_int_equal(nbd_pread(nbd, data, 2 * MIB, 0, 0), 0);
    assert_int_equal(nbd_flush(nbd, 0), 0);
    assert_took_at_least(start_ms, 500);
}

static void trims_are_not_charged_by_size(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_volume(daemon, "--max-iops 10 --max-bandwidth 4K");
    for (int i = 0; i < 3; i++)
        assert_true(nbd_aio_trim(nbd, EXPORT_BYTES, 0, NBD_NULL_COMPLETION, 0) > 0);
    await_requests(nbd);
}

static void burst_runs_above_the_max_and_below_its_own_rate(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_volume(daemon, "--max-iops 1 --burst-iops 2000");
    assert_int_equal(json_number_at(lunctl_json(daemon, "volume show tank/db"), "burst_seconds"),
                     60);
    uint64_t start_ms = now_ms();
    scatter_read(nbd, 0, 2001, 0);
    assert_took_at_least(start_ms, 1000);
}

static void max_returns_when_the_credit_is_spent(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd =
        start_volume(daemon, "--max-iops 50 --burst-iops 1050 --burst-seconds 1");
    uint64_t start_ms = now_ms();
    scatter_read(nbd, 0, 1000 + 101, 0);
    assert_took_at_least(start_ms, 2000);
}

static void limit_changes_under_load(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_volume(daemon, "--max-iops 1");
    build_backlog(nbd);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    await_true(nbd_poll(nbd, 0) >= 0 && nbd_aio_in_flight(nbd) < BACKLOG / 2);
    await_requests(nbd);

    run_ok(daemon, "lunctl volume set tank/db --max-iops 100");
    uint64_t start_ms = now_ms();
    scatter_read(nbd, 0, 51, 0);
    assert_took_at_least(start_ms, 500);
}

static void backlog_holds_up_no_other_volume(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *slow = start_volume(daemon, "--max-iops 1");
    run_ok(daemon, "lunctl volume create tank/other --size 64M");
    struct nbd_handle *other = daemon_connect(daemon, "tank/other");
    build_backlog(slow);
    scatter_write(other, 0, 2000, 1);
    scatter_read(other, 0, 2000, 1);
    while (nbd_poll(slow, 0) == 1)
        continue;
    assert_true(nbd_aio_in_flight(slow) > BACKLOG / 2);
}

static void backlog_of_a_client_that_left_is_dropped(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_volume(daemon, "--max-iops 1");
    build_backlog(nbd);
    run_refused(daemon, "in use by NBD client", "lunctl volume destroy tank/db --yes");
    daemon_disconnect(daemon, nbd);
    await_true(run(daemon, "lunctl volume destroy tank/db --yes").status == 0);
}

static void backlog_does_not_hold_up_a_stop_and_limits_outlast_it(void **state)
{
    struct daemon *daemon = *state;
    build_backlog(start_volume(daemon, "--max-iops 1"));
    daemon_restart(daemon, SIGTERM);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    uint64_t start_ms = now_ms();
    scatter_read(nbd, 0, 2, 0);
    assert_took_at_least(start_ms, 1000);
}

static void nonsense_is_refused_and_changes_nothing(void **state)
{
    struct daemon *daemon = *state;
    start_volume(daemon, "--max-iops 500 --burst-iops 900");
    run_refused(daemon, "burst of 900 IOPS is below the max of 1000",
                "lunctl volume set tank/db --max-iops 1000");
    run_refused(daemon, "--burst-iops 0", "lunctl volume set tank/db --max-iops 0");
    run_refused(daemon, "needs a max", "lunctl volume create tank/x --size 1M --burst-iops 5");
    json_t *volumes = lunctl_json(daemon, "volume list");
    assert_int_equal(json_array_size(volumes), 1);
    assert_int_equal(json_number_at(volumes, "0.max_iops"), 500);
    assert_int_equal(json_number_at(volumes, "0.burst_iops"), 900);
}

static void minimum_is_stored_and_must_fit_the_limits(void **state)
{
    struct daemon *daemon = *state;
    start_volume(daemon, "--min-iops 2k --max-iops 5k");
    run_refused(daemon, "minimum of 6000 IOPS is above the max of 5000",
                "lunctl volume set tank/db --min-iops 6000");
    run_refused(daemon, "minimum of 2000 IOPS is above the max of 100",
                "lunctl volume set tank/db --max-iops 100");
    run_refused(daemon, "minimum of 2000 IOPS does not fit in the max bandwidth of 8 KiB",
                "lunctl volume set tank/db --max-bandwidth 8K");
    run_refused(daemon, "minimum of 9 IOPS is above the max of 8",
                "lunctl volume create tank/x --size 1M --min-iops 9 --max-iops 8");
    assert_int_not_equal(run(daemon, "lunctl volume set tank/db --min-iops -5").status, 0);

    daemon_restart(daemon, SIGKILL);
    assert_int_equal(json_number_at(lunctl_json(daemon, "volume show tank/db"), "min_iops"), 2000);
    run_ok(daemon, "lunctl volume show tank/db | grep -E '^Min IOPS +2000$'");
    run_ok(daemon, "lunctl volume set tank/db --min-iops 0 --max-iops 100");
}

static bool status_warns(struct daemon *daemon)
{
    return strstr(run_ok(daemon, "lunctl status"), "tank: The minimums add up to more than");
}

static void status_says_while_minimums_cannot_be_met(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    const char *slow = "--filter=noparallel --filter=delay memory 128M serialize=all-requests "
                       "rdelay=2ms";
    run_ok(daemon, "lunctl pool create tank --level 0 '%s'",
           host_nbdkit(daemon, "slow.sock", slow).uri);
    run_ok(daemon, "lunctl volume create tank/db --size 1M --min-iops 100000");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_nbd_ok(nbd_pwrite(nbd, (char[BLOCK_BYTES]){ 1 }, BLOCK_BYTES, 0, 0));
    assert_false(status_warns(daemon));

    pid_t load = spawn(daemon,
                       "fio --name=load --ioengine=nbd --uri='%s' --rw=randread --size=4k "
                       "--iodepth=64 --time_based --runtime=600 --thread --output=fio.out",
                       daemon_uri(daemon, "tank/db"));
    await_true(status_warns(daemon));
    await_true(json_number_at(lunctl_json(daemon, "pool show tank"), "minimums_percent") < 5);
    reap(daemon, load, SIGKILL);
    await_true(!status_warns(daemon));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(max_iops_hold_over_all_connections_together),
        daemon_test(large_requests_pay_by_size_and_complete),
        daemon_test(trims_are_not_charged_by_size),
        daemon_test(burst_runs_above_the_max_and_below_its_own_rate),
        daemon_test(max_returns_when_the_credit_is_spent),
        daemon_test(limit_changes_under_load),
        daemon_test(backlog_holds_up_no_other_volume),
        daemon_test(backlog_of_a_client_that_left_is_dropped),
        daemon_test(backlog_does_not_hold_up_a_stop_and_limits_outlast_it),
        daemon_test(nonsense_is_refused_and_changes_nothing),
        daemon_test(minimum_is_stored_and_must_fit_the_limits),
        daemon_test(status_says_while_minimums_cannot_be_met),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
