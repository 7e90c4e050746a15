/* A connection to lund that many threads use at once. Each starts its own request and sleeps; one
 * more thread reads the replies. So a client's queue reaches lund as a queue, on one socket.
 *
 * Whatever fails here has told nbdkit why. */
#pragma once

#include <libnbd.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "common/relay.h"

struct upstream {
    struct nbd_handle *nbd;
    pthread_t thread;
    int doorbell_fd;
    int client_fd; /* Shut down when lund ends the connection, unless it is -1. */
    atomic_bool closing, has_failed_a_call;
};

/* A handle that has met lund on behalf of a client and has yet to choose an export, or NULL. */
struct nbd_handle *upstream_greet(const char *socket_path, const struct relay_note *note);
/* Says goodbye on such a handle, and frees it. */
void upstream_abort(struct nbd_handle *nbd);

/* 0 if lund answers, and has the volume unless that is NULL. Opens nothing. */
int upstream_check(const char *socket_path, const struct relay_note *note, const char *volume);

/* With `hangs_up`, a TCP client loses its connection together with this one, and gets no answer to
 * what was under way. Otherwise it gets EIO from then on. */
struct upstream *upstream_open(const char *socket_path, const struct relay_note *note,
                               const char *volume, bool hangs_up);
/* No call is under way. */
void upstream_close(struct upstream *upstream);

/* One request, on the stack of the thread that makes it:
 *
 *     struct call call;
 *     return call_await(upstream, &call, nbd_aio_flush(upstream->nbd, call_begin(&call), 0));
 */
struct call {
    sem_t finished;
    int error;
};

nbd_completion_callback call_begin(struct call *call);
/* Returns 0 or -1, as nbdkit's callbacks do. */
int call_await(struct upstream *upstream, struct call *call, int64_t cookie);
