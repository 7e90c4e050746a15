/* The write-back cache of a real lund: its commands, and what it promises while its SSDs work. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/caches.h"
#include "tests/support/control.h"
#include "tests/support/host.h"
#include "tests/support/scatter.h"
#include "tests/support/workload.h"

enum { HOT_BLOCKS = 1000 };

static struct nbd_handle *start_cached(struct daemon *daemon)
{
    start_array(daemon, NULL);
    add_write_back(daemon, 2, 256 * MIB);
    return daemon_connect(daemon, "tank/db");
}

/* Like start_array, with an nbdkit that serves the drives from the folder far. Returns its pid. */
static pid_t start_on_far_drives(struct daemon *daemon, const char *arguments)
{
    daemon_start(daemon, NULL);
    run_ok(daemon, "mkdir far && truncate -s 128M far/0 far/1 far/2");
    pid_t server = host_nbdkit(daemon, "far.sock", arguments).pid;
    run_ok(daemon,
           "lunctl pool create tank --level 5 $(seq -f 'nbd+unix:///%%g?socket=far.sock' 0 2)");
    run_ok(daemon, "lunctl volume create tank/db --size 64M");
    return server;
}

static void single_ssd_writes_back_only_with_the_flag(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    make_drives(daemon, "ssd", 3, 32 * MIB);
    run_refused(daemon, "has no cache", "lunctl cache set tank --mode write-back --dry-run");
    const char *before = fingerprint(daemon, "ssd0");
    run_refused(daemon, "--risk-data-loss", "lunctl cache add tank --mode write-back ssd0");
    run_refused(daemon, "--risk-data-loss",
                "lunctl cache add new --mode write-back ssd0 --dry-run");
    assert_string_equal(fingerprint(daemon, "ssd0"), before);
    run_ok(daemon, "lunctl cache add tank ssd0");
    run_refused(daemon, "--risk-data-loss", "lunctl cache set tank --mode write-back");
    assert_contains(run_ok(daemon, "lunctl cache set tank --mode WriteBack --risk-data-loss"),
                    "not mirrored");
    daemon_restart(daemon, SIGKILL);
    assert_contains(run_ok(daemon, "lunctl status"), "not mirrored");

    /* The flag lasts through a replacement, but not beyond a second SSD. */
    assert_contains(run_ok(daemon, "lunctl cache replace tank ssd0 ssd1"), "not mirrored");
    assert_int_equal(json_number_at(lunctl_json(daemon, "cache add tank ssd2"), "copies"), 2);
    assert_contains(run_ok(daemon, "lunctl cache remove tank ssd1"), "paused for lack of a mirror");
    assert_contains(run_ok(daemon, "lunctl status"), "paused for lack of a mirror");
}

static void ssds_are_found_if_a_kill_kept_them_out_of_the_record(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "mkdir away && truncate -s 32M away/0 away/1");
    run_ok(daemon, "lunctl cache add tank --mode write-back away/0 away/1");
    daemon_kill(daemon);
    run_ok(daemon, "jq 'del(.pools[].drives[] | select(.path | contains(\"/away/\")))' pools.json "
                   ">cut && ! cmp -s cut pools.json && mv cut pools.json");
    daemon_start(daemon, NULL);
    assert_string_equal(json_text_at(lunctl_json(daemon, "pool show tank"), "state"), "healthy");
}

static void cache_that_survives_less_than_its_pool_says_so(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 6 %s", make_drives(daemon, "d", 4, 128 * MIB));
    make_drives(daemon, "ssd", 3, 16 * MIB);
    const char *warning = "survives the loss of 1 SSD, but the pool that of 2 drives";
    assert_contains(run_ok(daemon, "lunctl cache add tank --mode write-back ssd0 ssd1"), warning);
    assert_contains(run_ok(daemon, "lunctl status"), warning);

    json_t *cache = lunctl_json(daemon, "cache add tank ssd2");
    assert_int_equal(json_number_at(cache, "copies"), 3);
    assert_int_equal(json_array_size(json_at(cache, "warnings")), 0);
}

static void advised_memory_indexes_the_whole_ssd(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    run_ok(daemon, "lunctl pool create other --level 0 %s", make_drives(daemon, "e", 1, 128 * MIB));
    const char *said =
        run_ok(daemon, "lunctl cache add tank %s", make_drives(daemon, "ssd", 1, 2 * GIB));
    assert_true(cache_figure(daemon, "usable_bytes") < cache_figure(daemon, "size_bytes"));
    const char *setting = format_text(daemon, "memory = \"%juM\";",
                                      cache_figure(daemon, "memory_for_all_bytes") / MIB);
    assert_contains(said, setting);
    assert_contains(run_ok(daemon, "lunctl status"), setting);

    daemon_stop(daemon);
    daemon_start(daemon, setting);
    assert_int_equal(cache_figure(daemon, "usable_bytes"), cache_figure(daemon, "size_bytes"));
    assert_null(strstr(run_ok(daemon, "lunctl status"), "memory"));
}

static void cache_drives_are_named_by_path_link_or_id(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    add_write_back(daemon, 5, 16 * MIB);
    run_refused(daemon, "has no cache drive", "lunctl cache remove tank ssd0 d0");
    run_refused(daemon, "no cache drive \"0\"",
                "truncate -s 16M new; lunctl cache replace tank 0 new");
    run_refused(daemon, "cache remove tank 4", "lunctl cache replace tank ssd0 ssd1 --force");
    assert_int_equal(json_array_size(json_at(lunctl_json(daemon, "cache show tank"), "drives")), 5);

    run_ok(daemon, "ln -s ssd1 link");
    json_t *left = json_at(lunctl_json(daemon, "cache remove tank ./ssd0 link 5"), "drives");
    assert_int_equal(json_array_size(left), 2);
    assert_contains(json_text_at(left, "0"), "/ssd3");
    run_ok(daemon, "lunctl cache add tank ssd0 ssd1 ssd2");
}

static void cache_of_eight_ssds_takes_a_replacement_but_no_ninth(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    add_write_back(daemon, POOL_MAX_CACHE_DRIVES, 16 * MIB);
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 256, 1);
    run_refused(daemon, "at most 8", "truncate -s 16M new; lunctl cache add tank new");
    json_t *drives = json_at(lunctl_json(daemon, "cache replace tank ssd0 new"), "drives");
    assert_int_equal(json_array_size(drives), POOL_MAX_CACHE_DRIVES);
    assert_contains(json_text_at(drives, "7"), "/new");
    daemon_restart(daemon, SIGKILL);
    scatter_read(daemon_connect(daemon, "tank/db"), 0, 256, 1);
}

static void dump_and_apply_carry_the_mode_and_the_opt_out(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "truncate -s 16M ssd && lunctl cache add tank ssd && lunctl dump >through && "
                   "lunctl cache set tank --mode write-back --risk-data-loss && "
                   "lunctl volume set tank/db --uncached && lunctl dump >back");
    run_ok(daemon, "lunctl apply through && lunctl dump | cmp - through");
    run_refused(daemon, "single SSD", "grep -v risk_data_loss back | lunctl apply -");
    run_ok(daemon, "lunctl dump | cmp - through");
    assert_contains(run_ok(daemon, "lunctl apply back"), "not mirrored");
    run_ok(daemon, "lunctl dump | cmp - back && ! cmp back through");
    run_ok(daemon,
           "lunctl pool destroy tank --yes && lunctl apply back && lunctl dump | cmp - back");
}

static void fua_write_needs_no_data_drive(void **state)
{
    struct daemon *daemon = *state;
    pid_t server = start_on_far_drives(daemon, "file dir=far");
    add_write_back(daemon, 2, 256 * MIB);
    run_ok(daemon, "qemu-io -f raw -c 'write -f 0 4k' '%s'", daemon_uri(daemon, "tank/db"));

    kill(server, SIGSTOP);
    run_ok(daemon,
           "for i in $(seq 100); do echo write -f -P $i $((i * 8))k 4k; done | "
           "timeout 60 qemu-io -f raw '%s'",
           daemon_uri(daemon, "tank/db"));
    assert_true(cache_figure(daemon, "dirty_bytes") >= 100 * BLOCK_BYTES);
    daemon_kill(daemon);
    kill(server, SIGCONT);
    daemon_start(daemon, NULL);
    run_ok(daemon,
           "for i in $(seq 100); do echo read -P $i $((i * 8))k 4k; done | qemu-io -f raw '%s'",
           daemon_uri(daemon, "tank/db"));
}

static void idle_pool_destages_sorted_and_in_whole_stripes(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    /* Large enough that one of its segments takes all the writes. */
    add_write_back(daemon, 2, 2 * GIB);
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    pid_t writer = keep_writing(daemon, 10);
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    assert_true(cache_figure(daemon, "dirty_bytes") >= HOT_BLOCKS * BLOCK_BYTES);
    run_ok(daemon,
           "lunctl status | grep -A 1 'DIRTY  *HITS  *MISSES' | grep 'write-back .* MiB  *0  *0$'");

    uint64_t writes = drive_total(daemon, "data", "writes");
    reap(daemon, writer, SIGKILL);
    await_true(cache_figure(daemon, "dirty_bytes") == 0);
    assert_true(cache_figure(daemon, "destaged_blocks") >= HOT_BLOCKS);
    assert_in_range(drive_total(daemon, "data", "writes") - writes, 1, HOT_BLOCKS / 5);

    /* With nothing dirty, a stopped pool does not need its SSDs. */
    daemon_stop(daemon);
    run_ok(daemon, "rm ssd0 ssd1");
    daemon_start(daemon, NULL);
    scatter_read(daemon_connect(daemon, "tank/db"), 0, HOT_BLOCKS, 1);

    uint64_t reads = drive_total(daemon, "data", "reads");
    run_ok(daemon, "qemu-io -f raw -c 'read 0 %d' '%s'", HOT_BLOCKS * BLOCK_BYTES,
           daemon_uri(daemon, "tank/db"));
    assert_in_range(drive_total(daemon, "data", "reads") - reads, 1, HOT_BLOCKS / 5);
}

static void writes_go_on_long_after_the_cache_is_full(void **state)
{
    struct daemon *daemon = *state;
    start_on_far_drives(daemon, "--filter=delay file dir=far wdelay=5ms");
    add_write_back(daemon, 2, 16 * MIB);
    uint64_t blocks = 8 * cache_figure(daemon, "dirty_limit_bytes") / BLOCK_BYTES;
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_write(nbd, 0, blocks, 1);
    assert_true(cache_figure(daemon, "destaged_blocks") > 0 &&
                cache_figure(daemon, "bypassed_blocks") > 0);
    scatter_read(nbd, 0, blocks, 1);
}

static bool hot_set_only_hits(struct daemon *daemon)
{
    uint64_t hits = cache_figure(daemon, "hits");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    scatter_read(nbd, 0, HOT_BLOCKS, 1);
    daemon_disconnect(daemon, nbd);
    return cache_figure(daemon, "hits") - hits == HOT_BLOCKS;
}

static void dirty_and_clean_blocks_are_hits_after_a_restart(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_cached(daemon);
    keep_writing(daemon, 10);
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    daemon_restart(daemon, SIGKILL);
    assert_true(cache_figure(daemon, "dirty_bytes") > 0);
    await_true(cache_figure(daemon, "dirty_bytes") == 0);
    await_true(hot_set_only_hits(daemon));

    daemon_restart(daemon, SIGTERM);
    await_true(cache_figure(daemon, "used_bytes") >= HOT_BLOCKS * BLOCK_BYTES);
    assert_true(hot_set_only_hits(daemon));
}

static void uncached_volume_stays_off_the_ssds(void **state)
{
    struct daemon *daemon = *state;
    struct nbd_handle *nbd = start_cached(daemon);
    run_ok(daemon, "lunctl volume set tank/db --uncached");
    scatter_write(nbd, 0, HOT_BLOCKS, 1);
    daemon_restart(daemon, SIGKILL);
    for (int pass = 0; pass < 3; pass++)
        assert_false(hot_set_only_hits(daemon));
    assert_int_equal(cache_figure(daemon, "hits") + cache_figure(daemon, "used_bytes") +
                         cache_figure(daemon, "dirty_bytes") +
                         cache_figure(daemon, "destaged_blocks"),
                     0);

    run_ok(daemon, "lunctl volume set tank/db --uncached=no");
    await_true(hot_set_only_hits(daemon));
}

static void streams_bypass_the_cache(void **state)
{
    struct daemon *daemon = *state;
    start_cached(daemon);
    struct workload workload = workload_create(daemon, "tank/db", EXPORT_BYTES);
    workload_fill(&workload);
    assert_true(cache_figure(daemon, "bypassed_blocks") * BLOCK_BYTES >= EXPORT_BYTES - 5 * MIB);
    daemon_restart(daemon, SIGKILL);
    workload_verify(&workload);
    workload_verify(&workload);
    assert_in_range(cache_figure(daemon, "used_bytes"), 0, 5 * MIB);
    workload_destroy(&workload);
}

/* Runs a command of lunctl to its end, under checked requests. Returns what it printed. */
static const char *run_under_load(struct daemon *daemon, struct workload *workload,
                                  const char *command)
{
    workload_run(workload, 4 * MIB);
    unlink("status");
    pid_t pid = spawn(daemon, "sh -c 'lunctl %s >out; echo $? >status'", command);
    await_true((workload_run(workload, 2 * MIB), !access("status", F_OK)));
    reap(daemon, pid, 0);
    assert_string_equal(read_file(daemon, "status"), "0\n");
    return read_file(daemon, "out");
}

static bool records_an_ssd(struct daemon *daemon)
{
    return strstr(run_ok(daemon, "jq '.pools[].drives[].path' pools.json"), "/ssd");
}

static void every_change_finishes_under_a_steady_write_load(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    make_drives(daemon, "ssd", 4, 32 * MIB);
    keep_writing(daemon, 5000);
    struct workload workload = workload_create(daemon, "tank/db", 24 * MIB);

    run_under_load(daemon, &workload, "cache add tank --mode write-back ssd0 ssd1");
    run_under_load(daemon, &workload, "cache set tank --mode write-through");
    assert_int_equal(cache_figure(daemon, "dirty_bytes"), 0);
    run_under_load(daemon, &workload, "cache set tank --mode write-back");
    run_under_load(daemon, &workload, "cache replace tank ssd0 ssd2");
    run_under_load(daemon, &workload, "cache add tank ssd3");
    run_under_load(daemon, &workload, "cache remove tank ssd1");
    run_ok(daemon, "rm ssd0 ssd1");
    assert_true(cache_is(daemon, "active"));
    await_true(cache_figure(daemon, "dirty_bytes") > 0);
    assert_string_equal(run_under_load(daemon, &workload, "--json cache remove tank"), "null\n");
    assert_int_equal(count_users(daemon, "tank/busy"), 1);

    run_ok(daemon, "rm ssd2 ssd3");
    assert_false(records_an_ssd(daemon));
    daemon_restart(daemon, SIGKILL);
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void removal_shows_progress_and_survives_a_kill(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    /* Its reads of data wait while the file "hold" exists, and so does destaging. Each folder
     * "pass" lets one through. */
    run_ok(daemon, "mkdir far && truncate -s 32M far/ssd");
    struct nbdkit ssd = host_nbdkit(
        daemon, "ssd.sock",
        "eval get_size='echo 32M' thread_model='echo parallel' flush=true "
        "pread='while [ -e hold -a $4 -ge 1048576 ] && ! rmdir pass 2>/dev/null; "
        "do sleep 0.1; done; "
        "dd if=far/ssd skip=$4 count=$3 bs=1M iflag=skip_bytes,count_bytes status=none' "
        "pwrite='dd of=far/ssd seek=$4 bs=1M oflag=seek_bytes conv=notrunc status=none'");
    run_ok(daemon, "lunctl cache add tank --mode write-back --risk-data-loss '%s'", ssd.uri);
    write_file("hold", "");
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 256, 1);

    write_file("progress", "");
    pid_t remover = spawn(daemon, "lunctl --json cache remove tank 2>progress");
    await_true(
        strstr(read_file(daemon, "progress"), "[                              ] 1 MiB left"));
    await_true((mkdir("pass", 0700), cache_figure(daemon, "dirty_bytes") < MIB));
    await_true(!run(daemon, "grep -E '^Destaging .#+ +. [0-9]+ KiB left' progress").status);
    await_true(!run(daemon, "lunctl --json drive list | jq -e '.[3].leaving'").status);
    daemon_kill(daemon);
    assert_int_equal(reap(daemon, remover, 0), 1);
    assert_contains(read_file(daemon, "progress"), "goes on under the next controller");

    unlink("hold");
    daemon_start(daemon, NULL);
    await_true(json_is_null(lunctl_json(daemon, "cache show tank")));
    await_true(!records_an_ssd(daemon));
    reap(daemon, ssd.pid, SIGKILL);
    daemon_restart(daemon, SIGKILL);
    scatter_read(daemon_connect(daemon, "tank/db"), 0, 256, 1);
}

static void answered_writes_survive_kills(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, LEAST_MEMORY);
    /* Small enough to fill, so that kills meet destaging and writes that it turns away. */
    add_write_back(daemon, 2, 48 * MIB);
    struct workload workload = workload_create(daemon, "tank/db", 24 * MIB);
    unsigned kills = workload_kill_repeatedly(&workload, getenv("LUND_TEST_FULL") ? 200 : 10);
    assert_true(pool_is(daemon, "tank", "healthy") && cache_is(daemon, "active"));
    print_message("%u kills\n", kills);
    workload_destroy(&workload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(single_ssd_writes_back_only_with_the_flag),
        daemon_test(ssds_are_found_if_a_kill_kept_them_out_of_the_record),
        daemon_test(cache_that_survives_less_than_its_pool_says_so),
        daemon_test(advised_memory_indexes_the_whole_ssd),
        daemon_test(cache_drives_are_named_by_path_link_or_id),
        daemon_test(cache_of_eight_ssds_takes_a_replacement_but_no_ninth),
        daemon_test(dump_and_apply_carry_the_mode_and_the_opt_out),
        host_test(fua_write_needs_no_data_drive),
        daemon_test(idle_pool_destages_sorted_and_in_whole_stripes),
        host_test(writes_go_on_long_after_the_cache_is_full),
        daemon_test(dirty_and_clean_blocks_are_hits_after_a_restart),
        daemon_test(uncached_volume_stays_off_the_ssds),
        daemon_test(streams_bypass_the_cache),
        daemon_test(every_change_finishes_under_a_steady_write_load),
        host_test(removal_shows_progress_and_survives_a_kill),
        daemon_test(answered_writes_survive_kills),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
