/* Runs the operations of docs/control.md on this controller. forwarding.h finds the right one. */
#pragma once

#include "common/names.h"
#include "common/operations.h"
#include "controller/intake.h"
#include "controller/report.h"

/* What a handler gets. It returns 0 having set `result`, or a negative errno having set `error`.
 * With POOL_ELSEWHERE it has changed nothing, and is run again: where `kept` is, or without one, by
 * the peer. */
struct command {
    struct controller *controller;
    const json_t *arguments; /* Checked. */
    bool placed;             /* A pool that it adds belongs here. */
    bool passive;            /* A report starts no checkpoint to make used space exact. */
    struct volume_name volume;
    struct kept_pool *kept; /* The pool that the arguments name, for handlers that ask for it. */
    json_t *result;
    struct error error;
};

/* Drop `kept` and `result` afterwards. */
int WAITS command_run(struct command *command, enum operation_id id);

/* Some changes take effect only some time after they are recorded. This gives the result of such a
 * one, on its pool's owner of the moment, or -EINPROGRESS. */
bool command_settles_later(enum operation_id id, const json_t *arguments);
int WAITS command_poll(struct command *command, enum operation_id id);

/* Locks the command's pool for a change. Fails, unlocked, if it has gone or is elsewhere, or if
 * lund is stopping. */
int WAITS command_lock(struct command *command);

/* Fills `names` with the "drives" argument, and returns how many there are. */
unsigned command_drives(const struct command *command, const char *names[POOL_MAX_DRIVES]);
/* The same into an intake, with their failure domains. */
void command_list_drives(const struct command *command, struct intake *intake);

/* Takes those drives for formatting, as intake_take does. */
int WAITS command_take_drives(struct command *command, uint64_t min_bytes, struct intake *intake);

/* Finds the member of the command's pool that a user means by a path in any spelling, an id or a
 * serial number. One that is out is also known by its label, wherever it has turned up. The pool is
 * locked. `member` is a copy from its record. */
int WAITS command_find_member(struct command *command, const char *name, struct member *member);

/* Runs a handler on the worker of the command's pool, or says why the pool is not open. */
int WAITS command_visit(struct command *command, int (*handler)(struct command *));

/* Every POOL, or that of the command's pool. */
json_t *WAITS command_chosen_pools(const struct command *command, enum report_detail detail);

/* Gives as the result one list of every POOL, joined, or that of the command's pool. */
int WAITS command_list_part(struct command *command, const char *part, enum report_detail detail);

/* These run on the main thread. */
int WAITS command_pool_create(struct command *command);
int WAITS command_pool_import(struct command *command);
int WAITS command_pool_export(struct command *command);
int WAITS command_pool_destroy(struct command *command);
int WAITS command_pool_unlock(struct command *command);
int WAITS command_pool_rekey(struct command *command);
int WAITS command_pool_erase(struct command *command);
int WAITS command_pool_handover(struct command *command);
int WAITS command_pool_kill_owner(struct command *command);
int WAITS command_pool_grow(struct command *command);
int WAITS command_pool_migrate(struct command *command);
int WAITS command_pool_set(struct command *command);
int WAITS command_drive_set(struct command *command);
int WAITS command_drive_fail(struct command *command);
int WAITS command_drive_replace(struct command *command);
int WAITS command_drive_remove(struct command *command);
int WAITS command_spare_add(struct command *command);
int WAITS command_spare_remove(struct command *command);
int WAITS command_task_cancel(struct command *command);
int WAITS command_cache_add(struct command *command);
int WAITS command_cache_show(struct command *command);
int WAITS command_cache_set(struct command *command);
int WAITS command_cache_replace(struct command *command);
int WAITS command_cache_remove(struct command *command);
int WAITS command_cache_settled(struct command *command);
int WAITS command_snapshot_list(struct command *command);
int WAITS command_volume_grant(struct command *command);
int WAITS command_advise(struct command *command);
int WAITS command_detach(struct command *command);
/* With `kept` held and locked, but perhaps not open. The argument "member" names the drive, and the
 * result is the POOL. */
int WAITS command_drive_online(struct command *command);
/* Without `kept`. */
int WAITS command_pool_check(struct command *command);
int WAITS command_spare_list(struct command *command);
int WAITS command_events(struct command *command);
int WAITS command_host_create(struct command *command);
int WAITS command_host_list(struct command *command);
int WAITS command_host_show(struct command *command);
int WAITS command_host_set(struct command *command);
int WAITS command_host_destroy(struct command *command);

/* These run on the pool's worker, and of `kept` may touch only the service. */
int WAITS command_volume_create(struct command *command);
int WAITS command_volume_show(struct command *command);
int WAITS command_volume_lost(struct command *command);
int WAITS command_volume_set(struct command *command);
int WAITS command_volume_resize(struct command *command);
int WAITS command_volume_rename(struct command *command);
int WAITS command_volume_destroy(struct command *command);
int WAITS command_volume_clone(struct command *command);
int WAITS command_volume_revoke(struct command *command);
int WAITS command_volume_disconnect(struct command *command);
int WAITS command_snapshot_create(struct command *command);
int WAITS command_snapshot_rollback(struct command *command);
int WAITS command_attach(struct command *command);
int WAITS command_pool_scrub(struct command *command);
int WAITS command_task_pause(struct command *command);
int WAITS command_task_resume(struct command *command);

/* Adds a pool for create or import, as the command's `kept`: locked, and hidden from users. */
int WAITS command_add_pool(struct command *command, struct pool_id id, const char *name);
/* Notes in the state file that its command has begun. */
int WAITS command_record_pool(struct command *command, enum unfinished unfinished);
/* Unlocks it. If it was opened it is listed and is the result; if not, it is forgotten. */
void WAITS command_finish_pool(struct command *command);
