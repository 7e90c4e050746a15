#include "raid/stripe.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "raid/parity.h"

/* The columns of a mirror share their memory. */
static unsigned distinct_columns(const struct geometry *geometry)
{
    return geometry->data_columns == 1 ? 1 : geometry_width(geometry);
}

void stripe_begin(struct stripe *stripe, struct segment *segment, uint32_t first_row,
                  unsigned cells)
{
    const struct geometry *geometry = &segment->geometry;
    assert(cells && cells <= STRIPE_MAX_CELLS && !stripe->writing.count);
    stripe->segment = segment;
    stripe->first_row = first_row;
    stripe->rows = divide_up(cells, geometry->data_columns);
    stripe->last_fill = cells - (stripe->rows - 1) * geometry->data_columns;
    stripe->column_bytes = stripe->rows * BLOCK_BYTES;
    assert(first_row + stripe->rows <= geometry->rows);

    size_t blocks = stripe->rows * distinct_columns(geometry);
    if (blocks > stripe->capacity_blocks || stripe->memory->holders > 1) {
        kept_blocks_drop(stripe->memory);
        stripe->capacity_blocks = round_up(blocks, 64);
        stripe->memory = kept_blocks_create(stripe->capacity_blocks);
    }
}

uint8_t *stripe_cell(const struct stripe *stripe, unsigned column, uint32_t row)
{
    if (stripe->segment->geometry.data_columns == 1)
        column = 0;
    return stripe->memory->data + column * stripe->column_bytes + row * BLOCK_BYTES;
}

/* How many of the stripe's rows have a cell in this column. */
static uint32_t rows_in_column(const struct stripe *stripe, unsigned column)
{
    return stripe->rows -
           (column >= stripe->last_fill && column < stripe->segment->geometry.data_columns);
}

void stripe_encode(struct stripe *stripe)
{
    const struct geometry *geometry = &stripe->segment->geometry;
    if (distinct_columns(geometry) == geometry->data_columns)
        return;
    for (unsigned column = stripe->last_fill; column < geometry->data_columns; column++)
        memset(stripe_cell(stripe, column, stripe->rows - 1), 0, BLOCK_BYTES);
    uint8_t *columns[POOL_MAX_WIDTH];
    for (unsigned column = 0; column < geometry_width(geometry); column++)
        columns[column] = stripe_cell(stripe, column, 0);
    parity_encode(geometry, columns, stripe->rows * BLOCK_BYTES);
}

static void end_one_write(struct stripe *stripe)
{
    latch_lower(&stripe->writing);
    if (stripe->writing.count)
        return;
    stripe->segment->stamp = stripe->raid->set->clock;
    if (stripe->done)
        stripe->done(stripe);
}

static void column_written(struct drive_io *write)
{
    struct stripe *stripe = write->context;
    stripe->starved |= write->result == -ENOSPC;
    end_one_write(stripe);
}

void stripe_write(struct raid *raid, struct stripe *stripe)
{
    const struct segment *segment = stripe->segment;
    stripe->raid = raid;
    stripe->starved = false;
    latch_raise(&stripe->writing);
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        uint32_t rows = rows_in_column(stripe, column);
        if (!rows)
            continue;
        struct drive_io *write = &stripe->writes[column];
        *write = (struct drive_io){
            .request = { DEVICE_WRITE, segment_offset(segment, column, stripe->first_row),
                         rows * BLOCK_BYTES, stripe_cell(stripe, column, 0),
                         .kept = stripe->memory },
            .done = column_written,
            .context = stripe,
            .segment_nonce = segment->nonce,
        };
        latch_raise(&stripe->writing);
        drive_submit(raid_drive(raid, segment, column), write);
    }
    end_one_write(stripe);
}

void stripe_submit(struct raid *raid, struct stripe *stripe)
{
    stripe_encode(stripe);
    stripe_write(raid, stripe);
}

int WAITS stripe_await(struct stripe *stripe)
{
    latch_wait(&stripe->writing);
    if (stripe->starved)
        return -ENOSPC;
    return stripe->raid && raid_is_broken(stripe->raid) ? -EIO : 0;
}

static int WAITS mend_column(struct raid *raid, const struct stripe *stripe, unsigned column,
                             uint8_t *found)
{
    struct drive *drive = raid_drive(raid, stripe->segment, column);
    uint64_t offset = segment_offset(stripe->segment, column, stripe->first_row);
    uint32_t rows = rows_in_column(stripe, column);
    bool read_whole = rows && !drive_read(drive, offset, rows * BLOCK_BYTES, found);

    for (uint32_t row = 0; row < rows; row++, offset += BLOCK_BYTES, found += BLOCK_BYTES) {
        uint8_t *right = stripe_cell(stripe, column, row);
        if ((read_whole || !drive_read(drive, offset, BLOCK_BYTES, found)) &&
            !memcmp(found, right, BLOCK_BYTES))
            continue;
        struct drive_io write = { .request = { DEVICE_WRITE, offset, BLOCK_BYTES, right },
                                  .segment_nonce = stripe->segment->nonce,
                                  .restores = true };
        if (drive_execute(drive, &write) == -ENOSPC)
            return -ENOSPC;
    }
    return 0;
}

int WAITS stripe_mend(struct raid *raid, struct stripe *stripe)
{
    AUTO_FREE uint8_t *found = alloc_blocks(stripe->rows);
    stripe_encode(stripe);
    for (unsigned column = 0; column < geometry_width(&stripe->segment->geometry); column++) {
        if (placement_is_retired(raid, stripe->segment->columns[column]))
            continue;
        int err = mend_column(raid, stripe, column, found);
        if (err)
            return err;
    }
    return 0;
}

void WAITS stripe_free(struct stripe *stripe)
{
    latch_wait(&stripe->writing);
    kept_blocks_drop(stripe->memory);
}
