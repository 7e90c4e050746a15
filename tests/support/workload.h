/* A seeded host that writes to a LUN of a real lund, and knows what each sector may hold: its last
 * answered write, or a later one that was sent. Every sector that it writes is unlike any other.
 * Each call makes a connection of its own, so lund may be restarted in between. */
#pragma once

#include "tests/support/daemon.h"

struct workload {
    struct daemon *daemon;
    const char *volume;
    uint64_t bytes; /* A multiple of a block. */
    uint64_t random_state;
    /* Above 1, the blocks lie this many apart in the volume, and each request is one block. */
    uint64_t stride;

    const char *uri; /* If set, the way to the volume. */
    /* With these, libnbd hangs up on a second answer to a request. Otherwise it may ignore one. */
    bool simple_replies;

    /* Each sector's version: how often it has been changed. `zeroed` is its last one of zeros. */
    uint32_t *sent, *answered, *flushed, *zeroed;

    pid_t pid; /* Of the process that workload_start made. */
    struct workload_progress *progress;
};

/* LUND_TEST_SEED, or else 1. The first call prints it. */
uint64_t workload_seed(void);

/* The volume must read as zeros. */
struct workload workload_create(struct daemon *daemon, const char *volume, uint64_t bytes);
void workload_destroy(struct workload *workload);

/* Writes all the bytes, in order. */
void workload_fill(struct workload *workload);

/* Makes requests of random places and sizes until it has written this much. Reads are checked. */
void workload_run(struct workload *workload, uint64_t written_bytes);

/* The same, but then kills lund with requests under way, and its peer, if any, in or soon after
 * the takeover. */
void workload_run_and_kill(struct workload *workload, uint64_t written_bytes);

/* Does that, starts lund and verifies, `rounds` times. About half of the rounds kill lund again in
 * its start or its recovery. Returns the number of kills. */
unsigned workload_kill_repeatedly(struct workload *workload, unsigned rounds);

void workload_flush(struct workload *workload);

/* Keeps one connection busy from another process, with reads, writes of up to 3 MiB, FUA, trims and
 * write-zeroes. Every request must succeed. Sectors are read before they are changed, so that no
 * later write can hide a lost one. Returns once requests have been answered. */
void workload_start(struct workload *workload);
/* Waits until requests sent after this call have been answered. */
void workload_await_progress(struct workload *workload);
/* Has that process check every sector, on its connection, and end. */
void workload_stop(struct workload *workload);

/* Allows what was not flushed to be lost. */
void workload_lose_power(struct workload *workload);

/* Reads and checks every sector. What it finds must stay from now on, unless power is lost.
 * Returns the number of sectors that lack the last write sent to them. */
uint64_t workload_verify(struct workload *workload);
