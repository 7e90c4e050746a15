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
void WAITS admin_destroy(struct slot *slot);

/* Adds a cache, or removes the one that is there. */
void WAITS admin_toggle_cache(struct rig *rig);

/* Any of the above. No volume comes to hold more than `most_bytes`. */
void WAITS admin_change_something(struct rig *rig, uint64_t most_bytes);
