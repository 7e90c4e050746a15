#include "drive/topology.h"

#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/loop.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/alloc.h"

/* Stacks of devices are shallow, but a loop device's file name can come to lead back to itself. */
enum { MAX_DEPTH = 16 };

/* The first line of an attribute, from `offset`. NULL if there is none. */
static char *read_attribute_at(const char *directory, const char *name, off_t offset)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", directory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    char text[PATH_MAX + 1] = "";
    ssize_t length = pread(fd, text, PATH_MAX, offset);
    close(fd);
    return length > 0 ? alloc_printf("%.*s", (int)strcspn(text, "\n"), text) : NULL;
}

static char *read_attribute(const char *directory, const char *name)
{
    return read_attribute_at(directory, name, 0);
}

static uint64_t read_number(const char *directory, const char *name)
{
    AUTO_FREE char *text = read_attribute(directory, name);
    return text ? strtoull(text, NULL, 10) : 0;
}

static dev_t device_of(const char *directory)
{
    AUTO_FREE char *text = read_attribute(directory, "dev");
    const char *colon = text ? strchr(text, ':') : NULL;
    return colon ? makedev(strtoul(text, NULL, 10), strtoul(colon + 1, NULL, 10)) : 0;
}

static char *directory_of(dev_t device)
{
    return alloc_printf("/sys/dev/block/%u:%u", major(device), minor(device));
}

uint64_t topology_read_number(dev_t device, const char *name)
{
    AUTO_FREE char *directory = directory_of(device);
    return read_number(directory, name);
}

char *topology_disk_directory(dev_t device)
{
    AUTO_FREE char *directory = directory_of(device);
    return alloc_printf("%s%s", directory, read_number(directory, "partition") ? "/.." : "");
}

static dev_t disk_of(dev_t device)
{
    AUTO_FREE char *directory = topology_disk_directory(device);
    return device_of(directory) ?: device;
}

char *topology_backing_file(dev_t device)
{
    AUTO_FREE char *directory = topology_disk_directory(device);
    return read_attribute(directory, "loop/backing_file");
}

/* Release the result with globfree. */
static glob_t list_entries(const char *directory, const char *pattern)
{
    AUTO_FREE char *path = alloc_printf("%s/%s", directory, pattern);
    glob_t entries = { 0 };
    glob(path, 0, NULL, &entries);
    return entries;
}

void topology_read_serial(const char *disk_directory, char serial[DRIVE_SERIAL_MAX_BYTES + 1])
{
    /* Where virtio, NVMe, and SCSI or SATA keep it. The last is a page with a header. */
    AUTO_FREE char *text = read_attribute(disk_directory, "serial")
                               ?: read_attribute(disk_directory, "device/serial")
                               ?: read_attribute_at(disk_directory, "device/vpd_pg80", 4);
    size_t length = 0;
    for (const char *at = text; at && *at && length < DRIVE_SERIAL_MAX_BYTES; at++)
        if (isascii(*at) && isprint(*at) && (length || *at != ' '))
            serial[length++] = *at;
    while (length && serial[length - 1] == ' ')
        length--;
    serial[length] = '\0';
}

bool topology_locate(const char *path, struct place *place)
{
    struct stat status;
    if (stat(path, &status) || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
        return false;

    *place = (struct place){ .bytes = status.st_size };
    for (int depth = 0; S_ISBLK(status.st_mode); depth++) {
        AUTO_FREE char *directory = directory_of(status.st_rdev);
        AUTO_FREE char *disk_directory = topology_disk_directory(status.st_rdev);
        AUTO_FREE char *file = topology_backing_file(status.st_rdev);
        if (!depth)
            place->bytes = read_number(directory, "size") * SECTOR_BYTES;
        place->device = disk_of(status.st_rdev);
        place->start += read_number(directory, "start") * SECTOR_BYTES;
        if (!file || depth == MAX_DEPTH || stat(file, &status))
            return true;
        place->start += read_number(disk_directory, "loop/offset");
    }
    place->device = status.st_dev;
    place->inode = status.st_ino;
    return true;
}

bool places_share_holder(const struct place *first, const struct place *second)
{
    return first->device == second->device && first->inode == second->inode;
}

/* Walks the mounts of block devices. Zero it to start. */
struct mount_walk {
    FILE *table;
    struct mntent entry;
    char strings[3 * PATH_MAX];
    dev_t source;
};

static void end_walk(struct mount_walk *walk)
{
    if (walk->table)
        endmntent(walk->table);
}

static bool next_mount(struct mount_walk *walk)
{
    if (!walk->table && !(walk->table = setmntent("/proc/self/mounts", "re")))
        return false;
    struct stat status;
    while (getmntent_r(walk->table, &walk->entry, walk->strings, sizeof walk->strings)) {
        const char *source = walk->entry.mnt_fsname;
        if (*source == '/' && source[1] != '/' && !stat(source, &status) &&
            S_ISBLK(status.st_mode)) {
            walk->source = status.st_rdev;
            return true;
        }
    }
    return false;
}

/* Some file systems, such as Btrfs, give their files a device number of their own making. */
static dev_t device_under(dev_t file_system)
{
    CLEANUP(end_walk) struct mount_walk walk = { 0 };
    struct stat status;
    while (!major(file_system) && next_mount(&walk))
        if (!stat(walk.entry.mnt_dir, &status) && status.st_dev == file_system)
            return walk.source;
    return file_system;
}

static bool path_lies_on(const char *path, dev_t base, int depth);

static bool device_lies_on(dev_t device, dev_t base, int depth)
{
    if (device == base || disk_of(device) == base)
        return true;
    if (depth == MAX_DEPTH)
        return false;

    AUTO_FREE char *file = topology_backing_file(device);
    if (file)
        return path_lies_on(file, base, depth + 1);

    AUTO_FREE char *directory = topology_disk_directory(device);
    CLEANUP(globfree) glob_t parts = list_entries(directory, "slaves/*");
    for (size_t i = 0; i < parts.gl_pathc; i++)
        if (device_lies_on(device_of(parts.gl_pathv[i]), base, depth + 1))
            return true;
    return false;
}

/* Goes down the path a step at a time, to stop at the mount point: a look inside a file system
 * whose device is paused would never return. */
static bool path_lies_on(const char *path, dev_t base, int depth)
{
    dev_t cleared = 0;
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *prefix = alloc_printf("%.*s", (int)(end - path), path);
        struct stat status;
        if (stat(prefix, &status))
            return false;
        if (S_ISBLK(status.st_mode))
            return device_lies_on(status.st_rdev, base, depth);
        if (status.st_dev != cleared && device_lies_on(device_under(status.st_dev), base, depth))
            return true;
        cleared = status.st_dev;
    }
    return false;
}

bool topology_lies_on(const char *path, dev_t device)
{
    return path_lies_on(path, device, 0);
}

static char *find_device_use(dev_t device)
{
    CLEANUP(end_walk) struct mount_walk walk = { 0 };
    while (next_mount(&walk))
        if (walk.source == device || disk_of(walk.source) == device)
            return alloc_printf("%s is mounted on %s", walk.entry.mnt_fsname, walk.entry.mnt_dir);

    AUTO_FREE char *directory = directory_of(device);
    CLEANUP(globfree) glob_t holders = list_entries(directory, "holders/*");
    if (holders.gl_pathc)
        return alloc_printf("it is part of /dev/%s", basename(holders.gl_pathv[0]));
    return NULL;
}

/* NULL if the loop device is not on the file at `path`, and otherwise how sure that is. Where the
 * device cannot be asked, only the name of its `file` is known, and one that leads nowhere from
 * here may be `path` under another root. */
static const char *judge_loop_device(const char *name, const char *file, const char *path)
{
    struct stat ours, its;
    if (stat(path, &ours))
        return NULL;
    AUTO_FREE char *device = alloc_printf("/dev/%s", name);
    int fd = open(device, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        struct loop_info64 loop = {};
        ioctl(fd, LOOP_GET_STATUS64, &loop);
        close(fd);
        its = (struct stat){ .st_dev = loop.lo_device, .st_ino = loop.lo_inode };
    } else if (stat(file, &its)) {
        return errno == EACCES ? NULL : "has the name of a file that backs";
    }
    return its.st_dev == ours.st_dev && its.st_ino == ours.st_ino ? "backs" : NULL;
}

/* Compares names first, since a look at another loop device's file might hang on its file system.
 * One that was set up under another root has another folder in its name. */
static char *find_loop_device_on(const char *path)
{
    AUTO_FREE char *real_path = realpath(path, NULL);
    CLEANUP(globfree) glob_t loops = list_entries("/sys/block", "loop*");
    for (size_t i = 0; real_path && i < loops.gl_pathc; i++) {
        AUTO_FREE char *file = read_attribute(loops.gl_pathv[i], "loop/backing_file");
        if (!file || strcmp(basename(file), basename(real_path)) != 0)
            continue;
        const char *name = basename(loops.gl_pathv[i]);
        const char *verb = strcmp(file, real_path) ? judge_loop_device(name, file, path) : "backs";
        if (verb)
            return alloc_printf("it %s the loop device /dev/%s", verb, name);
    }
    return NULL;
}

char *topology_find_use(const char *path)
{
    struct stat status;
    bool is_block = !stat(path, &status) && S_ISBLK(status.st_mode);
    return (is_block ? find_device_use(status.st_rdev) : NULL) ?: find_loop_device_on(path);
}
