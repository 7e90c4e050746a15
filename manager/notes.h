/* Changes that the manager makes itself, on their way into lund's event log. Each waits as a file
 * in the state directory, so it can be made by a command, and while lund is down. */
#pragma once

#include "manager/manager.h"

/* Takes `arguments`. `user` has made the change. */
void note_leave(const struct manager *manager, enum operation_id id, json_t *arguments,
                const char *user);

/* Hands them to lund from now on, the oldest first. */
void notes_start(struct manager *manager);
