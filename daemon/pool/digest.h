/* What a stretch of the log did to a pool, as a follower has gathered it. */
#pragma once

#include "pool/journal.h"

struct digest {
    uint64_t epoch_tag;
    uint64_t first_sequence, end_sequence;

    struct map_changes changes;
    uint64_t family_blocks[MAP_FAMILIES]; /* No fewer than `changes` has of each. */
    struct record **records;              /* In the order of the log. */
    size_t record_count;
    struct segment_note *segments; /* One may appear more than once. */
    size_t segment_count;
};

/* Reads what is left in the journal, whose writer has gone, and gives all that the log did from
 * that checkpoint on; or NULL if the follower does not know. Either way it is then cold. */
struct digest *follower_take_digest(struct follower *follower, struct freeze_note checkpoint);

/* Takes NULL too. */
void digest_free(struct digest *digest);
