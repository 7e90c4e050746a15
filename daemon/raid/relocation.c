#include "raid/relocation.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

struct vacated_extent {
    struct link link; /* First: see placement_free. */
    struct column column;
    bool frozen;
};

struct relocation relocation_begin(struct segment *segment)
{
    struct relocation relocation = { segment };
    memcpy(relocation.columns, segment->columns,
           geometry_width(&segment->geometry) * sizeof *segment->columns);
    return relocation;
}

static struct drive *heir_of(const struct raid *raid, const struct segment *segment,
                             unsigned column)
{
    unsigned id = segment->columns[column].drive_id, seat = raid->placement.seating.seats[id];
    return seat == id || seat == NO_SEAT ? NULL : raid->set->drives[seat];
}

bool relocation_has_heir(const struct raid *raid, const struct segment *segment, unsigned column)
{
    return heir_of(raid, segment, column);
}

struct drive *relocation_find_heir(const struct raid *raid, const struct segment *segment,
                                   unsigned column)
{
    struct drive *heir = heir_of(raid, segment, column);
    return heir && heir->state == DRIVE_ONLINE ? heir : NULL;
}

static bool has_slot(const struct raid *raid, const struct relocation *relocation, unsigned except,
                     unsigned slot)
{
    for (unsigned i = 0; i < geometry_width(&relocation->segment->geometry); i++)
        if (i != except && raid->set->drives[relocation->columns[i].drive_id]->slot == slot)
            return true;
    return false;
}

bool relocation_keeps_spread(const struct raid *raid, const struct relocation *relocation,
                             unsigned column, const struct drive *drive)
{
    const struct geometry *geometry = &relocation->segment->geometry;
    if (!drive->domain.is_covered && !raid->placement.seating.is_rationed[drive->id])
        return true;
    unsigned others = 0;
    for (unsigned i = 0; i < geometry_width(geometry); i++)
        others +=
            i != column && raid->set->drives[relocation->columns[i].drive_id]->domain.number ==
                               drive->domain.number;
    return others < geometry->parity_columns;
}

struct drive *relocation_find_room(const struct raid *raid, const struct relocation *relocation,
                                   unsigned column, const bool *among)
{
    const struct placement *placement = &raid->placement;
    unsigned span = raid_drive(raid, relocation->segment, column)->span;
    struct drive *best = NULL;
    uint64_t most = 0;
    drive_set_for_each(drive, raid->set) {
        uint64_t room = placement_room_on(raid, drive->id);
        if (placement->seating.spans[drive->id] == span && drive->state == DRIVE_ONLINE &&
            room > most && (!among || among[drive->id]) &&
            !has_slot(raid, relocation, column, drive->slot) &&
            relocation_keeps_spread(raid, relocation, column, drive)) {
            best = drive;
            most = room;
        }
    }
    return best;
}

static struct extent_stock *stock_of(struct raid *raid, struct column column)
{
    return &raid->placement.stocks[column.drive_id];
}

void relocation_add(struct raid *raid, struct relocation *relocation, unsigned column,
                    const struct drive *drive)
{
    struct column from = relocation->columns[column], to = placement_choose_extent(raid, drive);
    relocation->moving |= UINT32_C(1) << column;
    relocation->columns[column] = to;
    stock_of(raid, from)->columns--;
    stock_of(raid, to)->columns++;
    placement_mark_extent(raid, to, true);
    placement_recount(raid, from.drive_id);
}

void relocation_finish(struct raid *raid, const struct relocation *relocation)
{
    struct segment *segment = relocation->segment;
    assert(!relocation->moving || !segment->repairs);
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        if (!(relocation->moving >> i & 1))
            continue;
        struct vacated_extent *vacated = NEW(struct vacated_extent);
        vacated->column = segment->columns[i];
        list_append(&raid->placement.vacated, &vacated->link);
        stock_of(raid, vacated->column)->vacated++;
        segment->columns[i] = relocation->columns[i];
    }
}

void relocation_cancel(struct raid *raid, const struct relocation *relocation)
{
    const struct segment *segment = relocation->segment;
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        if (!(relocation->moving >> i & 1))
            continue;
        stock_of(raid, segment->columns[i])->columns++;
        stock_of(raid, relocation->columns[i])->columns--;
        placement_mark_extent(raid, relocation->columns[i], false);
        placement_recount(raid, segment->columns[i].drive_id);
    }
}

void relocation_freeze(struct raid *raid)
{
    list_for_each(vacated, &raid->placement.vacated, struct vacated_extent, link)
        vacated->frozen = true;
}

void relocation_free_vacated(struct raid *raid)
{
    list_for_each(vacated, &raid->placement.vacated, struct vacated_extent, link) {
        if (!vacated->frozen)
            return;
        stock_of(raid, vacated->column)->vacated--;
        placement_mark_extent(raid, vacated->column, false);
        list_remove(&raid->placement.vacated, &vacated->link);
        free(vacated);
    }
}
