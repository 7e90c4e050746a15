/* Where a request comes from, and whom it is meant for.
 *
 * A browser sends no credential by itself, since there are no cookies. So another site's page can
 * gain only what loopback gets without one, by making its own name lead here. */
#pragma once

#include "manager/http/request.h"

/* `certificate` is PEM text, or NULL. */
struct origins *origins_create(const struct manager *manager, const char *certificate);

/* Fails unless the Host header names this server. */
int origins_check_host(const struct origins *origins, const struct request *request,
                       struct error *error);

/* Whether a browser says that another site's page has made it. */
bool origin_is_foreign(const struct request *request);

/* Whether it comes from this host, and not through a proxy here. */
bool origin_is_loopback(const struct request *request);

bool address_is_loopback(const struct address_range *address);
