/* The part of a plan that is about failure domains. */
#pragma once

#include "cli/plan.h"

/* To the arguments of a command that adds drives: the domains that the file gives those. */
void plan_name_domains(const struct wanted_pool *pool, json_t *arguments);

/* For the drives that the POOL has. One that the file puts in no domain stays where it is. */
void plan_domains(const struct wanted_pool *pool, const json_t *report, struct plan *plan);
