/* Attached devices under a real kernel. This runs inside the guest that test_guest.c boots:
 *
 *     test_attach DRIVER...      the drivers that this kernel has: ublk, nbd
 *
 * LUND_TEST_ONLY, a pattern such as "*_over_nbd", picks some of the tests. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "tests/guest/attached.h"
#include "tests/guest/burst.h"

/* Where test_guest.c has mounted the guest's disk. */
#define DISK_FOLDER "/run/disk"

static const char *best_driver;

static uint64_t device_bytes(struct daemon *daemon, const char *device)
{
    return strtoull(attribute(daemon, device, "size"), NULL, 10) * SECTOR_BYTES;
}

static uint64_t used_bytes(struct daemon *daemon)
{
    return json_number_at(lunctl_json(daemon, "volume show tank/db"), "used_bytes");
}

static uint64_t drive_flushes(struct daemon *daemon)
{
    return json_number_at(lunctl_json(daemon, "pool show tank"), "drives.0.flushes");
}

static void xfs_passes_its_fsck(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_ok(daemon, "mkfs.xfs -q %s && mkdir mnt && mount %s mnt", device, device);
    run_ok(daemon,
           "mkdir files && cp -r /etc/default /lib/udev/rules.d /bin/bash files && "
           "cp -r files mnt && cat /bin/bash /bin/bash /bin/bash >mnt/junk && sync -f mnt && "
           "rm mnt/junk && sync -f mnt && fstrim mnt && umount mnt");
    run_ok(daemon, "lunctl detach tank/db");
    await_true(!exists(device));

    daemon_restart(daemon, SIGKILL);
    device = attach(daemon, "tank/db");
    run_ok(daemon, "xfs_repair -n %s && mount %s mnt && diff -r files mnt/files", device, device);
}

static void snapshot_gives_a_file_back_while_its_volume_is_mounted(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_ok(daemon,
           "mkfs.ext4 -q -b 4096 %1$s 16M && mkdir mnt && mount %1$s mnt && echo kept >mnt/file && "
           "umount mnt && lunctl snapshot create tank/db@monday && mount %1$s mnt && rm mnt/file",
           device);
    const char *snapshot = attach(daemon, "tank/db@monday");
    assert_string_equal(attribute(daemon, snapshot, "ro"), "1");
    run_refused(daemon, snapshot, "lunctl snapshot destroy tank/db@monday --yes");

    daemon_restart(daemon, SIGKILL);
    assert_string_equal(run_ok(daemon,
                               "mkdir old && mount -o ro,noload /dev/lund/tank/db@monday old && "
                               "cat old/file && umount old"),
                        "kept\n");
    assert_true(nbd_is_read_only(daemon_connect(daemon, "tank/db")));
}

static void devices_wait_while_their_pool_is_locked(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, GUEST_CONFIG);
    write_file("key", "correct horse battery staple\n");
    run_ok(daemon,
           "lunctl pool create tank --level 1 --key-file key %s && "
           "lunctl volume create tank/db --size 64M && lunctl volume create tank/logs --size 1M",
           make_drives(daemon, "d", 2, 512 * MIB));
    const char *device = attach(daemon, "tank/db");
    /* As after a reboot, this one is to be attached and has no device. */
    attach(daemon, "tank/logs --persistent");
    run_ok(daemon,
           "mkdir saved && cp persistent-* saved && lunctl detach tank/logs && mv saved/* .");
    daemon_restart(daemon, SIGKILL);

    struct burst *burst = burst_start(device, 4, BLOCK_BYTES, 1);
    await_true(writes_in_flight(daemon, device) == 4);
    assert_true(json_is_null(json_at(lunctl_json(daemon, "volume show tank/logs"), "device")));
    assert_int_equal(burst_answered(burst), 0);
    run_ok(daemon, "lunctl pool unlock tank --key-file key");
    assert_int_equal(burst_finish(burst), 0);
    assert_burst_landed(daemon, "tank/db", 4, BLOCK_BYTES, 1);
    await_true(json_is_string(json_at(lunctl_json(daemon, "volume show tank/logs"), "device")));
    run_ok(daemon, "lunctl detach tank/logs");
}

static void flush_and_discard_reach_the_pool(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    assert_int_equal(device_bytes(daemon, device), 512 * MIB);
    assert_string_equal(attribute(daemon, device, "queue/write_cache"), "write back");
    assert_string_equal(attribute(daemon, device, "queue/fua"), "1");

    uint64_t flushes = drive_flushes(daemon);
    run_ok(daemon,
           "head -c 1M /bin/bash >data && dd if=data of=%s bs=1M oflag=direct && "
           "dd if=data of=%s bs=512 skip=3 seek=3 count=1 oflag=direct",
           device, device);
    run_ok(daemon, "sync %s", device);
    assert_true(drive_flushes(daemon) > flushes);
    run_ok(daemon, "cmp -n 1M data %s", device);

    await_true(used_bytes(daemon) >= MIB);
    run_ok(daemon,
           "blkdiscard -fz -l 64K %s && cmp -n 64K /dev/zero %s && cmp -i 64K -n 960K data %s",
           device, device, device);
    run_ok(daemon, "blkdiscard -f %s && cmp -n 1M /dev/zero %s", device, device);
    await_true(used_bytes(daemon) == 0);
}

static void udev_names_devices_and_leaves_raw_ones_unread(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    assert_string_equal(first_line(daemon, run_ok(daemon, "realpath -e /dev/lund/tank/db")),
                        device);
    run_ok(daemon,
           "echo ,32M | sfdisk -q %s && udevadm settle && "
           "mkswap -q -L inside /dev/lund/tank/db-part1",
           device);
    await_true(exists("/dev/disk/by-label/inside"));
    run_ok(daemon, "lunctl detach tank/db");
    await_true(!exists("/dev/lund/tank") && !exists("/dev/disk/by-label/inside"));

    /* LVM and md act on ID_FS_TYPE. */
    device = attach(daemon, "tank/db --raw");
    run_ok(daemon, ": <%s && udevadm settle", device);
    const char *known = run_ok(daemon, "udevadm info /dev/lund/tank/db /dev/lund/tank/db-part1");
    assert_contains(known, "DEVTYPE=partition");
    assert_null(strstr(known, "ID_FS_TYPE"));
    assert_null(strstr(known, "ID_PART_TABLE_TYPE"));
}

/* At one a second, the last of N writes waits N seconds. The kernel looks at it every 5 s. */
static void stalled_write_neither_fails_nor_lands_late(void **state)
{
    struct daemon *daemon = *state;
    unsigned stall_seconds = getenv("LUND_TEST_FULL") ? 90 : 7, count = stall_seconds + 3;
    const char *device = start_attached(daemon);
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1 && dmesg --clear");

    time_t started = time(NULL);
    assert_int_equal(burst_finish(burst_start(device, count, BLOCK_BYTES, 1)), 0);
    assert_true(time(NULL) - started >= stall_seconds);
    const char *kernel_log = run_ok(daemon, "dmesg");
    assert_contains(kernel_log, "Possible stuck request");
    assert_null(strstr(kernel_log, "reconnected socket"));

    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    assert_int_equal(burst_finish(burst_start(device, count, BLOCK_BYTES, 2)), 0);
    run_ok(daemon, "lunctl detach tank/db");
    assert_burst_landed(daemon, "tank/db", count, BLOCK_BYTES, 2);
}

static void throttled_device_does_not_starve_another(void **state)
{
    struct daemon *daemon = *state;
    const char *slow = start_attached(daemon);
    run_ok(daemon, "lunctl volume create tank/fast --size 64M");
    const char *fast = attach(daemon, "tank/fast");
    run_ok(daemon, "lunctl volume set tank/db --max-iops 1");

    /* More than all the memory for exports. */
    struct burst *held = burst_start(slow, 32, 512 * KIB, 1);
    await_true(writes_in_flight(daemon, slow) > 1);
    run_ok(daemon, "dd if=/dev/zero of=%s bs=512K count=8 oflag=direct", fast);
    assert_true(burst_answered(held) < 16);

    run_ok(daemon, "lunctl volume set tank/db --max-iops 0");
    assert_int_equal(burst_finish(held), 0);
}

/* Neither kernel here can resize a ublk device. */
static void device_grows_or_is_named_as_having_to_reconnect(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_refused(daemon, device, "lunctl volume resize tank/db --size 256M --shrink");
    json_t *resized = lunctl_json(daemon, "volume resize tank/db --size 3T");
    if (is_over("ublk")) {
        assert_string_equal(json_text_at(resized, "must_reconnect.0"), device);
        run_ok(daemon, "lunctl detach tank/db");
        device = attach(daemon, "tank/db");
    } else {
        assert_int_equal(json_array_size(json_at(resized, "must_reconnect")), 0);
    }
    assert_int_equal(device_bytes(daemon, device), 3 * TIB);
    run_ok(daemon,
           "dd if=/bin/bash of=%s bs=1M count=1 seek=3145727 oflag=direct && "
           "cmp -i 0:3145727M -n 1M /bin/bash %s",
           device, device);
}

static void device_in_use_is_not_detached(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_ok(daemon, "mkfs.ext4 -q -b 4096 %s && mkdir 'my mount' && mount %s 'my mount'", device,
           device);
    run_refused(daemon, format_text(daemon, "mounted on %s/my mount", daemon->dir),
                "lunctl detach tank/db");
    run_refused(daemon, device, "lunctl volume destroy tank/db --yes");
    run_refused(daemon, device, "lunctl pool export tank");

    int file = open("my mount/file", O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
    run_ok(daemon, "umount --lazy 'my mount'");
    /* While ext4 writes of its own accord, the refusal names its requests instead. */
    await_true(strstr(run(daemon, "lunctl detach tank/db").err, "in use by the kernel"));
    close(file);

    int fd = open(device, O_RDONLY | O_CLOEXEC);
    run_refused(daemon, format_text(daemon, "pid %d (test_attach)", getpid()),
                "lunctl detach tank/db");
    close(fd);

    const char *loop =
        first_line(daemon, run_ok(daemon, "modprobe loop && losetup --find --show %s", device));
    run_refused(daemon, loop, "lunctl detach tank/db");
    run_ok(daemon, "losetup --detach %s && lunctl detach tank/db", loop);
    run_refused(daemon, "not attached", "lunctl detach tank/db");
    run_ok(daemon, "lunctl volume destroy tank/db --yes");
}

static void own_lun_is_refused_as_a_drive(void **state)
{
    struct daemon *daemon = *state;
    const char *device = start_attached(daemon);
    run_refused(daemon, "tank/db", "lunctl cache add tank --mode write-through /dev/lund/tank/db");
    run_ok(daemon,
           "cmp -n 1M /dev/zero %s && mkfs.ext4 -q -b 4096 %s && mkdir mnt && "
           "mount %s mnt && truncate -s 128M mnt/drive",
           device, device, device);
    run_refused(daemon, "tank/db", "lunctl cache add tank --mode write-through mnt/drive");
    assert_true(json_is_null(lunctl_json(daemon, "cache show tank")));
}

static void attaching_again_gives_the_same_device(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon);
    run_refused(daemon, "queue depth is from 4 to",
                "lunctl attach tank/db --via %s --queue-depth 5000", via);
    const char *device = attach(daemon, "tank/db --queue-depth 32");
    assert_string_equal(attribute(daemon, device, "queue/nr_requests"), "32");
    daemon_restart(daemon, SIGTERM);
    assert_string_equal(attach(daemon, "tank/db"), device);
    run_refused(daemon, "--queue-depth 32", "lunctl attach tank/db --queue-depth 64");
    run_refused(daemon, device, "lunctl attach tank/db --raw");
}

/* Another program takes the device away, as a reboot would. */
static void disconnect(struct daemon *daemon, const char *volume)
{
    run_ok(daemon, "nbd-client -d \"$(realpath /dev/lund/%s)\"", volume);
    await_true(!json_array_size(json_at(lunctl_json(daemon, "volume show %s", volume), "users")));
}

static void device_disconnected_by_another_program_is_let_go(void **state)
{
    struct daemon *daemon = *state;
    start_attached(daemon);
    disconnect(daemon, "tank/db");
    run_ok(daemon, "cmp -n 1M /dev/zero %s", attach(daemon, "tank/db"));
}

static bool is_persistent(struct daemon *daemon, const char *volume)
{
    return json_is_true(json_at(lunctl_json(daemon, "volume show %s", volume), "persistent"));
}

static void persistence_outlasts_a_rename_and_ends_with_detach_or_destroy(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon);
    attach(daemon, "tank/db --queue-depth 16");
    assert_false(is_persistent(daemon, "tank/db"));
    run_ok(daemon, "lunctl attach tank/db --persistent && lunctl attach tank/db");
    disconnect(daemon, "tank/db");
    run_ok(daemon, "lunctl volume rename tank/db tank/pg");
    assert_true(is_persistent(daemon, "tank/pg"));

    daemon_restart(daemon, SIGTERM);
    const char *device = json_text_at(lunctl_json(daemon, "volume show tank/pg"), "device");
    assert_contains(device, "/dev/nbd");
    assert_string_equal(attribute(daemon, device, "queue/nr_requests"), "16");
    attach(daemon, "tank/pg --persistent=no");
    assert_false(is_persistent(daemon, "tank/pg"));

    attach(daemon, "tank/pg --persistent");
    disconnect(daemon, "tank/pg");
    assert_contains(run_ok(daemon, "lunctl detach tank/pg"), "will not be attached at boot");
    assert_false(is_persistent(daemon, "tank/pg"));

    attach(daemon, "tank/pg --persistent");
    disconnect(daemon, "tank/pg");
    run_ok(daemon, "lunctl volume destroy tank/pg --yes && ! ls persistent-*");
}

static void three_times_memory_is_written_without_deadlock(void **state)
{
    struct daemon *daemon = *state;
    struct sysinfo system;
    sysinfo(&system);
    uint64_t mebibytes = 3 * divide_up((uint64_t)system.totalram * system.mem_unit, MIB);

    daemon_start(daemon, GUEST_CONFIG);
    /* Without parity, which under emulation would add half as many writes again. */
    run_ok(daemon, "cd " DISK_FOLDER " && truncate -s 6G d0 && "
                   "lunctl pool create tank --level 0 d0 && "
                   "lunctl volume create tank/db --size 3G");
    const char *device = attach(daemon, "tank/db");
    run_ok(daemon, "mkfs.ext4 -q %s && mkdir mnt && mount %s mnt && head -c 1M /bin/bash >data",
           device, device);
    /* In parts, since the fixture lets no one command take long. */
    const char *part = "for i in $(seq 128); do echo data; done | xargs cat";
    for (uint64_t done = 0; done < mebibytes; done += 128)
        run_ok(daemon, "%s >mnt/f%" PRIu64, part, done);
    run_ok(daemon, "umount mnt && e2fsck -fn %s && mount %s mnt", device, device);
    /* Only one part, from the middle, is compared: reading is slow under emulation. */
    run_ok(daemon, "%s | cmp - mnt/f%" PRIu64, part, round_down(mebibytes / 2, 128));
    run_ok(daemon, "umount mnt && lunctl detach tank/db && lunctl pool destroy tank --yes && "
                   "rm " DISK_FOLDER "/d?");
}

/* The first test, while no driver has been loaded. */
static void attach_says_what_would_work_until_a_driver_can_be_loaded(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon);
    const char *modprobe = read_file(daemon, "/proc/sys/kernel/modprobe");
    write_file("/proc/sys/kernel/modprobe", "/bin/false");
    struct outcome refusal = run(daemon, "lunctl attach tank/db");
    write_file("/proc/sys/kernel/modprobe", modprobe);
    assert_int_equal(refusal.status, 1);
    assert_string_equal(refusal.out, "");
    assert_contains(refusal.err, "no ublk driver");
    assert_contains(refusal.err, "no nbd driver");
    assert_contains(refusal.err, "nbdfuse");
    assert_contains(refusal.err, daemon_uri(daemon, "tank/db"));

    assert_contains(run_ok(daemon, "lunctl attach tank/db"), best_driver);
    if (strcmp(best_driver, "ublk") != 0) {
        run_ok(daemon, "lunctl detach tank/db");
        run_refused(daemon, "--via nbd", "lunctl attach tank/db --via ublk");
    }
}

static void attach_without_root_says_what_would_work(void **state)
{
    struct daemon *daemon = *state;
    daemon->wrapper = "unshare --map-user=1000";
    start_array(daemon);
    assert_contains(run_refused(daemon, "as root", "lunctl attach tank/db"), "nbdfuse");
}

int main(int argc, char **argv)
{
    if (argc < 2 || !getenv("LUND_IN_GUEST")) {
        fputs("These tests change the kernel's settings. Run `meson test --suite guest`.\n",
              stderr);
        return 2;
    }
    const struct CMUnitTest first[] = {
        attach_test(attach_says_what_would_work_until_a_driver_can_be_loaded),
        attach_test(attach_without_root_says_what_would_work),
    };
    const struct CMUnitTest for_each_driver[] = {
        attach_test(flush_and_discard_reach_the_pool),
        attach_test(device_grows_or_is_named_as_having_to_reconnect),
    };
    /* A full run has these for each driver too. */
    const struct CMUnitTest for_best_driver[] = {
        attach_test(xfs_passes_its_fsck),
        attach_test(snapshot_gives_a_file_back_while_its_volume_is_mounted),
        attach_test(udev_names_devices_and_leaves_raw_ones_unread),
        attach_test(throttled_device_does_not_starve_another),
        attach_test(device_in_use_is_not_detached),
        attach_test(own_lun_is_refused_as_a_drive),
        attach_test(attaching_again_gives_the_same_device),
    };
    const struct CMUnitTest for_nbd[] = {
        attach_test(stalled_write_neither_fails_nor_lands_late),
        attach_test(device_disconnected_by_another_program_is_let_go),
        attach_test(persistence_outlasts_a_rename_and_ends_with_detach_or_destroy),
    };
    const struct CMUnitTest long_ones[] = {
        attach_test(devices_wait_while_their_pool_is_locked),
        attach_test(three_times_memory_is_written_without_deadlock),
    };

    best_driver = argv[1];
    cmocka_set_test_filter(getenv("LUND_TEST_ONLY"));
    bool wants_all = getenv("LUND_TEST_FULL") || getenv("LUND_TEST_ONLY");
    int failed = cmocka_run_group_tests(first, NULL, NULL);
    for (int i = 1; i < argc; i++) {
        failed += run_over(argv[i], for_each_driver, ARRAY_COUNT(for_each_driver));
        if (is_over(best_driver) || wants_all)
            failed += run_over(argv[i], for_best_driver, ARRAY_COUNT(for_best_driver));
        if (is_over("nbd"))
            failed += run_over(argv[i], for_nbd, ARRAY_COUNT(for_nbd));
        failed += run_failover_tests(argv[i]);
        failed += run_outage_tests(argv[i]);
        if (wants_all)
            failed += run_over(argv[i], long_ones, ARRAY_COUNT(long_ones));
    }
    failed += run_remote_tests();
    return failed != 0;
}
