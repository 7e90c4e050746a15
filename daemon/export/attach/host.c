#include "export/attach/host.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/alloc.h"
#include "export/attach.h"

/* udev opens a device for a moment after each writer closes it, and that is no reason to refuse. */
enum { USE_CHECKS = 3, USE_CHECK_INTERVAL_US = 300 * 1000 };

static int read_line(const char *path, char *text, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    ssize_t length = read(fd, text, size - 1);
    int err = length < 0 ? -errno : 0;
    close(fd);
    text[MAX(length, 0)] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return err;
}

int host_read_attribute(const char *device, const char *attribute, char *text, size_t size)
{
    AUTO_FREE char *path = alloc_printf("/sys/block/%s/%s", device, attribute);
    return read_line(path, text, size);
}

static int write_text(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = write(fd, text, strlen(text)) < 0 ? -errno : 0;
    close(fd);
    return err;
}

int host_write_attribute(const char *device, const char *attribute, const char *text)
{
    AUTO_FREE char *path = alloc_printf("/sys/block/%s/%s", device, attribute);
    return write_text(path, text);
}

void attach_prepare_process(void)
{
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    write_text("/proc/self/oom_score_adj", "-1000");
}

int host_device_number(const char *device, dev_t *number)
{
    char text[32];
    unsigned major, minor;
    int err = host_read_attribute(device, "dev", text, sizeof text);
    if (err)
        return err;
    if (sscanf(text, "%u:%u", &major, &minor) != 2)
        return -EINVAL;
    *number = makedev(major, minor);
    return 0;
}

static void run_quietly(const char *const *words)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t pid;
    if (!posix_spawnp(&pid, words[0], &actions, NULL, (char *const *)words, environ))
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    posix_spawn_file_actions_destroy(&actions);
}

void host_load_module(const char *module)
{
    char modprobe[PATH_MAX];
    if (!read_line("/proc/sys/kernel/modprobe", modprobe, sizeof modprobe))
        run_quietly((const char *[]){ modprobe, module, NULL });
}

void host_await_udev(void)
{
    run_quietly((const char *[]){ "udevadm", "settle", "--timeout=10", NULL });
}

static int open_device(const char *device, int flags)
{
    AUTO_FREE char *path = alloc_printf("/dev/%s", device);
    int fd = open(path, O_RDONLY | O_CLOEXEC | flags);
    return fd < 0 ? -errno : fd;
}

void host_reread_partitions(const char *device)
{
    int fd = open_device(device, 0);
    if (fd >= 0) {
        ioctl(fd, BLKRRPART);
        close(fd);
    }
}

/* True if `path` is a node of the device or of one of its partitions. */
static bool leads_to(const char *path, const char *device)
{
    struct statx node;
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &node) || !S_ISBLK(node.stx_mode))
        return false;
    AUTO_FREE char *link =
        alloc_printf("/sys/dev/block/%u:%u", node.stx_rdev_major, node.stx_rdev_minor);
    AUTO_FREE char *place = realpath(link, NULL);
    AUTO_FREE char *folder = alloc_printf("%s/", place ? place : "");
    AUTO_FREE char *step = alloc_printf("/%s/", device);
    return strstr(folder, step);
}

int host_check_unmounted(const char *device, struct error *error)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return 0;
    struct mntent mount;
    char line[2 * PATH_MAX];
    int err = 0;
    while (!err && getmntent_r(mounts, &mount, line, sizeof line)) {
        if (mount.mnt_fsname[0] == '/' && leads_to(mount.mnt_fsname, device))
            err = error_set(error, -EBUSY, "%s is mounted on %s.", mount.mnt_fsname, mount.mnt_dir);
    }
    endmntent(mounts);
    return err;
}

static int check_not_stacked_on(const char *device, struct error *error)
{
    AUTO_FREE char *pattern = alloc_printf("/sys/block/%s/{,%sp*/}holders/*", device, device);
    CLEANUP(globfree) glob_t holders = {};
    if (!glob(pattern, GLOB_BRACE, NULL, &holders))
        return error_set(error, -EBUSY, "/dev/%s is in use by /dev/%s.", device,
                         basename(holders.gl_pathv[0]));

    CLEANUP(globfree) glob_t loops = {};
    glob("/sys/block/loop*", 0, NULL, &loops);
    for (size_t i = 0; i < loops.gl_pathc; i++) {
        const char *loop = basename(loops.gl_pathv[i]);
        char backing[PATH_MAX];
        if (!host_read_attribute(loop, "loop/backing_file", backing, sizeof backing) &&
            leads_to(backing, device))
            return error_set(error, -EBUSY, "/dev/%s is in use by /dev/%s.", device, loop);
    }
    return 0;
}

static int check_not_open(const char *device, struct error *error)
{
    CLEANUP(globfree) glob_t descriptors = {};
    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &descriptors);
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        if (!leads_to(descriptors.gl_pathv[i], device))
            continue;
        long pid = strtol(descriptors.gl_pathv[i] + strlen("/proc/"), NULL, 10);
        AUTO_FREE char *name_path = alloc_printf("/proc/%ld/comm", pid);
        char name[32] = "";
        read_line(name_path, name, sizeof name);
        return error_set(error, -EBUSY, "/dev/%s is held open by pid %ld (%s).", device, pid, name);
    }
    return 0;
}

static int check_idle(const char *device, struct error *error)
{
    char counts[32];
    if (host_read_attribute(device, "inflight", counts, sizeof counts) ||
        !strpbrk(counts, "123456789"))
        return 0;
    return error_set(error, -EBUSY, "/dev/%s still has requests under way.", device);
}

/* Only an exclusive open finds every claim. It comes last, since it cannot name the user. */
static int check_unclaimed(const char *device, struct error *error)
{
    int fd = open_device(device, O_EXCL);
    if (fd >= 0)
        close(fd);
    else if (fd == -EBUSY)
        return error_set(error, -EBUSY,
                         "/dev/%s is in use by the kernel: as swap, as part of a file system, or "
                         "mounted lazily or in another mount namespace.",
                         device);
    return 0;
}

int host_check_unused(const char *device, struct error *error)
{
    if (host_check_unmounted(device, error) || check_not_stacked_on(device, error))
        return -EBUSY;
    for (unsigned checks = 0; checks < USE_CHECKS; checks++) {
        if (checks)
            usleep(USE_CHECK_INTERVAL_US);
        host_await_udev();
        if (!check_not_open(device, error) && !check_idle(device, error) &&
            !check_unclaimed(device, error))
            return 0;
    }
    return -EBUSY;
}
