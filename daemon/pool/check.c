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

/* Reads the whole map, and those blocks that lie in damaged segments. It needs no key. A block
 * counts once, however many share it. */
static void WAITS check_map(struct check *check)
{
    struct pool *pool = check->pool;
    AUTO_FREE void *data = alloc_blocks(1);
    for (uint64_t key = 0, turn = 1; key != UINT64_MAX && !pool->interrupted; turn++) {
        struct map_entry entry;
        pool->has_met_lost_page |= map_scan(pool->map, &key, &entry) == -EBADMSG;
        struct block_read read = { entry.address, entry.checksum, data };
        const struct segment *segment = raid_segment_at(pool->raid, entry.address);
        bool is_unreadable = segment && segment->use.damaged && raid_read(pool->raid, &read, 1);
        if ((is_unreadable || entry.address == ADDRESS_LOST) && !map_find_cell(pool->map, &entry)) {
            check->report->lost_blocks++;
            if (is_unreadable)
                pool_note_unreadable(pool, entry.key);
        }
        if (turn % PROBES_BETWEEN_YIELDS == 0)
            fiber_yield();
    }
}

/* The blocks that lost pages described. */
static void WAITS count_doubts(struct check *check, const struct volume_record *volume)
{
    struct pool *pool = check->pool;
    uint64_t end = divide_up(volume->settings.size_bytes, BLOCK_BYTES), turn = 0;
    struct map_view view;
    for (uint64_t block = 0; block < end && !pool->interrupted; block += view.count) {
        pool_look(pool, volume->number, block, false, &view);
        check->report->lost_blocks += view.doubtful ? MIN(view.count, end - block) : 0;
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

    check_map(&check);
    bool has_doubts = pool->has_met_lost_page || pool->map->doubtful.entry_count;
    for (unsigned number = 0; has_doubts && number < RECORD_NUMBERS; number++)
        if (pool->volumes[number])
            count_doubts(&check, &pool->volumes[number]->record);
    return pool->interrupted ? -ESHUTDOWN : 0;
}
