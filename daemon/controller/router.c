/* A request is the same JSON, whether it goes to a worker here or to one of the peer's:
 *
 *     {"pool", "after", ...}   ->  a struct nbd_page: an array of names
 *     {"pool", "name", ...}    ->  for a struct nbd_query: {"result", "message", "export"}
 *     {"pool", "id", "token"}  ->  an empty array, once the server has been offered the connection
 *
 * The first two have an "address" if the client needs a grant.
 *
 * A pool that is not open answers with a string that says why, or with null if it has moved. */
#include "controller/router.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/names.h"
#include "common/operations.h"
#include "controller/keeper.h"
#include "export/nbd/offers.h"

#define TOPIC "nbd-route"
/* How soon an interruption is noticed. */
#define WAIT_SLICE_NS (20 * MILLISECOND_NS)
/* One controller hears of a move a moment after the other. */
#define RETRY_NS (2 * MILLISECOND_NS)

struct errand {
    const json_t *request;
    json_t *answer;
};

static json_t *write_export(const struct nbd_export *export)
{
    return json_pack("[sbiII]", export->name, export->read_only, export->number,
                     (json_int_t) export->tag, (json_int_t) export->size_bytes);
}

static struct nbd_export read_export(const json_t *fields)
{
    struct nbd_export export = { .read_only = json_is_true(json_array_get(fields, 1)),
                                 .number = json_integer_value(json_array_get(fields, 2)),
                                 .tag = json_integer_value(json_array_get(fields, 3)),
                                 .size_bytes = json_integer_value(json_array_get(fields, 4)) };
    snprintf(export.name, sizeof export.name, "%s",
             json_string_value(json_array_get(fields, 0)) ?: "");
    return export;
}

static void write_initiator(json_t *request, const struct initiator *initiator)
{
    if (initiator->kind == INITIATOR_NETWORK)
        json_object_set_new(request, "address",
                            json_string(address_format(&initiator->address).text));
}

static struct initiator read_initiator(const json_t *request)
{
    const char *address = argument_text(request, "address");
    struct initiator initiator = { address ? INITIATOR_NETWORK : INITIATOR_LOCAL };
    if (address)
        address_parse(address, &initiator.address, &(struct error){});
    return initiator;
}

static json_t *list_on_worker(struct service *service, const json_t *request)
{
    struct initiator initiator = read_initiator(request);
    AUTO_FREE struct nbd_page *page = NEW(struct nbd_page);
    page->initiator = &initiator;
    page->snapshots_of = argument_text(request, "snapshots_of");
    page->after = argument_text(request, "after");
    nbd_offers_list(service->pool, page);

    json_t *names = json_array();
    for (unsigned i = 0; i < page->count; i++)
        json_array_append_new(names, json_string(page->names[i]));
    return names;
}

static json_t *find_on_worker(struct service *service, const json_t *request)
{
    struct initiator initiator = read_initiator(request);
    struct nbd_export base_for = read_export(json_object_get(request, "base_for"));
    struct nbd_query query = { .initiator = &initiator,
                               .name = argument_text(request, "name"),
                               .opens = argument_flag(request, "opens"),
                               .reads_only = argument_flag(request, "reads_only"),
                               .base_for = *base_for.name ? &base_for : NULL };
    struct nbd_export export = {};
    struct error error = {};
    int result = nbd_offers_find(service->pool, service->luns, &query, &export, &error);
    return json_pack("{si ss so}", "result", result, "message", error.text, "export",
                     write_export(&export));
}

static int run_on_worker(struct service *service, void *argument)
{
    struct errand *errand = argument;
    uint64_t id = argument_number(errand->request, "id", 0);
    if (id) {
        nbd_server_receive(service->nbd, id, argument_number(errand->request, "token", 0));
        errand->answer = json_array();
    } else if (argument_text(errand->request, "name")) {
        errand->answer = find_on_worker(service, errand->request);
    } else {
        errand->answer = list_on_worker(service, errand->request);
    }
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
    if (roster_hold(&controller->roster, argument_text(request, "pool"), &kept, &error))
        return json_string(error.text);
    return answer_here(kept, request);
}

void router_listen(struct controller *controller)
{
    pair_handle(controller->pair, TOPIC, answer_peer, controller);
}

/* Adds the pool's name to `request`. Gives a string if the pool is not open. */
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

static int hold_pool(const struct route *route, const char *export, struct kept_pool **kept)
{
    struct volume_name name;
    struct error ignored;
    return name_parse_lun(export, &name, &ignored)
               ?: roster_hold(&route->controller->roster, name.pool, kept, &ignored);
}

static void WAITS list_pool(const struct route *route, struct kept_pool *kept,
                            struct nbd_page *page)
{
    json_auto_t *request =
        json_pack("{ss ss*}", "after", page->after, "snapshots_of", page->snapshots_of);
    write_initiator(request, page->initiator);
    json_auto_t *names = ask_owner(route, kept, request);
    for (size_t i = 0; i < json_array_size(names); i++)
        nbd_page_offer(page, json_string_value(json_array_get(names, i)));
}

void WAITS router_list(const struct route *route, struct nbd_page *page)
{
    if (page->snapshots_of) {
        HELD struct kept_pool *kept = NULL;
        if (!hold_pool(route, page->snapshots_of, &kept))
            list_pool(route, kept, page);
        return;
    }
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&route->controller->roster);
    for (unsigned i = 0; i < held.count; i++)
        list_pool(route, held.pools[i], page);
}

static int WAITS find_in_pool(const struct route *route, struct kept_pool *kept,
                              const struct nbd_query *query, struct nbd_export *export,
                              struct error *error)
{
    json_auto_t *request = json_pack("{ss sb sb so*}", "name", query->name, "opens", query->opens,
                                     "reads_only", query->reads_only, "base_for",
                                     query->base_for ? write_export(query->base_for) : NULL);
    write_initiator(request, query->initiator);
    json_auto_t *answer = ask_owner(route, kept, request);
    /* The grants are in the pool, so there is no telling whether this client may know of it. */
    if (json_is_string(answer) && query->initiator->kind == INITIATOR_NETWORK)
        return -ENOENT;
    if (json_is_string(answer))
        return error_set(error, SERVICE_CLOSED, "%s", json_string_value(answer));
    *export = read_export(json_object_get(answer, "export"));
    return error_set(error, json_integer_value(json_object_get(answer, "result")), "%s",
                     argument_text(answer, "message"));
}

int WAITS router_find(const struct route *route, const struct nbd_query *query,
                      struct nbd_export *export, struct error *error)
{
    HELD struct kept_pool *kept = NULL;
    if (hold_pool(route, query->name, &kept))
        return -ENOENT;

    uint64_t give_up_ns = loop_now_ns() + LUN_WRITER_GRACE_NS;
    for (;; fiber_sleep(WAIT_SLICE_NS)) {
        int err = find_in_pool(route, kept, query, export, error);
        bool has_other_writer = !err && *error->text;
        if (!has_other_writer || !query->opens || *route->interrupted ||
            loop_now_ns() >= give_up_ns)
            return err;
    }
}

void WAITS router_deliver(const struct route *route, const struct nbd_export *export, uint64_t id)
{
    HELD struct kept_pool *kept = NULL;
    if (hold_pool(route, export->name, &kept))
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
