/* The real platform: one io_uring per loop, the system's clocks and its randomness.
 * Entries are submitted together at the end of the turn. */
#pragma once

#include <liburing.h>
#include <stdatomic.h>

#include "common/error.h"
#include "runtime/loop.h"

/* Makes a ring for this thread and runs a loop on it. Fails only if the kernel gives no ring. */
int ring_run(void (*main)(void *), void *argument, struct error *error);

/* Rises whenever this thread enters or leaves its ring, so it is odd while the thread is in there.
 * Any thread may read it, for as long as the loop runs. */
const atomic_uint *ring_pulse(void);

/* While completions keep coming within this time, the thread spins for them instead of sleeping,
 * which would take longer. At first it is 0. */
void ring_set_spin(uint64_t spin_ns);
/* Until the next few waits have been short. */
void ring_stop_spinning(void);

/* How much of the last few milliseconds this thread has spent neither asleep nor spinning. */
unsigned ring_busy_percent(void);

/* `done` runs outside any fiber, so it must not wait. The operation must live until then. */
struct ring_operation {
    void (*done)(struct ring_operation *operation, int result);
};

/* An entry whose completion goes to `operation`, or nowhere if that is NULL. Fill it with an
 * io_uring_prep_ function before asking for another. */
struct io_uring_sqe *ring_entry(struct ring_operation *operation);

/* The next so many entries reach the kernel in one system call, if they are taken without a wait.
 * A kill then leaves all of them or none. */
void ring_make_room(unsigned entries);

/* Asks for the operation to end early. Its `done` still runs. */
void ring_cancel(struct ring_operation *operation);

/* Waits for an entry just taken with ring_entry(NULL), and returns its result: -ETIMEDOUT if it had
 * to be cancelled at the deadline, which may be NEVER. */
int WAITS ring_await(struct io_uring_sqe *entry, uint64_t deadline_ns);

/* Waits for poll(2) events on a descriptor. Returns those that came, or a negative errno. */
int WAITS ring_poll(int fd, unsigned events, uint64_t deadline_ns);
