/* Telling drives that extents hold nothing. */
#pragma once

#include "raid/raid.h"

/* No durable root names the segment, and nobody reads it. Drives that cannot are left out. */
void WAITS raid_discard(struct raid *raid, const struct segment *segment);
