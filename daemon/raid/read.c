#include "raid/read.h"

#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/watchdog.h"
#include "raid/stand_in.h"

enum { MAX_RUN_BLOCKS = 256, MIN_STAGED_BLOCKS = 32 };

/* Blocks that one request to a drive brings. */
struct run {
    struct drive_io io;
    struct block_read *first;
    size_t count;
    unsigned column, mendings;
};

/* The runs of one call. */
struct fetch {
    struct block_read *reads;
    size_t count;
    struct kept_blocks *stage; /* If they land there, and not in place. */
    struct run *runs;
    size_t run_count;
    struct latch latch;
};

bool raid_column_is_current(const struct raid *raid, const struct segment *segment, unsigned column)
{
    return !drive_may_lack(raid_drive(raid, segment, column), segment->stamp) &&
           raid_drive(raid, segment, column)->state == DRIVE_ONLINE;
}

bool raid_column_is_to_blame(const struct raid *raid, const struct segment *segment,
                             unsigned column)
{
    return !raid->torn_writes_expected && !segment->obsolete &&
           raid_column_is_current(raid, segment, column);
}

unsigned raid_column_to_read(const struct raid *raid, const struct segment *segment,
                             unsigned column)
{
    if (segment->geometry.data_columns > 1)
        return column;
    size_t least = SIZE_MAX;
    for (unsigned copy = 0; copy < geometry_width(&segment->geometry); copy++) {
        struct drive *drive = raid_drive(raid, segment, copy);
        bool sluggish = watchdog_spares_read(drive, segment_offset(segment, copy, 0));
        size_t pending = sluggish ? SIZE_MAX - 1 : drive->pending.count;
        if (pending < least && raid_column_is_current(raid, segment, copy)) {
            least = pending;
            column = copy;
        }
    }
    return column;
}

static bool continues(const struct block_read *previous, const struct block_read *next)
{
    struct cell from = cell_at(previous->address), to = cell_at(next->address);
    return to.segment_id == from.segment_id && to.column == from.column && to.row == from.row + 1 &&
           next->data == (char *)previous->data + BLOCK_BYTES;
}

/* Returns how many of the reads, from `first` on, it takes. */
static size_t start_run(struct raid *raid, struct fetch *fetch, size_t first)
{
    struct run *run = &fetch->runs[fetch->run_count++];
    struct block_read *reads = &fetch->reads[first];
    size_t count = fetch->count - first;
    struct cell cell = cell_at(reads->address);
    const struct segment *segment = raid_segment(raid, cell.segment_id);
    run->first = reads;
    run->count = 1;
    run->mendings = segment->mendings;
    while (run->count < MIN(count, MAX_RUN_BLOCKS) &&
           continues(&reads[run->count - 1], &reads[run->count]))
        run->count++;
    run->column = raid_column_to_read(raid, segment, cell.column);
    run->io = (struct drive_io){
        .request = { DEVICE_READ, segment_offset(segment, run->column, cell.row),
                     run->count * BLOCK_BYTES,
                     fetch->stage ? fetch->stage->data + first * BLOCK_BYTES : reads->data,
                     .kept = fetch->stage, .hasty = segment->geometry.parity_columns },
        .urgent = count == 1,
    };
    drive_submit_latched(raid_drive(raid, segment, run->column), &run->io, &fetch->latch);
    return run->count;
}

/* Puts each block in its place, and gives the result 0 to those that are right. */
static void check_blocks(void *argument, bool aside)
{
    const struct fetch *fetch = argument;
    for (const struct run *run = fetch->runs; run < fetch->runs + fetch->run_count; run++) {
        const char *block = run->io.request.data;
        for (struct block_read *read = run->first; read < run->first + run->count; read++) {
            if (fetch->stage && !run->io.result)
                memcpy(read->data, block, BLOCK_BYTES);
            read->result = run->io.result || checksum_block(read->data) != read->checksum;
            block += BLOCK_BYTES;
        }
    }
}

struct rebuild {
    struct raid *raid;
    struct block_read *read;
    unsigned column, mendings;
    bool read_alone; /* Its run failed, which may be a neighbour's fault. */
    bool write_back;
};

static bool has_checksum(const struct verifier *verifier, const void *block)
{
    return checksum_block(block) ==
           CONTAINER_OF(verifier, struct checksum_verifier, verifier)->checksum;
}

struct checksum_verifier verifier_of_checksum(uint64_t checksum)
{
    return (struct checksum_verifier){ { has_checksum }, checksum };
}

static struct rebuilders *rebuilders_of(struct raid *raid)
{
    return fiber_is_background() ? &raid->in_background : &raid->for_hosts;
}

static void WAITS rebuild_block(void *argument)
{
    AUTO_FREE struct rebuild *rebuild = argument;
    struct block_read *read = rebuild->read;
    struct cell cell = cell_at(read->address);
    const struct segment *segment = raid_segment(rebuild->raid, cell.segment_id);
    cell.column = rebuild->column;
    struct checksum_verifier wanted = verifier_of_checksum(read->checksum);
    if ((!rebuild->read_alone && rebuild->mendings == segment->mendings) ||
        drive_read(raid_drive(rebuild->raid, segment, cell.column),
                   segment_offset(segment, cell.column, cell.row), BLOCK_BYTES, read->data) ||
        !has_checksum(&wanted.verifier, read->data))
        read->result = raid_reconstruct(rebuild->raid, cell, &wanted.verifier, read->data,
                                        rebuild->write_back);
    rebuilders_of(rebuild->raid)->count--;
    condition_signal(&rebuilders_of(rebuild->raid)->ended);
}

static bool drive_was_away(const struct run *run)
{
    return run->io.result == -ETIMEDOUT || run->io.result == -ENODEV;
}

/* For hosts alone: QoS may hold the pool's own reads back, and with them the buffers. */
static void WAITS rebuild_whole_runs(struct raid *raid, struct fetch *fetch)
{
    for (const struct run *run = fetch->runs; run < fetch->runs + fetch->run_count; run++)
        if (drive_was_away(run) && !fiber_is_background())
            raid_stand_in(raid, run->column, run->first, run->count, &fetch->latch);
    latch_wait(&fetch->latch);
}

static void WAITS rebuild_wrong_blocks(struct raid *raid, const struct run *run,
                                       struct latch *rebuilds)
{
    bool was_away = drive_was_away(run);
    for (struct block_read *read = run->first; read < run->first + run->count; read++) {
        if (!read->result)
            continue;
        read->result = 0;
        const struct segment *segment = raid_segment_at(raid, read->address);
        if (!run->io.result && run->mendings == segment->mendings &&
            raid_column_is_to_blame(raid, segment, run->column))
            run->io.drive->counters->checksum_errors++;

        struct rebuild *rebuild = NEW(struct rebuild);
        *rebuild = (struct rebuild){ raid,
                                     read,
                                     run->column,
                                     run->mendings,
                                     .read_alone = run->io.result && !was_away && run->count > 1,
                                     .write_back = !was_away };
        struct rebuilders *rebuilders = rebuilders_of(raid);
        while (rebuilders->count == rebuilders->limit)
            condition_wait(&rebuilders->ended);
        rebuilders->count++;
        latch_spawn(rebuilds, rebuild_block, rebuild);
    }
}

/* A stage spares a guard its bounce buffer, and so moves that copy to where a helper can do it. */
static bool wants_stage(const struct raid *raid, const struct block_read *reads, size_t count)
{
    if (count < MIN_STAGED_BLOCKS || count > STAGE_BLOCKS || fiber_is_background())
        return false;
    const struct device *device =
        raid_drive(raid, raid_segment_at(raid, reads->address), 0)->device;
    return !device || !device->never_hangs;
}

int WAITS raid_read(struct raid *raid, struct block_read *reads, size_t count)
{
    struct run lone_run;
    AUTO_FREE struct run *many_runs = count > 1 ? alloc_resize(NULL, count, sizeof lone_run) : NULL;
    struct fetch fetch = { reads, count, .runs = many_runs ?: &lone_run };
    if (wants_stage(raid, reads, count))
        fetch.stage = staging_take(&raid->staging);

    for (size_t started = 0; started < count;)
        started += start_run(raid, &fetch, started);
    latch_wait(&fetch.latch);
    raid->run_heavy(check_blocks, &fetch, count * BLOCK_BYTES);
    staging_return(&raid->staging, fetch.stage);

    rebuild_whole_runs(raid, &fetch);
    for (size_t i = 0; i < fetch.run_count; i++)
        rebuild_wrong_blocks(raid, &fetch.runs[i], &fetch.latch);
    latch_wait(&fetch.latch);

    int worst = 0;
    for (size_t i = 0; i < count && worst != -EIO; i++)
        worst = reads[i].result ?: worst;
    return worst;
}
