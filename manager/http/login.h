/* Logins with a password, and the sessions that they begin. Those end with the process. */
#pragma once

#include "manager/http/request.h"

struct logins *logins_create(void);

/* By the request's session or token. */
struct identity login_identify(const struct request *request);

/* The endpoints. */
struct reply login_begin(const struct request *request);
struct reply login_end(const struct request *request);
