/* lunctl dump and lunctl apply. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/daemon.h"

#define TANK "name = \"tank\"; level = 5; drives = [\"d0\", \"d1\", \"d2\"];"

static void start(struct daemon *daemon)
{
    daemon_start(daemon, NULL);
    make_drives(daemon, "d", 8, GIB);
}

/* Each pool gets a line of its own, from line 2 on. */
static void write_array(struct daemon *daemon, const char *first_pool, const char *second_pool)
{
    write_file("array.conf",
               format_text(daemon, "pools = (\n{ %s },\n%s\n);\n", first_pool,
                           second_pool ? format_text(daemon, "{ %s }", second_pool) : ""));
}

static json_t *apply(struct daemon *daemon, const char *pool)
{
    write_array(daemon, pool, NULL);
    return lunctl_json(daemon, "apply array.conf");
}

static size_t change_count(json_t *result)
{
    return json_array_size(json_at(result, "changes"));
}

/* Less what no two volumes have alike. */
static json_t *list_pools(struct daemon *daemon)
{
    json_t *pools = lunctl_json(daemon, "pool list"), *pool, *volume;
    size_t i, j;
    json_array_foreach(pools, i, pool) {
        json_array_foreach(json_at(pool, "volumes"), j, volume) {
            json_object_del(volume, "id");
            json_object_del(volume, "created_at");
        }
    }
    return pools;
}

static void assert_reproduced(struct daemon *daemon)
{
    const char *dump = run_ok(daemon, "lunctl dump >array.conf && cat array.conf");
    assert_string_equal(run_ok(daemon, "lunctl apply array.conf"), "Nothing to change.\n");

    json_t *pools = list_pools(daemon), *pool;
    size_t i;
    json_array_foreach(pools, i, pool)
        run_ok(daemon, "lunctl pool destroy %s --yes", json_text_at(pool, "name"));
    run_ok(daemon, "rm -f hosts.json");
    assert_string_equal(run_ok(daemon, "lunctl dump | lunctl apply -"), "Nothing to change.\n");
    run_ok(daemon, "lunctl apply array.conf");

    assert_string_equal(run_ok(daemon, "lunctl dump"), dump);
    json_t *again = list_pools(daemon);
    const char *fields[] = { "usable_bytes", "data_columns", "strip_bytes", "volumes" };
    json_array_foreach(pools, i, pool) {
        for (size_t j = 0; j < ARRAY_COUNT(fields); j++)
            assert_true(
                json_equal(json_at(pool, fields[j]), json_at(json_array_get(again, i), fields[j])));
    }
}

static void dump_then_apply_reproduces_every_setting(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    const char *odd = "'caf\xc3\xa9 \"1\" \\ #2'";
    run_ok(daemon,
           "mv d7 %s && lunctl pool create tank --level 5 --strip 16K --width 3 d0 d1 d2 %s && "
           "lunctl cache add tank d3 d4 && lunctl pool create 007 --level 1 d5 d6",
           odd, odd);
    run_ok(daemon,
           "lunctl volume create tank/huge --size 256T && "
           "lunctl volume create 007/1 --size 4294967808 && "
           "lunctl volume create tank/db --size 100M --thick --when-full error --max-iops 500 "
           "--burst-iops 900 --burst-seconds 7 --max-bandwidth 5G --min-iops 300 --shared");
    run_ok(daemon,
           "lunctl host create kvm1 --address 192.0.2.0/24,2001:db8::1 && "
           "lunctl host create 7 --address ::1 && lunctl volume grant tank/db 7 --read-only && "
           "lunctl volume grant tank/db kvm1 && lunctl volume grant tank/huge kvm1");
    assert_reproduced(daemon);
    assert_int_equal(json_array_size(json_at(lunctl_json(daemon, "cache show tank"), "drives")), 2);
}

static void dump_then_apply_reproduces_every_level(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    const char *levels[] = { "0", "1", "5", "6", "7", "00", "10", "50", "60" };
    for (size_t i = 0; i < ARRAY_COUNT(levels); i++) {
        run_ok(daemon, "lunctl pool create tank --level %s %s", levels[i],
               make_drives(daemon, "d", 8, 256 * MIB));
        assert_reproduced(daemon);
        assert_string_equal(json_text_at(lunctl_json(daemon, "pool show tank"), "level"),
                            levels[i]);
        run_ok(daemon, "lunctl pool destroy tank --yes");
    }
}

static void example_file_applies(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    make_drives(daemon, "YOUR-DISK-", 6, 8 * GIB);
    make_drives(daemon, "YOUR-SSD-", 2, GIB);
    run_ok(daemon,
           "sed 's|/dev/disk/by-id/||g' \"$LUND_SOURCE/conf/array.example.conf\" >array.conf");
    assert_null(strstr(read_file(daemon, "array.conf"), "\"/"));

    assert_int_equal(change_count(lunctl_json(daemon, "apply array.conf")), 10);
    assert_int_equal(json_number_at(lunctl_json(daemon, "volume show tank/vm1"), "size_bytes"),
                     1536 * GIB);
    run_ok(daemon,
           "{ printf '\\357\\273\\277'; sed 's/$/\\r/' array.conf; printf '# End'; } >saved.conf");
    assert_string_equal(run_ok(daemon, "lunctl apply saved.conf"), "Nothing to change.\n");
}

static void dry_run_shows_the_changes_and_writes_nothing(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    write_array(daemon,
                TANK "cache = { drives = [\"d3\"]; }; volumes = ({ name = \"db\"; size = 1G; });",
                NULL);
    const char *out = run_ok(daemon, "lunctl apply --dry-run array.conf");
    assert_contains(out, "Would create pool tank.\n  RAID 5, 2+1");
    assert_contains(out,
                    "Would add 1 cache drive to pool tank.\nWould create volume tank/db of 1G.\n");
    assert_int_equal(json_array_size(lunctl_json(daemon, "pool list")), 0);
    assert_string_equal(run_ok(daemon, "stat -c %%b d? | uniq"), "0\n");

    apply(daemon, TANK);
    const char *before = run_ok(daemon, "lunctl dump");
    write_array(daemon, TANK "cache = { drives = [\"d3\"]; };", NULL);
    assert_int_equal(change_count(lunctl_json(daemon, "apply --dry-run array.conf")), 1);
    assert_string_equal(run_ok(daemon, "lunctl dump"), before);
}

static void apply_adjusts_a_volume_and_keeps_its_data(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    apply(daemon, TANK "volumes = ({ name = \"db\"; size = 10M; max_bandwidth = 1G; });");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    char data[BLOCK_BYTES] = "precious";
    assert_int_equal(nbd_pwrite(nbd, data, sizeof data, 0, 0), 0);

    const char *changed = "name = \"tank\"; volumes = ({ name = \"tank/db\"; size = 20M; "
                          "thick = true; max_iops = 100; burst_iops = 200; });";
    json_t *result = apply(daemon, changed);
    assert_contains(json_text_at(result, "changes.0.description"), "max_bandwidth from 1G to 0");
    assert_contains(json_text_at(result, "notes.0"), "must reconnect");
    json_t *volume = lunctl_json(daemon, "volume show tank/db");
    assert_int_equal(json_number_at(volume, "size_bytes"), 20 * MIB);
    assert_int_equal(json_number_at(volume, "burst_iops"), 200);
    assert_int_equal(json_number_at(volume, "max_bandwidth"), 0);
    assert_true(json_is_true(json_at(volume, "thick")));
    assert_int_equal(change_count(apply(daemon, changed)), 0);

    memset(data, 0, sizeof data);
    assert_int_equal(nbd_pread(nbd, data, sizeof data, 0, 0), 0);
    assert_string_equal(data, "precious");
}

static void room_that_a_file_frees_is_there_for_its_other_volumes(void **state)
{
    start(*state);
    apply(*state, TANK "volumes = ({ name = \"b\"; size = 1G; thick = true; });");
    apply(*state, TANK
          "volumes = ({ name = \"a\"; size = 1G; thick = true; }, { name = \"b\"; size = 1G; });");
    assert_true(json_is_true(json_at(lunctl_json(*state, "volume show tank/a"), "thick")));
}

static void what_the_file_leaves_out_stays(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    run_ok(daemon, "lunctl pool create pond --level 0 d7 && ln -s d0 link");
    apply(daemon,
          TANK "cache = { drives = [\"d3\"]; }; volumes = ({ name = \"db\"; size = 1G; });");
    const char *before = run_ok(daemon, "lunctl dump");

    json_t *result = apply(daemon, "name = \"tank\"; drives = [\"d2\", \"link\", \"d5\"];");
    assert_contains(json_text_at(result, "notes.0"), "/d5, and keeps those it has");
    assert_contains(json_text_at(result, "notes.1"), "The cache of pool tank");
    assert_contains(json_text_at(result, "notes.2"), "Volume tank/db is not in the file");
    assert_contains(json_text_at(result, "notes.3"), "Pool pond is not in the file");
    assert_string_equal(run_ok(daemon, "lunctl dump"), before);

    apply(daemon, TANK "cache = { drives = [\"d3\", \"d4\"]; };");
    assert_int_equal(json_array_size(json_at(lunctl_json(daemon, "cache show tank"), "drives")), 2);
}

static void apply_moves_hosts_and_takes_no_grant_or_snapshot_away(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    apply(daemon, TANK "volumes = ({ name = \"db\"; size = 1G; keep_weekly = 4; });");
    await_true(json_number_at(lunctl_json(daemon, "volume show tank/db"), "snapshots"));
    assert_contains(run_ok(daemon, "lunctl dump"), "keep_weekly = 4;");
    run_ok(daemon, "for host in a b; do lunctl host create $host --address ::1 && "
                   "lunctl volume grant tank/db $host; done");

    write_file("array.conf", "hosts = ({ name = \"a\"; addresses = [\"192.0.2.1\"]; });\n"
                             "pools = ({ name = \"tank\"; volumes = ({ name = \"db\"; size = 1G;\n"
                             "grants = ({ host = \"a\"; read_only = true; }); }); });\n");
    const char *out = run_ok(daemon, "lunctl apply array.conf");
    assert_contains(out, "move host a from ::1 to 192.0.2.1.");
    assert_contains(out, "To end it: lunctl volume revoke tank/db b");
    json_t *volume = lunctl_json(daemon, "volume show tank/db");
    assert_string_equal(json_text_at(volume, "grants.0.access"), "read-only");
    assert_string_equal(json_text_at(volume, "grants.0.addresses.0"), "192.0.2.1");
    assert_string_equal(json_text_at(volume, "grants.1.access"), "read-write");
    assert_int_equal(json_number_at(volume, "keep_weekly"), 0);
    assert_true(json_number_at(volume, "snapshots"));
}

static void encrypted_pool_is_never_made_in_the_clear_and_its_key_never_shown(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    write_file("secret", "sesame");
    const char *digest = run_ok(daemon, "sha256sum secret | head -c 16");
    write_array(daemon, TANK "encrypted = true; key_file = \"secret\";", NULL);
    assert_null(strcasestr(run_ok(daemon, "lunctl --json apply --dry-run array.conf && "
                                          "lunctl --json apply array.conf && lunctl events && "
                                          "lunctl dump | tee dump.conf"),
                           digest));
    assert_true(json_is_true(json_at(lunctl_json(daemon, "pool show tank"), "encrypted")));
    assert_int_equal(change_count(lunctl_json(daemon, "apply dump.conf")), 0);
    run_ok(daemon, "lunctl pool destroy tank --yes");
    run_refused(daemon, "\"key_file\" is needed", "lunctl apply dump.conf");
}

static void one_mistake_keeps_the_whole_file_from_being_applied(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    apply(daemon, TANK "volumes = ({ name = \"db\"; size = 1G; });");
    run_ok(daemon, "mkfs.ext4 -q d7 && ln -s d3 link");
    const char *before = run_ok(daemon, "lunctl dump");

    const char *cases[][2] = {
        { TANK "volumes = ({ name = \"db\"; size = 512M; });", "--size 512M --shrink" },
        { TANK "volumes = ({ name = \"x\"; sise = 1G; });", "Did you mean \"size\"?" },
        { TANK "volumes = ({ name = \"x\"; });", "needs a size" },
        { TANK "volumes = ({ name = \"x\"; size = 257T; });", "up to 256 TiB" },
        { TANK "volumes = ({ name = \"x\"; size = 10; });", "512-byte sectors" },
        { TANK "volumes = ({ name = \"x\"; size = 18446744073709555712; });", "too large" },
        { TANK "volumes = ({ name = \"x\"; size = 2G; thick = true; });",
          "thick volumes need 2 GiB" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; thick = 1; });", "true or false" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; burst_iops = 9; });", "needs a max" },
        { TANK "volumes = ({ name = \"x y\"; size = 1G; });", "not allowed" },
        { TANK "volumes = ({ name = \"pond/x\"; size = 1G; });", "not a volume of pool tank" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; }, { name = \"tank/x\"; size = 1G; });",
          "twice" },
        { TANK "cache = { drives = [\"d7\"]; };", "ext4" },
        { TANK "cache = { drives = [\"link\"]; };", "named twice" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; grants = ({ host = \"h\"; }); });",
          "no host named h" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; grants = ({ host = \"h\"; }, { host = \"h\"; "
               "}); });",
          "twice" },
        { TANK "volumes = ({ name = \"x\"; size = 1G; keep_daily = 999; keep_weekly = 25; });",
          "keep 1024 snapshots" },
        { TANK "encrypted = true;", "only a new pool can be" },
        { TANK "key_file = \"k\";", "goes with: encrypted = true;" },
        { TANK "key = \"k\";", "Unknown key \"key\"" },
        { TANK "force = true;", "Unknown key \"force\"" },
        { TANK "strip = 4K;", "not 4K" },
        { "name = \"tank\"; level = 0;", "has level \"5\", not \"0\"" },
        { "name = \"tank\"; drives = [\"d0\", \"d1\", \"d2\", \"d4\"];", "3 drives, not 4" },
        { "name = \"pond\";", "twice" },
        { "name = \"new\"; drives = [\"d4\"];", "\"level\" is needed" },
        { "name = \"new\"; level = 6; drives = [\"d4\", \"d5\"];", "drives" },
        { "name = \"new\"; level = 0; drives = [\"absent\"];", "absent" },
        { "name = \"new\"; level = 0; drives = [\"d0\"];", "tank" },
        { "name = \"new\"; level = 0; drives = [\"d7\"];", "apply erases no drive" },
        { "name = \"new\"; level = 0; drives = [\"d4\"]; cache = { drives = [\"d7\"]; };", "ext4" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        write_array(daemon, "name = \"pond\"; level = 0; drives = [\"d3\"];", cases[i][0]);
        const char *message = run_refused(daemon, cases[i][1], "lunctl apply array.conf");
        assert_contains(message, "array.conf:3: ");
        assert_contains(message, "No part of the file was applied.");
        assert_string_equal(run_ok(daemon, "lunctl dump"), before);
    }
}

static void too_many_volumes_are_refused_before_the_first_is_made(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    apply(daemon, TANK "volumes = ({ name = \"db\"; size = 1G; });");
    const char *volumes = run_ok(daemon, "seq -f '{ name = \"v%%g\"; size = 1G; },' 1024");
    write_array(daemon, format_text(daemon, TANK "volumes = (%s);", volumes), NULL);
    run_refused(daemon, "1025 volumes. The limit is 1024.", "lunctl apply array.conf");
    assert_int_equal(json_array_size(lunctl_json(daemon, "volume list")), 1);
}

static void pool_that_is_not_open_is_neither_dumped_nor_replaced(void **state)
{
    struct daemon *daemon = *state;
    start(daemon);
    apply(daemon, TANK);
    run_ok(daemon, "lunctl pool create pond --level 0 d7");
    daemon_stop(daemon);
    make_drives(daemon, "d", 3, GIB);
    daemon_start(daemon, NULL);

    struct outcome dump = run(daemon, "lunctl dump");
    assert_int_equal(dump.status, 1);
    assert_contains(dump.err, "pool tank is not open");
    assert_contains(dump.out, "\"pond\"");
    run_refused(daemon, "array.conf:2: Pool tank is ", "lunctl apply array.conf");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(dump_then_apply_reproduces_every_setting),
        daemon_test(dump_then_apply_reproduces_every_level),
        daemon_test(example_file_applies),
        daemon_test(dry_run_shows_the_changes_and_writes_nothing),
        daemon_test(apply_adjusts_a_volume_and_keeps_its_data),
        daemon_test(room_that_a_file_frees_is_there_for_its_other_volumes),
        daemon_test(what_the_file_leaves_out_stays),
        daemon_test(apply_moves_hosts_and_takes_no_grant_or_snapshot_away),
        daemon_test(encrypted_pool_is_never_made_in_the_clear_and_its_key_never_shown),
        daemon_test(one_mistake_keeps_the_whole_file_from_being_applied),
        daemon_test(too_many_volumes_are_refused_before_the_first_is_made),
        daemon_test(pool_that_is_not_open_is_neither_dumped_nor_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
