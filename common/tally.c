#include "common/tally.h"

uint64_t latency_bucket_start_us(unsigned bucket)
{
    unsigned shift = MAX(bucket >> LATENCY_STEP_BITS, 1) - 1;
    return (uint64_t)(bucket - (shift << LATENCY_STEP_BITS)) << shift;
}

static void subtract_kind(struct io_tally *tally, const struct io_tally *earlier)
{
    tally->requests -= earlier->requests;
    tally->bytes -= earlier->bytes;
    tally->latency_us -= earlier->latency_us;
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
        tally->buckets[bucket] -= earlier->buckets[bucket];
}

void tally_subtract(struct tally *tally, const struct tally *earlier)
{
    tally->elapsed_ns -= earlier->elapsed_ns;
    tally->busy_ns -= earlier->busy_ns;
    tally->throttled_ns -= earlier->throttled_ns;
    tally->queue_us -= earlier->queue_us;
    tally->operations -= earlier->operations;
    tally->partial_writes -= earlier->partial_writes;
    tally->errors -= earlier->errors;
    tally->cache_hits -= earlier->cache_hits;
    tally->cache_misses -= earlier->cache_misses;
    for (unsigned kind = 0; kind < IO_KINDS; kind++)
        subtract_kind(&tally->kinds[kind], &earlier->kinds[kind]);
}

uint64_t latency_percentile_us(const struct io_tally *tally, unsigned thousandths)
{
    uint64_t rank = divide_up(tally->requests * thousandths, 1000), seen = 0;
    unsigned bucket = 0;
    while (bucket < LATENCY_BUCKETS - 1 && (seen += tally->buckets[bucket]) < rank)
        bucket++;
    return (latency_bucket_start_us(bucket) + latency_bucket_start_us(bucket + 1)) / 2;
}
