/* How a pool keeps able to lose a failure domain. See drive/domain.h for the terms.
 *
 * A formation takes the cover from each drive for which it cannot keep the promise, in the root
 * that records it. The healer moves the columns that crowd a domain. Once no segment of the last
 * checkpoint does, the steward covers the domain's drives again. */
#pragma once

#include "pool/exposure.h"
#include "pool/plan.h"

static inline bool domains_lists(const struct drive *drive)
{
    return drive->role == DRIVE_DATA && !drive->leaving;
}

/* Those drives by rising id, grouped by the names of their domains, and without sizes. Unless
 * `stand_ins` is NULL, it has for each id a drive whose domain counts in its place, or NULL. */
struct plan_drives domains_list(const struct drive_set *set, const struct drive *const *stand_ins);

/* Puts them in equal spans, with each domain as evenly over those as can be. */
void domains_deal(struct plan_drives *drives, unsigned spans);

/* Gives the plan the widest width, up to its own, at which it is not exposed. False if there is
 * none. Its sizes are left as they are. */
bool domains_narrow(struct pool_plan *plan, const struct plan_drives *drives);

/* Marks, by number, the domains that cannot be covered under a plan and its working plan. */
void domains_find_uncoverable(const struct drive_set *set, const struct pool_plan *plan,
                              const struct pool_plan *working, bool uncoverable[POOL_MAX_DRIVES]);

/* Some domain needs cover to be lost, and will get it when its segments have been seen to. */
bool domains_await_cover(const struct pool *pool);

/* These two are for the steward, and true if they have changed something. */
/* Covers the drives that can be. */
bool WAITS domains_cover(struct pool *pool);
/* Has placement follow the names, where a drive's has changed with its path. */
bool WAITS domains_follow_paths(struct pool *pool);

/* For these data drives in this plan, and the write-back cache that `cache` has. */
void domains_foresee(const struct drive_set *set, const struct pool_plan *plan,
                     const struct drive_set *cache, struct exposure *exposure);
