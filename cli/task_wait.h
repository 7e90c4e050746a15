/* `lunctl task wait`. It polls, so it needs nothing of the controller that a takeover would lose.
 */
#pragma once

#include "cli/commands.h"

extern const struct operation task_wait_operation;

/* The result is {"tasks": [TASK], "lost": [LOSS]}: the tasks that it waited for or that make it
 * fail, and what their pools have lost. */
int task_wait_run(const struct invocation *invocation, json_t **result, struct error *error);
void task_wait_print(const struct invocation *invocation, json_t *result);
