/* Attached devices of pools that lose too many drives, or are read-only. */
#include <stdlib.h>
#include <string.h>

#include "tests/guest/attached.h"
#include "tests/guest/burst.h"
#include "tests/support/enclosure.h"

enum { WRITE_COUNT = 16 };

static bool is_suspended(struct daemon *daemon)
{
    return !strcmp(json_text_at(lunctl_json(daemon, "pool show tank"), "state"), "suspended");
}

static const char *attach_enclosed(struct enclosure *enclosure)
{
    daemon_start(enclosure->daemon, GUEST_CONFIG);
    run_ok(enclosure->daemon,
           "lunctl pool create tank --level 0 %s && lunctl volume create tank/db --size 8M",
           enclosure_fill(enclosure, 1));
    return attach(enclosure->daemon, "tank/db");
}

static void outage_is_waited_out_or_ended_by_a_forced_export(void **state)
{
    struct daemon *daemon = *state;
    struct enclosure enclosure = { daemon };
    const char *device = attach_enclosed(&enclosure);
    enclosure_pull(&enclosure, BAY(0));
    struct burst *burst = burst_start(device, WRITE_COUNT, BLOCK_BYTES, 1);
    await_true(is_suspended(daemon));
    assert_int_equal(burst_answered(burst), 0);
    enclosure_plug(&enclosure, BAY(0));
    assert_int_equal(burst_finish(burst), 0);
    assert_burst_landed(daemon, "tank/db", WRITE_COUNT, BLOCK_BYTES, 1);

    enclosure_pull(&enclosure, BAY(0));
    pid_t writer =
        spawn(daemon, "dd if=/bin/bash of=%s bs=4K count=1 oflag=direct 2>/dev/null", device);
    await_true(is_suspended(daemon));
    run_refused(daemon, "tank/db", "lunctl pool export tank");
    run_ok(daemon, "lunctl pool export tank --force");
    assert_int_equal(reap(daemon, writer, 0), 1);
    await_true(!exists(device));
}

static void outage_leaves_a_file_system_to_mount_read_only(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_ok(daemon, "mkdir files mnt && cp /bin/bash files && mkfs.ext4 -q -d files %s 32M", device);
    run_ok(daemon, "lunctl detach tank/db && lunctl pool export tank && rm d1 && "
                   "lunctl pool import tank --read-only");

    device = attach(daemon, "tank/db");
    assert_string_equal(attribute(daemon, device, "ro"), "1");
    daemon_restart(daemon, SIGKILL);
    run_ok(daemon, "mount -r %s mnt && cmp /bin/bash mnt/bash", device);
}

int run_outage_tests(const char *driver)
{
    const struct CMUnitTest long_ones[] = {
        attach_test(outage_is_waited_out_or_ended_by_a_forced_export),
        attach_test(outage_leaves_a_file_system_to_mount_read_only),
    };
    if (!getenv("LUND_TEST_FULL") && !getenv("LUND_TEST_ONLY"))
        return 0;
    return run_over(driver, long_ones, ARRAY_COUNT(long_ones));
}
