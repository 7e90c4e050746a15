/* What an operator should be able to look up later. An event is a line in the log too.
 * Any thread may note one, and it never waits. */
#pragma once

#include "common/base.h"

enum event_type {
    EVENT_DRIVE_ABSENT,
    EVENT_DRIVE_FAILED,
    EVENT_DRIVE_REFUSED, /* It has turned up, but cannot be taken back. */
    EVENT_DRIVE_RETURNED,
    EVENT_DRIVE_CAUGHT_UP,
    EVENT_DRIVE_GROWN,
    EVENT_DRIVE_REMOVED,
    EVENT_DRIVE_ERROR, /* These four come in storms. */
    EVENT_BLOCK_REPAIRED,
    EVENT_BLOCK_LOST,
    EVENT_EXTENT_RETIRED,
    EVENT_SPARE_TAKEN,
    EVENT_POOL_LAYOUT, /* New data is laid out differently, because a drive is out or back. */
    EVENT_POOL_FILLING,
    EVENT_POOL_SUSPENDED,
    EVENT_POOL_RESUMED,
    EVENT_POOL_FAILED,
    EVENT_WRITES_LOST,
    EVENT_TASK_STARTED,
    EVENT_TASK_ENDED,
    EVENT_TASK_FAILED,

    /* These are the controller's. */
    EVENT_DRIVE_PREDICTS_FAILURE,
    EVENT_POOL_OPENED,
    EVENT_POOL_CLOSED,
    EVENT_POOL_MOVED,
    EVENT_CONTROLLER_STARTED,
    EVENT_CONTROLLER_STOPPED,
    EVENT_CONTROLLER_DIED,
    EVENT_CHANGE,
    EVENT_SPARE_GIVEN, /* A global one, to a pool. */
    EVENT_SPARE_MISSING,
    EVENT_SPARE_FOUND,
    EVENT_POOL_LOCKED,
    EVENT_POOL_UNLOCKED,
    EVENT_POOL_REKEYED,
    EVENT_SCHEDULE_FAILED,
    EVENT_SCHEDULE_RESUMED,
    EVENT_ACCESS_REFUSED,    /* This comes in storms too. */
    EVENT_USER_DISCONNECTED, /* By lund: its grant has ended, or its peer is dead. */
    EVENT_EVENTS_DROPPED,
    EVENT_TYPES
};

/* Each is kept apart, so that none can push out another's history. */
enum event_class { EVENTS_OF_NOTE, EVENTS_OF_USERS, EVENTS_OF_STORMS, EVENT_CLASSES };

struct event_traits {
    const char *name;
    int priority; /* LOG_INFO, LOG_WARNING or LOG_ERR. */
    enum event_class class;
};

extern const struct event_traits event_traits[EVENT_TYPES];

/* `subject` is a drive's path, a volume's or a controller's name, or the like. It and `pool` may be
 * NULL. Events of one type, pool and subject that keep coming become one, with a count. */
void event_note(enum event_type type, const char *pool, const char *subject, const char *format,
                ...) PRINTF(4, 5);

/* Runs on the thread that notes the event, one call at a time, and must not block. What was NULL is
 * "" here. */
typedef void event_sink(void *context, enum event_type type, const char *pool, const char *subject,
                        const char *message);

/* One for the process, or NULL. When this returns, the last one is no longer running. */
void event_set_sink(event_sink *sink, void *context);
