/* What the files of this layer share. The map's lookups aside, each has one part of the pool:
 *
 *     write_log    takes changes, writes them in order, and applies them to the map
 *     checkpoint   merges the map, writes the catalog and a root, and frees segments
 *     mover        empties segments, to clean them or because they are in the wrong place
 *     upkeep       heals, scrubs and sees to the drives; formation changes their places
 *     write_back   keeps the log on the cache drives, and destages it; bypass goes around it
 *     space        counts what is used; claims decide whether a write fits
 *     records      has the volumes, snapshots and hosts, as the log leaves them
 *     assemble     finds the members and the root; recovery replays the log from there
 *     ownership    keeps other hosts from opening it by mistake
 *     journal      tells a standby's follower what the log does; takeover goes on from that
 */
#pragma once

#include "pool/bypass.h"
#include "pool/checkpoint.h"
#include "pool/defragment.h"
#include "pool/journal.h"
#include "pool/pacing.h"
#include "pool/records.h"
#include "pool/root.h"
#include "pool/space.h"
#include "pool/upkeep.h"
#include "pool/write_back.h"
#include "pool/write_log.h"
#include "runtime/event.h"

struct porch;

struct pool {
    struct pool_options options;
    struct pool_counters *counters, own_counters; /* The options', or else its own. */
    struct pool_plan plan, working;               /* See formation.h. */
    struct mutex shape_mutex;                     /* For changes to the data drives and spares. */
    struct drive_set set;
    struct raid *raid;
    struct map *map;
    /* NULL while an encrypted pool is locked. The second is for work that runs aside. */
    struct cipher *ciphers[2];
    uint64_t keys_spread_at_ns;
    struct porch *leavers; /* That the next root lets go, or NULL. */
    struct pool_volume *volumes[RECORD_NUMBERS];
    unsigned volume_count, snapshot_count;
    struct host_record *hosts[MAX_HOSTS];

    /* Whoever changes the root holds the mutex until it is durable. */
    struct root *root;
    struct mutex root_mutex;
    uint64_t generation;                        /* Of the last durable root. */
    uint64_t drive_failures, recorded_failures; /* In all, and known to that root. */
    bool rebuilding;                            /* As that root has it. */

    uint64_t oldest_root_clock; /* Among the data drives that it was opened on. */

    struct write_log log;
    struct journal_writer journal;
    struct checkpointer checkpointer;
    struct space space;
    struct pacing pacing;
    struct evacuator mover;
    struct defragmenter defragmenter;
    struct upkeep upkeep;
    struct owed_flushes *owed_flushes, own_owed_flushes; /* The journal's, or else its own. */
    struct table unreadable; /* Keys that reads have found beyond repair. */

    struct cache *cache;
    struct latch cache_readers;
    struct cache_area cache_areas[POOL_MAX_CACHE_DRIVES]; /* What it was opened on. */
    struct mutex cache_mutex; /* For changes to the cache drives, or to their use. */
    bool cache_drive_is_back;
    struct write_back write_back;
    struct bypass bypass;
    /* A block being read from a would-be drive, and the volume that was then asked for it. */
    struct {
        uint64_t block;
        const struct volume_record *volume;
    } echo;

    /* -EIO once it has failed, or -ESHUTDOWN if a write was given up so that it could close.
     * From then on nothing is answered and no root is written. */
    int error;
    bool lost_drives, map_needs_drive; /* Why it failed. For the second, see map_merge. */
    struct host_id rival;              /* That owned it when it was assembled, or nobody. */
    struct host_id usurper;            /* That has taken it since. */
    bool encrypted, may_lack_last_writes;
    bool taken_over; /* It was opened from a digest. */
    bool has_met_lost_page;
    bool has_catalog, serving, interrupted, stopping;
    /* Broadcast at every event that is rare and may end a wait: a checkpoint begins or ends, a
     * segment is taken, emptied or freed, the pool fails or stops. */
    struct condition progress;
    struct latch fibers;
};

/* Stops the pool for good. Returns the pool's error, which is the first one given. */
int pool_fail(struct pool *pool, int err);

/* Has every fiber that waits on the pool look at its state again. */
void pool_wake_all(struct pool *pool);

/* The drives or the layout have changed, so segments may have new needs. */
void pool_call_for_upkeep(struct pool *pool);

/* A cache drive can be let go whenever the root's mutex is free. */
static inline bool pool_has_drive(const struct pool *pool, const struct drive *drive)
{
    return pool->set.drives[drive->id] == drive;
}

static inline bool pool_is_running(const struct pool *pool)
{
    return !pool->error && !pool->stopping;
}

/* Some drive is catching up, or being relieved of what it lacks, until a root says otherwise. */
bool pool_is_rebuilding(const struct pool *pool);

/* Writes the root, with the members as they now are. The caller holds the mutex. */
int WAITS pool_store_root(struct pool *pool);
/* The same, for a caller that does not, and has a user to tell. */
int WAITS pool_save_root(struct pool *pool, struct error *error);

/* Returns once every drive that has failed so far is known to a durable root. */
int WAITS pool_record_failures(struct pool *pool);

/* 0 if the pool can take a change of its configuration now. */
int pool_check_changeable(const struct pool *pool, struct error *error);

/* Words the pool's error, which cut a change short, and returns it. */
int pool_explain_failure(const struct pool *pool, struct error *error);

/* Gives the pool its root and its set, from among devices that it takes over. */
int WAITS pool_assemble(struct pool *pool, struct pool_id id, struct device **devices,
                        unsigned count, struct error *error);

/* Appends "drive 2 (/dev/sdc) is missing, drive 3 (/dev/sdd) has failed". */
void pool_list_casualties(const struct pool *pool, struct error *error);

/* Replays the log into the map, mends its unflushed tail, and gives the next sequence. */
int WAITS pool_recover(struct pool *pool, uint64_t *sequence, struct error *error);
/* mend_rows, for a pool that is being opened. */
uint32_t WAITS pool_mend_rows(struct pool *pool, struct segment *segment, uint32_t first,
                              uint32_t end);

/* Takes back a segment that the log names, or gives NULL for a descriptor of none.
 *   -EBADMSG  it clashes with another */
int pool_adopt_logged(struct pool *pool, const struct segment_descriptor *descriptor,
                      struct segment **segment);

/* What can stand in for the log of an assembled pool, or NULL. */
struct digest *takeover_find_digest(struct pool *pool);
/* Does in memory what replaying that log would. */
int WAITS takeover_apply(struct pool *pool, struct digest *digest, struct error *error);

/* Empties segments for as long as the pool runs. */
void WAITS mover_run(void *pool);

/* For the drive set: a drive has dropped out, or has missed a write. */
void absence_note(struct drive_set *set, struct drive *drive);
void absence_stop_if_too_many(struct pool *pool);

/* The caller of these holds the shape's mutex. */
void WAITS absence_release_device(struct pool *pool, struct drive *drive);
int WAITS absence_readmit(struct pool *pool, struct device *device, bool by_order,
                          struct error *error);
/* `heir` is a spare, or is among the `newcomers`. */
int WAITS spares_replace(struct pool *pool, const struct drive *drive, const struct drive *heir,
                         struct porch *newcomers, bool by_order, struct error *error);
/* Drives that are being replaced stay, and their heirs leave: all of them, or only this heir. */
int WAITS spares_turn_round(struct pool *pool, const struct drive *only, struct error *error);
int WAITS reshape_take_growth(struct pool *pool, struct error *error);
int WAITS reshape_turn_round(struct pool *pool, struct error *error);

/* Of the online spares that could stand in for the drive and rank below `limit`, the best and then
 * the smallest; or NULL. See pool_rank_spare. */
struct drive *spares_find(const struct pool *pool, const struct drive *drive, unsigned limit);
/* Whether `heir` is a spare that should give its place back, for the pool to survive a domain. */
bool spares_should_yield(const struct pool *pool, const struct drive *heir);
/* An online drive that `heir` is replacing, or NULL. */
struct drive *spares_find_predecessor(const struct drive_set *set, const struct drive *heir);
uint64_t pool_wanted_spare_bytes(const struct pool *pool);

uint64_t pool_count_lost_blocks(const struct pool *pool);
/* Tells of a block that is beyond repair. */
void pool_announce_loss(struct pool *pool, uint64_t key);
/* The same, for one that the map still names, and that is listed as lost until it reads again. */
void pool_note_unreadable(struct pool *pool, uint64_t key);
/* Such a note goes with its layer. A read or a scrub finds the block again, if it is still needed.
 */
void pool_forget_pruned_losses(struct pool *pool);
/* Whether the volume's next flush is to fail. */
void pool_owe_flush(struct pool *pool, unsigned number, bool owed);

/* Calls the options' `changed`. */
void pool_report_change(const struct pool *pool);

unsigned pool_count_cache_drives(const struct pool *pool);

/* Brings the cache drives' use in line with the policy, as far as that needs no destaging. */
int WAITS pool_arrange_cache(struct pool *pool);
/* Whether that would do anything. */
bool pool_cache_is_arranged(const struct pool *pool);
void WAITS pool_stop_cache(struct pool *pool);

/* Makes blocks read as zeros, in one layer or with NO_LAYER in all, for a record in the log. */
void pool_apply_hole(struct pool *pool, const struct family *family, unsigned layer, uint64_t first,
                     uint64_t end);

/* What a volume or snapshot sees of a block; with `inherited`, what it would but for its own layer.
 * Results are map_look's, and -ENOENT if it has been destroyed. */
int WAITS pool_look(struct pool *pool, unsigned number, uint64_t block, bool inherited,
                    struct map_view *view);

void pool_free_records(struct pool *pool);
