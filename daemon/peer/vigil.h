/* The watch for frozen controllers. At each tick, a controller whose loops all turn sends a beat to
 * its peer and to systemd's watchdog. A peer that misses too many beats is killed. A controller
 * whose main thread finds a worker frozen ends itself, since only it knows which thread to blame.
 *
 * Time is counted in the watcher's own ticks, so a pause of the whole machine costs one tick and
 * kills nobody. With neither a peer nor a watchdog, there are no ticks. */
#pragma once

#include "peer/channel.h"
#include "peer/pair.h"
#include "runtime/loop.h"

struct vigil {
    struct channel *channel;
    unsigned frozen_seconds;
    struct timer tick, last_blow;
    uint64_t watchdog_ns, watchdog_due_ns; /* The first is 0 without a watchdog. */

    const struct seat *peer; /* NULL while there is none. */
    int pidfd;
    unsigned silent_ticks, held_ticks;
    bool leaving, killed;
    void (*held)(struct vigil *vigil);
};

/* `held` runs if a killed peer will run no more code, and yet cannot exit. It must not wait. */
void vigil_start(struct vigil *vigil, struct channel *channel, void (*held)(struct vigil *));
void vigil_stop(struct vigil *vigil);

/* Borrows both, until it is given a NULL `peer`. */
void vigil_watch(struct vigil *vigil, const struct seat *peer, int pidfd);
/* Any packet is a sign of life. After a goodbye, the peer has a while to exit. */
void vigil_hear(struct vigil *vigil, const struct packet *packet);
/* The link has ended. Unless the peer said goodbye, it is killed. */
void vigil_lose_contact(struct vigil *vigil);
