/* The header of a commit: the changes that it makes, as a list of records. */
#pragma once

#include "map/map.h"
#include "raid/commit.h"

enum record_type {
    RECORD_DATA = 1, /* `count` blocks from `key`. Their checksums follow. */
    RECORD_HOLE,     /* `count` blocks from `key` read as zeros, and take no space. */
    RECORD_RESERVE,  /* The same, but they keep their space. */
    RECORD_VOLUME,   /* Volume `key` is created or changed. A stored_volume follows. */
    RECORD_DESTROY,  /* Volume `key` is gone. */
};

struct record {
    le64 key;
    le64 count : 56;
    le64 type : 8;
    le64 payload[];
};

struct stored_volume {
    char name[64];
    le64 tag, size_bytes;
    le64 max_iops, burst_iops, burst_seconds, max_bytes_per_second;
    le16 number;
    uint8_t thick, when_full;
    uint8_t unused[12];
};
static_assert(sizeof(struct stored_volume) == 128, "the format fixes a volume");

/* The mover's commits are not in the log. They have zeros from `epoch` to `successor`. */
struct header {
    struct commit_head head;
    le64 epoch, sequence;
    le64 flushed_below; /* Commits with lower sequences were durable before this was written. */
    struct segment_descriptor successor; /* Where the log goes on when this segment is full. */
    le32 record_bytes;
    le32 last_record; /* Where it starts in `records`. */
    uint8_t records[3760];
};
static_assert(sizeof(struct header) == BLOCK_BYTES, "a header fills one block");

/* NULL if there is no room for it and its payload. */
struct record *header_add_record(struct header *header, enum record_type type, uint64_t key,
                                 uint64_t count);

/* Describes the commit's next block of data. False if there is no room. */
bool header_add_block(struct header *header, uint64_t key, uint64_t checksum);

/* The first record if `previous` is NULL, and NULL after the last. */
const struct record *header_next_record(const struct header *header, const struct record *previous);

/* Fills in one entry for each block of data. */
void header_list_blocks(const struct header *header, const struct segment *segment,
                        struct map_entry *entries);

/* Whether the records make sense, and agree with the block count. */
bool header_is_sound(const struct header *header);
