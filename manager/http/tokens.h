/* Tokens for scripts. Each is a file in the state directory, so a running manager and a command
 * need not know of each other. */
#pragma once

#include "manager/http/request.h"

enum { MAX_TOKENS = 256 };

/* Gives its text, which cannot be had again. `maker` may be NULL. */
int token_create(const struct manager *manager, const char *name, enum role role, const char *maker,
                 char **text, struct error *error);
int token_revoke(const struct manager *manager, const char *name, struct error *error);

/* [TOKEN], of docs/api.md. */
json_t *tokens_list(const struct manager *manager);

/* Its role is ROLE_NONE unless this is a token's text. */
struct identity token_identify(const struct manager *manager, const char *text);
