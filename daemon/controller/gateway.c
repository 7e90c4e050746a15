#include "controller/gateway.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "controller/lobby.h"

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
    struct lobby *lobby;
};

void WAITS gateway_admit(struct gateway *gateway, int fd)
{
    nbd_widen_socket(fd);
    lobby_admit(gateway->lobby, fd);
}

static void WAITS admit(void *gateway, int fd)
{
    gateway_admit(gateway, fd);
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
    (*gateway)->lobby = lobby_open(controller);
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
    log_info("Serving NBD on %s, to the hosts that have grants.",
             tcp_address_text(&door->bound).text);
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
    lobby_start(gateway->lobby);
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
    lobby_stop(gateway->lobby);
}

void gateway_free(struct gateway *gateway)
{
    if (gateway)
        lobby_free(gateway->lobby);
    free(gateway);
}
