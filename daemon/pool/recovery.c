/* Replaying the log after a crash.
 *
 * The chain of headers is followed from the checkpoint to the first that does not verify. A commit
 * that some later header shows to have been flushed is applied unread. The others, the tail, may
 * have been torn anywhere: each is applied only if all its data verifies, and then gets its full
 * redundancy back. The log is cut at the first that does not, unless that was answered to hosts
 * which may still be running: see tail.h.
 */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "pool/internal.h"

struct unproven_commit {
    struct link link;
    struct segment *segment;
    bool answered;
    bool surveyed, mended; /* Along with its neighbours. */
    struct header header;
};

struct replay {
    struct pool *pool;
    struct header_reader reader;
    struct header *header;
    struct log_position position;
    uint64_t flushed_below;
    struct list unproven;
    uint64_t applied_below;
    const struct tail *tail; /* Or NULL. */
    uint64_t tail_position;
    struct table lost; /* The bad cells of the commit being verified: address, and then key. */
};

/* A drive that is absent now, or was, has missed what this segment got since the checkpoint. */
int pool_adopt_logged(struct pool *pool, const struct segment_descriptor *descriptor,
                      struct segment **segment)
{
    *segment = descriptor->id ? raid_adopt(pool->raid, descriptor) : NULL;
    if (*segment)
        (*segment)->stamp = pool->set.clock;
    return descriptor->id && (!*segment || segment_holds_pages(*segment)) ? -EBADMSG : 0;
}

static int adopt_bypassed(struct replay *replay)
{
    for (const struct record *record = NULL;
         (record = header_next_record(replay->header, record));) {
        if (record->type != RECORD_BYPASS)
            continue;
        struct header outside;
        struct segment *segment;
        header_from_bypass(record, &outside);
        if (!header_is_sound(&outside) ||
            pool_adopt_logged(replay->pool, &outside.successor, &segment) || !segment ||
            outside.head.row >= segment->geometry.rows ||
            outside.head.block_count > commit_room(segment, outside.head.row))
            return -EBADMSG;
    }
    return 0;
}

/* With the cache discarded, the log ends where it enters the cache. */
static bool can_read(const struct replay *replay, const struct segment *segment)
{
    return segment && !(segment->kind == SEGMENT_CACHE && replay->pool->write_back.discarded_since);
}

/* Learns from the header just read, which is at the position's row. */
static int note_header(struct replay *replay, struct log_position *position)
{
    const struct header *header = replay->header;
    if (!header_is_sound(header) || !header->successor.id)
        return -EBADMSG;
    replay->flushed_below = MAX(replay->flushed_below, header->flushed_below);
    int err = pool_adopt_logged(replay->pool, &header->successor, &position->successor)
                  ?: adopt_bypassed(replay);
    if (!err)
        log_position_advance(position, header);
    return err;
}

static void apply_first(struct replay *replay)
{
    AUTO_FREE struct unproven_commit *commit =
        list_pop(&replay->unproven, struct unproven_commit, link);
    write_log_apply(replay->pool, commit->segment, &commit->header);
    replay->applied_below++;
}

static void apply_proven(struct replay *replay)
{
    while (!list_is_empty(&replay->unproven) && replay->applied_below < replay->flushed_below)
        apply_first(replay);
}

/* Whatever lies beyond the cut of a takeover was never answered, and is no part of the log. */
static int cross_takeover(struct replay *replay)
{
    const struct stored_checkpoint *checkpoint = &replay->pool->root->checkpoint;
    if (!checkpoint->resumed_segment.id ||
        replay->position.sequence != checkpoint->resumed_sequence)
        return 0;
    replay->position = (struct log_position){ .sequence = checkpoint->resumed_sequence };
    return pool_adopt_logged(replay->pool, &checkpoint->resumed_segment, &replay->position.segment);
}

static int WAITS follow_chain(struct replay *replay)
{
    struct log_position *position = &replay->position;
    for (;;) {
        int err = cross_takeover(replay);
        if (err || !can_read(replay, position->segment))
            return err;
        bool answered =
            tail_find(replay->tail, &replay->tail_position, position->sequence, replay->header) &&
            commit_is_header(position->segment, position->row, replay->header);
        if (!answered)
            err = header_read(&replay->reader, position->segment, position->row,
                              &replay->header->head);
        if (err)
            return err == -EBADMSG ? 0 : err;
        if (replay->header->sequence != position->sequence)
            return -EBADMSG;

        struct unproven_commit *commit = NEW(struct unproven_commit);
        commit->segment = position->segment;
        commit->answered = answered;
        commit->header = *replay->header;
        list_append(&replay->unproven, &commit->link);
        err = note_header(replay, position);
        if (err)
            return err;
        apply_proven(replay);
    }
}

/* Headers past the break may prove that it is no torn tail. */
static int WAITS look_past_break(struct replay *replay)
{
    struct log_position at = replay->position;
    struct commit_head *head = &replay->header->head;
    for (bool chained = false;
         can_read(replay, at.segment) && replay->flushed_below <= replay->position.sequence;) {
        chained = (chained && !header_read(&replay->reader, at.segment, at.row, head)) ||
                  header_find(&replay->reader, at.segment, at.row, head);
        if (!chained) {
            at = (struct log_position){ at.successor };
            continue;
        }
        int err = note_header(replay, &at);
        if (err)
            return err;
    }
    return 0;
}

/* In a commit that was answered, a bad block does not matter to the others. */
static int WAITS verify_commit(struct replay *replay, struct segment *segment,
                               struct header *header, struct stripe *stripe)
{
    struct raid *raid = replay->pool->raid;
    struct commit_head *head = &header->head;
    struct map_entry entries[STRIPE_MAX_CELLS];
    struct block_read reads[STRIPE_MAX_CELLS];
    header_list_blocks(header, segment, entries);
    commit_begin(stripe, segment, head);
    for (unsigned i = 0; i < head->block_count; i++)
        reads[i] = (struct block_read){ entries[i].address, entries[i].checksum,
                                        commit_block(stripe, head, i) };
    int err = raid_read(raid, reads, head->block_count);
    if (err &&
        (err != -EBADMSG || !list_first(&replay->unproven, struct unproven_commit, link)->answered))
        return err;
    for (unsigned i = 0; i < head->block_count; i++) {
        if (reads[i].result) {
            /* By address, since a snapshot may lie between two writes of a block. */
            table_put(&replay->lost, (struct map_entry){ entries[i].address, entries[i].key });
            memset(reads[i].data, 0, BLOCK_BYTES);
        }
    }
    commit_seal(stripe, head);
    return raid->set->read_only ? 0 : stripe_mend(raid, stripe);
}

uint32_t WAITS pool_mend_rows(struct pool *pool, struct segment *segment, uint32_t first,
                              uint32_t end)
{
    CLEANUP(mender_rest)
    struct mender mender = { pool->raid, pool->options.budget.mend_bytes, healer_list_checksums };
    return mend_rows(&mender, segment, first, end);
}

/* One at a time, each commit would cost several round trips to the drives. That is left for those
 * from the first that is torn to the end of its segment. */
static void WAITS survey_stretch(struct replay *replay, const struct unproven_commit *first)
{
    struct segment *segment = first->segment;
    uint32_t end = 0;
    list_for_each(commit, &replay->unproven, struct unproven_commit, link)
        if (commit->segment == segment)
            end = commit_end_row(segment, &commit->header.head);
    end = pool_mend_rows(replay->pool, segment, first->header.head.row, end);
    list_for_each(commit, &replay->unproven, struct unproven_commit, link) {
        if (commit->segment == segment) {
            commit->surveyed = true;
            commit->mended = commit_end_row(segment, &commit->header.head) <= end;
        }
    }
}

static int WAITS verify_with_bypassed(struct replay *replay, struct unproven_commit *commit,
                                      struct stripe *stripe)
{
    if (!commit->surveyed)
        survey_stretch(replay, commit);
    int err = commit->mended ? 0 : verify_commit(replay, commit->segment, &commit->header, stripe);
    for (const struct record *record = NULL;
         !err && (record = header_next_record(&commit->header, record));) {
        if (record->type != RECORD_BYPASS)
            continue;
        struct header outside;
        header_from_bypass(record, &outside);
        err = verify_commit(replay, raid_segment(replay->pool->raid, outside.successor.id),
                            &outside, stripe);
    }
    return err;
}

/* The entry that has a cell of the commit just applied, in whichever layer, or NULL. */
static const struct map_entry *find_logged(const struct pool *pool, const struct map_entry *cell)
{
    const struct table *entries = &pool->map->active.entries;
    uint64_t key = round_down(cell->key, KEY_STEP);
    for (const struct map_entry *entry = table_from(entries, key);
         entry && entry->key < key + KEY_STEP; entry = table_from(entries, entry->key + 1))
        if (entry->address == cell->address)
            return entry;
    return NULL;
}

static void record_losses(struct replay *replay)
{
    struct pool *pool = replay->pool;
    for (const struct map_entry *lost = table_from(&replay->lost, 0); lost;
         lost = table_from(&replay->lost, lost->key + 1)) {
        const struct map_entry *cell = &(struct map_entry){ lost->address, lost->key };
        const struct volume_record *volume = pool_volume(pool, key_layer(cell->key));
        const struct map_entry *current = find_logged(pool, cell);
        if (!current)
            continue;
        map_put(pool->map, (struct map_entry){ current->key, ADDRESS_LOST });
        if (!volume || volume->snapshot_of)
            continue;
        pool_owe_flush(pool, volume->number, true);
        event_note(
            EVENT_WRITES_LOST, pool->set.name, volume->settings.name,
            "Volume %s/%s: the drives have lost a write at byte %ju that was answered but not "
            "flushed. It gives errors until it is written again, and the next flush fails.",
            pool->set.name, volume->settings.name, (uintmax_t)(key_block(cell->key) * BLOCK_BYTES));
    }
    table_clear(&replay->lost);
}

static int WAITS apply_tail(struct replay *replay)
{
    CLEANUP(stripe_free) struct stripe stripe = { 0 };
    while (!list_is_empty(&replay->unproven)) {
        /* Without enough drives, a block that cannot be read says nothing about its commit. */
        int err =
            replay->pool->may_lack_last_writes
                ? 0
                : verify_with_bypassed(
                      replay, list_first(&replay->unproven, struct unproven_commit, link), &stripe);
        if (err)
            return err == -EBADMSG ? 0 : err;
        apply_first(replay);
        record_losses(replay);
    }
    return 0;
}

static int WAITS replay_log(struct replay *replay, struct error *error)
{
    struct pool *pool = replay->pool;
    const struct stored_checkpoint *checkpoint = &pool->root->checkpoint;
    int err = pool_adopt_logged(pool, &checkpoint->log_segment, &replay->position.segment);
    err = err ?: pool_adopt_logged(pool, &checkpoint->log_successor, &replay->position.successor);
    err = err ?: follow_chain(replay);
    err = err ?: look_past_break(replay);
    if (err == -EBADMSG)
        return error_set(error, err,
                         "The log of pool %s contradicts itself or its catalog. Its data was not "
                         "changed.",
                         pool->set.name);
    if (err || pool->error)
        return pool_explain_failure(pool, error);

    if (replay->flushed_below > replay->position.sequence) {
        pool->may_lack_last_writes = pool->set.read_only;
        if (!pool->options.accept_damaged_log && !pool->set.read_only)
            return error_set(error, -EBADMSG,
                             "Part of the log of pool %s is beyond repair, though it had been "
                             "flushed. Its data was not changed. Bring back any missing drive; or, "
                             "to lose the writes from there on, run: lunctl pool import %s "
                             "--accept-damaged-log",
                             pool->set.name, pool->set.name);
        log_warning("Pool %s: flushed writes are lost, from commit %ju of its log on.",
                    pool->set.name, (uintmax_t)replay->position.sequence);
    }
    apply_proven(replay);
    err = apply_tail(replay);
    if (err)
        pool_fail(pool, err == -ENOSPC ? -ESHUTDOWN : err);
    return pool->error ? pool_explain_failure(pool, error) : 0;
}

int WAITS pool_recover(struct pool *pool, uint64_t *sequence, struct error *error)
{
    const struct stored_checkpoint *checkpoint = &pool->root->checkpoint;
    *sequence = checkpoint->log_sequence;
    if (!checkpoint->log_segment.id)
        return 0;

    AUTO_FREE struct header *header = alloc_blocks(1);
    struct replay replay = {
        .pool = pool,
        .reader = { pool->raid },
        .header = header,
        .position = { .row = checkpoint->log_row, .sequence = *sequence },
        /* A takeover flushes what it keeps; but a discarded cache may have held that. */
        .flushed_below = pool->write_back.discarded_since ? 0 : checkpoint->resumed_sequence,
        .applied_below = *sequence,
    };
    const struct journal *journal = pool->options.journal;
    if (journal && journal->tail.log_tag == pool->root->log_tag)
        replay.tail = &journal->tail;
    pool->may_lack_last_writes =
        drive_set_margin(&pool->set) < 0 || drive_set_cache_margin(&pool->set) < 0;
    pool->raid->torn_writes_expected = true;
    int err = replay_log(&replay, error);
    pool->raid->torn_writes_expected = false;
    header_reader_free(&replay.reader);
    table_clear(&replay.lost);
    list_for_each(commit, &replay.unproven, struct unproven_commit, link)
        free(commit);

    if (!err)
        log_info("Pool %s was not closed. Replayed %ju commits of its log.", pool->set.name,
                 (uintmax_t)(replay.applied_below - *sequence));
    *sequence = replay.applied_below;
    return err;
}
