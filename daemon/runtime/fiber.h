/* Stacks and the switches between them. Only the loop uses this; see runtime/loop.h. */
#pragma once

#include <setjmp.h>

#include "common/list.h"

struct context {
    jmp_buf registers;
    const void *stack;
    size_t stack_bytes;
};

struct fiber {
    struct link link;
    struct context context;
    struct context *scheduler;
    void (*function)(void *); /* NULL once it has returned; the fiber can then take another. */
    void *argument;
    bool started, parked, background, upkeep;
};

struct fiber *fiber_create(struct context *scheduler);
void fiber_destroy(struct fiber *fiber);

/* From the scheduler: runs the fiber until it leaves or its function returns. */
void fiber_enter(struct fiber *fiber);

/* From the fiber: back to the scheduler. */
void fiber_leave(struct fiber *fiber);
