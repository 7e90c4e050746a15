/* A device whose requests can be given up, around one that may hang.
 *
 * Nothing can call back a request that the kernel or a server has. So the inner device never gets
 * the caller's memory: it gets a bounce buffer, or kept blocks, and may take as long as it likes.
 * Time during which the loop itself did not run is not held against a device. */
#pragma once

#include "drive/device.h"

/* Bounce buffers for several guards. A guard whose share is in use queues its requests, but can
 * always have one in flight. */
struct bounce_pool;

struct bounce_pool *bounce_pool_create(size_t bytes);
/* It lasts until its last guard has gone. Takes NULL too. */
void bounce_pool_drop(struct bounce_pool *pool);

/* Owns `inner`. Closing it does not wait for requests that were given up, unless the inner device
 * can abort them: that is closed when the last has ended. `pool` may be NULL. */
struct device *guard_wrap(struct device *inner, struct bounce_pool *pool);

/* A guard whose requests end with -ETIMEDOUT once one has taken this long. With 0 they never do. */
struct device *guard_with_patience(struct device *inner, uint64_t patience_ns);

/* NULL if the device is not one. */
struct guard *guard_of(struct device *device);
struct device *guard_inner(const struct guard *guard);

void guard_set_patience(struct guard *guard, uint64_t patience_ns);

/* In place of a patience: `look` runs many times a second while the inner device has requests, and
 * once more after the last, and when it is lost. It must not wait. */
void guard_watch(struct guard *guard, void (*look)(void *context), void *context);

struct guard_pace {
    bool busy;
    uint64_t longest_wait_ns;     /* Of the requests that the inner device has. */
    uint64_t longest_transfer_ns; /* The same, without flushes. */
    uint64_t typical_ns;          /* Of recent transfers. */
    uint64_t last_read_ns;        /* NEVER if none has ended since guard_give_up. */
    uint64_t quickest_ns;         /* Of all transfers. NEVER before the first. */
    bool lost;                    /* The inner device is gone. */
};

struct guard_pace guard_pace(const struct guard *guard);

/* Ends the pending requests, or only the hasty ones, with -ETIMEDOUT. */
void guard_give_up(struct guard *guard, bool only_hasty);

/* If the inner device is idle, times a read of the block at `offset`, which nobody waits for. */
void guard_probe(struct guard *guard, uint64_t offset);
