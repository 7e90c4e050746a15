/* Keeps a pool from waiting for a drive that it can do without.
 *
 *     far slower than the others   sluggish: hasty reads give up, and are answered from redundancy
 *     the stall time               missing: nothing waits for it, and it returns when it answers
 *     the fail time                failed
 *
 * If more drives hang than the pool can do without, it is the cable: none is taken out.
 *
 * One whose network is silent has vanished after the stall time, whether it can be spared or not.
 */
#pragma once

#include "drive/set.h"

/* Guards a drive that has just been connected. */
void watchdog_adopt(struct drive *drive);

/* For a hasty read at `offset`: whether to do without the drive. */
bool watchdog_spares_read(struct drive *drive, uint64_t offset);

/* True if the pool waits for drives that have hung for the stall time. */
bool watchdog_is_held_up(const struct drive_set *set);

/* True if a drive that stalled has since answered all that it was asked. */
bool watchdog_has_answered(const struct drive *drive);

/* True if its device is gone, and no request has failed the drive for that. */
bool watchdog_has_lost(const struct drive *drive);
