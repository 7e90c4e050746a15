/* A pool: drives in, volumes out. Everything about one pool runs on the loop that opened it.
 *
 * Each change here is durable when it returns 0. Cut off at any point, it has happened or it has
 * not. The caller makes one change to a pool at a time.
 */
#pragma once

#include "cache/cache.h"
#include "common/error.h"
#include "common/level.h"
#include "drive/drive.h"
#include "pool/follower.h"
#include "runtime/helper.h"

struct pool;
struct keyring;
struct passphrase;

struct pool_id {
    uint64_t words[2]; /* Random. */
};

/* What a user asks for. Zero means the default. */
struct pool_shape {
    enum raid_level level;
    uint64_t strip_bytes, width, spans;
};

struct pool_plan {
    struct pool_shape shape; /* With the defaults filled in. */
    unsigned data_columns, parity_columns;
    unsigned survives_drives; /* Any this many; with spans, this many in each. */
    uint64_t extent_bytes, segment_count;
    uint64_t retired_segments; /* That bad regions have cost. Not stored. */
    uint64_t raw_bytes, nominal_bytes, usable_bytes;
};

/* Works out a pool on drives of these sizes, each at least DRIVE_MIN_BYTES, or says why not.
 * `domains` numbers their failure domains, or is NULL if each is its own. */
int pool_plan(const struct pool_shape *shape, const uint64_t *drive_bytes, const uint8_t *domains,
              unsigned drive_count, struct pool_plan *plan, struct error *error);

#define POOL_MIN_MEMORY_BYTES (48 * MIB)
#define POOL_DEFAULT_MEMORY_BYTES (384 * MIB)
#define POOL_MIN_LOG_BYTES (16 * MIB)
#define POOL_DEFAULT_LOG_BYTES (16 * GIB)

/* How a pool's memory is divided. */
struct pool_budget {
    size_t export_bytes;      /* Left for the exports' buffers and requests. */
    size_t map_cache_bytes;   /* Pages of the map. At least 256 KiB. */
    size_t map_table_bytes;   /* Each of the two tables of recent changes. At least 16 KiB. */
    size_t cache_index_bytes; /* The SSD cache. At least 256 KiB. */
    size_t mover_bytes;       /* At least 256 KiB. */
    size_t dead_cells_bytes;  /* See raid/dead_cells.h. */
    size_t gather_bytes;      /* Each of the mover, the destager and the merge. */
    size_t staging_bytes;     /* See raid/staging.h. */
    size_t repair_bytes;
    size_t mend_bytes;   /* What a rebuild or a scrub has read and not yet written. */
    size_t bounce_bytes; /* See drive/guard.h. */
    unsigned commits_in_flight;
    uint64_t log_bytes; /* On the drives: the most that recovery may have to go through. */
};

struct pool_budget pool_budget(size_t memory_bytes);
/* A memory, in whole MiB, whose budget has this much for the SSD cache. */
uint64_t pool_memory_for_cache(uint64_t cache_index_bytes);

/* What a device's own label and newest root say. Other members may know better. */
struct pool_identity {
    struct pool_id id;
    char name[NAME_MAX_BYTES + 1];
    char owner[NAME_MAX_BYTES + 1]; /* A host's name. Empty if the pool was exported. */
    enum raid_level level;
    unsigned drive_id, drive_count;
    uint64_t drive_tag;
    enum drive_role role;
    uint64_t size_bytes, epoch, generation;
    /* Its pool was destroyed, or it never finished joining: the drive is free to use. */
    bool abandoned;
    bool has_key; /* Or may have: its pool is encrypted, and its key has not been erased. */
    /* By id, the members that were online: the data drives, and those of a write-back cache. */
    bool keeps_data_on[POOL_MAX_DRIVES], writes_back_to[POOL_MAX_DRIVES];
};

/* Only reads.
 *   -ENOENT           no label
 *   -EPROTONOSUPPORT  the format is newer than this program */
int WAITS pool_identify(struct device *device, struct pool_identity *identity, struct error *error);

struct pool_counters {
    uint64_t repaired_blocks, checkpoints, moved_blocks, destaged_blocks, bypassed_blocks;
    uint64_t cache_hits, cache_misses; /* In blocks. */
    uint64_t defragmented_blocks;      /* These are among the moved ones. */
};

/* How long a pool waits for a drive, or for its hosts. A zero means for ever. */
struct pool_timeouts {
    uint64_t stall_ns;      /* For an answer, before it counts as absent. */
    uint64_t fail_ns;       /* For an answer, before it has failed. */
    uint64_t rebuild_ns;    /* For it to come back, before its data is rebuilt elsewhere. */
    uint64_t defragment_ns; /* For their next request, before it defragments. */
};

#define POOL_DEFAULT_TIMEOUTS                                                                      \
    ((struct pool_timeouts){ 5 * SECOND_NS, 30 * SECOND_NS, 10 * SECOND_NS, 60 * SECOND_NS })

/* These are stored in the pool. */
struct upkeep_settings {
    unsigned share_percent; /* Of a drive's time that tasks get while hosts want it: 1 to 100. */
    unsigned scrub_days;    /* Between scrubs. With 0, none starts by itself. */
    bool discards;          /* The drives are told of the segments that come free. */
};

#define POOL_DEFAULT_UPKEEP ((struct upkeep_settings){ 23, 30 })

struct pool_options {
    struct pool_budget budget;
    struct pool_timeouts timeouts;
    /* Writes nothing to any drive, and opens with however few are there, if they have the catalog.
     * Every change gives -EROFS. Devices opened with DEVICE_SCAN will do. */
    bool read_only;
    /* The one that opens it, or NULL to leave its owner out of account. It is read again when the
     * pool closes. */
    const struct host_id *host;
    const uint64_t *former_machine; /* Its machine id when it last had the pool, or NULL. */
    bool takeover;                  /* Open it even if another host owns it. */
    const char *rename;             /* Open under this name from now on. */
    /* The newest generation that the caller has seen, or 0. If members are missing and those
     * present are all older, they are a stale half of the pool, and it is not opened. */
    uint64_t known_generation;
    /* `answered_below` of the pool's last report, or 0. If writes answered before then turn out to
     * be gone, their hosts may still be running: so each volume's next flush fails. */
    uint64_t answered_below;
    /* Go on though flushed writes or map pages are beyond repair, or too many drives are out of
     * date. */
    bool accept_damaged_log;
    bool discard_cache; /* Open even though the write-back cache is gone; else no effect. */
    /* With one, a new pool is encrypted, and an old one is opened only if it fits: the errors are
     * pool_unlock's. It is needed only during that call. */
    const struct passphrase *passphrase;
    unsigned key_cost; /* Of new passphrases: see wrapping.h. 0 means the default. */
    /* Takes the derivation of keys off the pool's loop, or is NULL. */
    int (*run_blocking)(int (*function)(void *), void *argument);
    heavy_runner *run_heavy; /* NULL means run_unaided. */
    /* Where to tell a standby of changes, and the next opening of the writes that were answered
     * but not flushed; or NULL. It lasts as long as the pool. */
    struct journal *journal;
    /* For a takeover, or NULL. It is used up, and stays the caller's to destroy. */
    struct follower *follower;
    /* Each of these is passed on from owner to owner and lasts as long as the pool, or is NULL. */
    struct late_writes *late_writes;
    struct keyring *keyring;
    struct pool_counters *counters;
    struct drive_account *drive_accounts; /* POOL_MAX_DRIVES of them. */
    /* A drive has come, gone or changed its role, and the root says so; or the pool has stopped,
     * or wants a spare. Must not wait. */
    void (*changed)(void *context);
    void *context;
};

/* Formats the devices, whatever they hold. This and pool_open own the devices from the call on, and
 * close them if they fail. */
int WAITS pool_create(struct pool_id id, const char *name, const struct pool_shape *shape,
                      struct device **devices, unsigned count, const struct pool_options *options,
                      struct pool **pool, struct error *error);

/* Recovers and opens pool `id`. Devices that are not its members are closed untouched.
 *   -ENOENT    no such pool is on these devices, or it was destroyed
 *   -ENODEV    too many drives are missing; the message names them
 *   -EUSERS    another host owns it, or has used it since the journal's last owner
 *   -ESTALE    see `known_generation`; or the write-back cache is ahead of the data drives
 *   -ENOTUNIQ  two devices claim one place, or members have gone separate ways
 *   -EBADMSG   the catalog, the map or a flushed part of the log is beyond repair
 *   -ENOMEDIUM the write-back cache is gone; the message says what is at stake
 *   -ENOSPC    the file system under a drive is full; try again later */
int WAITS pool_open(struct pool_id id, struct device **devices, unsigned count,
                    const struct pool_options *options, struct pool **pool, struct error *error);

/* The first step of closing: requests that wait for room end with -ESHUTDOWN, now and from now on.
 * Such a request may or may not have been written. */
void pool_interrupt(struct pool *pool);

/* Checkpoints, and frees the pool whatever the result. Every volume has been closed. After an
 * error, the next open recovers from the log. */
int WAITS pool_close(struct pool *pool);
/* The same, and unless it fails, no host owns the pool any more. */
int WAITS pool_export(struct pool *pool);

/* For a handover: frees the pool at once, and leaves its drives as a kill would. */
void WAITS pool_leave(struct pool *pool);

/* Begins to keep the journal, with a checkpoint in the background that warms a follower. */
void pool_start_journal(struct pool *pool);

/* Like pool_close, but ends the pool for good and erases its labels or its keys. */
int WAITS pool_destroy(struct pool *pool, struct error *error);

struct cache_policy {
    bool write_back;
    /* Write back even though there is a single cache drive. Forgotten once there are more. */
    bool unmirrored;
};

/* Adds cache drives of at least CACHE_DRIVE_MIN_BYTES, and sets the policy of the whole cache.
 * Owns the devices. Write-back begins by itself, shortly, whenever enough of them are online. */
int WAITS pool_add_cache(struct pool *pool, struct device **devices, unsigned count,
                         struct cache_policy policy, struct error *error);
int WAITS pool_set_cache(struct pool *pool, struct cache_policy policy, struct error *error);

/* Removes these cache drives as one change, or all if `count` is 0. A drive that writes back stays,
 * `leaving`, until what is dirty has been destaged; that goes on by itself, also after a restart.
 */
int WAITS pool_remove_cache(struct pool *pool, const unsigned *ids, unsigned count,
                            struct error *error);

/* Removes cache drive `id` and adds the devices, as one change. Owns the devices. */
int WAITS pool_replace_cache(struct pool *pool, unsigned id, struct device **devices,
                             unsigned count, struct error *error);

/* Whether the changes above have taken full effect: nothing drains, and no drive has yet to go. */
bool pool_cache_is_settled(const struct pool *pool);

struct write_back_report {
    struct cache_policy policy;
    enum {
        WRITE_BACK_OFF,      /* Nothing is dirty: by policy, or for lack of a mirror. */
        WRITE_BACK_ACTIVE,   /* Writes go to the cache. */
        WRITE_BACK_DRAINING, /* They do not, and what is dirty is being destaged. */
    } state;
    unsigned copies; /* Of what is dirty; or that it would have now; or 0 without a mirror. */
    uint64_t size_bytes;
    /* What only the cache holds. A block that was rewritten counts twice until a checkpoint.
     * While draining, it is what is left to copy. */
    uint64_t dirty_bytes;
    uint64_t destaged_blocks, bypassed_blocks;
    /* An absent drive that may hold the only good copy of a dirty block, or NULL. Draining does not
     * end until it is back or is removed. */
    const struct drive *awaited;
};

enum pool_state {
    POOL_HEALTHY,
    POOL_DEGRADED,   /* A drive is out, and nothing stands in for it. */
    POOL_REBUILDING, /* Some data lacks redundancy, and is getting it back. */
    POOL_SUSPENDED,  /* More drives hang, or are gone, than it can do without. */
    POOL_FAILED,     /* It has stopped for another reason, or is read-only and lacks too many. */
};

/* True once the pool has stopped because too many drives are gone, or another host has taken them.
 * Every request then gives -EIO, which is no answer: leave the pool, open it again with the same
 * journal when they are back, and run the request again. For drives that only hang, requests just
 * wait. */
bool pool_has_lost_its_drives(const struct pool *pool);

/* It is encrypted, and has not been given its key. It heals, but volumes give -ENOKEY. */
bool pool_is_locked(const struct pool *pool);

void pool_set_timeouts(struct pool *pool, struct pool_timeouts timeouts);

struct pool_report {
    struct pool_id id;
    char name[NAME_MAX_BYTES + 1];
    struct pool_plan plan; /* During a change of shape, the new one. */
    enum pool_state state;
    bool stopped; /* It takes no requests until it is opened again. */
    bool read_only;
    bool encrypted, locked;
    /* Read-only, not closed cleanly, and beyond its redundancy: its last writes may be missing. */
    bool may_lack_last_writes;
    /* How many more drives it can lose, whichever they are, as its data now lies. */
    unsigned survives_drives;
    /* Of new data: fewer than the plan's while it does without a drive. */
    unsigned working_width;
    struct upkeep_settings upkeep;
    uint64_t next_scrub_at; /* In Unix seconds, or 0. */
    /* If a drive is out and none of its own spares will do: the size of one that would. Else 0. */
    uint64_t wanted_spare_bytes;
    bool starved;    /* Writes wait, because the file system under a drive is full. */
    bool taken_over; /* It was opened from a follower, without reading its log. */
    uint64_t generation;
    uint64_t answered_below; /* A place in the log. */
    /* Overwrites and trims are refunded by the next checkpoint; pool_settle brings that forward. */
    uint64_t used_bytes, provisioned_bytes;
    uint64_t repaired_blocks, lost_blocks;
    uint64_t checkpoints, moved_blocks, defragmented_blocks, map_bytes, map_cache_bytes;
    bool has_cache;
    struct cache_report cache;
    uint64_t cache_hits, cache_misses;
    struct write_back_report write_back;
    /* If this open discarded the cache: the Unix time of the checkpoint that it went back to. */
    uint64_t discarded_since;
};

void pool_describe(const struct pool *pool, struct pool_report *report);

/* NULL if no drive has this id, which is below POOL_MAX_DRIVES. */
const struct drive *pool_drive(const struct pool *pool, unsigned id);

struct traffic *pool_traffic(struct pool *pool);

/* If no write is under way, makes the figures of used space exact, waiting until the deadline at
 * most. A busy pool is left alone. */
void WAITS pool_settle(struct pool *pool, uint64_t deadline_ns);
