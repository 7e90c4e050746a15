/* Whether a root that has the right checksum also makes sense. The rest of the pool relies on what
 * is checked here, and on nothing else in it but the segments, which raid_adopt checks. */
#pragma once

#include "pool/root.h"

static inline size_t root_length(unsigned member_count)
{
    return round_up(offsetof(struct root, members) + member_count * sizeof(struct stored_member),
                    BLOCK_BYTES);
}

/* `head` is followed by as many bytes as its length says. */
bool root_is_sound(const struct root_head *head);
