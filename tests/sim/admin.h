/* The operator. A change that is cut off stays in doubt until the next open, which must find it
 * wholly done or not at all. Once the pool is dead, none of these does anything. */
#pragma once

#include "tests/sim/rig.h"

/* Hosts use the last `bytes` of the volume. A thin one is sometimes vastly larger than that. */
int WAITS admin_create(struct slot *slot, uint64_t bytes, bool thick);
int WAITS admin_resize(struct slot *slot, uint64_t bytes);
/* Changes the limits too. */
void WAITS admin_rename(struct slot *slot);
void WAITS admin_set_when_full(struct slot *slot, enum when_full when_full);
void WAITS admin_set_uncached(struct slot *slot, bool uncached);
/* A snapshot, or a volume with its snapshots. */
void WAITS admin_destroy(struct slot *slot);

/* Of up to `most` volumes from `first` on, at one instant. Gives the first snapshot, or NULL. */
struct slot *WAITS admin_snapshot(struct slot *first, unsigned most);
int WAITS admin_clone(struct slot *slot, struct slot *snapshot, bool thick);
void WAITS admin_roll_back(struct slot *snapshot);
/* Any of these four. */
void WAITS admin_change_family(struct rig *rig);

/* Adds up to `most` of the SSDs that are free. A single one writes back without a mirror. */
void WAITS admin_add_ssds(struct rig *rig, unsigned most, bool write_back);
/* The same, for the first write-back in a rig's life. From then on its SSDs matter. */
void WAITS admin_start_write_back(struct rig *rig, unsigned ssds);
void WAITS admin_set_write_back(struct rig *rig, bool write_back);
/* With NULL, all of them. */
void WAITS admin_remove_ssd(struct rig *rig, struct member *leaver);
/* Up to `most` of them, from `first` on, as one change. */
void WAITS admin_remove_ssds(struct rig *rig, struct member *first, unsigned most);
/* Adds a write-through cache, or removes the cache that is there. */
void WAITS admin_toggle_cache(struct rig *rig);
/* Any of these. */
void WAITS admin_change_cache(struct rig *rig);

/* Any of the above but those of snapshots. No volume comes to hold more than `most_bytes`. */
void WAITS admin_change_something(struct rig *rig, uint64_t most_bytes);
