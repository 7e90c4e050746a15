#include "manager/alerts/alarms.h"

#include "manager/alerts/outbox.h"
#include "manager/alerts/saver.h"
#include "manager/view.h"

/* A restart of one controller, or of both, is over sooner. */
enum { SILENCE_SECONDS = 3, ALONE_SECONDS = 5 };
/* Longer than a pool takes to open, to close, or to move between controllers. */
enum { NO_REPORT_SECONDS = 5, CLOSED_SECONDS = 5 };
enum { FULL_PERCENT = 90, RELIEVED_PERCENT = 88 };

struct alarms {
    const struct manager *manager;
    pthread_mutex_t lock;
    /* As in the file: "raised", ALERTs by key; "last_event"; and "had_standby". */
    json_t *state, *raised;
    json_t *news;         /* ALERTs that have yet to be posted. */
    json_t *closed_since; /* By the name of each pool that is not open. */
    bool has_changed;
    double answered_at, paired_at, reported_at;
};

struct alarms *alarms_open(const struct manager *manager)
{
    struct alarms *alarms = NEW(struct alarms);
    *alarms = (struct alarms){ manager, PTHREAD_MUTEX_INITIALIZER,
                               saver_load(manager->saver, SAVED_ALARMS), .news = json_array(),
                               .closed_since = json_object() };
    if (!json_is_object(json_object_get(alarms->state, "raised")))
        json_object_set_new(alarms->state, "raised", json_object());
    alarms->raised = json_object_get(alarms->state, "raised");
    alarms->answered_at = alarms->paired_at = alarms->reported_at = manager_seconds();
    return alarms;
}

static void publish(struct alarms *alarms)
{
    if (json_array_size(alarms->news))
        outbox_post(alarms->manager->outbox, alarms->news);
    if (alarms->has_changed)
        saver_put(alarms->manager->saver, SAVED_ALARMS, alarms->state);
    json_array_clear(alarms->news);
    alarms->has_changed = false;
}

static void remember(struct alarms *alarms, const char *name, json_t *value)
{
    alarms->has_changed |= !json_equal(json_object_get(alarms->state, name), value);
    json_object_set_new(alarms->state, name, value);
}

/* Takes `alert`. One that is raised is said again only if its type has changed, but its
 * message is kept up to date. */
static void raise_alarm(struct alarms *alarms, const char *key, json_t *alert)
{
    const json_t *raised = json_object_get(alarms->raised, key);
    if (text_is(raised, "type", text_of(alert, "type"))) {
        json_object_set(alert, "time", json_object_get(raised, "time"));
    } else {
        json_array_append(alarms->news, alert);
        alarms->has_changed = true;
    }
    json_object_set_new(alarms->raised, key, alert);
}

static void clear_alarm(struct alarms *alarms, const char *key, const char *type,
                        const char *message)
{
    const json_t *raised = json_object_get(alarms->raised, key);
    if (!raised)
        return;
    json_array_append_new(alarms->news,
                          alert_make(type, "info", argument_text(raised, "pool"), NULL, message));
    json_object_del(alarms->raised, key);
    alarms->has_changed = true;
}

static void note_loneliness(struct alarms *alarms)
{
    raise_alarm(alarms, "standby",
                alert_make("standby.missing", "warning", NULL, NULL,
                           "Only one controller runs. If it dies, I/O stops until it is back."));
}

static void review_controllers(struct alarms *alarms, const struct snapshot *now)
{
    size_t count = json_array_size(now->controllers), ready = 0;
    for_each_of(controller, now->controllers)
        ready += text_is(controller, "state", "ready");
    double seconds = manager_seconds();

    if (count) {
        alarms->answered_at = seconds;
        clear_alarm(alarms, "array", "array.up", "lund answers again.");
    } else if (seconds - alarms->answered_at > SILENCE_SECONDS) {
        AUTO_FREE char *message =
            alloc_printf("No controller answers the manager. %s", json_string_value(now->trouble));
        raise_alarm(alarms, "array", alert_make("array.down", "error", NULL, NULL, message));
    }

    if (count != 1)
        alarms->paired_at = seconds;
    if (ready == 2) {
        remember(alarms, "had_standby", json_true());
        clear_alarm(alarms, "standby", "standby.ready", "Both controllers are ready again.");
    } else if (seconds - alarms->paired_at > ALONE_SECONDS &&
               argument_flag(alarms->state, "had_standby")) {
        note_loneliness(alarms);
    }

    if (now->pools || !count)
        alarms->reported_at = seconds;
    if (now->pools)
        clear_alarm(alarms, "report", "array.reporting", "lund reports on its pools again.");
    else if (seconds - alarms->reported_at > NO_REPORT_SECONDS)
        raise_alarm(alarms, "report",
                    alert_make("array.stuck", "error", NULL, NULL,
                               "A controller answers, but gives no report on the pools."));
}

static void review_health(struct alarms *alarms, const json_t *pool)
{
    const char *name = text_of(pool, "name"), *state = text_of(pool, "state");
    const char *reason = text_of(pool, "reason");
    AUTO_FREE char *key = alloc_printf("health %s", name), *type = alloc_printf("state.%s", state);
    AUTO_FREE char *message =
        alloc_printf("Pool %s is %s.%s%s", name, state, *reason ? " " : "", reason);
    if (text_is(pool, "state", "healthy"))
        clear_alarm(alarms, key, type, message);
    else
        raise_alarm(alarms, key,
                    alert_make(type, *reason ? "error" : "warning", name, NULL, message));
}

static void review_space(struct alarms *alarms, const json_t *pool)
{
    const char *name = text_of(pool, "name");
    double percent = 100 * real_of(pool, "used_bytes") / real_of(pool, "usable_bytes");
    AUTO_FREE char *key = alloc_printf("space %s", name);
    AUTO_FREE char *message = alloc_printf("Pool %s is %.0f%% full.", name, percent);
    if (percent >= FULL_PERCENT)
        raise_alarm(alarms, key, alert_make("space.low", "warning", name, NULL, message));
    else if (percent < RELIEVED_PERCENT)
        clear_alarm(alarms, key, "space.enough", message);
}

static void forget_departed_pools(struct alarms *alarms, const json_t *pools)
{
    json_auto_t *raised = json_copy(alarms->raised);
    const char *key;
    json_t *alert;
    json_object_foreach(raised, key, alert) {
        const char *name = argument_text(alert, "pool");
        if (!name || find_named(pools, name))
            continue;
        AUTO_FREE char *message = alloc_printf("Pool %s is no longer part of the array.", name);
        clear_alarm(alarms, key, "state.gone", message);
    }
}

static bool is_settled(const json_t *controllers)
{
    for_each_of(controller, controllers)
        if (text_is(controller, "state", "ready") || text_is(controller, "state", "warming"))
            return true;
    return false;
}

/* One that is only being opened or closed is suspended too, for that time. */
static void review_pools(struct alarms *alarms, const struct snapshot *now)
{
    json_t *closed_since = json_object();
    for_each_of(pool, now->pools) {
        const char *name = text_of(pool, "name");
        double since = real_of(alarms->closed_since, name) ?: manager_seconds();
        if (pool_is_open(pool) ||
            (is_settled(now->controllers) && manager_seconds() - since > CLOSED_SECONDS))
            review_health(alarms, pool);
        if (pool_is_open(pool))
            review_space(alarms, pool);
        else
            json_object_set_new(closed_since, name, json_real(since));
    }
    json_decref(alarms->closed_since);
    alarms->closed_since = closed_since;
}

void alarms_review(struct alarms *alarms)
{
    SNAPSHOT(now, alarms->manager->view);
    WITH_THREAD_LOCK(&alarms->lock);
    review_controllers(alarms, &now);
    if (now.pools)
        review_pools(alarms, &now);
    if (now.pools && is_settled(now.controllers))
        forget_departed_pools(alarms, now.pools);
    publish(alarms);
}

bool alarms_lack_events(struct alarms *alarms, uint64_t newest, uint64_t *after)
{
    WITH_THREAD_LOCK(&alarms->lock);
    /* What happened before the first start is history. Ids fall only when the log begins anew. */
    uint64_t last = argument_number(alarms->state, "last_event", newest);
    *after = last > newest ? 0 : last;
    remember(alarms, "last_event", json_integer((json_int_t)*after));
    publish(alarms);
    return newest > *after;
}

static bool is_news(const json_t *event)
{
    static const char *const recoveries[] = { "drive.returned", "pool.resumed", "schedule.resumed",
                                              "spare.found",    "spare.given",  "spare.taken" };
    for (size_t i = 0; i < ARRAY_COUNT(recoveries); i++)
        if (text_is(event, "type", recoveries[i]))
            return true;
    return !text_is(event, "severity", "info");
}

void alarms_note_events(struct alarms *alarms, const json_t *events)
{
    WITH_THREAD_LOCK(&alarms->lock);
    for_each_of(event, events) {
        remember(alarms, "last_event", json_incref(json_object_get(event, "id")));
        if (!is_news(event))
            continue;
        json_t *alert = alert_make(text_of(event, "type"), text_of(event, "severity"),
                                   argument_text(event, "pool"), argument_text(event, "subject"),
                                   text_of(event, "message"));
        json_object_set(alert, "time", json_object_get(event, "time"));
        json_array_append_new(alarms->news, alert);
        /* So that its return is told too, however soon it comes. */
        if (text_is(event, "type", "controller.died"))
            note_loneliness(alarms);
    }
    publish(alarms);
}

json_t *alarms_list(struct alarms *alarms)
{
    WITH_THREAD_LOCK(&alarms->lock);
    json_t *list = json_array(), *alert;
    const char *key;
    json_object_foreach(alarms->raised, key, alert)
        json_array_append(list, alert);
    return list;
}
