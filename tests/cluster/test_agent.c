/* The resource agent ocf:lund:pool, called as Pacemaker calls it, and what it needs of lunctl. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/limits.h"
#include "tests/support/controllers.h"
#include "tests/support/enclosure.h"
#include "tests/support/exports.h"
#include "tests/support/workload.h"

enum { SUCCESS, ERR_GENERIC, ERR_ARGS, ERR_UNIMPLEMENTED, ERR_INSTALLED = 5, ERR_CONFIGURED };
enum { NOT_RUNNING = 7 };

#define CONFIG LEAST_MEMORY "scan = [];\nrebuild_delay_seconds = 600;\n"
#define AGENT "env PATH=\"$PWD/bin:$PATH\" \"$LUND_SOURCE\"/ocf/pool"

static void set(const char *parameter, const char *value)
{
    char name[64];
    snprintf(name, sizeof name, "OCF_RESKEY_%s", parameter);
    setenv(name, value, true);
}

static void set_fencing(struct daemon *daemon, const char *enabled)
{
    run_ok(daemon,
           "mkdir -p bin && printf '#!/bin/sh\\necho %s\\n' >bin/crm_attribute && chmod +x bin/*",
           enabled);
}

/* Returns what it printed as an error. */
#define expect(action, status) expect_at(daemon, action, status, __LINE__)
static const char *expect_at(struct daemon *daemon, const char *action, int status, int line)
{
    struct outcome outcome = run(daemon, AGENT " %s", action);
    if (outcome.status != status)
        fail_msg("Line %d: %s gave %d, not %d. %s", line, action, outcome.status, status,
                 outcome.err);
    return outcome.err;
}

/* For a failure that the agent would otherwise wait out. */
#define expect_soon(action, status)                                                                \
    ({                                                                                             \
        set("patience", "1");                                                                      \
        const char *reason = expect(action, status);                                               \
        set("patience", "60");                                                                     \
        reason;                                                                                    \
    })

/* Leaves the pool exported, with the volume tank/db. `drives` may be quoted for sh. */
static void prepare(struct daemon *daemon, const char *drives, const char *options)
{
    set("pool", "tank");
    set("dir", daemon->dir);
    set("drives", run_ok(daemon, "echo %s", drives));
    set("key_file", "");
    set("shared_cache", "");
    set("patience", "60");
    set_fencing(daemon, "true");
    daemon_start(daemon, CONFIG);
    run_ok(daemon,
           "lunctl pool create tank --level 5 %s %s && lunctl volume create tank/db --size 8M && "
           "lunctl pool export tank",
           options, drives);
}

static const char *prepare_on_files(struct daemon *daemon, const char *options)
{
    const char *drives = make_drives(daemon, "d", 3, DRIVE_MIN_BYTES);
    prepare(daemon, drives, options);
    return drives;
}

static bool is_in_state(struct daemon *daemon, const char *state)
{
    return !strcmp(json_text_at(lunctl_json(daemon, "stats"), "0.state"), state);
}

static void actions_can_be_repeated_and_stop_ends_connections(void **state)
{
    struct daemon *daemon = *state;
    prepare_on_files(daemon, "");
    expect("validate-all", SUCCESS);
    expect("monitor", NOT_RUNNING);
    expect("start", SUCCESS);
    expect("start", SUCCESS);
    expect("monitor", SUCCESS);
    struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    workload_run(&workload, MIB);

    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    char sector[SECTOR_BYTES];
    int64_t last = 0;
    for (unsigned i = 0; i < 100; i++)
        last = nbd_aio_pread(nbd, sector, sizeof sector, 0, NBD_NULL_COMPLETION, 0);
    run_refused(daemon, "add --disconnect", "lunctl pool export tank");
    expect("stop", SUCCESS);
    await_true(nbd_poll(nbd, 10) < 0);
    assert_nbd_fails(nbd_aio_command_completed(nbd, last), ENOTCONN);
    expect("stop", SUCCESS);
    expect("monitor", NOT_RUNNING);

    expect("start", SUCCESS);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void pool_that_takes_no_more_connections_still_serves(void **state)
{
    struct daemon *daemon = *state;
    prepare_on_files(daemon, "");
    daemon_stop(daemon);
    daemon_start(daemon, CONFIG "max_connections = 1;\n");
    expect("start", SUCCESS);
    daemon_connect(daemon, "tank/db");
    run_refused(daemon, "", "nbdinfo --size '%s'", daemon_uri(daemon, "tank/db"));
    expect("monitor", SUCCESS);
}

static void mistaken_parameters_are_named_and_fence_nobody(void **state)
{
    struct daemon *daemon = *state;
    const char *drives = prepare_on_files(daemon, "");
    const char *const mistakes[][3] = {
        { "pool", "", "tank" },          { "pool", "--help", "tank" }, { "patience", "5s", "60" },
        { "drives", "sdb sdc", drives }, { "key_file", "key", "" },    { "dir", "a", daemon->dir },
    };
    for (unsigned i = 0; i < ARRAY_COUNT(mistakes); i++) {
        set(mistakes[i][0], mistakes[i][1]);
        assert_contains(expect("start", ERR_CONFIGURED), mistakes[i][0]);
        expect("stop", SUCCESS);
        set(mistakes[i][0], mistakes[i][2]);
    }
    set("pool", "tnak");
    assert_contains(expect("start", ERR_GENERIC), "tank");
    expect("stop", SUCCESS);
    expect("promote", ERR_UNIMPLEMENTED);
}

static void takeover_by_the_peer_is_no_failure_but_the_loss_of_both_is(void **state)
{
    struct daemon *daemon = *state;
    prepare_on_files(daemon, "");
    controllers_start(daemon, NULL);
    expect("start", SUCCESS);
    pid_t owner = controllers_owner(daemon, "tank");
    kill(owner, SIGSTOP);
    expect("monitor", SUCCESS);
    controllers_end(daemon, owner, 0);

    kill(daemon->pid, SIGSTOP);
    assert_contains(expect_soon("monitor", ERR_GENERIC), "did not answer");
    assert_contains(expect_soon("stop", ERR_GENERIC), "may still be written");

    daemon_kill(daemon);
    expect("monitor", NOT_RUNNING);
    expect("stop", SUCCESS);
    assert_contains(expect("start", ERR_GENERIC), "lund is not running");
    daemon_start(daemon, NULL);
    expect("monitor", NOT_RUNNING);
    expect("start", SUCCESS);

    assert_int_equal(unlink("nbd.sock"), 0);
    assert_contains(expect_soon("monitor", ERR_GENERIC), "NBD server does not answer");
}

static void stop_fails_while_anything_may_yet_write(void **state)
{
    struct daemon *daemon = *state;
    const char *drives = prepare_on_files(daemon, "");
    int import = open("import-tank.lock", O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(flock(import, LOCK_EX), 0);
    assert_contains(expect_soon("stop", ERR_GENERIC), "still under way");
    close(import);

    run_ok(daemon, "lunctl pool import %s", drives);
    daemon_kill(daemon);
    assert_contains(expect("stop", ERR_GENERIC), "will open pool tank when it starts");
    daemon_start(daemon, NULL);
    expect("stop", SUCCESS);

    daemon_kill(daemon);
    int drive = open("d1", O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(drive, LOCK_EX), 0);
    assert_contains(expect_soon("stop", ERR_GENERIC), "d1 is still locked");
    close(drive);
    expect("stop", SUCCESS);
}

static void degraded_pool_serves_and_suspended_one_does_not(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    prepare(daemon, enclosure_fill(&enclosure, 3), "");
    enclosure_pull(&enclosure, BAY(1));
    assert_contains(expect("validate-all", ERR_INSTALLED),
                    "data drives of pool tank: it lacks drive 1");
    expect("start", SUCCESS);
    assert_true(is_in_state(daemon, "degraded"));
    expect("monitor", SUCCESS);
    enclosure_plug(&enclosure, BAY(1));
    await_true(is_in_state(daemon, "healthy"));

    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    enclosure_pull(&enclosure, BAY(0) | BAY(2));
    static const char block[BLOCK_BYTES] = { 1 };
    int64_t write = nbd_aio_pwrite(nbd, block, sizeof block, 0, NBD_NULL_COMPLETION, 0);
    await_true(is_in_state(daemon, "suspended"));
    expect_soon("monitor", ERR_GENERIC);
    expect("stop", SUCCESS);
    await_true(nbd_poll(nbd, 10) < 0);
    assert_nbd_fails(nbd_aio_command_completed(nbd, write), ENOTCONN);
    expect("start", ERR_GENERIC);
    expect("monitor", NOT_RUNNING);
}

static void drive_that_hangs_does_not_keep_the_pool_from_starting(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    prepare(daemon, enclosure_fill(&enclosure, 3), "");
    daemon_stop(daemon);
    daemon_start(daemon, CONFIG "drive_stall_seconds = 2;\n");
    enclosure_hang(&enclosure, BAY(0));
    expect("start", SUCCESS);
    enclosure_wake(&enclosure, BAY(0));
    await_true(is_in_state(daemon, "healthy"));
}

static void pool_is_refused_without_its_write_back_cache(void **state)
{
    struct daemon *daemon = *state;
    const char *drives = prepare_on_files(daemon, "");
    const char *ssds = make_drives(daemon, "ssd", 2, DRIVE_MIN_BYTES);
    expect("start", SUCCESS);
    run_ok(daemon, "lunctl cache add tank --mode write-back %s", ssds);
    struct workload workload = workload_create(daemon, "tank/db", 8 * MIB);
    workload_run(&workload, MIB);
    daemon_restart(daemon, SIGKILL);

    set("drives", format_text(daemon, "%s %s", drives, ssds));
    run_ok(daemon, "mv ssd1 away1");
    assert_contains(expect("validate-all", ERR_INSTALLED), "write-back cache of pool tank");
    run_ok(daemon, "mv ssd0 away0");
    assert_contains(expect("start", ERR_GENERIC), "lacks its write-back cache");
    expect("monitor", NOT_RUNNING);

    run_ok(daemon, "mv away0 ssd0 && mv away1 ssd1");
    expect("validate-all", SUCCESS);
    expect("start", SUCCESS);
    workload_verify(&workload);
    workload_destroy(&workload);
}

static void remote_pool_is_refused_with_a_write_back_cache_in_this_host(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    const char *drives = enclosure_fill(&enclosure, 3);
    const char *ssds = make_drives(daemon, "ssd", 2, DRIVE_MIN_BYTES);
    prepare(daemon, drives, "");
    set("drives", run_ok(daemon, "echo %s %s", drives, ssds));
    expect("start", SUCCESS);
    run_ok(daemon, "lunctl cache add tank %s", ssds);
    expect("validate-all", SUCCESS);
    run_ok(daemon, "lunctl cache set tank --mode write-back");
    assert_contains(expect("validate-all", ERR_CONFIGURED), "/ssd1");

    expect("stop", SUCCESS);
    assert_contains(expect("start", ERR_CONFIGURED), "set shared_cache=true");
    expect("monitor", NOT_RUNNING);
    set("shared_cache", "True");
    expect("start", SUCCESS);
}

static void write_through_cache_can_be_left_behind(void **state)
{
    struct daemon *daemon = *state;
    prepare_on_files(daemon, "");
    expect("start", SUCCESS);
    run_ok(daemon, "lunctl cache add tank --mode write-through %s",
           make_drives(daemon, "ssd", 1, DRIVE_MIN_BYTES));
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "rm ssd0");
    expect("validate-all", SUCCESS);
    expect("start", SUCCESS);
}

static void encrypted_pool_needs_its_key_file(void **state)
{
    struct daemon *daemon = *state;
    write_file("key", "a passphrase that is long enough\n");
    prepare_on_files(daemon, "--key-file key");
    assert_contains(expect("start", ERR_GENERIC), "Set key_file");
    expect("monitor", ERR_GENERIC);
    expect("stop", SUCCESS);
    set("key_file", format_text(daemon, "%s/absent", daemon->dir));
    expect("validate-all", ERR_ARGS);
    set("key_file", format_text(daemon, "%s/key", daemon->dir));
    expect("start", SUCCESS);
    check_round_trip(daemon_connect(daemon, "tank/db"), 0, MIB);
}

static void pool_is_taken_from_another_host_only_with_fencing(void **state)
{
    struct daemon *daemon = *state;
    prepare_on_files(daemon, "");
    expect("start", SUCCESS);
    daemon_kill(daemon);
    daemon->wrapper = "unshare --uts sh -c 'hostname second && exec \"$@\"' -";
    daemon_start(daemon, NULL);
    set_fencing(daemon, "false");
    assert_contains(expect("start", ERR_GENERIC), "stonith-enabled");
    set_fencing(daemon, "true");
    expect("start", SUCCESS);

    daemon_connect(daemon, "tank/db");
    expect("stop", SUCCESS);
    daemon->wrapper = NULL;
    daemon_restart(daemon, SIGKILL);
    set_fencing(daemon, "false");
    expect("start", SUCCESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(actions_can_be_repeated_and_stop_ends_connections),
        daemon_test(pool_that_takes_no_more_connections_still_serves),
        daemon_test(takeover_by_the_peer_is_no_failure_but_the_loss_of_both_is),
        daemon_test(pool_is_refused_without_its_write_back_cache),
        host_test(remote_pool_is_refused_with_a_write_back_cache_in_this_host),
        daemon_test(pool_is_taken_from_another_host_only_with_fencing),
    };
    const struct CMUnitTest long_ones[] = {
        daemon_test(mistaken_parameters_are_named_and_fence_nobody),
        daemon_test(stop_fails_while_anything_may_yet_write),
        host_test(degraded_pool_serves_and_suspended_one_does_not),
        host_test(drive_that_hangs_does_not_keep_the_pool_from_starting),
        daemon_test(write_through_cache_can_be_left_behind),
        daemon_test(encrypted_pool_needs_its_key_file),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (getenv("LUND_TEST_FULL"))
        failed += cmocka_run_group_tests(long_ones, NULL, NULL);
    return failed != 0;
}
