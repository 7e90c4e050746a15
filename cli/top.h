/* `lunctl top`: what the volumes and drives are doing, frame after frame. */
#pragma once

#include "cli/commands.h"

extern const struct operation top_operation;

/* Prints as it goes, and gives no result. */
int top_run(const struct invocation *invocation, json_t **result, struct error *error);
