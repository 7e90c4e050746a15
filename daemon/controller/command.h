/* Runs the operations of docs/control.md. */
#pragma once

#include "common/names.h"
#include "common/operations.h"
#include "controller/intake.h"

/* Takes a request as it was sent, and gives its answer: a result or an error. */
json_t *WAITS command_answer(struct controller *controller, const char *request, size_t length);

json_t *command_error_answer(const char *message);

/* What a handler gets. It returns 0 having set `result`, or a negative errno having set `error`. */
struct command {
    struct controller *controller;
    const json_t *arguments; /* Checked. */
    struct volume_name volume;
    struct kept_pool *kept; /* The pool that the arguments name, for handlers that ask for it. */
    json_t *result;
    struct error error;
};

/* Locks the command's pool for a change. Fails, unlocked, if it has gone or lund is stopping. */
int WAITS command_lock(struct command *command);

/* Fills `names` with the "drives" argument, and returns how many there are. */
unsigned command_drives(const struct command *command, const char *names[POOL_MAX_DRIVES]);

/* Takes those drives for formatting, as intake_take does. */
int WAITS command_take_drives(struct command *command, uint64_t min_bytes, struct intake *intake);

/* Runs a handler on the worker of the command's pool, or says why the pool is not open. */
int WAITS command_visit(struct command *command, int (*handler)(struct command *));

/* These run on the main thread. */
int WAITS command_pool_create(struct command *command);
int WAITS command_pool_import(struct command *command);
int WAITS command_pool_export(struct command *command);
int WAITS command_pool_destroy(struct command *command);
int WAITS command_cache_add(struct command *command);
int WAITS command_cache_show(struct command *command);
int WAITS command_cache_set(struct command *command);
int WAITS command_cache_replace(struct command *command);
int WAITS command_cache_remove(struct command *command);
int WAITS command_detach(struct command *command);

/* These run on the pool's worker, and of `kept` may touch only the service. */
int WAITS command_volume_create(struct command *command);
int WAITS command_volume_show(struct command *command);
int WAITS command_volume_lost(struct command *command);
int WAITS command_volume_set(struct command *command);
int WAITS command_volume_resize(struct command *command);
int WAITS command_volume_rename(struct command *command);
int WAITS command_volume_destroy(struct command *command);
int WAITS command_attach(struct command *command);

/* Adds a pool for create or import, as the command's `kept`: locked, and hidden from users. */
int WAITS command_add_pool(struct command *command, struct pool_id id, const char *name);
/* Notes in the state file that its command has begun. */
int WAITS command_record_pool(struct command *command, enum unfinished unfinished);
/* Unlocks it. If it was opened it is listed and is the result; if not, it is forgotten. */
void WAITS command_finish_pool(struct command *command);
