/* All that the API offers: lund's operations, which are passed on, and the manager's own. Both are
 * described alike, so one piece of code checks them and one writes their OpenAPI. */
#pragma once

#include "manager/http/request.h"

struct endpoint {
    const struct operation *operation; /* "volume.create" is at API_PREFIX "/volume/create". */
    enum role role;                    /* The least that may use it. */
    struct reply (*answer)(const struct request *request); /* NULL if lund does. */
};

/* False past the last. */
bool endpoint_at(size_t index, struct endpoint *endpoint);

/* Free it. */
char *endpoint_path(const struct endpoint *endpoint);

#define API_PREFIX "/api/v1"
