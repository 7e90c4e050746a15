#include "tests/support/map_stand.h"

#include "tests/support/check.h"

struct map_stand map_stand_open(void)
{
    struct sim_raid *sim = sim_raid_create((struct geometry){ 2, 1, 256, 16 }, 64);
    return (struct map_stand){ sim, map_create(sim->raid, 256 * KIB, 64 * KIB),
                               page_writers_of(sim->raid) };
}

void WAITS map_stand_close(struct map_stand *stand)
{
    page_writer_free(&stand->writers.leaves);
    page_writer_free(&stand->writers.trunk);
    map_destroy(stand->map);
    sim_raid_destroy(stand->sim);
}

uint64_t WAITS map_stand_merge(struct map_stand *stand, enum merge_scope scope)
{
    assert_int_equal(map_merge(stand->map, &stand->writers, scope), 0);
    uint64_t pages = 0;
    raid_for_each_segment(segment, stand->sim->raid) {
        pages += segment->use.live_cells;
        if (!segment->use.live_cells && segment->use.stage != SEGMENT_OPEN)
            raid_release(stand->sim->raid, segment);
    }
    return pages;
}
