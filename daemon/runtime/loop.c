#include "runtime/loop.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "runtime/fiber.h"

enum { MAX_SPARE_FIBERS = 512 };

struct loop {
    struct platform *platform;
    uint64_t now_ns;

    struct context scheduler;
    struct fiber *running;
    struct list ready, at_turn_end, after_poll, spare;
    size_t live_count, spare_count;

    struct timer **timers; /* A binary heap by deadline, from index 1. */
    size_t timer_count, timer_capacity;
};

static _Thread_local struct loop *loop;

struct platform *loop_platform(void)
{
    return loop ? loop->platform : NULL;
}

uint64_t loop_now_ns(void)
{
    return loop->now_ns;
}

uint64_t loop_unix_seconds(void)
{
    return loop->platform->unix_seconds(loop->platform);
}

uint64_t loop_random(void)
{
    return loop->platform->random(loop->platform);
}

static void heap_put(size_t position, struct timer *timer)
{
    loop->timers[position] = timer;
    timer->heap_position = position;
}

/* Fills the vacant `position` with `timer`, moving it up or down to where it belongs. */
static void heap_settle(size_t position, struct timer *timer)
{
    struct timer **heap = loop->timers;
    for (; position > 1 && heap[position / 2]->deadline_ns > timer->deadline_ns; position /= 2)
        heap_put(position, heap[position / 2]);
    for (size_t child; (child = 2 * position) <= loop->timer_count; position = child) {
        if (child < loop->timer_count && heap[child + 1]->deadline_ns < heap[child]->deadline_ns)
            child++;
        if (heap[child]->deadline_ns >= timer->deadline_ns)
            break;
        heap_put(position, heap[child]);
    }
    heap_put(position, timer);
}

void timer_start(struct timer *timer, uint64_t deadline_ns, void (*fire)(struct timer *))
{
    timer->fire = fire;
    timer->deadline_ns = deadline_ns;
    if (loop->timer_count + 1 >= loop->timer_capacity) {
        loop->timer_capacity = 2 * loop->timer_capacity + 16;
        loop->timers = alloc_resize(loop->timers, loop->timer_capacity, sizeof *loop->timers);
    }
    heap_settle(timer->heap_position ? timer->heap_position : ++loop->timer_count, timer);
}

void timer_stop(struct timer *timer)
{
    if (!timer->heap_position)
        return;
    struct timer *last = loop->timers[loop->timer_count--];
    if (last != timer)
        heap_settle(timer->heap_position, last);
    timer->heap_position = 0;
}

static uint64_t next_deadline_ns(void)
{
    return loop->timer_count ? loop->timers[1]->deadline_ns : NEVER;
}

void fiber_spawn(void (*function)(void *), void *argument)
{
    struct fiber *fiber = list_pop(&loop->spare, struct fiber, link);
    if (fiber)
        loop->spare_count--;
    else
        fiber = fiber_create(&loop->scheduler);
    fiber->function = function;
    fiber->argument = argument;
    fiber->background = fiber_is_background();
    fiber->upkeep = fiber_is_upkeep();
    loop->live_count++;
    list_append(&loop->ready, &fiber->link);
}

struct fiber *fiber_self(void)
{
    assert(loop->running);
    return loop->running;
}

void fiber_enter_background(void)
{
    fiber_self()->background = true;
}

void fiber_set_upkeep(bool upkeep)
{
    fiber_self()->upkeep = upkeep;
}

bool fiber_is_upkeep(void)
{
    return loop->running && loop->running->upkeep;
}

bool fiber_is_background(void)
{
    return loop->running && loop->running->background;
}

void WAITS fiber_park(void)
{
    fiber_self()->parked = true;
    fiber_leave(loop->running);
}

void fiber_wake(struct fiber *fiber)
{
    assert(fiber->parked);
    fiber->parked = false;
    list_append(&loop->ready, &fiber->link);
}

void WAITS fiber_await_turn_end(void)
{
    list_append(&loop->at_turn_end, &fiber_self()->link);
    fiber_leave(loop->running);
}

void WAITS fiber_yield(void)
{
    list_append(&loop->after_poll, &fiber_self()->link);
    fiber_leave(loop->running);
}

struct sleeper {
    struct timer timer;
    struct fiber *fiber;
};

static void wake_sleeper(struct timer *timer)
{
    fiber_wake(CONTAINER_OF(timer, struct sleeper, timer)->fiber);
}

void WAITS fiber_sleep(uint64_t duration_ns)
{
    struct sleeper sleeper = { .fiber = fiber_self() };
    timer_start(&sleeper.timer, loop->now_ns + duration_ns, wake_sleeper);
    fiber_park();
}

static void run_fiber(struct fiber *fiber)
{
    loop->running = fiber;
    fiber_enter(fiber);
    loop->running = NULL;
    if (fiber->function)
        return;

    loop->live_count--;
    if (loop->spare_count == MAX_SPARE_FIBERS) {
        fiber_destroy(fiber);
        return;
    }
    loop->spare_count++;
    list_prepend(&loop->spare, &fiber->link);
}

static void run_turn(void)
{
    struct fiber *fiber;
    while ((fiber = list_pop(&loop->ready, struct fiber, link)) ||
           (fiber = list_pop(&loop->at_turn_end, struct fiber, link)))
        run_fiber(fiber);
}

static void poll_platform(void)
{
    struct platform *platform = loop->platform;
    platform->poll(platform, list_is_empty(&loop->after_poll) ? next_deadline_ns() : 0);
    loop->now_ns = platform->monotonic_ns(platform);
    if (platform->deliver)
        platform->deliver(platform);

    while (next_deadline_ns() <= loop->now_ns) {
        struct timer *timer = loop->timers[1];
        timer_stop(timer);
        timer->fire(timer);
    }
    for (struct link *link; (link = list_take_first(&loop->after_poll));)
        list_append(&loop->ready, link);
}

void loop_run(struct platform *platform, void (*main)(void *), void *argument)
{
    assert(!loop);
    loop = NEW(struct loop);
    loop->platform = platform;
    loop->now_ns = platform->monotonic_ns(platform);

    fiber_spawn(main, argument);
    for (run_turn(); loop->live_count; run_turn())
        poll_platform();

    list_for_each(fiber, &loop->spare, struct fiber, link)
        fiber_destroy(fiber);
    free(loop->timers);
    free(loop);
    loop = NULL;
}
