/* The message that an export sends to a volume. */
#pragma once

#include "common/list.h"

/* Exports cut larger reads and writes into pieces. */
#define REQUEST_MAX_DATA_BYTES MIB

enum request_operation {
    REQUEST_READ,
    REQUEST_WRITE,
    REQUEST_FLUSH,    /* Covers every change answered before it, whoever sent it. */
    REQUEST_ZERO,     /* Trim and write-zeroes alike: afterwards the range reads as zeros. */
    REQUEST_PREFETCH, /* Bring the range into the SSD cache, if there is one. */
    REQUEST_EXTENTS,
};

enum request_flag {
    REQUEST_FUA = 1,
    REQUEST_NO_HOLE = 2, /* With REQUEST_ZERO: keep the space reserved. */
};

struct volume_record;

struct volume_extent {
    uint64_t length;
    bool hole, zero;
    bool changed; /* See `base`. */
};

struct request {
    enum request_operation operation;
    unsigned flags;
    uint64_t offset,
        length; /* Whole sectors inside the volume, and not empty, except for a flush. */
    void *data; /* Aligned to a block. A write leaves it unchanged. */
    uint64_t preceding_bytes; /* Of a piece: how much of the host's request comes before it. */

    /* REQUEST_EXTENTS: the room in `extents` going in, and how many were found coming out. They
     * start at `offset`, there is at least one, and they may cover less than `length`. */
    struct volume_extent *extents;
    size_t extent_count;
    /* If not NULL, a related snapshot that stays open meanwhile. The extents then say only which
     * blocks may differ from its. */
    const struct volume_record *base;

    bool cancelled; /* See volume_cancel. */
    /* It is about to wait for space in a full pool. Must not wait; may be NULL. */
    void (*steps_aside)(const struct request *request);
};
