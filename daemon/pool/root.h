/* The root: the pool's members and its last checkpoint. Every online member gets each one. */
#pragma once

#include "drive/label.h"
#include "pool/tasks.h"
#include "raid/pages.h"

enum root_state { ROOT_FORMATTING = 1, ROOT_LIVE, ROOT_DESTROYED };
enum { HISTORY_EPOCHS = 32, CATALOG_MAX_INDEXES = 64, CATALOG_MAX_SEGMENTS = 8 };
enum { KEY_TAGS = 1 << 24 };

struct stored_plan {
    le32 level, spans, data_columns, parity_columns;
    le64 strip_bytes, extent_bytes, segment_count;
    le64 raw_bytes, nominal_bytes, usable_bytes;
    le64 granted_bytes; /* See reserves.h. */
    le32 working_width, former_tolerance;
};

struct stored_task {
    le64 total_bytes, started_at, ended_at, repaired_blocks, lost_blocks;
    le32 state;
    le32 unused;
};

enum reshape_cause { RESHAPE_FOR_GOOD, RESHAPE_MIGRATION, RESHAPE_REMOVAL };

struct stored_upkeep {
    le16 share_percent, discards;
    le32 scrub_days;
    le64 scrubbed_at;  /* When the last scrub began, or the pool was created. */
    le32 scrub_cursor; /* The segments with lower ids have been scrubbed. */
    le16 fullness;     /* The last threshold that was announced, in percent. */
    le16 reshape_cause;
    le32 former_level, former_spans, former_width, former_strip_bytes; /* To go back to. */
    struct stored_task tasks[TASK_KINDS];
};

/* An epoch of this root's past. The next one went on from its root of `last_generation`. */
struct past_epoch {
    le64 tag, last_generation;
};

struct stored_checkpoint {
    le64 unix_seconds;
    /* Replay starts here. With no segment, there is nothing to replay. */
    le64 log_sequence;
    le32 log_row;
    le32 catalog_bytes;
    struct segment_descriptor log_segment, log_successor;

    le64 catalog_stamp; /* Of these segments: */
    struct segment_descriptor catalog_segments[CATALOG_MAX_SEGMENTS];
    struct page_reference catalog_indexes[CATALOG_MAX_INDEXES];

    /* After a takeover, the commit of this sequence is the first of this segment. */
    le64 resumed_sequence;
    struct segment_descriptor resumed_segment;
};

struct stored_member {
    le64 tag, size_bytes;
    le64 missed_from, missed_until;
    le16 id, span;
    uint8_t role, online, writes_back, leaving;
    le16 slot, former_span;
    uint8_t trouble, barred, strikes, vacant, shunned, displaced, retired_count;
    uint8_t domain_number, covered;
    uint8_t unused[3];
    le32 retired[MAX_RETIRED_EXTENTS];
    char serial[64];
    char path[512];
    char domain[64]; /* Empty unless it was given one. */
};
static_assert(sizeof(struct stored_member) == 952, "the format fixes a member");

struct stored_cache {
    uint8_t write_back, unmirrored;
    uint8_t copies;            /* Of each segment on the cache drives; 0 if there can be none. */
    le64 discarded_since : 40; /* While they are being given up: the time of the checkpoint. */
    le64 dirty_bytes;          /* At the checkpoint. */
};

/* It ends with the block that holds its last member. */
struct root {
    struct root_head head;
    char name[64];
    le32 state;
    le32 member_count : 8;
    le32 key_tag : 24; /* 0 unless it is encrypted: see keys.h. */
    le64 clock;
    le64 epoch_tag; /* Random: two halves of a mirror can reach the same epoch. */
    le64 log_tag;   /* Random, and new whenever the log is cut: see tail.h. */
    struct past_epoch history[HISTORY_EPOCHS]; /* The latest first. */
    struct stored_plan plan;
    struct stored_checkpoint checkpoint;
    struct stored_cache cache;
    struct stored_upkeep upkeep;
    struct host_id owner; /* Nobody, once it has been exported. */
    struct stored_member members[POOL_MAX_DRIVES];
};
static_assert(offsetof(struct root, members) == 5216, "the format fixes a root");

/* Zeroed, aligned, and with room for any root. */
struct root *root_create(void);

/* A copy of what root_read_newest gave, with such room. NULL if it makes no sense. */
struct root *root_parse(const struct root_head *head);

void root_set_plan(struct root *root, const struct pool_plan *plan);
struct pool_plan root_plan(const struct root *root);

/* Fills in the members and the length. */
void root_set_members(struct root *root, const struct drive_set *set);

/* NULL unless the root lists the drive that has this label. */
const struct stored_member *root_find_member(const struct root *root,
                                             const struct drive_label *label);

/* Gives the set the root's members, all of them missing. */
void root_load_members(const struct root *root, struct drive_set *set);

/* True if the two come from halves of a pool that have each gone on without the other. */
bool roots_have_diverged(const struct root *older, const struct root *newer);

/* Makes a sealed root durable on every drive in this role that is still online afterwards.
 * The only error is -ENOSPC, in an impatient set. */
int WAITS root_store(const struct root *root, struct drive_set *set, enum drive_role role);
