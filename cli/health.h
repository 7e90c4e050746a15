/* What is wrong with an array, and what to do about it. */
#pragma once

#include "cli/commands.h"

/* Fails with the first thing in a status that is not as it should be. */
int health_check(const json_t *status, struct error *error);

/* Prints a line for each thing in a POOL that wants attention. */
void health_advise(const json_t *pool);

/* Whether a DRIVE belongs in a status: it is not simply at work. */
bool drive_is_notable(const json_t *drive);
