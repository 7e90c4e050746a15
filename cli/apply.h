/* `lunctl apply`: makes the array match a file, by adding and adjusting only. */
#pragma once

#include "cli/commands.h"

extern const struct operation apply_operation;

/* Plans every change before it makes the first. The result, which lunctl(8) describes, lists those
 * that were made, even if a later one failed. */
int apply_run(const struct invocation *invocation, json_t **result, struct error *error);

void apply_print(const struct invocation *invocation, json_t *result);
