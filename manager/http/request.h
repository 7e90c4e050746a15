/* An HTTP request that has arrived whole, and the replies to it. */
#pragma once

#include <microhttpd.h>

#include "common/address.h"
#include "manager/manager.h"

enum role { ROLE_NONE, ROLE_VIEWER, ROLE_ADMIN };

struct identity {
    enum role role;
    char name[96]; /* A user's, or "token NAME". */
};

static inline const char *role_name(enum role role)
{
    return role == ROLE_ADMIN ? "admin" : "viewer";
}

struct request {
    struct manager *manager;
    struct logins *logins;
    struct MHD_Connection *connection;
    const char *path;
    bool is_post; /* Or else it is a GET or a HEAD. */
    const char *body;
    size_t body_bytes;
    struct address_range peer;

    struct identity who;
    json_t *arguments; /* Of an API call: from the body, or from the query. */
};

/* NULL if it has none. */
const char *request_header(const struct request *request, const char *name);
const char *request_bearer(const struct request *request);

struct reply {
    unsigned status;
    struct MHD_Response *response;
};

/* Takes `text`, which came from malloc. */
struct reply reply_text(unsigned status, const char *type, char *text, size_t bytes);
/* Each takes its JSON. The second wraps it as {"result": ...}. */
struct reply reply_json(unsigned status, json_t *json);
struct reply reply_result(json_t *result);
/* {"error": {"message": ...}} */
struct reply reply_error(unsigned status, const char *format, ...) PRINTF(2, 3);

struct reply reply_with(struct reply reply, const char *header, const char *value);
