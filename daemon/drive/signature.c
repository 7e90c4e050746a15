/* What a drive already holds, by libblkid. That wants a descriptor, so for an NBD drive it gets a
 * sparse copy of the two ends, where signatures lie. */
#include <blkid.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/alloc.h"
#include "drive/open.h"
#include "runtime/worker.h"

#define COPIED_HEAD_BYTES (5 * MIB)
#define COPIED_TAIL_BYTES (2 * MIB)

struct inspection {
    struct device *device;
    int fd;
    struct error *error;
};

static int cannot_inspect(struct inspection *inspection, int err)
{
    return error_set(inspection->error, err, "Cannot read %s to see what it holds: %s.",
                     inspection->device->path, strerror(-err));
}

static const char *value_of(blkid_probe probe, const char *name)
{
    const char *value;
    return blkid_probe_lookup_value(probe, name, &value, NULL) ? "" : value;
}

static int describe(struct inspection *inspection, blkid_probe probe)
{
    const char *type = value_of(probe, "TYPE");
    struct error *error = inspection->error;
    error_set(error, 0, "%s holds ", inspection->device->path);
    if (!*type)
        error_append(error, "a %s partition table", value_of(probe, "PTTYPE"));
    else if (!strcmp(value_of(probe, "USAGE"), "filesystem"))
        error_append(error, "%s %s file system", strchr("aefhinox", *type) ? "an" : "a", type);
    else
        error_append(error, "data of the type %s", type);

    char label[1024] = "";
    blkid_encode_string(value_of(probe, "LABEL"), label, sizeof label - 1);
    if (*label)
        error_append(error, " labelled \"%s\"", label);
    error_append(error, ".");
    return -EEXIST;
}

static void free_probe(blkid_probe *probe)
{
    blkid_free_probe(*probe);
}

static int probe_descriptor(void *argument)
{
    struct inspection *inspection = argument;
    CLEANUP(free_probe) blkid_probe probe = blkid_new_probe();
    if (!probe || blkid_probe_set_device(probe, inspection->fd, 0, 0))
        return cannot_inspect(inspection, -EIO);
    blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE |
                                                 BLKID_SUBLKS_LABEL | BLKID_SUBLKS_BADCSUM);
    blkid_probe_enable_partitions(probe, true);
    blkid_probe_set_partitions_flags(probe, BLKID_PARTS_FORCE_GPT);

    int outcome = blkid_do_probe(probe);
    if (outcome <= 0)
        return outcome ? cannot_inspect(inspection, -EIO) : describe(inspection, probe);

    /* NTFS is confirmed by a table that may lie beyond the copy, but it starts like this. */
    uint8_t mark[2];
    if (pread(inspection->fd, mark, 2, SECTOR_BYTES - 2) == 2 && mark[0] == 0x55 && mark[1] == 0xaa)
        return error_set(inspection->error, -EEXIST, "%s holds a boot sector.",
                         inspection->device->path);
    return 0;
}

static int probe_path(void *argument)
{
    struct inspection *inspection = argument;
    if ((inspection->fd = open(inspection->device->path, O_RDONLY | O_CLOEXEC)) < 0)
        return cannot_inspect(inspection, -errno);
    int err = probe_descriptor(inspection);
    /* While a file has a page in the cache, Linux ends each direct write to it on a thread. */
    posix_fadvise(inspection->fd, 0, 0, POSIX_FADV_DONTNEED);
    close(inspection->fd);
    return err;
}

static int WAITS copy_range(struct inspection *inspection, uint64_t offset, uint64_t end)
{
    AUTO_FREE void *buffer = alloc_blocks(MIB / BLOCK_BYTES);
    for (; offset < end; offset += MIB) {
        ssize_t length = MIN(MIB, end - offset);
        int err = device_read(inspection->device, offset, length, buffer);
        if (err)
            return err;
        if (pwrite(inspection->fd, buffer, length, offset) != length)
            return -ENOMEM;
    }
    return 0;
}

static int WAITS probe_copy(struct inspection *inspection)
{
    if ((inspection->fd = memfd_create("drive", MFD_CLOEXEC)) < 0)
        return cannot_inspect(inspection, -errno);

    uint64_t size = inspection->device->size_bytes;
    int err = copy_range(inspection, 0, MIN(size, COPIED_HEAD_BYTES))
                  ?: copy_range(inspection, size - MIN(size, COPIED_TAIL_BYTES), size);
    err = err ? cannot_inspect(inspection, err) : run_blocking(probe_descriptor, inspection);
    close(inspection->fd);
    return err;
}

int WAITS device_check_blank(struct device *device, struct error *error)
{
    struct inspection inspection = { .device = device, .error = error };
    if (!device->size_bytes)
        return 0;
    return device_name_is_uri(device->path) ? probe_copy(&inspection)
                                            : run_blocking(probe_path, &inspection);
}
