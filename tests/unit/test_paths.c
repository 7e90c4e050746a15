#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/paths.h"
#include "tests/support/daemon.h"

static struct paths resolved(const char *dir)
{
    struct paths paths;
    assert_int_equal(paths_resolve(dir, &paths, &(struct error){}), 0);
    return paths;
}

static void option_beats_environment_beats_system(void **state)
{
    setenv("LUND_DIR", "/srv/b/", true);
    assert_string_equal(resolved("/srv/a").control_socket, "/srv/a/control.sock");
    assert_string_equal(resolved(NULL).nbd_socket, "/srv/b/nbd.sock");
    assert_string_equal(resolved(NULL).state_dir, "/srv/b");
    assert_false(resolved(NULL).is_system);

    setenv("LUND_DIR", "", true);
    assert_true(resolved(NULL).is_system);
    assert_string_equal(resolved(NULL).control_socket, "/run/lund/control.sock");
    assert_string_equal(resolved(NULL).state_dir, "/var/lib/lund");
    assert_int_equal(paths_resolve("", &(struct paths){}, &(struct error){}), -EINVAL);
}

static void relative_path_is_made_absolute(void **state)
{
    assert_int_equal(chdir("/usr"), 0);
    assert_string_equal(resolved("./array//").run_dir, "/usr/array");

    const char *cases[][3] = {
        { "d0", "/a", "/a/d0" },
        { "./x/./.d0", "/a/", "/a/x/.d0" },
        { "../d0", "/a", "/a/../d0" },
        { "//dev//sda", "/a", "/dev/sda" },
        { ".", "/", "/" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        AUTO_FREE char *absolute = paths_absolute(cases[i][0], cases[i][1]);
        assert_string_equal(absolute, cases[i][2]);
    }
}

static void socket_path_that_is_too_long_is_refused(void **state)
{
    AUTO_FREE char *longest = alloc_printf("/%093d", 0);
    assert_int_equal(strlen(resolved(longest).control_socket), 107);

    AUTO_FREE char *too_long = alloc_printf("%s0", longest);
    struct error error;
    assert_int_equal(paths_resolve(too_long, &(struct paths){}, &error), -ENAMETOOLONG);
    assert_contains(error.text, "too long: it has 108 bytes, and Linux allows 107");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(option_beats_environment_beats_system),
        cmocka_unit_test(relative_path_is_made_absolute),
        cmocka_unit_test(socket_path_that_is_too_long_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
