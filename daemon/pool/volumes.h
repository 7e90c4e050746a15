/* The volumes that a pool records, and their settings. */
#pragma once

#include "pool/pool.h"

/* Zero means none. */
struct qos_limits {
    uint64_t max_iops, burst_iops, burst_seconds, max_bytes_per_second;
    uint64_t min_iops;
};

enum when_full { WHEN_FULL_WAIT, WHEN_FULL_ERROR };

struct volume_settings {
    char name[NAME_MAX_BYTES + 1]; /* Without the pool's. */
    uint64_t size_bytes;           /* Whole sectors. */
    bool thick;
    bool uncached; /* Its data never goes to the SSD cache. */
    enum when_full when_full;
    struct qos_limits limits;
};

/* A volume's number is below this, and stays the same for its life. */
enum { VOLUME_NUMBERS = 4096 };

struct volume_record {
    unsigned number;
    uint64_t tag; /* Random: tells it from any other volume, past or present. */
    struct volume_settings settings;
};

/* NULL if there is none. A record stays at its address, and current, until it is destroyed. */
const struct volume_record *pool_volume(const struct pool *pool, unsigned number);
const struct volume_record *pool_find_volume(const struct pool *pool, const char *name);

/* What the volume takes from the pool: its whole size if it is thick. */
uint64_t pool_volume_used_bytes(const struct pool *pool, unsigned number);

/* Counts the volume's cache hits and misses on `meter` from now on, or nowhere if it is NULL. */
void pool_meter_volume(struct pool *pool, unsigned number, struct meter *meter);

/* These check what depends on the pool: that the name is free, the size and the number of volumes
 * within their limits, and that a thick volume fits. The caller has checked the name and QoS. */
int WAITS pool_create_volume(struct pool *pool, const struct volume_settings *settings,
                             struct error *error);
/* To change a volume, see volume_change. */
int WAITS pool_change_volume(struct pool *pool, unsigned number,
                             const struct volume_settings *settings, struct error *error);
/* The volume is not open. */
int WAITS pool_destroy_volume(struct pool *pool, unsigned number, struct error *error);

struct lost_range {
    uint64_t offset, length;
};

/* Finds the volume's first bytes from `offset` on that are known to be lost. It reads the map up to
 * there, so it can take long. False if there are none. */
bool WAITS pool_find_lost(struct pool *pool, unsigned number, uint64_t offset,
                          struct lost_range *range);
