/* Bad drives, pools and volumes: each gets a message that names the cause, and changes nothing. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "drive/label.h"
#include "tests/support/control.h"
#include "tests/support/host.h"

/* Tries a mirror of a good drive and `drives`. Neither the good one nor `watched` may change. */
static const char *assert_create_refused(struct daemon *daemon, const char *drives,
                                         const char *watched, const char *cause)
{
    const char *files = format_text(daemon, "%s %s", make_drives(daemon, "good", 1, GIB), watched);
    const char *before = fingerprint(daemon, files);
    size_t pools = count_pools(daemon);
    const char *message =
        run_refused(daemon, cause, "lunctl pool create new --level 1 good0 %s", drives);
    assert_contains(message, "Nothing was written.");
    assert_string_equal(fingerprint(daemon, files), before);
    assert_int_equal(count_pools(daemon), pools);
    return message;
}

static void file_system_is_erased_only_with_force(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    run_ok(daemon, "truncate -s 256M photos && mkfs.ext4 -q -L photos photos");
    assert_contains(assert_create_refused(daemon, "photos", "photos",
                                          "holds an ext4 file system labelled \"photos\""),
                    "--force");
    assert_create_refused(daemon, "photos --dry-run", "photos", "ext4");
    run_refused(daemon, "ext4", "lunctl cache add tank photos");

    const char *before = fingerprint(daemon, "photos");
    run_ok(daemon, "lunctl pool create new --level 1 good0 photos --force --dry-run");
    run_ok(daemon, "lunctl cache add tank photos --force --dry-run");
    assert_string_equal(fingerprint(daemon, "photos"), before);
    run_ok(daemon, "lunctl pool create new --level 1 good0 photos --force");
    assert_int_equal(run(daemon, "blkid -p photos").status, 2);
}

static void mounted_drive_is_refused_even_with_force(void **state)
{
    struct daemon *daemon = *state;
    run_ok(daemon, "truncate -s 256M disk && mkfs.ext4 -q disk");
    const char *loop = host_loop(daemon, "disk", (struct loop_options){});
    host_mount(daemon, loop, "mnt", "ext4", "");
    write_file("mnt/precious", "still here");
    daemon_start(daemon, NULL);

    assert_create_refused(daemon, format_text(daemon, "%s --force", loop), "", "is mounted on");
    assert_create_refused(daemon, "disk --force", "", "in use");
    assert_string_equal(read_file(daemon, "mnt/precious"), "still here");
}

static void member_of_a_pool_is_erased_only_with_force_once_exported(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    mark_volume(daemon, "tank/db", 1);
    assert_create_refused(daemon, "d1 --force", "", "belongs to pool tank");
    run_refused(daemon, "belongs to pool tank", "lunctl cache add tank d1 --force");
    assert_marked(daemon, "tank/db", 1);

    run_ok(daemon, "lunctl pool export tank");
    assert_contains(assert_create_refused(daemon, "d1", "d1", "belongs to pool tank"), "--force");
    run_ok(daemon, "lunctl pool create new --level 1 good0 d1 --force");
    run_ok(daemon, "lunctl pool import tank");
    assert_true(pool_is(daemon, "tank", "degraded"));
    assert_marked(daemon, "tank/db", 1);
}

static void unfit_drives_are_refused(void **state)
{
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    run_ok(daemon, "truncate -s 100M small && touch empty && mkdir folder && mkfifo pipe &&"
                   "truncate -s 1G disk && ln -s disk link && ln disk twin");
    assert_contains(assert_create_refused(daemon, "small", "small", "too small"), "128 MiB");
    assert_create_refused(daemon, "empty", "empty", "too small");
    assert_create_refused(daemon, "absent", "", "does not exist");
    assert_int_equal(access("absent", F_OK), -1);
    assert_create_refused(daemon, "folder", "", "is a directory");
    assert_create_refused(daemon, "pipe", "", "special file");
    assert_create_refused(daemon, "'nbd+unix:///?socket=nobody.sock'", "", "No server");
    assert_create_refused(daemon, "disk disk", "disk", "named twice");
    assert_create_refused(daemon, "disk link", "disk", "the same drive");
    assert_create_refused(daemon, "disk twin", "disk", "the same drive");
}

static void own_lun_is_refused_as_a_drive(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, "nbd_listen = [ \"127.0.0.1:0\" ];");
    mark_volume(daemon, "tank/db", 1);
    const char *address = json_text_at(lunctl_json(daemon, "status"), "controllers.0.nbd_tcp.0");
    const char *cause = "\"tank/db\", a LUN of this same lund";

    run_refused(daemon, cause, "lunctl cache add tank --force '%s'", daemon_uri(daemon, "tank/db"));
    run_refused(daemon, cause, "lunctl cache add tank --force nbd://%s/tank/db", address);
    assert_create_refused(daemon, format_text(daemon, "nbd://%s/tank/db", address), "", cause);
    assert_marked(daemon, "tank/db", 1);
}

static void impossible_shape_is_refused(void **state)
{
    static const char *const shapes[][2] = {
        { "--level 6 d0 d1", "at least" },
        { "--level 10 d0 d1 d2", "10" },
        { "--level 5 --strip 2M d0 d1 d2", "4K to 1M" },
        { "--level 5 --width 9 d0 d1 d2", "width" },
    };
    struct daemon *daemon = *state;
    daemon_start(daemon, NULL);
    const char *drives = make_drives(daemon, "d", 3, 128 * MIB);
    const char *before = fingerprint(daemon, drives);
    for (size_t i = 0; i < ARRAY_COUNT(shapes); i++)
        run_refused(daemon, shapes[i][1], "lunctl pool create tank %s", shapes[i][0]);
    assert_string_equal(fingerprint(daemon, drives), before);
    run_ok(daemon, "lunctl pool create tank --level 5 %s", drives);
}

static void relabel_as_newer(const char *path)
{
    struct drive_label label;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    assert_int_equal(pread(fd, &label, sizeof label, 0), sizeof label);
    label.version = FORMAT_VERSION + 1;
    label.checksum = stored_checksum(&label, sizeof label);
    assert_int_equal(pwrite(fd, &label, sizeof label, 0), sizeof label);
    close(fd);
}

static void newer_format_is_left_alone(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    daemon_stop(daemon);
    relabel_as_newer("d1");
    const char *before = fingerprint(daemon, "d0 d1 d2");

    daemon_start(daemon, NULL);
    assert_contains(pool_text(daemon, "tank", "reason"), "newer");
    run_ok(daemon, "lunctl pool export tank");
    run_refused(daemon, "newer", "lunctl pool import tank");
    run_refused(daemon, "newer", "lunctl pool import d0 d1 d2");
    assert_create_refused(daemon, "d1", "d1", "newer");
    assert_string_equal(fingerprint(daemon, "d0 d1 d2"), before);
}

static void bad_pool_and_volume_commands_change_nothing(void **state)
{
    static const char *const commands[][2] = {
        { "pool create tank --level 0 spare0", "already a pool named tank" },
        { "pool show tnak", "Did you mean \"tank\"" },
        { "pool export other", "no pool named other" },
        { "pool import --as new", "Name the pool" },
        { "volume create nowhere/db --size 1G", "no pool named nowhere" },
        { "volume create tank/db --size 1G", "already" },
        { "volume create tank/x --size 0", "from 512 bytes" },
        { "volume create tank/x --size 1000", "whole number of 512-byte sectors" },
        { "volume create tank/x --size 257T", "256 TiB" },
        { "volume create tank/x --size 1T --thick", "thick" },
        { "volume create tank/x --size 1G --burst-iops 5", "--max-iops" },
        { "volume resize tank/db --size +256T", "256 TiB" },
        { "volume resize tank/db --size -1T --shrink", "more than the present size" },
        { "volume rename tank/db tank/logs", "already" },
        { "volume rename tank/db other/db", "another pool" },
        { "volume destroy tank/log --yes", "Did you mean \"tank/logs\"" },
        { "cache remove tank", "no cache" },
        { "detach tank/db", "not attached" },
    };
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    make_drives(daemon, "spare", 1, 128 * MIB);
    run_ok(daemon, "lunctl volume create tank/logs --size 1G");
    const char *before = run_ok(daemon, "lunctl dump");
    for (size_t i = 0; i < ARRAY_COUNT(commands); i++)
        run_refused(daemon, commands[i][1], "lunctl %s", commands[i][0]);
    assert_string_equal(run_ok(daemon, "lunctl dump"), before);
}

static void file_name_that_is_not_utf8_breaks_no_report(void **state)
{
    struct daemon *daemon = *state;
    start_array(daemon, NULL);
    daemon_stop(daemon);
    assert_int_equal(rename("d1", "caf\xe9"), 0);
    for (int start = 0; start < 2; start++) {
        daemon_start(daemon, NULL);
        assert_true(pool_is(daemon, "tank", "healthy"));
        assert_contains(pool_text(daemon, "tank", "drives.1.path"), "/caf?");
        daemon_stop(daemon);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        daemon_test(file_system_is_erased_only_with_force),
        host_test(mounted_drive_is_refused_even_with_force),
        daemon_test(member_of_a_pool_is_erased_only_with_force_once_exported),
        daemon_test(unfit_drives_are_refused),
        daemon_test(own_lun_is_refused_as_a_drive),
        daemon_test(impossible_shape_is_refused),
        daemon_test(newer_format_is_left_alone),
        daemon_test(bad_pool_and_volume_commands_change_nothing),
        daemon_test(file_name_that_is_not_utf8_breaks_no_report),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
