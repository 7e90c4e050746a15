/* What each segment needs, worked out from the segment and the drives as they are. No list of work
 * is kept anywhere, so none can be lost: after any restart, the same needs are found again. */
#pragma once

#include "pool/tasks.h"
#include "raid/relocation.h"

#define NO_TASK TASK_KINDS

enum remedy {
    REMEDY_NONE,     /* Or none for now. */
    REMEDY_MEND,     /* For the healer: see raid/mend.h. */
    REMEDY_MOVE,     /* For the mover: its live blocks go to a new segment. */
    REMEDY_RELOCATE, /* For a checkpoint: the same for its pages. */
};

struct need {
    enum task_kind task; /* The most urgent one that it is part of. */
    enum remedy remedy;
    int protection; /* How many more columns it can lose. */
    bool has_bad_extent;
    bool misfit; /* It has the geometry, or the spans, of an earlier shape. */
};

struct need need_of(const struct pool *pool, const struct segment *segment);

bool need_is_more_urgent(struct need need, struct need than);

/* Whether the column has to go to another extent. */
bool need_moves_column(const struct raid *raid, const struct segment *segment, unsigned column);

/* The needs of all segments and drives. */
struct needs {
    struct {
        bool due;
        bool ready, held_up; /* Some of it can be done now; some waits for a drive. */
        uint64_t bytes;
    } tasks[TASK_KINDS + 1];

    struct segment *to_mend; /* The most urgent that is not in hand, or NULL. */
    struct need mend_need;
    /* If that is only to even out the drives: the column to move, and where to. */
    unsigned column;
    struct drive *receiver;

    bool any, has_errands, has_misfits, has_open_segments;
    bool wants_checkpoint_now, wants_checkpoint_last;
    uint32_t scrub_cursor;
    int bad_extent_protection; /* The least of the segments that have one, or INT_MAX. */
};

void needs_survey(const struct pool *pool, struct needs *needs);

/* Segments that the drives could hold, if their free extents were not on too few of them. */
uint64_t needs_stranded_segments(const struct pool *pool, const struct prospect *prospect);
