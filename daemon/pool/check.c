/* A scrub that only looks. */
#include <stdlib.h>

#include "common/alloc.h"
#include "pool/blocks.h"
#include "pool/internal.h"

struct check {
    struct pool *pool;
    struct check_report *report;
    struct mender mender;
};

static bool WAITS may_go_on(struct mender *mender)
{
    return !CONTAINER_OF(mender, struct check, mender)->pool->interrupted;
}

static void WAITS check_segment(struct check *check, struct segment *segment)
{
    struct check_report *report = check->report;
    struct relocation relocation = relocation_begin(segment);
    struct mend_findings findings;
    segment->use.damaged = mend_segment(&check->mender, &relocation, &findings);
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        report->wrong_blocks += findings.wrong_blocks[column];
        report->wrong_blocks_by_drive[segment->columns[column].drive_id] +=
            findings.wrong_blocks[column];
    }
    report->checked_bytes +=
        (uint64_t)segment->use.rows_used * segment->geometry.data_columns * BLOCK_BYTES;
}

/* Reads the whole map, and those blocks that lie in damaged segments. A block that is shared counts
 * for each volume and snapshot. It needs no key. */
static void WAITS check_volume(struct check *check, const struct volume_record *volume, void *data)
{
    struct pool *pool = check->pool;
    uint64_t end = divide_up(volume->settings.size_bytes, BLOCK_BYTES), turn = 0;
    struct map_view view;
    for (uint64_t block = 0; block < end && !pool->interrupted; block += view.count) {
        pool_look(pool, volume->number, block, false, &view);
        struct block_read read = { view.entry.address, view.entry.checksum, data };
        if (read.address == ADDRESS_LOST ||
            (address_is_cell(read.address) &&
             raid_segment_at(pool->raid, read.address)->use.damaged &&
             raid_read(pool->raid, &read, 1))) {
            check->report->lost_blocks += MIN(view.count, end - block);
            if (read.result)
                pool_note_unreadable(pool, view.entry.key);
        }
        if (++turn % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
}

static void WAITS check_labels(struct pool *pool, struct drive *drive, struct check_report *report)
{
    /* A root that was being written when the pool stopped may have reached only some drives. */
    struct label_findings findings = label_verify(drive, &pool->root->head);
    report->wrong_labels[drive->id] =
        findings.wrong_labels ||
        (findings.wrong_roots && !drive->missed_until && !pool->root->checkpoint.log_segment.id);
}

int WAITS pool_check(struct pool *pool, struct check_report *report)
{
    assert(pool->set.read_only);
    struct check check = { pool,
                           report,
                           { pool->raid, pool->options.budget.mend_bytes, healer_list_checksums,
                             may_go_on } };
    *report = (struct check_report){ 0 };
    drive_set_for_each(drive, &pool->set)
        if (drive->state == DRIVE_ONLINE)
            check_labels(pool, drive, report);
    for (struct segment *segment = raid_next_segment(pool->raid, 0); segment && !pool->interrupted;
         segment = raid_next_segment(pool->raid, segment->id + 1))
        check_segment(&check, segment);
    mender_rest(&check.mender);

    AUTO_FREE void *data = alloc_blocks(1);
    for (unsigned number = 0; number < RECORD_NUMBERS; number++)
        if (pool->volumes[number])
            check_volume(&check, &pool->volumes[number]->record, data);
    return pool->interrupted ? -ESHUTDOWN : 0;
}
