#include "tests/support/host.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_HELD = 16 };

static int loop_fds[MAX_HELD];
static const char *mount_points[MAX_HELD];
static size_t loop_count, mount_count;

static int open_or_fail(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC);
    if (fd < 0)
        fail_msg("Cannot open %s: %m. This test needs root.", path);
    return fd;
}

const char *host_loop(struct daemon *daemon, const char *file, struct loop_options options)
{
    assert_true(loop_count < MAX_HELD);
    int control = open_or_fail("/dev/loop-control", O_RDWR);
    struct loop_config config = {
        .fd = open_or_fail(file, options.read_only ? O_RDONLY : O_RDWR),
        .block_size = options.sector_bytes,
        .info = { .lo_offset = options.offset,
                  .lo_sizelimit = options.bytes,
                  .lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_PARTSCAN },
    };
    for (;;) {
        const char *path = format_text(daemon, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
        int fd = open_or_fail(path, O_RDWR);
        if (!ioctl(fd, LOOP_CONFIGURE, &config)) {
            loop_fds[loop_count++] = fd;
            close(config.fd);
            close(control);
            return path;
        }
        /* Another program took it first. */
        assert_int_equal(errno, EBUSY);
        close(fd);
    }
}

const char *host_partition(struct daemon *daemon, const char *loop, unsigned number,
                           uint64_t offset, uint64_t bytes)
{
    run_ok(daemon, "addpart %s %u %ju %ju", loop, number, offset / SECTOR_BYTES,
           bytes / SECTOR_BYTES);
    return format_text(daemon, "%sp%u", loop, number);
}

static void prepare_mount_point(struct daemon *daemon, const char *directory)
{
    static bool is_private;
    if (!is_private && (unshare(CLONE_NEWNS) || mount("none", "/", "", MS_REC | MS_PRIVATE, NULL)))
        fail_msg("Cannot make a mount namespace: %m. This test needs root.");
    is_private = true;

    assert_true(mount_count < MAX_HELD);
    mount_points[mount_count++] = format_text(daemon, "%s/%s", daemon->dir, directory);
    assert_int_equal(mkdir(directory, 0700), 0);
}

void host_mount(struct daemon *daemon, const char *source, const char *directory, const char *type,
                const char *options)
{
    prepare_mount_point(daemon, directory);
    if (mount(source, directory, type, 0, options))
        fail_msg("Cannot mount %s: %m", source);
}

const char *host_nbd_file(struct daemon *daemon, const char *uri, const char *directory)
{
    prepare_mount_point(daemon, directory);
    const char *path = format_text(daemon, "%s/%s/nbd", daemon->dir, directory);
    spawn(daemon, "nbdfuse --connections 1 %s '%s'", directory, uri);
    await_true(!access(path, F_OK));
    return path;
}

struct nbdkit host_nbdkit(struct daemon *daemon, const char *socket, const char *arguments)
{
    const char *pid_file = format_text(daemon, "%s.pid", socket);
    unlink(pid_file);
    unlink(socket);
    /* With more threads, nbdkit 1.32 may abort when a client leaves with requests under way. Only
     * filters and scripts, which delay requests, need them. */
    bool delays = strstr(arguments, "--filter") || strstr(arguments, "eval ");
    const char *threads = delays ? "" : "--threads 1";
    pid_t pid = spawn(daemon, "nbdkit --foreground --unix %s --pidfile %s %s %s 2>>nbdkit.log",
                      socket, pid_file, threads, arguments);
    await_true(!access(pid_file, F_OK));
    return (struct nbdkit){ pid,
                            format_text(daemon, "nbd+unix:///?socket=%s/%s", daemon->dir, socket) };
}

uint64_t host_cpu_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
    assert_int_equal(clock_gettime(clock, &used), 0);
    return used.tv_sec * SECOND_NS + used.tv_nsec;
}

int host_teardown(void **state)
{
    while (mount_count)
        umount2(mount_points[--mount_count], MNT_DETACH);
    while (loop_count)
        close(loop_fds[--loop_count]);
    return daemon_teardown(state);
}
