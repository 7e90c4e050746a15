/* Runs the commands that change a cache, and shows their progress on standard error. */
#pragma once

#include "cli/commands.h"

int cache_change_run(const struct invocation *invocation, json_t **result, struct error *error);
