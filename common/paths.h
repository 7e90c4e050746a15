/* Where a controller keeps its state and its sockets, which is also where its clients look. */
#pragma once

#include <sys/un.h>

#include "common/error.h"

/* Every path here is as short as a socket's must be. This includes the NUL. */
enum { PATHS_BYTES = sizeof(((struct sockaddr_un *)0)->sun_path) };

/* All are absolute. */
struct paths {
    bool is_system;                   /* No directory was named. */
    char state_dir[PATHS_BYTES];      /* DIR, or /var/lib/lund */
    char run_dir[PATHS_BYTES];        /* DIR, or /run/lund */
    char config_dir[PATHS_BYTES];     /* DIR, or /etc/lund */
    char control_socket[PATHS_BYTES]; /* control.sock in `run_dir` */
    char nbd_socket[PATHS_BYTES];     /* nbd.sock in `run_dir` */
};

/* `dir` is what --dir gave. With NULL it is $LUND_DIR, and if that is unset or empty the paths are
 * a system service's. Creates nothing, and the directory need not exist.
 *   -ENAMETOOLONG  a socket's path would be too long */
int paths_resolve(const char *dir, struct paths *paths, struct error *error);

/* The address of any Unix socket. -ENAMETOOLONG as above. */
int paths_socket_address(const char *path, struct sockaddr_un *address, struct error *error);

/* `path` from `directory`, or from the working directory if that is NULL, without repeated slashes
 * or "." steps. Links and ".." stay. Free it. NULL if the working directory is gone. */
char *paths_absolute(const char *path, const char *directory);
