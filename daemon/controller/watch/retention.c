#include "controller/watch/retention.h"

#include <stdio.h>
#include <time.h>

#include "common/alloc.h"
#include "controller/watch/schedule.h"
#include "pool/snapshots.h"
#include "runtime/event.h"

enum { RETRY_SECONDS = 60 };

struct step {
    struct service *service;
    struct retention *retention;
    struct pool_report pool;
    uint64_t now;
    const struct volume_record *volume;
    const struct volume_record *snapshots[VOLUME_MAX_SNAPSHOTS];
    bool expired[VOLUME_MAX_SNAPSHOTS];
};

void retention_begin_pass(struct retention *retention)
{
    retention->number = 0;
    retention->has_tried = false;
    retention->next_at = NEVER;
}

static void return_by(const struct step *step, uint64_t time)
{
    step->retention->next_at = MIN(step->retention->next_at, time);
}

static struct history read_history(struct step *step)
{
    struct history history = { step->volume->settings.keep, step->snapshots };
    for (const struct volume_record *snapshot = NULL;
         history.count < VOLUME_MAX_SNAPSHOTS &&
         (snapshot = pool_next_snapshot(step->service->pool, step->volume->number, snapshot));)
        step->snapshots[history.count++] = snapshot;
    return history;
}

/* "auto-20270104-0900", and then "auto-20270104-0900-2". */
static void choose_name(const struct step *step, char name[NAME_MAX_BYTES + 1])
{
    struct tm parts = {};
    gmtime_r(&(time_t){ step->now }, &parts);
    size_t length = strftime(name, NAME_MAX_BYTES + 1, "auto-%Y%m%d-%H%M", &parts);
    for (unsigned serial = 2;; serial++) {
        AUTO_FREE char *full = alloc_printf("%s@%s", step->volume->settings.name, name);
        if (!pool_find_volume(step->service->pool, full))
            return;
        snprintf(name + length, NAME_MAX_BYTES + 1 - length, "-%u", serial);
    }
}

static void WAITS take(struct step *step, unsigned periods)
{
    const struct volume_record *volume = step->volume;
    struct snapshot_order order = { .volume = volume->number, .periods = periods };
    choose_name(step, order.name);
    struct error error;
    int err = pool_take_snapshots(step->service->pool, &order, 1, &error);

    AUTO_FREE char *name = alloc_printf("%s/%s", step->pool.name, volume->settings.name);
    uint64_t *refused_tag = &step->retention->refused_tags[volume->number];
    if (err && *refused_tag != volume->tag)
        event_note(EVENT_SCHEDULE_FAILED, step->pool.name, name,
                   "The scheduled snapshot of %s was not taken, and lund keeps trying. %s", name,
                   error.text);
    else if (!err && *refused_tag == volume->tag)
        event_note(EVENT_SCHEDULE_RESUMED, step->pool.name, name,
                   "%s gets its scheduled snapshots again.", name);
    *refused_tag = err ? volume->tag : 0;
    if (err)
        return_by(step, step->now + RETRY_SECONDS);
    else
        log_info("Took snapshot %s@%s, by its schedule.", name, order.name);
}

/* The oldest that is not in use, or NULL. */
static const struct volume_record *find_expired(struct step *step, const struct history *history)
{
    schedule_expire(history, step->expired);
    for (unsigned i = 0; i < history->count; i++) {
        const struct lun *lun = lun_peek(step->service->luns, step->snapshots[i]->number);
        if (step->expired[i] && lun && lun_is_in_use(lun))
            return_by(step, step->now + RETRY_SECONDS);
        else if (step->expired[i])
            return step->snapshots[i];
    }
    return NULL;
}

static bool WAITS destroy(struct step *step, const struct volume_record *snapshot)
{
    struct service *service = step->service;
    attach_table_settle(service->devices);
    HELD_LUN struct lun *lun = lun_hold(lun_find_number(service->luns, snapshot->number));
    struct error error;
    int err = lun ? lun_destroy(lun, &error) : -EBUSY;
    if (!err) {
        attach_table_follow_volumes(service->devices);
        log_info("Destroyed snapshot %s, by its schedule.", lun_name(lun));
        return true;
    }
    if (err != -EBUSY)
        log_warning("Snapshot %s has expired, but stays for now. %s", lun_name(lun), error.text);
    return_by(step, step->now + RETRY_SECONDS);
    return false;
}

/* True if it has tried a change, and there may be more to do for the volume. */
static bool WAITS serve_volume(struct step *step)
{
    const struct pool_report *pool = &step->pool;
    uint64_t next_at = schedule_next(&(struct history){ step->volume->settings.keep }, step->now);
    if (next_at == NEVER || pool->read_only)
        return false;
    return_by(step, next_at);
    /* Nothing is written meanwhile, so new snapshots would only push out those that differ. */
    if (pool->locked || pool->stopped || pool->state >= POOL_SUSPENDED) {
        return_by(step, step->now + RETRY_SECONDS);
        return false;
    }

    struct history history = read_history(step);
    unsigned due = schedule_due(&history, step->now);
    if (due && !step->retention->has_tried) {
        step->retention->has_tried = true;
        take(step, due);
        return true;
    }
    const struct volume_record *expired = find_expired(step, &history);
    return expired && destroy(step, expired);
}

int WAITS retention_step(struct service *service, void *argument)
{
    struct retention *retention = argument;
    AUTO_FREE struct step *step = NEW(struct step);
    step->service = service;
    step->retention = retention;
    step->now = loop_unix_seconds();
    pool_describe(service->pool, &step->pool);
    for (; retention->number < VOLUME_NUMBERS; retention->number++, retention->has_tried = false)
        if ((step->volume = pool_volume(service->pool, retention->number)) && serve_volume(step))
            return -EAGAIN;
    return 0;
}
