/* The CACHE of docs/control.md. */
#pragma once

#include "controller/controller.h"

/* What a pool has of the `memory` setting, and how many pools that is divided among. */
struct memory_share {
    uint64_t bytes;
    unsigned pool_count;
};

/* On the main thread. */
struct memory_share memory_share_of(const struct kept_pool *kept);

/* On the pool's worker. Gives a new reference, which is a JSON null if there is no cache. */
json_t *report_cache(const struct pool *pool, struct memory_share memory);

/* For a pool whose `write_back.awaited` is set. Returns -ENOMEDIUM. */
int explain_stalled_drain(const struct pool_report *report, struct error *error);
