/* What a real lund does when SSDs that write back are lost, and when they return. */
#include <errno.h>
#include <string.h>

#include "tests/support/caches.h"
#include "tests/support/control.h"
#include "tests/support/host.h"
#include "tests/support/scatter.h"
#include "tests/support/workload.h"

#define SSD_BYTES (256 * MIB)
#define AT_STAKE "Only the cache has what was written since"

enum { BLOCKS = 512, DIRTY_FIRST = 100, DIRTY_COUNT = 50 };

static void one_ssd_that_fails_in_use_loses_nothing(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "truncate -s 64M .far ssd new");
    struct nbdkit far = host_nbdkit(daemon, "far.sock", "file .far");
    run_ok(daemon, "lunctl cache add tank --mode write-back '%s' ssd", far.uri);
    keep_writing(daemon, 1000);
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    workload_run(&workload, 8 * MIB);
    assert_true(cache_figure(daemon, "dirty_bytes") > 0);

    reap(daemon, far.pid, SIGKILL);
    workload_run(&workload, 8 * MIB);
    await_true(cache_is(daemon, "paused"));
    workload_run(&workload, MIB);
    assert_int_equal(cache_figure(daemon, "dirty_bytes"), 0);
    assert_contains(run_ok(daemon, "lunctl status"), "paused for lack of a mirror");
    run_refused(daemon, "is failed", "lunctl status --check");
    run_refused(daemon, "lunctl cache remove tank 3",
                "lunctl cache set tank --mode write-back --risk-data-loss");

    run_ok(daemon, "lunctl cache replace tank 3 new && lunctl status --check");
    await_true(cache_figure(daemon, "dirty_bytes") > 0);
    workload_run_and_kill(&workload, 4 * MIB);
    daemon_start(daemon, NULL);
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void either_ssd_alone_has_every_answered_write(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    add_write_back(daemon, 2, 64 * MIB);
    struct workload workload = workload_create(daemon, "tank/db", 16 * MIB);
    for (int lost = 0; lost < 2; lost++) {
        workload_run_and_kill(&workload, 8 * MIB);
        run_ok(daemon, "mv ssd%d .away", lost);
        daemon_start(daemon, NULL);
        workload_verify(&workload);
        await_true(cache_is(daemon, "paused"));
        workload_run(&workload, 4 * MIB);

        /* It returns with old segments, and write-back resumes. */
        daemon_stop(daemon);
        run_ok(daemon, "mv .away ssd%d", lost);
        daemon_start(daemon, NULL);
        await_true(cache_is(daemon, "active") && pool_is(daemon, "tank", "healthy"));
        workload_verify(&workload);
    }
    workload_destroy(&workload);
}

static void drain_that_needs_an_absent_ssd_says_so(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    add_write_back(daemon, 2, 64 * MIB);
    keep_writing(daemon, 10);
    run_ok(daemon, "qemu-io -f raw -c 'write -P 0x7a 0 4k' '%s'", daemon_uri(daemon, "tank/db"));
    daemon_stop(daemon);
    run_ok(daemon,
           "mv ssd1 .away && truncate -s 64M new && echo rot | dd of=ssd0 conv=notrunc bs=1 "
           "seek=$(LC_ALL=C grep -Fabom 1 $(printf z%%.0s $(seq 4096)) ssd0 | cut -d : -f 1)");

    daemon_start(daemon, NULL);
    const char *remedy = "lunctl cache remove tank 4";
    await_true(strstr(run_ok(daemon, "lunctl status"), remedy));
    run_refused(daemon, remedy, "lunctl cache set tank --mode write-through");
    run_refused(daemon, "change is recorded", "lunctl cache add tank new");

    run_ok(daemon, "%s", remedy);
    assert_true(cache_is(daemon, "active"));
    assert_contains(run_ok(daemon, "lunctl pool lost tank"), "tank/db");
}

static void await_refusal_to_open(struct daemon *daemon)
{
    await_true(strstr(run_ok(daemon, "lunctl status"), AT_STAKE));
    assert_true(pool_is(daemon, "tank", "failed"));
    assert_contains(pool_text(daemon, "tank", "reason"), "lunctl pool import tank --discard-cache");
    assert_int_not_equal(run(daemon, "nbdinfo '%s'", daemon_uri(daemon, "tank/db")).status, 0);
}

static void pool_suspends_without_its_ssds_and_resumes_whole_when_they_return(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "mkdir far && truncate -s 256M far/0 far/1");
    pid_t server = host_nbdkit(daemon, "far.sock", "file dir=far").pid;
    run_ok(daemon, "lunctl cache add tank --mode write-back 'nbd+unix:///0?socket=far.sock' "
                   "'nbd+unix:///1?socket=far.sock'");
    keep_writing(daemon, 10);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, 0, BLOCKS, 1);

    reap(daemon, server, SIGKILL);
    await_true(strstr(run_ok(daemon, "lunctl status"), AT_STAKE));
    assert_true(pool_is(daemon, "tank", "suspended"));
    assert_contains(pool_text(daemon, "tank", "reason"), "lunctl pool import tank --discard-cache");
    run_ok(daemon, "rm far.sock*");
    host_nbdkit(daemon, "far.sock", "file dir=far");
    scatter_read(nbd, 0, BLOCKS, 1);
}

/* Leaves lund stopped and the SSDs in away/. Version 1 of tank/db is on the data drives. Version 2
 * of some of it, and every second block of tank/holey, are only in the cache. */
static void lose_dirty_cache(struct daemon *daemon)
{
    start_array(daemon, NULL);
    run_ok(
        daemon,
        "lunctl volume create tank/holey --size 1M && lunctl volume create tank/sound --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db"),
                      *holey = daemon_connect(daemon, "tank/holey");
    scatter_write(nbd, 0, BLOCKS, 1);
    add_write_back(daemon, 2, SSD_BYTES);
    keep_writing(daemon, 10);
    scatter_write(nbd, DIRTY_FIRST, DIRTY_COUNT, 2);
    for (int i = 0; i < 30; i++)
        scatter_write(holey, 2 * i, 1, 1);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && mv ssd0 ssd1 away");
}

static void pool_without_its_ssds_stays_closed_until_one_returns(void **state)
{
    struct daemon *daemon = *state;
    lose_dirty_cache(daemon);
    const char *before = fingerprint(daemon, "d0 d1 d2");
    daemon_start(daemon, NULL);
    await_refusal_to_open(daemon);
    run_refused(daemon, AT_STAKE, "lunctl pool import tank");
    run_refused(daemon, AT_STAKE, "lunctl cache remove tank");
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), before);

    run_ok(daemon, "mv away/ssd1 moved");
    await_true(!run(daemon, "lunctl volume show tank/db").status);
    scatter_read(daemon_connect(daemon, "tank/db"), DIRTY_FIRST, DIRTY_COUNT, 2);
    assert_contains(run_ok(daemon, "lunctl pool lost tank"), "No block");
}

static void discard_spares_a_cache_that_is_there(void **state)
{
    struct daemon *daemon = *state;
    lose_dirty_cache(daemon);
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool export tank && mv away/ssd0 .");
    assert_contains(run_ok(daemon, "lunctl pool import tank --discard-cache"), "Nothing had to be");
    scatter_read(daemon_connect(daemon, "tank/db"), DIRTY_FIRST, DIRTY_COUNT, 2);
}

static void assert_dirty_range_is_lost(struct daemon *daemon)
{
    json_t *ranges = json_at(lunctl_json(daemon, "volume lost tank/db"), "ranges");
    assert_int_equal(json_array_size(ranges), 1);
    assert_int_equal(json_number_at(ranges, "0.offset_bytes"), DIRTY_FIRST * BLOCK_BYTES);
    assert_int_equal(json_number_at(ranges, "0.length_bytes"), DIRTY_COUNT * BLOCK_BYTES);

    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    char block[BLOCK_BYTES];
    for (uint64_t i = DIRTY_FIRST; i < DIRTY_FIRST + DIRTY_COUNT; i++)
        assert_nbd_fails(nbd_pread(nbd, block, sizeof block, i * BLOCK_BYTES, 0), EIO);
    scatter_read(nbd, 0, DIRTY_FIRST, 1);
    scatter_read(nbd, DIRTY_FIRST + DIRTY_COUNT, BLOCKS - DIRTY_FIRST - DIRTY_COUNT, 1);
}

static void discard_lists_what_is_lost_until_it_is_rewritten(void **state)
{
    struct daemon *daemon = *state;
    const char *began = run_ok(daemon, "date -u '+%%F %%T UTC'");
    lose_dirty_cache(daemon);
    const char *ended = run_ok(daemon, "date -u '+%%F %%T UTC'");
    daemon_start(daemon, NULL);

    const char *said =
        run_ok(daemon, "lunctl pool import tank --discard-cache >said; tr -s ' ' <said");
    const char *time = pool_text(daemon, "tank", "cache_discarded_to");
    assert_contains(said, time);
    assert_contains(said, "but has lost blocks");
    assert_true(strncmp(began, time, strlen(time)) <= 0 && strcmp(time, ended) <= 0);
    assert_contains(said, "\ntank/db 409600 204800\n");
    assert_contains(said, "lunctl volume lost tank/holey --from 163840\n");
    assert_null(strstr(said, "tank/sound"));
    json_t *rest = lunctl_json(daemon, "volume lost tank/holey --from 163840");
    assert_int_equal(json_array_size(json_at(rest, "ranges")), 10);
    assert_true(json_is_null(json_at(rest, "more_from")));
    assert_dirty_range_is_lost(daemon);
    run_refused(daemon, "beyond repair", "lunctl status --check");

    daemon_restart(daemon, SIGKILL);
    assert_contains(run_ok(daemon, "lunctl pool lost tank"), "409600");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, DIRTY_FIRST, DIRTY_COUNT, 3);
    scatter_read(nbd, DIRTY_FIRST, DIRTY_COUNT, 3);
    assert_contains(run_ok(daemon, "lunctl volume lost tank/db"), "No block");
}

static void ssd_that_returns_after_a_discard_is_not_believed(void **state)
{
    struct daemon *daemon = *state;
    lose_dirty_cache(daemon);
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool import tank --discard-cache");
    add_write_back(daemon, 2, SSD_BYTES);
    keep_writing(daemon, 10);
    scatter_write(daemon_connect(daemon, "tank/db"), BLOCKS, BLOCKS, 4);
    daemon_kill(daemon);

    /* The old ones have the ids of the new ones, and now their paths too. */
    run_ok(daemon, "mv ssd0 new0 && mv ssd1 new1 && mv away/ssd? .");
    daemon_start(daemon, NULL);
    assert_true(pool_is(daemon, "tank", "healthy"));
    assert_dirty_range_is_lost(daemon);
    scatter_read(daemon_connect(daemon, "tank/db"), BLOCKS, BLOCKS, 4);

    run_refused(daemon, "has left pool tank", "lunctl cache add tank ssd0");
    run_ok(daemon, "lunctl cache add tank ssd0 --force");
    assert_dirty_range_is_lost(daemon);
}

static void late_ssds_are_waited_for(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "mkdir far && truncate -s 256M far/0 far/1");
    run_ok(daemon, "ln -s %s late0 && ln -s %s late1",
           host_loop(daemon, "far/0", (struct loop_options){}),
           host_loop(daemon, "far/1", (struct loop_options){}));
    run_ok(daemon, "lunctl cache add tank --mode write-back late0 late1");
    scatter_write(daemon_connect(daemon, "tank/db"), 0, BLOCKS, 1);
    daemon_kill(daemon);

    run_ok(daemon, "mv late? far");
    daemon_launch(daemon, "drive_wait_seconds = 3600;");
    daemon_await_log(daemon, "waits for the drive");
    run_ok(daemon, "mv far/late0 .");
    await_true(strstr(pool_text(daemon, "tank", "reason"), "late1"));
    run_ok(daemon, "mv far/late1 .");
    daemon_await_ready(daemon);
    assert_true(pool_is(daemon, "tank", "healthy") && cache_is(daemon, "active"));
    scatter_read(daemon_connect(daemon, "tank/db"), 0, BLOCKS, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(one_ssd_that_fails_in_use_loses_nothing),
        daemon_test(either_ssd_alone_has_every_answered_write),
        daemon_test(drain_that_needs_an_absent_ssd_says_so),
        host_test(pool_suspends_without_its_ssds_and_resumes_whole_when_they_return),
        daemon_test(pool_without_its_ssds_stays_closed_until_one_returns),
        daemon_test(discard_spares_a_cache_that_is_there),
        daemon_test(discard_lists_what_is_lost_until_it_is_rewritten),
        daemon_test(ssd_that_returns_after_a_discard_is_not_believed),
        host_test(late_ssds_are_waited_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
