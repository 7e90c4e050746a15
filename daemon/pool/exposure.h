/* Which failure domains a pool could not lose, and what would change that. */
#pragma once

#include "pool/pool.h"

/* It is too large for a fiber's stack. */
struct exposure {
    unsigned count; /* Of the domains whose drives the pool counts on. */
    struct exposure_domain {
        char label[DRIVE_PATH_MAX_BYTES + 1];
        bool has_name;   /* Or else it is one drive, and the label is its path. */
        bool is_exposed; /* The pool would stop without it. */
    } domains[POOL_MAX_DRIVES];
    bool is_exposed; /* To any. */
    /* With every drive there and all data in its place, it would still be, for its data drives. */
    bool layout_is_exposed;
    bool cache_is_exposed; /* Its write-back cache is all in one domain. */

    /* An exposed layout needs each of these that is set. With neither, it needs more domains. */
    bool order_is_to_blame;   /* Other drives in each span. */
    struct pool_shape remedy; /* This level and width. */
};

/* As its data now lies, and besides the drives that are out. */
void pool_describe_exposure(const struct pool *pool, struct exposure *exposure);

/* Works out the pool that pool_create would make, or says why it would not. `exposure` may be NULL.
 */
int pool_foresee(const struct pool_shape *shape, struct device *const *devices, unsigned count,
                 struct pool_plan *plan, struct exposure *exposure, struct error *error);
