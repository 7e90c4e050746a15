#include "raid/rows.h"

#include <string.h>

/* One row, while it is being solved. */
struct row {
    struct row_solver *solver;
    struct rows *rows;
    uint32_t index;
    uint32_t current; /* The columns whose drives missed nothing. */
};

static uint32_t bit(unsigned column)
{
    return UINT32_C(1) << column;
}

static uint32_t first_bits(unsigned count)
{
    return (UINT64_C(1) << count) - 1;
}

static uint32_t parity_bits(const struct geometry *geometry)
{
    return first_bits(geometry_width(geometry)) & ~first_bits(geometry->data_columns);
}

size_t rows_columns(const struct geometry *geometry)
{
    return geometry_width(geometry) + (geometry->data_columns > 1 ? geometry->parity_columns : 0);
}

uint8_t *rows_found(const struct rows *rows, unsigned column, uint32_t row)
{
    return rows->memory + ((size_t)column * rows->count + row) * BLOCK_BYTES;
}

uint8_t *rows_right(const struct rows *rows, const struct geometry *geometry, unsigned column,
                    uint32_t row)
{
    if (column >= geometry->data_columns)
        column = geometry->data_columns > 1 ? column + geometry->parity_columns : 0;
    return rows_found(rows, column, row);
}

static uint8_t *cell_of(const struct row *row, unsigned column)
{
    return rows_found(row->rows, column, row->index);
}

/* There are as many sources as the row has data cells. */
static void decode(const struct row *row, uint32_t sources, unsigned target)
{
    struct row_solver *solver = row->solver;
    unsigned columns[POOL_MAX_WIDTH], fill = 0;
    uint8_t *cells[POOL_MAX_WIDTH];
    for (uint32_t left = sources; left; left &= left - 1, fill++) {
        columns[fill] = __builtin_ctz(left);
        cells[fill] = cell_of(row, columns[fill]);
    }
    typeof(*solver->decoders) *known =
        &solver->decoders[(sources % 61 + 7 * target) % SOLVER_DECODERS];
    if (known->sources != sources || known->target != target)
        parity_prepare(&known->decoder, &solver->segment->geometry, fill, columns, target);
    known->sources = sources;
    known->target = target;
    parity_apply(&known->decoder, cells, cell_of(row, target), BLOCK_BYTES);
}

/* Tries the data cells in `trusted` with each choice of parity cells that makes up the fill. */
static bool rebuild(const struct row *row, unsigned fill, uint32_t trusted, unsigned target,
                    const struct verifier *verifier)
{
    const struct geometry *geometry = &row->solver->segment->geometry;
    unsigned lacking = fill - __builtin_popcount(trusted);
    for (uint64_t choice = first_bits(lacking); !(choice >> geometry->parity_columns);
         choice = next_subset(choice)) {
        uint32_t parities = choice << geometry->data_columns;
        if (parities & row->rows->unread[row->index])
            continue;
        decode(row, trusted | parities, target);
        if (verifier->accepts(verifier, cell_of(row, target)))
            return true;
    }
    return false;
}

static bool WAITS solve_header(const struct row *row)
{
    struct row_solver *solver = row->solver;
    const struct segment *segment = solver->segment;
    uint32_t number = row->rows->first + row->index, unread = row->rows->unread[row->index];
    struct header_verifier wanted = verifier_of_header(segment, number);
    if (!(unread & 1) && commit_is_header(segment, number, cell_of(row, 0)))
        return true;

    row->rows->wrong[row->index] |= 1;
    for (unsigned fill = segment->geometry.data_columns; fill; fill--) {
        uint32_t others = first_bits(fill) & ~1 & ~unread;
        if (rebuild(row, fill, others & row->current, 0, &wanted.verifier) ||
            (others & ~row->current && rebuild(row, fill, others, 0, &wanted.verifier)))
            return true;
    }
    return !header_rebuild(solver->raid, segment, number, (void *)cell_of(row, 0), false);
}

static bool WAITS begin_commit(const struct row *row)
{
    struct row_solver *solver = row->solver;
    const struct segment *segment = solver->segment;
    const struct commit_head *head = (const void *)solver->header;
    uint64_t checksums[STRIPE_MAX_CELLS];
    unsigned headers = commit_header_cells(segment);
    if (!solve_header(row))
        return false;
    memcpy(solver->header, cell_of(row, 0), BLOCK_BYTES);
    if (!solver->list_checksums(segment, head, &checksums[headers]))
        return false;

    checksums[0] = checksums[headers - 1] = checksum_block(head);
    unsigned columns = segment->geometry.data_columns, cells = headers + head->block_count;
    for (unsigned i = 0; i < cells; i++) {
        struct cell cell = commit_place(segment, head, i);
        solver->checksums[cell.row * columns + cell.column] = checksums[i];
    }
    solver->commit_row = head->row;
    solver->commit_end_row = commit_end_row(segment, head);
    solver->last_fill = (cells - 1) % columns + 1;
    return true;
}

static bool WAITS solve_cell(const struct row *row, struct cell cell, uint32_t trusted,
                             uint64_t checksum)
{
    struct row_solver *solver = row->solver;
    struct checksum_verifier wanted = verifier_of_checksum(checksum);
    uint8_t *data = cell_of(row, cell.column);
    if (checksum == solver->checksums[0]) { /* The header's copy. */
        memcpy(data, solver->header, BLOCK_BYTES);
        return true;
    }
    return rebuild(row, cell.fill, trusted, cell.column, &wanted.verifier) ||
           !raid_reconstruct(solver->raid, cell, &wanted.verifier, data, false);
}

/* Returns the row's fill, or 0 if it cannot be solved. */
static unsigned WAITS solve_data(const struct row *row)
{
    struct row_solver *solver = row->solver;
    struct rows *rows = row->rows;
    struct cell cell = { solver->segment->id, rows->first + row->index };
    if (!solver->lost_track && cell.row == solver->commit_end_row)
        solver->lost_track = !begin_commit(row);
    if (solver->lost_track)
        return 0;

    unsigned columns = solver->segment->geometry.data_columns;
    const uint64_t *checksums = &solver->checksums[(cell.row - solver->commit_row) * columns];
    cell.fill = cell.row + 1 == solver->commit_end_row ? solver->last_fill : columns;
    /* In a commit's first row, column 0 is its header, which has been solved. */
    uint32_t trusted = cell.row == solver->commit_row;
    for (unsigned column = trusted; column < cell.fill; column++)
        if (!(rows->unread[row->index] & bit(column)) &&
            checksum_block(cell_of(row, column)) == checksums[column])
            trusted |= bit(column);

    uint32_t wrong = first_bits(cell.fill) & ~trusted;
    rows->wrong[row->index] |= wrong;
    for (; wrong; wrong &= wrong - 1) {
        cell.column = __builtin_ctz(wrong);
        if (!solve_cell(row, cell, trusted, checksums[cell.column]))
            return 0;
        trusted |= bit(cell.column);
    }
    return cell.fill;
}

/* Pages can only be compared, and only if the row's data is all there. */
static unsigned take_pages(const struct row *row)
{
    const struct geometry *geometry = &row->solver->segment->geometry;
    uint32_t good = row->current & ~row->rows->unread[row->index];
    row->rows->wrong[row->index] = row->current & ~good;
    if (geometry->data_columns == 1 && good && !(good & 1))
        memcpy(cell_of(row, 0), cell_of(row, __builtin_ctz(good)), BLOCK_BYTES);
    else if (~good & first_bits(geometry->data_columns))
        return 0;
    return geometry->data_columns;
}

static void compare_parity(const struct geometry *geometry, struct rows *rows)
{
    if (geometry->data_columns > 1 && geometry->parity_columns) {
        uint8_t *columns[POOL_MAX_WIDTH];
        for (unsigned column = 0; column < geometry_width(geometry); column++)
            columns[column] = rows_right(rows, geometry, column, 0);
        parity_encode(geometry, columns, rows->count * BLOCK_BYTES);
    }
    for (uint32_t i = 0; i < rows->count; i++)
        for (unsigned column = geometry->data_columns;
             rows->written[i] && column < geometry_width(geometry); column++)
            if (rows->unread[i] & bit(column) ||
                memcmp(rows_found(rows, column, i), rows_right(rows, geometry, column, i),
                       BLOCK_BYTES) != 0)
                rows->wrong[i] |= bit(column);
}

void WAITS rows_solve(struct row_solver *solver, struct rows *rows)
{
    const struct segment *segment = solver->segment;
    const struct geometry *geometry = &segment->geometry;
    bool of_pages = segment_holds_pages(segment);
    struct row row = { solver, rows };
    for (unsigned column = 0; column < geometry_width(geometry); column++)
        row.current |= raid_column_is_current(solver->raid, segment, column) ? bit(column) : 0;

    for (; row.index < rows->count; row.index++) {
        rows->wrong[row.index] = 0;
        unsigned fill = of_pages ? take_pages(&row) : solve_data(&row);
        rows->written[row.index] = fill ? first_bits(fill) | parity_bits(geometry) : 0;
        if (!fill && !of_pages) {
            rows->wrong[row.index] = 0;
            solver->damaged = true;
        }
        for (unsigned column = fill; column < geometry->data_columns; column++)
            memset(cell_of(&row, column), 0, BLOCK_BYTES);
    }
    compare_parity(geometry, rows);
    for (uint32_t i = 0; of_pages && i < rows->count; i++)
        solver->damaged |= (rows->wrong[i] &= row.current) != 0;
}
