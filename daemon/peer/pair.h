/* This controller and its peer: the two seats of a directory, and the link between them.
 *
 * Everything here runs on the main thread. Nothing ever blocks on the peer: one that stops making
 * progress is killed, which ends every wait for it. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/limits.h"
#include "common/list.h"
#include "common/paths.h"
#include "peer/locker.h"

/* Of all that two controllers share: messages, and the layout of every memory in the locker. */
enum { PAIR_VERSION = 6 };

enum { PAIR_DEFAULT_FROZEN_SECONDS = 2 };

struct pair;

struct seat {
    uint64_t token; /* Random and never 0: tells this process from every other. */
    char name[NAME_MAX_BYTES + 1];
    char version[32]; /* Of the program. */
    pid_t pid;
    unsigned number; /* 0 or 1. The next controller to sit here gets the same. */
};

/* Takes a seat. If the other is taken, this joins its holder and gets a copy of its locker; if not,
 * the locker starts empty. Without a `name`, it is the first of "a" and "b" that is free. Until
 * pair_start, no other controller can join and the peer's messages wait.
 *
 * A peer that dies during the join leaves a part of its locker, and `left` runs after pair_start.
 */
int WAITS pair_open(const struct paths *paths, const char *name, struct pair **pair,
                    struct error *error);
void pair_start(struct pair *pair);
/* For a controller that is stopping: a newcomer now waits for it to exit. */
void pair_stop_admitting(struct pair *pair);
/* Waits for the handlers, and leaves the seat; the process must then exit. The peer keeps what is
 * in the locker. Takes NULL too. */
void WAITS pair_close(struct pair *pair);

/* How long a controller may make no progress before it is killed. */
void pair_set_frozen_seconds(struct pair *pair, unsigned seconds);

struct locker *pair_locker(struct pair *pair);
const struct seat *pair_self(const struct pair *pair);
/* NULL while there is none. */
const struct seat *pair_peer(const struct pair *pair);

/* Embed it. The callbacks must not wait, run in the order of registration, and may be NULL. */
struct pair_watcher {
    /* A controller has joined this one. It does not run for the peer that pair_open found. */
    void (*joined)(struct pair_watcher *watcher);
    /* The peer runs no more code, and all that it put in the locker is there. Its locks on drives
     * may last a little longer. The next one joins only after every watcher has heard. */
    void (*left)(struct pair_watcher *watcher);
    struct link link;
};

void pair_watch(struct pair *pair, struct pair_watcher *watcher);

/* Runs on a fiber of its own and may wait. Gives a new reference, or NULL for a JSON null. */
typedef json_t *WAITS pair_handler(void *context, const json_t *request);

/* Before pair_start. `topic` is a constant. A topic that nobody handles is answered with null. */
void pair_handle(struct pair *pair, const char *topic, pair_handler *handler, void *context);

/* Both take the reference to `request`, which may be of any size. Messages begin to be handled in
 * the order in which they were sent, and after earlier changes to the locker. */

/* After pair_start. The answer, as a new reference. NULL if there is no peer, or if it left first,
 * perhaps having acted; the watchers have then heard of that. */
json_t *WAITS pair_ask(struct pair *pair, const char *topic, json_t *request);
/* The same without waiting for an answer. */
void pair_tell(struct pair *pair, const char *topic, json_t *request);
