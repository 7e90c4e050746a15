/* A machine under test: simulated drives, the real engine on them, and what it has promised. */
#pragma once

#include "common/passphrase.h"
#include "tests/sim/model.h"
#include "tests/sim/trial.h"
#include "tests/support/sim_drive.h"
#include "volume/volume.h"

enum { RIG_MAX_DRIVES = 72, RIG_SSDS = 3, RIG_MAX_VOLUMES = 4, RIG_MAX_SNAPSHOTS = 12 };

/* One that is leaving may have gone already. */
enum standing { SSD_OUT, SSD_IN, SSD_LEAVING };

struct member {
    struct sim_drive *drive;
    bool absent;          /* Not offered to the next open. */
    bool troubled;        /* Has vanished or given errors since the pool was opened. */
    bool behind;          /* May lack writes, until the pool says that it has caught up. */
    bool deceitful;       /* Has been silently wrong. Some of that may never be found. */
    uint64_t mishaps;     /* Rises with each trouble. */
    uint64_t whole_since; /* The generation in which it was first seen to lack nothing. */
    enum standing standing, intended; /* Of an SSD. They differ while a change is in doubt. */
};

static inline bool ssd_has_joined(const struct member *ssd)
{
    return ssd->standing != SSD_OUT && (ssd->standing == SSD_IN || ssd->intended != SSD_IN);
}

/* A place for a volume or a snapshot. Settings without a name stand for none. Those of a snapshot
 * have only its size and the second part of its name. */
struct slot {
    struct rig *rig;
    struct volume_settings settings;
    struct volume_settings intended; /* Differs while a change may or may not have happened. */
    uint64_t start;                  /* See model_create. */
    uint64_t tag;
    struct volume *volume;
    struct model *model;
    bool fenced; /* Hosts keep away. */
    struct latch requests;

    struct slot *of; /* A snapshot's volume. */
    bool shares;     /* It has had relatives, so any change may need space. */
    /* What it holds if the snapshot, clone or rollback in doubt has happened; or NULL. */
    struct model *next_model;
    unsigned former_layer; /* Only this tells of a rollback. */
};

enum cut { CUT_KILL, CUT_POWER };
enum cut_point { AT_ANY_IO, AT_FLUSH, AT_ROOT_WRITE };

struct rig {
    struct pool_id id;
    struct pool_shape shape;
    struct pool_plan plan;
    struct pool_options options;
    struct member members[RIG_MAX_DRIVES + RIG_SSDS]; /* The data drives, and then the SSDs. */
    unsigned member_count;                            /* Of the former. */
    unsigned blank_count; /* Of those, the last ones, which have no part in the creation. */
    bool seeks;           /* The engine is made to take the drives for hard disks. */
    bool may_write_back;  /* Or else no SSD ever matters. */
    bool write_back, intends_write_back;
    bool lacks_mirror; /* Write-back on a single SSD has been allowed, and may not be over. */
    struct slot slots[RIG_MAX_VOLUMES + RIG_MAX_SNAPSHOTS];
    struct passphrase passphrase;

    struct pool *pool; /* NULL while closed. */
    struct error error;
    struct pool_report at_open;
    struct latch hosts;
    struct standby *standby; /* Or NULL. */

    /* Each of these excuses some errors. The first three end with the next open. */
    bool dead;          /* Killed: the engine only unwinds, and nobody hears its answers. */
    bool closing;       /* Requests may end with -ESHUTDOWN. */
    bool overwhelmed;   /* More drives are gone than the level tolerates. */
    bool ruined;        /* Anything on the drives may be damaged. */
    bool overcommitted; /* The volumes may not all fit. */

    bool shape_is_changing; /* So it is not known what the pool can spare. */

    struct {
        enum cut kind;
        enum cut_point point;
        uint64_t countdown; /* 0 if none is coming. */
    } cut;

    void (*strike)(struct rig *rig); /* Runs at one I/O in `strike_rate`. */
    unsigned strike_rate;
    struct timer room_returns;
    struct latch outage;
};

static inline struct member *rig_ssd(struct rig *rig, unsigned index)
{
    return &rig->members[rig->member_count + index];
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define for_each_member(member, rig)                                                               \
    for (struct member *member = (rig)->members; member < (rig)->members + (rig)->member_count;    \
         member++)

#define for_each_ssd(ssd, rig)                                                                     \
    for (struct member *ssd = rig_ssd(rig, 0); ssd < rig_ssd(rig, RIG_SSDS); ssd++)

#define for_each_drive(member, rig)                                                                \
    for (struct member *member = (rig)->members; member < rig_ssd(rig, RIG_SSDS); member++)

#define for_each_slot(item, rig)                                                                   \
    for (struct slot *item = (rig)->slots; item < (rig)->slots + RIG_MAX_VOLUMES; item++)

#define for_each_snapshot(item, rig)                                                               \
    for (struct slot *item = (rig)->slots + RIG_MAX_VOLUMES;                                       \
         item < (rig)->slots + ARRAY_COUNT((rig)->slots); item++)

#define for_each_image(item, rig)                                                                  \
    for (struct slot *item = (rig)->slots; item < (rig)->slots + ARRAY_COUNT((rig)->slots); item++)
// NOLINTEND(bugprone-macro-parentheses)

/* Successive seeds take the levels in turn. */
enum raid_level rig_level(uint64_t seed);
enum raid_level rig_redundant_level(uint64_t seed);

enum rig_size {
    RIG_SMALL, /* A few drives, as small as the engine allows: quick to fill. */
    RIG_ROOMY, /* As few, but large enough that nothing has to be cleaned. */
    RIG_ANY,   /* Sometimes dozens of drives, or terabytes. */
};

/* Blank drives, in a random layout of this level. */
struct rig *rig_create(enum raid_level level, enum rig_size size);
/* Adds data drives that the pool is not created with. It has not been created yet. */
void rig_add_blanks(struct rig *rig, unsigned count);
/* The pool is to be encrypted. It has not been created yet. */
void rig_encrypt(struct rig *rig);
/* Other hosts may reach its drives, so the pool keeps a lease. */
void rig_share(struct rig *rig);
/* Replaces its SSDs, before any is used. */
void rig_set_ssd_size(struct rig *rig, uint64_t least_bytes);
/* Closes the pool, if it is open. */
void WAITS rig_destroy(struct rig *rig);

/* These must succeed unless a cut comes first, and are true if the pool is then open. */
bool WAITS rig_format(struct rig *rig);
bool WAITS rig_open(struct rig *rig);

/* For an open that may be refused. On 0 the pool has exactly the volumes that it should. */
int WAITS rig_try_open(struct rig *rig);

/* Stops the hosts and closes the pool, dead or alive. Does nothing if it is closed. */
void WAITS rig_close(struct rig *rig);
/* The same, but leaves a pool that is alive for the standby. */
void WAITS rig_hand_over(struct rig *rig);
void WAITS rig_destroy_pool(struct rig *rig);

void rig_cut(struct rig *rig, enum cut kind);
/* Cuts when the `count`th such I/O from now is in flight. A count of 0 calls that off. */
void rig_cut_later(struct rig *rig, enum cut kind, enum cut_point point, uint64_t count);

/* What the open pool has made of this drive, or NULL. */
const struct drive *rig_drive(const struct rig *rig, const struct member *member);

/* Offers the open pool a drive that is out, whose faults are then over. */
int WAITS rig_readmit(struct rig *rig, struct member *member, bool by_order);

/* Whether this is where labels and roots are. */
bool rig_is_reserved(const struct sim_drive *drive, uint64_t offset);

/* True while the engine has no excuse for failing. */
bool rig_is_sound(const struct rig *rig);
bool rig_has_deceit(struct rig *rig);
struct pool_report rig_report(const struct rig *rig);

/* Learns which drives have caught up, and checks that no innocent one has been failed. */
void rig_review_drives(struct rig *rig);
/* Waits until no drive is catching up. */
void WAITS rig_await_catch_up(struct rig *rig);

/* Finds out whether the slot's intended change has happened, and opens its volume. */
void rig_review_slot(struct slot *slot);
