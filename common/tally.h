/* What a volume or a drive has done over some time. A tally only grows, so the difference of two
 * describes the time between them, percentiles included. */
#pragma once

#include "common/base.h"

enum io_kind { IO_READ, IO_WRITE, IO_OTHER, IO_KINDS };

/* Latencies are counted in buckets of microseconds: one for each below 16, then eight to each
 * doubling. The last, which begins at 63 s, has no end. */
enum { LATENCY_BUCKETS = 192, LATENCY_STEP_BITS = 3 };

static inline unsigned latency_bucket(uint64_t latency_us)
{
    unsigned shift = 63 - LATENCY_STEP_BITS - __builtin_clzll(latency_us | 1 << LATENCY_STEP_BITS);
    return MIN((shift << LATENCY_STEP_BITS) + (latency_us >> shift), LATENCY_BUCKETS - 1);
}

/* The least latency that falls in a bucket. */
uint64_t latency_bucket_start_us(unsigned bucket);

/* Of the requests that succeeded. */
struct io_tally {
    uint64_t requests, bytes, latency_us;
    uint64_t buckets[LATENCY_BUCKETS];
};

struct tally {
    uint64_t elapsed_ns;
    uint64_t busy_ns;      /* With a request under way. */
    uint64_t throttled_ns; /* With a request held back by a limit. */
    uint64_t queue_us;     /* The sum, over time, of the requests under way. */
    uint64_t operations;   /* As QoS counts them. */
    uint64_t errors;
    uint64_t partial_writes;           /* Those that begin or end inside a block. */
    uint64_t cache_hits, cache_misses; /* Blocks. */
    struct io_tally kinds[IO_KINDS];
};

void tally_subtract(struct tally *tally, const struct tally *earlier);

/* The latency that this many thousandths of the requests did not exceed, within a sixteenth.
 * There is at least one request. */
uint64_t latency_percentile_us(const struct io_tally *tally, unsigned thousandths);
