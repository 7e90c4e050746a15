#include "runtime/event.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/thread_lock.h"
#include "runtime/log.h"
#include "runtime/loop.h"

const struct event_traits event_traits[EVENT_TYPES] = {
    [EVENT_DRIVE_ABSENT] = { "drive.absent", LOG_WARNING },
    [EVENT_DRIVE_FAILED] = { "drive.failed", LOG_ERR },
    [EVENT_DRIVE_REFUSED] = { "drive.refused", LOG_WARNING },
    [EVENT_DRIVE_RETURNED] = { "drive.returned", LOG_INFO },
    [EVENT_DRIVE_CAUGHT_UP] = { "drive.caught_up", LOG_INFO },
    [EVENT_DRIVE_GROWN] = { "drive.grown", LOG_INFO },
    [EVENT_DRIVE_REMOVED] = { "drive.removed", LOG_INFO },
    [EVENT_DRIVE_ERROR] = { "drive.error", LOG_WARNING, EVENTS_OF_STORMS },
    [EVENT_BLOCK_REPAIRED] = { "block.repaired", LOG_WARNING, EVENTS_OF_STORMS },
    [EVENT_BLOCK_LOST] = { "block.lost", LOG_ERR, EVENTS_OF_STORMS },
    [EVENT_EXTENT_RETIRED] = { "extent.retired", LOG_WARNING, EVENTS_OF_STORMS },
    [EVENT_SPARE_TAKEN] = { "spare.taken", LOG_INFO },
    [EVENT_POOL_LAYOUT] = { "pool.layout", LOG_INFO },
    [EVENT_POOL_FILLING] = { "pool.filling", LOG_WARNING },
    [EVENT_POOL_SUSPENDED] = { "pool.suspended", LOG_ERR },
    [EVENT_POOL_RESUMED] = { "pool.resumed", LOG_INFO },
    [EVENT_POOL_FAILED] = { "pool.failed", LOG_ERR },
    [EVENT_WRITES_LOST] = { "writes.lost", LOG_ERR },
    [EVENT_TASK_STARTED] = { "task.started", LOG_INFO },
    [EVENT_TASK_ENDED] = { "task.ended", LOG_INFO },
    [EVENT_TASK_FAILED] = { "task.failed", LOG_ERR },
    [EVENT_DRIVE_PREDICTS_FAILURE] = { "drive.predicts_failure", LOG_WARNING },
    [EVENT_POOL_OPENED] = { "pool.opened", LOG_INFO },
    [EVENT_POOL_CLOSED] = { "pool.closed", LOG_INFO },
    [EVENT_POOL_MOVED] = { "pool.moved", LOG_INFO },
    [EVENT_CONTROLLER_STARTED] = { "controller.started", LOG_INFO },
    [EVENT_CONTROLLER_STOPPED] = { "controller.stopped", LOG_INFO },
    [EVENT_CONTROLLER_DIED] = { "controller.died", LOG_ERR },
    [EVENT_CHANGE] = { "change", LOG_INFO, EVENTS_OF_USERS },
    [EVENT_SPARE_GIVEN] = { "spare.given", LOG_INFO },
    [EVENT_SPARE_MISSING] = { "spare.missing", LOG_WARNING },
    [EVENT_SPARE_FOUND] = { "spare.found", LOG_INFO },
    [EVENT_POOL_LOCKED] = { "pool.locked", LOG_WARNING },
    [EVENT_POOL_UNLOCKED] = { "pool.unlocked", LOG_INFO },
    [EVENT_POOL_REKEYED] = { "pool.rekeyed", LOG_INFO },
    [EVENT_SCHEDULE_FAILED] = { "schedule.failed", LOG_WARNING },
    [EVENT_SCHEDULE_RESUMED] = { "schedule.resumed", LOG_INFO },
    [EVENT_ACCESS_REFUSED] = { "access.refused", LOG_WARNING, EVENTS_OF_STORMS },
    [EVENT_USER_DISCONNECTED] = { "user.disconnected", LOG_INFO, EVENTS_OF_USERS },
    [EVENT_EVENTS_DROPPED] = { "events.dropped", LOG_WARNING },
};

static struct {
    pthread_mutex_t lock;
    event_sink *sink;
    void *context;
} outlet = { PTHREAD_MUTEX_INITIALIZER };

void event_set_sink(event_sink *sink, void *context)
{
    WITH_THREAD_LOCK(&outlet.lock);
    outlet.sink = sink;
    outlet.context = context;
}

static void pass_on(enum event_type type, const char *pool, const char *subject, const char *text)
{
    WITH_THREAD_LOCK(&outlet.lock);
    if (outlet.sink)
        outlet.sink(outlet.context, type, pool ?: "", subject ?: "", text);
}

/* A pool has a thread, so one pool's storm does not silence another. */
static bool deserves_line(enum event_type type)
{
    static _Thread_local struct log_limit limits[EVENT_TYPES];
    return event_traits[type].class != EVENTS_OF_STORMS || !loop_platform() ||
           log_limit_allows(&limits[type]);
}

void event_note(enum event_type type, const char *pool, const char *subject, const char *format,
                ...)
{
    assert(type < EVENT_TYPES && event_traits[type].name);
    char text[2304];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    pass_on(type, pool, subject, text);
    if (deserves_line(type))
        log_message(event_traits[type].priority, "%s", text);
}
