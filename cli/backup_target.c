#include "cli/backup_target.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/units.h"
#include "drive/checksum.h"
#include "drive/label.h"
#include "drive/open.h"
#include "drive/topology.h"
#include "drive/uri.h"

/* Longer than a tick of the clock that file times come from. */
enum { FILE_CLOCK_TICK_US = 20 * 1000 };

static char *folder_of(const char *path)
{
    AUTO_FREE char *copy = alloc_printf("%s", path);
    return alloc_printf("%s", dirname(copy));
}

/* Without links, as far as it exists. */
static char *real_path(const char *path)
{
    char *real = realpath(path, NULL);
    if (real || !strchr(path, '/'))
        return real ?: alloc_printf("%s", path);
    AUTO_FREE char *folder = folder_of(path);
    AUTO_FREE char *real_folder = real_path(folder);
    return alloc_printf("%s%s", strcmp(real_folder, "/") ? real_folder : "", strrchr(path, '/'));
}

static void make_key(const char *name, char key[TARGET_KEY_DIGITS + 1])
{
    struct uri uri;
    AUTO_FREE char *place = NULL;
    if (device_name_is_uri(name) && !uri_parse(name, &uri, &(struct error){})) {
        AUTO_FREE char *socket = real_path(uri.socket_path);
        place = alloc_printf("%s %u %s %s", uri.host, uri.port, socket, uri.export_name);
    } else {
        place = real_path(name);
    }
    snprintf(key, TARGET_KEY_DIGITS + 1, "%016" PRIx64, checksum_bytes(place, strlen(place)));
}

int target_name(const char *typed, struct target *target, struct error *error)
{
    *target = (struct target){ .is_file = !device_name_is_uri(typed) };
    if (!*typed || !strcmp(typed, "-") || (target->is_file && strstr(typed, "://")))
        return error_set(error, -EINVAL,
                         "\"%s\" is neither a file nor an NBD URI. Name a file, "
                         "nbd://HOST[:PORT]/EXPORT or nbd+unix:///EXPORT?socket=PATH.",
                         typed);
    if (target->is_file) {
        if (typed[strlen(typed) - 1] == '/')
            return error_set(error, -EISDIR, "%s names a folder. Name a file in it.", typed);
        if (!(target->name = paths_absolute(typed, NULL)))
            return error_set(error, -ENOENT, "The working directory is gone. Give a full path.");
    } else if (strcasestr(typed, "+vsock://")) {
        target->name = alloc_printf("%s", typed);
    } else {
        char absolute[DRIVE_PATH_MAX_BYTES + 1];
        int err = device_name_absolute(typed, NULL, absolute, error);
        if (err)
            return err;
        target->name = alloc_printf("%s", absolute);
    }
    make_key(target->name, target->key);
    return 0;
}

void target_release(struct target *target)
{
    image_close(&target->image);
    free(target->name);
}

static bool is_among(const struct target *target, const json_t *drives)
{
    for (size_t i = 0; i < json_array_size(drives); i++) {
        char key[TARGET_KEY_DIGITS + 1];
        make_key(text_of(json_array_get(drives, i), "path"), key);
        if (!strcmp(key, target->key))
            return true;
    }
    return false;
}

/* A drive behind an NBD server has no lock to show that it is in use. */
static int refuse_drives(const struct target *target, const struct paths *paths,
                         struct error *error)
{
    json_auto_t *status = NULL;
    int err = client_call(paths, OPERATION_STATUS, NULL, &status, error);
    size_t i;
    json_t *pool;
    json_array_foreach(json_object_get(status, "pools"), i, pool)
        if (is_among(target, json_object_get(pool, "drives")))
            return error_set(error, -EBUSY, "%s is a drive of pool %s. Name another target.",
                             target->name, text_of(pool, "name"));
    return err;
}

int target_refuse_spares(const struct target *target, const struct paths *paths,
                         struct error *error)
{
    json_auto_t *spares = NULL;
    int err = client_call(paths, OPERATION_SPARE_LIST, NULL, &spares, error);
    if (is_among(target, spares))
        return error_set(error, -EBUSY, "%s is a spare of the array. Name another target.",
                         target->name);
    return err;
}

static int show_volume(const struct paths *paths, const char *volume, json_t **shown,
                       struct error *error)
{
    json_auto_t *arguments = json_pack("{ss}", "volume", volume);
    return client_call(paths, OPERATION_VOLUME_SHOW, arguments, shown, error);
}

static int refuse_file_on_volume(const struct target *target, const struct paths *paths,
                                 const char *volume, struct error *error)
{
    json_auto_t *shown = NULL;
    int err = show_volume(paths, volume, &shown, error);
    struct stat device;
    if (err || stat(text_of(shown, "device"), &device))
        return err;
    AUTO_FREE char *folder = folder_of(target->name);
    if (topology_lies_on(access(target->name, F_OK) ? folder : target->name, device.st_rdev))
        return error_set(error, -ELOOP, "%s lies on %s itself. Name a target elsewhere.",
                         target->name, volume);
    return 0;
}

/* lund locks its drives with flock, and QEMU its images with record locks. */
static int adopt_file(struct target *target, int fd, bool writes, struct error *error)
{
    struct flock lock = { .l_type = writes ? F_WRLCK : F_RDLCK, .l_whence = SEEK_SET };
    struct stat status;
    int err = 0;
    if ((!fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK) ||
        (flock(fd, (writes ? LOCK_EX : LOCK_SH) | LOCK_NB) && errno == EWOULDBLOCK))
        err = error_set(error, -EBUSY,
                        "%s is locked by another program, such as a backup, lund or QEMU. Try "
                        "again when that has let go of it.",
                        target->name);
    else if (fstat(fd, &status))
        err = error_set(error, -EIO, "Cannot open %s: %m.", target->name);
    else
        target->image = image_of_file(target->name, fd, status.st_size);
    if (err)
        close(fd);
    return err;
}

static int open_file(struct target *target, bool writes, struct error *error)
{
    struct stat status;
    if (!stat(target->name, &status) && !S_ISREG(status.st_mode))
        return error_set(error, -EINVAL, "%s is not a plain file. %s", target->name,
                         S_ISBLK(status.st_mode)
                             ? "To copy to a block device, serve it with `nbdkit file`, and name "
                               "its NBD URI."
                             : "Name a file or an NBD URI.");
    int fd = open(target->name, (writes ? O_RDWR : O_RDONLY) | O_CLOEXEC);
    if (fd >= 0)
        return adopt_file(target, fd, writes, error);
    return errno == ENOENT ? 0 : error_set(error, -EIO, "Cannot open %s: %m.", target->name);
}

static size_t count_equal(const json_t *array, const json_t *value)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        count += json_equal(json_array_get(array, i), value);
    return count;
}

/* Connects, and tells whether the volume gained a user meanwhile. */
static int connect_and_watch(const char *uri, const struct paths *paths, const char *volume,
                             struct image_group *group, struct image **image, bool *gained,
                             struct error *error)
{
    json_auto_t *before = NULL, *after = NULL;
    int err = show_volume(paths, volume, &before, error)
                  ?: image_connect_uri(group, uri, image, error)
                  ?: show_volume(paths, volume, &after, error);
    *gained = false;
    size_t i;
    json_t *users = json_object_get(after, "connections"), *user;
    json_array_foreach(users, i, user)
        *gained |=
            count_equal(users, user) > count_equal(json_object_get(before, "connections"), user);
    return err;
}

/* No name shows that a URI leads back to the volume by way of TCP or nbdkit. But then each
 * connection to it is a new user of the volume. Once may be chance. */
static int connect_elsewhere(struct target *target, const struct paths *paths, const char *volume,
                             struct image_group *group, struct error *error)
{
    bool gained;
    int err = connect_and_watch(target->name, paths, volume, group, &target->image, &gained, error);
    struct image *others[IMAGE_GROUP_MAX - 1] = {};
    for (size_t i = 0; !err && gained && i < ARRAY_COUNT(others); i++)
        err = connect_and_watch(target->name, paths, volume, group, &others[i], &gained, error);
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        image_close(&others[i]);
    if (!err && gained)
        return error_set(error, -ELOOP, "%s is %s itself. Name another target.", target->name,
                         volume);
    if (!err && target->image->read_only)
        return error_set(error, -EROFS, "%s is read-only. Have its server allow writing.",
                         target->name);
    return err;
}

int target_open(struct target *target, const struct paths *paths, const char *volume, bool writes,
                struct image_group *group, struct error *error)
{
    if (!writes)
        return target->is_file ? open_file(target, false, error)
                               : image_connect_uri(group, target->name, &target->image, error);
    int err = refuse_drives(target, paths, error);
    if (err)
        return err;
    if (!target->is_file)
        return connect_elsewhere(target, paths, volume, group, error);
    return refuse_file_on_volume(target, paths, volume, error) ?: open_file(target, true, error);
}

int target_refuse_label(struct target *target, struct error *error)
{
    struct image *image = target->image;
    if (!image || image->size_bytes < 2 * DRIVE_RESERVED_BYTES)
        return 0;
    uint64_t bytes = MAX(image->unit_bytes, BLOCK_BYTES);
    AUTO_FREE char *ends = alloc_blocks(2 * bytes / BLOCK_BYTES);
    struct transfer transfer = {};
    image_read(image, ends, 0, bytes, &transfer);
    image_read(image, ends + bytes, label_far_offset(image->size_bytes), bytes, &transfer);
    int err = image_await(image, &transfer);
    if (err) {
        /* No request may outlive its buffer. */
        image_close(&target->image);
        return error_set(error, -EIO,
                         "Cannot read %s to see what it holds: %s. Nothing was written. Add "
                         "--force to overwrite it all the same.",
                         target->name, strerror(-err));
    }
    if (label_is_in(ends) || label_is_in(ends + bytes))
        return error_set(error, -EEXIST,
                         "%s has the label of a lund pool's drive. Nothing was written. Name "
                         "another target, or add --force to erase it.",
                         target->name);
    return 0;
}

int target_create(struct target *target, struct error *error)
{
    if (target->image)
        return 0;
    int fd = open(target->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(error, -EIO, "Cannot create %s: %s.", target->name,
                         errno == EEXIST ? "it is a link that leads nowhere" : strerror(errno));
    AUTO_FREE char *folder = folder_of(target->name);
    int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd >= 0) {
        fsync(folder_fd);
        close(folder_fd);
    }
    return adopt_file(target, fd, true, error);
}

int target_resize(struct target *target, uint64_t bytes, struct error *error)
{
    if (!target->is_file || target->image->size_bytes == bytes)
        return 0;
    if (ftruncate(target->image->fd, bytes))
        return error_set(error, -EFBIG, "Cannot make %s %s long: %m.", target->name,
                         units_size(bytes).text);
    target->image->size_bytes = bytes;
    return 0;
}

/* No program can set a file's change time. The device's number is left out: a boot may alter it. */
struct stamp target_stamp(const struct target *target)
{
    struct stamp stamp = {};
    struct stat file;
    if (target->is_file && target->image && !fstat(target->image->fd, &file) &&
        file.st_ctim.tv_nsec)
        snprintf(stamp.text, sizeof stamp.text, "%ju %jd %jd.%09ld %jd.%09ld",
                 (uintmax_t)file.st_ino, (intmax_t)file.st_size, (intmax_t)file.st_ctim.tv_sec,
                 file.st_ctim.tv_nsec, (intmax_t)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    return stamp;
}

struct stamp target_seal(const struct target *target)
{
    struct stamp stamp = target_stamp(target);
    if (*stamp.text)
        usleep(FILE_CLOCK_TICK_US);
    return stamp;
}
