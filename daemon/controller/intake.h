/* Takes the drives that a user named for formatting, once sure that nothing of value is on them. */
#pragma once

#include "controller/controller.h"

struct intake {
    /* The caller sets these. */
    const char *names[POOL_MAX_DRIVES];
    const char *domains[POOL_MAX_DRIVES]; /* Each may be NULL or empty, for its default. */
    unsigned count;
    uint64_t min_bytes;
    bool force; /* Take a drive that holds a file system, or a pool that is not kept here. */
    /* A member of the pool that is out, and that `force` may erase to replace it; or NULL. */
    const struct member *replaced;

    struct device *devices[POOL_MAX_DRIVES]; /* Locked, and open on the pool's worker. */
};

/* From the main thread, while the pool's worker runs. Writes nothing; takes all drives or none. */
int WAITS intake_take(struct kept_pool *kept, struct intake *intake, struct error *error);

/* The result of a dry run. */
json_t *intake_describe(const struct kept_pool *kept, const struct intake *intake);

/* Closes the drives of an intake that will not be used. */
void WAITS intake_release(struct kept_pool *kept, struct intake *intake);
