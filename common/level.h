/* RAID levels, and their names. */
#pragma once

#include "common/error.h"

/* These numbers are stored on the drives. */
enum raid_level {
    RAID_0 = 1,
    RAID_1,
    RAID_5,
    RAID_6,
    RAID_7,
    RAID_00,
    RAID_10,
    RAID_50,
    RAID_60,
};

/* "6", "00" and so on. */
const char *level_name(enum raid_level level);

/* Takes "6", "raid6", "RAID-6" and the like. */
int level_parse(const char *text, enum raid_level *level, struct error *error);
