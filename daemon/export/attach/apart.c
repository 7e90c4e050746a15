/* The new process is this very program, run again: a mere fork would keep the rings mapped. */
#include "export/attach/apart.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "export/attach.h"
#include "runtime/worker.h"

#define PROCESS_NAME "lund-device-call"

enum { MAX_FDS = 2, GRACE_MS = 1000 };

static _Thread_local atomic_bool is_impatient;

/* Memory that both processes map. It is the new one's standard input. */
struct parcel {
    uintptr_t function_offset; /* From run_apart, since the program may load at another address. */
    int result;
    _Alignas(max_align_t) char argument[];
};

struct call {
    int (*function)(void *);
    void *argument;
    size_t bytes;
    const int *fds;
    unsigned fd_count;
    const atomic_bool *impatient; /* The calling loop's. */
};

static void *reap(void *pid)
{
    TEMP_FAILURE_RETRY(waitpid((pid_t)(intptr_t)pid, NULL, 0));
    return NULL;
}

/* False if the process was left running. */
static bool await_process(const struct call *call, pid_t pid)
{
    struct pollfd ended = { pidfd_open(pid, 0), POLLIN };
    bool is_left = false;
    while (ended.fd >= 0 && !is_left && poll(&ended, 1, GRACE_MS) <= 0)
        is_left = *call->impatient;
    if (ended.fd >= 0)
        close(ended.fd);

    void *argument = (void *)(intptr_t)pid; // NOLINT(performance-no-int-to-ptr)
    pthread_t reaper;
    if (!is_left)
        reap(argument);
    else if (!pthread_create(&reaper, NULL, reap, argument))
        pthread_detach(reaper);
    return !is_left;
}

static int spawn_and_wait(const struct call *call, int parcel_fd)
{
    /* By way of higher numbers, so that no descriptor is overwritten before it has been copied. */
    int spare = APART_FD + MAX_FDS;
    for (unsigned i = 0; i < call->fd_count; i++)
        spare = MAX(spare, call->fds[i] + 1);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int err = posix_spawn_file_actions_adddup2(&actions, parcel_fd, STDIN_FILENO);
    for (unsigned i = 0; !err && i < call->fd_count; i++)
        err = posix_spawn_file_actions_adddup2(&actions, call->fds[i], spare + i);
    for (unsigned i = 0; !err && i < call->fd_count; i++)
        err = posix_spawn_file_actions_adddup2(&actions, spare + i, APART_FD + i);
    err = err ?: posix_spawn_file_actions_addclosefrom_np(&actions, APART_FD + call->fd_count);

    pid_t pid;
    char *const words[] = { PROCESS_NAME, NULL };
    if (!err && !(err = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, words, environ)))
        err = await_process(call, pid) ? 0 : ESHUTDOWN;
    posix_spawn_file_actions_destroy(&actions);
    return -err;
}

static struct parcel *map_parcel(int fd, size_t bytes)
{
    struct parcel *parcel = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return parcel == MAP_FAILED ? NULL : parcel;
}

static int exchange_parcel(const struct call *call, int fd)
{
    size_t bytes = sizeof(struct parcel) + call->bytes;
    struct parcel *parcel = ftruncate(fd, bytes) ? NULL : map_parcel(fd, bytes);
    if (!parcel)
        return -errno;
    parcel->function_offset = (uintptr_t)call->function - (uintptr_t)run_apart;
    parcel->result = -ECHILD;
    memcpy(parcel->argument, call->argument, call->bytes);

    int result = spawn_and_wait(call, fd) ?: parcel->result;
    memcpy(call->argument, parcel->argument, call->bytes);
    munmap(parcel, bytes);
    return result;
}

static int make_call(void *call)
{
    int fd = memfd_create(PROCESS_NAME, MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    int result = exchange_parcel(call, fd);
    close(fd);
    return result;
}

int WAITS run_apart(int (*function)(void *), void *argument, size_t bytes, const int *fds,
                    unsigned fd_count)
{
    assert(fd_count <= MAX_FDS);
    return run_blocking(make_call,
                        &(struct call){ function, argument, bytes, fds, fd_count, &is_impatient });
}

void apart_lose_patience(void)
{
    is_impatient = true;
}

void attach_divert_process(const char *process_name)
{
    if (!process_name || strcmp(process_name, PROCESS_NAME) != 0)
        return;
    struct parcel *parcel = map_parcel(STDIN_FILENO, lseek(STDIN_FILENO, 0, SEEK_END));
    if (parcel) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        int (*function)(void *) = (int (*)(void *))((uintptr_t)run_apart + parcel->function_offset);
        parcel->result = function(parcel->argument);
    }
    _exit(!parcel);
}
