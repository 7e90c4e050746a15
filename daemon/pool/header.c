#include "pool/header.h"

static size_t record_size(enum record_type type, uint64_t count)
{
    return sizeof(struct record) + (type == RECORD_DATA     ? count * sizeof(le64)
                                    : type == RECORD_VOLUME ? sizeof(struct stored_volume)
                                                            : 0);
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

bool header_add_block(struct header *header, uint64_t key, uint64_t checksum)
{
    struct record *record = (struct record *)&header->records[header->last_record];
    if (record->type == RECORD_DATA && record->key + record->count * KEY_STEP == key &&
        has_room(header, sizeof checksum)) {
        record->count++;
        header->record_bytes += sizeof checksum;
    } else if (!(record = header_add_record(header, RECORD_DATA, key, 1))) {
        return false;
    }
    record->payload[record->count - 1] = checksum;
    header->head.block_count++;
    return true;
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

bool header_is_sound(const struct header *header)
{
    if (header->record_bytes > sizeof header->records)
        return false;
    const uint8_t *end = header->records + header->record_bytes;
    uint64_t block_count = 0;
    for (const struct record *record = NULL; (record = header_next_record(header, record));) {
        size_t left = end - (const uint8_t *)record;
        if (left < sizeof *record || left < record_size(record->type, record->count) ||
            record->type < RECORD_DATA || record->type > RECORD_DESTROY ||
            (record->type >= RECORD_VOLUME && record->key >= MAP_FAMILIES - 1))
            return false;
        block_count += record->type == RECORD_DATA ? record->count : 0;
    }
    return block_count == header->head.block_count;
}
