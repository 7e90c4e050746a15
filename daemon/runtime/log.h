/* The operator's log: one line per message on standard error, from any thread.
 * Under systemd each line carries its priority for the journal; elsewhere, the time.
 * Control characters are escaped, so that no user's text can forge a line. */
#pragma once

#include <syslog.h>

#include "common/base.h"

void log_message(int priority, const char *format, ...) PRINTF(2, 3);

#define log_error(...) log_message(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_message(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_message(LOG_INFO, __VA_ARGS__)

/* Keeps a repeating fault from flooding the log. Ready when zeroed; needs a loop. */
struct log_limit {
    uint64_t window_end_ns;
    unsigned count;
};

/* True for the first few calls of each minute. */
bool log_limit_allows(struct log_limit *limit);
