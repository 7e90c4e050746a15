#include "controller/watch/watch.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "controller/command.h"
#include "controller/watch/chores.h"
#include "controller/watch/internal.h"

void watch_notice(struct controller *controller)
{
    struct watch *watch = controller->watch;
    if (!watch || watch->stopping)
        return;
    smart_notice(watch->smart);
    warden_notice(watch->warden);
    chores_notice(watch->chores);
}

void watch_notice_change(const struct kept_pool *kept)
{
    struct watch *watch = kept->controller->watch;
    if (watch && !watch->stopping)
        chores_renew(watch->chores, kept);
}

/* It does nothing else, and so misses no broadcast. */
static void WAITS listen_to_roster(void *argument)
{
    struct controller *controller = argument;
    while (!controller->watch->stopping) {
        watch_notice(controller);
        condition_wait(&controller->roster.changed);
    }
}

void WAITS watch_flush_events(struct controller *controller)
{
    struct watch *watch = controller->watch;
    if (!watch || watch->stopping)
        return;
    latch_raise(&watch->users);
    scribe_flush(watch->scribe);
    latch_lower(&watch->users);
}

static json_t *WAITS flush_for_peer(void *controller, const json_t *unused)
{
    watch_flush_events(controller);
    return NULL;
}

static json_t *hear_of_spares(void *controller, const json_t *unused)
{
    watch_notice(controller);
    return NULL;
}

void WAITS watch_start(struct controller *controller)
{
    struct watch *watch = NEW(struct watch);
    watch->scribe = scribe_start(controller->paths.state_dir, controller->name);
    watch->smart = smart_start(controller);
    watch->warden = warden_start(controller);
    watch->chores = chores_start(controller);
    controller->watch = watch;
    latch_spawn(&watch->users, listen_to_roster, controller);
    pair_handle(controller->pair, "events", flush_for_peer, controller);
    pair_handle(controller->pair, SHELF_TOPIC, hear_of_spares, controller);
}

void WAITS watch_stop(struct controller *controller)
{
    struct watch *watch = controller->watch;
    if (!watch)
        return;
    watch->stopping = true;
    condition_broadcast(&controller->roster.changed);
    warden_stop(watch->warden);
    chores_stop(watch->chores);
    latch_wait(&watch->users);
    smart_stop(watch->smart);
    scribe_stop(watch->scribe);
    controller->watch = NULL;
    free(watch);
}

int WAITS command_events(struct command *command)
{
    struct controller *controller = command->controller;
    struct event_query query = { argument_text(command->arguments, "pool"),
                                 argument_number(command->arguments, "after", 0),
                                 argument_number(command->arguments, "last", UINT64_MAX) };
    HELD struct kept_pool *kept = NULL;
    int unknown =
        query.pool ? roster_hold(&controller->roster, query.pool, &kept, &command->error) : 0;
    AUTO_FREE char *name = kept ? alloc_printf("%s", kept->record.name) : NULL;
    query.pool = name ?: query.pool;

    json_decref(pair_ask(controller->pair, "events", json_object()));
    watch_flush_events(controller);
    json_auto_t *events = NULL;
    int err = scribe_read(controller->watch->scribe, &query, &events, &command->error);
    if (err)
        return err;
    /* A pool that is gone still has its history, and whoever follows it may go on. */
    if (unknown && !json_array_size(events) && query.last &&
        !json_object_get(command->arguments, "after"))
        return unknown;
    command->result = json_incref(events);
    return 0;
}
