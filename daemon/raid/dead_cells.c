#include "raid/dead_cells.h"

#include <stdlib.h>

#include "common/alloc.h"

static size_t bitmap_bytes(const struct segment *segment)
{
    return divide_up(geometry_cells(&segment->geometry), 8);
}

static uint64_t bit_of(const struct segment *segment, uint64_t address)
{
    struct cell cell = cell_at(address);
    return (uint64_t)cell.row * segment->geometry.data_columns + cell.column;
}

void dead_cells_mark(struct raid *raid, uint64_t address)
{
    if (!raid_has_cell(raid, address))
        return;
    struct segment *segment = raid_segment_at(raid, address);
    if (!segment->dead_cells) {
        if (raid->dead_cells_room_bytes < bitmap_bytes(segment))
            return;
        raid->dead_cells_room_bytes -= bitmap_bytes(segment);
        segment->dead_cells = NEW_ARRAY(uint8_t, bitmap_bytes(segment));
    }
    uint64_t bit = bit_of(segment, address);
    segment->dead_cells[bit / 8] |= 1 << bit % 8;
}

bool dead_cells_have(const struct segment *segment, uint64_t address)
{
    uint64_t bit = bit_of(segment, address);
    return segment->dead_cells && segment->dead_cells[bit / 8] >> bit % 8 & 1;
}

void dead_cells_forget(struct raid *raid, struct segment *segment)
{
    if (segment->dead_cells)
        raid->dead_cells_room_bytes += bitmap_bytes(segment);
    free(segment->dead_cells);
}
