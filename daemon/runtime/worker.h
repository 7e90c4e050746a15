/* Threads, and the only two ways in which work crosses between them. In both the caller's fiber
 * waits, so the arguments may live on its stack and need no lock. */
#pragma once

#include "common/error.h"
#include "common/thread_lock.h"

/* A thread with a loop and a ring of its own. It inherits the caller's signal mask. */
struct worker;

int WAITS worker_start(const char *name, struct worker **worker, struct error *error);

/* Runs `function` on a new fiber of the worker, and returns its result. */
int WAITS worker_call(struct worker *worker, int (*function)(void *), void *argument);
/* The same; but without a free descriptor it gives -EMFILE, where that would wait for one. */
int WAITS worker_try_call(struct worker *worker, int (*function)(void *), void *argument);

/* Waits for the worker's fibers to end, then frees it. No call may be under way or follow. Only for
 * the thread that started it. */
void WAITS worker_stop(struct worker *worker);

/* A worker that has not been back to its ring. Waiting in the ring, however long, is no stall. */
struct stall {
    unsigned looks;  /* How many calls in a row have found it so; 0 if no worker has stalled. */
    uint64_t cpu_ns; /* What it has used meanwhile. */
    pthread_t thread;
};

/* Looks at the workers that this thread has started, and gives the longest stall. */
struct stall worker_find_stall(void);

/* Runs a `function` that blocks on a thread of its own, without a loop, and returns its result. */
int WAITS run_blocking(int (*function)(void *), void *argument);
