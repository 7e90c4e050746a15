/* Each question has a thread of its own: a pool that is slow to report must not delay the news of a
 * dead controller. */
#include "manager/watch.h"

#include <time.h>

#include "manager/alerts/alarms.h"
#include "manager/history.h"
#include "manager/view.h"

#define CONTROLLERS_EVERY_SECONDS 0.25
/* The first is longer than lund waits for a pool on the move before it lists the controllers. */
enum { CONTROLLERS_PATIENCE_SECONDS = 6, REPORT_PATIENCE_SECONDS = 15 };
enum { MAX_EVENTS_AT_ONCE = 1000 };

/* Takes `arguments`. */
static json_t *ask(const struct manager *manager, enum operation_id id, json_t *arguments,
                   unsigned patience_seconds, struct error *error)
{
    json_t *result = NULL;
    struct client_request request = { id, arguments, .patience_seconds = patience_seconds };
    client_make(&manager->paths, &request, &result, error);
    json_decref(arguments);
    return result;
}

static void *watch_controllers(void *argument)
{
    struct manager *manager = argument;
    for (;; manager_sleep(CONTROLLERS_EVERY_SECONDS)) {
        struct error error = {};
        json_t *controllers =
            ask(manager, OPERATION_CONTROLLER_LIST, NULL, CONTROLLERS_PATIENCE_SECONDS, &error);
        view_set_controllers(manager->view, controllers, error.text);
        alarms_review(manager->alarms);
    }
    return NULL;
}

static void sleep_to_next_second(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    manager_sleep(1.01 - (double)now.tv_nsec / 1e9);
}

static void *watch_pools(void *argument)
{
    struct manager *manager = argument;
    for (;; sleep_to_next_second()) {
        struct error error = {};
        json_t *pools = ask(manager, OPERATION_STATS, json_pack("{sb}", "brief", true),
                            REPORT_PATIENCE_SECONDS, &error);
        history_record(manager->history, pools, time(NULL));
        view_set_pools(manager->view, pools, error.text);
    }
    return NULL;
}

static json_t *events_after(const struct manager *manager, uint64_t id, unsigned most)
{
    return ask(manager, OPERATION_EVENTS,
               json_pack("{sI si}", "after", (json_int_t)id, "last", most), REPORT_PATIENCE_SECONDS,
               &(struct error){});
}

static void *watch_events(void *argument)
{
    struct manager *manager = argument;
    for (;; manager_sleep(1)) {
        json_auto_t *newest = events_after(manager, 0, 1);
        uint64_t after;
        if (!newest || !alarms_lack_events(manager->alarms,
                                           number_of(json_array_get(newest, 0), "id"), &after))
            continue;
        json_auto_t *events = events_after(manager, after, MAX_EVENTS_AT_ONCE);
        alarms_note_events(manager->alarms, events);
    }
    return NULL;
}

void watch_start(struct manager *manager)
{
    manager_spawn(watch_controllers, manager);
    manager_spawn(watch_pools, manager);
    manager_spawn(watch_events, manager);
}
