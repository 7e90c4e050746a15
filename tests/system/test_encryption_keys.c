/* Giving, changing and destroying the key of a real pool. */
#include <poll.h>
#include <termios.h>

#include "pool/root.h"
#include "tests/support/enclosure.h"
#include "tests/system/encryption.h"

static unsigned count_keys(const char *drive)
{
    return count_in_file(drive, "LUNDKEYS", strlen("LUNDKEYS"));
}

/* 0 if there is none. */
static uint64_t generation_at_far_end(const char *drive)
{
    struct stored_key key;
    int fd = open(drive, O_RDONLY | O_CLOEXEC);
    assert_int_equal(pread(fd, &key, sizeof key, label_far_offset(DRIVE_BYTES) + KEY_OFFSET),
                     sizeof key);
    close(fd);
    return key.generation;
}

static bool echoes(int terminal)
{
    struct termios modes;
    assert_int_equal(tcgetattr(terminal, &modes), 0);
    return modes.c_lflag & ECHO;
}

static size_t count_prompts(struct daemon *daemon)
{
    const char *said = read_file(daemon, "said");
    return !!strstr(said, "New passphrase for pool tank: ") + !!strstr(said, "The same again: ");
}

/* Types the two lines at the prompts, and gives lunctl's exit status. */
static int create_on_terminal(struct daemon *daemon, const char *const lines[2])
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    assert_int_equal(unlockpt(terminal), 0);
    int kept_open = open(ptsname(terminal), O_RDWR | O_NOCTTY | O_CLOEXEC);
    write_file("said", "");
    /* Without the terminal that the tests may have been started on. */
    pid_t pid = spawn(daemon,
                      "setsid -w lunctl pool create tank --level 1 --encrypt d0 d1 <%s "
                      ">/dev/null 2>said",
                      ptsname(terminal));
    for (size_t i = 0; i < 2; i++) {
        await_true(count_prompts(daemon) > i && !echoes(terminal));
        assert_int_equal(write(terminal, lines[i], strlen(lines[i])), strlen(lines[i]));
    }
    int status = reap(daemon, pid, 0);
    assert_true(echoes(terminal));
    assert_int_equal(poll(&(struct pollfd){ terminal, POLLIN }, 1, 0), 0);
    close(kept_open);
    close(terminal);
    return status;
}

static void a_new_passphrase_is_typed_twice_and_hidden(void **state)
{
    struct daemon *daemon = *state;
    make_drives(daemon, "d", 2, DRIVE_BYTES);
    daemon_start(daemon, NO_SMART);
    run_refused(daemon, "--key-file",
                "lunctl pool create tank --level 1 --encrypt d0 d1 </dev/null");
    assert_int_equal(create_on_terminal(daemon, (const char *[]){ PASSPHRASE "\n", "typo\n" }), 1);
    assert_contains(read_file(daemon, "said"), "differ");
    assert_int_equal(count_pools(daemon), 0);
}

static void a_typed_passphrase_is_the_same_as_its_file(void **state)
{
    struct daemon *daemon = *state;
    write_keys();
    make_drives(daemon, "d", 2, DRIVE_BYTES);
    daemon_start(daemon, NO_SMART);
    assert_int_equal(
        create_on_terminal(daemon, (const char *[]){ PASSPHRASE "\n", PASSPHRASE "\n" }), 0);
    run_ok(daemon, "lunctl volume create tank/db --size 8M");
    mark_volume(daemon, "tank/db", 1);
    run_ok(daemon, "lunctl pool export tank");

    /* None of this writes, and the export has left no key behind. */
    const char *before = fingerprint(daemon, "d0 d1");
    run_refused(daemon, "not the key", "lunctl pool import tank --key-file other");
    assert_int_equal(count_pools(daemon), 0);
    assert_true(json_is_true(json_at(lunctl_json(daemon, "pool check d0 d1"), "sound")));
    run_ok(daemon, "lunctl pool import tank --read-only");
    assert_true(pool_is(daemon, "tank", "locked"));
    run_refused(daemon, "read-only", "lunctl pool rekey tank --key-file key --new-key-file other");
    run_ok(daemon, "lunctl pool export tank");
    run_ok(daemon, "cat key.crlf | lunctl pool import d1 --read-only --key-file /dev/stdin");
    assert_marked(daemon, "tank/db", 1);
    assert_string_equal(fingerprint(daemon, "d0 d1"), before);
}

/* A drive that is replaced while it is out cannot be told. */
static void make_stray(struct daemon *daemon, const char *drive)
{
    run_ok(daemon,
           "truncate -s 128M new && lunctl drive fail tank %s && "
           "lunctl drive replace tank %s new",
           drive, drive);
    await_true(!drive_at(daemon, format_text(daemon, "/%s", drive)));
    await_true(strstr(daemon_log(daemon), "still holds a key"));
}

static void a_drive_that_missed_a_new_passphrase_does_not_bring_the_old_one_back(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_encrypted(daemon, "1", 3);
    make_stray(daemon, "d2");
    run_ok(daemon, "lunctl drive fail tank d0");
    json_t *result = lunctl_json(daemon, "pool rekey tank --key-file key --new-key-file other");
    assert_int_equal(json_array_size(json_at(result, "absent_drives")), 2);
    assert_contains(json_text_at(result, "absent_drives.0"), "/d0");
    assert_contains(json_text_at(result, "absent_drives.1"), "/d2");
    assert_int_equal(generation_at_far_end("d0"), 1);

    run_ok(daemon, "lunctl pool export tank");
    run_refused(daemon, "not the key", "lunctl pool import d0 d1 d2 new --key-file key");
    run_ok(daemon, "lunctl pool import d0 d1 new && lunctl drive online tank d0");
    assert_int_equal(generation_at_far_end("d0"), 2);
    assert_int_equal(count_keys("d0"), 2);

    assert_contains(run(daemon, "lunctl pool destroy tank --yes").err, "/d2");
    assert_int_equal(count_keys("d0") + count_keys("d1") + count_keys("new"), 0);
    assert_int_equal(count_keys("d2"), 2);
}

static void a_change_of_passphrase_survives_kills(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NO_SMART);
    create_encrypted(daemon, "5", 3);
    uint64_t random = workload_seed();
    for (unsigned round = 0; round < 12; round++) {
        uint64_t before = generation_at_far_end("d0");
        pid_t pid = spawn(daemon, "lunctl pool rekey tank --key-file key --new-key-file other "
                                  ">/dev/null 2>&1");
        while (generation_at_far_end("d0") == before && !has_ended(pid))
            usleep(100);
        usleep(random_below(&random, 1u << round));
        daemon_restart(daemon, SIGKILL);
        bool was_answered = !reap(daemon, pid, 0);

        uint64_t after = generation_at_far_end("d0");
        assert_in_range(after, before + was_answered, before + 1);
        assert_int_equal(generation_at_far_end("d1"), after);
        assert_int_equal(generation_at_far_end("d2"), after);
        if (after > before)
            run_ok(daemon, "mv key old && mv other key && mv old other");
        run_ok(daemon, "lunctl pool unlock tank --key-file key");
        assert_marked(daemon, "tank/db", 1);
    }
}

static void rekeying_and_erasing_reach_every_drive_or_name_it(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_encrypted(daemon, "1", 4);
    make_stray(daemon, "d3");
    run_ok(daemon, "truncate -s 128M ssd && lunctl cache add tank --mode write-through ssd");
    run_ok(daemon, "lunctl drive fail tank d1 && lunctl drive fail tank d2 && mkdir away && "
                   "mv d2 away");
    daemon_restart(daemon, SIGKILL);
    json_t *result = lunctl_json(daemon, "pool rekey tank --key-file key --new-key-file other");
    assert_int_equal(json_array_size(json_at(result, "absent_drives")), 3);
    assert_int_equal(generation_at_far_end("d0"), 2);

    const char *present[] = { "d0", "d1", "d3", "new", "ssd" };
    run_refused(daemon, "--yes", "lunctl pool erase tank </dev/null");
    for (size_t i = 0; i < ARRAY_COUNT(present); i++)
        assert_int_equal(count_keys(present[i]), 2);

    result = lunctl_json(daemon, "pool erase tank --yes");
    for (size_t i = 0; i < ARRAY_COUNT(present); i++)
        assert_int_equal(count_keys(present[i]), 0);
    assert_int_equal(json_array_size(json_at(result, "absent_drives")), 1);
    assert_contains(json_text_at(result, "absent_drives.0"), "/d2");
    assert_int_equal(count_pools(daemon), 0);
    run_ok(daemon, "lunctl pool create pond --level 1 d0 d1 d3 new ssd");
}

static void erasing_spares_a_former_drive_that_has_become_another_pool(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, PATIENT);
    create_encrypted(daemon, "1", 2);
    make_stray(daemon, "d1");
    run_ok(daemon, "lunctl pool export tank && lunctl pool import d1 --as pond && "
                   "lunctl pool export pond && lunctl pool import d0 new");

    const char *before = fingerprint(daemon, "d1");
    json_t *result = lunctl_json(daemon, "pool erase tank --yes");
    assert_int_equal(count_keys("d0") + count_keys("new"), 0);
    assert_string_equal(fingerprint(daemon, "d1"), before);
    assert_contains(json_text_at(result, "absent_drives.0"), "/d1");
}

static bool has_last_root(const char *drive)
{
    struct {
        char name[64];
        le32 state;
    } part = { "tank", ROOT_DESTROYED };
    return count_in_file(drive, &part, sizeof part);
}

static void an_erasure_that_is_killed_finishes_by_itself(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    write_keys();
    daemon_start(daemon, PATIENT "drive_stall_seconds = \"1h\";\ndrive_fail_seconds = \"2h\";\n");
    run_ok(daemon, "lunctl pool create tank --level 1 --key-file key %s %s",
           make_drives(daemon, "d", 2, DRIVE_BYTES), enclosure_fill(&enclosure, 1));
    make_stray(daemon, "d1");
    await_healthy(daemon);

    /* The root that ends the pool reaches one drive, and waits for the other. */
    enclosure_hang(&enclosure, BAY(0));
    pid_t pid = spawn(daemon, "lunctl pool erase tank --yes 2>/dev/null");
    await_true(has_last_root("d0"));
    daemon_kill(daemon);
    assert_int_equal(reap(daemon, pid, 0), 1);
    enclosure_wake(&enclosure, BAY(0));
    assert_int_equal(count_keys("d0") + count_keys("d1") + count_keys("far/0"), 6);

    run_ok(daemon, "mkdir away && mv new away");
    daemon_start(daemon, NULL);
    await_true(!count_pools(daemon));
    assert_contains(daemon_log(daemon), "/new was not erased");
    assert_int_equal(count_keys("d0") + count_keys("d1") + count_keys("far/0"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(a_new_passphrase_is_typed_twice_and_hidden),
        daemon_test(rekeying_and_erasing_reach_every_drive_or_name_it),
    };
    const struct CMUnitTest long_tests[] = {
        daemon_test(a_typed_passphrase_is_the_same_as_its_file),
        daemon_test(a_drive_that_missed_a_new_passphrase_does_not_bring_the_old_one_back),
        daemon_test(a_change_of_passphrase_survives_kills),
        daemon_test(erasing_spares_a_former_drive_that_has_become_another_pool),
        host_test(an_erasure_that_is_killed_finishes_by_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
