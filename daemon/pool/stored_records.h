/* Volumes, snapshots and hosts, as the log and the catalog hold them. */
#pragma once

#include "common/limits.h"
#include "drive/stored.h"

struct stored_volume {
    char name[64];
    le64 tag, size_bytes;
    le64 min_iops, max_iops, burst_iops, burst_seconds, max_bytes_per_second;
    le64 created_at, origin_tag;
    le16 number, family, layer;
    le16 parent; /* Of that layer, if the record makes it. */
    le16 keep[3];
    uint8_t thick, when_full, uncached, shared;
    uint8_t unused[6];
    uint8_t grants[MAX_HOSTS / 4];
};
static_assert(sizeof(struct stored_volume) == 224, "the format fixes a volume");

struct stored_snapshot {
    char name[64]; /* Without its volume's. */
    le64 tag, size_bytes, created_at;
    le16 number, volume;
    le16 layer; /* In the log, the one that its volume goes on in. In the catalog, its own. */
    le16 periods;
};
static_assert(sizeof(struct stored_snapshot) == 96, "the format fixes a snapshot");

struct stored_host {
    char name[64]; /* Empty to free the slot. */
    le16 slot, range_count;
    uint8_t unused[4];
    uint8_t ranges[HOST_MAX_RANGES][17];
};
static_assert(sizeof(struct stored_host) == 208, "the format fixes a host");
