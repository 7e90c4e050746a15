#include "drive/local.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "common/alloc.h"
#include "drive/checksum.h"
#include "drive/topology.h"
#include "runtime/ring.h"
#include "runtime/worker.h"

/* A killed owner's locks last until the kernel has ended its writes, and udev holds a new device
 * for a moment. Both pass within two seconds. A takeover waits for the first, so the pauses between
 * tries are a small part of the time so far. */
enum { LOCK_WAIT_US = 2000 * 1000, FIRST_PAUSE_US = 250, PAUSES_PER_WAIT = 32 };

/* In memory, a larger transfer is worth the handover to one of the kernel's threads. */
#define MAX_INLINE_BYTES (128 * KIB)

struct local {
    struct device device;
    int fd;
    bool is_block;
};

/* Lives in a request's scratch space. */
struct transfer {
    struct ring_operation operation;
    struct local *local;
};
static_assert(sizeof(struct transfer) <= sizeof((struct device_io){ 0 }.scratch), "it must fit");

/* Turns anything but a whole transfer into what drive/device.h promises. */
static int explain_shortfall(struct local *local, const struct device_io *io, int result)
{
    if (result >= BLOCK_BYTES)
        return result;
    if (result == -ENXIO || result == -ENOMEDIUM || result == -ESTALE || result == -ENOTCONN)
        return -ENODEV;
    if (result < 0 && result != -ENOSPC && result != -EDQUOT)
        return result;

    /* An unplugged disk has the size 0: reads find its end, and writes find no space. */
    if (lseek(local->fd, 0, SEEK_END) < (off_t)local->device.size_bytes)
        return -ENODEV;
    /* A flush that finds no room has dropped writes, and a second one would hide that. */
    return io->operation == DEVICE_WRITE ? -ENOSPC : -EIO;
}

static void finish_transfer(struct ring_operation *operation, int result)
{
    struct local *local = CONTAINER_OF(operation, struct transfer, operation)->local;
    struct device_io *io = CONTAINER_OF(operation, struct device_io, scratch);
    if (result == (device_io_has_data(io) ? (int)io->length : 0))
        io->done(io, result);
    else if (result == -EAGAIN || result == -EINTR)
        local->device.submit(&local->device, io);
    else
        io->done(io, explain_shortfall(local, io, result));
}

static int discard_blocking(void *argument)
{
    const struct device_io *io = argument;
    const struct transfer *transfer = (const struct transfer *)io->scratch;
    return ioctl(transfer->local->fd, BLKDISCARD, (uint64_t[]){ io->offset, io->length }) ? -errno
                                                                                          : 0;
}

/* On a block device the ring's fallocate asks for zeros, which many that can discard refuse. */
static void WAITS discard_on_thread(void *argument)
{
    struct device_io *io = argument;
    finish_transfer(&((struct transfer *)io->scratch)->operation,
                    run_blocking(discard_blocking, io));
}

static void submit_local(struct device *device, struct device_io *io)
{
    struct local *local = CONTAINER_OF(device, struct local, device);
    struct transfer *transfer = (struct transfer *)io->scratch;
    *transfer = (struct transfer){ { finish_transfer }, local };
    if (local->is_block && io->operation == DEVICE_DISCARD) {
        fiber_spawn(discard_on_thread, io);
        return;
    }

    struct io_uring_sqe *entry = ring_entry(&transfer->operation);
    switch (io->operation) {
    case DEVICE_READ:
        io_uring_prep_read(entry, local->fd, io->data, io->length, io->offset);
        break;
    case DEVICE_WRITE:
        io_uring_prep_write(entry, local->fd, io->data, io->length, io->offset);
        break;
    case DEVICE_FLUSH:
        io_uring_prep_fsync(entry, local->fd, IORING_FSYNC_DATASYNC);
        break;
    case DEVICE_DISCARD:
        io_uring_prep_fallocate(entry, local->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                io->offset, io->length);
        break;
    }
    if (device->never_hangs && io->length > MAX_INLINE_BYTES)
        entry->flags |= IOSQE_ASYNC;
}

static int release_local(void *argument)
{
    struct local *local = argument;
    if (local->fd >= 0)
        close(local->fd);
    free(local);
    return 0;
}

static void WAITS close_local(struct device *device)
{
    run_blocking(release_local, CONTAINER_OF(device, struct local, device));
}

struct measurement {
    int fd;
    off_t end;
};

static int find_end(void *argument)
{
    struct measurement *measurement = argument;
    measurement->end = lseek(measurement->fd, 0, SEEK_END);
    return 0;
}

/* One that has shrunk keeps its size, by which explain_shortfall knows that it is gone. */
static void WAITS measure_local(struct device *device)
{
    struct measurement measurement = { CONTAINER_OF(device, struct local, device)->fd };
    run_blocking(find_end, &measurement);
    if (measurement.end > (off_t)device->size_bytes)
        device->size_bytes = round_down(measurement.end, BLOCK_BYTES);
}

struct opening {
    const char *path;
    enum device_access access;
    uint64_t lock_wait_us;
    struct stat status;
    struct local *local;
    struct error *error;
};

static int explain_open_failure(struct opening *opening, int err)
{
    const char *path = opening->path;
    switch (-err) {
    case ENOENT:
    case ENOTDIR:
        return error_set(opening->error, -ENOENT, "%s does not exist.", path);
    case ENODEV:
    case ENOMEDIUM:
    case ENXIO:
        return error_set(opening->error, -ENOENT, "%s has no drive behind it.", path);
    case EACCES:
    case EPERM:
        return error_set(opening->error, err,
                         "lund, as user %u, may not open %s: %s. Change its owner or its mode.",
                         geteuid(), path, strerror(-err));
    case EROFS:
        return error_set(opening->error, err, "%s is read-only.", path);
    case EBUSY:
    case ETXTBSY:
        return error_set(opening->error, -EBUSY,
                         "%s is in use: by a pool, as swap, or by another program.", path);
    default:
        return error_set(opening->error, err, "Cannot open %s: %s.", path, strerror(-err));
    }
}

/* A lock on the file under a loop device does not stop us, so we look for one. */
static bool backing_file_is_locked(dev_t device)
{
    AUTO_FREE char *path = topology_backing_file(device);
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    bool locked = flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    close(fd);
    return locked;
}

/* QEMU marks its images with record locks, which flock does not see. */
static bool has_record_lock(int fd)
{
    struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET };
    return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

/* The lock is on the descriptor that writes, so it outlasts every write of a dead owner. */
static int try_open_locked(struct opening *opening)
{
    bool is_block = S_ISBLK(opening->status.st_mode);
    if (is_block && backing_file_is_locked(opening->status.st_rdev))
        return -EBUSY;

    bool writes = opening->access == DEVICE_EXCLUSIVE;
    int fd =
        open(opening->path, (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC | (is_block ? O_EXCL : 0));
    if (fd < 0)
        return -errno;
    int err = has_record_lock(fd)                                 ? -EBUSY
              : flock(fd, (writes ? LOCK_EX : LOCK_SH) | LOCK_NB) ? -errno
                                                                  : 0;
    if (!err)
        return fd;
    close(fd);
    return err == -EWOULDBLOCK ? -EBUSY : err;
}

static int open_descriptor(struct opening *opening)
{
    if (opening->access == DEVICE_SCAN) {
        int fd = open(opening->path, O_RDONLY | O_CLOEXEC);
        return fd < 0 ? -errno : fd;
    }
    int fd = try_open_locked(opening);
    for (unsigned waited_us = 0; fd == -EBUSY && waited_us < opening->lock_wait_us;) {
        unsigned pause_us = MAX(FIRST_PAUSE_US, waited_us / PAUSES_PER_WAIT);
        usleep(pause_us);
        waited_us += pause_us;
        fd = try_open_locked(opening);
    }
    return fd;
}

static int inspect_block_device(struct opening *opening)
{
    struct local *local = opening->local;
    int sector_bytes, read_only;
    if (ioctl(local->fd, BLKSSZGET, &sector_bytes) || ioctl(local->fd, BLKROGET, &read_only))
        return explain_open_failure(opening, -errno);
    if (!local->device.size_bytes)
        return explain_open_failure(opening, -ENOMEDIUM);
    if (read_only && opening->access == DEVICE_EXCLUSIVE)
        return explain_open_failure(opening, -EROFS);
    if (sector_bytes > BLOCK_BYTES)
        return error_set(opening->error, -EINVAL,
                         "%s has sectors of %d bytes, and lund needs 512 or 4096.", opening->path,
                         sector_bytes);

    AUTO_FREE char *directory = topology_disk_directory(opening->status.st_rdev);
    topology_read_serial(directory, local->device.serial);
    return 0;
}

static int open_blocking(void *argument)
{
    struct opening *opening = argument;
    struct local *local = opening->local;

    /* Look first: opening a pipe would wait, and opening a tape would rewind it. */
    if (stat(opening->path, &opening->status))
        return explain_open_failure(opening, -errno);
    mode_t mode = opening->status.st_mode;
    if (!S_ISREG(mode) && !S_ISBLK(mode))
        return error_set(opening->error, -ENOTBLK,
                         "%s is %s. A drive is a block device, a file or an NBD URI.",
                         opening->path, S_ISDIR(mode) ? "a directory" : "a special file");

    AUTO_FREE char *use = opening->access == DEVICE_SCAN ? NULL : topology_find_use(opening->path);
    if (use)
        return error_set(opening->error, -EBUSY, "%s is in use: %s.", opening->path, use);
    if ((local->fd = open_descriptor(opening)) < 0)
        return explain_open_failure(opening, local->fd);

    /* Some file systems refuse the first, such as tmpfs on Linux 6.1. Flushes still hold there.
     * Only a file's owner gets the second, which spares reads a write to its inode. */
    fcntl(local->fd, F_SETFL, O_DIRECT);
    fcntl(local->fd, F_SETFL, fcntl(local->fd, F_GETFL) | O_NOATIME);
    struct statfs file_system;
    local->device.never_hangs =
        S_ISREG(mode) && !fstatfs(local->fd, &file_system) && file_system.f_type == TMPFS_MAGIC;
    /* Or io_uring hands every request for tmpfs to a thread, as it does any buffered write. */
    if (local->device.never_hangs)
        fcntl(local->fd, F_SETFL, fcntl(local->fd, F_GETFL) | O_NONBLOCK);

    off_t end = lseek(local->fd, 0, SEEK_END);
    if (end < 0)
        return explain_open_failure(opening, -errno);
    local->device.size_bytes = end;
    local->device.shared = local->is_block = S_ISBLK(mode);
    return local->is_block ? inspect_block_device(opening) : 0;
}

int WAITS local_open(const char *path, enum device_access access, uint64_t patience_ns,
                     struct device **device, struct error *error)
{
    struct local *local = NEW(struct local);
    *local = (struct local){ .device = { submit_local, close_local, .measure = measure_local },
                             .fd = -1 };
    struct opening opening = { path, access, MIN(patience_ns / MICROSECOND_NS, LOCK_WAIT_US),
                               .local = local, .error = error };
    int err = run_blocking(open_blocking, &opening);
    if (err)
        close_local(&local->device);
    else
        *device = &local->device;
    return err;
}

struct lock_query {
    const char *path;
    pid_t pid;
};

/* The list has the device of the file system, which on btrfs and overlays is not the one that stat
 * gives. The inode and the process together are proof enough. */
static int find_lock(void *argument)
{
    const struct lock_query *query = argument;
    struct stat status;
    FILE *locks = stat(query->path, &status) ? NULL : fopen("/proc/locks", "re");
    if (!locks)
        return false;

    AUTO_FREE char *holder = alloc_printf(": FLOCK  ADVISORY  WRITE %d ", query->pid);
    AUTO_FREE char *inode = alloc_printf(":%ju ", (uintmax_t)status.st_ino);
    bool found = false;
    for (char line[256]; !found && fgets(line, sizeof line, locks);)
        found = strstr(line, holder) && strstr(line, inode);
    fclose(locks);
    return found;
}

bool WAITS device_is_locked_by(const char *name, pid_t pid)
{
    return !device_name_is_uri(name) && run_blocking(find_lock, &(struct lock_query){ name, pid });
}

uint64_t device_stamp(const char *name)
{
    struct stat status;
    /* Times are coarse, so a change that follows another closely might not show. */
    if (device_name_is_uri(name) || stat(name, &status) || labs(time(NULL) - status.st_ctime) < 2)
        return 0;
    bool is_block = S_ISBLK(status.st_mode);
    uint64_t facts[] = {
        status.st_dev,
        status.st_ino,
        status.st_ctim.tv_sec * SECOND_NS + status.st_ctim.tv_nsec,
        is_block ? topology_read_number(status.st_rdev, "size") : (uint64_t)status.st_size,
        is_block ? topology_read_number(status.st_rdev, "diskseq") : 0,
    };
    return checksum_bytes(facts, sizeof facts) | 1;
}
