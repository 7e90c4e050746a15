#include "pool/header.h"

#include <string.h>

#include "pool/blocks.h"

/* What a RECORD_BYPASS holds of a header, besides its records. */
#define BYPASS_FIXED_BYTES (offsetof(struct header, records) - offsetof(struct header, successor))

size_t record_size(enum record_type type, uint64_t count)
{
    switch (type) {
    case RECORD_DATA:
        return sizeof(struct record) + count * sizeof(le64);
    case RECORD_VOLUME:
        return sizeof(struct record) + sizeof(struct stored_volume);
    case RECORD_SNAPSHOTS:
        return sizeof(struct record) + count * sizeof(struct stored_snapshot);
    case RECORD_HOST:
        return sizeof(struct record) + sizeof(struct stored_host);
    case RECORD_BYPASS:
        return sizeof(struct record) + count;
    default:
        return sizeof(struct record);
    }
}

static bool has_room(const struct header *header, size_t bytes)
{
    return header->record_bytes + bytes <= sizeof header->records;
}

struct record *header_add_record(struct header *header, enum record_type type, uint64_t key,
                                 uint64_t count)
{
    if (!has_room(header, record_size(type, count)))
        return NULL;
    struct record *record = (struct record *)&header->records[header->record_bytes];
    *record = (struct record){ key, count, type };
    header->last_record = header->record_bytes;
    header->record_bytes += record_size(type, count);
    return record;
}

le64 *header_add_block(struct header *header, uint64_t key, uint64_t checksum)
{
    struct record *record = (struct record *)&header->records[header->last_record];
    if (record->type == RECORD_DATA && record->key + record->count * KEY_STEP == key &&
        has_room(header, sizeof checksum)) {
        record->count++;
        header->record_bytes += sizeof checksum;
    } else if (!(record = header_add_record(header, RECORD_DATA, key, 1))) {
        return NULL;
    }
    record->payload[record->count - 1] = checksum;
    header->head.block_count++;
    return &record->payload[record->count - 1];
}

bool header_can_grow_outside_log(const struct header *header)
{
    return has_room(header,
                    record_size(RECORD_DATA, 1) + record_size(RECORD_BYPASS, BYPASS_FIXED_BYTES));
}

bool header_add_bypass(struct header *header, const struct header *outside)
{
    struct record *record = header_add_record(
        header, RECORD_BYPASS, (uint64_t)outside->head.block_count << 32 | outside->head.row,
        BYPASS_FIXED_BYTES + outside->record_bytes);
    if (record)
        memcpy(record->payload, (const char *)outside + offsetof(struct header, successor),
               record->count);
    return record;
}

void header_from_bypass(const struct record *record, struct header *outside)
{
    *outside = (struct header){ .head = { .row = record->key, .block_count = record->key >> 32 } };
    memcpy((char *)outside + offsetof(struct header, successor), record->payload, record->count);
}

const struct record *header_next_record(const struct header *header, const struct record *previous)
{
    size_t offset = previous ? (const uint8_t *)previous - header->records +
                                   record_size(previous->type, previous->count)
                             : 0;
    return offset < header->record_bytes ? (const struct record *)&header->records[offset] : NULL;
}

void header_list_blocks(const struct header *header, const struct segment *segment,
                        struct map_entry *entries)
{
    unsigned index = 0;
    for (const struct record *record = NULL; (record = header_next_record(header, record));)
        for (uint64_t i = 0; record->type == RECORD_DATA && i < record->count; i++, index++)
            entries[index] = (struct map_entry){ record->key + i * KEY_STEP,
                                                 commit_address(segment, &header->head, index),
                                                 record->payload[i] };
}

static bool record_is_sound(const struct record *record)
{
    switch (record->type) {
    case RECORD_DATA:
    case RECORD_HOLE:
    case RECORD_RESERVE:
        return key_family(record->key) < MAP_FAMILIES - 1 && record->count &&
               record->count <= FAMILY_BLOCKS - key_block(record->key) &&
               (record->type != RECORD_RESERVE || record->count <= POOL_MAX_RESERVE_BLOCKS);
    case RECORD_BYPASS:
        return record->count >= BYPASS_FIXED_BYTES && record->count % sizeof(le64) == 0;
    default:
        return record->type >= RECORD_DATA && record->type <= RECORD_HOST;
    }
}

bool header_is_sound(const struct header *header)
{
    if (header->record_bytes > sizeof header->records)
        return false;
    const uint8_t *end = header->records + header->record_bytes;
    uint64_t block_count = 0;
    for (const struct record *record = NULL; (record = header_next_record(header, record));) {
        size_t left = end - (const uint8_t *)record;
        if (left < sizeof *record || left < record_size(record->type, record->count) ||
            !record_is_sound(record))
            return false;
        block_count += record->type == RECORD_DATA ? record->count : 0;
    }
    return block_count == header->head.block_count;
}
