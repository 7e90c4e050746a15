/* The host's users, local or from a directory. Both functions may block. */
#pragma once

#include "manager/http/request.h"

enum { USER_MAX_BYTES = 80 };

/* Asks PAM. It may give the user's name another spelling, which `user` then has. */
bool account_verify(char user[USER_MAX_BYTES + 1], const char *password, const char *remote_host);

/* By the user's groups as they are now. */
enum role account_role(const struct settings *settings, const char *user);
