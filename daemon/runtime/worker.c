#include "runtime/worker.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/list.h"
#include "runtime/ring.h"

/* Lives on the caller's stack. */
struct call {
    struct link link;
    int (*function)(void *);
    void *argument;
    atomic_int result;
    int finished_fd;
};

struct worker {
    pthread_t thread;
    int doorbell_fd;
    struct call *start;
    struct error *start_error;

    pthread_mutex_t lock; /* Guards what follows. */
    struct list calls;
    bool stopping;
};

/* A caller cannot undo half an operation for want of a descriptor, so this waits for one. */
static int WAITS open_doorbell(void)
{
    int fd;
    while ((fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        fiber_sleep(10 * MILLISECOND_NS);
    return fd;
}

static void WAITS await_doorbell(int fd)
{
    while (eventfd_read(fd, &(eventfd_t){ 0 }))
        ring_poll(fd, POLLIN, NEVER);
}

static void finish_call(struct call *call, int result)
{
    int fd = call->finished_fd;
    call->result = result;
    eventfd_write(fd, 1);
}

static int WAITS await_call(struct call *call)
{
    await_doorbell(call->finished_fd);
    close(call->finished_fd);
    return call->result;
}

static void run_call(void *argument)
{
    struct call *call = argument;
    finish_call(call, call->function(call->argument));
}

static void WAITS serve_calls(void *argument)
{
    struct worker *worker = argument;
    finish_call(worker->start, 0);
    for (bool stopping = false; !stopping;) {
        await_doorbell(worker->doorbell_fd);
        pthread_mutex_lock(&worker->lock);
        for (struct call *call; (call = list_pop(&worker->calls, struct call, link));)
            fiber_spawn(run_call, call);
        stopping = worker->stopping;
        pthread_mutex_unlock(&worker->lock);
    }
}

static void *worker_main(void *argument)
{
    struct worker *worker = argument;
    int err = ring_run(serve_calls, worker, worker->start_error);
    if (err)
        finish_call(worker->start, err);
    return NULL;
}

static void worker_free(struct worker *worker)
{
    close(worker->doorbell_fd);
    free(worker);
}

int WAITS worker_start(const char *name, struct worker **started, struct error *error)
{
    struct call start = { .finished_fd = open_doorbell() };
    struct worker *worker = NEW(struct worker);
    *worker = (struct worker){ .doorbell_fd = open_doorbell(),
                               .start = &start,
                               .start_error = error,
                               .lock = PTHREAD_MUTEX_INITIALIZER };

    int err = -pthread_create(&worker->thread, NULL, worker_main, worker);
    if (err) {
        close(start.finished_fd);
        worker_free(worker);
        return error_set(error, err, "Cannot start a thread: %s.", strerror(-err));
    }
    if ((err = await_call(&start))) {
        pthread_join(worker->thread, NULL);
        worker_free(worker);
        return err;
    }

    AUTO_FREE char *short_name = alloc_printf("%.15s", name);
    pthread_setname_np(worker->thread, short_name);
    *started = worker;
    return 0;
}

int WAITS worker_call(struct worker *worker, int (*function)(void *), void *argument)
{
    struct call call = { .function = function, .argument = argument };
    call.finished_fd = open_doorbell();
    pthread_mutex_lock(&worker->lock);
    list_append(&worker->calls, &call.link);
    pthread_mutex_unlock(&worker->lock);
    eventfd_write(worker->doorbell_fd, 1);
    return await_call(&call);
}

static int join_worker(void *argument)
{
    return pthread_join(((struct worker *)argument)->thread, NULL);
}

void WAITS worker_stop(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    pthread_mutex_unlock(&worker->lock);
    eventfd_write(worker->doorbell_fd, 1);
    run_blocking(join_worker, worker);
    worker_free(worker);
}

static void *blocking_main(void *call)
{
    run_call(call);
    return NULL;
}

int WAITS run_blocking(int (*function)(void *), void *argument)
{
    struct call call = { .function = function, .argument = argument };
    call.finished_fd = open_doorbell();
    pthread_t thread;
    while (pthread_create(&thread, NULL, blocking_main, &call))
        fiber_sleep(10 * MILLISECOND_NS);
    int result = await_call(&call);
    pthread_join(thread, NULL);
    return result;
}
