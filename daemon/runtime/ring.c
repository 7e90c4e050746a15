#include "runtime/ring.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "runtime/log.h"

enum { SUBMISSION_ENTRIES = 2048, COMPLETION_ENTRIES = 8192 };
enum { QUICK_WAITS_TO_SPIN = 4, MAX_QUICK_WAITS = 16 };

#define BUSY_WINDOW_NS (10 * MILLISECOND_NS)

struct ring {
    struct platform platform;
    struct io_uring uring;
    atomic_uint pulse;

    uint64_t spin_ns;
    unsigned quick_waits; /* Rises with each that a spin would have covered, and else is halved. */
    uint64_t window_start_ns, idle_ns;
    unsigned busy_percent;
};

static struct ring *ring_of(struct platform *platform)
{
    return CONTAINER_OF(platform, struct ring, platform);
}

static struct io_uring *uring_of(struct platform *platform)
{
    return &ring_of(platform)->uring;
}

static void advance_pulse(struct platform *platform)
{
    atomic_uint *pulse = &ring_of(platform)->pulse;
    atomic_store_explicit(pulse, *pulse + 1, memory_order_relaxed);
}

const atomic_uint *ring_pulse(void)
{
    return &ring_of(loop_platform())->pulse;
}

void ring_set_spin(uint64_t spin_ns)
{
    ring_of(loop_platform())->spin_ns = spin_ns;
}

void ring_stop_spinning(void)
{
    ring_of(loop_platform())->quick_waits = 0;
}

unsigned ring_busy_percent(void)
{
    return ring_of(loop_platform())->busy_percent;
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

/* There is nothing left to submit, and something to deliver. */
static bool has_news(const struct ring *ring)
{
    return !io_uring_sq_ready(&ring->uring) && io_uring_cq_ready(&ring->uring);
}

/* Submits too. */
static void sleep_until(struct ring *ring, uint64_t deadline_ns)
{
    struct io_uring_cqe *completion;
    uint64_t now_ns = monotonic_ns(&ring->platform);
    if (deadline_ns == NEVER) {
        check_entered(io_uring_submit_and_wait(&ring->uring, 1));
    } else if (deadline_ns <= now_ns) {
        check_entered(io_uring_submit_and_get_events(&ring->uring));
    } else {
        uint64_t wait_ns = deadline_ns - now_ns;
        struct __kernel_timespec timeout = { wait_ns / SECOND_NS, wait_ns % SECOND_NS };
        check_entered(
            io_uring_submit_and_wait_timeout(&ring->uring, &completion, 1, &timeout, NULL));
    }
}

static void spin_until(struct ring *ring, uint64_t deadline_ns)
{
    while (!io_uring_cq_ready(&ring->uring) && monotonic_ns(&ring->platform) < deadline_ns)
        if (IO_URING_READ_ONCE(*ring->uring.sq.kflags) & IORING_SQ_TASKRUN)
            check_entered(io_uring_get_events(&ring->uring));
}

/* Where a spin keeps the awaited process off this core, waits grow long, and spinning ends. */
static void await_completion(struct ring *ring, uint64_t deadline_ns)
{
    uint64_t began_ns = monotonic_ns(&ring->platform);
    if (ring->quick_waits >= QUICK_WAITS_TO_SPIN)
        spin_until(ring, MIN(began_ns + ring->spin_ns, deadline_ns));
    if (!has_news(ring))
        sleep_until(ring, deadline_ns);

    uint64_t waited_ns = monotonic_ns(&ring->platform) - began_ns;
    bool was_quick = waited_ns < ring->spin_ns && io_uring_cq_ready(&ring->uring);
    ring->quick_waits =
        was_quick ? MIN(ring->quick_waits + 1, MAX_QUICK_WAITS) : ring->quick_waits / 2;
    ring->idle_ns += waited_ns;
}

static void reckon_busy_share(struct ring *ring)
{
    uint64_t window_ns = loop_now_ns() - ring->window_start_ns;
    if (window_ns < BUSY_WINDOW_NS)
        return;
    ring->busy_percent = 100 - MIN(100 * ring->idle_ns / window_ns, 100);
    ring->window_start_ns = loop_now_ns();
    ring->idle_ns = 0;
}

static void poll_ring(struct platform *platform, uint64_t deadline_ns)
{
    struct ring *ring = ring_of(platform);
    advance_pulse(platform);
    if (ring->spin_ns || !deadline_ns)
        check_entered(io_uring_submit_and_get_events(&ring->uring));
    if (deadline_ns && !has_news(ring))
        await_completion(ring, deadline_ns);
    advance_pulse(platform);
}

static void deliver_completions(struct platform *platform)
{
    struct io_uring *uring = uring_of(platform);
    struct io_uring_cqe *completion;
    reckon_busy_share(ring_of(platform));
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
                 IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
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
