/* What the engine needs of a block device, a file, an NBD export or a simulated drive.
 * A device belongs to the loop that opened it. */
#pragma once

#include "common/limits.h"
#include "common/list.h"

/* After a discard, its range holds anything. It can land late, as a write can. */
enum device_operation { DEVICE_READ, DEVICE_WRITE, DEVICE_FLUSH, DEVICE_DISCARD };

#define DEVICE_MAX_DISCARD_BYTES (64 * MIB)

struct device_io {
    enum device_operation operation;
    uint64_t offset; /* This, the length and the data's address are multiples of a block. */
    size_t length;   /* At most 2 MiB, if it has data. */
    void *data;

    /* Called once, never from within `submit`, and must not wait. `result` is the bytes done,
     * which may be fewer than asked (0 without data), or a negative errno:
     *   -ENOSPC  what holds the device is full; nothing is wrong with it
     *   -ENODEV  the device is gone, and will not answer again */
    void (*done)(struct device_io *io, int result);

    /* These three are for a guard: see guard.h. */
    struct kept_blocks *kept; /* What the data lies in, or NULL. */
    bool hasty;               /* A read that can be answered in another way. */
    bool background;

    /* For the device's own use until `done`. */
    struct link link;
    void *scratch[4];
};

static inline bool device_io_has_data(const struct device_io *io)
{
    return io->operation == DEVICE_READ || io->operation == DEVICE_WRITE;
}

struct device {
    /* Requests are unordered. A flush covers the writes that were done before it was submitted. */
    void (*submit)(struct device *device, struct device_io *io);
    /* Frees the device and its lock. No request is pending. May wait. */
    void (*close)(struct device *device);
    /* Has the pending requests, and all later ones, end soon with -ENODEV. NULL if it cannot. */
    void (*abort)(struct device *device);
    /* Brings `size_bytes` up to date. May wait. NULL if that is known only when it is opened. */
    void (*measure)(struct device *device);
    /* True if it is the network that keeps silent, and not the drive. NULL if there is none. */
    bool (*is_cut_off)(struct device *device);
    /* Its holder may set this, to hear that it is gone without a request. It must not wait. */
    void (*on_loss)(void *holder);
    void *holder;

    uint64_t size_bytes;
    char path[DRIVE_PATH_MAX_BYTES + 1];
    char serial[DRIVE_SERIAL_MAX_BYTES + 1]; /* Empty if it has none. */
    char domain[NAME_MAX_BYTES + 1];         /* If it is to be given one as it joins a pool. */
    bool unfenced;    /* No lock outlasts a dead owner's writes: see late_writes.h. */
    bool shared;      /* Another host may reach it, whatever its lock: see lease.h. */
    bool never_hangs; /* It lies in memory. */
};

/* How far a `result` takes a request: whole blocks, so that the rest stays aligned. Less than one
 * is -EIO. */
int device_progress(const struct device_io *io, int result);

/* Each does the whole transfer, going on after short counts, and returns 0 or a negative errno. */
int WAITS device_read(struct device *device, uint64_t offset, size_t length, void *data);
int WAITS device_write(struct device *device, uint64_t offset, size_t length, const void *data);
int WAITS device_flush(struct device *device);
