/* How lund finds its pools again, and how it stops. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tests/support/control.h"
#include "tests/support/host.h"

static void members_are_known_by_label_wherever_they_are(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_kill(daemon);
    run_ok(daemon, "mv d0 swap && mv d1 d0 && mv swap d1 && mkdir far && mv d2 far/x");

    daemon_start(daemon, format_text(daemon, "scan = [ \"%s/far/*\" ];", daemon->dir));
    assert_true(pool_is(daemon, "tank", "healthy"));
    assert_contains(pool_text(daemon, "tank", "drives.0.path"), "/d1");
    assert_marked(daemon, "tank/db", 1);

    /* The new place is remembered. */
    daemon_kill(daemon);
    daemon_start(daemon, "scan = [];");
    assert_true(pool_is(daemon, "tank", "healthy"));
}

static void strangers_and_copies_are_left_alone(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);
    run_ok(daemon, "cp d0 copy && rm d1 && truncate -s 256M d1 && mkfs.ext4 -q d1");
    const char *before = fingerprint(daemon, "copy d1");

    daemon_start(daemon, NULL);
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_string_equal(pool_text(daemon, "tank", "drives.1.state"), "missing");
    assert_contains(pool_text(daemon, "tank", "drives.1.path"), "/d1");
    assert_marked(daemon, "tank/db", 1);
    mark_volume(daemon, "tank/db", 2);
    assert_string_equal(fingerprint(daemon, "copy d1"), before);
}

static void member_that_was_formatted_since_is_left_alone(void **state)
{
    /* The second begins an md superblock, which lies after the first block. */
    static const char *const formats[] = {
        "mkfs.ext4 -q -E nodiscard d1",
        "printf '\\374\\116\\053\\251\\1' | dd of=d1 bs=1 seek=4096 conv=notrunc &&"
        "printf '\\10' | dd of=d1 bs=1 seek=4240 conv=notrunc",
    };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && cp d1 away");

    for (size_t i = 0; i < ARRAY_COUNT(formats); i++) {
        run_ok(daemon, "cp away/d1 . && %s", formats[i]);
        const char *before = fingerprint(daemon, "d1");
        daemon_start(daemon, NULL);
        assert_string_equal(pool_text(daemon, "tank", "drives.1.state"), "missing");
        assert_marked(daemon, "tank/db", 1);
        run_refused(daemon, "d1 holds", "lunctl pool import d0 d1 d2");
        run_refused(daemon, "d1 holds", "lunctl pool create new --level 0 d1");
        daemon_stop(daemon);
        assert_string_equal(fingerprint(daemon, "d1"), before);
    }

    /* Mere damage is not a reason to give up a member. */
    run_ok(daemon, "cp away/d1 . && dd if=/dev/zero of=d1 bs=4K count=1 conv=notrunc");
    daemon_start(daemon, NULL);
    assert_string_equal(pool_text(daemon, "tank", "drives.1.state"), "online");
}

static void pool_without_enough_drives_names_them_and_opens_when_they_return(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && mv d0 d2 away");
    const char *before = fingerprint(daemon, "d1");

    daemon_start(daemon, NULL);
    json_t *pool = lunctl_json(daemon, "pool show tank");
    assert_string_equal(json_text_at(pool, "state"), "failed");
    assert_contains(json_text_at(pool, "reason"), "/d0");
    assert_contains(json_text_at(pool, "reason"), "/d2");
    await_true(count_events(daemon, "tank", "pool.failed"));
    assert_string_equal(json_text_at(pool, "drives.0.state"), "missing");
    assert_string_equal(json_text_at(pool, "drives.1.state"), "online");
    run_refused(daemon, "is not open", "lunctl volume create tank/x --size 1M");
    run_refused(daemon, "pool export tank", "lunctl pool destroy tank --yes");
    run_refused(daemon, "belongs to pool tank", "lunctl pool create new --level 0 --force d1");
    assert_string_equal(fingerprint(daemon, "d1"), before);

    run_ok(daemon, "mv away/* .");
    await_true(!pool_is(daemon, "tank", "failed"));
    assert_marked(daemon, "tank/db", 1);
}

static void import_resumes_a_suspended_pool_on_the_drives_that_it_names(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "mkdir far && truncate -s 128M far/d0");
    struct nbdkit server = host_nbdkit(daemon, "drive.sock", "file far/d0");
    run_ok(daemon, "lunctl pool create tank --level 0 '%s'", server.uri);
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    mark_volume(daemon, "tank/db", 1);

    reap(daemon, server.pid, SIGKILL);
    static const char block[BLOCK_BYTES] = { 1 };
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    int64_t cookie = nbd_aio_pwrite(nbd, block, sizeof block, MIB, NBD_NULL_COMPLETION, 0);
    await_true(pool_is(daemon, "tank", "suspended"));

    run_ok(daemon, "lunctl pool import far/d0");
    assert_int_equal(await_outcome(nbd, cookie), 1);
    assert_marked(daemon, "tank/db", 1);
}

static void locked_member_is_never_taken_for_missing(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "drive_wait_seconds = 0;");
    daemon_stop(daemon);
    const char *before = fingerprint(daemon, "d0 d1 d2");
    int holder = open("d1", O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(holder, LOCK_EX), 0);

    daemon_start(daemon, NULL);
    assert_true(pool_is(daemon, "tank", "failed"));
    assert_contains(pool_text(daemon, "tank", "reason"), "/d1 is in use");
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), before);

    close(holder);
    await_true(pool_is(daemon, "tank", "healthy"));
}

static void stale_half_of_a_mirror_opens_only_when_asked(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create tank --level 1 %s", make_drives(daemon, "d", 2, 128 * MIB));
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);
    run_ok(daemon, "mkdir away && mv d0 away");
    daemon_start(daemon, NULL);
    mark_volume(daemon, "tank/db", 2);
    daemon_kill(daemon);

    run_ok(daemon, "mv d1 away && mv away/d0 .");
    daemon_start(daemon, NULL);
    assert_true(pool_is(daemon, "tank", "failed"));
    assert_contains(pool_text(daemon, "tank", "reason"), "lunctl pool export tank");
    run_ok(daemon, "lunctl pool export tank && lunctl pool import tank");
    assert_marked(daemon, "tank/db", 1);
}

/* A mirror of d0 and the block device behind the link "late", which is then taken away. */
static void prepare_late_drive(struct daemon *daemon)
{
    daemon_start(daemon, NULL);
    run_ok(daemon, "mkdir far && truncate -s 128M d0 far/d1");
    run_ok(daemon, "ln -s %s late", host_loop(daemon, "far/d1", (struct loop_options){}));
    run_ok(daemon, "lunctl pool create tank --level 1 d0 late");
    daemon_stop(daemon);
    run_ok(daemon, "mv late far");
}

static void late_block_device_is_waited_for(void **state)
{
    struct daemon *daemon = *state;
    prepare_late_drive(daemon);
    daemon_launch(daemon, "drive_wait_seconds = 3600;");
    daemon_await_log(daemon, "waits for the drive");
    json_t *status = lunctl_json(daemon, "status");
    assert_string_equal(json_text_at(status, "controllers.0.state"), "starting");
    assert_string_equal(json_text_at(status, "pools.0.state"), "suspended");

    run_ok(daemon, "mv far/late .");
    daemon_await_ready(daemon);
    assert_true(pool_is(daemon, "tank", "healthy"));
}

static void block_device_that_never_comes_is_waited_for_once(void **state)
{
    struct daemon *daemon = *state;
    prepare_late_drive(daemon);
    daemon_launch(daemon, "drive_wait_seconds = 3600;");
    daemon_await_log(daemon, "waits for the drive");
    daemon_stop(daemon);

    daemon_start(daemon, "drive_wait_seconds = 1;");
    assert_true(pool_is(daemon, "tank", "degraded"));
    daemon_stop(daemon);
    daemon_start(daemon, "drive_wait_seconds = 3600;");
}

static void stop_waits_for_no_client(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "stop_timeout_seconds = 20;");
    mark_volume(daemon, "tank/db", 1);
    daemon_connect(daemon, "tank/db");
    int handshaking = socket_connect("nbd.sock"), managing = socket_connect("control.sock");
    socket_send(managing, "{\"operation\": ");
    run_ok(daemon, "lunctl status");

    daemon_stop(daemon);
    assert_int_equal(access("control.sock", F_OK) + access("nbd.sock", F_OK), -2);
    close(handshaking);
    close(managing);
    daemon_start(daemon, NULL);
    assert_marked(daemon, "tank/db", 1);
}

static void stuck_pool_holds_up_neither_reports_nor_other_pools_nor_the_exit(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "stop_timeout_seconds = 1;");
    run_ok(daemon, "mkdir far && truncate -s 128M far/d0");
    struct nbdkit server = host_nbdkit(daemon, "drive.sock", "file far/d0");
    run_ok(daemon, "lunctl pool create slow --level 0 '%s'", server.uri);
    run_ok(daemon, "lunctl volume create slow/db --size 8M");
    mark_volume(daemon, "slow/db", 1);

    kill(server.pid, SIGSTOP);
    int stuck = socket_connect("control.sock");
    socket_send(stuck, "{\"operation\": \"volume.create\","
                       " \"arguments\": {\"volume\": \"slow/new\", \"size\": \"1M\"}}\n");
    assert_int_equal(json_array_size(json_at(lunctl_json(daemon, "status"), "pools")), 2);
    run_ok(daemon, "lunctl volume create tank/new --size 1M");
    mark_volume(daemon, "tank/new", 2);

    assert_int_equal(reap(daemon, daemon->pid, SIGTERM), 1);
    daemon->pid = 0;
    daemon_await_log(daemon, "did not close within stop_timeout_seconds");
    close(stuck);
    kill(server.pid, SIGCONT);
    daemon_start(daemon, "");
    assert_marked(daemon, "slow/db", 1);
    assert_marked(daemon, "tank/new", 2);
}

static void damaged_list_of_pools_stops_the_start_and_costs_no_data(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    daemon_stop(daemon);

    run_ok(daemon, "cp pools.json good && sed -i 's/\"version\": 1/\"version\": 2/' pools.json");
    run_refused(daemon, "a newer lund wrote it", "lund");
    run_ok(daemon, "sed 's/\"tank\"/\"ta nk\"/' good >pools.json");
    run_refused(daemon, "entry is damaged", "lund");
    run_ok(daemon, "head -c 100 good >pools.json");
    run_refused(daemon, "lunctl pool import", "lund");

    unlink("pools.json");
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool import tank");
    assert_marked(daemon, "tank/db", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(members_are_known_by_label_wherever_they_are),
        daemon_test(strangers_and_copies_are_left_alone),
        daemon_test(member_that_was_formatted_since_is_left_alone),
        daemon_test(pool_without_enough_drives_names_them_and_opens_when_they_return),
        host_test(import_resumes_a_suspended_pool_on_the_drives_that_it_names),
        daemon_test(locked_member_is_never_taken_for_missing),
        daemon_test(stale_half_of_a_mirror_opens_only_when_asked),
        host_test(late_block_device_is_waited_for),
        host_test(block_device_that_never_comes_is_waited_for_once),
        daemon_test(stop_waits_for_no_client),
        host_test(stuck_pool_holds_up_neither_reports_nor_other_pools_nor_the_exit),
        daemon_test(damaged_list_of_pools_stops_the_start_and_costs_no_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
