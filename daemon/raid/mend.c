#include "raid/mend.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"

enum {
    WINDOWS = 3,
    MAX_WINDOW_ROWS = 256,
    BAD_REGION_CELLS = 8, /* Each try of a bad sector can take seconds. */
    MEMORY_FLOOR_BLOCKS = 2 * POOL_MAX_WIDTH,
};

struct mend {
    struct mender *mender;
    struct relocation *relocation;
    struct mend_findings *findings;
    struct segment *segment;
    bool only_looks, incomplete;
    uint32_t in_place;                 /* The columns that are to be put right where they are. */
    uint64_t absences[POOL_MAX_WIDTH]; /* Of the drives that are written. */
    uint64_t began_ns;

    struct latch windows;
    uint32_t solved_rows, first_damaged_row;
    struct condition solved;
    struct row_solver solver;
};

struct window {
    struct link link;
    struct mend *mend;
    struct rows rows;
    uint32_t unread[MAX_WINDOW_ROWS], written[MAX_WINDOW_ROWS], wrong[MAX_WINDOW_ROWS];
    struct drive_io ios[POOL_MAX_WIDTH];
};

static bool has(uint32_t mask, unsigned column)
{
    return mask >> column & 1;
}

static size_t window_blocks(const struct mender *mender)
{
    return MAX(mender->memory_bytes / WINDOWS / BLOCK_BYTES, MEMORY_FLOOR_BLOCKS);
}

static struct drive *drive_to_write(const struct mend *mend, unsigned column)
{
    return mend->mender->raid->set->drives[mend->relocation->columns[column].drive_id];
}

static void WAITS read_cell_by_cell(struct window *window, unsigned column)
{
    struct mend *mend = window->mend;
    struct raid *raid = mend->mender->raid;
    struct drive *drive = raid_drive(raid, mend->segment, column);
    unsigned errors = placement_is_retired(raid, mend->segment->columns[column]) ||
                              has(mend->findings->bad_extents, column)
                          ? BAD_REGION_CELLS
                          : 0;
    for (uint32_t i = 0; i < window->rows.count; i++) {
        if (errors < BAD_REGION_CELLS && drive->state == DRIVE_ONLINE &&
            !drive_read(drive, segment_offset(mend->segment, column, window->rows.first + i),
                        BLOCK_BYTES, rows_found(&window->rows, column, i)))
            continue;
        window->unread[i] |= UINT32_C(1) << column;
        errors++;
    }
    if (errors >= BAD_REGION_CELLS && drive->state == DRIVE_ONLINE)
        mend->findings->bad_extents |= UINT32_C(1) << column;
}

static void WAITS read_columns(struct window *window)
{
    const struct segment *segment = window->mend->segment;
    struct rows *rows = &window->rows;
    struct latch reads = { 0 };
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        window->ios[column] = (struct drive_io){
            .request = { DEVICE_READ, segment_offset(segment, column, rows->first),
                         rows->count * BLOCK_BYTES, rows_found(rows, column, 0) },
        };
        drive_submit_latched(raid_drive(window->mend->mender->raid, segment, column),
                             &window->ios[column], &reads);
    }
    latch_wait(&reads);

    memset(window->unread, 0, sizeof window->unread);
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
        if (window->ios[column].result)
            read_cell_by_cell(window, column);
}

/* The next cells of a column to write, from `*row` on. Cells that are right are left alone, since a
 * rewrite can be torn; those that were never written do not matter. Returns how many. */
static uint32_t next_run(const struct window *window, unsigned column, uint32_t *row)
{
    uint32_t count = window->rows.count;
    if (has(window->mend->relocation->moving, column))
        return count - *row;
    if (!has(window->mend->in_place, column))
        return 0;
    while (*row < count && !has(window->wrong[*row], column))
        ++*row;
    uint32_t end = *row;
    /* Nothing is known of a row that could not be solved, so a run does not cross it. */
    for (uint32_t i = end;
         i < count && window->written[i] && !has(window->written[i] & ~window->wrong[i], column);
         i++)
        if (has(window->wrong[i], column))
            end = i + 1;
    return end - *row;
}

static void WAITS write_columns(struct window *window)
{
    struct mend *mend = window->mend;
    const struct geometry *geometry = &mend->segment->geometry;
    uint32_t next_rows[POOL_MAX_WIDTH] = { 0 };
    for (uint32_t writing = UINT32_MAX; writing && !mend->incomplete;) {
        struct latch writes = { 0 };
        writing = 0;
        for (unsigned column = 0; column < geometry_width(geometry); column++) {
            uint32_t *row = &next_rows[column], count = next_run(window, column, row);
            if (!count)
                continue;
            uint64_t block = mend->relocation->columns[column].first_block;
            window->ios[column] = (struct drive_io){
                .request = { DEVICE_WRITE, (block + window->rows.first + *row) * BLOCK_BYTES,
                             count * BLOCK_BYTES,
                             rows_right(&window->rows, geometry, column, *row) },
                .may_skip = true,
                .segment_nonce = mend->segment->nonce,
                .restores = !has(mend->relocation->moving, column),
            };
            drive_submit_latched(drive_to_write(mend, column), &window->ios[column], &writes);
            writing |= UINT32_C(1) << column;
            *row += count;
        }
        latch_wait(&writes);
        for (unsigned column = 0; column < geometry_width(geometry); column++) {
            int err = has(writing, column) ? window->ios[column].result : 0;
            mend->incomplete |= err != 0;
            if (err == -EIO && has(mend->in_place, column))
                mend->findings->bad_extents |= UINT32_C(1) << column;
        }
    }
}

/* A drive that has spoilt a cell may do so again. The first and the last repair are read back. */
static bool WAITS keeps(struct window *window, unsigned column, uint32_t row)
{
    struct mend *mend = window->mend;
    AUTO_FREE void *found = alloc_blocks(1);
    struct drive *drive = drive_to_write(mend, column);
    int err = drive_read_patiently(
        drive, segment_offset(mend->segment, column, window->rows.first + row), BLOCK_BYTES, found);
    return drive->state != DRIVE_ONLINE ||
           (!err && !memcmp(found, rows_right(&window->rows, &mend->segment->geometry, column, row),
                            BLOCK_BYTES));
}

static void WAITS note_faults(struct window *window, unsigned column)
{
    struct mend *mend = window->mend;
    struct raid *raid = mend->mender->raid;
    uint32_t count = 0, first = 0, last = 0, garbled = 0;
    for (uint32_t i = 0; i < window->rows.count; i++) {
        if (!has(window->wrong[i], column))
            continue;
        first = count++ ? first : i;
        last = i;
        garbled += !has(window->unread[i], column);
    }
    struct drive *drive = raid_drive(raid, mend->segment, column);
    if (!count || !raid_column_is_to_blame(raid, mend->segment, column) ||
        drive->online_since_ns > mend->began_ns)
        return;
    mend->findings->wrong_blocks[column] += count;
    if (mend->only_looks || mend->incomplete)
        return;

    drive->counters->checksum_errors += garbled;
    if (has(mend->in_place, column) &&
        (!keeps(window, column, first) || (last != first && !keeps(window, column, last))))
        mend->findings->bad_extents |= UINT32_C(1) << column;
    else
        raid_note_repair(raid, drive,
                         segment_offset(mend->segment, column, window->rows.first + first), count);
}

static void WAITS mend_window(void *argument)
{
    struct window *window = argument;
    struct mend *mend = window->mend;
    read_columns(window);
    while (mend->solved_rows != window->rows.first)
        condition_wait(&mend->solved);
    rows_solve(&mend->solver, &window->rows);
    for (uint32_t i = 0; i < window->rows.count; i++)
        if (!window->written[i])
            mend->first_damaged_row = MIN(mend->first_damaged_row, window->rows.first + i);
    mend->solved_rows += window->rows.count;
    condition_broadcast(&mend->solved);

    if (!mend->only_looks)
        write_columns(window);
    for (unsigned column = 0; column < geometry_width(&mend->segment->geometry); column++)
        note_faults(window, column);
    list_append(&mend->mender->idle_windows, &window->link);
    latch_lower(&mend->mender->windows);
}

static void start_window(struct mend *mend, uint32_t first, uint32_t count)
{
    struct mender *mender = mend->mender;
    struct window *window = list_pop(&mender->idle_windows, struct window, link);
    if (!window) {
        window = NEW(struct window);
        window->rows = (struct rows){ .memory = alloc_blocks(window_blocks(mender)),
                                      window->unread,
                                      window->written,
                                      window->wrong };
    }
    window->mend = mend;
    window->rows.first = first;
    window->rows.count = count;
    latch_raise(&mender->windows);
    latch_spawn(&mend->windows, mend_window, window);
}

static bool is_worth_going_on(const struct mend *mend)
{
    if (mend->only_looks)
        return !mend->solver.lost_track;
    return !mend->incomplete && !mend->solver.damaged &&
           !(mend->findings->bad_extents & mend->in_place);
}

static void WAITS start_windows(struct mend *mend, uint32_t first, uint32_t end)
{
    struct mender *mender = mend->mender;
    uint32_t fit = window_blocks(mender) / rows_columns(&mend->segment->geometry);
    uint32_t count = end - first;
    uint32_t step = count ? divide_up(count, divide_up(count, MIN(fit, MAX_WINDOW_ROWS))) : 0;
    mend->solved_rows = mend->solver.commit_end_row = first;

    WITH_MUTEX(&mender->reading);
    for (uint32_t row = first; row < end && is_worth_going_on(mend); row += step) {
        latch_wait_below(&mender->windows, WINDOWS);
        if (mender->await_turn && !mender->await_turn(mender)) {
            mend->incomplete = true;
            return;
        }
        start_window(mend, row, MIN(step, end - row));
    }
}

/* The new stamp will say that no drive which is online lacks anything of the segment. */
static bool all_have_kept_up(const struct mend *mend)
{
    for (unsigned column = 0; column < geometry_width(&mend->segment->geometry); column++) {
        const struct drive *drive = drive_to_write(mend, column);
        bool written = has(mend->in_place | mend->relocation->moving, column);
        if (written ? drive->absences != mend->absences[column] || drive->state != DRIVE_ONLINE
                    : drive->missed_until != NEVER)
            return false;
    }
    return true;
}

static bool was_lacking(const struct mend *mend)
{
    for (unsigned column = 0; column < geometry_width(&mend->segment->geometry); column++)
        if (has(mend->in_place, column) &&
            drive_may_lack(drive_to_write(mend, column), mend->segment->stamp))
            return true;
    return false;
}

static struct mend *mend_create(struct mender *mender, struct relocation *relocation,
                                struct mend_findings *findings)
{
    struct raid *raid = mender->raid;
    struct segment *segment = relocation->segment;
    struct mend *mend = NEW(struct mend);
    mend->first_damaged_row = UINT32_MAX;
    mend->mender = mender;
    mend->began_ns = loop_now_ns();
    mend->relocation = relocation;
    mend->findings = memset(findings, 0, sizeof *findings);
    mend->solver.segment = mend->segment = segment;
    mend->solver.raid = raid;
    mend->solver.list_checksums = mender->list_checksums;
    mend->only_looks = raid->set->read_only || segment_holds_pages(segment);
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        const struct drive *drive = drive_to_write(mend, column);
        mend->absences[column] = drive->absences;
        if (drive->state == DRIVE_ONLINE && !has(relocation->moving, column))
            mend->in_place |= UINT32_C(1) << column;
    }
    return mend;
}

int WAITS mend_segment(struct mender *mender, struct relocation *relocation,
                       struct mend_findings *findings)
{
    struct raid *raid = mender->raid;
    struct segment *segment = relocation->segment;
    AUTO_FREE struct mend *mend = mend_create(mender, relocation, findings);
    start_windows(mend, 0, segment->use.rows_used);
    latch_wait(&mend->windows);
    while (relocation->moving && segment->repairs)
        condition_wait(&raid->repaired);

    bool kept_up = mend->only_looks || all_have_kept_up(mend);
    bool is_sound = mend->only_looks || !(findings->bad_extents & mend->in_place);
    int err = mend->solver.damaged && kept_up             ? -EBADMSG
              : mend->incomplete || !kept_up || !is_sound ? -EAGAIN
                                                          : 0;
    if (err) {
        relocation_cancel(raid, relocation);
        return err;
    }
    if (!mend->only_looks && (relocation->moving || was_lacking(mend)))
        segment->stamp = raid->set->clock;
    segment->mendings += !mend->only_looks;
    relocation_finish(raid, relocation);
    return 0;
}

uint32_t WAITS mend_rows(struct mender *mender, struct segment *segment, uint32_t first,
                         uint32_t end)
{
    struct relocation in_place = relocation_begin(segment);
    struct mend_findings findings;
    AUTO_FREE struct mend *mend = mend_create(mender, &in_place, &findings);
    start_windows(mend, first, end);
    latch_wait(&mend->windows);
    return mend->incomplete || findings.bad_extents
               ? first
               : MIN(mend->solved_rows, mend->first_damaged_row);
}

void mender_rest(struct mender *mender)
{
    for (struct window *window; (window = list_pop(&mender->idle_windows, struct window, link));) {
        free(window->rows.memory);
        free(window);
    }
}
