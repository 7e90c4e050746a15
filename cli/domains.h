/* What lunctl says of failure domains. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "cli/output.h"

/* Whether some drive of a POOL or a PLAN is in a domain with a name. */
bool has_named_domains(const json_t *pool);

/* Says whether it survives the loss of a domain, and if not, what would help. The line starts with
 * the pool's name if `named`. */
void print_domain_verdict(const json_t *pool, bool named);

/* A table of drives or spares. Its DOMAIN column is left out if each is a domain by itself. */
void output_drives(json_t *drives, const struct field *fields, const char *if_empty);
