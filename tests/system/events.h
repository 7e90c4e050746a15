/* Questions to a running lund's event log. */
#pragma once

#include <string.h>

#include "tests/support/daemon.h"

/* Those of this type, with `text` in their message. */
static inline json_t *events_like(struct daemon *daemon, const char *type, const char *text)
{
    json_t *events = lunctl_json(daemon, "events");
    for (size_t i = json_array_size(events); i--;) {
        json_t *event = json_array_get(events, i);
        if (strcmp(json_text_at(event, "type"), type) != 0 ||
            !strstr(json_text_at(event, "message"), text))
            json_array_remove(events, i);
    }
    return events;
}

static inline size_t count_events_like(struct daemon *daemon, const char *type, const char *text)
{
    return json_array_size(events_like(daemon, type, text));
}

/* Gives the first. */
static inline json_t *await_event(struct daemon *daemon, const char *type, const char *text)
{
    await_true(count_events_like(daemon, type, text));
    return json_array_get(events_like(daemon, type, text), 0);
}
