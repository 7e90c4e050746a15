/* A drive in memory that misbehaves on request, as real ones do unasked.
 *
 * Requests take a random time, so they overtake each other. A write goes into a volatile cache, and
 * is stable once a flush that was submitted after it has ended. The contents outlive the handles
 * through which the engine sees them. All chance comes from the loop, so a seed replays it.
 */
#pragma once

#include "drive/device.h"

enum sim_room {
    SIM_ROOM_PLENTY,
    SIM_ROOM_FOR_OVERWRITES, /* A sparse file on a full file system. */
    SIM_ROOM_NONE,           /* The same, where it copies on write. Flushes need room too. */
};

/* Each rate is "one request in this many", or 0 for never. */
struct sim_faults {
    unsigned short_transfers;
    unsigned read_errors, write_errors, flush_errors; /* -EIO. A failed write may land in part. */
    unsigned lost_writes;                             /* Answered, but not done. */
    unsigned misdirected_writes;                      /* Done, on top of some other data. */
    uint64_t bad_from, bad_until; /* Reads and writes that touch these bytes give -EIO. */
    enum sim_room room;
    uint64_t hung_until_ns; /* Nothing is answered before then. */
    bool is_link_down;      /* And it says that its network is the cause. */
    /* If set when it is opened, the drive has no fence: the writes in flight when it is
     * disconnected are carried out this much later. */
    uint64_t late_by_ns;
    bool cannot_abort; /* Likewise: its requests have to be waited for. */
};

struct sim_drive {
    /* These may be changed at any time. */
    struct sim_faults faults;
    uint64_t latency_ns;  /* Typical. A few requests take far longer, and so do flushes. */
    uint64_t distance_ns; /* Each takes this much more. */
    /* Runs just before a request takes effect. It may disconnect any drive, or cut its power. */
    void (*observe)(struct sim_drive *drive, const struct device_io *io);
    void *context;
    bool shared;    /* With other hosts, as its next handle will say. */
    bool in_memory; /* Likewise. The engine then does not guard against a hang. */

    /* These are for reading. */
    char path[64];
    uint64_t size_bytes;
    uint64_t reads, writes, flushes, discards; /* That succeeded. */
    uint64_t refusals;                         /* With -ENOSPC. */
    uint64_t late_writes;                      /* That have landed. */
    unsigned open_handles;

    struct sim_medium *medium;
    struct sim_handle *handle; /* The live one, if any. */
};

/* It reads as zeros, and takes memory only for what is written. */
struct sim_drive *sim_drive_create(const char *path, uint64_t size_bytes);
/* A second drive with what this one would now read, all of it stable. */
struct sim_drive *sim_drive_clone(const struct sim_drive *drive, const char *path);
void sim_drive_grow(struct sim_drive *drive, uint64_t size_bytes);
/* Every handle has been closed. */
void sim_drive_destroy(struct sim_drive *drive);

/* Any earlier handle has been closed or disconnected. */
struct device *sim_drive_open(struct sim_drive *drive);

/* For a second host. This handle is not counted, and no fault disconnects it. */
struct device *sim_drive_open_beside(struct sim_drive *drive);

/* The owner is killed, or the drive vanishes. Writes in flight reach the cache wholly, in part or
 * not at all. The handle gives -ENODEV from now on, and must still be closed. */
void sim_drive_disconnect(struct sim_drive *drive);

/* Carries out the late writes now. */
void sim_drive_land_late_writes(struct sim_drive *drive);

/* Disconnects. Then each sector of each unflushed write is kept, dropped or garbled. */
void sim_drive_cut_power(struct sim_drive *drive);

/* The blocks ever written, in the order of their first writes. */
uint64_t sim_drive_written_blocks(const struct sim_drive *drive);
uint64_t sim_drive_written_offset(const struct sim_drive *drive, uint64_t index);
/* The offset of any one of them. */
uint64_t sim_drive_pick_written(const struct sim_drive *drive);

/* Silently flips a bit of the block at `offset`. */
void sim_drive_rot(struct sim_drive *drive, uint64_t offset);
/* Reads that touch the block at `offset` give -EIO, until it is written again. */
void sim_drive_spoil(struct sim_drive *drive, uint64_t offset);

/* What the block at `offset` would now read as. Valid until the drive next changes. */
const void *sim_drive_peek(const struct sim_drive *drive, uint64_t offset);
