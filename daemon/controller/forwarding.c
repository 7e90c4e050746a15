#include "controller/forwarding.h"

#include <stdio.h>
#include <string.h>

#include "controller/command.h"
#include "controller/custody.h"
#include "controller/upkeep/audit.h"

#define BOUNCE_PAUSE_NS (2 * MILLISECOND_NS)
#define ORPHAN_WAIT_NS (10 * SECOND_NS)
#define POLL_NS (20 * MILLISECOND_NS)

struct order {
    struct controller *controller;
    enum operation_id id;
    json_t *arguments;     /* Checked. */
    bool placed;           /* See struct command. */
    bool passive;          /* See struct command. */
    bool polling;          /* The change is recorded, and this asks whether it has settled. */
    struct user_name user; /* Who asks for a change. */
    const char *claimed_user;
    json_t *result;
    struct error error;
};

static void order_free(struct order *order)
{
    json_decref(order->arguments);
    json_decref(order->result);
}

/* `why_null` is the cause to give if there is no `json`. */
static int parse(json_t *json, const char *why_null, struct order *order)
{
    json_error_t problem;
    const char *name = NULL;
    json_t *arguments = NULL;
    int passive = order->passive;
    if (!json || json_unpack_ex(json, &problem, JSON_STRICT, "{ss s?o s?s s?b}", "operation", &name,
                                "arguments", &arguments, "user", &order->claimed_user, "passive",
                                &passive)) {
        /* What Jansson quotes may be part of a key. */
        const char *cause = json ? problem.text : why_null;
        const char *quote = strstr(cause, " near '") ?: strchr(cause, '\0');
        return error_set(&order->error, -EINVAL,
                         "The request is malformed: %.*s. Send one line such as "
                         "{\"operation\": \"pool.show\", \"arguments\": {\"pool\": \"tank\"}}.",
                         (int)(quote - cause), cause);
    }
    order->passive = passive;
    return operation_find(name, &order->id, &order->error)
               ?: operation_check(&operations[order->id], arguments, &order->arguments,
                                  &order->error);
}

/* POOL_ELSEWHERE if it is for the peer. */
static int WAITS run_here(struct order *order)
{
    for (;;) {
        struct command command = { order->controller, order->arguments, order->placed,
                                   order->passive };
        int err = (order->polling ? command_poll : command_run)(&command, order->id);
        HELD struct kept_pool *kept = command.kept;
        if (err == POOL_ELSEWHERE && kept && custody_await_rest(kept, NEVER) &&
            (kept->gone || kept->custody == CUSTODY_HERE))
            continue;
        if (!err && !order->polling && operation_changes(order->id, order->arguments))
            audit_note(&command, order->id, order->user.text);

        json_decref(order->result);
        order->result = command.result;
        order->error = command.error;
        return err;
    }
}

struct guest {
    struct link link;
    uint64_t sender; /* Its seat's token, or 0 if it had died already. */
};

static bool has_orphans(const struct controller *controller)
{
    const struct seat *peer = pair_peer(controller->pair);
    list_for_each(guest, &controller->guests, struct guest, link)
        if (!peer || guest->sender != peer->token)
            return true;
    return false;
}

void WAITS forwarding_await_orphans(struct controller *controller)
{
    uint64_t deadline_ns = loop_now_ns() + ORPHAN_WAIT_NS;
    while (has_orphans(controller) && loop_now_ns() < deadline_ns)
        fiber_sleep(POLL_NS);
}

static json_t *WAITS answer_after_orphans(void *controller, const json_t *unused)
{
    forwarding_await_orphans(controller);
    return NULL;
}

/* The peer may still be running commands for the controller that sat here before. */
static void WAITS await_predecessors_commands(struct controller *controller)
{
    if (!controller->predecessor_is_done)
        json_decref(pair_ask(controller->pair, "orphans", json_object()));
    controller->predecessor_is_done = true;
}

static json_t *WAITS answer_peer(void *context, const json_t *message)
{
    struct controller *controller = context;
    CLEANUP(order_free)
    struct order order = {
        controller,
        .placed = !controller->stopping,
        .passive = argument_flag(message, "passive"),
        .polling = argument_flag(message, "polling"),
    };
    snprintf(order.user.text, sizeof order.user.text, "%s", argument_text(message, "user") ?: "");
    const struct seat *peer = pair_peer(controller->pair);
    struct guest guest = { .sender = peer ? peer->token : 0 };
    list_append(&controller->guests, &guest.link);
    int err = parse(json_object_get(message, "request"), "it is empty", &order) ?: run_here(&order);
    list_remove(&controller->guests, &guest.link);
    return json_pack("{si so sO*}", "code", err, "message", text_to_json(order.error.text),
                     "result", order.result);
}

void forwarding_answer_peer(struct controller *controller)
{
    pair_handle(controller->pair, "command", answer_peer, controller);
    pair_handle(controller->pair, "orphans", answer_after_orphans, controller);
}

/* POOL_ELSEWHERE if it is to be tried again. */
static int WAITS run_at_peer(struct order *order)
{
    json_auto_t *answer = pair_ask(
        order->controller->pair, "command",
        json_pack("{s{ss sO} sb sb so}", "request", "operation", operations[order->id].name,
                  "arguments", order->arguments, "passive", order->passive, "polling",
                  order->polling, "user", text_to_json(order->user.text)));
    if (!answer && (order->polling || !operation_changes(order->id, order->arguments)))
        return POOL_ELSEWHERE;
    if (!answer) {
        error_set(&order->error, 0, "The controller that ran the command ended meanwhile.");
        operation_append_doubt(order->id, order->arguments, &order->error);
        return -ECONNRESET;
    }

    json_decref(order->result);
    order->result = json_incref(json_object_get(answer, "result"));
    return error_set(&order->error, (int)json_integer_value(json_object_get(answer, "code")), "%s",
                     argument_text(answer, "message"));
}

static int WAITS run_anywhere(struct order *order)
{
    int err;
    while ((err = run_here(order)) == POOL_ELSEWHERE &&
           (err = run_at_peer(order)) == POOL_ELSEWHERE) {
        order->placed = true;
        fiber_sleep(BOUNCE_PAUSE_NS);
    }
    return err;
}

/* The polling is done here, so that it outlasts the pool's owner. */
static int WAITS await_settling(struct order *order)
{
    order->polling = true;
    int err;
    while ((err = run_anywhere(order)) == -EINPROGRESS && !order->controller->stopping)
        fiber_sleep(POLL_NS);
    if (err == -EINPROGRESS)
        error_set(&order->error, 0, "Controller %s is stopping.", order->controller->name);
    if (err)
        error_append(&order->error, " The change is recorded, and goes on by itself whenever "
                                    "the pool is open.");
    return err;
}

json_t *forwarding_error_answer(const char *message)
{
    return json_pack("{s{so}}", "error", "message", text_to_json(message));
}

json_t *WAITS forwarding_answer(struct controller *controller, int fd, const char *text,
                                size_t length)
{
    await_predecessors_commands(controller);
    forwarding_await_orphans(controller);
    json_error_t syntax;
    json_auto_t *json = json_loadb(text, length, JSON_REJECT_DUPLICATES, &syntax);
    CLEANUP(order_free) struct order order = { controller };
    int err = parse(json, syntax.text, &order);
    if (!err && operation_changes(order.id, order.arguments))
        order.user = audit_identify(fd, order.claimed_user);
    err = err ?: run_anywhere(&order);
    if (!err && command_settles_later(order.id, order.arguments))
        err = await_settling(&order);
    return err ? forwarding_error_answer(order.error.text)
               : json_pack("{sO}", "result", order.result);
}
