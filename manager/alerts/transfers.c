/* Mail and the webhook. */
#include <curl/curl.h>
#include <stdlib.h>
#include <time.h>

#include "common/units.h"
#include "manager/alerts/channels.h"

enum { CONNECT_SECONDS = 5, TRANSFER_SECONDS = 20, SUMMARY_BYTES = 120 };

static int gravity_of(const json_t *alert)
{
    return 2 * text_is(alert, "severity", "error") + text_is(alert, "severity", "warning");
}

/* One line of printable ASCII: the host, the gravest alert, and how many more there are. */
static char *bundle_summary(const struct manager *manager, struct bundle bundle)
{
    const json_t *gravest = json_array_get(bundle.alerts, 0);
    for_each_of(alert, bundle.alerts)
        gravest = gravity_of(alert) > gravity_of(gravest) ? alert : gravest;
    const char *message = text_of(gravest, "message");
    uint64_t others = json_array_size(bundle.alerts) + bundle.dropped - 1;
    AUTO_FREE char *more = alloc_printf(" (and %ju more)", (uintmax_t)others);

    char *summary = alloc_printf("lund on %s: %.*s%s%s", manager->host_name, SUMMARY_BYTES, message,
                                 strlen(message) > SUMMARY_BYTES ? "..." : "", others ? more : "");
    /* In a header, "=?" would begin an encoded word. */
    for (char *at = summary; *at; at++)
        if (*at < ' ' || *at > '~' || (at[0] == '=' && at[1] == '?'))
            *at = '_';
    return summary;
}

static size_t ignore_answer(char *data, size_t size, size_t count, void *context)
{
    return size * count;
}

/* Frees `curl` and `headers`. `whom` is for the message, since a URL may hold a secret. */
static int transfer(CURL *curl, const char *url, struct curl_slist *headers, const char *whom,
                    struct error *error)
{
    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, ignore_answer);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TRANSFER_SECONDS);
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);

    if (code)
        return error_set(error, -EIO, "%s took nothing: %s.", whom,
                         *cause ? cause : curl_easy_strerror(code));
    return status / 100 == 2 ? 0 : error_set(error, -EIO, "%s answered with %ld.", whom, status);
}

/* Takes `line`. */
static void add_line(struct curl_slist **lines, char *line)
{
    *lines = curl_slist_append(*lines, line);
    free(line);
}

/* Each alert stays on one line, so none can pass for two. */
static char *mail_text(struct bundle bundle)
{
    char *text;
    FILE *out = open_memstream(&text, &(size_t){ 0 });
    if (bundle.dropped)
        fprintf(out, "%ju earlier alerts were dropped. See: lunctl events\r\n\r\n",
                (uintmax_t)bundle.dropped);
    for_each_of(alert, bundle.alerts) {
        fprintf(out, "%s  %-7s  ", units_time(number_of(alert, "time")).text,
                text_of(alert, "severity"));
        for (const char *at = text_of(alert, "message"); *at; at++)
            fputc((unsigned char)*at < ' ' ? ' ' : *at, out);
        fputs("\r\n", out);
    }
    fputs("\r\nFor the state now, and what to do: lunctl status\r\n", out);
    fclose(out);
    return text;
}

static struct curl_slist *mail_headers(const struct manager *manager, struct bundle bundle)
{
    const struct settings *settings = &manager->settings;
    AUTO_FREE char *summary = bundle_summary(manager, bundle);
    char date[40];
    strftime(date, sizeof date, "%a, %d %b %Y %T +0000",
             gmtime_r(&(time_t){ time(NULL) }, &(struct tm){}));
    struct error to = {};
    for (unsigned i = 0; i < settings_length(settings->mail.to); i++)
        error_append(&to, "%s%s", i ? ",\r\n " : "", settings_text_at(settings->mail.to, i));

    struct curl_slist *headers = NULL;
    add_line(&headers, alloc_printf("From: %s", settings->mail.from));
    add_line(&headers, alloc_printf("To: %s", to.text));
    add_line(&headers, alloc_printf("Subject: %s", summary));
    add_line(&headers, alloc_printf("Date: %s", date));
    add_line(&headers, alloc_printf("Message-ID: <%08x%08x%s>", arc4random(), arc4random(),
                                    strrchr(settings->mail.from, '@')));
    add_line(&headers, alloc_printf("Auto-Submitted: auto-generated"));
    return headers;
}

int mail_send(const struct manager *manager, struct bundle bundle, struct error *error)
{
    const typeof(manager->settings.mail) *mail = &manager->settings.mail;
    CURL *curl = curl_easy_init();
    struct curl_slist *recipients = NULL;
    for (unsigned i = 0; i < settings_length(mail->to); i++)
        recipients = curl_slist_append(recipients, settings_text_at(mail->to, i));

    AUTO_FREE char *text = mail_text(bundle);
    curl_mime *mime = curl_mime_init(curl);
    curl_mimepart *part = curl_mime_addpart(mime);
    curl_mime_data(part, text, CURL_ZERO_TERMINATED);
    curl_mime_type(part, "text/plain; charset=utf-8");
    curl_mime_encoder(part, "quoted-printable");

    curl_easy_setopt(curl, CURLOPT_MIMEPOST, mime);
    curl_easy_setopt(curl, CURLOPT_MAIL_FROM, mail->from);
    curl_easy_setopt(curl, CURLOPT_MAIL_RCPT, recipients);
    /* One bad address must not keep an alert from the others, but a test is to show it up. */
    bool is_test = text_is(json_array_get(bundle.alerts, 0), "type", "test");
    curl_easy_setopt(curl, CURLOPT_MAIL_RCPT_ALLLOWFAILS, (long)!is_test);
    if (mail->user) {
        curl_easy_setopt(curl, CURLOPT_USERNAME, mail->user);
        curl_easy_setopt(curl, CURLOPT_PASSWORD, mail->password);
        curl_easy_setopt(curl, CURLOPT_USE_SSL, (long)CURLUSESSL_ALL);
    }
    int err = transfer(curl, mail->server, mail_headers(manager, bundle), "The mail server", error);
    curl_mime_free(mime);
    curl_slist_free_all(recipients);
    return err;
}

int webhook_send(const struct manager *manager, struct bundle bundle, struct error *error)
{
    AUTO_FREE char *summary = bundle_summary(manager, bundle);
    json_auto_t *body =
        json_pack("{so ss sO sI}", "host", text_to_json(manager->host_name), "summary", summary,
                  "alerts", bundle.alerts, "dropped", (json_int_t)bundle.dropped);
    AUTO_FREE char *text = json_dumps(body, JSON_COMPACT);
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    if (manager->settings.webhook.token)
        add_line(&headers,
                 alloc_printf("Authorization: Bearer %s", manager->settings.webhook.token));

    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, text);
    return transfer(curl, manager->settings.webhook.url, headers, "The webhook", error);
}
