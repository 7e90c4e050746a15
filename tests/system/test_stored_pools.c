/* The pools of each released format open whole, and go on. tests/format/store-pools made them. */
#include "tests/system/upkeep.h"

static void unpack(struct daemon *daemon, const char *name)
{
    run_ok(daemon, "tar -xf \"$LUND_SOURCE/tests/format/%s.tar.xz\"", name);
    daemon_start(daemon, PATIENT);
}

static void assert_data_is_whole(struct daemon *daemon)
{
    run_ok(daemon, "rm -rf found && mkdir found && cd found && "
                   "for volume in $(cut -d' ' -f3 ../SHA256SUMS); do "
                   "nbdcopy \"nbd+unix:///tank/$volume?socket=../nbd.sock\" $volume; done && "
                   "sha256sum --check ../SHA256SUMS");
}

/* Then `drives`, a list for sh, are failed. */
static void assert_pool_goes_on(struct daemon *daemon, const char *drives)
{
    assert_data_is_whole(daemon);
    run_ok(daemon, "lunctl volume create tank/new --size 8M && lunctl pool scrub tank");
    mark_volume(daemon, "tank/new", 1);
    await_healthy(daemon);
    assert_int_equal(pool_figure(daemon, "repaired_blocks"), 0);

    run_ok(daemon, "for drive in %s; do lunctl drive fail tank $drive || exit; done", drives);
    assert_data_is_whole(daemon);
    assert_marked(daemon, "tank/new", 1);
}

static void assert_settings_are_kept(struct daemon *daemon)
{
    json_t *db = lunctl_json(daemon, "volume show tank/db");
    assert_int_equal(json_number_at(db, "min_iops"), 100);
    assert_int_equal(json_number_at(db, "max_iops"), 5000);
    assert_int_equal(json_number_at(db, "burst_iops"), 9000);
    assert_int_equal(json_number_at(db, "burst_seconds"), 20);
    assert_string_equal(json_text_at(db, "grants.0.host"), "kvm1");
    assert_true(json_is_true(json_at(lunctl_json(daemon, "volume show tank/logs"), "thick")));
    assert_string_equal(json_text_at(drive_at(daemon, "/d0"), "domain"), "shelf-a");
    assert_string_equal(json_text_at(drive_at(daemon, "/spare"), "role"), "spare");
    assert_string_equal(pool_text(daemon, "tank", "cache.mode"), "write-back");
}

static void format_1_with_a_cache_snapshots_and_a_log_opens(void **state)
{
    struct daemon *daemon = *state;
    unpack(daemon, "1/killed");
    json_t *found = parse_json(
        daemon, run_ok(daemon, "\"$LUND_SOURCE/tests/format/read_pool.py\" db image d? ssd?"));
    assert_true(json_number_at(found, "replayed_commits") > 0);
    assert_true(json_number_at(found, "blocks_from_cache") > 0);

    run_refused(daemon, "owned by host archive", "lunctl pool import ./d? ./ssd? ./spare");
    run_ok(daemon, "lunctl pool import --takeover ./d? ./ssd? ./spare");
    assert_settings_are_kept(daemon);
    assert_pool_goes_on(daemon, "./d1 ./d4");
}

static void format_1_encrypted_opens(void **state)
{
    struct daemon *daemon = *state;
    unpack(daemon, "1/encrypted");
    run_ok(daemon, "lunctl pool import ./d?");
    assert_true(pool_is(daemon, "tank", "locked"));
    run_ok(daemon, "lunctl pool unlock tank --key-file key");
    assert_pool_goes_on(daemon, "./d2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(format_1_with_a_cache_snapshots_and_a_log_opens),
        daemon_test(format_1_encrypted_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
