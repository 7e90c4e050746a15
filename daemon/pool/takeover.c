/* Going on where a dead owner stopped, from a follower's digest and not from the log.
 *
 * The log is cut after the last commit that was published. Those beyond it were never answered, so
 * none has to be read or mended. The root then says that the log resumes in a fresh segment, and
 * the checkpoint that an ordinary recovery waits for can come later.
 *
 * A server across a network may have restarted unseen, and lost its cache. So what was answered but
 * not flushed on such drives is mended first, since the takeover's flush will vouch for it.
 */
#include <stdlib.h>

#include "common/alloc.h"
#include "pool/digest.h"
#include "pool/internal.h"

/* A drive that has come or gone since the root calls for a look at the log's tail. */
static bool members_are_unchanged(const struct pool *pool)
{
    for (const struct stored_member *member = pool->root->members;
         member < pool->root->members + pool->root->member_count; member++) {
        const struct drive *drive = pool->set.drives[member->id];
        if (drive_is_vital(drive) && (member->online != (drive->state == DRIVE_ONLINE) ||
                                      member->missed_from != drive->missed_from ||
                                      member->missed_until != drive->missed_until))
            return false;
    }
    return true;
}

struct digest *takeover_find_digest(struct pool *pool)
{
    const struct stored_checkpoint *checkpoint = &pool->root->checkpoint;
    if (!pool->options.follower || pool->options.rename || pool->write_back.discarded_since ||
        !checkpoint->log_segment.id || checkpoint->resumed_segment.id ||
        !members_are_unchanged(pool))
        return NULL;
    return follower_take_digest(
        pool->options.follower,
        (struct freeze_note){ pool->root->epoch_tag, checkpoint->log_sequence });
}

static int adopt_segments(struct pool *pool, const struct digest *digest)
{
    struct segment *segment;
    int err = pool_adopt_logged(pool, &pool->root->checkpoint.log_segment, &segment)
                  ?: pool_adopt_logged(pool, &pool->root->checkpoint.log_successor, &segment);
    for (size_t i = 0; !err && i < digest->segment_count; i++) {
        const struct segment_note *note = &digest->segments[i];
        err = pool_adopt_logged(pool, &note->descriptor, &segment);
        if (!err) {
            segment->use.rows_used = MAX(segment->use.rows_used, note->rows_used);
            segment->use.logged_cells += note->new_cells;
        }
    }
    return err;
}

static void charge_changes(struct pool *pool, const struct digest *digest)
{
    struct space *space = &pool->space;
    lineage_for_each(family, &pool->map->lineage) {
        uint64_t blocks = family->live_count ? digest->family_blocks[family->number] : 0;
        *(family->count == 1 ? &family->order[0]->use.active : &space->strays.active) += blocks;
    }
    const struct journal *journal = pool->options.journal;
    if (journal && pool->map->active.layer_holes.entry_count) {
        space->fitted_masks = MAX(journal->masks, space->merged_masks);
        space->masks.active = space->fitted_masks - space->merged_masks;
    }
    space_recount(pool);
    space_fit(pool, space->reserves.granted_bytes);
}

/* Commits that follow each other in one segment. */
struct stretch {
    struct segment *segment;
    uint32_t first_row, end_row;
};

static bool has_remote_column(const struct raid *raid, const struct segment *segment)
{
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        const struct device *device = raid_drive(raid, segment, column)->device;
        if (device && device->unfenced)
            return true;
    }
    return false;
}

static bool WAITS mend_stretch(struct pool *pool, struct stretch stretch)
{
    return !stretch.segment || !has_remote_column(pool->raid, stretch.segment) ||
           pool_mend_rows(pool, stretch.segment, stretch.first_row, stretch.end_row) ==
               stretch.end_row;
}

/* Adds a commit to the stretch, or mends that and begins another. False if the mending fails. */
static bool WAITS extend_stretch(struct pool *pool, struct stretch *stretch,
                                 struct segment *segment, const struct commit_head *head)
{
    if (!segment)
        return false;
    if (segment != stretch->segment || head->row != stretch->end_row) {
        if (!mend_stretch(pool, *stretch))
            return false;
        *stretch = (struct stretch){ segment, head->row };
    }
    stretch->end_row = commit_end_row(segment, head);
    return true;
}

static struct segment *find_segment(struct raid *raid, struct segment *likely, uint64_t nonce)
{
    if (likely && likely->nonce == nonce)
        return likely;
    raid_for_each_segment(segment, raid)
        if (segment->nonce == nonce)
            return segment;
    return NULL;
}

static bool WAITS mend_unflushed(struct pool *pool, const struct digest *digest)
{
    const struct tail *tail = &pool->options.journal->tail;
    AUTO_FREE struct header *header = alloc_blocks(1);
    struct stretch logged = { 0 }, bypassed = { 0 };
    bool sound = true;
    for (uint64_t position = 0; sound && tail_next(tail, &position, header);) {
        if (header->sequence < pool->root->checkpoint.log_sequence ||
            header->sequence >= digest->end_sequence)
            continue;
        sound = extend_stretch(pool, &logged,
                               find_segment(pool->raid, logged.segment, header->head.nonce),
                               &header->head);
        for (const struct record *record = NULL;
             sound && (record = header_next_record(header, record));) {
            if (record->type != RECORD_BYPASS)
                continue;
            struct header outside;
            header_from_bypass(record, &outside);
            sound = extend_stretch(pool, &bypassed, raid_segment(pool->raid, outside.successor.id),
                                   &outside.head);
        }
    }
    return sound && mend_stretch(pool, logged) && mend_stretch(pool, bypassed);
}

static bool WAITS drives_hold_what_was_answered(struct pool *pool, const struct digest *digest)
{
    bool any_remote = false;
    drive_set_for_each(drive, &pool->set)
        any_remote |= drive->device && drive->device->unfenced;
    pool->raid->torn_writes_expected = true;
    bool sound = !any_remote || mend_unflushed(pool, digest);
    pool->raid->torn_writes_expected = false;
    return sound;
}

int WAITS takeover_apply(struct pool *pool, struct digest *digest, struct error *error)
{
    if (adopt_segments(pool, digest))
        return error_set(error, -EAGAIN,
                         "What the standby knew of pool %s contradicts its catalog. Its data was "
                         "not changed, and it will recover from its log.",
                         pool->set.name);
    if (!drives_hold_what_was_answered(pool, digest))
        return error_set(error, -EAGAIN,
                         "The drives of pool %s lack writes that they had answered. It will "
                         "recover from its log.",
                         pool->set.name);

    for (size_t i = 0; i < digest->record_count; i++)
        records_apply(pool, digest->records[i]);
    /* The digest has the holes that those made, each in its place among the other changes. */
    changes_clear(&pool->map->active);
    pool->map->active = digest->changes;
    digest->changes = (struct map_changes){ 0 };
    charge_changes(pool, digest);
    return 0;
}
