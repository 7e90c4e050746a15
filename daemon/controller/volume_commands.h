/* What the commands on volumes, snapshots and grants share. These run on the pool's worker. */
#pragma once

#include "controller/command.h"

/* The volume or snapshot that the command names. NULL, with its error set, if there is none. */
const struct volume_record *command_find_record(struct command *command);
struct lun *command_hold_lun(struct command *command);
/* For a change that a device bears on: it may not have been picked up yet. */
struct lun *WAITS command_hold_settled_lun(struct command *command);

/* Whether a second name in the arguments is the command's pool too: its name, or its id. */
bool command_is_about_pool(const struct command *command, const char *name);

/* Changes those settings that the arguments name. */
int command_apply_settings(struct command *command, struct volume_settings *settings);

/* Gives a VOLUME or a SNAPSHOT as the result. `name` is without the pool's. */
int WAITS command_succeed_with_volume(struct command *command, const char *name);
