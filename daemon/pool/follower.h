/* What a standby knows of a pool that its peer owns: the changes since the last checkpoint, read
 * from the owner's journal. With them, pool_open reads no log and waits for no checkpoint.
 *
 * This only saves time. A follower that has fallen behind, or none at all, means an ordinary
 * recovery from the drives. It needs no loop, and belongs to one thread at a time. */
#pragma once

#include "common/base.h"

/* Memory that both controllers map. Ready when zeroed, and passed on from owner to owner. */
struct journal;
#define JOURNAL_BYTES (6 * MIB + BLOCK_BYTES)

struct follower;

struct follower *follower_create(const struct journal *journal);
/* Takes NULL too. */
void follower_destroy(struct follower *follower);

/* Reads what is new, and says whether there was any. Call it every 20 ms while there is, and every
 * 250 ms otherwise. */
bool follower_poll(struct follower *follower);

enum follower_state {
    FOLLOWER_COLD,    /* It needs the owner to call pool_start_journal. */
    FOLLOWER_WARMING, /* It waits for the end of a checkpoint. */
    FOLLOWER_WARM,
};

enum follower_state follower_state(const struct follower *follower);
