/* The header of a commit: the changes that it makes, as a list of records. */
#pragma once

#include "map/map.h"
#include "pool/stored_records.h"
#include "raid/commit.h"

/* The keys of the first three have a volume's number in place of a layer. Which layer that is
 * depends on the record's place in the log: so a snapshot has no write to wait for. */
enum record_type {
    RECORD_DATA = 1, /* `count` blocks from `key`. Their checksums follow. */
    RECORD_HOLE,     /* `count` blocks from `key` read as zeros, and take no space. */
    RECORD_RESERVE,  /* The same, but they keep their space. */
    RECORD_VOLUME,   /* A volume is created, changed or rolled back. A stored_volume follows. */
    RECORD_DESTROY,  /* Snapshot `key` is gone; or that volume is, with its snapshots. */
    /* Stands for a commit outside the log, whose row is the low half of `key` and whose block count
     * is the high half. Then come `count` bytes: its header, from `successor` to its last record.
     */
    RECORD_BYPASS,
    RECORD_SNAPSHOTS, /* `count` of stored_snapshot follow. */
    RECORD_HOST,      /* A stored_host follows. */
};

struct record {
    le64 key;
    le64 count : 56;
    le64 type : 8;
    le64 payload[];
};

/* A commit outside the log has zeros from `epoch` to `flushed_below`, and only data records. If it
 * bypassed the log, its `successor` is its own segment. The mover's keys end in a layer. */
struct header {
    struct commit_head head;
    le64 epoch, sequence;
    le64 flushed_below; /* Commits with lower sequences were durable before this was written. */
    struct segment_descriptor successor; /* Where the log goes on when this segment is full. */
    le32 record_bytes;
    le16 last_record;  /* Where it starts in `records`. */
    le16 ends_segment; /* 1 if the log goes on in the successor, whatever room is left here. */
    uint8_t records[3760];
};
static_assert(sizeof(struct header) == BLOCK_BYTES, "a header fills one block");

/* With its payload. */
size_t record_size(enum record_type type, uint64_t count);

/* NULL if there is no room for it and its payload. */
struct record *header_add_record(struct header *header, enum record_type type, uint64_t key,
                                 uint64_t count);

/* Describes the commit's next block of data. Returns where its checksum is kept, or NULL if there
 * is no room. */
le64 *header_add_block(struct header *header, uint64_t key, uint64_t checksum);

/* Whether one more block would still leave the header small enough for a RECORD_BYPASS. */
bool header_can_grow_outside_log(const struct header *header);

/* Adds a RECORD_BYPASS for `outside`. False if there is no room. */
bool header_add_bypass(struct header *header, const struct header *outside);
/* Gives that header back, unsealed. */
void header_from_bypass(const struct record *record, struct header *outside);

/* The first record if `previous` is NULL, and NULL after the last. */
const struct record *header_next_record(const struct header *header, const struct record *previous);

/* Fills in one entry for each block of data. */
void header_list_blocks(const struct header *header, const struct segment *segment,
                        struct map_entry *entries);

/* Whether the records make sense, and agree with the block count. */
bool header_is_sound(const struct header *header);
