/* Boots virtual machines whose disk is a LUN. One runs test_attach, with controllers of its own,
 * while the host's are being killed. One boot serves both, since a boot takes a good part of the
 * suite's time. Another runs lund under systemd.
 *
 * LUND_TEST_ONLY, a pattern such as "*_over_nbd", picks some of test_attach's tests. With "systemd"
 * it picks that guest. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/controllers.h"

enum { GUEST_MEMORY_MIB = 512 };

static const char *test_attach;

static void make_disk(struct daemon *daemon)
{
    daemon_start(daemon, "frozen_timeout_seconds = 60;\n");
    run_ok(daemon, "lunctl pool create host --level 6 %s", make_drives(daemon, "d", 6, 4 * GIB));
    run_ok(daemon, "lunctl volume create host/vm --size 8G");
}

/* `arguments` are in-guest's, and find the guest's scripts in $GUEST. */
static pid_t start_guest(struct daemon *daemon, const char *arguments)
{
    setenv("GUEST", format_text(daemon, "%s/tests/guest", getenv("LUND_SOURCE")), true);
    return spawn(daemon, "env TMPDIR=\"$PWD\" \"$GUEST\"/in-guest -m %d -d '%s' %s",
                 GUEST_MEMORY_MIB, daemon_uri(daemon, "host/vm"), arguments);
}

static void await_guest(struct daemon *daemon, pid_t guest)
{
    /* Longer than reap would wait. */
    assert_int_equal(waitid(P_PID, guest, &(siginfo_t){}, WEXITED | WNOWAIT), 0);
    assert_int_equal(reap(daemon, guest, 0), 0);
}

static uint64_t disk_writes(struct daemon *daemon)
{
    json_t *stats = json_at(lunctl_json(daemon, "volume show host/vm"), "stats");
    return json_is_null(stats) ? 0 : json_number_at(stats, "total.writes");
}

/* The guest begins with more writes than its limit lets through meanwhile. */
static void kill_owners_under(struct daemon *daemon, pid_t guest)
{
    for (unsigned kills = 0; kills < (getenv("LUND_TEST_FULL") ? 20 : 5); kills++) {
        for (uint64_t writes = disk_writes(daemon); disk_writes(daemon) == writes; usleep(200000))
            assert_false(has_ended(guest));
        controllers_fail_over(daemon, "host", SIGKILL);
    }
}

static void boot(struct daemon *daemon, const char *kernel_package, const char *drivers)
{
    make_disk(daemon);
    controllers_start(daemon, NULL);
    run_ok(daemon, "lunctl volume set host/vm --max-iops 10");
    pid_t guest = start_guest(daemon, format_text(daemon, "-k %s \"$GUEST\"/main '%s' %s",
                                                  kernel_package, test_attach, drivers));
    kill_owners_under(daemon, guest);
    run_ok(daemon, "lunctl volume set host/vm --max-iops 0");
    await_guest(daemon, guest);

    controllers_end(daemon, daemon->peer_pid, SIGKILL);
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "nbdcopy '%s' image && e2fsck -fn image", daemon_uri(daemon, "host/vm"));
    run_ok(daemon, "debugfs -R 'cat written-by-guest' image | cmp - /bin/bash");
}

static void fstab_mounts_last_through_restarts_a_kill_and_a_reboot(void **state)
{
    struct daemon *daemon = *state;
    run_ok(daemon, "meson install -C \"$LUND_BUILD\" --quiet --no-rebuild --destdir \"$PWD\"/tree");
    make_disk(daemon);
    await_guest(daemon, start_guest(daemon, "-i \"$GUEST\"/with-systemd \"$PWD\"/tree first"));
    await_guest(daemon, start_guest(daemon, "-i \"$GUEST\"/with-systemd \"$PWD\"/tree second"));
}

static void linux_6_12_uses_a_lun_as_its_disk_and_attaches_luns(void **state)
{
    boot(*state, "linux-image-6.12-amd64", "ublk nbd");
}

static void linux_6_1_uses_a_lun_as_its_disk_and_attaches_luns(void **state)
{
    unsetenv("LUND_TEST_FULL"); /* The long forms have run on the other kernel. */
    boot(*state, "linux-image-amd64", "nbd");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        daemon_test(linux_6_12_uses_a_lun_as_its_disk_and_attaches_luns),
    };
    const struct CMUnitTest long_ones[] = {
        daemon_test(linux_6_1_uses_a_lun_as_its_disk_and_attaches_luns),
    };
    const struct CMUnitTest with_systemd[] = {
        daemon_test(fstab_mounts_last_through_restarts_a_kill_and_a_reboot),
    };
    test_attach = argv[argc - 1];
    const char *only = getenv("LUND_TEST_ONLY");
    int failed = 0;
    if (only ? !strcmp(only, "systemd") : getenv("LUND_TEST_FULL") != NULL)
        failed += cmocka_run_group_tests(with_systemd, NULL, NULL);
    if (!only || strcmp(only, "systemd") != 0) {
        failed += cmocka_run_group_tests(tests, NULL, NULL);
        if (getenv("LUND_TEST_FULL"))
            failed += cmocka_run_group_tests(long_ones, NULL, NULL);
    }
    return failed != 0;
}
