/* What the scenarios about a write-back cache share. */
#pragma once

#include "tests/sim/host.h"

#define VOLUME_BYTES MIB
#define LONG_IDLE_NS (20 * SECOND_NS)
#define SLOW_DRIVE_NS (8 * MILLISECOND_NS)
#define SLOWEST_WRITE_NS (40 * SLOW_DRIVE_NS) /* Of such a drive. */

enum { DESTAGED = SEEN(DESTAGED_BLOCKS), BYPASSED = SEEN(BYPASSED_BLOCKS) };

struct write_back_report cache_of(const struct rig *rig);
struct workload small_writes(unsigned hosts, uint64_t requests);
/* Leaves data that only the SSDs hold, both from before a checkpoint and from after it. */
void WAITS make_dirty(struct rig *rig);
void WAITS start_clean(struct rig *rig, unsigned ssds, uint64_t volume_bytes);
struct rig *WAITS start_dirty(enum raid_level level, unsigned ssds);
void WAITS crash(struct rig *rig);
void WAITS finish(struct rig *rig);
void slow_down_data_drives(struct rig *rig);
void keep_ssds_away(struct rig *rig, bool away);
