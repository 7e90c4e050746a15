/* What QoS needs of a pool's drives: to see how long the hosts' I/O queues there, and to keep the
 * pool's own work from filling those queues. I/O is the pool's own if a background fiber sends it
 * (see fiber_enter_background). */
#pragma once

#include "common/list.h"

struct drive;
struct drive_io;

/* Of the hosts' reads and writes that have ended since it was last zeroed. A drive's best time is
 * the shortest that it has ever taken, which stands for its time without a queue. */
struct traffic_sample {
    uint64_t reads, read_ns, best_read_ns; /* Sums, over all drives. */
    uint64_t writes, best_write_ns;
    uint64_t cache_reads, cache_writes;
    uint64_t data_transfers, data_ns; /* On the data drives, in either direction. */
};

/* A set's. Ready when zeroed. */
struct traffic {
    /* While hosts use the drives, each has at most this many of the pool's own reads and writes at
     * once. 0 is no limit. May be changed at any time. */
    unsigned background_depth;
    struct traffic_sample sample;
    uint64_t hosts_seen_ns;
    /* Above 0 if the data drives have shown that they seek, and below if that they do not. */
    int seek_votes;

    /* The share of each drive's time that upkeep gets while the hosts are busy. With 0, all. */
    unsigned upkeep_percent;
    uint64_t upkeep_due_ns;
    bool hosts_are_busy;
    uint64_t busy_since_ns, hosts_waited_ns; /* What the next such verdict rests on. */
};

/* A drive's. Ready when zeroed. */
struct traffic_lane {
    uint64_t best_read_ns, best_write_ns;
    uint64_t last_end_ns, last_offset, upkeep_due_ns;
    unsigned background_count;
    struct list held;
};

/* When upkeep (see fiber_set_upkeep) may take its next step. It may be past. */
uint64_t traffic_upkeep_due_ns(struct traffic *traffic);

/* For drive.c. False if the request is held, until traffic_next gives it back. */
bool traffic_admit(struct drive_io *io);
void traffic_note_end(const struct drive_io *io);
/* A held request that may now go, or NULL. */
struct drive_io *traffic_next(struct drive *drive);
