/* Noticing that another host has taken the drives. No lock reaches that far.
 *
 * An owner posts a *notice*, with its epoch, on each drive that it writes data to and that other
 * hosts may reach. It sends no request unless half of those showed no newer notice within LEASE_NS.
 * So a host that posts its own, and waits that long, has stopped the owner. Cache drives are
 * counted apart from the others, since they are there so that a request need not wait for those.
 *
 * This guards against mistakes. It does not fence: it counts on the owner's clock, and calls back
 * no request that has been sent. */
#pragma once

#include "common/limits.h"
#include "common/list.h"
#include "drive/stored.h"

#define LEASE_NS (600 * MILLISECOND_NS)
#define NOTICE_OFFSET (248 * KIB)

struct drive;
struct drive_io;
struct drive_set;

/* Zeroed, it is nobody. */
struct host_id {
    char name[NAME_MAX_BYTES + 1];
    le64 machine; /* Tells hosts of one name apart. */
};

struct notice {
    uint8_t magic[8];
    le64 checksum; /* Of the rest of the block. */
    le64 pool_id[2];
    le64 epoch;
    struct host_id host;
    uint8_t unused[3984];
};
static_assert(sizeof(struct notice) == BLOCK_BYTES, "a notice fills one block");

/* Whether it is an online data or write-back drive that other hosts may reach. */
bool drive_takes_notices(const struct drive *drive);

/* To be freed. */
struct notice *notice_create(const uint64_t pool_id[2], uint64_t epoch, struct host_id host);
/* Whether this block is a sound notice of the pool, of a later epoch. */
bool notice_is_newer(const struct notice *notice, const uint64_t pool_id[2], uint64_t epoch);

/* The lease of the cache drives, or of all the others. */
struct lease_term {
    uint64_t until_ns;
    struct list held;
};

/* Zeroed, it holds nothing back. */
struct lease {
    struct notice *notice; /* Our own. The set frees it. */
    uint64_t renewal_ns;
    struct lease_term data, cache;
    /* Another host's notice is newer. The set's drives are missing from then on. Must not wait. */
    void (*lost)(struct drive_set *set, struct host_id to);
};

/* One drive's part. Zeroed, its notice has yet to be read. */
struct lease_share {
    uint64_t until_ns;
    bool unreadable; /* At the last visit. */
    bool busy;
};

/* Reads the notices as a request would, but waits only a few seconds for drives that hang. */
void WAITS lease_confirm(struct drive_set *set);

/* For drive.c. If false, `io` is held, and goes to drive_send later. */
bool lease_admit(struct drive_io *io);
