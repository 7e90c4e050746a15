#include "manager/manager.h"

#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <time.h>

void manager_log(const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f)
            *at = ' ';
    fprintf(stderr, "lund-manager: %s\n", line);
}

double manager_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void manager_sleep(double seconds)
{
    poll(NULL, 0, (int)(MAX(seconds, 0) * 1000));
}

void manager_spawn(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    int code = pthread_create(&thread, NULL, run, argument);
    if (code) {
        manager_log("Cannot start a thread: %s.", strerror(code));
        exit(EXIT_FAILURE);
    }
    pthread_detach(thread);
}
