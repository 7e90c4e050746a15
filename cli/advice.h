/* The findings of `lunctl advise`. */
#pragma once

#include "cli/commands.h"

void advice_print(const struct invocation *invocation, json_t *findings);
