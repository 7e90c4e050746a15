/* What a drive that was away still lacks: the segments whose stamp is in the range that it missed.
 *
 * Segments that were open when it came back lack something too, though their stamps go on rising.
 * So they are closed, and the range stays open until a checkpoint has settled them. The drive has
 * caught up with the first checkpoint that has no segment of that range on it. */
#pragma once

#include "raid/raid.h"

struct pool;

/* The drive is online, and gets all writes from now on. */
void catch_up_begin(struct pool *pool, struct drive *drive);

/* Whether an online drive has to be given this segment, in which it has a column. */
bool catch_up_is_owed(const struct drive *drive, const struct segment *segment);

struct catch_up_verdict {
    struct {
        uint64_t tag, absences;
        bool behind, unsettled;
    } drives[POOL_MAX_DRIVES];
};

/* For a checkpoint: the first just before its catalog, and the second just before its root. */
void catch_up_judge(const struct pool *pool, struct catch_up_verdict *verdict);
void catch_up_apply(struct pool *pool, const struct catch_up_verdict *verdict);
