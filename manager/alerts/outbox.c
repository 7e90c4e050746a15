#include "manager/alerts/outbox.h"

#include <time.h>

#include "manager/alerts/channels.h"
#include "manager/alerts/saver.h"

enum { MAX_WAITING = 500 };
/* What comes of one cause comes within this time. */
enum { GATHER_SECONDS = 2 };
/* More than a few messages a minute are a storm, and then keep a distance. It is shorter for the
 * kinds that take seconds to notice, so that every alert still leaves within 10 s. */
enum { CALM_MESSAGES = 3, CALM_SECONDS = 60, STORM_GAP_SECONDS = 7, LATE_GAP_SECONDS = 3 };
enum { MAX_RETRY_SECONDS = 60 };

struct channel {
    const char *name;
    int (*send)(const struct manager *manager, struct bundle bundle, struct error *error);
    struct outbox *outbox;
    json_t *queue; /* In the outbox's state: "alerts", and how many were "dropped". */
    struct error trouble;
    double sent_at[CALM_MESSAGES]; /* The last messages, the newest first. */
};

struct outbox {
    const struct manager *manager;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    json_t *state;
    struct channel channels[3];
    size_t channel_count;
};

static size_t list_channels(const struct settings *settings, struct channel *channels)
{
    size_t count = 0;
    if (settings->mail.server)
        channels[count++] = (struct channel){ "mail", mail_send };
    if (settings->webhook.url)
        channels[count++] = (struct channel){ "webhook", webhook_send };
    if (settings->agentx)
        channels[count++] = (struct channel){ "snmp", traps_send };
    return count;
}

static json_t *alerts_of(const struct channel *channel)
{
    return json_object_get(channel->queue, "alerts");
}

static void count_dropped(struct channel *channel, int64_t change)
{
    json_object_set_new(channel->queue, "dropped",
                        json_integer((json_int_t)number_of(channel->queue, "dropped") + change));
}

json_t *alert_make(const char *type, const char *severity, const char *pool, const char *subject,
                   const char *message)
{
    return json_pack("{sI ss ss ss? ss? so}", "time", (json_int_t)time(NULL), "type", type,
                     "severity", severity, "pool", pool, "subject", subject, "message",
                     text_to_json(message));
}

struct outbox *outbox_open(const struct manager *manager)
{
    struct outbox *outbox = NEW(struct outbox);
    *outbox = (struct outbox){ manager, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                               json_object() };
    outbox->channel_count = list_channels(&manager->settings, outbox->channels);
    json_auto_t *saved = saver_load(manager->saver, SAVED_OUTBOX);
    for (size_t i = 0; i < outbox->channel_count; i++) {
        struct channel *channel = &outbox->channels[i];
        channel->outbox = outbox;
        channel->queue = json_incref(json_object_get(saved, channel->name));
        if (!json_is_array(alerts_of(channel))) {
            json_decref(channel->queue);
            channel->queue = json_pack("{s[]}", "alerts");
        }
        json_object_set_new(outbox->state, channel->name, channel->queue);
    }
    return outbox;
}

void outbox_post(struct outbox *outbox, const json_t *alerts)
{
    WITH_THREAD_LOCK(&outbox->lock);
    for_each_of(alert, alerts)
        manager_log("%s: %s", text_of(alert, "severity"), text_of(alert, "message"));
    for (size_t i = 0; i < outbox->channel_count; i++) {
        struct channel *channel = &outbox->channels[i];
        json_array_extend(alerts_of(channel), (json_t *)alerts);
        for (; json_array_size(alerts_of(channel)) > MAX_WAITING; count_dropped(channel, 1))
            json_array_remove(alerts_of(channel), 0);
    }
    saver_put(outbox->manager->saver, SAVED_OUTBOX, outbox->state);
    pthread_cond_broadcast(&outbox->posted);
}

static void await_alerts(struct channel *channel)
{
    WITH_THREAD_LOCK(&channel->outbox->lock);
    while (!json_array_size(alerts_of(channel)))
        pthread_cond_wait(&channel->outbox->posted, &channel->outbox->lock);
}

/* Some of the bundle may have been dropped from the queue meanwhile. */
static void strike_sent(struct channel *channel, struct bundle sent)
{
    size_t count = json_array_size(sent.alerts);
    size_t dropped = MIN(number_of(channel->queue, "dropped") - sent.dropped, count);
    count_dropped(channel, -(int64_t)(sent.dropped + dropped));
    for (size_t i = dropped; i < count; i++)
        json_array_remove(alerts_of(channel), 0);
    saver_put(channel->outbox->manager->saver, SAVED_OUTBOX, channel->outbox->state);
}

static int send_waiting(struct channel *channel)
{
    struct outbox *outbox = channel->outbox;
    pthread_mutex_lock(&outbox->lock);
    json_auto_t *alerts = json_copy(alerts_of(channel));
    struct bundle bundle = { alerts, number_of(channel->queue, "dropped") };
    pthread_mutex_unlock(&outbox->lock);

    struct error error = {};
    int err = channel->send(outbox->manager, bundle, &error);
    WITH_THREAD_LOCK(&outbox->lock);
    if (err && !*channel->trouble.text)
        manager_log("%s The alerts are kept, and tried again.", error.text);
    channel->trouble = error;
    if (!err)
        strike_sent(channel, bundle);
    return err;
}

static bool holds_late_news(struct channel *channel)
{
    WITH_THREAD_LOCK(&channel->outbox->lock);
    for_each_of(alert, alerts_of(channel))
        if (text_is(alert, "severity", "error") || text_is(alert, "type", "standby.missing"))
            return true;
    return false;
}

static bool must_wait(struct channel *channel)
{
    double now = manager_seconds(), oldest = channel->sent_at[CALM_MESSAGES - 1];
    return oldest && now - oldest < CALM_SECONDS &&
           now - channel->sent_at[0] <
               (holds_late_news(channel) ? LATE_GAP_SECONDS : STORM_GAP_SECONDS);
}

static void await_turn(struct channel *channel)
{
    manager_sleep(GATHER_SECONDS);
    while (must_wait(channel))
        manager_sleep(0.2);
    memmove(channel->sent_at + 1, channel->sent_at, (CALM_MESSAGES - 1) * sizeof *channel->sent_at);
    channel->sent_at[0] = manager_seconds();
}

static void *run_channel(void *argument)
{
    struct channel *channel = argument;
    for (;;) {
        await_alerts(channel);
        await_turn(channel);
        for (unsigned pause = 1; send_waiting(channel); pause = MIN(2 * pause, MAX_RETRY_SECONDS))
            manager_sleep(pause);
    }
    return NULL;
}

void outbox_start(struct outbox *outbox)
{
    for (size_t i = 0; i < outbox->channel_count; i++)
        manager_spawn(run_channel, &outbox->channels[i]);
}

json_t *outbox_describe(struct outbox *outbox)
{
    WITH_THREAD_LOCK(&outbox->lock);
    json_t *list = json_array();
    for (size_t i = 0; i < outbox->channel_count; i++) {
        const struct channel *channel = &outbox->channels[i];
        json_array_append_new(
            list,
            json_pack("{ss sI so}", "name", channel->name, "waiting",
                      (json_int_t)json_array_size(alerts_of(channel)), "trouble",
                      *channel->trouble.text ? text_to_json(channel->trouble.text) : json_null()));
    }
    return list;
}

int outbox_send_test(const struct manager *manager, struct error *report)
{
    struct settings settings = manager->settings;
    /* Only the manager that runs has a link to snmpd. */
    if (!manager->outbox)
        settings.agentx = NULL;
    struct channel channels[ARRAY_COUNT(manager->outbox->channels)];
    size_t count = list_channels(&settings, channels);
    if (!count)
        return error_set(report, -ENOENT,
                         "Alerts go nowhere. Set mail or webhook in manager.conf.");

    json_auto_t *alerts = json_pack(
        "[o]", alert_make("test", "info", NULL, NULL, "This is a test of lund's alerts."));
    int worst = 0;
    for (size_t i = 0; i < count; i++) {
        struct error error = {};
        int err = channels[i].send(manager, (struct bundle){ alerts }, &error);
        if (!err)
            error_set(&error, 0, "The test was sent by %s.", channels[i].name);
        error_append(report, "%s%s", i ? " " : "", error.text);
        worst = worst ?: err;
    }
    return worst;
}
