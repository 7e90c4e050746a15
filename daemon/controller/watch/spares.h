/* Global spares: drives that wait, outside every pool, for the first pool that needs one.
 *
 * A spare is known by its label, which has a reserved pool id and a random tag, and is ours only if
 * that tag is on the shelf (shelf.h). Its path says where to look first. It is not held open. All
 * on the main thread. */
#pragma once

#include "controller/command.h"

/* `spare add` and `spare remove` without a pool. The second gives -ENOENT if there is no such. */
int WAITS spares_add(struct command *command);
int WAITS spares_remove(struct command *command);

enum { NO_SUCH_SPARE = -ESRCH };

/* Replaces data drive `drive_id` with the global spare that `name` leads to, or with NULL, the
 * one that suits best. The pool is open and locked, and its record is updated.
 *   NO_SUCH_SPARE  `name` is no global spare, or none will do; `error` is not set */
int WAITS spares_take(struct kept_pool *kept, const char *name, unsigned drive_id,
                      struct error *error);

/* For a drive that is to be formatted, and has a label. Even --force does not take a spare.
 *   -EBUSY   it is a global spare; the message is whole
 *   -EEXIST  it has the label of one that is not on the shelf; the message says just that
 *   0        it has another label, and `error` is not set */
int WAITS spares_check_label(struct controller *controller, const char *name,
                             const struct pool_identity *identity, struct error *error);

/* True of a global spare, whoever's it is. It has no name, and is no pool to import. */
bool spares_own_label(const struct pool_identity *identity);
