#include "manager/settings.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"

/* It goes into a header or a command, where anything else could end it. */
static bool is_one_word(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isgraph((unsigned char)*at))
            return false;
    return *text;
}

static int check_url(const config_setting_t *group, const char *key, const char *text,
                     const char *scheme, struct error *error)
{
    CURLU *url = curl_url();
    char *found = NULL;
    bool is_valid = !curl_url_set(url, CURLUPART_URL, text, 0) &&
                    !curl_url_get(url, CURLUPART_SCHEME, &found, 0) &&
                    !strncmp(found, scheme, strlen(scheme));
    curl_free(found);
    curl_url_cleanup(url);
    /* It is not quoted, since it may hold a secret. */
    return is_valid ? 0
                    : settings_refuse(group, key, error,
                                      "%s takes a URL that starts with %s:// or %ss://.", key,
                                      scheme, scheme);
}

static int check_address(const config_setting_t *group, const char *key, const char *text,
                         struct error *error)
{
    if (is_one_word(text) && strchr(text, '@') && !strpbrk(text, "<>,"))
        return 0;
    return settings_refuse(group, key, error,
                           "\"%s\" is not a bare mail address. Write it like \"ops@example.org\".",
                           name_printable(text).text);
}

static int read_mail(const config_setting_t *group, struct settings *settings, struct error *error)
{
    typeof(settings->mail) *mail = &settings->mail;
    const struct settings_key keys[] = {
        { "from", SETTINGS_TEXT, true, .text = &mail->from },
        { "password", SETTINGS_TEXT, .text = &mail->password },
        { "server", SETTINGS_TEXT, true, .text = &mail->server },
        { "to", SETTINGS_TEXTS, true, .setting = &mail->to },
        { "user", SETTINGS_TEXT, .text = &mail->user },
        {},
    };
    int err = settings_read(group, keys, error);
    err = err ?: check_url(group, "server", mail->server, "smtp", error);
    err = err ?: check_address(group, "from", mail->from, error);
    unsigned count = settings_length(mail->to);
    if (!err && (!count || count > MAX_RECIPIENTS))
        return settings_refuse(group, "to", error, "to takes 1 to %d addresses.", MAX_RECIPIENTS);
    for (unsigned i = 0; i < count && !err; i++)
        err = check_address(group, "to", settings_text_at(mail->to, i), error);
    if (!err && !mail->user != !mail->password)
        return settings_refuse(group, NULL, error, "Give both user and password, or neither.");
    return err;
}

static int read_webhook(const config_setting_t *group, struct settings *settings,
                        struct error *error)
{
    const struct settings_key keys[] = {
        { "token", SETTINGS_TEXT, .text = &settings->webhook.token },
        { "url", SETTINGS_TEXT, true, .text = &settings->webhook.url },
        {},
    };
    int err = settings_read(group, keys, error);
    if (!err && settings->webhook.token && !is_one_word(settings->webhook.token))
        return settings_refuse(group, "token", error, "A token is ASCII, without spaces.");
    return err ?: check_url(group, "url", settings->webhook.url, "http", error);
}

static int read_settings(const config_setting_t *root, struct settings *settings,
                         struct error *error)
{
    const char *listen = NULL;
    const config_setting_t *mail = NULL, *webhook = NULL;
    const struct settings_key keys[] = {
        { "admin_group", SETTINGS_TEXT, .text = &settings->admin_group },
        { "agentx", SETTINGS_TEXT, .text = &settings->agentx },
        { "certificate", SETTINGS_TEXT, .text = &settings->certificate },
        { "key", SETTINGS_TEXT, .text = &settings->key },
        { "listen", SETTINGS_TEXT, .text = &listen },
        { "mail", SETTINGS_GROUP, .setting = &mail },
        { "names", SETTINGS_TEXTS, .setting = &settings->names },
        { "viewer_group", SETTINGS_TEXT, .text = &settings->viewer_group },
        { "webhook", SETTINGS_GROUP, .setting = &webhook },
        {},
    };
    int err = settings_read(root, keys, error);
    if (err)
        return err;
    if (listen && tcp_address_parse(listen, MANAGER_PORT, &settings->listen, error))
        return settings_refuse(root, "listen", error, "%s", error->text);
    if (!settings->certificate != !settings->key)
        return settings_refuse(root, settings->key ? "key" : "certificate", error,
                               "Give both certificate and key, or neither.");
    if (settings_length(settings->names) > MAX_NAMES)
        return settings_refuse(root, "names", error, "names takes %d at most.", MAX_NAMES);
    if (mail)
        err = read_mail(mail, settings, error);
    return err || !webhook ? err : read_webhook(webhook, settings, error);
}

int settings_load(const char *path, const struct paths *paths, struct settings *settings,
                  struct error *error)
{
    *settings = (struct settings){ .listen = { "127.0.0.1", MANAGER_PORT },
                                   .admin_group = "lund-admin",
                                   .viewer_group = "lund-viewer" };
    AUTO_FREE char *usual_path = alloc_printf("%s/manager.conf", paths->config_dir);
    int err = settings_open(path ?: usual_path, &settings->file, error);
    if (err)
        return err == -ENOENT && !path ? 0 : err;
    return read_settings(settings_root(settings->file), settings, error);
}
