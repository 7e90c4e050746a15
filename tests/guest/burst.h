/* Many direct writes to a block device, all under way at once, while the test does other things. */
#pragma once

#include <liburing.h>

#include "tests/support/daemon.h"

struct burst {
    struct io_uring uring;
    int fd;
    unsigned count;
    size_t write_bytes;
    char *data;
};

/* Starts `count` writes of bytes made from `seed`, with gaps so that the kernel merges none. */
struct burst *burst_start(const char *device, unsigned count, size_t write_bytes, uint64_t seed);

/* How many have been answered so far. */
unsigned burst_answered(struct burst *burst);

/* Waits for them all, closes the device, and returns how many failed. */
unsigned burst_finish(struct burst *burst);

/* Reads the volume through lund's NBD socket, past any cache of the kernel's. */
void assert_burst_landed(struct daemon *daemon, const char *volume, unsigned count,
                         size_t write_bytes, uint64_t seed);
