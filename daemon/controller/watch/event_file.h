/* The event log on disk: one file of slots, which both controllers write under its flock.
 *
 *     | note | user | storm | note | user | storm | ...
 *
 * Each class of events has every third slot, and a new event takes the place of its class's oldest.
 * A slot verifies itself and nothing else is stored, so damage costs just the slots that it hits.
 * These functions block. */
#pragma once

#include <jansson.h>

#include "drive/stored.h"
#include "runtime/event.h"

enum { EVENTS_PER_CLASS = 2048, EVENT_BYTES = 1024 };

struct event {
    uint8_t magic[8];
    le64 checksum;
    le64 id;
    le64 likeness; /* The same for events that may become one. */
    le64 time, last_time;
    le64 count;
    uint8_t class, priority;
    /* The type, controller, pool, subject and message, each with its NUL. */
    char texts[EVENT_BYTES - 58];
};
static_assert(sizeof(struct event) == EVENT_BYTES, "an event fills its slot");

/* One that has just happened, and has no id yet. What does not fit is cut off. This never blocks.
 */
void event_make(struct event *event, enum event_type type, const char *controller, const char *pool,
                const char *subject, const char *message);

/* Adds `later` to the count of `event`, which takes its message. */
void event_absorb(struct event *event, const struct event *later);

struct event_file {
    char *path;
    uint64_t last_id; /* Keeps ids rising though the newest slots, or the file, are lost. */
};

/* Stores the events in order, as new ones or in the counts of old ones. `stored` says how many. */
int event_file_store(struct event_file *file, const struct event *events, size_t count,
                     size_t *stored);
int event_file_sync(const struct event_file *file);

struct event_query {
    const char *pool; /* Or NULL. */
    uint64_t after, last;
};

/* Appends the EVENTs of docs/monitoring.md, oldest first. */
int event_file_read(const struct event_file *file, const struct event_query *query, json_t *events);
