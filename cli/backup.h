/* `lunctl volume backup`: keeps a raw image of a volume up to date. See docs/backup.md. */
#pragma once

#include "cli/commands.h"

extern const struct operation backup_operation;

int backup_run(const struct invocation *invocation, json_t **result, struct error *error);
void backup_print(const struct invocation *invocation, json_t *result);
