/* A pool's drives as they fail, come back, and are stood in for.
 *
 * The pool heals by itself with the drives that it has. It opens none: the caller finds those that
 * are awaited, and offers them. Functions that take a device own it, and close it if they fail. */
#pragma once

#include "pool/pool.h"

/* Takes an online drive out of service until it is readmitted by order. Refused with -EBUSY if the
 * pool cannot do without it. On a drive that is out already, it only keeps it from returning. */
int WAITS pool_fail_drive(struct pool *pool, unsigned id, struct error *error);

/* From when, on the loop's clock, a drive that is out should be offered if it is found. NEVER if it
 * is online, is barred, or is still held because it may yet answer. The options' `changed` is
 * called when this changes. */
uint64_t pool_awaits_drive_from(const struct pool *pool, unsigned id);

/* Puts the member that `device` turns out to be back in service, and it catches up. `by_order` also
 * takes one that is barred or whose time has not come. A drive that hangs takes the stall time.
 *   -ENOENT    it is no member
 *   -EEXIST    that member is online, or still held: this is a copy
 *   -ENOTUNIQ  it has been used without the pool, and holds other data; it is then barred
 *   -EAGAIN    it is barred, or its time has not come
 *   others     it is too small, or fails to write */
int WAITS pool_readmit_drive(struct pool *pool, struct device *device, bool by_order,
                             struct error *error);

/* Formats the devices as the pool's own spares. Each must be large enough for one of its drives. */
int WAITS pool_add_spares(struct pool *pool, struct device **devices, unsigned count,
                          struct error *error);
int WAITS pool_remove_spare(struct pool *pool, unsigned id, struct error *error);

/* The size that a spare needs to stand in for this data drive, or for the one that it replaces.
 * 0 if it has gone. */
uint64_t pool_spare_bytes_for(const struct pool *pool, unsigned id);

/* How well a spare at `path` would suit, in the failure domain `given` or else its default, as a
 * stand-in for data drive `id`. Lower is better. An `id` of POOL_MAX_DRIVES stands for the drives
 * that want a spare, and gives SPARE_NEEDLESS if one of the pool's own suits them as well. */
unsigned pool_rank_spare(const struct pool *pool, unsigned id, const char *path, const char *given);

/* From the first on, the pool would no longer survive the loss of some domain. */
enum { SPARE_EXPOSES = 1000, SPARE_NEEDLESS = 2000 };

/* Puts drives in the failure domain `name`, or in their default ones if that is empty. Data that is
 * then in the wrong place moves in the background. Refusals are those of reshape.h. */
int WAITS pool_set_domain(struct pool *pool, const unsigned *ids, unsigned count, const char *name,
                          struct error *error);

/* Formats `device`, and moves all that data drive `id` holds to it in the background. That drive
 * stays, `leaving`, until it is empty; then it is removed and its labels are erased. It need not be
 * online. With a NULL `device`, the spare of the pool that suits best is taken: -ENOENT if
 * there is none. */
int WAITS pool_replace_drive(struct pool *pool, unsigned id, struct device *device,
                             struct error *error);
/* The same, with spare `spare_id` of this pool. */
int WAITS pool_replace_with_spare(struct pool *pool, unsigned id, unsigned spare_id,
                                  struct error *error);
