#include "runtime/ring.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "runtime/log.h"

enum { SUBMISSION_ENTRIES = 2048, COMPLETION_ENTRIES = 8192 };

struct ring {
    struct platform platform;
    struct io_uring uring;
    atomic_uint pulse;
};

static struct io_uring *uring_of(struct platform *platform)
{
    return &CONTAINER_OF(platform, struct ring, platform)->uring;
}

static void advance_pulse(struct platform *platform)
{
    atomic_uint *pulse = &CONTAINER_OF(platform, struct ring, platform)->pulse;
    atomic_store_explicit(pulse, *pulse + 1, memory_order_relaxed);
}

const atomic_uint *ring_pulse(void)
{
    return &CONTAINER_OF(loop_platform(), struct ring, platform)->pulse;
}

static uint64_t monotonic_ns(struct platform *platform)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static uint64_t unix_seconds(struct platform *platform)
{
    return time(NULL);
}

static uint64_t random_word(struct platform *platform)
{
    uint64_t word;
    arc4random_buf(&word, sizeof word);
    return word;
}

static void check_entered(int result)
{
    if (result >= 0 || result == -ETIME || result == -EINTR || result == -EAGAIN ||
        result == -EBUSY)
        return;
    log_error("io_uring failed: %s", strerror(-result));
    abort();
}

static void poll_ring(struct platform *platform, uint64_t deadline_ns)
{
    struct io_uring *uring = uring_of(platform);
    struct io_uring_cqe *completion;
    uint64_t now_ns = deadline_ns && deadline_ns != NEVER ? monotonic_ns(platform) : 0;

    advance_pulse(platform);
    if (deadline_ns == NEVER) {
        check_entered(io_uring_submit_and_wait(uring, 1));
    } else if (deadline_ns <= now_ns) {
        check_entered(io_uring_submit_and_get_events(uring));
    } else {
        uint64_t wait_ns = deadline_ns - now_ns;
        struct __kernel_timespec timeout = { wait_ns / SECOND_NS, wait_ns % SECOND_NS };
        check_entered(io_uring_submit_and_wait_timeout(uring, &completion, 1, &timeout, NULL));
    }
    advance_pulse(platform);
}

static void deliver_completions(struct platform *platform)
{
    struct io_uring *uring = uring_of(platform);
    struct io_uring_cqe *completion;
    for (unsigned count = io_uring_cq_ready(uring); count; count--) {
        if (io_uring_peek_cqe(uring, &completion))
            break;
        struct ring_operation *operation = io_uring_cqe_get_data(completion);
        int result = completion->res;
        io_uring_cqe_seen(uring, completion);
        if (operation)
            operation->done(operation, result);
    }
}

static int explain_refusal(int err, struct error *error)
{
    if (err == -EPERM || err == -EACCES || err == -ENOSYS)
        return error_set(error, err,
                         "io_uring is forbidden here (%s), and lund needs it. Set the sysctl "
                         "kernel.io_uring_disabled to 0, or in a container use a seccomp profile "
                         "that allows the io_uring system calls.",
                         strerror(-err));
    return error_set(error, err,
                     "Cannot set up io_uring: %s. lund needs Linux 6.1 or later, and a few MiB of "
                     "locked memory (ulimit -l).",
                     strerror(-err));
}

int ring_run(void (*main)(void *), void *argument, struct error *error)
{
    struct ring ring = { .platform = { poll_ring, monotonic_ns, unix_seconds, random_word,
                                       .deliver = deliver_completions } };
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_CQSIZE | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER |
                 IORING_SETUP_DEFER_TASKRUN,
        .cq_entries = COMPLETION_ENTRIES,
    };
    int err = io_uring_queue_init_params(SUBMISSION_ENTRIES, &ring.uring, &parameters);
    if (err)
        return explain_refusal(err, error);

    loop_run(&ring.platform, main, argument);
    io_uring_queue_exit(&ring.uring);
    return 0;
}

void ring_make_room(unsigned entries)
{
    assert(loop_platform()->poll == poll_ring && entries <= SUBMISSION_ENTRIES);
    struct io_uring *uring = uring_of(loop_platform());
    while (io_uring_sq_space_left(uring) < entries) {
        advance_pulse(loop_platform());
        check_entered(io_uring_submit(uring));
        advance_pulse(loop_platform());
    }
}

struct io_uring_sqe *ring_entry(struct ring_operation *operation)
{
    ring_make_room(1);
    struct io_uring_sqe *entry = io_uring_get_sqe(uring_of(loop_platform()));
    io_uring_sqe_set_data(entry, operation);
    return entry;
}

void ring_cancel(struct ring_operation *operation)
{
    io_uring_prep_cancel(ring_entry(NULL), operation, 0);
}

struct awaited {
    struct ring_operation operation;
    struct timer timer;
    struct fiber *fiber;
    bool overdue;
    int result;
};

static void finish_awaited(struct ring_operation *operation, int result)
{
    struct awaited *awaited = CONTAINER_OF(operation, struct awaited, operation);
    bool cancelled = result == -ECANCELED || result == -EINTR;
    awaited->result = awaited->overdue && cancelled ? -ETIMEDOUT : result;
    timer_stop(&awaited->timer);
    fiber_wake(awaited->fiber);
}

static void cancel_awaited(struct timer *timer)
{
    struct awaited *awaited = CONTAINER_OF(timer, struct awaited, timer);
    awaited->overdue = true;
    ring_cancel(&awaited->operation);
}

int WAITS ring_await(struct io_uring_sqe *entry, uint64_t deadline_ns)
{
    struct awaited awaited = { .operation.done = finish_awaited, .fiber = fiber_self() };
    io_uring_sqe_set_data(entry, &awaited.operation);
    if (deadline_ns != NEVER)
        timer_start(&awaited.timer, deadline_ns, cancel_awaited);
    fiber_park();
    return awaited.result;
}

int WAITS ring_poll(int fd, unsigned events, uint64_t deadline_ns)
{
    struct io_uring_sqe *entry = ring_entry(NULL);
    io_uring_prep_poll_add(entry, fd, events);
    return ring_await(entry, deadline_ns);
}
