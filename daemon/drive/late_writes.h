/* Writes that a drive without a lock may carry out after their sender has died or lost touch.
 *
 * Each write to such a drive is noted here until it is answered. One that never is stays *late* for
 * LATE_WRITE_NS from when the drive is next written to, and until then nothing else is written
 * where it would land. That alone keeps data safe. For speed, whoever can choose a place asks here
 * first. */
#pragma once

#include "common/base.h"

#define LATE_WRITE_NS (120 * SECOND_NS)
enum { MAX_NOTED_WRITES = 8192 };

struct drive;
struct drive_io;

struct noted_write {
    /* NEVER while it is in flight. Once this has passed, the entry is free. It is stored last. */
    uint64_t until_ns;
    uint64_t drive_tag, path_checksum; /* Either will do: a drive can move, or be formatted anew. */
    uint64_t offset, length;
    uint64_t segment_nonce;
};

/* One pool's, in memory that outlives its owner, who may be killed at any instruction.
 * Ready when zeroed. */
struct late_writes {
    uint64_t limit; /* The entries from here on are free. */
    uint64_t suspect_until_ns;
    struct noted_write entries[MAX_NOTED_WRITES];
};

/* For a new owner: what was in flight is late from now on. Takes NULL too. */
void late_writes_inherit(struct late_writes *table);

/* For the heir of another host, whose table is gone with it: any place may have a late write.
 * Nothing waits for those. Takes NULL too. */
void late_writes_suspect_all(struct late_writes *table);
bool late_writes_are_suspected(const struct drive *drive);

/* True if none is in flight or late. */
bool late_writes_are_over(const struct late_writes *table);

/* When the last late write to this range can no longer land, or 0 if there is none. */
uint64_t late_writes_end_ns(const struct drive *drive, uint64_t offset, uint64_t length);

/* The drive has answered the writes that were given up from `since_ns` on, and has no others. */
void late_writes_forgive(const struct drive *drive, uint64_t since_ns);

/* For drive.c. Gives 0 if the remainder of `io` may be sent now, or else when to ask again. */
uint64_t late_writes_admit(struct drive_io *io);
/* `result` is the device's. */
void late_writes_note_end(struct drive_io *io, int result);
