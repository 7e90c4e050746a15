/* The event loop of one thread: fibers, timers, and the platform that gives time and randomness.
 *
 * A turn runs every ready fiber, then those that asked for the end of the turn, then polls the
 * platform once. Work that arrives together is therefore submitted and answered together.
 *
 * Everything here acts on the calling thread's loop. That one thread-local pointer is the only
 * state outside the objects themselves, so the simulator can run the same code on its own platform.
 */
#pragma once

#include "common/base.h"

#define NEVER UINT64_MAX

struct platform {
    /* Sleeps until there is a completion or until `deadline_ns`, which may be past. */
    void (*poll)(struct platform *platform, uint64_t deadline_ns);
    uint64_t (*monotonic_ns)(struct platform *platform);
    uint64_t (*unix_seconds)(struct platform *platform);
    uint64_t (*random)(struct platform *platform);
    /* Takes log lines instead of standard error. May be NULL. */
    void (*log)(struct platform *platform, int priority, const char *line);
    /* Delivers the completions, once the loop knows how long the poll took. May be NULL. */
    void (*deliver)(struct platform *platform);
};

/* Runs `main` on a fiber, and returns when it and every other fiber has ended. */
void loop_run(struct platform *platform, void (*main)(void *), void *argument);

/* NULL on a thread that runs no loop. */
struct platform *loop_platform(void);

/* The time of the last poll. */
uint64_t loop_now_ns(void);
uint64_t loop_unix_seconds(void);
uint64_t loop_random(void);

/* A zeroed timer is idle. `fire` runs outside any fiber, so it must not wait. */
struct timer {
    void (*fire)(struct timer *timer);
    uint64_t deadline_ns;
    size_t heap_position; /* From 1; 0 while idle. */
};

/* Also moves a running timer. */
void timer_start(struct timer *timer, uint64_t deadline_ns, void (*fire)(struct timer *));
void timer_stop(struct timer *timer);

struct fiber;

/* The fiber starts later in this turn. Its stack is small (see fiber.c): keep buffers off it. */
void fiber_spawn(void (*function)(void *), void *argument);
struct fiber *fiber_self(void);

/* Marks this fiber, and those that it starts from now on, as doing work that no host asked for. */
void fiber_enter_background(void);
/* False outside any fiber. */
bool fiber_is_background(void);

/* The same, for the part of that work which no host will ever wait for: rebuilds and the like. */
void fiber_set_upkeep(bool upkeep);
bool fiber_is_upkeep(void);

/* Each park is ended by exactly one wake. Most code wants runtime/sync.h instead. */
void WAITS fiber_park(void);
void fiber_wake(struct fiber *fiber);

/* Returns once no other fiber is ready, before the next poll: the moment to send a batch. */
void WAITS fiber_await_turn_end(void);

/* Returns after the next poll. Long computations call it so that I/O goes on. */
void WAITS fiber_yield(void);

void WAITS fiber_sleep(uint64_t duration_ns);
