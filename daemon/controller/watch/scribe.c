#include "controller/watch/scribe.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "runtime/log.h"
#include "runtime/ring.h"
#include "runtime/worker.h"

enum { QUEUE_EVENTS = 1024, QUEUE_STORMS = 256 };

/* How often the counts of a storm are written, a write that failed is tried, and the file synced.
 */
#define PACE_NS SECOND_NS

struct scribe {
    const char *controller;
    int doorbell_fd;

    pthread_mutex_t lock; /* Guards what follows, and is never held across I/O. */
    struct event *queue;  /* Its pages take memory only once touched. */
    size_t count, storm_count;
    size_t in_hand; /* The first so many are being written, and must not change. */
    uint64_t dropped;

    /* The main thread's. */
    struct mutex writing;
    struct event_file file;
    uint64_t written_ns;
    bool failing, unsynced, stopping;
    struct condition changed;
    struct latch fibers;
};

static void enqueue(void *context, enum event_type type, const char *pool, const char *subject,
                    const char *message)
{
    struct scribe *scribe = context;
    struct event event;
    event_make(&event, type, scribe->controller, pool, subject, message);
    bool is_storm = event.class == EVENTS_OF_STORMS;

    WITH_THREAD_LOCK(&scribe->lock);
    for (size_t i = scribe->count; is_storm && i-- > scribe->in_hand;) {
        if (scribe->queue[i].likeness == event.likeness) {
            event_absorb(&scribe->queue[i], &event);
            return;
        }
    }
    if (scribe->count == QUEUE_EVENTS || (is_storm && scribe->storm_count == QUEUE_STORMS)) {
        scribe->dropped++;
        return;
    }
    scribe->queue[scribe->count++] = event;
    scribe->storm_count += is_storm;
    eventfd_write(scribe->doorbell_fd, 1);
}

static size_t take_in_hand(struct scribe *scribe)
{
    WITH_THREAD_LOCK(&scribe->lock);
    return scribe->in_hand = scribe->count;
}

static void dequeue(struct scribe *scribe, size_t count)
{
    WITH_THREAD_LOCK(&scribe->lock);
    for (size_t i = 0; i < count; i++)
        scribe->storm_count -= scribe->queue[i].class == EVENTS_OF_STORMS;
    scribe->count -= count;
    scribe->in_hand = 0;
    memmove(scribe->queue, scribe->queue + count, scribe->count * sizeof *scribe->queue);
}

static uint64_t take_dropped(struct scribe *scribe)
{
    WITH_THREAD_LOCK(&scribe->lock);
    uint64_t dropped = scribe->dropped;
    scribe->dropped = 0;
    return dropped;
}

static int store_in_hand(void *argument)
{
    struct scribe *scribe = argument;
    size_t stored;
    int err = event_file_store(&scribe->file, scribe->queue, scribe->in_hand, &stored);
    dequeue(scribe, stored);
    return err;
}

static void WAITS write_queue(struct scribe *scribe)
{
    if (!take_in_hand(scribe))
        return;
    int err = run_blocking(store_in_hand, scribe);
    if (err && !scribe->failing)
        log_warning("Cannot write %s, the event log: %s. The pools are not affected. Up to %d "
                    "events wait in memory, and lund keeps trying.",
                    scribe->file.path, strerror(-err), QUEUE_EVENTS);
    scribe->failing = err;
    scribe->written_ns = loop_now_ns();
    scribe->unsynced |= !err;
    condition_broadcast(&scribe->changed);
}

void WAITS scribe_flush(struct scribe *scribe)
{
    WITH_MUTEX(&scribe->writing);
    write_queue(scribe);
    uint64_t dropped = scribe->failing ? 0 : take_dropped(scribe);
    if (!dropped)
        return;
    event_note(EVENT_EVENTS_DROPPED, NULL, NULL,
               "The event log lacks %ju events, which came faster than they could be written.",
               (uintmax_t)dropped);
    write_queue(scribe);
}

static uint64_t next_write_ns(struct scribe *scribe)
{
    WITH_THREAD_LOCK(&scribe->lock);
    if (!scribe->count)
        return NEVER;
    bool can_wait = scribe->failing || scribe->count == scribe->storm_count;
    return can_wait ? scribe->written_ns + PACE_NS : 0;
}

static void WAITS keep_writing(void *argument)
{
    struct scribe *scribe = argument;
    while (!scribe->stopping) {
        uint64_t due_ns = next_write_ns(scribe);
        if (due_ns <= loop_now_ns())
            scribe_flush(scribe);
        else if (ring_poll(scribe->doorbell_fd, POLLIN, due_ns) > 0)
            eventfd_read(scribe->doorbell_fd, &(eventfd_t){ 0 });
    }
}

static int sync_file(void *file)
{
    return event_file_sync(file);
}

/* Apart from the writing, so that no event waits in memory for the disk. */
static void WAITS keep_syncing(void *argument)
{
    struct scribe *scribe = argument;
    for (uint64_t due_ns = 0; !scribe->stopping;) {
        if (!scribe->unsynced || loop_now_ns() < due_ns) {
            condition_wait_until(&scribe->changed, scribe->unsynced ? due_ns : NEVER);
            continue;
        }
        scribe->unsynced = false;
        run_blocking(sync_file, &scribe->file);
        due_ns = loop_now_ns() + PACE_NS;
    }
}

struct scribe *WAITS scribe_start(const char *state_dir, const char *controller)
{
    struct scribe *scribe = NEW(struct scribe);
    *scribe = (struct scribe){ .controller = controller,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .queue = NEW_ARRAY(struct event, QUEUE_EVENTS),
                               .file.path = alloc_printf("%s/events", state_dir) };
    while ((scribe->doorbell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        fiber_sleep(10 * MILLISECOND_NS);
    event_set_sink(enqueue, scribe);
    latch_spawn(&scribe->fibers, keep_writing, scribe);
    latch_spawn(&scribe->fibers, keep_syncing, scribe);
    return scribe;
}

void WAITS scribe_stop(struct scribe *scribe)
{
    scribe->stopping = true;
    eventfd_write(scribe->doorbell_fd, 1);
    condition_broadcast(&scribe->changed);
    latch_wait(&scribe->fibers);
    scribe_flush(scribe);
    event_set_sink(NULL, NULL);
    if (scribe->unsynced)
        run_blocking(sync_file, &scribe->file);

    close(scribe->doorbell_fd);
    free(scribe->file.path);
    free(scribe->queue);
    free(scribe);
}

struct reading {
    const struct event_file *file;
    const struct event_query *query;
    json_t *events;
};

static int read_file(void *argument)
{
    const struct reading *reading = argument;
    return event_file_read(reading->file, reading->query, reading->events);
}

int WAITS scribe_read(struct scribe *scribe, const struct event_query *query, json_t **events,
                      struct error *error)
{
    json_auto_t *found = json_array();
    int err = run_blocking(read_file, &(struct reading){ &scribe->file, query, found });
    if (err)
        return error_set(error, err,
                         "Cannot read %s, the event log: %s. The pools are not affected. If it is "
                         "not a plain file, move it away, and lund starts a new one.",
                         scribe->file.path, strerror(-err));
    *events = json_incref(found);
    return 0;
}
