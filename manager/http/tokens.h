/* Tokens for scripts. Each is a file in the state directory, so a running manager and a command
 * need not know of each other. */
#pragma once

#include "manager/http/request.h"

enum { MAX_TOKENS = 256 };

/* Each becomes an event under the user's name. The first gives the token's text, which cannot be
 * had again. */
int token_create(const struct manager *manager, const char *name, enum role role, const char *maker,
                 char **text, struct error *error);
int token_revoke(const struct manager *manager, const char *name, const char *user,
                 struct error *error);

/* [TOKEN], of docs/api.md. */
json_t *tokens_list(const struct manager *manager);

/* Its role is ROLE_NONE unless this is a token's text. */
struct identity token_identify(const struct manager *manager, const char *text);
