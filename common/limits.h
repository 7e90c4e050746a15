/* The limits that users can meet. Past one, the answer is a refusal that names it. */
#pragma once

#include "common/base.h"

enum {
    NAME_MAX_BYTES = 63, /* Of a pool, or of a volume without its pool. */
    VOLUME_NAME_MAX_BYTES = 2 * NAME_MAX_BYTES + 1, /* "db", or a snapshot's "db@monday". */
    DRIVE_PATH_MAX_BYTES = 511,
    DRIVE_SERIAL_MAX_BYTES = 63,
    POOL_MAX_DATA_DRIVES = 128,
    POOL_MAX_CACHE_DRIVES = 8,
    POOL_MAX_DRIVES = 192, /* In all roles together. */
    POOL_MAX_WIDTH = 32,
    POOL_MAX_VOLUMES = 1024,
    VOLUME_MAX_SNAPSHOTS = 1024,
    POOL_MAX_SNAPSHOTS = 32768, /* A pool of small drives takes fewer. */
    MAX_SNAPSHOTS_AT_ONCE = 32,
    MAX_HOSTS = 256,
    HOST_MAX_RANGES = 8,
    MAX_CONNECTIONS = 1024,
};

#define MAX_SCRUB_DAYS 3650

#define DRIVE_MIN_BYTES (128 * MIB)
#define DRIVE_MAX_BYTES (1024 * TIB)
#define CACHE_DRIVE_MIN_BYTES (16 * MIB)
#define STRIP_MIN_BYTES (4 * KIB)
#define STRIP_MAX_BYTES MIB
#define VOLUME_MAX_BYTES (256 * TIB)
