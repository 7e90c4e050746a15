/* docs/format.md is true: a reader that was written from it alone finds what lund served. */
#include "tests/support/caches.h"
#include "tests/support/scatter.h"
#include "tests/system/upkeep.h"

#define READER "\"$LUND_SOURCE/tests/format/read_pool.py\""

enum { FAR_END = DRIVE_BYTES - MIB, VOLUME_BYTES = 2 * MIB };

struct layout {
    const char *options;
    unsigned drives;
    const char *survivors; /* As few as the level can do with. */
};

struct findings {
    unsigned map_height, commits, bypassed_commits, blocks_from_cache;
    json_t *all;
};

static void create_pool(struct daemon *daemon, const struct layout *layout)
{
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank %s %s", layout->options,
           make_drives(daemon, "d", layout->drives, DRIVE_BYTES));
}

/* Keeps what lund serves, to compare with. */
static void copy_volume(struct daemon *daemon, const char *volume)
{
    run_ok(daemon, "nbdcopy '%s' served.%s",
           daemon_uri(daemon, format_text(daemon, "tank/%s", volume)), volume);
}

static struct findings run_reader(struct daemon *daemon, const char *volume, const char *drives)
{
    const char *out = run_ok(daemon, "rm -f found && " READER " %s found %s", volume, drives);
    json_t *json = parse_json(daemon, out);
    return (struct findings){ json_number_at(json, "map_height"),
                              json_number_at(json, "replayed_commits"),
                              json_number_at(json, "bypassed_commits"),
                              json_number_at(json, "blocks_from_cache"), json };
}

static struct findings assert_reader_agrees(struct daemon *daemon, const char *volume,
                                            const char *drives)
{
    struct findings findings = run_reader(daemon, volume, drives);
    run_ok(daemon, "cmp found served.%s", volume);
    return findings;
}

/* lund was killed, and is started again. */
static struct findings assert_replays_agree(struct daemon *daemon, struct workload *workload,
                                            const char *drives)
{
    run_ok(daemon, "for drive in d?; do flock $drive true; done");
    struct findings findings = run_reader(daemon, "db", drives);
    assert_true(findings.commits > 0);
    daemon_start(daemon, NULL);
    workload_verify(workload);
    copy_volume(daemon, "db");
    run_ok(daemon, "cmp found served.db");
    return findings;
}

/* The reader meets a log on top of a checkpoint, and then a checkpoint alone. */
static void check_layout(struct daemon *daemon, const struct layout *layout)
{
    create_pool(daemon, layout);
    run_ok(daemon, "lunctl volume create tank/db --size %d", VOLUME_BYTES);
    struct workload workload = workload_create(daemon, "tank/db", VOLUME_BYTES);
    workload_fill(&workload);
    daemon_restart(daemon, SIGTERM);
    workload_run(&workload, VOLUME_BYTES / 2);
    daemon_kill(daemon);
    assert_replays_agree(daemon, &workload, layout->survivors);
    workload_destroy(&workload);

    daemon_stop(daemon);
    assert_true(assert_reader_agrees(daemon, "db", layout->survivors).map_height > 1);
}

#define LAYOUT_TEST(name, ...)                                                                     \
    static void name(void **state)                                                                 \
    {                                                                                              \
        check_layout(*state, &(struct layout){ __VA_ARGS__ });                                     \
    }

LAYOUT_TEST(single_drive_is_read, "--level 0", 1, "d0")
LAYOUT_TEST(level_0_is_read, "--level 0 --strip 8K", 3, "d?")
LAYOUT_TEST(level_1_is_read_from_one_drive, "--level 1", 3, "d2")
LAYOUT_TEST(level_5_is_read_without_one_drive, "--level 5 --strip 4K", 4, "d[123]")
LAYOUT_TEST(level_6_is_read_without_two_drives, "--level 6 --strip 1M", 6, "d[1245]")
LAYOUT_TEST(level_7_is_read_without_three_drives, "--level 7 --strip 16K", 7, "d[1346]")
LAYOUT_TEST(level_50_is_read_without_a_drive_of_each_span, "--level 50 --spans 2", 6, "d[1234]")

static const struct layout small_raid_5 = { "--level 5", 3, "d[02]" };

static void assert_volumes_are_read(struct daemon *daemon)
{
    assert_reader_agrees(daemon, "kept", "d?");
    assert_reader_agrees(daemon, "new", small_raid_5.survivors);
    run_refused(daemon, "has no volume gone", "rm -f none && " READER " gone none d?");
}

static void trims_resizes_and_changes_of_volumes_are_read(void **state)
{
    struct daemon *daemon = *state;
    create_pool(daemon, &small_raid_5);
    run_ok(daemon, "lunctl volume create tank/gone --size 1M && "
                   "lunctl volume create tank/db --size 4M");
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 1024, 1);
    scatter_write(daemon_connect(daemon, "tank/gone"), 0, 256, 2);
    daemon_restart(daemon, SIGTERM);

    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_int_equal(nbd_trim(nbd, 300 * KIB, 100 * KIB + 512, 0), 0);
    assert_int_equal(nbd_zero(nbd, 300 * KIB, MIB + 512, LIBNBD_CMD_FLAG_NO_HOLE), 0);
    scatter_write(nbd, 40, 10, 3);
    daemon_disconnect(daemon, nbd);
    await_true(!run(daemon, "lunctl volume resize tank/db --size 3073K --shrink").status);
    run_ok(daemon,
           "lunctl volume resize tank/db --size 5M && lunctl volume rename tank/db tank/kept && "
           "lunctl volume destroy tank/gone --yes && "
           "lunctl volume create tank/new --size 1M --thick");
    scatter_write(daemon_connect(daemon, "tank/new"), 7, 9, 4);
    copy_volume(daemon, "kept");
    copy_volume(daemon, "new");

    daemon_kill(daemon);
    assert_volumes_are_read(daemon);
    daemon_start(daemon, NULL);
    daemon_stop(daemon);
    assert_volumes_are_read(daemon);
}

static const char *const relatives[] = { "db", "db@two", "db@three", "copy", "copy@three" };

static void assert_relatives_are_read(struct daemon *daemon)
{
    for (size_t i = 0; i < ARRAY_COUNT(relatives); i++)
        assert_reader_agrees(daemon, relatives[i], "d?");
    run_refused(daemon, "has no volume db@one", "rm -f none && " READER " db@one none d?");
}

static void change_blocks(struct daemon *daemon, const char *volume, unsigned round)
{
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    scatter_write(nbd, 20 * round, 50, round);
    assert_int_equal(nbd_trim(nbd, 64 * KIB, round * 60 * KIB, 0), 0);
    daemon_disconnect(daemon, nbd);
}

static void snapshots_clones_and_rollbacks_are_read(void **state)
{
    struct daemon *daemon = *state;
    create_pool(daemon, &small_raid_5);
    run_ok(daemon, "lunctl volume create tank/db --size 1M");
    change_blocks(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl snapshot create tank/db@one");
    change_blocks(daemon, "tank/db", 2);
    daemon_restart(daemon, SIGTERM);

    run_ok(daemon,
           "lunctl snapshot create tank/db@two && lunctl volume clone tank/db@one tank/copy");
    change_blocks(daemon, "tank/db", 3);
    change_blocks(daemon, "tank/copy", 4);
    run_ok(daemon, "lunctl snapshot create tank/db@three tank/copy@three && "
                   "lunctl snapshot rollback tank/db@one --yes && "
                   "lunctl snapshot destroy tank/db@one --yes");
    change_blocks(daemon, "tank/db", 5);
    for (size_t i = 0; i < ARRAY_COUNT(relatives); i++)
        copy_volume(daemon, relatives[i]);

    daemon_kill(daemon);
    assert_relatives_are_read(daemon);
    daemon_start(daemon, NULL);
    daemon_stop(daemon);
    assert_relatives_are_read(daemon);
}

static void torn_log_ends_where_recovery_ends_it(void **state)
{
    struct daemon *daemon = *state;
    create_pool(daemon, &small_raid_5);
    run_ok(daemon, "lunctl volume create tank/db --size %d", VOLUME_BYTES);
    struct workload workload = workload_create(daemon, "tank/db", VOLUME_BYTES);
    workload_run_and_kill(&workload, 8 * MIB);
    assert_replays_agree(daemon, &workload, "d?");
    workload_destroy(&workload);
}

static void write_back_cache_is_read_from_either_ssd(void **state)
{
    struct daemon *daemon = *state;
    create_pool(daemon, &small_raid_5);
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    workload_run(&workload, MIB);

    /* The log moves from the data drives to the SSDs, and the stream's second half bypasses it. */
    add_write_back(daemon, 2, 256 * MIB);
    workload_fill(&workload);
    workload_run(&workload, MIB);
    daemon_kill(daemon);
    run_refused(daemon, "write-back cache is absent", READER " db none d?");
    struct findings findings = assert_replays_agree(daemon, &workload, "d[02] ssd1");
    assert_true(findings.bypassed_commits > 0 && findings.blocks_from_cache > 0);

    workload_run_and_kill(&workload, 2 * MIB);
    assert_replays_agree(daemon, &workload, "d? ssd?");

    /* Now it is the map that points into the cache. */
    workload_run(&workload, MIB);
    copy_volume(daemon, "db");
    daemon_stop(daemon);
    findings = assert_reader_agrees(daemon, "db", "d[02] ssd0");
    assert_true(!findings.commits && findings.blocks_from_cache > 0);
    workload_destroy(&workload);
}

static void deep_map_is_read(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", make_drives(daemon, "d", 3, 256 * MIB));
    run_ok(daemon, "lunctl volume create tank/db --size 200M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_int_equal(nbd_zero(nbd, 200 * MIB, 0, LIBNBD_CMD_FLAG_NO_HOLE), 0);
    scatter_write(nbd, 30000, 500, 1);
    copy_volume(daemon, "db");
    daemon_stop(daemon);
    assert_true(assert_reader_agrees(daemon, "db", "d?").map_height > 2);
}

static void stale_and_damaged_drives_are_seen_through(void **state)
{
    struct daemon *daemon = *state;
    create_pool(daemon, &(struct layout){ "--level 6", 5 });
    run_ok(daemon, "lunctl volume create tank/db --size 2M");
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 512, 1);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && mv d1 away");
    daemon_start(daemon, NULL);
    scatter_write(daemon_connect(daemon, "tank/db"), 100, 200, 2);
    copy_volume(daemon, "db");
    daemon_kill(daemon);

    /* This leaves only the label and the roots at the far end. */
    run_ok(daemon, "fallocate --punch-hole --length %d d3", FAR_END);
    assert_reader_agrees(daemon, "db", "d? away/d1");
    run_refused(daemon, "too many drives are absent", READER " db none d[04] away/d1");

    run_ok(daemon, "for d in d0 d2; do fallocate --punch-hole --length %d $d; done", FAR_END);
    run_refused(daemon, "has lost column", READER " db none d?");
}

static void pool_is_read_in_the_middle_of_a_migration_and_after_it(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled_far(daemon, "--level 5", 4);
    run_ok(daemon, "lunctl pool set tank --rebuild-share 37 --scrub-days 11 --discard on");
    slow_down(daemon, true);
    run_ok(daemon, "lunctl pool migrate tank --level 6 --strip 16K && lunctl task pause tank");
    slow_down(daemon, false);
    workload_run(&workload, 2 * MIB);
    copy_volume(daemon, "db");
    daemon_kill(daemon);

    json_t *found = assert_reader_agrees(daemon, "db", "far/[013]").all;
    assert_string_equal(json_text_at(found, "stripes"), "2+2 3+1");
    assert_string_equal(json_text_at(found, "tasks.reshape"), "paused");
    assert_int_equal(json_number_at(found, "rebuild_share"), 37);
    assert_int_equal(json_number_at(found, "scrub_days"), 11);
    assert_string_equal(json_string_value(json_at(found, "discard")), "on");
    run_refused(daemon, "too many drives are absent", READER " db none far/[03]");

    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl task resume tank");
    await_healthy(daemon);
    daemon_stop(daemon);
    found = assert_reader_agrees(daemon, "db", "far/[03]").all;
    assert_string_equal(json_text_at(found, "stripes"), "2+2");
    assert_string_equal(json_text_at(found, "tasks.reshape"), "done");
}

static void pool_is_read_after_rebuilds_onto_a_spare_and_into_free_space(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, EAGER);
    run_ok(daemon, "lunctl pool create tank --level 5 %s && lunctl volume create tank/db --size 2M",
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    scatter_write(daemon_connect(daemon, "tank/db"), 0, 512, 1);
    copy_volume(daemon, "db");
    run_ok(daemon, "lunctl spare add --pool tank %s", make_drives(daemon, "s", 1, DRIVE_BYTES));
    run_ok(daemon, "lunctl drive fail tank d1");
    await_healthy(daemon);
    run_ok(daemon, "lunctl drive fail tank d2");
    await_true(json_is_true(json_at(drive_at(daemon, "d2"), "vacant")));
    daemon_stop(daemon);

    json_t *found = assert_reader_agrees(daemon, "db", "d0 s0").all;
    assert_string_equal(json_text_at(found, "stripes"), "2+1");
    assert_contains(json_text_at(found, "paths.3"), "/s0");
    run_refused(daemon, "too many drives are absent", READER " db none d[012]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(single_drive_is_read),
        daemon_test(level_0_is_read),
        daemon_test(level_1_is_read_from_one_drive),
        daemon_test(level_5_is_read_without_one_drive),
        daemon_test(level_6_is_read_without_two_drives),
        daemon_test(level_7_is_read_without_three_drives),
        daemon_test(level_50_is_read_without_a_drive_of_each_span),
        daemon_test(trims_resizes_and_changes_of_volumes_are_read),
        daemon_test(snapshots_clones_and_rollbacks_are_read),
        daemon_test(torn_log_ends_where_recovery_ends_it),
        daemon_test(write_back_cache_is_read_from_either_ssd),
        daemon_test(deep_map_is_read),
        daemon_test(stale_and_damaged_drives_are_seen_through),
        host_test(pool_is_read_in_the_middle_of_a_migration_and_after_it),
        daemon_test(pool_is_read_after_rebuilds_onto_a_spare_and_into_free_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
