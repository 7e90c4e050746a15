#include "pool/tail.h"

#include <string.h>

#define FIXED_BYTES offsetof(struct header, records)

void tail_begin(struct tail *tail, uint64_t log_tag)
{
    if (!tail)
        return;
    tail->start = tail->end;
    IN_ORDER();
    tail->log_tag = log_tag;
}

static size_t bytes_before_wrap(uint64_t position, size_t bytes)
{
    return MIN(bytes, TAIL_RING_BYTES - position % TAIL_RING_BYTES);
}

void tail_append(struct tail *tail, const struct header *header)
{
    if (!tail)
        return;
    size_t bytes = FIXED_BYTES + header->record_bytes, first = bytes_before_wrap(tail->end, bytes);
    assert(tail_bytes(tail) + bytes <= TAIL_RING_BYTES);
    memcpy(tail->ring + tail->end % TAIL_RING_BYTES, header, first);
    memcpy(tail->ring, (const char *)header + first, bytes - first);
    IN_ORDER();
    tail->end += bytes;
}

uint64_t tail_bytes(const struct tail *tail)
{
    return tail ? tail->end - tail->start : 0;
}

uint64_t tail_mark(const struct tail *tail)
{
    return tail ? tail->end : 0;
}

void tail_forget(struct tail *tail, uint64_t mark)
{
    if (tail)
        tail->start = mark;
}

static void copy_out(const struct tail *tail, uint64_t position, size_t bytes, void *data)
{
    size_t first = bytes_before_wrap(position, bytes);
    memcpy(data, tail->ring + position % TAIL_RING_BYTES, first);
    memcpy((char *)data + first, tail->ring, bytes - first);
}

bool tail_next(const struct tail *tail, uint64_t *position, struct header *header)
{
    if (!tail || (*position = MAX(*position, tail->start)) >= tail->end)
        return false;
    *header = (struct header){ 0 };
    copy_out(tail, *position, FIXED_BYTES, header);
    if (header->record_bytes > sizeof header->records)
        return false;
    copy_out(tail, *position + FIXED_BYTES, header->record_bytes, header->records);
    *position += FIXED_BYTES + header->record_bytes;
    return true;
}

bool tail_find(const struct tail *tail, uint64_t *position, uint64_t sequence,
               struct header *header)
{
    for (uint64_t next = *position; tail_next(tail, &next, header); *position = next)
        if (header->sequence >= sequence)
            return header->sequence == sequence &&
                   header->head.checksum == stored_checksum(header, BLOCK_BYTES);
    return false;
}
