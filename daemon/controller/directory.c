#include "controller/directory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"

/* A controller that was just killed takes a moment to let go. */
enum { LOCK_ATTEMPTS = 100, LOCK_INTERVAL_US = 20 * 1000 };

static int refuse(const char *deed, const char *path, struct error *error)
{
    return error_set(error, -errno,
                     "Cannot %s %s: %m. Give --dir a directory that this user can write to.", deed,
                     path);
}

static int make_directory(const char *path, mode_t mode, struct error *error)
{
    if (mkdir(path, mode) ? errno != EEXIST : chmod(path, mode))
        return refuse("create", path, error);
    return 0;
}

static int refuse_second(int fd, const char *directory, struct error *error)
{
    char holder[sizeof(struct printable)] = "";
    bool is_named = pread(fd, holder, sizeof holder - 1, 0) > 0;
    return error_set(error, -EBUSY,
                     "%s%s is already running in %s, and a directory has one controller. It was "
                     "not disturbed. Stop it first, or give this one another --dir.",
                     is_named ? "Controller " : "Another lund", name_printable(holder).text,
                     directory);
}

static int lock_directory(const char *directory, const char *controller_name, struct error *error)
{
    AUTO_FREE char *path = alloc_printf("%s/controller.lock", directory);
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return refuse("open", path, error);

    for (int attempt = 1; flock(fd, LOCK_EX | LOCK_NB); attempt++) {
        if (errno != EWOULDBLOCK || attempt == LOCK_ATTEMPTS) {
            int err = errno == EWOULDBLOCK ? refuse_second(fd, directory, error)
                                           : refuse("lock", path, error);
            close(fd);
            return err;
        }
        usleep(LOCK_INTERVAL_US);
    }

    /* Only for that refusal, so a full file system need not stop the start. */
    if (!ftruncate(fd, 0))
        dprintf(fd, "%s (pid %d)", controller_name, getpid());
    return 0;
}

int directory_claim(const struct paths *paths, const char *controller_name, struct error *error)
{
    /* Others may enter this one, for the sake of the sockets' groups. */
    int err = make_directory(paths->run_dir, 0755, error);
    if (!err)
        err = lock_directory(paths->run_dir, controller_name, error);
    if (err || !paths->is_system)
        return err;
    return make_directory(paths->state_dir, 0700, error)
               ?: lock_directory(paths->state_dir, controller_name, error);
}
