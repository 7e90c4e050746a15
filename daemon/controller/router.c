/* A request is the same JSON, whether it goes to a worker here or to one of the peer's:
 *
 *     {"pool"}                 ->  every export, as an array of [name, tag, size, ro]
 *     {"pool", "volume"}       ->  such an array, of that one or of none
 *     {"pool", "id", "token"}  ->  an empty one, once the server has been offered the connection
 *
 * A pool that is not open answers with a string that says why, or with null if it has moved. */
#include "controller/router.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "controller/keeper.h"

#define TOPIC "nbd-route"
/* How soon an interruption is noticed. */
#define WAIT_SLICE_NS (20 * MILLISECOND_NS)
/* One controller hears of a move a moment after the other. */
#define RETRY_NS (2 * MILLISECOND_NS)

struct errand {
    const json_t *request;
    json_t *answer;
};

static void add_export(json_t *exports, const struct pool_report *pool,
                       const struct volume_record *volume)
{
    if (volume)
        json_array_append_new(exports,
                              json_pack("[s++IIb]", pool->name, "/", volume->settings.name,
                                        (json_int_t)volume->tag,
                                        (json_int_t)volume->settings.size_bytes, pool->read_only));
}

static int run_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    const char *volume = json_string_value(json_object_get(errand->request, "volume"));
    uint64_t id = json_integer_value(json_object_get(errand->request, "id"));
    uint64_t token = json_integer_value(json_object_get(errand->request, "token"));
    struct pool_report pool;
    pool_describe(service->pool, &pool);

    errand->answer = json_array();
    if (id)
        nbd_server_receive(service->nbd, id, token);
    else if (volume)
        add_export(errand->answer, &pool, pool_find_volume(service->pool, volume));
    else
        for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
            add_export(errand->answer, &pool, pool_volume(service->pool, number));
    return 0;
}

static json_t *WAITS answer_here(struct kept_pool *kept, const json_t *request)
{
    struct errand errand = { request };
    if (service_visit(&kept->service, run_on_worker, &errand) != SERVICE_CLOSED)
        return errand.answer;
    if (roster_locate(kept, 0) != POOL_HERE || kept->open)
        return json_null();
    struct error error;
    roster_explain_closed(kept, &error);
    return json_string(error.text) ?: json_string("The pool is not open; see `lunctl status`.");
}

static json_t *WAITS answer_peer(void *context, const json_t *request)
{
    struct controller *controller = context;
    HELD struct kept_pool *kept = NULL;
    struct error error;
    if (roster_hold(&controller->roster, json_string_value(json_object_get(request, "pool")), &kept,
                    &error))
        return json_string(error.text);
    return answer_here(kept, request);
}

void router_listen(struct controller *controller)
{
    pair_handle(controller->pair, TOPIC, answer_peer, controller);
}

/* Adds the pool's name to `request`. Gives an array or a string. */
static json_t *WAITS ask_owner(const struct route *route, struct kept_pool *kept, json_t *request)
{
    json_object_set_new(request, "pool", json_string(kept->record.name));
    do {
        enum whereabouts where = roster_locate(kept, loop_now_ns() + WAIT_SLICE_NS);
        if (where == POOL_UNDER_WAY)
            continue;
        json_t *answer = where == POOL_HERE
                             ? answer_here(kept, request)
                             : pair_ask(route->controller->pair, TOPIC, json_incref(request));
        if (answer && !json_is_null(answer))
            return answer;
        fiber_sleep(RETRY_NS);
    } while (!*route->interrupted && loop_now_ns() < route->deadline_ns);
    return json_sprintf("Pool %s is still being opened. Try again in a moment.", kept->record.name);
}

static struct nbd_export read_export(const json_t *fields)
{
    struct nbd_export export = { .read_only = json_is_true(json_array_get(fields, 3)),
                                 .tag = json_integer_value(json_array_get(fields, 1)),
                                 .size_bytes = json_integer_value(json_array_get(fields, 2)) };
    snprintf(export.name, sizeof export.name, "%s", json_string_value(json_array_get(fields, 0)));
    return export;
}

static int compare_exports(const void *first, const void *second)
{
    return strcmp(((const struct nbd_export *)first)->name,
                  ((const struct nbd_export *)second)->name);
}

size_t WAITS router_list(const struct route *route, struct nbd_export **exports)
{
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&route->controller->roster);
    json_auto_t *all = json_array();
    for (unsigned i = 0; i < held.count; i++) {
        json_auto_t *request = json_object();
        json_auto_t *answer = ask_owner(route, held.pools[i], request);
        if (json_is_array(answer))
            json_array_extend(all, answer);
    }

    size_t count = json_array_size(all);
    *exports = NEW_ARRAY(struct nbd_export, count + 1);
    for (size_t i = 0; i < count; i++)
        (*exports)[i] = read_export(json_array_get(all, i));
    qsort(*exports, count, sizeof **exports, compare_exports);
    return count;
}

static int hold_pool(const struct route *route, const char *text, struct volume_name *name,
                     struct kept_pool **kept)
{
    struct error ignored;
    return name_parse_volume(text, name, &ignored)
               ?: roster_hold(&route->controller->roster, name->pool, kept, &ignored);
}

int WAITS router_find(const struct route *route, const char *text, struct nbd_export *export,
                      struct error *error)
{
    struct volume_name name;
    HELD struct kept_pool *kept = NULL;
    if (hold_pool(route, text, &name, &kept))
        return -ENOENT;

    json_auto_t *request = json_pack("{ss}", "volume", name.volume);
    json_auto_t *answer = ask_owner(route, kept, request);
    if (json_is_string(answer))
        return error_set(error, SERVICE_CLOSED, "%s", json_string_value(answer));
    if (!json_array_size(answer))
        return -ENOENT;
    *export = read_export(json_array_get(answer, 0));
    return 0;
}

void WAITS router_deliver(const struct route *route, const struct nbd_export *export, uint64_t id)
{
    struct volume_name name;
    HELD struct kept_pool *kept = NULL;
    if (hold_pool(route, export->name, &name, &kept))
        return;
    json_auto_t *request = json_pack("{sIsI}", "id", (json_int_t)id, "token",
                                     (json_int_t)pair_self(route->controller->pair)->token);
    uint64_t give_up_ns = loop_now_ns() + CLIENT_WAIT_NS;
    for (;; fiber_sleep(WAIT_SLICE_NS)) {
        json_auto_t *answer = ask_owner(route, kept, request);
        if (kept->suspended)
            give_up_ns = loop_now_ns() + CLIENT_WAIT_NS;
        if (json_is_array(answer) || kept->gone || *route->interrupted ||
            loop_now_ns() >= give_up_ns)
            return;
    }
}
