/* Boots a virtual machine whose disk is a LUN, and runs test_attach inside it, with a lund of its
 * own. One boot serves both, since a boot takes a good part of the suite's time. */
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/support/daemon.h"

enum { GUEST_MEMORY_MIB = 512 };

static const char *test_attach;

static void boot(struct daemon *daemon, const char *kernel_package, const char *drivers)
{
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl pool create host --level 6 %s", make_drives(daemon, "d", 6, 4 * GIB));
    run_ok(daemon, "lunctl volume create host/vm --size 8G");

    const char *uri = daemon_uri(daemon, "host/vm");
    pid_t guest =
        spawn(daemon,
              "env TMPDIR=\"$PWD\" \"$LUND_SOURCE\"/tests/guest/in-guest -k %s -m %d -d '%s' "
              "\"$LUND_SOURCE\"/tests/guest/main '%s' %s",
              kernel_package, GUEST_MEMORY_MIB, uri, test_attach, drivers);
    /* Longer than reap would wait. */
    assert_int_equal(waitid(P_PID, guest, &(siginfo_t){}, WEXITED | WNOWAIT), 0);
    assert_int_equal(reap(daemon, guest, 0), 0);

    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "nbdcopy '%s' image && e2fsck -fn image", uri);
    run_ok(daemon, "debugfs -R 'cat written-by-guest' image | cmp - /bin/bash");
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
    test_attach = argv[argc - 1];
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (getenv("LUND_TEST_FULL"))
        failed += cmocka_run_group_tests(long_ones, NULL, NULL);
    return failed != 0;
}
