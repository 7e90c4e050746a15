/* What a pool that is no longer fresh asks of its drives, in virtual time. The tests take these
 * figures at a small scale, and the benchmarks at a larger one. */
#pragma once

#include "runtime/loop.h"

/* For each 4 KiB random write at depth 32, with cleaning and the map. */
struct write_cost {
    double requests, read_kib, written_kib, seeks;
    double moved_blocks;
};

/* On flash, with 80% of the usable size in use and overwritten three times at random. */
struct write_cost WAITS cost_of_aged_writes(uint64_t drive_bytes);

/* On hard disks, with memory for the map that is to the volume as the default is to 1 TiB. */
struct write_cost WAITS cost_of_a_large_map(uint64_t volume_bytes);

/* The MiB/s of a sequential read on hard disks of 1 TiB, before and after the volume is overwritten
 * once at random, and when the pool has been left alone. */
struct reading_rates {
    double fresh, scattered, rested;
    uint64_t busy_seconds;   /* Until the pool had done its work. */
    uint64_t later_requests; /* In the hour after that. */
};

struct reading_rates WAITS rates_of_sequential_reads(uint64_t volume_bytes);

/* The most that any of several recoveries reads, in MiB, during random writes on flash. */
double WAITS cost_of_recovery(uint64_t max_log_bytes);

/* What a pool of 128 hard disks does, with a volume of this size. */
struct wide_rates {
    double read_iops, write_iops; /* 4 KiB at random, at depth 1,024. */
    double read_mib, write_mib;   /* Streams of 1 MiB requests, at depth 64. */
    /* MiB/s of a lost drive's contents, with no hosts. */
    double rebuild_to_spare_mib, rebuild_to_free_space_mib;
};

struct wide_rates WAITS rates_of_a_wide_pool(uint64_t volume_bytes);
