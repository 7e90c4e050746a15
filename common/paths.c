#include "common/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"

#define CONTROL_SOCKET "/control.sock"
#define NBD_SOCKET "/nbd.sock"

static void drop_idle_steps(char *path)
{
    char *end = path;
    for (const char *step = path; *(step += strspn(step, "/"));) {
        size_t length = strcspn(step, "/");
        if (length != 1 || *step != '.') {
            *end++ = '/';
            memmove(end, step, length);
            end += length;
        }
        step += length;
    }
    path[MAX(end - path, 1)] = '\0';
}

char *paths_absolute(const char *path, const char *directory)
{
    AUTO_FREE char *working = NULL;
    if (*path == '/')
        directory = "";
    else if (!directory)
        directory = working = getcwd(NULL, 0);
    if (!directory)
        return NULL;

    char *absolute = alloc_printf("%s/%s", directory, path);
    drop_idle_steps(absolute);
    return absolute;
}

int paths_socket_address(const char *path, struct sockaddr_un *address, struct error *error)
{
    size_t length = strlen(path);
    if (length >= PATHS_BYTES)
        return error_set(error, -ENAMETOOLONG,
                         "The socket path %.1000s is too long: it has %zu bytes, and Linux allows "
                         "%d. Use a directory with a shorter path.",
                         path, length, PATHS_BYTES - 1);
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    memcpy(address->sun_path, path, length);
    return 0;
}

int paths_resolve(const char *dir, struct paths *paths, struct error *error)
{
    if (dir && !*dir)
        return error_set(error, -EINVAL, "The directory's name is empty.");
    dir = dir ?: getenv("LUND_DIR");
    if (!dir || !*dir) {
        *paths = (struct paths){
            .is_system = true,
            .state_dir = "/var/lib/lund",
            .run_dir = "/run/lund",
            .config_dir = "/etc/lund",
            .control_socket = "/run/lund" CONTROL_SOCKET,
            .nbd_socket = "/run/lund" NBD_SOCKET,
        };
        return 0;
    }

    AUTO_FREE char *absolute = paths_absolute(dir, NULL);
    if (!absolute)
        return error_set(error, -ENOENT,
                         "The working directory is gone, so %s leads nowhere. Give a full path.",
                         dir);
    AUTO_FREE char *longest = alloc_printf("%s" CONTROL_SOCKET, absolute);
    int err = paths_socket_address(longest, &(struct sockaddr_un){}, error);
    if (err)
        return err;

    *paths = (struct paths){};
    snprintf(paths->state_dir, PATHS_BYTES, "%s", absolute);
    snprintf(paths->run_dir, PATHS_BYTES, "%s", absolute);
    snprintf(paths->config_dir, PATHS_BYTES, "%s", absolute);
    snprintf(paths->control_socket, PATHS_BYTES, "%s" CONTROL_SOCKET, absolute);
    snprintf(paths->nbd_socket, PATHS_BYTES, "%s" NBD_SOCKET, absolute);
    return 0;
}
