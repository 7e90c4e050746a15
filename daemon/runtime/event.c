#include "runtime/event.h"

#include <stdarg.h>
#include <stdio.h>

#include "runtime/log.h"

void event_note(enum event_type type, const char *pool, const char *subject, const char *format,
                ...)
{
    char text[2304];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_info("%s", text);
}
