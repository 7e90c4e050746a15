/* The client's end of the control protocol. See docs/control.md. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "common/operations.h"
#include "common/paths.h"

/* Makes one request, on a connection of its own. `arguments` may be NULL. A report may take 30 s,
 * and a change as long as it needs. A request that only looks is made again if lund hangs up. */
int client_call(const struct paths *paths, enum operation_id id, json_t *arguments, json_t **result,
                struct error *error);

struct watcher {
    void (*look)(struct watcher *watcher);
};

struct client_request {
    enum operation_id id;
    json_t *arguments;
    struct watcher *watcher;   /* If set, looks twice a second while there is no answer. */
    unsigned patience_seconds; /* If set, for a report, in place of the 30. */
    const char *user;          /* If set, the one on whose behalf a change is made. */
    bool passive;              /* A report starts no checkpoint to make used space exact. */
};

/* The same, with more to say. */
int client_make(const struct paths *paths, const struct client_request *call, json_t **result,
                struct error *error);

/* The same, but leaves the answer unread, since it may be large. The stream ends with it. */
int client_begin(const struct paths *paths, const struct client_request *call, FILE **answer,
                 struct error *error);

/* Lets a command that runs for long outlast a takeover or a restart of lund. Starts zeroed. */
struct patience {
    bool answered;
};

/* client_call for a report. Once lund has answered, this goes on trying for a minute when it is
 * gone, and says so on standard error. */
int client_call_patiently(const struct paths *paths, enum operation_id id, json_t *arguments,
                          struct patience *patience, json_t **result, struct error *error);

/* A socket on which an NBD handshake begins, or a negative errno. It needs no right to nbd.sock. */
int client_connect_nbd(const struct paths *paths, struct error *error);

/* A result's fields are read as a request's are. These give "" and 0 for one that is absent. */

static inline const char *text_of(const json_t *object, const char *key)
{
    return argument_text(object, key) ?: "";
}

static inline bool text_is(const json_t *object, const char *key, const char *text)
{
    return !strcmp(text_of(object, key), text);
}

static inline uint64_t number_of(const json_t *object, const char *key)
{
    return argument_number(object, key, 0);
}

static inline double real_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* A pool that is not open reports no volumes or cache, whatever it holds. */
static inline bool pool_is_open(const json_t *pool)
{
    return number_of(pool, "usable_bytes") > 0;
}
