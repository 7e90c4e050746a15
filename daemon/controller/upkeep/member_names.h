/* Which of a pool's drives a user means. On the main thread. */
#pragma once

#include "controller/controller.h"

/* Looks among the members that have this role, or among all with 0, by the rules of
 * command_find_member. Returns how many fit; if that is one, it is in `found`. The pool may be the
 * peer's, and need not be locked. */
unsigned WAITS member_search(const struct kept_pool *kept, enum drive_role role, const char *name,
                             struct member *found);

/* The online member that a path or a URI reaches, or NULL. The pool is locked. */
const struct member *WAITS member_at(const struct kept_pool *kept, const char *path);
