#include "raid/commit.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "raid/parity.h"

enum {
    WINDOW_ROWS = 64,
    /* After a commit this small, a window of rows is cheaper to read than each header alone. */
    SMALL_COMMIT_ROWS = 16,
    SMALL_FLASH_COMMIT_ROWS = 2,
    SEARCH_ROWS = 3 * STRIPE_MAX_CELLS,
};

unsigned commit_header_cells(const struct segment *segment)
{
    return segment->geometry.parity_columns ? 1 : 2;
}

unsigned commit_room(const struct segment *segment, uint32_t row)
{
    const struct geometry *geometry = &segment->geometry;
    uint64_t cells = MIN((uint64_t)(geometry->rows - row) * geometry->data_columns,
                         round_down(STRIPE_MAX_CELLS, geometry->data_columns));
    return cells - MIN(cells, commit_header_cells(segment));
}

unsigned commit_trim_to_rows(const struct segment *segment, unsigned block_count)
{
    unsigned excess = (commit_header_cells(segment) + block_count) % segment->geometry.data_columns;
    return excess < block_count ? block_count - excess : block_count;
}

uint32_t commit_end_row(const struct segment *segment, const struct commit_head *head)
{
    return head->row + divide_up(commit_header_cells(segment) + head->block_count,
                                 segment->geometry.data_columns);
}

struct cell commit_place(const struct segment *segment, const struct commit_head *head,
                         unsigned index)
{
    unsigned columns = segment->geometry.data_columns;
    unsigned band_cells = columns * segment->geometry.strip_rows;
    unsigned skipped = index - index % band_cells;

    /* In its band of strips, the first `fill` columns have `rows` cells, and the others one less.
     */
    unsigned cells = MIN(commit_header_cells(segment) + head->block_count - skipped, band_cells);
    unsigned rows = divide_up(cells, columns), fill = cells - (rows - 1) * columns;
    struct cell cell = { .segment_id = segment->id };
    index -= skipped;
    if (index < fill * rows) {
        cell.column = index / rows;
        cell.row = index % rows;
    } else {
        assert(rows > 1);
        cell.column = fill + (index - fill * rows) / (rows - 1);
        cell.row = (index - fill * rows) % (rows - 1);
    }
    cell.fill = cell.row == rows - 1 ? fill : columns;
    cell.row += skipped / columns;
    return cell;
}

uint64_t commit_address(const struct segment *segment, const struct commit_head *head,
                        unsigned index)
{
    struct cell cell = commit_place(segment, head, commit_header_cells(segment) + index);
    cell.row += head->row;
    return cell_address(cell);
}

void commit_begin(struct stripe *stripe, struct segment *segment, const struct commit_head *head)
{
    stripe_begin(stripe, segment, head->row, commit_header_cells(segment) + head->block_count);
}

void *commit_block(const struct stripe *stripe, const struct commit_head *head, unsigned index)
{
    struct cell cell =
        commit_place(stripe->segment, head, commit_header_cells(stripe->segment) + index);
    return stripe_cell(stripe, cell.column, cell.row);
}

void commit_seal(struct stripe *stripe, struct commit_head *head)
{
    head->nonce = stripe->segment->nonce;
    head->checksum = stored_checksum(head, BLOCK_BYTES);
    for (unsigned copy = 0; copy < commit_header_cells(stripe->segment); copy++) {
        struct cell cell = commit_place(stripe->segment, head, copy);
        memcpy(stripe_cell(stripe, cell.column, cell.row), head, BLOCK_BYTES);
    }
}

bool commit_is_header(const struct segment *segment, uint32_t row, const void *block)
{
    const struct commit_head *head = block;
    return head->nonce == segment->nonce && head->row == row &&
           head->checksum == stored_checksum(head, BLOCK_BYTES) &&
           head->block_count <= commit_room(segment, row);
}

static bool accepts_header(const struct verifier *verifier, const void *block)
{
    const struct header_verifier *wanted = CONTAINER_OF(verifier, struct header_verifier, verifier);
    return commit_is_header(wanted->segment, wanted->row, block);
}

struct header_verifier verifier_of_header(const struct segment *segment, uint32_t row)
{
    return (struct header_verifier){ { accepts_header }, segment, row };
}

static int WAITS read_rows(struct raid *raid, const struct segment *segment, unsigned column,
                           uint32_t row, uint32_t count, void *data)
{
    return drive_read(raid_drive(raid, segment, column), segment_offset(segment, column, row),
                      count * BLOCK_BYTES, data);
}

static int WAITS read_cell_patiently(struct raid *raid, const struct segment *segment,
                                     unsigned column, uint32_t row, void *data)
{
    return drive_read_patiently(raid_drive(raid, segment, column),
                                segment_offset(segment, column, row), BLOCK_BYTES, data);
}

/* The first cell of a row as the drive has it, or NULL. */
static const void *WAITS read_first_cell(struct header_reader *reader,
                                         const struct segment *segment, uint32_t row)
{
    bool same_segment = reader->nonce == segment->nonce;
    uint32_t small_rows =
        reader->raid->set->traffic.seek_votes < 0 ? SMALL_FLASH_COMMIT_ROWS : SMALL_COMMIT_ROWS;
    bool small_commits = same_segment && row - reader->last_row_asked <= small_rows;
    reader->last_row_asked = row;
    if (same_segment && row - reader->first_row < reader->row_count)
        return reader->window + (row - reader->first_row) * BLOCK_BYTES;

    reader->window = reader->window ?: alloc_blocks(WINDOW_ROWS);
    reader->nonce = segment->nonce;
    reader->first_row = row;
    reader->row_count = small_commits ? MIN(WINDOW_ROWS, segment->geometry.rows - row) : 1;
    if (reader->row_count > 1 &&
        read_rows(reader->raid, segment, 0, row, reader->row_count, reader->window))
        reader->row_count = 1;
    if (reader->row_count == 1 && read_rows(reader->raid, segment, 0, row, 1, reader->window))
        reader->row_count = 0;
    return reader->row_count ? reader->window : NULL;
}

/* The copy is below the header, or beside it if the commit's first strip has one row. */
static int WAITS read_header_copy(struct raid *raid, const struct segment *segment, uint32_t row,
                                  struct commit_head *head)
{
    if (row + 1 < segment->geometry.rows && !read_cell_patiently(raid, segment, 0, row + 1, head) &&
        commit_is_header(segment, row, head))
        return 0;
    if (segment->geometry.data_columns > 1 && !read_cell_patiently(raid, segment, 1, row, head) &&
        commit_is_header(segment, row, head))
        return 0;
    return raid_is_broken(raid) ? -EIO : -EBADMSG;
}

int WAITS header_rebuild(struct raid *raid, const struct segment *segment, uint32_t row,
                         struct commit_head *head, bool write_back)
{
    if (!segment->geometry.parity_columns)
        return read_header_copy(raid, segment, row, head);
    struct header_verifier wanted = verifier_of_header(segment, row);
    return raid_reconstruct(raid, (struct cell){ .segment_id = segment->id, .row = row },
                            &wanted.verifier, head, write_back);
}

int WAITS header_read(struct header_reader *reader, const struct segment *segment, uint32_t row,
                      struct commit_head *head)
{
    const void *block = read_first_cell(reader, segment, row);
    if (block && commit_is_header(segment, row, block)) {
        memcpy(head, block, BLOCK_BYTES);
        return 0;
    }
    return header_rebuild(reader->raid, segment, row, head, true);
}

/* Some rows of every column, and one more column's worth to work in. */
struct search {
    const struct segment *segment;
    uint32_t first_row, row_count;
    uint8_t *memory;
    uint64_t loaded; /* A bit for each column. */
};

static uint8_t *search_column(const struct search *search, unsigned column)
{
    return search->memory + column * WINDOW_ROWS * BLOCK_BYTES;
}

/* What cannot be read is taken as zeros, in which no header will be found. */
static uint8_t *WAITS load_column(struct raid *raid, struct search *search, unsigned column)
{
    uint8_t *cells = search_column(search, column);
    if (!(search->loaded >> column & 1) &&
        read_rows(raid, search->segment, column, search->first_row, search->row_count, cells))
        for (uint32_t i = 0; i < search->row_count; i++)
            if (read_cell_patiently(raid, search->segment, column, search->first_row + i,
                                    cells + i * BLOCK_BYTES))
                memset(cells + i * BLOCK_BYTES, 0, BLOCK_BYTES);
    search->loaded |= UINT64_C(1) << column;
    return cells;
}

/* Looks through a version of the first column. A find narrows the search to the rows before it. */
static bool look_for_header(struct search *search, const uint8_t *cells, struct commit_head *head)
{
    for (uint32_t i = 0; i < search->row_count; i++, cells += BLOCK_BYTES) {
        if (commit_is_header(search->segment, search->first_row + i, cells)) {
            memcpy(head, cells, BLOCK_BYTES);
            search->row_count = i;
            return true;
        }
    }
    return false;
}

static bool WAITS search_window(struct raid *raid, struct search *search, struct commit_head *head)
{
    const struct segment *segment = search->segment;
    bool found = raid_drive(raid, segment, 0)->state == DRIVE_ONLINE &&
                 look_for_header(search, load_column(raid, search, 0), head);
    if (raid_column_is_current(raid, segment, 0))
        return found;

    uint8_t *rebuilt = search_column(search, geometry_width(&segment->geometry));
    for (unsigned fill = 1; fill <= segment->geometry.data_columns && search->row_count; fill++) {
        unsigned sources[POOL_MAX_WIDTH];
        uint8_t *cells[POOL_MAX_WIDTH];
        if (raid_list_sources(raid, (struct cell){ segment->id, .fill = fill }, sources) < fill)
            continue;
        for (unsigned i = 0; i < fill; i++)
            cells[i] = load_column(raid, search, sources[i]);
        parity_decode(&segment->geometry, fill, sources, cells, 0, rebuilt,
                      search->row_count * BLOCK_BYTES);
        found |= look_for_header(search, rebuilt, head);
    }
    return found;
}

bool WAITS header_find(struct header_reader *reader, const struct segment *segment, uint32_t row,
                       struct commit_head *head)
{
    AUTO_FREE uint8_t *memory =
        alloc_blocks((geometry_width(&segment->geometry) + 1) * WINDOW_ROWS);
    uint32_t end_row = MIN(row + SEARCH_ROWS, segment->geometry.rows);
    for (; row < end_row; row += WINDOW_ROWS) {
        struct search search = { segment, row, MIN(WINDOW_ROWS, end_row - row), memory };
        if (search_window(reader->raid, &search, head))
            return true;
    }
    return false;
}

void header_reader_free(struct header_reader *reader)
{
    free(reader->window);
}
