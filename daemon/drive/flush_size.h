/* How much may be written to a pool's drives before a background flush.
 *
 * Some drives serve nothing else while they flush, and take as long as there is to write out. For
 * those, smaller flushes mean shorter stalls. Others take their time however little there is, so
 * the size falls only while that does not double the cost of a byte. */
#pragma once

#include "common/base.h"

#define MIN_FLUSH_BYTES MIB
#define MAX_FLUSH_BYTES (96 * MIB)

/* Ready when zeroed. */
struct flush_size {
    uint64_t cut_bytes; /* From the most. */
    /* In ns for each byte: that of the last few large flushes, and that of recent ones. */
    double full_cost, cost;
};

static inline uint64_t flush_size_bytes(const struct flush_size *size)
{
    return MAX_FLUSH_BYTES - size->cut_bytes;
}

/* A flush that overlapped no other has taken so long. */
void flush_size_adapt(struct flush_size *size, uint64_t took_ns, uint64_t written_bytes);
