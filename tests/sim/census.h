/* Checks what a pool says of its snapshots against a look at each block of each. No host runs. */
#pragma once

#include "tests/sim/rig.h"

/* Waits until all that was destroyed has been freed. */
void WAITS census_await_freeing(struct rig *rig);

/* After that: the tree holds only what is seen, and each figure of space is exact. */
void WAITS census_take(struct rig *rig);

/* No segment that the mover emptied has turned out to be in use. Hosts may run. */
void census_check_moves(struct rig *rig);

/* What is not reported as changed between two relatives holds the same bytes in both. Returns how
 * many blocks were reported. */
uint64_t WAITS census_compare(struct slot *slot, struct slot *base);
