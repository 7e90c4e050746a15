/* A row with a fill of f is determined by any f of its cells, but nothing says which of the others
 * are right: only the wanted block's checksum is known. So sets of f are tried until one gives a
 * block that verifies. Usually the first does, and nothing more is read. */
#include <string.h>

#include "raid/parity.h"
#include "raid/read.h"
#include "runtime/event.h"

struct row {
    struct raid *raid;
    const struct segment *segment;
    uint32_t number;
    uint8_t *cells;
    uint64_t tried, unreadable; /* A bit for each column. */
};

enum worth { WORTH_LITTLE, WORTH_WAITING_FOR, WORTH_MOST };

static enum worth worth_of(const struct raid *raid, const struct segment *segment, unsigned column)
{
    return !raid_column_is_current(raid, segment, column)   ? WORTH_LITTLE
           : raid_drive(raid, segment, column)->sluggish_ns ? WORTH_WAITING_FOR
                                                            : WORTH_MOST;
}

unsigned raid_list_sources(const struct raid *raid, struct cell cell, unsigned *sources)
{
    const struct segment *segment = raid_segment(raid, cell.segment_id);
    unsigned count = 0;
    for (int worth = WORTH_MOST; worth >= WORTH_LITTLE; worth--)
        for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
            if (column != cell.column &&
                (column < cell.fill || column >= segment->geometry.data_columns) &&
                raid_drive(raid, segment, column)->state == DRIVE_ONLINE &&
                (int)worth_of(raid, segment, column) == worth)
                sources[count++] = column;
    return count;
}

/* Points `cells` at these columns of the row, reading those that it has not tried yet. */
static bool WAITS load(struct row *row, const unsigned *columns, unsigned count, uint8_t **cells)
{
    struct drive_io reads[POOL_MAX_WIDTH];
    struct latch latch = { 0 };
    for (unsigned i = 0; i < count; i++) {
        unsigned column = columns[i];
        cells[i] = row->cells + column * BLOCK_BYTES;
        reads[i] = (struct drive_io){
            .request = { DEVICE_READ, segment_offset(row->segment, column, row->number),
                         BLOCK_BYTES, cells[i], .hasty = true },
        };
        if (!(row->tried >> column & 1))
            drive_submit_latched(raid_drive(row->raid, row->segment, column), &reads[i], &latch);
        row->tried |= UINT64_C(1) << column;
    }
    latch_wait(&latch);

    uint64_t wanted = 0;
    for (unsigned i = 0; i < count; i++) {
        wanted |= UINT64_C(1) << columns[i];
        row->unreadable |= (uint64_t)(reads[i].result != 0) << columns[i];
    }
    return !(wanted & row->unreadable);
}

static bool WAITS search(struct row *row, struct cell cell, const struct verifier *verifier,
                         uint8_t *data)
{
    unsigned sources[POOL_MAX_WIDTH], chosen[POOL_MAX_WIDTH];
    uint8_t *cells[POOL_MAX_WIDTH];
    unsigned source_count = raid_list_sources(row->raid, cell, sources);

    for (uint64_t subset = (UINT64_C(1) << cell.fill) - 1; !(subset >> source_count);
         subset = next_subset(subset)) {
        unsigned count = 0;
        for (unsigned i = 0; i < source_count; i++)
            if (subset >> i & 1)
                chosen[count++] = sources[i];
        if (!load(row, chosen, count, cells))
            continue;
        parity_decode(&row->segment->geometry, count, chosen, cells, cell.column, data,
                      BLOCK_BYTES);
        if (verifier->accepts(verifier, data))
            return true;
    }
    return false;
}

/* Tries each fill that the cell may have. */
static bool WAITS search_fills(struct row *row, struct cell cell, const struct verifier *verifier,
                               uint8_t *data)
{
    unsigned least = cell.fill ?: 1;
    for (cell.fill = cell.fill ?: row->segment->geometry.data_columns; cell.fill >= least;
         cell.fill--)
        if (search(row, cell, verifier, data))
            return true;
    return false;
}

static int WAITS read_patiently(const struct row *row, unsigned column, void *data)
{
    return drive_read_patiently(raid_drive(row->raid, row->segment, column),
                                segment_offset(row->segment, column, row->number), BLOCK_BYTES,
                                data);
}

/* True if one of the cells that could not be read now has been. */
static bool WAITS retry_unreadable(struct row *row)
{
    uint64_t before = row->unreadable;
    for (unsigned column = 0; column < geometry_width(&row->segment->geometry); column++)
        if (before >> column & 1 && !read_patiently(row, column, row->cells + column * BLOCK_BYTES))
            row->unreadable &= ~(UINT64_C(1) << column);
    return row->unreadable != before;
}

void raid_note_repair(struct raid *raid, const struct drive *drive, uint64_t offset, unsigned count)
{
    *raid->repaired_blocks += count;
    event_note(EVENT_BLOCK_REPAIRED, raid->set->name, drive->path,
               "Pool %s: repaired %s at byte %ju of drive %u (%s).", raid->set->name,
               count == 1 ? "a bad block" : "bad blocks", (uintmax_t)offset, drive->id,
               drive->path);
}

static void WAITS put_right(struct raid *raid, struct segment *segment, struct cell cell,
                            void *data)
{
    struct drive *drive = raid_drive(raid, segment, cell.column);
    struct drive_io write = {
        .request = { DEVICE_WRITE, segment_offset(segment, cell.column, cell.row), BLOCK_BYTES,
                     data },
        .may_skip = true,
        .segment_nonce = segment->nonce,
        .restores = true,
    };
    bool is_to_blame = raid_column_is_to_blame(raid, segment, cell.column);
    segment->repairs++;
    int err = drive_execute(drive, &write);
    segment->repairs--;
    condition_broadcast(&raid->repaired);
    if (err || !is_to_blame)
        return;
    raid_note_repair(raid, drive, write.request.offset, 1);
    raid_suspect(raid, segment);
}

int WAITS raid_reconstruct(struct raid *raid, struct cell cell, const struct verifier *verifier,
                           void *data, bool write_back)
{
    struct segment *segment = raid_segment(raid, cell.segment_id);
    unsigned mendings = segment->mendings;
    write_back &= raid_drive(raid, segment, cell.column)->state == DRIVE_ONLINE;
    struct row row = {
        .raid = raid,
        .segment = segment,
        .number = cell.row,
        .cells =
            buffer_acquire(raid->repair_buffers, geometry_width(&segment->geometry) * BLOCK_BYTES),
    };
    /* Callers cut the log, or give a block up, on our word: so a passing error must not count. */
    bool rebuilt = search_fills(&row, cell, verifier, data);
    bool was_right =
        !rebuilt && !read_patiently(&row, cell.column, data) && verifier->accepts(verifier, data);
    while (!rebuilt && !was_right && retry_unreadable(&row))
        rebuilt = search_fills(&row, cell, verifier, data);
    buffer_release(raid->repair_buffers, row.cells);

    if (was_right)
        return 0;
    if (!rebuilt)
        return raid_is_broken(raid) ? -EIO : -EBADMSG;
    if (write_back && mendings == segment->mendings)
        put_right(raid, segment, cell, data);
    return 0;
}
