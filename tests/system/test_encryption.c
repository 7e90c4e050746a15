/* An encrypted pool in use: what stays secret, and when it needs its key. */
#include <glob.h>
#include <openssl/sha.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/passphrase.h"
#include "tests/support/caches.h"
#include "tests/support/controllers.h"
#include "tests/support/enclosure.h"
#include "tests/system/encryption.h"

#define PATTERN "what a host wrote, in the clear."
/* Memory that lund writes out without having filled it may hold data or a key. With this setting,
 * glibc fills it with Z. */
#define MARK_NEW_MEMORY "env MALLOC_PERTURB_=165"
#define NEW_MEMORY "ZZZZZZZZ"

static unsigned count_in_files(const char *pattern, const void *bytes, size_t length)
{
    glob_t found;
    assert_int_equal(glob(pattern, GLOB_BRACE, NULL, &found), 0);
    unsigned count = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat status;
        if (!stat(found.gl_pathv[i], &status) && S_ISREG(status.st_mode))
            count += count_in_file(found.gl_pathv[i], bytes, length);
    }
    globfree(&found);
    return count;
}

static bool shows_pattern(const char *files)
{
    assert_int_equal(count_in_files(files, NEW_MEMORY, strlen(NEW_MEMORY)), 0);
    return count_in_files(files, PATTERN, strlen(PATTERN));
}

/* In whole blocks and in parts of them. The rest of the MiB reads as zeros. */
static void write_and_read_pattern(struct daemon *daemon, struct nbd_handle *nbd, uint64_t offset)
{
    AUTO_FREE char *data = NEW_ARRAY(char, MIB), *found = NEW_ARRAY(char, MIB);
    const struct {
        size_t start, length;
    } pieces[] = { { 0, 256 * KIB }, { 300 * KIB, BLOCK_BYTES }, { 400 * KIB + 512, 512 } };
    for (size_t i = 0; i < ARRAY_COUNT(pieces); i++) {
        char *piece = data + pieces[i].start;
        for (size_t at = 0; at < pieces[i].length; at++)
            piece[at] = PATTERN[at % strlen(PATTERN)];
        assert_int_equal(nbd_pwrite(nbd, piece, pieces[i].length, offset + pieces[i].start, 0), 0);
    }
    assert_int_equal(nbd_pread(nbd, found, MIB, offset, 0), 0);
    assert_memory_equal(found, data, MIB);
}

static void check_what_the_drives_show(struct daemon *daemon, const char *option, bool is_shown)
{
    write_keys();
    daemon->wrapper = MARK_NEW_MEMORY;
    daemon_start(daemon, NO_SMART);
    run_ok(daemon, "lunctl pool create tank --level 5 %s %s", option,
           make_drives(daemon, "d", 3, DRIVE_BYTES));
    assert_int_equal(json_is_true(json_at(lunctl_json(daemon, "pool show tank"), "encrypted")),
                     !is_shown);
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    struct nbd_handle *nbd = daemon_connect(daemon, "tank/db");
    write_and_read_pattern(daemon, nbd, 0);
    assert_int_equal(shows_pattern("d?"), is_shown);

    run_ok(daemon, "lunctl cache add tank --mode write-through %s",
           make_drives(daemon, "reader", 1, DRIVE_BYTES));
    char block[BLOCK_BYTES];
    await_true(!nbd_pread(nbd, block, sizeof block, 0, 0) && cache_figure(daemon, "hits"));
    assert_memory_equal(block, PATTERN, strlen(PATTERN));
    run_ok(daemon, "lunctl cache remove tank");
    assert_int_equal(shows_pattern("reader0"), is_shown);

    add_write_back(daemon, 2, DRIVE_BYTES);
    write_and_read_pattern(daemon, nbd, MIB);
    assert_int_equal(shows_pattern("ssd?"), is_shown);

    run_ok(daemon, "lunctl cache remove tank");
    daemon_stop(daemon);
    assert_int_equal(shows_pattern("{*,*/*}"), is_shown);
}

static void no_data_reaches_a_drive_or_a_cache_in_the_clear(void **state)
{
    check_what_the_drives_show(*state, "--key-file key", false);
}

static void the_same_search_finds_the_data_of_a_plain_pool(void **state)
{
    struct daemon *daemon = *state;
    check_what_the_drives_show(daemon, "", true);
    daemon_start(daemon, NULL);
    run_refused(daemon, "is not encrypted", "lunctl pool unlock tank --key-file key");
    run_refused(daemon, "is not encrypted",
                "lunctl pool rekey tank --key-file key --new-key-file other");
    run_refused(daemon, "lunctl pool destroy tank", "lunctl pool erase tank --yes");
    run_ok(daemon, "lunctl pool export tank");
    run_refused(daemon, "is not encrypted", "lunctl pool import tank --key-file key");
}

static void hosts_go_on_through_a_takeover_and_a_suspension(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    write_keys();
    daemon_start(daemon, PATIENT);
    run_ok(daemon, "lunctl pool create tank --level 5 --key-file key %s",
           enclosure_fill(&enclosure, 3));
    AUTO_WORKLOAD struct workload workload = fill_new_volume(daemon, 4 * MIB);
    workload_start(&workload);
    controllers_start(daemon, NULL);
    controllers_fail_over(daemon, "tank", SIGKILL);
    run_ok(daemon, "lunctl pool handover tank");
    workload_await_progress(&workload);

    enclosure_pull(&enclosure, BAY(0) | BAY(1));
    await_true(pool_is(daemon, "tank", "suspended"));
    enclosure_plug(&enclosure, BAY(0) | BAY(1));
    workload_stop(&workload);
    await_healthy(daemon);
    assert_int_equal(count_events(daemon, "tank", "pool.locked"), 0);
    assert_int_equal(workload_verify(&workload), 0);
}

static void only_the_death_of_both_controllers_locks_a_pool(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NO_SMART);
    create_encrypted(daemon, "1", 2);

    /* After these two, no process is left that was given the key. */
    controllers_start(daemon, NULL);
    controllers_fail_over(daemon, "tank", SIGKILL);
    run_ok(daemon, "lunctl pool handover tank");
    assert_marked(daemon, "tank/db", 1);
    assert_int_equal(count_events(daemon, "tank", "pool.locked"), 0);

    controllers_end(daemon, controllers_standby(daemon, "tank"), SIGKILL);
    daemon_restart(daemon, SIGKILL);
    assert_true(pool_is(daemon, "tank", "locked"));
    assert_int_equal(count_events(daemon, "tank", "pool.locked"), 1);
    run_refused(daemon, "lunctl pool unlock tank", "lunctl status --check");
    run_refused(daemon, "not the key of pool tank", "lunctl pool unlock tank --key-file other");
    run_ok(daemon, "lunctl pool scrub tank && timeout 60 lunctl task wait tank");
    assert_true(pool_is(daemon, "tank", "locked"));

    /* A standby that was there before the key gets it too. */
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl pool unlock tank --key-file key.crlf");
    controllers_end(daemon, controllers_owner(daemon, "tank"), SIGKILL);
    assert_marked(daemon, "tank/db", 1);
}

static void a_credential_unlocks_its_pool_at_the_start(void **state)
{
    struct daemon *daemon = *state;
    daemon->wrapper = "env CREDENTIALS_DIRECTORY=credentials";
    daemon_start(daemon, NO_SMART);
    create_encrypted(daemon, "0", 1);

    run_ok(daemon, "mkdir credentials && cp key credentials/pond && touch credentials/tank");
    daemon_restart(daemon, SIGTERM);
    assert_true(pool_is(daemon, "tank", "locked"));
    assert_contains(daemon_log(daemon), "credentials/tank is empty");

    run_ok(daemon, "cp key.crlf credentials/tank");
    daemon_restart(daemon, SIGKILL);
    assert_true(pool_is(daemon, "tank", "healthy"));
    assert_marked(daemon, "tank/db", 1);
}

static bool may_dump_memory(struct daemon *daemon, pid_t pid)
{
    const char *filter = read_file(daemon, format_text(daemon, "/proc/%d/coredump_filter", pid));
    return strtoul(filter, NULL, 16);
}

static void assert_aborts_without_a_core(struct daemon *daemon, pid_t *pid)
{
    assert_false(may_dump_memory(daemon, *pid));
    siginfo_t end;
    kill(*pid, SIGABRT);
    assert_int_equal(waitid(P_PID, *pid, &end, WEXITED | WNOWAIT), 0);
    assert_int_not_equal(end.si_code, CLD_DUMPED);
    reap(daemon, *pid, 0);
    *pid = 0;
}

static void no_key_reaches_a_log_a_report_a_file_or_a_core(void **state)
{
    struct daemon *daemon = *state;
    daemon->wrapper = "prlimit --core=$(ulimit -Hc)";
    daemon_start(daemon, NO_SMART);
    assert_true(may_dump_memory(daemon, daemon->pid));
    create_encrypted(daemon, "0", 1);
    run_refused(daemon, "pond", "lunctl pool unlock pond --key-file key 2>said || ! cat said >&2");
    run_ok(daemon, "(lunctl --json status && lunctl --json events && lunctl dump) >>said");
    run_ok(daemon, "rm key key.crlf");

    /* This one is never sent a key. */
    pid_t first = daemon->pid;
    controllers_start(daemon, NULL);
    controllers_end(daemon, first, SIGTERM);
    assert_marked(daemon, "tank/db", 1);
    assert_aborts_without_a_core(daemon, &daemon->pid);

    struct passphrase digest;
    struct passphrase_text text;
    SHA256((const uint8_t *)PASSPHRASE, strlen(PASSPHRASE), digest.digest);
    passphrase_format(&digest, &text);
    assert_true(count_in_files("{*,*/*}", "pool create tank", strlen("pool create tank")));
    assert_false(count_in_files("{*,*/*}", PASSPHRASE, strlen(PASSPHRASE)));
    assert_false(count_in_files("{*,*/*}", &digest, sizeof digest));
    assert_false(count_in_files("{*,*/*}", text.text, 16));
}

static void a_key_in_a_request_that_is_refused_reaches_no_core_either(void **state)
{
    struct daemon *daemon = *state;
    daemon->wrapper = "prlimit --core=$(ulimit -Hc)";
    daemon_start(daemon, NO_SMART);
    int fd = socket_connect("control.sock");
    socket_send(fd, "{\"operation\": \"pool.unlock\", \"arguments\": {\"key\": \"" PASSPHRASE "\n");
    const char *answer = socket_receive_line(daemon, fd);
    assert_contains(answer, "error");
    assert_null(strstr(answer, "horse"));
    close(fd);
    assert_aborts_without_a_core(daemon, &daemon->pid);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(no_data_reaches_a_drive_or_a_cache_in_the_clear),
        daemon_test(only_the_death_of_both_controllers_locks_a_pool),
        daemon_test(no_key_reaches_a_log_a_report_a_file_or_a_core),
        daemon_test(a_key_in_a_request_that_is_refused_reaches_no_core_either),
    };
    const struct CMUnitTest long_tests[] = {
        daemon_test(the_same_search_finds_the_data_of_a_plain_pool),
        host_test(hosts_go_on_through_a_takeover_and_a_suspension),
        daemon_test(a_credential_unlocks_its_pool_at_the_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
