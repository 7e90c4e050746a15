/* The rig's SSDs: which of them the pool should have, and which it could do without. */
#pragma once

#include "tests/sim/rig.h"

/* Whether an SSD may be taken away, or be made to lie, without loss. */
bool ssd_is_dispensable(const struct rig *rig, const struct member *ssd);
bool ssds_are_trusted(const struct rig *rig);

/* Learns which of them the pool no longer waits for, and checks that no innocent one is out. */
void ssds_review(struct rig *rig);

/* Finds out whether the intended change of the cache has happened. */
void ssds_review_change(struct rig *rig);
/* Both of these, when the pool has just opened. */
void ssds_review_at_open(struct rig *rig);

/* Waits until no SSD is leaving, and the pool writes back exactly if it can and should. */
void WAITS ssds_await_order(struct rig *rig);
