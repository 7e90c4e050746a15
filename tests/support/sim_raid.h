/* The raid layer on simulated drives, for the tests of that layer and of the map. */
#pragma once

#include "raid/raid.h"
#include "tests/support/sim_drive.h"

struct sim_raid {
    struct drive_set set;
    struct raid *raid;
    uint64_t repaired_blocks;
    struct sim_drive *drives[POOL_MAX_WIDTH];
};

/* One span, of drives with these numbers of extents. The list ends with a 0. */
struct sim_raid *sim_raid_create_uneven(struct geometry geometry, const unsigned *extents);
/* As many drives as the geometry is wide. */
struct sim_raid *sim_raid_create(struct geometry geometry, unsigned extents);
void WAITS sim_raid_destroy(struct sim_raid *sim);

struct sim_drive *sim_raid_drive(const struct sim_raid *sim, const struct segment *segment,
                                 unsigned column);

/* Flips a bit in every cell of the address's row, which puts it beyond repair. */
void sim_raid_ruin_row(const struct sim_raid *sim, uint64_t address);
