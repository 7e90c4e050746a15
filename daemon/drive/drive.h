/* A member of a pool: a device with a place, a state and counters. */
#pragma once

#include "drive/device.h"
#include "drive/late_writes.h"
#include "drive/lease.h"
#include "drive/traffic.h"
#include "runtime/log.h"
#include "runtime/sync.h"
#include "stats/meter.h"

/* The first and the last MiB of a member hold its label and the pool's roots. */
#define DRIVE_RESERVED_BYTES MIB

enum drive_role { DRIVE_DATA = 1, DRIVE_CACHE = 2, DRIVE_SPARE = 3 };
enum drive_state { DRIVE_ONLINE, DRIVE_MISSING, DRIVE_FAILED };

/* Why a drive is out. These numbers are stored on the drives. */
enum drive_trouble {
    TROUBLE_NONE,     /* It is online, or was not there when the pool was opened. */
    TROUBLE_STALLED,  /* It is missing until it answers. */
    TROUBLE_VANISHED, /* With this and the rest, it has failed. */
    TROUBLE_HUNG,
    TROUBLE_ERRORS,
    TROUBLE_ORDERED,
    TROUBLE_DIVERGED, /* It has been used without the pool. */
};

enum { MAX_RETIRED_EXTENTS = 64 };

/* Of requests really sent to the device. */
struct drive_counters {
    uint64_t reads, writes, flushes, read_bytes, write_bytes;
    uint64_t read_errors, write_errors, checksum_errors;
    /* Of the last write to a segment that failed, or 0. That may have stopped the pool before a
     * root could retire its extent. */
    uint64_t unwritable_offset;
};

/* All that is counted of one drive. Ready when zeroed. */
struct drive_account {
    uint64_t tag; /* The drive's. */
    struct drive_counters counters;
    struct meter meter;
};

struct drive_set;

/* The slots that a root takes: see label.h. */
struct root_place {
    unsigned first, end;
};

/* What fails together with a drive: see domain.h. */
struct drive_domain {
    char name[DRIVE_PATH_MAX_BYTES + 1]; /* Empty if the drive is a domain by itself. */
    bool is_given;                       /* Or else the name follows the path. */
    uint8_t number;
    bool is_covered;
};

struct drive {
    struct drive_set *set;
    struct device *device; /* NULL while missing. */
    unsigned id;
    uint64_t tag; /* Random, so that a former holder of the id is not taken for this drive. */
    enum drive_role role;
    enum drive_state state;
    enum drive_trouble trouble;
    bool barred; /* It returns only by order. */
    unsigned span;
    /* Its place among the data drives. One that replaces another shares that one's slot. */
    unsigned slot;
    bool writes_back;     /* A cache drive that may hold the only copies of something. */
    bool leaving;         /* It is being removed or replaced. */
    bool vacant;          /* A data drive that holds nothing, and is not counted on. */
    bool shunned;         /* A data drive that is out, and gets no columns of new segments. */
    bool displaced;       /* If it leaves in good order, it becomes a spare. */
    unsigned former_span; /* In the layout that a migration started from, or NO_SPAN. */
    uint32_t retired[MAX_RETIRED_EXTENTS];
    unsigned retired_count;
    uint64_t size_bytes; /* As labelled. The device may have grown since. */
    char path[DRIVE_PATH_MAX_BYTES + 1];
    char serial[DRIVE_SERIAL_MAX_BYTES + 1];
    struct drive_domain domain;

    /* On its set's clock: it may lack what was written in [missed_from, missed_until). Both are 0
     * if it lacks nothing, and the end is NEVER until it is back: see pool/catch_up.h. */
    uint64_t missed_from, missed_until;
    uint64_t return_birth;   /* While that end is NEVER: the first segment that it has all of. */
    uint64_t durable_before; /* It has flushed what was written before this. */
    struct root_place newest_root;
    struct lease_share lease;
    bool labels_due; /* They are to be verified. */
    bool refuses_discards;
    bool key_due; /* Its ends may hold something else than they should: see key_place.h. */

    uint64_t absences; /* Rises whenever it begins to miss writes. */
    uint64_t out_since_ns, online_since_ns, retry_at_ns;
    unsigned strikes;         /* Recent failures that were its own fault. */
    unsigned recent_absences; /* Of any kind, and attempts to return that failed. */
    uint64_t sluggish_ns;     /* If not 0, hasty reads avoid it until it is quicker than this. */

    struct drive_counters *counters; /* These two are in its own account, or in one that lasts. */
    struct meter *meter;
    struct drive_account *own_account;
    struct traffic_lane lane;
    struct latch pending;
    unsigned read_error_score, wiped_columns;
    uint64_t last_unreadable_place;
    uint64_t writes_done, writes_flushed;
    struct mutex flushing; /* Of two flushes at once, only one might hear of an error. */
    struct link among_departed;
};

enum { NO_SPAN = 0xfffe, CACHE_SPAN = 0xffff /* All cache drives are in this one. */ };

/* Whether the pool counts on what is written to it. */
static inline bool drive_is_vital(const struct drive *drive)
{
    return (drive->role == DRIVE_DATA && !drive->vacant) || drive->writes_back;
}

struct drive_io {
    struct device_io
        request; /* The caller sets all but `done`, `background` and the device's own. */

    /* Runs once, perhaps before drive_submit returns, and must not wait. */
    void (*done)(struct drive_io *io);
    void *context;
    int result; /* 0 or a negative errno. */
    /* Not worth failing a drive that the pool needs, or a wait, in place of which it gives -ENOSPC.
     */
    bool may_skip;
    /* Of a write to a segment: which one, and whether it only puts back what belongs there. */
    uint64_t segment_nonce;
    bool restores;
    bool urgent; /* If QoS holds it back, it goes first: a host may be waiting for it too. */

    bool starved, background, upkeep;
    struct drive *drive;
    struct device_io remainder;
    struct noted_write *note;
    struct timer retry;
    uint64_t begun_ns, held_ns, sent_ns;
    struct link link;
};

/* Does the whole transfer. A drive that is not online gives -ENODEV, and a hasty read of one that
 * is sluggish -ETIMEDOUT. What an error means for the drive is settled before `done` runs. A write
 * waits while a late one could land on top of it, which is for LATE_WRITE_NS at most. */
void drive_submit(struct drive *drive, struct drive_io *io);

/* The same, for callers that wait for several at once: holds `latch` until `io` is done. */
void drive_submit_latched(struct drive *drive, struct drive_io *io, struct latch *latch);

int WAITS drive_execute(struct drive *drive, struct drive_io *io);

/* Only a vital drive is worth waiting for room under: on others these give -ENOSPC. */
int WAITS drive_read(struct drive *drive, uint64_t offset, size_t length, void *data);
int WAITS drive_write(struct drive *drive, uint64_t offset, size_t length, const void *data);
/* Sends nothing if no write has finished since the last one. */
int WAITS drive_flush(struct drive *drive);
/* Also covers what an earlier owner wrote. */
int WAITS drive_flush_anyway(struct drive *drive);

/* For a read whose failure would be acted on for good. An error means that these very sectors are
 * bad, or that the drive has failed: it is retried for as long as the drive reads nothing else. */
int WAITS drive_read_patiently(struct drive *drive, uint64_t offset, size_t length, void *data);

/* Takes an online drive out of service and tells its set. */
void drive_fail(struct drive *drive, const char *cause, int err);
/* The same, for any trouble. The drive may be out already, for a lesser one. */
void drive_take_out(struct drive *drive, enum drive_trouble trouble, const char *reason);

/* It stays in service, but has to catch up like one that was away for a moment. */
void drive_lapse(struct drive *drive);

/* Whether the pool would go on without it. */
bool drive_is_dispensable(const struct drive *drive);

/* For lease.c: goes on with a request that it has held. */
void drive_send(struct drive_io *io);

/* For drive.c: the device has ended a request with this error. */
void drive_blame(const struct drive_io *io, int err);
