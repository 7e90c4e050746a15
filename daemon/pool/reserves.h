/* The free segments that are kept back, in this order: for the largest possible checkpoint, for the
 * mover, and as slack in which the mover can work ahead of the writers.
 *
 * What a checkpoint may need grows with the space that volumes may take. So after a change of shape
 * that space is *granted* in steps, as the mover makes room, up to the usable size. */
#pragma once

#include "pool/plan.h"

struct reserves {
    int64_t leaves, trunk; /* Those that are in use count towards these. */
    int64_t mover;
    /* Writers keep pace with the mover below `floor` spare segments; it works up to `target`. */
    int64_t floor, target;
    uint64_t granted_bytes, limit_bytes;
    int64_t ungranted_segments; /* That the rest of the limit would take. */
};

/* For new segments that follow `plan` on the drives of `set`, which may be a sketch, and of which
 * `free_segments` can be placed. It grants `least_bytes`, and as much more as there is room for. */
struct reserves reserves_work_out(const struct raid *raid, const struct drive_set *set,
                                  const struct pool_plan *plan, uint64_t free_segments,
                                  uint64_t least_bytes, uint64_t masks);

/* Of so many free segments, those that no checkpoint could need. */
int64_t reserves_spare(const struct reserves *reserves, const struct raid *raid,
                       const struct pool_plan *plan, uint64_t free_segments);
