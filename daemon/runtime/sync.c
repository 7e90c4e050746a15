#include "runtime/sync.h"

#include <stdlib.h>

#include "common/alloc.h"

struct waiter {
    struct link link;
    struct timer timer;
    struct condition *condition;
    struct fiber *fiber;
    bool timed_out;
};

static void release(struct waiter *waiter)
{
    list_remove(&waiter->condition->waiters, &waiter->link);
    timer_stop(&waiter->timer);
    fiber_wake(waiter->fiber);
}

static void time_out(struct timer *timer)
{
    struct waiter *waiter = CONTAINER_OF(timer, struct waiter, timer);
    waiter->timed_out = true;
    release(waiter);
}

bool WAITS condition_wait_until(struct condition *condition, uint64_t deadline_ns)
{
    struct waiter waiter = { .condition = condition, .fiber = fiber_self() };
    list_append(&condition->waiters, &waiter.link);
    if (deadline_ns != NEVER)
        timer_start(&waiter.timer, deadline_ns, time_out);
    fiber_park();
    return !waiter.timed_out;
}

void WAITS condition_wait(struct condition *condition)
{
    condition_wait_until(condition, NEVER);
}

void condition_signal(struct condition *condition)
{
    if (!list_is_empty(&condition->waiters))
        release(list_first(&condition->waiters, struct waiter, link));
}

void condition_broadcast(struct condition *condition)
{
    while (!list_is_empty(&condition->waiters))
        condition_signal(condition);
}

struct mutex *WAITS mutex_lock(struct mutex *mutex)
{
    if (mutex->held)
        condition_wait(&mutex->queue);
    mutex->held = true;
    return mutex;
}

void mutex_unlock(struct mutex *mutex)
{
    /* It stays held for the first waiter, so that no newcomer can overtake. */
    mutex->held = !list_is_empty(&mutex->queue.waiters);
    condition_signal(&mutex->queue);
}

void mutex_cleanup(struct mutex **mutex)
{
    mutex_unlock(*mutex);
}

void latch_raise(struct latch *latch)
{
    latch->count++;
}

void latch_lower(struct latch *latch)
{
    assert(latch->count);
    latch->count--;
    condition_broadcast(&latch->lowered);
}

void WAITS latch_wait_below(struct latch *latch, size_t limit)
{
    while (latch->count >= limit)
        condition_wait(&latch->lowered);
}

void WAITS latch_wait(struct latch *latch)
{
    latch_wait_below(latch, 1);
}

struct latched_call {
    struct latch *latch;
    void (*function)(void *);
    void *argument;
};

static void run_latched(void *argument)
{
    AUTO_FREE struct latched_call *call = argument;
    call->function(call->argument);
    latch_lower(call->latch);
}

void latch_spawn(struct latch *latch, void (*function)(void *), void *argument)
{
    struct latched_call *call = NEW(struct latched_call);
    *call = (struct latched_call){ latch, function, argument };
    latch_raise(latch);
    fiber_spawn(run_latched, call);
}
