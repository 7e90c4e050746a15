/* `lunctl failover-test`: kills a pool's owner under a load of its own, and reports what that saw.
 */
#pragma once

#include "cli/commands.h"

extern const struct operation failover_test_operation;

int failover_test_run(const struct invocation *invocation, json_t **result, struct error *error);
void failover_test_print(const struct invocation *invocation, json_t *result);
