/* Snapshots, clones and rollback, as a user of lunctl and NBD meets them. */
#include <fcntl.h>
#include <sys/mman.h>

#include "common/alloc.h"
#include "common/limits.h"
#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/system/snapshots.h"

static struct daemon *start(void **state)
{
    daemon_start(*state, PATIENT);
    create_tank(*state);
    return *state;
}

/* 0, or the errno of the first write that fails. */
static int fill(struct daemon *daemon, const char *volume, uint64_t offset, uint64_t bytes)
{
    AUTO_FREE char *data = NEW_ARRAY(char, MIB);
    fill_random(data, MIB, offset + bytes);
    struct nbd_handle *nbd = daemon_connect(daemon, volume);
    int err = 0;
    for (uint64_t at = offset; at < offset + bytes && !err; at += MIB)
        err = nbd_pwrite(nbd, data, MIB, at, 0) ? nbd_get_errno() : 0;
    daemon_disconnect(daemon, nbd);
    return err;
}

static uint64_t settled_figure(struct daemon *daemon, const char *snapshot, const char *field)
{
    json_t *shown;
    await_true(json_is_true(
        json_at(shown = lunctl_json(daemon, "snapshot show %s", snapshot), "settled")));
    return json_number_at(shown, field);
}

static void snapshot_holds_the_answered_writes_and_is_read_only(void **state)
{
    struct daemon *daemon = start(state);
    mark_volume(daemon, "tank/db", 1);
    struct nbd_handle *logs = daemon_connect(daemon, "tank/logs");
    write_counter(logs, 7);
    assert_contains(run_ok(daemon, "lunctl snapshot create tank/db@monday tank/logs@monday"),
                    "Took snapshot tank/db@monday, at nbd+unix:///tank/db@monday?socket=");
    write_counter(logs, 8);
    mark_volume(daemon, "tank/db", 2);

    struct nbd_handle *nbd = export_connect(daemon_uri(daemon, "tank/db@monday"), false);
    assert_true(nbd_is_read_only(nbd));
    assert_nbd_fails(nbd_trim(nbd, MIB, 0, 0), EPERM);
    nbd_close(nbd);

    daemon_restart(daemon, SIGKILL);
    assert_int_equal(read_counter(daemon, "tank/logs@monday"), 7);
    assert_int_equal(read_counter(daemon, "tank/logs"), 8);
    run_ok(daemon, "lunctl pool export tank && lunctl pool check d? && lunctl pool import tank && "
                   "lunctl volume rename tank/db tank/pg");
    assert_marked(daemon, "tank/pg@monday", 1);
    assert_marked(daemon, "tank/pg", 2);
    assert_string_equal(json_text_at(lunctl_json(daemon, "snapshot list"), "1.name"),
                        "tank/pg@monday");
    assert_int_equal(json_number_at(lunctl_json(daemon, "status"), "pools.0.volumes.1.snapshots"),
                     1);
}

static void pool_is_the_same_by_its_name_and_by_its_id(void **state)
{
    struct daemon *daemon = start(state);
    const char *id = json_text_at(lunctl_json(daemon, "pool show tank"), "id");
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl snapshot create tank/logs@a %s/db@a", id);
    run_ok(daemon, "lunctl volume clone tank/db@a %s/copy", id);
    run_ok(daemon, "lunctl volume rename %s/copy tank/test", id);
    assert_marked(daemon, "tank/test", 1);
}

/* As a database does: the log first, and then the data. */
static void count_in_both(void *daemon)
{
    struct nbd_handle *logs = daemon_connect(daemon, "tank/logs");
    struct nbd_handle *db = daemon_connect(daemon, "tank/db");
    for (uint64_t count = 1;; count++) {
        write_counter(logs, count);
        write_counter(db, count);
    }
}

static void volumes_under_load_are_taken_at_one_instant(void **state)
{
    struct daemon *daemon = *state;
    controllers_start(daemon, PATIENT);
    create_tank(daemon);
    add_write_back(daemon, 2, 32 * MIB);
    run_ok(daemon, "lunctl volume create tank/busy --size 4M");
    AUTO_WORKLOAD struct workload busy = workload_create(daemon, "tank/busy", 4 * MIB);
    workload_start(&busy);
    pid_t writer = spawn_function(daemon, count_in_both, daemon);

    unsigned rounds = getenv("LUND_TEST_FULL") ? 200 : 6;
    AUTO_FREE uint64_t *counts = NEW_ARRAY(uint64_t, rounds + 1);
    for (unsigned round = 1; round <= rounds; round++) {
        uint64_t answered;
        await_true((answered = read_counter(daemon, "tank/db")) > counts[round - 1]);
        run_ok(daemon, "lunctl snapshot create tank/db@%u tank/logs@%u", round, round);
        if (round % 20 == 3)
            controllers_fail_over(daemon, "tank", SIGKILL);
        counts[round] = read_counter(daemon, format_text(daemon, "tank/db@%u", round));
        assert_true(counts[round] >= answered);
        assert_in_range(read_counter(daemon, format_text(daemon, "tank/logs@%u", round)),
                        counts[round], counts[round] + 1);
    }
    assert_int_equal(reap(daemon, writer, SIGKILL), 128 + SIGKILL);
    workload_stop(&busy);
    run_ok(daemon, "lunctl cache remove tank");
    for (unsigned round = 1; round <= rounds; round++)
        assert_int_equal(read_counter(daemon, format_text(daemon, "tank/db@%u", round)),
                         counts[round]);
}

static void rollback_keeps_later_snapshots_and_is_refused_in_use(void **state)
{
    struct daemon *daemon = start(state);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl snapshot create tank/db@one && lunctl volume resize tank/db --size 20M");
    mark_volume(daemon, "tank/db", 2);
    run_ok(daemon, "lunctl snapshot create tank/db@two");
    mark_volume(daemon, "tank/db", 3);

    run_refused(daemon, "To go ahead: lunctl snapshot rollback tank/db@one --yes",
                "lunctl snapshot rollback tank/db@one");
    struct outcome declined = run_on_terminal(daemon, "snapshot rollback tank/db@one", "n\n");
    assert_int_equal(declined.status, 1);
    assert_contains(declined.err, "Roll tank/db back to 20");
    struct nbd_handle *user = daemon_connect(daemon, "tank/db");
    run_refused(daemon, format_text(daemon, "pid %d", getpid()),
                "lunctl snapshot rollback tank/db@one --yes");
    assert_marked(daemon, "tank/db", 3);

    daemon_disconnect(daemon, user);
    assert_int_equal(run_on_terminal(daemon, "snapshot rollback tank/db@one", "y\n").status, 0);
    assert_marked(daemon, "tank/db", 1);
    assert_int_equal(json_number_at(lunctl_json(daemon, "volume show tank/db"), "size_bytes"),
                     16 * MIB);
    assert_string_equal(snapshot_names(daemon, "tank/db"), "one two ");
    mark_volume(daemon, "tank/db", 4);
    json_t *volume = lunctl_json(daemon, "snapshot rollback tank/db@two --yes");
    assert_int_equal(json_number_at(volume, "size_bytes"), 20 * MIB);
    assert_marked(daemon, "tank/db", 2);
    assert_marked(daemon, "tank/db@one", 1);
}

static void clones_outlive_their_snapshot_and_its_volume(void **state)
{
    struct daemon *daemon = start(state);
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 9000 --shared && "
                   "lunctl snapshot create tank/db@a && lunctl snapshot create tank/db@b && "
                   "lunctl snapshot create tank/db@c && lunctl volume clone tank/db@b tank/kept");
    json_t *clone = lunctl_json(daemon, "volume clone tank/db@a tank/test --min-iops 50");
    assert_string_equal(json_text_at(clone, "origin"), "tank/db@a");
    assert_int_equal(json_number_at(clone, "min_iops"), 50);
    assert_int_equal(json_number_at(clone, "max_iops"), 0);
    assert_true(json_is_false(json_at(clone, "shared")));
    assert_string_equal(json_text_at(lunctl_json(daemon, "snapshot list tank"), "0.clones.0"),
                        "tank/test");
    assert_marked(daemon, "tank/test", 1);
    mark_volume(daemon, "tank/test", 2);
    assert_marked(daemon, "tank/db@a", 1);
    mark_volume(daemon, "tank/db", 3);

    run_refused(daemon, "lunctl snapshot destroy tank/db@a --yes",
                "lunctl snapshot destroy tank/db@a");
    run_ok(daemon, "lunctl snapshot destroy tank/db@a --yes");
    assert_true(json_is_null(json_at(lunctl_json(daemon, "volume show tank/test"), "origin")));
    assert_contains(run_on_terminal(daemon, "volume destroy tank/db", "n\n").err,
                    "with its 2 snapshots?");
    struct nbd_handle *reader = daemon_connect(daemon, "tank/db@c");
    run_refused(daemon, "tank/db@c is in use", "lunctl volume destroy tank/db --yes");
    daemon_disconnect(daemon, reader);
    run_ok(daemon, "lunctl volume destroy tank/db --yes");

    daemon_restart(daemon, SIGKILL);
    assert_string_equal(snapshot_names(daemon, "tank"), "");
    assert_marked(daemon, "tank/kept", 1);
    assert_marked(daemon, "tank/test", 2);
}

static void list_tells_what_destroying_each_frees(void **state)
{
    struct daemon *daemon = start(state);
    assert_int_equal(fill(daemon, "tank/db", 0, 8 * MIB), 0);
    run_ok(daemon, "lunctl snapshot create tank/db@a");
    assert_int_equal(settled_figure(daemon, "tank/db@a", "used_bytes"), 0);
    assert_int_equal(fill(daemon, "tank/db", 0, 2 * MIB), 0);
    run_ok(daemon, "lunctl snapshot create tank/db@b");
    assert_int_equal(fill(daemon, "tank/db", 0, 5 * MIB), 0);

    /* 3 MiB are in both, and in neither's figure until the other is gone. */
    await_true(settled_figure(daemon, "tank/db@b", "used_bytes") == 2 * MIB);
    assert_int_equal(settled_figure(daemon, "tank/db@a", "used_bytes"), 2 * MIB);
    assert_int_equal(settled_figure(daemon, "tank/db@a", "data_bytes"), 8 * MIB);
    assert_contains(run_ok(daemon, "lunctl snapshot list | tr -s ' '"), "16 MiB 8 MiB 2 MiB");
    uint64_t used_bytes = pool_figure(daemon, "used_bytes");
    run_ok(daemon, "lunctl snapshot destroy tank/db@a --yes");
    await_true(pool_figure(daemon, "used_bytes") == used_bytes - 2 * MIB);
    assert_int_equal(settled_figure(daemon, "tank/db@b", "used_bytes"), 5 * MIB);
    run_ok(daemon, "lunctl snapshot destroy tank/db@b --yes");
    await_true(pool_figure(daemon, "used_bytes") == used_bytes - 7 * MIB);
}

static void thick_volume_stays_guaranteed_in_a_full_pool(void **state)
{
    struct daemon *daemon = start(state);
    run_ok(daemon, "lunctl volume set tank/db --thick && "
                   "lunctl volume create tank/hog --size 1G --when-full error");
    mark_volume(daemon, "tank/logs", 1);
    assert_int_equal(fill(daemon, "tank/db", 0, 16 * MIB), 0);
    run_ok(daemon, "lunctl snapshot create tank/db@before");
    assert_int_equal(fill(daemon, "tank/hog", 0, GIB), ENOSPC);
    assert_int_equal(fill(daemon, "tank/db", 0, 16 * MIB), 0);

    run_refused(daemon, "Nothing was changed",
                "lunctl snapshot create tank/logs@full tank/db@full");
    run_refused(daemon, "Nothing was changed", "lunctl volume clone tank/db@before tank/x --thick");
    assert_string_equal(snapshot_names(daemon, "tank"), "before ");
    run_ok(daemon, "lunctl snapshot create tank/logs@full");
    assert_marked(daemon, "tank/logs@full", 1);

    /* The room is there for the next write, though the freeing has only just begun. */
    run_ok(daemon, "lunctl snapshot destroy tank/db@before --yes");
    assert_int_equal(fill(daemon, "tank/hog", 900 * MIB, 8 * MIB), 0);
}

static void mistakes_are_refused_with_their_cause(void **state)
{
    struct daemon *daemon = start(state);
    run_ok(daemon, "lunctl snapshot create tank/db@monday");
    const char *cases[][2] = {
        { "snapshot create tank/db", "Write POOL/VOLUME@NAME" },
        { "snapshot create tank/db@", "snapshot name is empty" },
        { "snapshot create tank/db@a@b", "not allowed" },
        { "snapshot create tank/logs@x tank/db@monday", "already a snapshot named tank/db@monday" },
        { "snapshot create tank/db@x tank/db@y", "named twice" },
        { "snapshot create tank/db@x pond/db@x", "Only volumes of one pool" },
        { "snapshot create tank/db@x tank/log@x", "Did you mean \"tank/logs\"?" },
        { "snapshot create $(seq -f tank/v%g@x 33)", "The limit is 32 at once" },
        { "snapshot show tank/db@mondya", "Did you mean \"tank/db@monday\"?" },
        { "snapshot destroy tank/logs@monday --yes", "`lunctl snapshot list tank/logs`" },
        { "snapshot destroy tank/db --yes", "not a snapshot's full name" },
        { "snapshot list tank/other", "no volume named tank/other" },
        { "volume clone tank/db@monday tank/logs", "tank/logs" },
        { "volume clone tank/db@monday pond/copy", "stays in pool tank" },
        { "volume clone tank/db@monday tank/x@y", "names a snapshot" },
        { "volume destroy tank/db@monday --yes", "names a snapshot" },
        { "volume resize tank/db@monday --size 1G", "names a snapshot" },
        { "volume set tank/db@monday --thick", "names a snapshot" },
        { "volume grant tank/db@monday kvm1", "names a snapshot" },
        { "volume set tank/db --keep-daily 65537", "The limit is 1023" },
        { "volume set tank/db --keep-daily 1000 --keep-weekly 24", "The limit is 1023" },
        { "detach tank/db@monday", "tank/db@monday is not attached" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        run_refused(daemon, cases[i][1], "lunctl %s", cases[i][0]);
    assert_string_equal(snapshot_names(daemon, "tank"), "monday ");
    assert_int_equal(json_array_size(lunctl_json(daemon, "volume list")), 2);
}

static void lost_block_is_listed_for_the_snapshot_that_holds_it(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 0 %s && lunctl volume create tank/db --size 4M",
           make_drives(daemon, "d", 1, DRIVE_BYTES));
    static const char doomed[BLOCK_BYTES] = "Only the snapshot has this text.",
                      other[BLOCK_BYTES] = "New";
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    assert_nbd_ok(nbd_pwrite(nbd, doomed, BLOCK_BYTES, MIB, 0));
    run_ok(daemon, "lunctl snapshot create tank/db@old");
    assert_nbd_ok(nbd_pwrite(nbd, other, BLOCK_BYTES, MIB, 0));
    daemon_disconnect(daemon, nbd);
    run_ok(daemon, "lunctl pool export tank");

    int fd = open("d0", O_RDWR);
    char *bytes = mmap(NULL, DRIVE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    char *text = memmem(bytes, DRIVE_BYTES, doomed, strlen(doomed));
    assert_non_null(text);
    *text ^= 1;
    munmap(bytes, DRIVE_BYTES);
    close(fd);

    json_t *check = parse_json(daemon, run(daemon, "lunctl --json pool check d0").out);
    assert_int_equal(json_array_size(json_at(check, "lost")), 1);
    assert_string_equal(json_text_at(check, "lost.0.volume"), "tank/db@old");
    run_ok(daemon, "lunctl pool import tank && lunctl pool scrub tank");
    assert_int_equal(run(daemon, "lunctl task wait tank").status, 1);
    json_t *losses = lunctl_json(daemon, "pool lost tank");
    assert_int_equal(json_array_size(losses), 1);
    assert_string_equal(json_text_at(losses, "0.name"), "tank/db@old");
    assert_int_equal(
        json_number_at(lunctl_json(daemon, "volume lost tank/db@old"), "ranges.0.offset_bytes"),
        MIB);
    run_ok(daemon, "lunctl snapshot destroy tank/db@old --yes");
    await_true(!run(daemon, "lunctl status --check").status);
}

/* Over the socket, since a thousand runs of lunctl take long. Each command names `width` volumes.
 */
static void take_many(struct daemon *daemon, unsigned width, unsigned from, unsigned until)
{
    int fd = socket_connect("control.sock");
    for (unsigned round = from; round < until; round++) {
        json_t *names = json_array();
        for (unsigned i = 0; i < width; i++)
            json_array_append_new(names, json_sprintf("tank/v%u@%u", i, round));
        json_auto_t *request = json_pack("{ss s{so}}", "operation", "snapshot.create", "arguments",
                                         "snapshots", names);
        AUTO_FREE char *line = json_dumps(request, JSON_COMPACT);
        socket_send(fd, format_text(daemon, "%s\n", line));
        assert_contains(socket_receive_line(daemon, fd), "{\"result\"");
    }
    close(fd);
}

static void small_pool_names_its_limit_of_snapshots(void **state)
{
    struct daemon *daemon = start(state);
    run_ok(daemon, "echo \"pools = ({ name = \\\"tank\\\"; volumes = ($(seq -s, -f "
                   "'{ name = \"v%%g\"; size = 1M; }' 0 31)); });\" | lunctl apply -");
    take_many(daemon, MAX_SNAPSHOTS_AT_ONCE, 0, 1024 / MAX_SNAPSHOTS_AT_ONCE);
    run_refused(daemon, "can have at most 1024", "lunctl snapshot create tank/db@x");
    daemon_restart(daemon, SIGKILL);
    assert_int_equal(json_array_size(lunctl_json(daemon, "snapshot list")), 1024);
    run_ok(daemon, "lunctl snapshot destroy tank/v7@7 --yes && lunctl snapshot create tank/db@x");
}

static void every_snapshot_up_to_a_volumes_limit_keeps_its_data(void **state)
{
    struct daemon *daemon = start(state);
    run_ok(daemon, "lunctl volume create tank/v0 --size 1M");
    unsigned count = getenv("LUND_TEST_FULL") ? VOLUME_MAX_SNAPSHOTS : 20;
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/v0");
    for (unsigned i = 0; i < count; i++) {
        write_counter(nbd, i);
        take_many(daemon, 1, i, i + 1);
    }
    if (count == VOLUME_MAX_SNAPSHOTS)
        run_refused(daemon, "tank/v0 has 1024 snapshots", "lunctl snapshot create tank/v0@x");
    daemon_restart(daemon, SIGKILL);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(read_counter(daemon, format_text(daemon, "tank/v0@%u", i)), i);
    run_ok(daemon, "lunctl volume destroy tank/v0 --yes");
    await_true(!pool_figure(daemon, "used_bytes"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(snapshot_holds_the_answered_writes_and_is_read_only),
        daemon_test(pool_is_the_same_by_its_name_and_by_its_id),
        daemon_test(volumes_under_load_are_taken_at_one_instant),
        daemon_test(rollback_keeps_later_snapshots_and_is_refused_in_use),
        daemon_test(clones_outlive_their_snapshot_and_its_volume),
        daemon_test(list_tells_what_destroying_each_frees),
        daemon_test(thick_volume_stays_guaranteed_in_a_full_pool),
        daemon_test(mistakes_are_refused_with_their_cause),
        daemon_test(lost_block_is_listed_for_the_snapshot_that_holds_it),
        daemon_test(small_pool_names_its_limit_of_snapshots),
        daemon_test(every_snapshot_up_to_a_volumes_limit_keeps_its_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
