#include "raid/pages.h"

#include <string.h>

void page_writer_close_segment(struct page_writer *writer)
{
    assert(!writer->cells);
    if (writer->segment)
        writer->segment->use.stage = SEGMENT_CLOSED;
    writer->segment = NULL;
}

static int WAITS begin_stripe(struct page_writer *writer)
{
    struct stripe *stripe = &writer->stripes[writer->filling];
    int err = stripe_await(stripe);
    if (err)
        return err;
    if (!writer->segment) {
        if (!writer->raid->free_segments)
            return -ENOSPC;
        writer->segment = raid_allocate(writer->raid, writer->kind);
    }
    struct segment *segment = writer->segment;
    unsigned columns = segment->geometry.data_columns;
    writer->capacity_cells =
        columns * MIN(STRIPE_MAX_CELLS / columns, segment->geometry.rows - segment->use.rows_used);
    stripe_begin(stripe, segment, segment->use.rows_used, writer->capacity_cells);
    return 0;
}

static void submit_stripe(struct page_writer *writer)
{
    struct stripe *stripe = &writer->stripes[writer->filling];
    struct segment *segment = writer->segment;
    unsigned columns = segment->geometry.data_columns;
    stripe->rows = divide_up(writer->cells, columns);
    for (unsigned cell = writer->cells; cell % columns; cell++)
        memset(stripe_cell(stripe, cell % columns, cell / columns), 0, BLOCK_BYTES);
    stripe_submit(writer->raid, stripe);

    writer->filling = !writer->filling;
    writer->cells = 0;
    segment->use.rows_used += stripe->rows;
    if (segment->use.rows_used == segment->geometry.rows)
        page_writer_close_segment(writer);
}

int WAITS page_write(struct page_writer *writer, const void *page, struct page_reference *reference)
{
    if (!writer->error && !writer->cells)
        writer->error = begin_stripe(writer);
    if (writer->error)
        return writer->error;

    struct stripe *stripe = &writer->stripes[writer->filling];
    unsigned columns = writer->segment->geometry.data_columns;
    unsigned column = writer->cells % columns, row = writer->cells / columns;
    memcpy(stripe_cell(stripe, column, row), page, BLOCK_BYTES);
    reference->checksum = checksum_block(page);
    reference->address = cell_address(
        (struct cell){ writer->segment->id, stripe->first_row + row, column, columns });
    if (++writer->cells == writer->capacity_cells)
        submit_stripe(writer);
    return 0;
}

int WAITS page_writer_drain(struct page_writer *writer)
{
    if (writer->cells)
        submit_stripe(writer);
    for (unsigned i = 0; i < ARRAY_COUNT(writer->stripes); i++) {
        int err = stripe_await(&writer->stripes[i]);
        writer->error = writer->error ?: err;
    }
    return writer->error;
}

void WAITS page_writer_free(struct page_writer *writer)
{
    for (unsigned i = 0; i < ARRAY_COUNT(writer->stripes); i++)
        stripe_free(&writer->stripes[i]);
}
