/* Going on where a dead owner stopped, from a follower's digest and not from the log.
 *
 * The log is cut after the last commit that was published. Those beyond it were never answered, so
 * none has to be read or mended. The root then says that the log resumes in a fresh segment, and
 * the checkpoint that an ordinary recovery waits for can come later.
 */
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

int takeover_apply(struct pool *pool, struct digest *digest, struct error *error)
{
    if (adopt_segments(pool, digest))
        return error_set(error, -EAGAIN,
                         "What the standby knew of pool %s contradicts its catalog. Its data was "
                         "not changed, and it will recover from its log.",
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
