/* The commands that lose data ask first, and say what would be lost. */
#pragma once

#include "cli/commands.h"

/* Runs a destroy, an erase or a rollback, if it has --yes or the user agrees. */
int consent_run(const struct invocation *invocation, json_t **result, struct error *error);
