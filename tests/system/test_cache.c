/* The SSD cache of a real lund, judged by what it spares the data drives. */
#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/support/scatter.h"

enum { HOT_BLOCKS = 1000, VOLUME_BLOCKS = EXPORT_BYTES / BLOCK_BYTES };

static struct nbd_handle *start_pool(struct daemon *daemon)
{
    start_array(daemon, NULL);
    return daemon_connect(daemon, "tank/db");
}

static void add_cache(struct daemon *daemon, unsigned count)
{
    run_ok(daemon, "lunctl cache add tank --mode write-through %s",
           make_drives(daemon, "ssd", count, 16 * MIB));
}

static struct nbd_handle *restart(struct daemon *daemon, int signal)
{
    daemon_restart(daemon, signal);
    return daemon_connect(daemon, "tank/db");
}

/* Verifies the hot set, and returns how many blocks that read from the data drives. */
static uint64_t read_hot_set(struct daemon *daemon, struct nbd_handle *nbd, uint64_t version)
{
    uint64_t before = drive_total(daemon, "data", "read_bytes");
    scatter_read(nbd, 0, HOT_BLOCKS, version);
    return (drive_total(daemon, "data", "read_bytes") - before) / BLOCK_BYTES;
}

/* On a busy machine the cache may decline some offers, so one pass need not be enough. */
static void warm_up(struct daemon *daemon, struct nbd_handle *nbd, uint64_t version)
{
    await_true(read_hot_set(daemon, nbd, version) == 0);
}

/* After a restart the map's pages are read again, so count the cache's misses instead. */
static uint64_t count_misses(struct daemon *daemon, struct nbd_handle *nbd, uint64_t version)
{
    uint64_t before = cache_figure(daemon, "hits");
    scatter_read(nbd, 0, HOT_BLOCKS, version);
    return HOT_BLOCKS - (cache_figure(daemon, "hits") - before);
}

static struct nbd_handle *start_warm(struct daemon *daemon, unsigned ssd_count)
{
    struct nbd_handle *nbd = start_pool(daemon);
    add_cache(daemon, ssd_count);
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    warm_up(daemon, nbd, 1);
    return nbd;
}

static void hits_spare_the_data_drives_from_add_to_remove(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_pool(daemon);
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    for (int pass = 0; pass < 2; pass++)
        assert_true(read_hot_set(daemon, nbd, 1) >= HOT_BLOCKS);

    add_cache(daemon, 1);
    assert_true(read_hot_set(daemon, nbd, 1) >= HOT_BLOCKS);
    assert_int_equal(cache_figure(daemon, "misses"), HOT_BLOCKS);
    warm_up(daemon, nbd, 1);
    assert_int_equal(count_misses(daemon, nbd, 1), 0);
    assert_int_equal(cache_figure(daemon, "used_bytes"), HOT_BLOCKS * BLOCK_BYTES);

    run_ok(daemon, "lunctl cache remove tank");
    assert_true(read_hot_set(daemon, nbd, 1) >= HOT_BLOCKS);
    restart(daemon, SIGKILL);
    json_t *pool = lunctl_json(daemon, "pool show tank");
    assert_true(json_is_null(json_at(pool, "cache")));
    assert_int_equal(json_array_size(json_at(pool, "drives")), 3);
    /* The drive is free again. */
    run_ok(daemon, "lunctl cache add tank --mode write-through ssd0");
}

static void writes_are_cached_and_never_leave_a_stale_hit(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_warm(daemon, 1);
    scatter_write(nbd, 0, HOT_BLOCKS, 2);
    assert_in_range(count_misses(daemon, nbd, 2), 0, HOT_BLOCKS - 1);

    assert_int_equal(nbd_trim(nbd, HOT_BLOCKS * BLOCK_BYTES, 0, 0), 0);
    scatter_read(nbd, 0, HOT_BLOCKS, 0);
    scatter_read(restart(daemon, SIGKILL), 0, HOT_BLOCKS, 0);
}

static void cache_is_warm_after_a_stop(void **state)
{
    struct daemon *daemon = *state;
    start_warm(daemon, 2);
    struct nbd_handle *nbd = restart(daemon, SIGTERM);
    await_true(cache_figure(daemon, "used_bytes") == HOT_BLOCKS * BLOCK_BYTES);
    assert_int_equal(count_misses(daemon, nbd, 1), 0);
}

static void cache_is_warm_after_a_kill(void **state)
{
    struct daemon *daemon = *state;
    start_warm(daemon, 1);
    await_true(drive_total(daemon, "cache", "write_bytes") >= HOT_BLOCKS * BLOCK_BYTES);
    struct nbd_handle *nbd = restart(daemon, SIGKILL);
    /* The kill may cost the slabs that were being filled or written. */
    await_true(cache_figure(daemon, "used_bytes") >= HOT_BLOCKS / 2 * BLOCK_BYTES);
    assert_in_range(count_misses(daemon, nbd, 1), 0, HOT_BLOCKS / 2);
}

static void cache_is_warm_after_a_handover_and_a_takeover(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_warm(daemon, 2);
    /* The handover writes every slab, so the kill after it has nothing to lose. */
    for (const int *signal = (const int[]){ SIGTERM, SIGKILL, 0 }; *signal; signal++) {
        controllers_start(daemon, NULL);
        controllers_end(daemon, controllers_owner(daemon, "tank"), *signal);
        scatter_read(nbd, HOT_BLOCKS, 1, 0);
        await_true(cache_figure(daemon, "used_bytes") == HOT_BLOCKS * BLOCK_BYTES);
        assert_int_equal(count_misses(daemon, nbd, 1), 0);
    }
}

static void backup_and_random_scan_leave_the_hot_set(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_warm(daemon, 1);
    run_ok(daemon, "qemu-io -f raw -c 'write -P 7 8M 56M' '%s'", daemon_uri(daemon, "tank/db"));
    run_ok(daemon, "nbdcopy '%s' null:", daemon_uri(daemon, "tank/db"));
    assert_in_range(count_misses(daemon, nbd, 1), 0, HOT_BLOCKS / 100);

    scatter_write(nbd, VOLUME_BLOCKS / 2, VOLUME_BLOCKS / 2, 1);
    scatter_read(nbd, VOLUME_BLOCKS / 2, VOLUME_BLOCKS / 2, 1);
    assert_in_range(count_misses(daemon, nbd, 1), 0, HOT_BLOCKS / 100);
}

static void scribbled_cache_drive_does_no_harm(void **state)
{
    struct daemon *daemon = *state;
    start_warm(daemon, 1);
    struct nbd_handle *nbd = restart(daemon, SIGTERM);
    run_ok(daemon, "dd if=/dev/urandom of=ssd0 bs=1M seek=1 count=14 conv=notrunc,fsync");
    assert_in_range(count_misses(daemon, nbd, 1), HOT_BLOCKS / 2, HOT_BLOCKS);
    warm_up(daemon, nbd, 1);
    assert_int_equal(json_number_at(lunctl_json(daemon, "pool show tank"), "lost_blocks"), 0);
}

static void cache_drive_that_fails_in_use_loses_nothing(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_pool(daemon);
    pid_t server = spawn(daemon, "nbdkit -f -U ssd.sock -P ssd.pid memory 16M");
    await_true(run(daemon, "test -s ssd.pid").status == 0);
    run_ok(daemon, "lunctl cache add tank --mode write-through 'nbd+unix:///?socket=%s/ssd.sock'",
           daemon->dir);
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    warm_up(daemon, nbd, 1);

    reap(daemon, server, SIGKILL);
    scatter_read(nbd, 0, HOT_BLOCKS, 1);
    scatter_write(nbd, 0, HOT_BLOCKS, 2);
    scatter_read(nbd, 0, HOT_BLOCKS, 2);
    json_t *pool = lunctl_json(daemon, "pool show tank");
    assert_string_equal(json_text_at(pool, "drives.3.state"), "failed");
    assert_int_equal(json_number_at(pool, "cache.usable_bytes"), 0);
    run_ok(daemon, "lunctl cache remove tank");
    assert_string_equal(json_text_at(lunctl_json(daemon, "pool show tank"), "state"), "healthy");
}

static void pool_opens_without_a_cache_drive_and_uses_the_other(void **state)
{
    struct daemon *daemon = *state;
    start_warm(daemon, 2);
    daemon_kill(daemon);
    run_ok(daemon, "mv ssd0 .away");
    daemon_start(daemon, NULL);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    warm_up(daemon, nbd, 1);
    assert_int_equal(cache_figure(daemon, "usable_bytes"), 14 * MIB);

    /* It comes back with old copies. */
    scatter_write(nbd, 0, HOT_BLOCKS, 2);
    daemon_stop(daemon);
    run_ok(daemon, "mv .away ssd0");
    daemon_start(daemon, NULL);
    warm_up(daemon, daemon_connect(daemon, "tank/db"), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(hits_spare_the_data_drives_from_add_to_remove),
        daemon_test(writes_are_cached_and_never_leave_a_stale_hit),
        daemon_test(cache_is_warm_after_a_stop),
        daemon_test(cache_is_warm_after_a_kill),
        daemon_test(cache_is_warm_after_a_handover_and_a_takeover),
        daemon_test(backup_and_random_scan_leave_the_hot_set),
        daemon_test(scribbled_cache_drive_does_no_harm),
        daemon_test(cache_drive_that_fails_in_use_loses_nothing),
        daemon_test(pool_opens_without_a_cache_drive_and_uses_the_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
