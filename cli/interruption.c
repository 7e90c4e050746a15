#include "cli/interruption.h"

#include "common/base.h"

volatile sig_atomic_t interrupted;

static void note_interruption(int signal)
{
    interrupted = true;
}

void catch_interruptions(void)
{
    static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
    struct sigaction action = { .sa_handler = note_interruption,
                                .sa_flags = SA_RESTART | SA_RESETHAND };
    for (size_t i = 0; i < ARRAY_COUNT(signals); i++)
        if (signal(signals[i], SIG_IGN) != SIG_IGN)
            sigaction(signals[i], &action, NULL);
}
