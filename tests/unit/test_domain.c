#include <stdio.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "tests/support/check.h"

static void place(struct drive *drive, const char *path, const char *given)
{
    snprintf(drive->path, sizeof drive->path, "%s", path);
    domain_name(drive, given);
}

static void the_default_is_the_host_of_a_tcp_uri(void **state)
{
    static const char *const cases[][2] = {
        { "nbd://Store1.Example.COM./a", "store1.example.com" },
        { "nbds://alice@store2:10900/b", "store2" },
        { "NBD://[2001:DB8::1]:7/c", "2001:db8::1" },
        { "nbd:///d", "localhost" },
        { "nbd://a%0Ab/e", "a?b" },
        { "nbd+unix:///f?socket=/run/f", "nbd+unix:///f?socket=/run/f" },
        { "/dev/sdb", "/dev/sdb" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct drive drive = { 0 };
        place(&drive, cases[i][0], "");
        assert_string_equal(domain_label(&drive), cases[i][1]);
    }
}

static void a_given_name_joins_a_host_in_any_case(void **state)
{
    struct drive remote = { 0 }, local = { 0 }, other = { 0 };
    place(&remote, "nbd://STORE1/a", "");
    place(&local, "/dev/sdb", "Store1");
    place(&other, "/dev/sdc", "");
    assert_true(domain_is_shared(&remote, &local));
    place(&local, "/dev/sdb", "");
    assert_false(domain_is_shared(&remote, &local) || domain_is_shared(&other, &local));
}

static void a_merge_leaves_one_part_covered_and_a_split_both(void **state)
{
    enum { DRIVES = 5 };
    AUTO_FREE struct drive *drives = NEW_ARRAY(struct drive, DRIVES);
    struct drive_set set = { 0 };
    for (unsigned id = 0; id < DRIVES; id++) {
        drives[id] = (struct drive){ .id = id, .role = DRIVE_DATA };
        drives[id].domain = (struct drive_domain){ .number = id < 2 ? 7 : 9, .is_covered = true };
        set.drives[id] = &drives[id];
        place(&drives[id], "/dev/sdb", id ? "b" : "a");
    }
    assert_false(domains_are_numbered(&set, DRIVE_DATA));
    domains_renumber(&set, DRIVE_DATA);
    assert_true(domains_are_numbered(&set, DRIVE_DATA));
    for (unsigned id = 0; id < DRIVES; id++)
        assert_int_equal(drives[id].domain.is_covered, id != 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_host_of_a_tcp_uri),
        cmocka_unit_test(a_given_name_joins_a_host_in_any_case),
        cmocka_unit_test(a_merge_leaves_one_part_covered_and_a_split_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
