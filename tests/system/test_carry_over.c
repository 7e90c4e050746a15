/* What a pool's next owner goes on with: counters, credit, the cache and running tasks. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/support/host.h"
#include "tests/support/scatter.h"

enum { HOT_BLOCKS = 1000 };

static void start_pair(struct daemon *daemon)
{
    start_array(daemon, NULL);
    controllers_start(daemon, NULL);
}

static void save_counters(struct daemon *daemon, const char *file)
{
    run_ok(daemon,
           "lunctl --json status | jq '.pools[0] | {repaired_blocks, moved_blocks, "
           "cache: (.cache | {hits, misses, destaged_blocks, bypassed_blocks}), "
           "drives: [.drives[] | {reads, writes, flushes, read_bytes, write_bytes, "
           "checksum_errors, total: .stats.total}], volumes: [.volumes[].stats.total], "
           "starts: [.drives[], .volumes[] | .stats.started_ns]} "
           "| del(.. | .latency_us?)' >%s",
           file);
}

static void no_counter_goes_backwards(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    add_write_back(daemon, 2, 16 * MIB);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");

    static const int signals[] = { SIGKILL, SIGTERM, SIGKILL };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++) {
        scatter_write(nbd, 0, 2 * HOT_BLOCKS, i + 1);
        scatter_read(nbd, 0, 2 * HOT_BLOCKS, i + 1);
        save_counters(daemon, "before");
        controllers_fail_over(daemon, "tank", signals[i]);
        save_counters(daemon, "after");
        assert_string_equal(
            run_ok(daemon, "jq -sc '. as [$before, $after] | [$before | paths(numbers) as $path | "
                           "select(getpath($path) > ($after | getpath($path))) | $path], "
                           "$before.starts == $after.starts' before after"),
            "[]\ntrue\n");
    }
    json_t *stats = json_at(lunctl_json(daemon, "volume show tank/db"), "stats");
    assert_int_equal(json_number_at(stats, "total.writes"), ARRAY_COUNT(signals) * 2 * HOT_BLOCKS);
    assert_true(cache_figure(daemon, "hits") && cache_figure(daemon, "destaged_blocks"));
}

static void new_volume_inherits_nothing_of_an_old_one(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, 0, 10, 1);
    daemon_disconnect(daemon, nbd);
    controllers_fail_over(daemon, "tank", SIGKILL);
    run_ok(daemon, "lunctl volume destroy tank/db --yes && lunctl volume create tank/db --size 1M");
    assert_true(json_is_null(json_at(lunctl_json(daemon, "volume show tank/db"), "stats")));
}

static uint64_t burst_credit(struct daemon *daemon)
{
    return json_number_at(lunctl_json(daemon, "volume show tank/db"), "burst_credit");
}

static void spent_credit_stays_spent(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1 --burst-iops 10001 --burst-seconds 1");
    assert_int_equal(burst_credit(daemon), 10000);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");

    /* It earns one a second, so the margin is many minutes. */
    static const int signals[] = { SIGKILL, SIGTERM };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++) {
        scatter_read(nbd, 0, 2000, 0);
        uint64_t left = burst_credit(daemon);
        assert_true(left < 9000);
        controllers_fail_over(daemon, "tank", signals[i]);
        assert_in_range(burst_credit(daemon), left, left + 900);
    }
}

static uint64_t count_misses(struct daemon *daemon, struct nbd_handle *nbd)
{
    uint64_t before = cache_figure(daemon, "misses");
    scatter_read(nbd, 0, HOT_BLOCKS, 1);
    return cache_figure(daemon, "misses") - before;
}

static void cache_is_warm_after_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    run_ok(daemon, "lunctl cache add tank %s", make_drives(daemon, "ssd", 1, 16 * MIB));
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    await_true(!count_misses(daemon, nbd));
    await_true(drive_total(daemon, "cache", "write_bytes") >= HOT_BLOCKS * BLOCK_BYTES);

    controllers_fail_over(daemon, "tank", SIGKILL);
    /* The kill may cost the slabs that were being filled or written. */
    await_true(cache_figure(daemon, "used_bytes") >= HOT_BLOCKS / 2 * BLOCK_BYTES);
    assert_in_range(count_misses(daemon, nbd), 0, HOT_BLOCKS / 2);
}

static void dirty_data_and_its_removal_outlast_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    /* Reads of its last quarter, where dirty data is, wait while "hold" exists. So does destaging.
     */
    run_ok(daemon, "mkdir far && truncate -s 32M far/ssd");
    struct nbdkit ssd = host_nbdkit(
        daemon, "ssd.sock",
        "eval get_size='echo 32M' thread_model='echo parallel' flush=true "
        "pread='while [ -e hold -a $(($4 >> 20)) -ge 23 -a $(($4 >> 20)) -lt 31 ]; do sleep 0.1; "
        "done; dd if=far/ssd skip=$4 count=$3 bs=1M iflag=skip_bytes,count_bytes status=none' "
        "pwrite='dd of=far/ssd seek=$4 bs=1M oflag=seek_bytes conv=notrunc status=none'");
    run_ok(daemon, "lunctl cache add tank --mode write-back --risk-data-loss '%s'", ssd.uri);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    write_file("hold", "");
    scatter_write(nbd, 0, 256, 1);
    spawn(daemon, "lunctl cache remove tank >remover.log 2>&1");
    await_true(!run(daemon, "lunctl --json drive list | jq -e '.[3].leaving'").status);

    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_true(cache_is(daemon, "draining"));
    assert_int_equal(cache_figure(daemon, "dirty_bytes"), 256 * BLOCK_BYTES);
    unlink("hold");
    await_true(json_is_null(lunctl_json(daemon, "cache show tank")));
    scatter_read(nbd, 0, 256, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(no_counter_goes_backwards),
        daemon_test(new_volume_inherits_nothing_of_an_old_one),
        daemon_test(spent_credit_stays_spent),
        daemon_test(cache_is_warm_after_a_takeover),
        daemon_test(dirty_data_and_its_removal_outlast_a_takeover),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
