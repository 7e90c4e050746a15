#include "tests/support/sim_raid.h"

#include <stdlib.h>

#include "common/alloc.h"

struct sim_raid *sim_raid_create_uneven(struct geometry geometry, const unsigned *extents)
{
    struct sim_raid *sim = NEW(struct sim_raid);
    sim->set.tolerance = geometry.parity_columns;
    for (unsigned id = 0; extents[id]; id++) {
        struct drive *drive = drive_set_add(&sim->set, id, DRIVE_DATA);
        drive->size_bytes = round_up((uint64_t)extents[id] * geometry.rows * BLOCK_BYTES, MIB) +
                            2 * DRIVE_RESERVED_BYTES;
        sim->drives[id] = sim_drive_create("drive", drive->size_bytes);
        drive_connect(drive, sim_drive_open(sim->drives[id]));
    }
    sim->raid = raid_create(&sim->set, &(struct layout){ geometry, 1 }, 2 * MIB);
    sim->raid->repaired_blocks = &sim->repaired_blocks;
    return sim;
}

struct sim_raid *sim_raid_create(struct geometry geometry, unsigned extents)
{
    unsigned each[POOL_MAX_WIDTH + 1] = { 0 };
    for (unsigned id = 0; id < geometry_width(&geometry); id++)
        each[id] = extents;
    return sim_raid_create_uneven(geometry, each);
}

void WAITS sim_raid_destroy(struct sim_raid *sim)
{
    raid_destroy(sim->raid);
    drive_set_clear(&sim->set);
    for (unsigned id = 0; id < POOL_MAX_WIDTH && sim->drives[id]; id++)
        sim_drive_destroy(sim->drives[id]);
    free(sim);
}

struct sim_drive *sim_raid_drive(const struct sim_raid *sim, const struct segment *segment,
                                 unsigned column)
{
    return sim->drives[segment->columns[column].drive_id];
}

void sim_raid_ruin_row(const struct sim_raid *sim, uint64_t address)
{
    const struct segment *segment = raid_segment_at(sim->raid, address);
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
        sim_drive_rot(sim_raid_drive(sim, segment, column),
                      segment_offset(segment, column, cell_at(address).row));
}
