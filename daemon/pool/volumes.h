/* The volumes that a pool records, and their settings. A snapshot is a volume too, wherever it is
 * only read: see snapshots.h. */
#pragma once

#include "pool/pool.h"

/* Zero means none. */
struct qos_limits {
    uint64_t max_iops, burst_iops, burst_seconds, max_bytes_per_second;
    uint64_t min_iops;
};

enum when_full { WHEN_FULL_WAIT, WHEN_FULL_ERROR };

enum snapshot_period { PERIOD_HOURLY, PERIOD_DAILY, PERIOD_WEEKLY, PERIOD_COUNT };

/* Two bits for each of the pool's hosts: see hosts.h. */
struct grants {
    uint8_t bits[MAX_HOSTS / 4];
};

struct volume_settings {
    char name[VOLUME_NAME_MAX_BYTES + 1]; /* Without the pool's. */
    uint64_t size_bytes;                  /* Whole sectors. */
    bool thick;
    bool uncached; /* Its data never goes to the SSD cache. */
    enum when_full when_full;
    struct qos_limits limits;
    /* The pool only keeps these three. */
    bool shared;                 /* Several hosts may write to it at once. */
    uint16_t keep[PERIOD_COUNT]; /* How many scheduled snapshots. */
    struct grants grants;
};

/* A volume's number is below the first, and a snapshot's from there to below the second. Each stays
 * the same for life. */
enum { VOLUME_NUMBERS = 4096, RECORD_NUMBERS = VOLUME_NUMBERS + POOL_MAX_SNAPSHOTS };

struct volume_record {
    unsigned number;
    uint64_t tag; /* Random: tells it from any other volume or snapshot, past or present. */
    /* A snapshot's follow its volume's, but for its own size and the name's second part. It is not
     * thick, and has no minimum and no schedule. */
    struct volume_settings settings;
    uint64_t created_at; /* In Unix seconds. */
    uint64_t origin_tag; /* Of the snapshot that a clone was made from, or 0. */

    const struct volume_record *snapshot_of; /* NULL for a volume. */
    unsigned periods; /* A bit for each schedule that a snapshot was taken for. */
};

/* NULL if there is none. A record stays at its address, and current, until it is destroyed. */
const struct volume_record *pool_volume(const struct pool *pool, unsigned number);
/* Takes "db" or "db@monday". */
const struct volume_record *pool_find_volume(const struct pool *pool, const char *name);

/* What a volume takes from the pool, with its snapshots; a thick one counts in full. For a
 * snapshot, what destroying it would free: too little, while pool_is_freeing. */
uint64_t pool_volume_used_bytes(const struct pool *pool, unsigned number);
/* How much of it is no hole, shared or not, as of the last checkpoint. */
uint64_t pool_volume_data_bytes(const struct pool *pool, unsigned number);

/* Counts the volume's cache hits and misses on `meter` from now on, or nowhere if it is NULL. */
void pool_meter_volume(struct pool *pool, unsigned number, struct meter *meter);

/* These check what depends on the pool: that the name is free, the size and the number of volumes
 * within their limits, and that a thick volume fits. The caller has checked the name and QoS. */
int WAITS pool_create_volume(struct pool *pool, const struct volume_settings *settings,
                             struct error *error);
/* To change a volume, see volume_change. */
int WAITS pool_change_volume(struct pool *pool, unsigned number,
                             const struct volume_settings *settings, struct error *error);
/* Destroys a snapshot, or a volume with its snapshots. None of those is open. Clones live on. */
int WAITS pool_destroy_volume(struct pool *pool, unsigned number, struct error *error);

struct lost_range {
    uint64_t offset, length;
};

/* Finds the volume's first bytes from `offset` on that are known to be lost. It reads the map up to
 * there, so it can take long. False if there are none. */
bool WAITS pool_find_lost(struct pool *pool, unsigned number, uint64_t offset,
                          struct lost_range *range);
