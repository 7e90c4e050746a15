/* lund.conf: what belongs to the host. Plain data, so a copy outlasts a reload. */
#pragma once

#include "common/limits.h"
#include "common/paths.h"
#include "controller/listener.h"
#include "pool/pool.h"

enum { CONFIG_MAX_PATTERNS = 32, CONFIG_MAX_ADDRESSES = 8 };

struct config {
    uint64_t memory_bytes;    /* For all pools together. */
    uint64_t map_cache_bytes; /* A cap on each pool's. */
    uint64_t max_log_bytes, spin_microseconds;
    uint64_t drive_wait_seconds, stop_timeout_seconds, frozen_timeout_seconds;
    struct pool_timeouts timeouts;
    uint64_t max_connections;
    gid_t control_group, nbd_group; /* Or NO_GROUP. */

    char patterns[CONFIG_MAX_PATTERNS][DRIVE_PATH_MAX_BYTES + 1];
    unsigned pattern_count;
    struct tcp_address addresses[CONFIG_MAX_ADDRESSES];
    unsigned address_count;

    char smartctl[DRIVE_PATH_MAX_BYTES + 1]; /* The program's path or name; "" for none. */
    uint64_t smart_interval_seconds;
};

/* Blocks. With a NULL `path` it reads the lund.conf of `paths`, which need not exist. */
int config_load(const char *path, const struct paths *paths, struct config *config,
                struct error *error);
