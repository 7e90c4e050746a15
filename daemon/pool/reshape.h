/* Changing a pool's shape. A change is recorded in one root, and the data follows in the
 * background. One that is given during another changes its target. The usable size is the new one
 * at once.
 *
 * What does not fit is refused with -ENOSPC and the numbers, and nothing is changed. In a pool that
 * is nearly full, a change may first wait up to a minute for room to work in.
 *
 * A pool that survives the loss of a failure domain keeps a width that does so, if there is one,
 * unless a migration names another. */
#pragma once

#include "pool/exposure.h"

/* Adds data drives, and takes in the space of those that have grown; `count` may be 0. Owns the
 * devices. A pool of the default width gets the default width for its new number of drives. */
int WAITS pool_grow(struct pool *pool, struct device **devices, unsigned count,
                    struct error *error);

/* The drives stay, `leaving`, until they are empty. Then their labels are erased. */
int WAITS pool_remove_drives(struct pool *pool, const unsigned *ids, unsigned count,
                             struct error *error);

/* A zero in `shape` keeps what the pool has, as far as the level allows. `plan` gets the outcome.
 * So does `exposure`, unless it is NULL. With `dry_run`, nothing is changed. */
int WAITS pool_migrate(struct pool *pool, const struct pool_shape *shape, bool dry_run,
                       struct pool_plan *plan, struct exposure *exposure, struct error *error);
