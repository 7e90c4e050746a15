/* `lunctl dump`: the array, as the file that `lunctl apply` reads. */
#pragma once

#include "cli/commands.h"

extern const struct operation dump_operation;

/* The result is the file, as JSON. A pool that is not open is left out, and makes this fail. */
int dump_run(const struct invocation *invocation, json_t **result, struct error *error);

void dump_print(const struct invocation *invocation, json_t *result);
