/* What drives' names stand for. No test here connects to the URIs that it names. */
#include <string.h>

#include "tests/support/devices.h"

static const struct loop_options plain;

static void names_are_stored_absolute(struct daemon *daemon)
{
    const char *cases[][2] = {
        { "d0", "/my pool/d0" },
        { ".//a/./../d0", "/my pool/a/../d0" },
        { "/dev//sdb", "/dev/sdb" },
        { "nbd0", "/my pool/nbd0" },
        { "nbd/x://y", "/my pool/nbd/x:/y" },
        { "NBD://Host/Disk", "nbd://Host/Disk" },
        { "nbd://[::1]:99/a", "nbd://[::1]:99/a" },
        { "nbd+unix:///a?socket=%2Fs", "nbd+unix:///a?socket=%2Fs" },
        { "nbds+unix://u@/?tls-psk-file=k&socket=s",
          "nbds+unix://u@/?tls-psk-file=/my%20pool/k&socket=/my%20pool/s" },
        { "NBDS://host/?tls-certificates=pki", "nbds://host/?tls-certificates=/my%20pool/pki" },
        { "nbds://host/?tls-certificates=/pki", "nbds://host/?tls-certificates=/pki" },
        { "nbd+unix:///a?x=1&socket=s&y=2", "nbd+unix:///a?x=1&socket=/my%20pool/s&y=2" },
    };
    char absolute[DRIVE_PATH_MAX_BYTES + 1];
    struct error error;
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        assert_int_equal(device_name_absolute(cases[i][0], "/my pool", absolute, &error), 0);
        assert_string_equal(absolute, cases[i][1]);
    }
    assert_int_equal(device_name_absolute("d0", NULL, absolute, &error), 0);
    assert_string_equal(absolute, format_text(daemon, "%s/d0", daemon->dir));
}

static void bad_names_are_refused_with_the_cause(struct daemon *daemon)
{
    const char *cases[][2] = {
        { "", "is empty" },
        { format_text(daemon, "/%0511d", 0), "may have 511" },
        { format_text(daemon, "%0510d", 0), "may have 511" },
        { "nbd+unix:///a", "socket=PATH" },
        { "nbd+unix:///a?socket=", "socket=PATH" },
        { "nbd+unix:///a?socket=%0", "not an NBD URI" },
        { "nbd://host/a%00", "not an NBD URI" },
        { "nbd://host/a?socket=s", "not an NBD URI" },
        { "nbd://host:65536/", "not an NBD URI" },
        { "nbd://u@host/?tls-psk-file=k", "would not be encrypted" },
        { "nbds://host/?tls-certificates=", "not an NBD URI" },
        { "nbd://host:x/", "not an NBD URI" },
        { "nbd://[::1", "not an NBD URI" },
        { "nbd+ssh://host/", "not an NBD URI" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        char absolute[DRIVE_PATH_MAX_BYTES + 1];
        struct error error;
        assert_true(device_name_absolute(cases[i][0], "/pool", absolute, &error) < 0);
        assert_contains(error.text, cases[i][1]);
    }
}

static void WAITS assert_overlap(const char *first, const char *second, bool expected)
{
    if (device_names_overlap(first, second) != expected ||
        device_names_overlap(second, first) != expected)
        fail_msg("%s and %s should%s overlap.", first, second, expected ? "" : " not");
}

static void one_drive_is_known_under_any_name(struct daemon *daemon)
{
    make_drives(daemon, "d", 2, GIB);
    const char *disk = host_loop(daemon, "d0", plain);
    const char *first = host_partition(daemon, disk, 1, MIB, MIB);
    const char *second = host_partition(daemon, disk, 2, 2 * MIB, MIB);
    const char *window = host_loop(daemon, "d0", (struct loop_options){ .offset = 2 * MIB });
    run_ok(daemon, "ln d0 hard && ln -s d0 soft && cp -a %s node", disk);

    const char *aliases[] = {
        "hard", "soft", disk, "node", first, host_loop(daemon, second, plain)
    };
    for (size_t i = 0; i < ARRAY_COUNT(aliases); i++) {
        assert_overlap("d0", aliases[i], true);
        assert_overlap(disk, aliases[i], true);
        assert_overlap("d1", aliases[i], false);
    }
    assert_overlap(first, second, false);
    assert_overlap(first, window, false);
    assert_overlap(second, window, true);
    assert_overlap("absent", "absent", true);
    assert_overlap("absent", "gone", false);

    struct error error;
    assert_int_equal(device_check_distinct((const char *[]){ "d1", first, second }, 3, &error), 0);
    assert_int_equal(device_check_distinct((const char *[]){ "d0", "d1", "soft" }, 3, &error),
                     -ENOTUNIQ);
    assert_contains(error.text, "d0 and soft are the same drive");
    assert_int_equal(device_check_distinct((const char *[]){ "d1", "d1" }, 2, &error), -ENOTUNIQ);
    assert_contains(error.text, "d1 is named twice");
}

static void one_export_is_known_under_any_spelling(struct daemon *daemon)
{
    run_ok(daemon, "touch s t && ln -s s link");
    assert_overlap("nbd+unix:///a/b?socket=s", "nbd+unix:///a%2Fb?socket=link", true);
    assert_overlap("nbd+unix:///?socket=s", "nbd+unix://?socket=./s", true);
    assert_overlap("nbd+unix:///a?socket=s", "nbd+unix:///b?socket=s", false);
    assert_overlap("nbd+unix:///a?socket=s", "nbd+unix:///a?socket=t", false);
    assert_overlap("nbd://localhost/a", "nbd://127.0.0.1:10809/a", true);
    assert_overlap("nbd://127.0.0.1/a", "nbd://127.0.0.2/a", false);
    assert_overlap("nbd://127.0.0.1/a", "nbd://127.0.0.1:10810/a", false);
}

static void own_lun_is_found_through_nbd(struct daemon *daemon)
{
    run_ok(daemon, "touch nbd.sock other.sock && ln -s nbd.sock link");
    struct own_exports own = { .socket_path = "nbd.sock" };
    struct own_lun lun;
    assert_true(device_find_own_lun("nbd+unix:///tank%2Fdb?socket=link", &own, &lun));
    assert_int_equal(lun.device_index, -1);
    assert_string_equal(lun.export_name, "tank/db");
    assert_false(device_find_own_lun("nbd+unix:///tank/db?socket=other.sock", &own, &lun));
    assert_false(device_find_own_lun("nbd://localhost/tank/db", &own, &lun));

    own.tcp_port = 10809;
    assert_true(device_find_own_lun("nbd://127.0.0.9/tank/db", &own, &lun));
    assert_false(device_find_own_lun("nbd://localhost:10810/tank/db", &own, &lun));
    assert_false(device_find_own_lun("nbd://203.0.113.9/tank/db", &own, &lun));
    own.tcp_address = "127.0.0.1";
    assert_true(device_find_own_lun("nbd://localhost/tank/db", &own, &lun));
    assert_false(device_find_own_lun("nbd://127.0.0.9/tank/db", &own, &lun));
}

static void own_lun_is_found_under_whatever_lies_on_it(struct daemon *daemon)
{
    make_drives(daemon, "d", 3, GIB);
    const char *devices[] = { host_loop(daemon, "d0", plain), host_loop(daemon, "d1", plain) };
    const char *partition = host_partition(daemon, devices[1], 1, MIB, 16 * MIB);
    run_ok(daemon, "mkfs.ext4 -q %s && ln -s mounted/d0 link", partition);
    host_mount(daemon, partition, "mounted", "ext4", "");
    const char *file = make_drives(daemon, "mounted/d", 1, GIB);

    struct own_exports own = { .devices = devices, .device_count = 2 };
    const char *above[] = { devices[1], partition, file, "link", host_loop(daemon, file, plain) };
    struct own_lun lun;
    for (size_t i = 0; i < ARRAY_COUNT(above); i++) {
        assert_true(device_find_own_lun(above[i], &own, &lun));
        assert_int_equal(lun.device_index, 1);
    }
    assert_false(device_find_own_lun("d2", &own, &lun));
    assert_false(device_find_own_lun(host_loop(daemon, "d2", plain), &own, &lun));
    assert_false(device_find_own_lun("absent", &own, &lun));
}

static void scan_lists_each_possible_member_once(struct daemon *daemon)
{
    make_drives(daemon, "d", 2, GIB);
    make_drives(daemon, "image", 2, GIB);
    make_drives(daemon, "dwarf", 1, MIB);
    const char *disk = host_loop(daemon, "image0", plain),
               *lun = host_loop(daemon, "image1", plain);
    run_ok(daemon, "mkdir dir && mkfifo duct && ln d0 double && ln -s %s disk && ln -s %s dlun",
           disk, lun);
    run_ok(daemon, "ln -s %s disk-part", host_partition(daemon, disk, 1, MIB, 512 * MIB));

    const char *patterns[] = { "d1",
                               "d*",
                               "none*",
                               "image0",
                               "nbd+unix:///?socket=theirs",
                               "nbd+unix:///tank/db?socket=ours" };
    struct own_exports own = { .socket_path = "ours", .devices = &lun, .device_count = 1 };
    struct device_names found = device_list_candidates(patterns, ARRAY_COUNT(patterns), &own);
    const char *list = "";
    for (size_t i = 0; i < found.count; i++)
        list = format_text(daemon, "%s %s", list, found.names[i]);
    device_names_free(&found);
    assert_string_equal(list, " d1 d0 disk disk-part nbd+unix:///?socket=theirs");
}

static void WAITS assert_holds(const char *name, const char *contents)
{
    struct device *device = open_device(name, DEVICE_EXCLUSIVE);
    struct error error = { "" };
    assert_int_equal(device_check_blank(device, &error), *contents ? -EEXIST : 0);
    assert_contains(error.text, contents);
    device->close(device);
}

static void what_a_drive_holds_is_named(struct daemon *daemon)
{
    const char *cases[][2] = {
        { "true", "" },
        { "yes | head -c 1M 1<>d0", "" },
        { "mkfs.ext4 -q -L photos d0", " holds an ext4 file system labelled \"photos\"." },
        { "mkfs.ext4 -q -L \"$(printf 'a\\33\\377')\" d0", " labelled \"a\\x1b\\xff\"." },
        { "mkswap -q d0", " holds data of the type swap." },
        { "echo label:dos | sfdisk -q d0", " holds a dos partition table." },
        { "echo label:gpt | sfdisk -q d0 && fallocate -p -l 1M d0",
          " holds a gpt partition table." },
        { "(yes | head -c 510; printf '\\125\\252') 1<>d0", " holds a boot sector." },
    };
    make_drives(daemon, "d", 1, 32 * MIB);
    const char *uri = host_nbdkit(daemon, "s", "file d0").uri;
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        make_drives(daemon, "d", 1, 32 * MIB);
        run_ok(daemon, "%s", cases[i][0]);
        assert_holds("d0", cases[i][1]);
        assert_holds(uri, cases[i][1]);
    }
    run_ok(daemon, "mkfs.ext4 -qF d0");
    assert_holds(host_loop(daemon, "d0", (struct loop_options){ .sector_bytes = 4096 }), "ext4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        device_test(names_are_stored_absolute),
        device_test(bad_names_are_refused_with_the_cause),
        device_test(one_drive_is_known_under_any_name),
        device_test(one_export_is_known_under_any_spelling),
        device_test(own_lun_is_found_through_nbd),
        device_test(own_lun_is_found_under_whatever_lies_on_it),
        device_test(scan_lists_each_possible_member_once),
        device_test(what_a_drive_holds_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
