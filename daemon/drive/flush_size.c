#include "drive/flush_size.h"

#define BRIEF_NS (10 * MILLISECOND_NS)

void flush_size_adapt(struct flush_size *size, uint64_t took_ns, uint64_t written_bytes)
{
    uint64_t bytes = flush_size_bytes(size);
    if (written_bytes < bytes / 2)
        return;
    double cost = (double)took_ns / (double)written_bytes;
    if (!size->cut_bytes)
        size->full_cost = size->cost = cost;
    /* One slow flush says little. But one of the full size would take no less time than this. */
    double least_full_cost = MIN((double)took_ns / MAX_FLUSH_BYTES, 1.5 * size->full_cost);
    if (bytes >= MAX_FLUSH_BYTES / 2)
        size->full_cost = MIN(MAX(size->full_cost, least_full_cost), cost);
    size->cost += (MIN(cost, 3 * size->full_cost) - size->cost) / 4;

    if (size->cost > 2.5 * size->full_cost || took_ns < BRIEF_NS * 2 / 3)
        bytes = MIN(bytes + bytes / 8, MAX_FLUSH_BYTES);
    else if (size->cost < 2 * size->full_cost && took_ns > BRIEF_NS)
        bytes = MAX(bytes - bytes / 4, MIN_FLUSH_BYTES);
    size->cut_bytes = MAX_FLUSH_BYTES - bytes;
}
