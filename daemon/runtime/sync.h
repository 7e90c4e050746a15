/* Ways for the fibers of one loop to wait for each other. Each type is ready when zeroed. */
#pragma once

#include "common/list.h"
#include "runtime/loop.h"

/* Waiters wake in order of arrival, and must test again what they waited for. */
struct condition {
    struct list waiters;
};

void WAITS condition_wait(struct condition *condition);
/* False if the deadline came first. It may be NEVER. */
bool WAITS condition_wait_until(struct condition *condition, uint64_t deadline_ns);
void condition_signal(struct condition *condition);
void condition_broadcast(struct condition *condition);

/* Granted in order of arrival. */
struct mutex {
    bool held;
    struct condition queue;
};

struct mutex *WAITS mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);
void mutex_cleanup(struct mutex **mutex);
#define WITH_MUTEX(lock) CLEANUP(mutex_cleanup) struct mutex *held_mutex = mutex_lock(lock)

/* Counts work under way. */
struct latch {
    size_t count;
    struct condition lowered;
};

void latch_raise(struct latch *latch);
void latch_lower(struct latch *latch);
void WAITS latch_wait(struct latch *latch);
void WAITS latch_wait_below(struct latch *latch, size_t limit);
/* Starts a fiber that holds the latch until its function returns. */
void latch_spawn(struct latch *latch, void (*function)(void *), void *argument);
