/* The other controller, which follows the pool's journal and opens the pool next. */
#pragma once

#include "tests/sim/rig.h"

/* From the next open on, the rig has one. It dies in a power cut, and is then replaced. */
void standby_join(struct rig *rig);
void WAITS standby_await_warmth(struct rig *rig);

/* The rest is for the rig, and does nothing without a standby. */
void standby_note_open(struct rig *rig);
/* The owner is gone. What it does while it unwinds is heard by nobody. */
void standby_note_death(struct rig *rig, enum cut kind);
void standby_prepare_open(struct rig *rig);
void standby_destroy(struct rig *rig);
