/* A stack is entered once with makecontext, and from then on with _setjmp and _longjmp, which do
 * not make the system call that swapcontext spends on the signal mask. */

/* The fortified longjmp refuses to jump to another stack. */
#undef _FORTIFY_SOURCE

#include "runtime/fiber.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "common/alloc.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

/* Only the pages that a fiber touches take memory. */
enum { STACK_BYTES = 256 * 1024, GUARD_BYTES = 64 * 1024 };

static void announce_switch(void **saved, const struct context *to)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(saved, to->stack, to->stack_bytes);
#endif
}

/* Also learns where the stack just left lies, which is how the scheduler's becomes known. */
static void complete_switch(void *saved, struct context *left)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(saved, &left->stack, &left->stack_bytes);
#endif
}

static __attribute__((noinline)) void switch_context(struct context *from, struct context *to)
{
    void *saved = NULL;
    if (!_setjmp(from->registers)) {
        announce_switch(&saved, to);
        _longjmp(to->registers, 1);
    }
    complete_switch(saved, to);
}

/* makecontext passes only ints. */
static void fiber_main(unsigned high, unsigned low)
{
    struct fiber *fiber = (struct fiber *)(uintptr_t)((uint64_t)high << 32 | low);
    complete_switch(NULL, fiber->scheduler);
    for (;;) {
        fiber->function(fiber->argument);
        fiber->function = NULL;
        fiber_leave(fiber);
    }
}

static __attribute__((noinline)) void start_stack(struct fiber *fiber)
{
    ucontext_t start;
    uint64_t address = (uintptr_t)fiber;
    fiber->started = true;
    getcontext(&start);
    start.uc_stack = (stack_t){ .ss_sp = (void *)fiber->context.stack, .ss_size = STACK_BYTES };
    start.uc_link = NULL;
    makecontext(&start, (void (*)(void))fiber_main, 2, (unsigned)(address >> 32),
                (unsigned)address);

    void *saved = NULL;
    if (!_setjmp(fiber->scheduler->registers)) {
        announce_switch(&saved, &fiber->context);
        setcontext(&start);
    }
    complete_switch(saved, &fiber->context);
}

struct fiber *fiber_create(struct context *scheduler)
{
    char *mapping = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, GUARD_BYTES, PROT_NONE))
        abort();

    struct fiber *fiber = NEW(struct fiber);
    fiber->context.stack = mapping + GUARD_BYTES;
    fiber->context.stack_bytes = STACK_BYTES;
    fiber->scheduler = scheduler;
    return fiber;
}

void fiber_destroy(struct fiber *fiber)
{
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(fiber->context.stack, STACK_BYTES);
#endif
    munmap((char *)fiber->context.stack - GUARD_BYTES, GUARD_BYTES + STACK_BYTES);
    free(fiber);
}

void fiber_enter(struct fiber *fiber)
{
    if (fiber->started)
        switch_context(fiber->scheduler, &fiber->context);
    else
        start_stack(fiber);
}

void fiber_leave(struct fiber *fiber)
{
    switch_context(&fiber->context, fiber->scheduler);
}
