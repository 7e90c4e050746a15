/* `lunctl events`. */
#pragma once

#include "cli/commands.h"

extern const struct parameter events_follow;

int events_run(const struct invocation *invocation, json_t **result, struct error *error);
void events_print(const struct invocation *invocation, json_t *events);
