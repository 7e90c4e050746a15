#include "controller/gateway.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/names.h"

enum { MAX_REFUSALS = 64 };

#define REFUSAL_TIMEOUT_NS (5 * SECOND_NS)
/* A handshake this old gives way to a newcomer, when there is no room for both. */
#define STALLED_AFTER_NS (2 * SECOND_NS)
#define OPENING_POLL_NS (20 * MILLISECOND_NS)

struct tcp_door {
    struct tcp_address asked, bound;
    struct listener *listener;
};

struct gateway {
    struct controller *controller;
    struct listener *local;
    struct tcp_door doors[CONFIG_MAX_ADDRESSES];
    unsigned door_count;
    bool started;

    atomic_uint connections; /* From their accept on. The pools' workers lower it. */
    unsigned refusals;
    struct list handshakes; /* The oldest first. */
    struct latch running;
    struct log_limit complaints;
};

struct handshake {
    struct link link;
    struct nbd_directory directory;
    struct gateway *gateway;
    int fd;
    uint64_t started_ns;
    bool refused, aborted;
    struct nbd_terms terms;
};

struct export_list {
    struct nbd_export *exports;
    size_t count;
};

static struct nbd_export export_of(const struct service *service,
                                   const struct volume_record *volume)
{
    struct pool_report report;
    pool_describe(service->pool, &report);
    struct nbd_export export = { .tag = volume->tag, .size_bytes = volume->settings.size_bytes };
    snprintf(export.name, sizeof export.name, "%s/%s", report.name, volume->settings.name);
    return export;
}

static int list_on_worker(struct service *service, void *argument)
{
    struct export_list *list = argument;
    list->exports =
        alloc_resize(list->exports, list->count + POOL_MAX_VOLUMES, sizeof *list->exports);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        if (pool_volume(service->pool, number))
            list->exports[list->count++] = export_of(service, pool_volume(service->pool, number));
    return 0;
}

static int compare_exports(const void *first, const void *second)
{
    return strcmp(((const struct nbd_export *)first)->name,
                  ((const struct nbd_export *)second)->name);
}

static size_t WAITS list_exports(struct nbd_directory *directory, struct nbd_export **exports)
{
    struct gateway *gateway = CONTAINER_OF(directory, struct handshake, directory)->gateway;
    CLEANUP(roster_drop_all) struct held_pools held = roster_hold_all(&gateway->controller->roster);
    struct export_list list = { NEW(struct nbd_export) };
    for (unsigned i = 0; i < held.count; i++)
        service_visit(&held.pools[i]->service, list_on_worker, &list);

    qsort(list.exports, list.count, sizeof *list.exports, compare_exports);
    *exports = alloc_resize(list.exports, list.count + 1, sizeof *list.exports);
    return list.count;
}

struct lookup {
    const char *volume_name;
    struct nbd_export *export;
};

static int find_on_worker(struct service *service, void *argument)
{
    const struct lookup *lookup = argument;
    const struct volume_record *volume = pool_find_volume(service->pool, lookup->volume_name);
    if (!volume)
        return -ENOENT;
    *lookup->export = export_of(service, volume);
    return 0;
}

/* A client that comes just after a restart is better kept waiting than turned away. */
static void WAITS await_opening(const struct handshake *handshake, const struct kept_pool *kept)
{
    uint64_t deadline_ns = handshake->started_ns + NBD_HANDSHAKE_TIMEOUT_NS - REFUSAL_TIMEOUT_NS;
    while (kept->starting && !handshake->aborted && loop_now_ns() < deadline_ns)
        fiber_sleep(OPENING_POLL_NS);
}

static int WAITS find_export(struct nbd_directory *directory, const char *text,
                             struct nbd_export *export, struct error *error)
{
    struct handshake *handshake = CONTAINER_OF(directory, struct handshake, directory);
    struct volume_name name;
    HELD struct kept_pool *kept = NULL;
    if (name_parse_volume(text, &name, error) ||
        roster_hold(&handshake->gateway->controller->roster, name.pool, &kept, error))
        return -ENOENT;

    await_opening(handshake, kept);
    int err =
        service_visit(&kept->service, find_on_worker, &(struct lookup){ name.volume, export });
    return err == SERVICE_CLOSED ? roster_explain_closed(kept, error) : err;
}

static void count_departure(void *gateway)
{
    ((struct gateway *)gateway)->connections--;
}

static int serve_on_worker(struct service *service, void *argument)
{
    const struct handshake *handshake = argument;
    struct lun *lun = lun_find(service->luns, strchr(handshake->terms.export.name, '/') + 1);
    struct nbd_hooks hooks = { .ended = count_departure, .context = handshake->gateway };
    return nbd_serve(service->nbd, lun, handshake->fd, &handshake->terms, &hooks, NULL);
}

static int WAITS hand_over(struct handshake *handshake)
{
    struct volume_name name;
    struct error ignored;
    HELD struct kept_pool *kept = NULL;
    if (name_parse_volume(handshake->terms.export.name, &name, &ignored) ||
        roster_hold(&handshake->gateway->controller->roster, name.pool, &kept, &ignored))
        return -ENOENT;
    return service_visit(&kept->service, serve_on_worker, handshake);
}

static void WAITS welcome(void *argument)
{
    AUTO_FREE struct handshake *handshake = argument;
    struct gateway *gateway = handshake->gateway;
    int err = nbd_handshake(handshake->fd, &handshake->directory, NULL,
                            handshake->started_ns + NBD_HANDSHAKE_TIMEOUT_NS, &handshake->terms);
    list_remove(&gateway->handshakes, &handshake->link);
    if (err || handshake->aborted || hand_over(handshake)) {
        close(handshake->fd);
        count_departure(gateway);
    }
}

static void WAITS turn_away(void *argument)
{
    AUTO_FREE struct handshake *handshake = argument;
    struct gateway *gateway = handshake->gateway;
    AUTO_FREE char *refusal =
        alloc_printf("lund has reached its limit of %" PRIu64 " connections (max_connections).",
                     gateway->controller->config.max_connections);
    if (log_limit_allows(&gateway->complaints))
        log_warning("An NBD client was turned away: %s", refusal);

    nbd_handshake(handshake->fd, &handshake->directory, refusal,
                  handshake->started_ns + REFUSAL_TIMEOUT_NS, &handshake->terms);
    list_remove(&gateway->handshakes, &handshake->link);
    close(handshake->fd);
    gateway->refusals--;
}

static void abort_handshake(struct handshake *handshake)
{
    handshake->aborted = true;
    shutdown(handshake->fd, SHUT_RDWR);
}

static bool make_room(struct gateway *gateway)
{
    if (gateway->connections < gateway->controller->config.max_connections)
        return true;
    list_for_each(handshake, &gateway->handshakes, struct handshake, link) {
        if (!handshake->refused && !handshake->aborted &&
            loop_now_ns() - handshake->started_ns >= STALLED_AFTER_NS) {
            abort_handshake(handshake);
            return true;
        }
    }
    return false;
}

static void admit(void *context, int fd)
{
    struct gateway *gateway = context;
    bool refused = !make_room(gateway);
    if (refused && gateway->refusals == MAX_REFUSALS) {
        close(fd);
        return;
    }

    struct handshake *handshake = NEW(struct handshake);
    *handshake = (struct handshake){ .directory = { list_exports, find_export },
                                     .gateway = gateway,
                                     .fd = fd,
                                     .started_ns = loop_now_ns(),
                                     .refused = refused };
    list_append(&gateway->handshakes, &handshake->link);
    if (refused)
        gateway->refusals++;
    else
        gateway->connections++;
    latch_spawn(&gateway->running, refused ? turn_away : welcome, handshake);
}

int WAITS gateway_open(struct controller *controller, struct gateway **gateway, struct error *error)
{
    struct listener *local;
    int err = listener_open_unix(controller->pair, controller->paths.nbd_socket, &local, error);
    if (err)
        return err;
    *gateway = NEW(struct gateway);
    (*gateway)->controller = controller;
    (*gateway)->local = local;
    return 0;
}

static const struct tcp_door *find_door(const struct tcp_door *doors, unsigned count,
                                        const struct tcp_address *asked)
{
    for (unsigned i = 0; i < count; i++)
        if (tcp_address_equal(&doors[i].asked, asked))
            return &doors[i];
    return NULL;
}

static void WAITS close_doors_except(const struct tcp_door *doors, unsigned count,
                                     const struct tcp_door *spared, unsigned spared_count)
{
    for (unsigned i = 0; i < count; i++)
        if (!find_door(spared, spared_count, &doors[i].asked))
            listener_close(doors[i].listener);
}

static void start_door(struct gateway *gateway, const struct tcp_door *door)
{
    listener_start(door->listener, admit, gateway);
    log_info("Serving NBD on %s, to anyone who can reach it.", tcp_address_text(&door->bound).text);
}

int WAITS gateway_configure(struct gateway *gateway, const struct config *config,
                            struct error *error)
{
    struct tcp_door doors[CONFIG_MAX_ADDRESSES] = {};
    int err = 0;
    for (unsigned i = 0; !err && i < config->address_count; i++) {
        doors[i].asked = config->addresses[i];
        const struct tcp_door *old =
            find_door(gateway->doors, gateway->door_count, &doors[i].asked);
        if (old)
            doors[i] = *old;
        else
            err = listener_open_tcp(gateway->controller->pair, &doors[i].asked, &doors[i].listener,
                                    &doors[i].bound, error);
    }
    if (!err)
        err = listener_set_group(gateway->local, config->nbd_group, error);
    if (err) {
        close_doors_except(doors, config->address_count, gateway->doors, gateway->door_count);
        return err;
    }

    for (unsigned i = 0; gateway->started && i < config->address_count; i++)
        if (!find_door(gateway->doors, gateway->door_count, &doors[i].asked))
            start_door(gateway, &doors[i]);
    close_doors_except(gateway->doors, gateway->door_count, doors, config->address_count);
    memcpy(gateway->doors, doors, sizeof doors);
    gateway->door_count = config->address_count;
    return 0;
}

void gateway_start(struct gateway *gateway)
{
    gateway->started = true;
    listener_start(gateway->local, admit, gateway);
    for (unsigned i = 0; i < gateway->door_count; i++)
        start_door(gateway, &gateway->doors[i]);
}

unsigned gateway_addresses(const struct gateway *gateway,
                           struct tcp_address addresses[CONFIG_MAX_ADDRESSES])
{
    for (unsigned i = 0; i < gateway->door_count; i++)
        addresses[i] = gateway->doors[i].bound;
    return gateway->door_count;
}

void WAITS gateway_stop(struct gateway *gateway)
{
    listener_close(gateway->local);
    close_doors_except(gateway->doors, gateway->door_count, NULL, 0);
    list_for_each(handshake, &gateway->handshakes, struct handshake, link)
        abort_handshake(handshake);
    latch_wait(&gateway->running);
}

void gateway_free(struct gateway *gateway)
{
    free(gateway);
}
