#include "controller/watch/chores.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "controller/access/host_changes.h"
#include "controller/watch/internal.h"
#include "controller/watch/retention.h"

#define HOSTS_RETRY_NS (60 * SECOND_NS)

/* Timers do not follow the calendar's clock, so this is how long a jump of that can go unseen. */
enum { LONGEST_SLEEP_SECONDS = 600 };

/* Each pool has a fiber, so that one that is stuck holds up no other. */
struct errands {
    struct link link;
    struct chores *chores;
    struct kept_pool *kept; /* Held. */
    uint64_t opening;       /* The one for which the deadlines hold. */
    uint64_t hosts_at_ns, schedules_at_ns;
    bool hosts_failed;
    struct retention retention;
};

struct chores {
    struct controller *controller;
    struct list errands;
    uint64_t peer_token; /* When it last looked; 0 for none. */
    struct condition changed;
    struct latch fibers;
};

static void WAITS update_hosts(struct errands *errands)
{
    struct kept_pool *kept = errands->kept;
    WITH_MUTEX(&kept->changes);
    if (!watch_covers(kept))
        return;
    errands->hosts_at_ns = NEVER;
    AUTO_HOST_FILE struct host_file file = {};
    struct error error;
    bool failed = host_changes_deliver(kept, &file, &error);
    if (failed && !errands->hosts_failed)
        log_warning("The hosts of pool %s may not be up to date. %s", kept->record.name,
                    error.text);
    errands->hosts_failed = failed;
    if (failed && !kept->record.read_only)
        errands->hosts_at_ns = MIN(errands->hosts_at_ns, loop_now_ns() + HOSTS_RETRY_NS);
}

static int WAITS step_schedules(struct errands *errands)
{
    struct kept_pool *kept = errands->kept;
    WITH_MUTEX(&kept->changes);
    return watch_covers(kept) ? service_visit(&kept->service, retention_step, &errands->retention)
                              : SERVICE_CLOSED;
}

static void WAITS run_schedules(struct errands *errands)
{
    errands->schedules_at_ns = NEVER;
    retention_begin_pass(&errands->retention);
    int err;
    while ((err = step_schedules(errands)) == -EAGAIN)
        ;
    uint64_t now = loop_unix_seconds(), next_at = err ? now + 1 : errands->retention.next_at;
    if (next_at == NEVER)
        return;
    uint64_t seconds = MIN(next_at - MIN(now, next_at), LONGEST_SLEEP_SECONDS);
    errands->schedules_at_ns = MIN(errands->schedules_at_ns, loop_now_ns() + seconds * SECOND_NS);
}

static void WAITS attend(void *argument)
{
    AUTO_FREE struct errands *errands = argument;
    HELD struct kept_pool *kept = errands->kept;
    struct chores *chores = errands->chores;
    while (!kept->gone && !chores->controller->stopping) {
        if (errands->opening != kept->opening)
            errands->hosts_at_ns = errands->schedules_at_ns = 0;
        errands->opening = kept->opening;

        if (!watch_covers(kept))
            condition_wait(&chores->changed);
        else if (errands->hosts_at_ns <= loop_now_ns())
            update_hosts(errands);
        else if (errands->schedules_at_ns <= loop_now_ns())
            run_schedules(errands);
        else
            condition_wait_until(&chores->changed,
                                 MIN(errands->hosts_at_ns, errands->schedules_at_ns));
    }
    list_remove(&chores->errands, &errands->link);
}

static struct errands *errands_of(const struct chores *chores, const struct kept_pool *kept)
{
    list_for_each(errands, &chores->errands, struct errands, link)
        if (errands->kept == kept)
            return errands;
    return NULL;
}

/* A peer that has gone may have noted a change to a host, and died before it told anyone. */
static void follow_peer(struct chores *chores)
{
    const struct seat *peer = pair_peer(chores->controller->pair);
    uint64_t token = peer ? peer->token : 0;
    if (token == chores->peer_token)
        return;
    chores->peer_token = token;
    list_for_each(errands, &chores->errands, struct errands, link)
        errands->hosts_at_ns = 0;
}

void chores_notice(struct chores *chores)
{
    follow_peer(chores);
    list_for_each(kept, &chores->controller->roster.pools, struct kept_pool, link) {
        if (!watch_covers(kept) || kept->gone || errands_of(chores, kept))
            continue;
        struct errands *errands = NEW(struct errands);
        errands->chores = chores;
        errands->kept = kept;
        latch_raise(&kept->holds);
        list_append(&chores->errands, &errands->link);
        latch_spawn(&chores->fibers, attend, errands);
    }
    condition_broadcast(&chores->changed);
}

void chores_renew(struct chores *chores, const struct kept_pool *kept)
{
    struct errands *errands = errands_of(chores, kept);
    if (errands)
        errands->schedules_at_ns = 0;
    chores_notice(chores);
}

struct chores *chores_start(struct controller *controller)
{
    struct chores *chores = NEW(struct chores);
    chores->controller = controller;
    host_changes_answer_peer(controller);
    return chores;
}

void WAITS chores_stop(struct chores *chores)
{
    condition_broadcast(&chores->changed);
    latch_wait(&chores->fibers);
    free(chores);
}
