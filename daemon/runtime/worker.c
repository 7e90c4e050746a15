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
    struct link link;
    pthread_t thread;
    int doorbell_fd;
    struct call *start;
    struct error *start_error;
    unsigned seen_pulse, stalled_looks;
    uint64_t seen_cpu_ns;

    pthread_mutex_t lock; /* Guards what follows. */
    struct list calls;
    bool stopping;
    const atomic_uint *pulse; /* NULL once it takes no more calls. */
};

/* Those that this thread has started. */
static _Thread_local struct list workers;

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
    worker->pulse = ring_pulse();
    finish_call(worker->start, 0);
    for (bool stopping = false; !stopping;) {
        await_doorbell(worker->doorbell_fd);
        pthread_mutex_lock(&worker->lock);
        for (struct call *call; (call = list_pop(&worker->calls, struct call, link));)
            fiber_spawn(run_call, call);
        stopping = worker->stopping;
        if (stopping)
            worker->pulse = NULL;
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
    list_append(&workers, &worker->link);
    *started = worker;
    return 0;
}

static int WAITS make_call(struct worker *worker, struct call call)
{
    pthread_mutex_lock(&worker->lock);
    list_append(&worker->calls, &call.link);
    pthread_mutex_unlock(&worker->lock);
    eventfd_write(worker->doorbell_fd, 1);
    return await_call(&call);
}

int WAITS worker_call(struct worker *worker, int (*function)(void *), void *argument)
{
    return make_call(worker, (struct call){ {}, function, argument, 0, open_doorbell() });
}

int WAITS worker_try_call(struct worker *worker, int (*function)(void *), void *argument)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return fd < 0 ? -EMFILE : make_call(worker, (struct call){ {}, function, argument, 0, fd });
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
    list_remove(&workers, &worker->link);
    worker_free(worker);
}

static uint64_t cpu_ns_of(pthread_t thread)
{
    clockid_t clock;
    struct timespec used = {};
    if (!pthread_getcpuclockid(thread, &clock))
        clock_gettime(clock, &used);
    return used.tv_sec * SECOND_NS + used.tv_nsec;
}

/* An odd pulse means that it is in its ring. One that takes no more calls counts as that. */
static struct stall look_at(struct worker *worker)
{
    WITH_THREAD_LOCK(&worker->lock);
    unsigned pulse = worker->pulse ? *worker->pulse : 1;
    if (pulse % 2 || pulse != worker->seen_pulse) {
        worker->seen_pulse = pulse;
        worker->stalled_looks = 0;
        return (struct stall){};
    }
    uint64_t cpu_ns = cpu_ns_of(worker->thread);
    if (!worker->stalled_looks++)
        worker->seen_cpu_ns = cpu_ns;
    return (struct stall){ worker->stalled_looks, cpu_ns - worker->seen_cpu_ns, worker->thread };
}

struct stall worker_find_stall(void)
{
    struct stall longest = {};
    list_for_each(worker, &workers, struct worker, link) {
        struct stall stall = look_at(worker);
        if (stall.looks > longest.looks)
            longest = stall;
    }
    return longest;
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
