/* A set for drives that are on their way into a pool, or out of it. What befalls them there is
 * nothing to the pool. */
#pragma once

#include "pool/root.h"

struct porch {
    struct pool *pool;
    struct drive_set set;
    bool has_leavers; /* Fibers may still point to those. */
};

struct porch *porch_create(struct pool *pool);
/* Closes the devices of the drives that are still in it. */
void WAITS porch_destroy(struct porch **porch);
#define AUTO_PORCH CLEANUP(porch_destroy)

/* The device, behind a guard that gives up on it after the pool's stall time. */
struct device *porch_guard(const struct pool *pool, struct device *device);

/* Adds a device to `set` as a new member, not yet labelled. */
struct drive *porch_enlist(struct drive_set *set, unsigned id, enum drive_role role,
                           struct device *device);

/* Owns the devices, and gives them ids that the pool does not use. Nothing is written.
 *   -E2BIG  the pool has too many drives
 *   -ELOOP  one of them leads to a volume of this pool */
int WAITS porch_receive(struct porch *porch, enum drive_role role, struct device **devices,
                        unsigned count, struct error *error);

/* Labels the drives of `set` as the pool's. They stay free for others until a root lists them. */
int WAITS porch_format(struct pool *pool, struct drive_set *set, struct error *error);

/* Gives the drives the pool's root as it stands, so that a crash leaves none of them more than one
 * behind. The caller holds the root's mutex. */
int WAITS porch_brief(struct porch *porch, struct error *error);

/* Moves its drives into the pool. */
void porch_admit(struct porch *porch);

/* Moves a drive out of the pool. The caller holds the root's mutex, and stores a root next. */
void porch_take_leaver(struct porch *porch, struct drive *drive);

/* For pool_store_root: erases the keys of those drives while the last root still lists them. After
 * a crash, nothing would find them otherwise. */
void WAITS porch_disarm_leavers(struct pool *pool);

/* For drives that a durable root has let go: erases their labels, and tells of it. */
void WAITS porch_see_off(struct porch *porch);
