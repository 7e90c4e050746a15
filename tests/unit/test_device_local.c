/* Files and block devices. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "drive/topology.h"
#include "runtime/sync.h"
#include "tests/support/devices.h"

static const struct loop_options plain;

static bool first_page_is_cached(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    void *page = mmap(NULL, BLOCK_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    unsigned char resident = 0;
    assert_int_equal(mincore(page, BLOCK_BYTES, &resident), 0);
    munmap(page, BLOCK_BYTES);
    close(fd);
    return resident & 1;
}

static void file_keeps_data_and_bypasses_the_page_cache(struct daemon *daemon)
{
    const char *path = make_drives(daemon, "d", 1, 32 * MIB + 1000);
    struct device *device = open_device("./d0", DEVICE_EXCLUSIVE);
    assert_string_equal(device->path, path);
    assert_string_equal(device->serial, "");
    assert_int_equal(device->size_bytes, 32 * MIB);

    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, BLOCK_BYTES), BLOCK_BYTES);
    assert_false(first_page_is_cached(path));
    assert_keeps_data(device, path);
    device->close(device);
}

static void file_without_direct_io_keeps_data(struct daemon *daemon)
{
    host_mount(daemon, "none", "ram", "ramfs", "");
    const char *path = make_drives(daemon, "ram/d", 1, 32 * MIB);
    assert_int_equal(open(path, O_RDONLY | O_DIRECT), -1);

    struct device *device = open_device(path, DEVICE_EXCLUSIVE);
    assert_keeps_data(device, path);
    device->close(device);
}

static void block_devices_of_both_sector_sizes_keep_data(struct daemon *daemon)
{
    for (unsigned sector_bytes = 512; sector_bytes <= 4096; sector_bytes *= 8) {
        const char *file = make_drives(daemon, format_text(daemon, "%u-", sector_bytes), 1, GIB);
        const char *loop = host_loop(daemon, file, (struct loop_options){ sector_bytes });
        struct device *device = open_device(loop, DEVICE_EXCLUSIVE);
        assert_int_equal(device->size_bytes, GIB);
        assert_keeps_data(device, file);
        assert_discards(device, file);
        device->close(device);
    }
}

static void missing_and_unfit_drives_are_told_apart(struct daemon *daemon)
{
    const char *file = make_drives(daemon, "d", 1, GIB);
    run_ok(daemon, "mkfifo pipe && ln -s nowhere dangling && touch empty");
    assert_open_fails("absent", -ENOENT, "does not exist");
    assert_int_equal(access("absent", F_OK), -1);
    assert_open_fails("dangling", -ENOENT, "does not exist");
    assert_open_fails("d0/below", -ENOENT, "does not exist");
    assert_open_fails(host_loop(daemon, "empty", plain), -ENOENT, "no drive behind it");

    assert_open_fails(daemon->dir, -ENOTBLK, "is a directory");
    assert_open_fails("pipe", -ENOTBLK, "is a special file");
    assert_open_fails(host_loop(daemon, file, (struct loop_options){ .read_only = true }), -EROFS,
                      "is read-only");

    assert_int_equal(seteuid(65534), 0);
    assert_open_fails(file, -EACCES, "as user 65534, may not open");
    assert_int_equal(seteuid(0), 0);
}

static void refuse_as_busy(void *name)
{
    assert_open_fails(name, -EBUSY, "is in use");
}

static void drive_has_one_owner_by_any_name(struct daemon *daemon)
{
    make_drives(daemon, "d", 4, GIB);
    const char *disk = host_loop(daemon, "d1", plain);
    const char *partition = host_partition(daemon, disk, 1, MIB, MIB);
    struct device *owners[] = { open_device("d0", DEVICE_EXCLUSIVE),
                                open_device(disk, DEVICE_EXCLUSIVE),
                                open_device("d2", DEVICE_EXCLUSIVE) };
    run_ok(daemon, "ln d0 link && cp -a %s node", disk);
    spawn(daemon, "qemu-nbd --format raw --socket $PWD/qemu.sock --pid-file qemu.pid d3");
    await_true(!access("qemu.pid", F_OK));

    /* Together, since each is tried for a while. */
    const char *taken[] = {
        "d0", "link", disk, "node", partition, "d1", host_loop(daemon, "d2", plain), "d3"
    };
    struct latch latch = { 0 };
    for (size_t i = 0; i < ARRAY_COUNT(taken); i++)
        latch_spawn(&latch, refuse_as_busy, (void *)taken[i]);
    latch_wait(&latch);

    struct device *scanned = open_device(disk, DEVICE_SCAN);
    assert_int_equal(submit_once(scanned, DEVICE_READ, 0, BLOCK_BYTES), BLOCK_BYTES);
    assert_int_equal(submit_once(scanned, DEVICE_WRITE, 0, BLOCK_BYTES), -EBADF);
    scanned->close(scanned);
    for (size_t i = 0; i < ARRAY_COUNT(owners); i++)
        owners[i]->close(owners[i]);
}

static void close_soon(void *argument)
{
    struct device *device = argument;
    fiber_sleep(50 * MILLISECOND_NS);
    device->close(device);
}

static void open_waits_for_a_lock_that_lingers(struct daemon *daemon)
{
    make_drives(daemon, "d", 2, GIB);
    const char *names[] = { "d0", host_loop(daemon, "d1", plain) };
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        fiber_spawn(close_soon, open_device(names[i], DEVICE_EXCLUSIVE));
        struct device *successor = open_device(names[i], DEVICE_EXCLUSIVE);
        successor->close(successor);
    }
}

static void mounted_drive_is_refused_with_its_mount_point(struct daemon *daemon)
{
    const char *disk = host_loop(daemon, make_drives(daemon, "d", 1, GIB), plain);
    const char *partition = host_partition(daemon, disk, 1, MIB, 16 * MIB);
    run_ok(daemon, "mkfs.ext4 -q %s", partition);
    host_mount(daemon, partition, "my photos", "ext4", "");

    const char *cause =
        format_text(daemon, "%s is mounted on %s/my photos", partition, daemon->dir);
    assert_open_fails(partition, -EBUSY, cause);
    assert_open_fails(disk, -EBUSY, cause);
    assert_open_fails("d0", -EBUSY, format_text(daemon, "backs the loop device %s", disk));
}

/* Unmounting leaves the loop device with a name that leads nowhere, as another root's does. */
static void file_under_a_loop_device_is_refused_by_any_name(struct daemon *daemon)
{
    host_mount(daemon, "none", "first", "tmpfs", "");
    run_ok(daemon, "mkdir second && mount --bind first second");
    const char *prefix = format_text(daemon, "disk-%d-", getpid());
    const char *namesake = make_drives(daemon, prefix, 1, GIB);
    const char *disk = host_loop(
        daemon, make_drives(daemon, format_text(daemon, "first/%s", prefix), 1, GIB), plain);
    const char *file = format_text(daemon, "second/%s0", prefix);

    run_ok(daemon, "mount --bind -o nodev %s %s", disk, disk);
    assert_open_fails(file, -EBUSY, "it backs the loop device");
    struct device *device = open_device(namesake, DEVICE_EXCLUSIVE);
    device->close(device);
    run_ok(daemon, "umount --lazy first");
    assert_open_fails(file, -EBUSY, "has the name of a file that backs the loop device");

    run_ok(daemon, "umount %s", disk);
    assert_open_fails(file, -EBUSY, "it backs the loop device");
    device = open_device(namesake, DEVICE_EXCLUSIVE);
    device->close(device);
    run_ok(daemon, "umount --lazy second");
}

static void full_file_system_is_no_fault_of_the_drive(struct daemon *daemon)
{
    host_mount(daemon, "none", "small", "tmpfs", "size=3M");
    struct device *device = open_device(make_drives(daemon, "small/d", 1, GIB), DEVICE_EXCLUSIVE);
    run_ok(daemon, "fallocate -l 2M small/ballast");
    assert_int_equal(submit_once(device, DEVICE_WRITE, 0, 2 * MIB), MIB);
    assert_int_equal(submit_once(device, DEVICE_WRITE, MIB, MIB), -ENOSPC);

    unlink("small/ballast");
    assert_int_equal(submit_once(device, DEVICE_WRITE, MIB, MIB), MIB);
    device->close(device);
}

static void disk_that_loses_its_size_is_gone_and_not_full(struct daemon *daemon)
{
    const char *loop = host_loop(daemon, make_drives(daemon, "d", 1, GIB), plain);
    struct device *device = open_device(loop, DEVICE_EXCLUSIVE);
    run_ok(daemon, "truncate -s 0 d0 && losetup --set-capacity %s", loop);
    assert_int_equal(submit_once(device, DEVICE_WRITE, MIB, MIB), -ENODEV);
    assert_int_equal(submit_once(device, DEVICE_READ, MIB, MIB), -ENODEV);
    device->close(device);
}

static void serial_numbers_come_from_each_kind_of_disk(struct daemon *daemon)
{
    run_ok(daemon, "mkdir -p virtio nvme/device sata/device long none &&"
                   "printf 'disk-7' >virtio/serial &&"
                   "printf 'S4EW NX0   \\n' >nvme/device/serial &&"
                   "printf '\\0\\200\\0\\12    ZA\\3771\\33' >sata/device/vpd_pg80 &&"
                   "printf '%%0100d' 0 >long/serial");
    const char *expected[][2] = { { "virtio", "disk-7" },
                                  { "nvme", "S4EW NX0" },
                                  { "sata", "ZA1" },
                                  { "long", format_text(daemon, "%063d", 0) },
                                  { "none", "" } };
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        char serial[DRIVE_SERIAL_MAX_BYTES + 1];
        topology_read_serial(expected[i][0], serial);
        assert_string_equal(serial, expected[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        device_test(file_keeps_data_and_bypasses_the_page_cache),
        device_test(file_without_direct_io_keeps_data),
        device_test(block_devices_of_both_sector_sizes_keep_data),
        device_test(missing_and_unfit_drives_are_told_apart),
        device_test(drive_has_one_owner_by_any_name),
        device_test(open_waits_for_a_lock_that_lingers),
        device_test(mounted_drive_is_refused_with_its_mount_point),
        device_test(file_under_a_loop_device_is_refused_by_any_name),
        device_test(full_file_system_is_no_fault_of_the_drive),
        device_test(disk_that_loses_its_size_is_gone_and_not_full),
        device_test(serial_numbers_come_from_each_kind_of_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
