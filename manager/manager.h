/* lund-manager: the console, the API, metrics, alerts and SNMP. It is a client of the control
 * socket like any other, so nothing that it does or fails to do can touch I/O.
 *
 *   control socket -> watch.c -+-> view.c ----> http/ (a thread for each connection), snmp/
 *                              +-> history.c -> http/
 *                              +-> alerts/ ---> mail, webhook, traps (a thread for each)
 *
 * Each part guards its own state, and lives as long as the process. */
#pragma once

#include "common/alloc.h"
#include "common/client.h"
#include "common/thread_lock.h"
#include "manager/settings.h"

struct manager {
    struct paths paths; /* lund's. */
    const char *state_dir;
    struct settings settings;
    char host_name[256];

    struct view *view;
    struct history *history;
    struct saver *saver;
    struct outbox *outbox;
    struct alarms *alarms;
};

/* A line on standard error, in which no control character survives. */
void manager_log(const char *format, ...) PRINTF(1, 2);

/* Of a clock that never steps. */
double manager_seconds(void);
void manager_sleep(double seconds);

/* Runs for as long as the process does. */
void manager_spawn(void *(*run)(void *), void *argument);

/* Declares `item` for each of an array, which may be NULL. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define for_each_of(item, array)                                                                   \
    for (json_t * item, *item##_all = (json_t *)(array); item##_all; item##_all = NULL)            \
        for (size_t item##_at = 0; (item = json_array_get(item##_all, item##_at)); item##_at++)
// NOLINTEND(bugprone-macro-parentheses)
