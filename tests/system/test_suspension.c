/* More drives vanish, or hang, than the level allows. Hosts wait, and lose nothing unawares. */
#include <unistd.h>

#include "tests/support/controllers.h"
#include "tests/support/enclosure.h"
#include "tests/system/upkeep.h"

#define QUICK PATIENT "drive_stall_seconds = \"400ms\";\ndrive_fail_seconds = \"1s\";\n"
#define CABLE (BAY(0) | BAY(2))
#define EVERY_DRIVE (BAY(3) - 1)

enum { BLOCK_COUNT = 64 };

struct outage {
    void (*begin)(struct enclosure *enclosure, unsigned drives);
    void (*end)(struct enclosure *enclosure, unsigned drives);
};

static const struct outage vanishing = { enclosure_pull, enclosure_plug };
static const struct outage hanging = { enclosure_hang, enclosure_wake };

static struct workload create_pool(struct enclosure *enclosure)
{
    run_ok(enclosure->daemon, "lunctl pool create tank --level 5 %s", enclosure_fill(enclosure, 3));
    return fill_new_volume(enclosure->daemon, 4 * MIB);
}

static void await_state(struct daemon *daemon, const char *state)
{
    await_true(pool_is(daemon, "tank", state));
}

static void assert_whole_again(struct workload *workload)
{
    workload_await_progress(workload);
    await_state(workload->daemon, "healthy");
    workload_stop(workload);
    workload_flush(workload);
    await_healthy(workload->daemon);
    assert_survives(workload, "1");
}

static void requests_wait_for_drives_that_vanish(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_pool(&enclosure);
    workload_start(&workload);

    for (unsigned round = 0; round < (getenv("LUND_TEST_FULL") ? 20 : 2); round++) {
        unsigned drives = round % 2 ? EVERY_DRIVE : CABLE;
        await_state(daemon, "healthy");
        enclosure_pull(&enclosure, drives);
        await_state(daemon, "suspended");
        await_true(strstr(pool_text(daemon, "tank", "reason"), "bay0"));
        run_refused(daemon, "tank", "lunctl volume create tank/more --size 1M");
        enclosure_plug(&enclosure, drives);
        workload_await_progress(&workload);
        await_true(count_events(daemon, "tank", "pool.resumed") > round);
    }
    assert_whole_again(&workload);
}

static void requests_wait_for_drives_that_hang_and_none_is_failed(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    daemon_start(daemon, QUICK);
    AUTO_WORKLOAD struct workload workload = create_pool(&enclosure);
    workload_start(&workload);

    enclosure_hang(&enclosure, CABLE);
    await_state(daemon, "suspended");
    usleep(1200 * 1000); /* Past the time after which a single drive would have failed. */
    assert_true(pool_is(daemon, "tank", "suspended"));

    /* Drives on one cable do not answer at the same instant. */
    enclosure_wake(&enclosure, BAY(0));
    usleep(250 * 1000);
    enclosure_wake(&enclosure, BAY(2));
    workload_await_progress(&workload);
    await_true(count_events(daemon, "tank", "pool.resumed"));
    assert_int_equal(count_events(daemon, "tank", "drive.failed"), 0);
    assert_whole_again(&workload);
}

static void check_takeover_while_suspended(struct daemon *daemon, struct outage outage)
{
    struct enclosure enclosure = { daemon };
    controllers_start(daemon, QUICK);
    AUTO_WORKLOAD struct workload workload = create_pool(&enclosure);
    pid_t owner = controllers_owner(daemon, "tank");
    const char *owner_name = pool_text(daemon, "tank", "controller");
    workload_start(&workload);

    outage.begin(&enclosure, CABLE);
    await_state(daemon, "suspended");
    controllers_end(daemon, owner, SIGKILL);
    await_true(strcmp(pool_text(daemon, "tank", "controller"), owner_name) != 0);
    await_true(strstr(pool_text(daemon, "tank", "reason"), "waits for drives"));
    assert_true(pool_is(daemon, "tank", "suspended"));

    outage.end(&enclosure, CABLE);
    assert_whole_again(&workload);
}

static void requests_outlast_a_takeover_while_drives_are_gone(void **state)
{
    check_takeover_while_suspended(*state, vanishing);
}

static void requests_outlast_a_takeover_while_drives_hang(void **state)
{
    check_takeover_while_suspended(*state, hanging);
}

static int64_t begin_write(struct nbd_handle *nbd)
{
    static const char block[BLOCK_BYTES] = "waits";
    int64_t cookie =
        nbd_aio_pwrite(nbd, block, sizeof block, 0, NBD_NULL_COMPLETION, LIBNBD_CMD_FLAG_FUA);
    assert_true(cookie > 0);
    return cookie;
}

static void check_forced_export(struct daemon *daemon, struct outage outage)
{
    struct enclosure enclosure = { daemon };
    daemon_start(daemon, QUICK);
    AUTO_WORKLOAD struct workload workload = create_pool(&enclosure);
    run_ok(daemon, "lunctl volume create tank/scratch --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/scratch");

    outage.begin(&enclosure, CABLE);
    int64_t cookie = begin_write(nbd);
    await_state(daemon, "suspended");
    run_refused(daemon, "--force", "lunctl pool export tank");
    nbd_poll(nbd, 0);
    assert_int_equal(nbd_aio_command_completed(nbd, cookie), 0);

    run_ok(daemon, "lunctl pool export tank --force");
    assert_int_equal(await_outcome(nbd, cookie), -1);
    assert_int_equal(count_pools(daemon), 0);

    outage.end(&enclosure, CABLE);
    await_true(!run(daemon, "lunctl pool import tank").status);
    await_state(daemon, "healthy");
    assert_survives(&workload, "1");
}

static void forced_export_fails_requests_that_wait_for_drives_that_are_gone(void **state)
{
    check_forced_export(*state, vanishing);
}

static void forced_export_fails_requests_that_wait_for_drives_that_hang(void **state)
{
    check_forced_export(*state, hanging);
}

static void suspended_pool_does_not_hold_up_the_stop(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_pool(&enclosure);
    run_ok(daemon, "lunctl volume create tank/scratch --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/scratch");

    enclosure_pull(&enclosure, CABLE);
    int64_t cookie = begin_write(nbd);
    await_state(daemon, "suspended");
    daemon_stop(daemon);
    assert_int_equal(await_outcome(nbd, cookie), -1);

    enclosure_plug(&enclosure, CABLE);
    daemon_start(daemon, NULL);
    await_state(daemon, "healthy");
    assert_survives(&workload, "1");
}

static void write_blocks(struct nbd_handle *nbd, uint64_t seed)
{
    static char data[BLOCK_COUNT * BLOCK_BYTES];
    fill_random(data, sizeof data, seed);
    assert_nbd_ok(nbd_pwrite(nbd, data, sizeof data, 0, 0));
}

/* Each block must be as write_blocks left it, or give EIO. */
static unsigned count_lost_blocks(struct nbd_handle *nbd, uint64_t seed)
{
    static char expected[BLOCK_COUNT][BLOCK_BYTES];
    fill_random(expected, sizeof expected, seed);
    unsigned lost = 0;
    for (unsigned i = 0; i < BLOCK_COUNT; i++) {
        char block[BLOCK_BYTES];
        if (nbd_pread(nbd, block, sizeof block, i * sizeof block, 0)) {
            assert_int_equal(nbd_get_errno(), EIO);
            lost++;
        } else if (memcmp(block, expected[i], sizeof block) != 0) {
            fail_msg("Block %u reads without an error, and not as it was last written.", i);
        }
    }
    return lost;
}

/* Writes twice, flushes only the first, and has the drives of the cable gone for a while. */
static unsigned lose_cable_after_write(struct enclosure *enclosure, struct nbd_handle *nbd,
                                       bool fails_over)
{
    struct daemon *daemon = enclosure->daemon;
    await_state(daemon, "healthy");
    pid_t owner = controllers_owner(daemon, "tank");
    write_blocks(nbd, 1);
    assert_nbd_ok(nbd_flush(nbd, 0));
    write_blocks(nbd, 2);
    enclosure_pull(enclosure, CABLE);

    char whole[BLOCK_COUNT * BLOCK_BYTES];
    int64_t cookie = nbd_aio_pread(nbd, whole, sizeof whole, 0, NBD_NULL_COMPLETION, 0);
    await_state(daemon, "suspended");
    if (fails_over)
        controllers_fail_over(daemon, "tank", SIGKILL);
    else
        assert_int_equal(controllers_owner(daemon, "tank"), owner);
    enclosure_plug(enclosure, CABLE);
    int outcome = await_outcome(nbd, cookie);
    unsigned lost = count_lost_blocks(nbd, 2);
    assert_int_equal(outcome, lost ? -1 : 1);
    return lost;
}

static void check_lost_writes(struct daemon *daemon, bool fails_over)
{
    struct enclosure enclosure = { daemon, .volatile_drives = CABLE };
    (fails_over ? controllers_start : daemon_start)(daemon, PATIENT);
    AUTO_WORKLOAD struct workload bystander = create_pool(&enclosure);
    run_ok(daemon, "lunctl volume create tank/hit --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/hit");

    /* On a busy machine, lund's own flush of an idle pool may come first. */
    for (unsigned tries = 0; !lose_cable_after_write(&enclosure, nbd, fails_over); tries++)
        assert_true(tries < 5);
    workload_flush(&bystander);
    assert_nbd_fails(nbd_flush(nbd, 0), EIO);
    assert_nbd_ok(nbd_flush(nbd, 0));
    await_true(count_events(daemon, "tank", "writes.lost"));
    assert_int_equal(workload_verify(&bystander), 0);

    unsigned lost = count_lost_blocks(nbd, 2);
    while (daemon->pid)
        daemon_kill(daemon);
    daemon_start(daemon, NULL);
    nbd = daemon_connect(daemon, "tank/hit");
    assert_int_equal(count_lost_blocks(nbd, 2), lost);
    write_blocks(nbd, 3);
    assert_int_equal(count_lost_blocks(nbd, 3), 0);
}

static void writes_that_the_drives_lost_give_errors_and_fail_one_flush(void **state)
{
    check_lost_writes(*state, false);
}

static void next_owner_knows_of_writes_that_the_drives_lost(void **state)
{
    check_lost_writes(*state, true);
}

static void writes_that_only_one_drive_lost_are_repaired(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon, .volatile_drives = BAY(0) };
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload bystander = create_pool(&enclosure);
    run_ok(daemon, "lunctl volume create tank/hit --size 1M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/hit");

    assert_int_equal(lose_cable_after_write(&enclosure, nbd, false), 0);
    assert_nbd_ok(nbd_flush(nbd, 0));
    await_state(daemon, "healthy");
    assert_survives(&bystander, "1");
    assert_int_equal(count_lost_blocks(nbd, 2), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(requests_wait_for_drives_that_vanish),
        host_test(requests_wait_for_drives_that_hang_and_none_is_failed),
        host_test(requests_outlast_a_takeover_while_drives_are_gone),
        host_test(requests_outlast_a_takeover_while_drives_hang),
        host_test(forced_export_fails_requests_that_wait_for_drives_that_are_gone),
        host_test(forced_export_fails_requests_that_wait_for_drives_that_hang),
        host_test(suspended_pool_does_not_hold_up_the_stop),
        host_test(writes_that_the_drives_lost_give_errors_and_fail_one_flush),
        host_test(next_owner_knows_of_writes_that_the_drives_lost),
        host_test(writes_that_only_one_drive_lost_are_repaired),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
