#include "controller/access/host_changes.h"

#include <string.h>

#include "common/operations.h"
#include "controller/access/pool_hosts.h"
#include "controller/custody.h"

#define TOPIC "hosts"

/* A pool may move from one controller to the other just as each looks for it. */
enum { SPREAD_ROUNDS = 4 };
enum { MAX_CHANGES = 4096 };

static bool is_for(const json_t *change, struct pool_id pool)
{
    return !strcmp(argument_text(change, "pool"), pool_id_text(pool).text);
}

static json_t *changes_for(const struct host_file *file, struct pool_id pool)
{
    json_t *own = json_array(), *change;
    size_t i;
    json_array_foreach(file->changes, i, change) {
        if (is_for(change, pool))
            json_array_append(own, change);
    }
    return own;
}

static bool is_about(const json_t *change, const char *host)
{
    return !strcmp(argument_text(change, "host"), host);
}

static const struct kept_pool *addressee(const struct roster *roster, const json_t *change)
{
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        if (!kept->gone && is_for(change, kept->record.id))
            return kept;
    return NULL;
}

int host_changes_note(struct controller *controller, struct host_file *file, const char *host,
                      json_t *from, json_t *to, struct error *error)
{
    struct roster *roster = &controller->roster;
    roster_refresh(roster);
    list_for_each(kept, &roster->pools, struct kept_pool, link)
        json_array_append_new(file->changes, json_pack("{ss ss sO sO*}", "pool",
                                                       pool_id_text(kept->record.id).text, "host",
                                                       host, "from", from, "to", to));

    /* An exported pool may come back for its own, so those go only when they must. */
    for (size_t i = json_array_size(file->changes);
         i-- && json_array_size(file->changes) > MAX_CHANGES;)
        if (!addressee(roster, json_array_get(file->changes, i)))
            json_array_remove(file->changes, i);
    if (json_array_size(file->changes) > MAX_CHANGES)
        return error_set(error, -E2BIG,
                         "%d changes to hosts wait for pools that are closed or read-only, which "
                         "is the limit. Nothing was changed. Export those pools first.",
                         MAX_CHANGES);
    return 0;
}

struct delivery {
    const json_t *changes;
    struct error *error;
};

/* Goes straight to the last addresses, so that a second delivery brings back no earlier ones. */
static int WAITS update_copy(struct service *service, const struct delivery *delivery,
                             const char *host)
{
    int slot = pool_hosts_find(service->pool, host);
    if (slot < 0)
        return 0;
    json_auto_t *present = pool_hosts_addresses(pool_host(service->pool, slot));
    json_t *wanted = present, *change;
    size_t i;
    json_array_foreach(delivery->changes, i, change) {
        if (is_about(change, host) && json_equal(wanted, json_object_get(change, "from")))
            wanted = json_object_get(change, "to");
    }
    return json_equal(wanted, present)
               ? 0
               : pool_hosts_store(service, slot, host, wanted, delivery->error);
}

static int WAITS update_copies(struct service *service, void *argument)
{
    const struct delivery *delivery = argument;
    json_auto_t *done = json_object();
    int err = 0;
    for (size_t i = 0; i < json_array_size(delivery->changes) && !err; i++) {
        const char *host = argument_text(json_array_get(delivery->changes, i), "host");
        if (!json_object_get(done, host))
            err = update_copy(service, delivery, host);
        json_object_set(done, host, json_true());
    }
    return err;
}

/* Only a pool's owner removes its changes, and new ones come last: so these are the first. */
static int WAITS tick_off(struct kept_pool *kept, size_t count, struct error *error)
{
    WITH_BOARD(&kept->controller->roster.board);
    AUTO_HOST_FILE struct host_file file = {};
    int err = host_file_load(&kept->controller->paths, &file, error);
    for (size_t i = 0; count && i < json_array_size(file.changes);) {
        if (is_for(json_array_get(file.changes, i), kept->record.id)) {
            json_array_remove(file.changes, i);
            count--;
        } else {
            i++;
        }
    }
    return err ?: host_file_save(&kept->controller->paths, &file, error);
}

int WAITS host_changes_deliver(struct kept_pool *kept, struct host_file *file, struct error *error)
{
    int err = host_file_load(&kept->controller->paths, file, error);
    json_auto_t *own = changes_for(file, kept->record.id);
    if (err || !json_array_size(own))
        return err;

    err = service_visit(&kept->service, update_copies, &(struct delivery){ own, error });
    if (err == SERVICE_CLOSED)
        return roster_explain_closed(kept, error);
    return err ?: tick_off(kept, json_array_size(own), error);
}

void WAITS host_changes_catch_up(struct service *service, struct pool_id id)
{
    AUTO_HOST_FILE struct host_file file = {};
    struct error ignored;
    if (host_file_load(service->paths, &file, &ignored))
        return;
    json_auto_t *own = changes_for(&file, id);
    update_copies(service, &(struct delivery){ own, &ignored });
}

struct errand {
    struct kept_pool *kept;
    json_t *failures; /* Messages, by the pools' names. */
};

static void WAITS run_errand(void *argument)
{
    const struct errand *errand = argument;
    struct kept_pool *kept = errand->kept;
    if (!kept->open)
        return;
    WITH_MUTEX(&kept->changes);
    AUTO_HOST_FILE struct host_file file = {};
    struct error error;
    if (kept->open && kept->custody == CUSTODY_HERE && host_changes_deliver(kept, &file, &error))
        json_object_set_new(errand->failures, kept->record.name, text_to_json(error.text));
}

/* All at once, so that a pool that is stuck keeps no other open to a host. */
static json_t *WAITS deliver_here(void *context, const json_t *unused)
{
    struct controller *controller = context;
    custody_await_all(&controller->roster);
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&controller->roster);
    json_t *failures = json_object();
    struct errand errands[MAX_POOLS];
    struct latch running = {};
    for (unsigned i = 0; i < held.count; i++) {
        errands[i] = (struct errand){ held.pools[i], failures };
        latch_spawn(&running, run_errand, &errands[i]);
    }
    latch_wait(&running);
    return failures;
}

struct round {
    struct controller *controller;
    json_t *failures;
};

static void WAITS deliver_at_peer(void *argument)
{
    struct round *round = argument;
    json_auto_t *failures = pair_ask(round->controller->pair, TOPIC, json_object());
    json_object_update(round->failures, failures);
}

/* -EAGAIN if an open pool still lacks a change to `host`. */
static int WAITS spread_once(struct controller *controller, const char *host, json_t *closed_pools,
                             struct error *error)
{
    json_auto_t *failures = json_object();
    struct round round = { controller, failures };
    struct latch running = {};
    latch_spawn(&running, deliver_at_peer, &round);
    json_object_update_new(failures, deliver_here(controller, NULL));
    latch_wait(&running);

    AUTO_HOST_FILE struct host_file file = {};
    int err = host_file_load(&controller->paths, &file, error);
    roster_refresh(&controller->roster);
    json_array_clear(closed_pools);
    list_for_each(kept, &controller->roster.pools, struct kept_pool, link) {
        bool waits = false;
        size_t i;
        json_t *change;
        json_array_foreach(file.changes, i, change)
            waits |= kept->listed && is_for(change, kept->record.id) && is_about(change, host);
        if (waits && roster_is_open(kept))
            return error_set(error, -EAGAIN,
                             "The change is recorded, but pool %s still admits host %s as before. "
                             "%s It follows once the pool can be written to. To shut the host out "
                             "until then, export the pool.",
                             kept->record.name, host,
                             argument_text(failures, kept->record.name) ?: "It is on the move.");
        if (waits)
            json_array_append_new(closed_pools, json_string(kept->record.name));
    }
    return err;
}

int WAITS host_changes_spread(struct controller *controller, const char *host, json_t *closed_pools,
                              struct error *error)
{
    int err = -EAGAIN;
    for (unsigned round = 0; round < SPREAD_ROUNDS && err == -EAGAIN; round++)
        err = spread_once(controller, host, closed_pools, error);
    return err;
}

void host_changes_answer_peer(struct controller *controller)
{
    pair_handle(controller->pair, TOPIC, deliver_here, controller);
}
