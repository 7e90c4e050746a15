/* Attached devices while their controllers die, freeze, hand over and come back. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "export/attach/ublk_control.h"
#include "tests/guest/attached.h"
#include "tests/guest/burst.h"
#include "tests/guest/load.h"

enum { MAX_KILLS = 15 };

static void start_pair(struct daemon *daemon)
{
    start_array(daemon);
    controllers_start(daemon, NULL);
}

/* Ends the owner, and returns the pause. Its replacement starts only after that. */
static uint64_t end_owner(struct daemon *daemon, struct load *load, int signal)
{
    pid_t owner = controllers_owner(daemon, "tank");
    load_await_progress(load);
    controllers_end(daemon, owner, signal);
    uint64_t pause_ns = load_await_progress(load);
    controllers_launch(daemon);
    return pause_ns;
}

static int compare_times(const void *first, const void *second)
{
    uint64_t first_ns = *(const uint64_t *)first, second_ns = *(const uint64_t *)second;
    return (first_ns > second_ns) - (first_ns < second_ns);
}

static void kill_owners(struct daemon *daemon, struct load *load)
{
    uint64_t pauses_ns[MAX_KILLS];
    unsigned kills = getenv("LUND_TEST_FULL") ? MAX_KILLS : 3;
    for (unsigned i = 0; i < kills; i++)
        pauses_ns[i] = end_owner(daemon, load, SIGKILL);
    qsort(pauses_ns, kills, sizeof *pauses_ns, compare_times);
    print_message("%s paused for a median of %u ms and at worst %u ms, over %u kills.\n", via,
                  (unsigned)(pauses_ns[kills / 2] / MILLISECOND_NS),
                  (unsigned)(pauses_ns[kills - 1] / MILLISECOND_NS), kills);
}

static void freeze_owner(struct daemon *daemon, struct load *load)
{
    pid_t standby = controllers_standby(daemon, "tank"), owner = controllers_owner(daemon, "tank");
    write_file("lund.conf", "memory = \"64M\";\n");
    kill(standby, SIGHUP);
    controllers_end(daemon, owner, SIGSTOP);
    write_file("lund.conf", GUEST_CONFIG);
    kill(standby, SIGHUP);
    load_await_progress(load);
    controllers_start(daemon, NULL);
}

static void kill_both(struct daemon *daemon)
{
    /* Stopped first, or it would take over. */
    pid_t standby = controllers_standby(daemon, "tank"), owner = controllers_owner(daemon, "tank");
    kill(standby, SIGSTOP);
    controllers_end(daemon, owner, SIGKILL);
    controllers_end(daemon, standby, SIGKILL);
}

/* The load is four times as deep as the queue. */
static void busy_mount_sees_no_error_whatever_ends_its_controllers(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    run_ok(daemon, "lunctl volume resize tank/db --size 32M --shrink");
    const char *device = attach(daemon, "tank/db --queue-depth 8");
    run_ok(daemon, "mkfs.ext4 -q -b 4096 -e remount-ro %s && mkdir mnt && mount %s mnt && dmesg -C",
           device, device);
    struct load *load = load_start("mnt/file");

    kill_owners(daemon, load);
    freeze_owner(daemon, load);
    run_ok(daemon, "lunctl pool handover tank");
    end_owner(daemon, load, SIGTERM);
    assert_null(strstr(run_ok(daemon, "dmesg"), "reconnected socket"));

    kill_both(daemon);
    daemon_start(daemon, NULL);
    load_await_progress(load);
    load_stop(load);

    const char *kernel_log = run_ok(daemon, "dmesg");
    if (strstr(kernel_log, "I/O error") || strstr(kernel_log, "WARNING"))
        fail_msg("%s", kernel_log);
    assert_string_equal(json_text_at(lunctl_json(daemon, "volume show tank/db"), "device"), device);
    run_ok(daemon, "touch mnt/still-writable && umount mnt && e2fsck -fn %s && mount %s mnt",
           device, device);
    load_verify(load, "mnt/file");
}

static void full_queue_survives_a_takeover_and_the_last_controllers_stop(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    const char *device = attach(daemon, "tank/db --queue-depth 8");
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    pid_t owner = controllers_owner(daemon, "tank");
    struct burst *burst = burst_start(device, 256, 8 * KIB, 1);

    for (unsigned round = 0; round < 2; round++) {
        await_true(writes_in_flight(daemon, device) == 8);
        if (round)
            daemon_restart(daemon, SIGTERM);
        else
            controllers_end(daemon, owner, SIGKILL);
        unsigned answered = burst_answered(burst);
        await_true(burst_answered(burst) > answered);
    }
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    assert_int_equal(burst_finish(burst), 0);
    assert_burst_landed(daemon, "tank/db", 256, 8 * KIB, 1);
}

static void survivor_removes_the_device_of_a_lost_pool(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    const char *device = attach(daemon, "tank/db --persistent");
    run_ok(daemon, "mkfs.ext4 -q -b 4096 %s 32M && mkdir mnt && mount %s mnt && touch mnt/file",
           device, device);
    pid_t owner = controllers_owner(daemon, "tank");
    run_ok(daemon, "truncate -s 0 d0 d1 d2 && rm d0 d1 d2");
    controllers_end(daemon, owner, SIGKILL);
    pid_t reader = spawn(daemon, "dd if=%s of=/dev/null count=1 iflag=direct status=none", device);

    run_refused(daemon, "umount --lazy", "lunctl detach tank/db");
    pid_t unmounter = spawn(daemon, "umount --lazy mnt");
    await_true(!strstr(read_file(daemon, "/proc/mounts"), device));
    run_ok(daemon, "lunctl detach tank/db");
    assert_int_equal(reap(daemon, reader, 0), 1);
    reap(daemon, unmounter, 0);
    await_true(!exists(device));
}

static bool has_reads_in_flight(struct daemon *daemon)
{
    CLEANUP(globfree) glob_t found = {};
    return !glob("/sys/block/ublkb*/inflight", 0, NULL, &found) &&
           strtoul(read_file(daemon, found.gl_pathv[0]), NULL, 10);
}

/* At one request a second, reading the partition table takes a while. */
static void attach_that_a_kill_cuts_off_is_finished_by_the_next_controller(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    run_ok(daemon,
           "truncate -s 512M image && echo ,32M | sfdisk -q -X gpt image && "
           "nbdcopy image '%s' && lunctl volume set tank/db --max-iops 1",
           daemon_uri(daemon, "tank/db"));
    pid_t owner = controllers_owner(daemon, "tank");
    pid_t command = spawn(daemon, "lunctl attach tank/db --queue-depth 8 2>/dev/null");
    await_true(has_reads_in_flight(daemon));
    controllers_end(daemon, owner, SIGKILL);
    assert_int_equal(reap(daemon, command, 0), 1);

    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    await_true(exists("/dev/lund/tank/db-part1"));
    assert_string_equal(attribute(daemon, attach(daemon, "tank/db"), "queue/nr_requests"), "8");
}

/* Leaves the kernel as would a controller that died just before its fetches. */
static void abandon_recovery(unsigned index)
{
    struct ublksrv_ctrl_dev_info info = {};
    assert_int_equal(
        ublk_control(&(struct ublk_command){ UBLK_CMD_GET_DEV_INFO, index, &info, sizeof info }),
        0);
    await_true(!ublk_control(&(struct ublk_command){ UBLK_CMD_START_USER_RECOVERY, index }));

    int fd = ublk_open_queue(&info);
    const struct ublksrv_io_desc *descriptors;
    assert_int_equal(ublk_map_descriptors(fd, &info, &descriptors), 0);
    ublk_unmap_descriptors(&info, descriptors);
    close(fd);
}

static void recovery_that_a_kill_cuts_off_is_done_by_the_next_controller(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    daemon_kill(daemon);
    struct burst *burst = burst_start(device, 16, BLOCK_BYTES, 1);
    abandon_recovery(strtoul(device + strlen("/dev/ublkb"), NULL, 10));
    daemon_start(daemon, NULL);
    assert_int_equal(burst_finish(burst), 0);
    assert_burst_landed(daemon, "tank/db", 16, BLOCK_BYTES, 1);
}

/* Linux 6.12 grows it only once its requests are answered, and the call cannot be interrupted. */
static void kill_while_a_busy_device_grows_leaves_nothing_stuck(void **state)
{
    struct daemon *daemon = *state;
    start_pair(daemon);
    const char *device = attach(daemon, "tank/db");
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");
    pid_t owner = controllers_owner(daemon, "tank");
    struct burst *burst = burst_start(device, 100, BLOCK_BYTES, 1);
    await_true(writes_in_flight(daemon, device) > 50);

    pid_t command = spawn(daemon, "lunctl volume resize tank/db --size 1G >/dev/null 2>&1");
    await_true(!run(daemon, "grep -qs nbd_genl_reconfigure /proc/[0-9]*/stack").status ||
               !strcmp(attribute(daemon, device, "size"), "2097152"));
    controllers_end(daemon, owner, SIGKILL);
    reap(daemon, command, 0);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    assert_int_equal(burst_finish(burst), 0);
    await_true(!strcmp(attribute(daemon, device, "size"), "2097152"));
}

/* A controller that does not know of the device stands in for one that dies before growing it. */
static void device_that_missed_a_resize_grows_when_it_is_picked_up(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    daemon_kill(daemon);
    run_ok(daemon, "mkdir hidden && mv device-* hidden");
    daemon_start(daemon, NULL);
    run_ok(daemon, "lunctl volume resize tank/db --size 1G");
    assert_string_equal(attribute(daemon, device, "size"), "1048576");
    daemon_kill(daemon);
    run_ok(daemon, "mv hidden/* .");
    daemon_start(daemon, NULL);
    await_true(!strcmp(attribute(daemon, device, "size"), "2097152"));
}

int run_failover_tests(const char *driver)
{
    const struct CMUnitTest for_each[] = {
        attach_test(busy_mount_sees_no_error_whatever_ends_its_controllers),
    };
    const struct CMUnitTest long_ones[] = {
        attach_test(full_queue_survives_a_takeover_and_the_last_controllers_stop),
        attach_test(survivor_removes_the_device_of_a_lost_pool),
    };
    const struct CMUnitTest for_ublk[] = {
        attach_test(attach_that_a_kill_cuts_off_is_finished_by_the_next_controller),
        attach_test(recovery_that_a_kill_cuts_off_is_done_by_the_next_controller),
    };
    const struct CMUnitTest for_nbd[] = {
        attach_test(kill_while_a_busy_device_grows_leaves_nothing_stuck),
        attach_test(device_that_missed_a_resize_grows_when_it_is_picked_up),
    };
    int failed = run_over(driver, for_each, ARRAY_COUNT(for_each));
    if (!getenv("LUND_TEST_FULL") && !getenv("LUND_TEST_ONLY"))
        return failed;
    failed += run_over(driver, long_ones, ARRAY_COUNT(long_ones));
    return failed + (is_over("ublk") ? run_over(driver, for_ublk, ARRAY_COUNT(for_ublk))
                                     : run_over(driver, for_nbd, ARRAY_COUNT(for_nbd)));
}
