#include "runtime/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/loop.h"

enum { MESSAGE_BYTES = 2304, LINES_PER_MINUTE = 10 };

static void escape_controls(char *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        out += sprintf(out, *at < ' ' || *at == 0x7f ? "\\x%02x" : "%c", *at);
    *out = '\0';
}

void log_message(int priority, const char *format, ...)
{
    char text[MESSAGE_BYTES], line[4 * MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    escape_controls(line, text);

    struct platform *platform = loop_platform();
    if (platform && platform->log) {
        platform->log(platform, priority, line);
    } else if (getenv("JOURNAL_STREAM")) {
        fprintf(stderr, "<%d>%s\n", priority, line);
    } else {
        char stamp[32];
        strftime(stamp, sizeof stamp, "%F %T",
                 localtime_r(&(time_t){ time(NULL) }, &(struct tm){}));
        const char *word = priority <= LOG_ERR       ? "error: "
                           : priority == LOG_WARNING ? "warning: "
                                                     : "";
        fprintf(stderr, "%s %s%s\n", stamp, word, line);
    }
}

bool log_limit_allows(struct log_limit *limit)
{
    if (loop_now_ns() >= limit->window_end_ns)
        *limit = (struct log_limit){ .window_end_ns = loop_now_ns() + 60 * SECOND_NS };
    if (limit->count == LINES_PER_MINUTE)
        return false;
    limit->count++;
    return true;
}
