#include "controller/crash.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/alloc.h"

/* A sanitizer's handler runs on it too. */
#define HANDLER_STACK_BYTES (256 * KIB)

static struct sigaction former_actions[NSIG];
static _Thread_local volatile uint32_t *crashed;
static _Thread_local stack_t former_stack;

static void note_crash(int signal, siginfo_t *info, void *context)
{
    bool was_sent = info->si_code <= 0;
    if (crashed && (!was_sent || info->si_pid == getpid()))
        *crashed = true;
    /* A fault happens again on return, and then meets the former handler. */
    sigaction(signal, &former_actions[signal], NULL);
    if (was_sent)
        raise(signal);
}

void crash_install_handlers(void)
{
    static const int signals[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT };
    struct sigaction action = { .sa_sigaction = note_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++)
        sigaction(signals[i], &action, &former_actions[signals[i]]);
}

void crash_watch_thread(uint32_t *flag)
{
    /* The fault may be a fiber's stack overflowing. */
    stack_t stack = { .ss_sp = alloc_blocks(HANDLER_STACK_BYTES / BLOCK_BYTES),
                      .ss_size = HANDLER_STACK_BYTES };
    sigaltstack(&stack, &former_stack);
    crashed = flag;
}

void crash_unwatch_thread(void)
{
    if (!crashed)
        return;
    crashed = NULL;
    stack_t stack;
    if (!sigaltstack(&former_stack, &stack))
        free(stack.ss_sp);
}
