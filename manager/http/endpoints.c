#include "manager/http/endpoints.h"

#include <time.h>

#include "common/limits.h"
#include "manager/alerts/alarms.h"
#include "manager/alerts/outbox.h"
#include "manager/history.h"
#include "manager/http/login.h"
#include "manager/http/openapi.h"
#include "manager/http/tokens.h"
#include "manager/view.h"

/* A shallow copy, less one field. */
static json_t *without(json_t *object, const char *key)
{
    json_t *copy = json_copy(object);
    json_object_del(copy, key);
    return copy;
}

static json_t *pool_outline(json_t *pool)
{
    json_t *outline = without(pool, "volumes"), *drives = json_array();
    for_each_of(drive, json_object_get(pool, "drives"))
        json_array_append_new(drives, without(drive, "stats"));
    json_object_set_new(outline, "drives", drives);
    json_object_set_new(
        outline, "volume_count",
        json_integer((json_int_t)json_array_size(json_object_get(pool, "volumes"))));
    return outline;
}

static struct reply show_overview(const struct request *request)
{
    const struct manager *manager = request->manager;
    SNAPSHOT(now, manager->view);
    json_t *pools = json_array();
    for_each_of(pool, now.pools)
        json_array_append_new(pools, pool_outline(pool));
    return reply_result(
        json_pack("{so so ss sO? sO so so so}", "host", text_to_json(manager->host_name), "user",
                  text_to_json(request->who.name), "role", role_name(request->who.role), "trouble",
                  now.trouble, "controllers", now.controllers, "pools", pools, "alerts",
                  alarms_list(manager->alarms), "channels", outbox_describe(manager->outbox)));
}

static struct reply show_volumes(const struct request *request)
{
    SNAPSHOT(now, request->manager->view);
    if (!now.pools)
        return reply_error(MHD_HTTP_SERVICE_UNAVAILABLE, "%s", json_string_value(now.trouble));
    const char *part = text_of(request->arguments, "match");
    const char *name = argument_text(request->arguments, "volume");
    uint64_t skip = number_of(request->arguments, "skip"), total = 0;
    uint64_t most = MIN(argument_number(request->arguments, "count", 100), POOL_MAX_VOLUMES);
    json_t *volumes = json_array();
    for_each_of(pool, now.pools)
        for_each_of(volume, json_object_get(pool, "volumes"))
            if (strcasestr(text_of(volume, "name"), part) &&
                (!name || text_is(volume, "name", name)) && total++ >= skip &&
                json_array_size(volumes) < most)
                json_array_append_new(volumes, without(volume, "stats"));
    return reply_result(json_pack("{sI so}", "total", (json_int_t)total, "volumes", volumes));
}

static const json_t *find_drive(const json_t *pool, uint64_t id)
{
    for_each_of(drive, json_object_get(pool, "drives"))
        if (number_of(drive, "id") == id)
            return drive;
    return NULL;
}

static struct reply show_history(const struct request *request)
{
    SNAPSHOT(now, request->manager->view);
    if (!now.pools)
        return reply_error(MHD_HTTP_SERVICE_UNAVAILABLE, "%s", json_string_value(now.trouble));
    const char *name = text_of(request->arguments, "of");
    AUTO_FREE char *pool_name = alloc_printf("%.*s", (int)strcspn(name, "/"), name);
    const json_t *pool = find_named(now.pools, pool_name);
    bool of_drive = json_object_get(request->arguments, "drive");
    const json_t *item = of_drive ? find_drive(pool, number_of(request->arguments, "drive"))
                                  : find_named(json_object_get(pool, "volumes"), name);
    if (!pool || (!item && (of_drive || strchr(name, '/'))))
        return reply_error(MHD_HTTP_NOT_FOUND, "There is no such %s.",
                           !pool      ? "pool"
                           : of_drive ? "drive"
                                      : "volume");
    enum span span = text_is(request->arguments, "span", "day") ? SPAN_DAY : SPAN_LIVE;
    return reply_result(history_read(request->manager->history, pool, item, span, time(NULL)));
}

static struct reply list_tokens(const struct request *request)
{
    return reply_result(tokens_list(request->manager));
}

static struct reply create_token(const struct request *request)
{
    const char *name = text_of(request->arguments, "name");
    enum role role = argument_flag(request->arguments, "read_only") ? ROLE_VIEWER : ROLE_ADMIN;
    AUTO_FREE char *text = NULL;
    struct error error;
    if (token_create(request->manager, name, role, request->who.name, &text, &error))
        return reply_error(MHD_HTTP_CONFLICT, "%s", error.text);
    manager_log("%s has made the token %s.", request->who.name, name);
    return reply_result(json_pack("{ss ss}", "name", name, "token", text));
}

static struct reply revoke_token(const struct request *request)
{
    const char *name = text_of(request->arguments, "name");
    struct error error;
    if (token_revoke(request->manager, name, request->who.name, &error))
        return reply_error(MHD_HTTP_CONFLICT, "%s", error.text);
    manager_log("%s has revoked the token %s.", request->who.name, name);
    return reply_result(json_pack("{ss}", "name", name));
}

static struct reply test_alert(const struct request *request)
{
    struct error report = {};
    if (outbox_send_test(request->manager, &report))
        return reply_error(MHD_HTTP_CONFLICT, "%s", report.text);
    return reply_result(json_pack("{so}", "message", text_to_json(report.text)));
}

static struct reply describe_api(const struct request *request)
{
    return reply_json(MHD_HTTP_OK, openapi_describe());
}

#define OWN(...) (&(const struct operation){ __VA_ARGS__ })
#define PARAMETER(...) (&(const struct parameter){ __VA_ARGS__ })

// clang-format off
static const struct endpoint own[] = {
    { OWN("login", "Begin a session of 12 hours", {
        PARAMETER("user", PARAMETER_TEXT, "USER", "A user of this host", .required = true),
        PARAMETER("password", PARAMETER_TEXT, "PASSWORD", "That user's password", .required = true),
    }), ROLE_NONE, login_begin },
    { OWN("logout", "End this session"), ROLE_VIEWER, login_end },
    { OWN("openapi", "Describe this API", .only_reads = true), ROLE_VIEWER, describe_api },
    { OWN("overview", "Show controllers, pools and alerts as of the last second", .only_reads = true),
      ROLE_VIEWER, show_overview },
    { OWN("overview.volumes", "Show a page of volumes as of the last second", {
        PARAMETER("match", PARAMETER_TEXT, "TEXT", "Only those with this in their name"),
        PARAMETER("volume", PARAMETER_VOLUME, "POOL/VOLUME", "Only this one"),
        PARAMETER("skip", PARAMETER_COUNT, "N", "Leave out the first N"),
        PARAMETER("count", PARAMETER_COUNT, "N", "At most so many: up to 1024, by default 100"),
    }, .only_reads = true), ROLE_VIEWER, show_volumes },
    { OWN("history", "Show the rates of a pool, a volume or a drive over time", {
        PARAMETER("of", PARAMETER_SCOPE, "POOL[/VOLUME]", "A pool or a volume", .required = true),
        PARAMETER("drive", PARAMETER_COUNT, "ID", "This drive of that pool"),
        PARAMETER("span", PARAMETER_CHOICE, "live|day", "The last two minutes, or the last day",
                  .choices = (const char *const[]){ "live", "day", NULL }),
    }, .only_reads = true), ROLE_VIEWER, show_history },
    { OWN("token.list", "List the tokens", .only_reads = true), ROLE_ADMIN, list_tokens },
    { &operations[OPERATION_TOKEN_CREATE], ROLE_ADMIN, create_token },
    { &operations[OPERATION_TOKEN_REVOKE], ROLE_ADMIN, revoke_token },
    { OWN("alert.test", "Send a test alert"), ROLE_ADMIN, test_alert },
};
// clang-format on

bool endpoint_at(size_t index, struct endpoint *endpoint)
{
    if (index < ARRAY_COUNT(own)) {
        *endpoint = own[index];
        return true;
    }
    index -= ARRAY_COUNT(own);
    for (enum operation_id id = 0; id < OPERATION_COUNT; id++) {
        /* The first is only for `lunctl failover-test`. */
        if (id == OPERATION_POOL_KILL_OWNER || operation_is_managers(id) || index--)
            continue;
        *endpoint = (struct endpoint){ &operations[id],
                                       operations[id].only_reads ? ROLE_VIEWER : ROLE_ADMIN };
        return true;
    }
    return false;
}

char *endpoint_path(const struct endpoint *endpoint)
{
    char *path = alloc_printf(API_PREFIX "/%s", endpoint->operation->name);
    for (char *dot; (dot = strchr(path, '.'));)
        *dot = '/';
    return path;
}
