/* `lunctl pool check`, which fails unless the pool is sound. */
#pragma once

#include "cli/commands.h"

int pool_check_run(const struct invocation *invocation, json_t **result, struct error *error);
void pool_check_print(const struct invocation *invocation, json_t *result);
