#include "tests/guest/attached.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/alloc.h"

const char *via;

bool is_over(const char *driver)
{
    return !strcmp(via, driver);
}

bool exists(const char *path)
{
    return !access(path, F_OK);
}

const char *first_line(struct daemon *daemon, const char *text)
{
    return format_text(daemon, "%.*s", (int)strcspn(text, "\n"), text);
}

const char *attribute(struct daemon *daemon, const char *device, const char *name)
{
    const char *path = format_text(daemon, "/sys/block/%s/%s", basename(device), name);
    return first_line(daemon, read_file(daemon, path));
}

unsigned long writes_in_flight(struct daemon *daemon, const char *device)
{
    return strtoul(strrchr(attribute(daemon, device, "inflight"), ' '), NULL, 10);
}

void start_array(struct daemon *daemon)
{
    daemon_start(daemon, GUEST_CONFIG);
    run_ok(daemon,
           "lunctl pool create tank --level 5 %s && lunctl volume create tank/db --size 512M",
           make_drives(daemon, "d", 3, 512 * MIB));
}

const char *attach(struct daemon *daemon, const char *arguments)
{
    const char *out = run_ok(daemon, "lunctl attach %s --via %s", arguments, via);
    const char *device = first_line(daemon, out);
    assert_string_equal(out, format_text(daemon, "%s\n", device));
    assert_contains(device, format_text(daemon, "/dev/%s", via));
    return device;
}

const char *start_attached(struct daemon *daemon)
{
    start_array(daemon);
    return attach(daemon, "tank/db");
}

static struct outcome detach_all(struct daemon *daemon)
{
    return run(daemon, "for v in $(sed -n s/LUND_VOLUME=//p device-*); do "
                       "lunctl detach $v || exit; done");
}

int detach_and_teardown(void **state)
{
    struct daemon *daemon = *state;
    if (!daemon->pid)
        daemon_start(daemon, NULL);
    umount2("mnt", MNT_DETACH);
    struct outcome outcome = detach_all(daemon);
    CLEANUP(globfree) glob_t left = {};
    bool clean = !outcome.status &&
                 glob("{device-*,persistent-*,/run/lund-udev/*}", GLOB_BRACE, NULL, &left);
    if (!clean) {
        print_error("A device is left. %s%s", outcome.err, daemon_log(daemon));
        /* Without its pool it can be removed from under its users, who would wait for ever. */
        run(daemon, "rm d?");
        if (daemon->peer_pid)
            controllers_end(daemon, daemon->peer_pid, SIGKILL);
        daemon_restart(daemon, SIGKILL);
        detach_all(daemon);
    }
    return daemon_teardown(state) || !clean;
}

int run_over(const char *driver, const struct CMUnitTest *tests, size_t count)
{
    via = driver;
    AUTO_FREE struct CMUnitTest *named = NEW_ARRAY(struct CMUnitTest, count);
    AUTO_FREE char(*names)[128] = alloc_array(count, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "%s_over_%s", tests[i].name, driver);
        named[i] = tests[i];
        named[i].name = names[i];
    }
    return _cmocka_run_group_tests(driver, named, count, NULL, NULL);
}
