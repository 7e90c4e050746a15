/* What the commands that change a pool's drives or shape share. On the main thread. */
#pragma once

#include "controller/command.h"

/* What a command carries to the pool's worker. */
struct change {
    struct command *command;
    unsigned ids[POOL_MAX_DRIVES], id_count; /* The members that it is about. */
    struct intake intake;
};

typedef int change_step(struct pool *pool, struct change *change);

/* Runs `make` if the command's pool, which is locked, is open. Its record is true before and after.
 * Unless `make` gives a result, that is the POOL. */
int WAITS change_make(struct command *command, int (*make)(struct change *change));

/* Runs a step on the pool's worker. */
int WAITS change_visit(struct change *change, change_step *step);

/* Takes the drives that `intake` names, and gives them to a step, which then owns them. */
int WAITS change_add_drives(struct change *change, change_step *step);

/* A dry run of taking the "drives" argument. The command's pool is locked and open; or it has none,
 * and they are tried for a new pool of this name. */
int WAITS change_try_drives(struct command *command, const char *pool, uint64_t min_bytes);

/* The pool may come to need these drives before its record names them. */
void WAITS change_remember_drives(struct kept_pool *kept, const struct intake *intake);
