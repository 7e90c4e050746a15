/* `pool import --read-only` writes nothing, and gets out what can still be read. */
#include "tests/support/controllers.h"
#include "tests/system/upkeep.h"

#define MEMBERS "d0 d1 d2"

static void assert_takes_no_writes(struct daemon *daemon)
{
    static const char block[BLOCK_BYTES] = "new";
    struct nbd_handle *nbd = export_connect(daemon_uri(daemon, "tank/db"), true);
    assert_int_equal(nbd_is_read_only(nbd), 1);
    assert_nbd_fails(nbd_pwrite(nbd, block, sizeof block, 0, 0), EPERM);
    assert_nbd_fails(nbd_trim(nbd, sizeof block, 0, 0), EPERM);
    assert_nbd_fails(nbd_zero(nbd, sizeof block, 0, 0), EPERM);
    assert_nbd_ok(nbd_flush(nbd, 0));
    nbd_close(nbd);
}

/* Leaves lund running without the pool, which was not closed. */
static void forget_after_kill(struct workload *workload)
{
    workload_run_and_kill(workload, 4 * MIB);
    run_ok(workload->daemon, "rm pools.json");
    daemon_start(workload->daemon, NULL);
}

static void nothing_is_written_though_there_is_a_log_to_replay_and_rot_to_repair(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, EAGER);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 3);
    forget_after_kill(&workload);
    run_ok(daemon, "yes | dd of=d1 bs=1M count=4 iflag=fullblock conv=notrunc");
    const char *before = checksum_files(daemon, MEMBERS);

    run_ok(daemon, "lunctl pool import tank --read-only");
    workload_verify(&workload);
    assert_true(json_number_at(drive_at(daemon, "/d1"), "checksum_errors") > 0);
    assert_takes_no_writes(daemon);

    controllers_start(daemon, NULL);
    controllers_fail_over(daemon, "tank", SIGKILL);
    assert_takes_no_writes(daemon);
    while (daemon->pid)
        daemon_stop(daemon);
    daemon_start(daemon, NULL);
    assert_takes_no_writes(daemon);
    assert_int_equal(workload_verify(&workload), 0);
    run_ok(daemon, "lunctl pool export tank");
    assert_string_equal(checksum_files(daemon, MEMBERS), before);

    run_ok(daemon, "lunctl pool import tank");
    assert_int_equal(workload_verify(&workload), 0);
    workload_run(&workload, MIB);
}

static void no_spare_takes_over_and_no_drive_catches_up(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 6", 4);
    run_ok(daemon, "truncate -s 128M own global && lunctl spare add --pool tank own");
    run_ok(daemon,
           "lunctl pool export tank && mkdir away && mv d0 away && lunctl pool import tank");
    workload_fill(&workload);
    run_ok(daemon, "lunctl pool export tank && mv away/d0 . && rm d3 && lunctl spare add global");
    const char *before = checksum_files(daemon, MEMBERS " own global");

    daemon_stop(daemon);
    daemon_start(daemon, EAGER);
    run_ok(daemon, "lunctl pool import tank --read-only");
    assert_int_equal(workload_verify(&workload), 0);
    run_ok(daemon, "lunctl pool export tank");
    assert_string_equal(checksum_files(daemon, MEMBERS " own global"), before);
}

static void drives_that_cannot_be_written_will_do(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 0", 2);
    run_ok(daemon, "lunctl pool export tank && mkdir far && mv d0 d1 far");
    const char *drives = format_text(
        daemon, "%s '%s'", host_loop(daemon, "far/d0", (struct loop_options){ .read_only = true }),
        host_nbdkit(daemon, "drive.sock", "--readonly file far/d1").uri);

    run_refused(daemon, "read-only", "lunctl pool import %s", drives);
    run_ok(daemon, "lunctl pool import %s --read-only", drives);
    assert_int_equal(workload_verify(&workload), 0);
}

/* Each block of tank/db must be as in `data`, or give EIO. */
static size_t count_readable_blocks(struct daemon *daemon, const char *data, size_t bytes)
{
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    size_t readable = 0;
    for (size_t offset = 0; offset < bytes; offset += BLOCK_BYTES) {
        char block[BLOCK_BYTES];
        if (nbd_pread(nbd, block, sizeof block, offset, 0)) {
            assert_int_equal(nbd_get_errno(), EIO);
            continue;
        }
        assert_memory_equal(block, data + offset, sizeof block);
        readable++;
    }
    daemon_disconnect(daemon, nbd);
    return readable;
}

static size_t salvage_without(struct daemon *daemon, const char *gone, const char *data,
                              size_t bytes)
{
    run_ok(daemon, "mv %s away", gone);
    run_refused(daemon, "--read-only", "lunctl pool import tank");
    run_ok(daemon, "lunctl pool import tank --read-only");
    assert_true(pool_is(daemon, "tank", "failed"));
    size_t readable = count_readable_blocks(daemon, data, bytes);
    assert_true(readable < bytes / BLOCK_BYTES);
    run_ok(daemon, "lunctl pool export tank && mv away/* .");
    return readable;
}

/* A block needs its page of the map too, which one of the two losses must spare. */
static void check_salvage(struct daemon *daemon, const char *level, const char *first_loss,
                          const char *second_loss)
{
    static char data[4 * MIB];
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level %s %s", level,
           make_drives(daemon, "d", 4, DRIVE_BYTES));
    run_ok(daemon, "lunctl volume create tank/db --size 4M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    for (uint64_t seed = 1; seed <= 2; seed++) {
        fill_random(data, sizeof data, seed);
        assert_nbd_ok(nbd_pwrite(nbd, data, sizeof data, 0, LIBNBD_CMD_FLAG_FUA));
    }
    daemon_disconnect(daemon, nbd);
    run_ok(daemon, "lunctl pool export tank && mkdir away");
    const char *before = checksum_files(daemon, MEMBERS " d3");

    const size_t count = sizeof data / BLOCK_BYTES;
    size_t readable = salvage_without(daemon, first_loss, data, sizeof data) +
                      salvage_without(daemon, second_loss, data, sizeof data);
    assert_in_range(readable, count / 4, 2 * count);
    assert_string_equal(checksum_files(daemon, MEMBERS " d3"), before);

    run_ok(daemon, "lunctl pool import tank");
    assert_int_equal(count_readable_blocks(daemon, data, sizeof data), count);
}

static void parity_pool_beyond_its_redundancy_gives_exact_data_or_errors(void **state)
{
    check_salvage(*state, "5", "d0 d2", "d1 d3");
}

static void stripe_that_lacks_a_drive_gives_exact_data_or_errors(void **state)
{
    check_salvage(*state, "0", "d1", "d3");
}

static void pool_that_was_not_closed_says_that_it_may_lack_its_last_writes(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    AUTO_WORKLOAD struct workload workload = create_filled(daemon, "--level 5", 4);
    workload_run_and_kill(&workload, 4 * MIB);
    run_ok(daemon, "rm d0 d2");
    const char *before = checksum_files(daemon, "d1 d3");

    daemon_start(daemon, NULL);
    assert_contains(pool_text(daemon, "tank", "reason"), "--read-only");
    json_t *pool = lunctl_json(daemon, "pool import tank --read-only");
    assert_true(json_is_true(json_at(pool, "may_lack_last_writes")));
    daemon_stop(daemon);
    assert_string_equal(checksum_files(daemon, "d1 d3"), before);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(nothing_is_written_though_there_is_a_log_to_replay_and_rot_to_repair),
        daemon_test(no_spare_takes_over_and_no_drive_catches_up),
        host_test(drives_that_cannot_be_written_will_do),
        daemon_test(parity_pool_beyond_its_redundancy_gives_exact_data_or_errors),
        daemon_test(stripe_that_lacks_a_drive_gives_exact_data_or_errors),
        daemon_test(pool_that_was_not_closed_says_that_it_may_lack_its_last_writes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
