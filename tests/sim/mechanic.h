/* The one who changes a pool's drives and its shape, and what the scenarios about that share.
 *
 * Here a drive's place is not fixed, so bad luck goes by the protection that the pool claims to
 * have. If it claims too much, data is lost and the trial fails. */
#pragma once

#include "pool/members.h"
#include "pool/reshape.h"
#include "pool/tasks.h"
#include "tests/sim/admin.h"
#include "tests/sim/faults.h"
#include "tests/sim/host.h"

/* A formatted pool with the default timeouts, blank drives beside it, and a thick volume that is
 * written all over and takes this share of it. With 0 the volume is tiny. */
struct rig *WAITS mechanic_start(enum raid_level level, unsigned blanks, unsigned percent_full);
/* The same, for a rig that has yet to be formatted. */
void WAITS mechanic_set_up(struct rig *rig, unsigned blanks, unsigned percent_full);

/* As rig_create, with exactly so many drives. */
struct rig *WAITS mechanic_create_rig(struct pool_shape shape, unsigned drives);

/* Any data drive that is not leaving, and any that is none of the pool's; or NULL. */
struct member *mechanic_pick_member(struct rig *rig);
struct member *mechanic_pick_blank(struct rig *rig);

/* Each gives the pool's answer. A refusal is no fault, as long as it says why. */
int WAITS mechanic_grow(struct rig *rig, unsigned count);
int WAITS mechanic_add_spare(struct rig *rig, struct member *blank);
int WAITS mechanic_replace(struct rig *rig, struct member *old, struct member *blank);
/* At level 10, with the rest of its mirror. */
int WAITS mechanic_remove(struct rig *rig, struct member *member);
int WAITS mechanic_migrate(struct rig *rig, struct pool_shape shape);
struct pool_shape mechanic_any_shape(struct rig *rig, enum raid_level level);

/* Any of those, or anything else that a user can do to drives and tasks. */
void WAITS mechanic_do_something(struct rig *rig);

/* Whether the pool, by its own account, can lose this drive besides those that are in trouble. */
bool mechanic_may_lose(struct rig *rig, const struct member *member);
/* Takes away as many as that allows, and says how many. */
unsigned mechanic_lose_most(struct rig *rig);
/* As faults_begin. */
void mechanic_begin_faults(struct rig *rig, unsigned rate, bool deceit);

bool mechanic_is_under_way(struct rig *rig, enum task_kind kind);
/* Waits until no task is under way, or the pool is dead. */
void WAITS mechanic_await_tasks(struct rig *rig);

/* Closes the pool, and checks it without writing. */
struct check_report WAITS mechanic_check(struct rig *rig);

/* The pool has all its redundancy, nothing on its drives is wrong, and it can spare what its level
 * says. Destroys the rig. */
void WAITS mechanic_finish(struct rig *rig);
