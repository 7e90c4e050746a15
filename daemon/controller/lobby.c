#include "controller/lobby.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/alloc.h"
#include "controller/router.h"
#include "export/nbd/handshake.h"
#include "export/nbd/registry.h"

enum { MAX_REFUSALS = 64 };

#define REFUSAL_TIMEOUT_NS (5 * SECOND_NS)
/* A handshake this old gives way to a newcomer, when there is no room for both. */
#define STALLED_AFTER_NS (2 * SECOND_NS)

#define MAKE_ROOM_TOPIC "nbd-make-room"
#define INHERIT_TOPIC "nbd-inherit"

struct lobby {
    struct controller *controller;
    struct nbd_registry *registry;
    struct pair_watcher watcher;
    bool open;

    struct list guests; /* Those in their handshake, in the order in which they came here. */
    struct latch running;
    unsigned refusals;
    struct log_limit complaints;
};

struct guest {
    struct link link;
    struct lobby *lobby;
    uint64_t id;
    struct nbd_handshake handshake;
    struct nbd_directory directory;
    struct route route;
    bool negotiated;
};

static void WAITS list_exports(struct nbd_directory *directory, struct nbd_page *page)
{
    router_list(&CONTAINER_OF(directory, struct guest, directory)->route, page);
}

static int WAITS find_export(struct nbd_directory *directory, const struct nbd_query *query,
                             struct nbd_export *export, struct error *error)
{
    return router_find(&CONTAINER_OF(directory, struct guest, directory)->route, query, export,
                       error);
}

static bool end_stalled_handshake(struct lobby *lobby)
{
    list_for_each(guest, &lobby->guests, struct guest, link) {
        if (!guest->negotiated &&
            nbd_registry_standing(lobby->registry, guest->id) == NBD_COUNTED &&
            loop_now_ns() >=
                nbd_registry_admitted_ns(lobby->registry, guest->id) + STALLED_AFTER_NS) {
            nbd_registry_set_standing(lobby->registry, guest->id, NBD_REFUSED);
            nbd_handshake_interrupt(&guest->handshake);
            return true;
        }
    }
    return false;
}

static json_t *make_room_for_peer(void *lobby, const json_t *request)
{
    return json_boolean(end_stalled_handshake(lobby));
}

/* It is counted first, so that two controllers cannot both give away the last place. */
static bool take_place(const struct guest *guest)
{
    struct lobby *lobby = guest->lobby;
    nbd_registry_set_standing(lobby->registry, guest->id, NBD_COUNTED);
    if (nbd_registry_count(lobby->registry) <= lobby->controller->config.max_connections)
        return true;
    nbd_registry_set_standing(lobby->registry, guest->id, NBD_UNDECIDED);
    return false;
}

static void WAITS decide_standing(const struct guest *guest)
{
    struct lobby *lobby = guest->lobby;
    bool has_place = take_place(guest) || end_stalled_handshake(lobby);
    if (!has_place) {
        json_auto_t *made = pair_ask(lobby->controller->pair, MAKE_ROOM_TOPIC, json_object());
        has_place = json_is_true(made);
    }
    nbd_registry_set_standing(lobby->registry, guest->id, has_place ? NBD_COUNTED : NBD_REFUSED);
}

static void WAITS turn_away(struct guest *guest, uint64_t admitted_ns)
{
    struct lobby *lobby = guest->lobby;
    if (lobby->refusals == MAX_REFUSALS)
        return;
    AUTO_FREE char *refusal =
        alloc_printf("lund has reached its limit of %" PRIu64 " connections (max_connections).",
                     lobby->controller->config.max_connections);
    if (log_limit_allows(&lobby->complaints))
        log_warning("An NBD client was turned away: %s", refusal);

    guest->handshake.refusal = refusal;
    guest->handshake.deadline_ns = guest->route.deadline_ns = admitted_ns + REFUSAL_TIMEOUT_NS;
    lobby->refusals++;
    nbd_handshake_run(&guest->handshake, &(struct nbd_export){});
    lobby->refusals--;
}

static void WAITS welcome(struct guest *guest, uint64_t admitted_ns)
{
    guest->handshake.deadline_ns = admitted_ns + NBD_HANDSHAKE_TIMEOUT_NS;
    /* This leaves the time to say why a pool cannot be reached. */
    guest->route.deadline_ns = guest->handshake.deadline_ns - REFUSAL_TIMEOUT_NS;
    struct nbd_export export;
    if (nbd_handshake_run(&guest->handshake, &export) || guest->handshake.interrupted)
        return;

    /* The client is in transmission now, and waits for its pool as any other would. */
    guest->negotiated = true;
    guest->route.deadline_ns = NEVER;
    router_deliver(&guest->route, &export, guest->id);
}

static void WAITS attend(void *argument)
{
    AUTO_FREE struct guest *guest = argument;
    struct lobby *lobby = guest->lobby;
    struct nbd_registry *registry = lobby->registry;
    if (nbd_registry_standing(registry, guest->id) == NBD_UNDECIDED)
        decide_standing(guest);
    if (nbd_registry_standing(registry, guest->id) == NBD_COUNTED)
        welcome(guest, nbd_registry_admitted_ns(registry, guest->id));
    else
        turn_away(guest, nbd_registry_admitted_ns(registry, guest->id));

    list_remove(&lobby->guests, &guest->link);
    if (!nbd_registry_holds(registry, guest->id))
        return;
    if (!lobby->open && pair_peer(lobby->controller->pair))
        nbd_registry_leave(registry, guest->id);
    else
        nbd_registry_release(registry, guest->id);
}

static void add_guest(struct lobby *lobby, uint64_t id)
{
    struct guest *guest = NEW(struct guest);
    *guest = (struct guest){
        .lobby = lobby,
        .id = id,
        .handshake = { .entry = nbd_registry_entry(lobby->registry, id),
                       .fd = nbd_registry_socket(lobby->registry, id),
                       .directory = &guest->directory },
        .directory = { list_exports, find_export },
        .route = { .controller = lobby->controller, .interrupted = &guest->handshake.interrupted },
    };
    /* A stop may have come while the socket went to the locker. */
    guest->handshake.interrupted = !lobby->open;
    list_append(&lobby->guests, &guest->link);
    latch_spawn(&lobby->running, attend, guest);
}

void WAITS lobby_admit(struct lobby *lobby, int fd)
{
    latch_raise(&lobby->running);
    uint64_t id = nbd_registry_admit(lobby->registry, fd);
    if (id)
        add_guest(lobby, id);
    latch_lower(&lobby->running);
}

static void inherit(struct lobby *lobby)
{
    if (!lobby->open)
        return;
    const struct seat *peer = pair_peer(lobby->controller->pair);
    AUTO_FREE uint64_t *ids = NULL;
    size_t count = nbd_registry_inherit(lobby->registry, peer ? peer->token : 0, &ids);
    for (size_t i = 0; i < count; i++)
        add_guest(lobby, ids[i]);
}

static void inherit_from_departed(struct pair_watcher *watcher)
{
    inherit(CONTAINER_OF(watcher, struct lobby, watcher));
}

static json_t *inherit_from_stopping(void *lobby, const json_t *request)
{
    inherit(lobby);
    return NULL;
}

struct lobby *lobby_open(struct controller *controller)
{
    struct lobby *lobby = NEW(struct lobby);
    lobby->controller = controller;
    lobby->registry = controller->connections;
    lobby->watcher.left = inherit_from_departed;
    pair_watch(controller->pair, &lobby->watcher);
    pair_handle(controller->pair, MAKE_ROOM_TOPIC, make_room_for_peer, lobby);
    pair_handle(controller->pair, INHERIT_TOPIC, inherit_from_stopping, lobby);
    router_listen(controller);
    return lobby;
}

void lobby_start(struct lobby *lobby)
{
    lobby->open = true;
    inherit(lobby);
}

void WAITS lobby_stop(struct lobby *lobby)
{
    if (!lobby->open)
        return;
    lobby->open = false;
    list_for_each(guest, &lobby->guests, struct guest, link)
        nbd_handshake_interrupt(&guest->handshake);
    latch_wait(&lobby->running);
    pair_tell(lobby->controller->pair, INHERIT_TOPIC, json_object());
}

void lobby_free(struct lobby *lobby)
{
    free(lobby);
}
