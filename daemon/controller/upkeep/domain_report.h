/* What the results of docs/control.md say of failure domains. */
#pragma once

#include <jansson.h>

#include "pool/exposure.h"

/* The domain of a drive that is not a member: the one that it was given, or else its default. */
json_t *report_domain_at(const char *path, const char *given);

/* Adds its fields to a POOL or a PLAN. NULL stands for a pool that is not open. */
void report_exposure(json_t *pool, const struct exposure *exposure);
