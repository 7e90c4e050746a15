#include "peer/seats.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"
#include "runtime/loop.h"

enum { DOOR_BYTE = SEAT_COUNT, BACKLOG = 16 };

#define RETRY_NS (5 * MILLISECOND_NS)
/* A controller that was just killed takes a moment to let go. */
#define SEAT_WAIT_NS (3 * SECOND_NS)
/* Longer than a newcomer keeps the door while it calls a controller that does not answer. */
#define DOOR_WAIT_NS (30 * SECOND_NS)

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

/* These locks belong to the descriptor, so a scan that opens and closes the file drops none. */
static bool set_lock(const struct seats *seats, short type, unsigned first, unsigned count)
{
    struct flock lock = { .l_type = type, .l_start = first, .l_len = count };
    return !fcntl(seats->lock_fd, F_OFD_SETLK, &lock);
}

static bool take_free_seat(struct seats *seats)
{
    for (seats->own = 0; seats->own < SEAT_COUNT; seats->own++)
        if (set_lock(seats, F_WRLCK, seats->own, 1))
            return true;
    return false;
}

static int WAITS enter(struct seats *seats, const char *path, struct error *error)
{
    /* A lund that knows no peers locks the whole file, and in this other way. */
    if (flock(seats->lock_fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK)
        return error_set(error, -EBUSY,
                         "Controller %s is already running in %s, and is too old to have a peer. "
                         "It was not disturbed. Stop it first.",
                         seats_label(seats, 0).text, seats->paths.run_dir);

    for (uint64_t start_ns = loop_now_ns();; fiber_sleep(RETRY_NS)) {
        uint64_t waited_ns = loop_now_ns() - start_ns;
        if (set_lock(seats, F_WRLCK, DOOR_BYTE, 1)) {
            if (take_free_seat(seats))
                return 0;
            set_lock(seats, F_UNLCK, DOOR_BYTE, 1);
            if (waited_ns >= SEAT_WAIT_NS)
                return error_set(error, -EBUSY,
                                 "Controllers %s and %s are already running in %s, and a directory "
                                 "has two. They were not disturbed. Stop one first, or give this "
                                 "one another --dir.",
                                 seats_label(seats, 0).text, seats_label(seats, 1).text,
                                 seats->paths.run_dir);
        } else if (errno != EAGAIN) {
            return refuse("lock", path, error);
        } else if (waited_ns >= DOOR_WAIT_NS) {
            return error_set(error, -EBUSY,
                             "Another lund began to start in %s and has not got further. End it, "
                             "or let it continue if it was stopped; `fuser %s` finds it.",
                             seats->paths.run_dir, path);
        }
    }
}

int WAITS seats_take(struct seats *seats, const struct paths *paths, struct error *error)
{
    /* Others may enter the first, for the sake of the sockets' groups. */
    int err = make_directory(paths->run_dir, 0755, error);
    if (!err && paths->is_system)
        err = make_directory(paths->state_dir, 0700, error);
    if (err)
        return err;

    AUTO_FREE char *path = alloc_printf("%s/controller.lock", paths->state_dir);
    *seats = (struct seats){ .paths = *paths, .listener = -1 };
    seats->lock_fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (seats->lock_fd < 0)
        return refuse("open", path, error);
    if ((err = enter(seats, path, error)))
        close(seats->lock_fd);
    return err;
}

bool seats_other_is_held(const struct seats *seats)
{
    struct flock lock = { .l_type = F_WRLCK, .l_start = !seats->own, .l_len = 1 };
    return fcntl(seats->lock_fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

/* It fits, since the name is shorter than the control socket's. */
static struct sockaddr_un address_of(const struct seats *seats, unsigned seat)
{
    AUTO_FREE char *path = alloc_printf("%s/seat%u.sock", seats->paths.run_dir, seat);
    struct sockaddr_un address = {};
    paths_socket_address(path, &address, &(struct error){});
    return address;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int seats_call_other(const struct seats *seats)
{
    struct sockaddr_un address = address_of(seats, !seats->own);
    int fd = open_socket();
    if (fd < 0 || !connect(fd, (struct sockaddr *)&address, sizeof address))
        return fd;
    close(fd);
    return -1;
}

struct seat_label seats_label(const struct seats *seats, unsigned seat)
{
    struct seat_label stored = {}, label;
    bool is_named = pread(seats->lock_fd, &stored, sizeof stored - 1, seat * sizeof stored) > 0;
    snprintf(label.text, sizeof label.text, "%s",
             is_named && *stored.text ? name_printable(stored.text).text : "(name unknown)");
    return label;
}

/* Only messages need it, so a full file system does not stop the start. */
static bool write_label(const struct seats *seats, const char *name)
{
    struct seat_label label = {};
    snprintf(label.text, sizeof label.text, "%s (pid %d)", name, getpid());
    return pwrite(seats->lock_fd, &label, sizeof label, seats->own * sizeof label) > 0;
}

static void remove_socket(const char *path)
{
    struct stat status;
    if (!lstat(path, &status) && S_ISSOCK(status.st_mode))
        unlink(path);
}

int seats_settle(struct seats *seats, const char *name, struct error *error)
{
    struct sockaddr_un address = address_of(seats, seats->own);
    remove_socket(address.sun_path);
    seats->listener = open_socket();
    if (seats->listener < 0 || bind(seats->listener, (struct sockaddr *)&address, sizeof address) ||
        chmod(address.sun_path, 0600) || listen(seats->listener, BACKLOG))
        return refuse("listen on", address.sun_path, error);

    write_label(seats, name);
    set_lock(seats, F_UNLCK, DOOR_BYTE, 1);
    return 0;
}

void seats_stop_listening(struct seats *seats)
{
    if (seats->listener < 0)
        return;
    remove_socket(address_of(seats, seats->own).sun_path);
    close(seats->listener);
    seats->listener = -1;
}

void seats_leave(struct seats *seats)
{
    seats_stop_listening(seats);

    /* Letting go first means that of two who leave at once, one gets both seats. */
    set_lock(seats, F_UNLCK, seats->own, 1);
    if (set_lock(seats, F_WRLCK, 0, SEAT_COUNT)) {
        remove_socket(seats->paths.control_socket);
        remove_socket(seats->paths.nbd_socket);
        remove_socket(address_of(seats, !seats->own).sun_path);
    }
    close(seats->lock_fd);
}
