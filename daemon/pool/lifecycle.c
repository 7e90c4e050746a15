/* Creating, opening, closing and destroying a pool. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "drive/domain.h"
#include "drive/guard.h"
#include "pool/catalog.h"
#include "pool/catch_up.h"
#include "pool/digest.h"
#include "pool/domains.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/keys.h"
#include "pool/ownership.h"

static void note_answer(struct drive_set *set)
{
    steward_call(CONTAINER_OF(set, struct pool, set));
}

static struct pool *new_pool(const struct pool_options *options)
{
    struct pool *pool = NEW(struct pool);
    pool->options = *options;
    pool->counters = options->counters ?: &pool->own_counters;
    pool->root = root_create();
    pool->set.failed = absence_note;
    pool->set.answered = note_answer;
    pool->set.retire = formation_retire_extent;
    pool->set.read_only = options->read_only;
    pool->set.bounce = bounce_pool_create(options->budget.bounce_bytes);
    pool_set_timeouts(pool, options->timeouts);
    pool->set.impatient = true;
    pool->set.late_writes = options->late_writes;
    late_writes_inherit(options->late_writes);
    return pool;
}

static void set_name(struct pool *pool, const char *name)
{
    assert(strlen(name) <= NAME_MAX_BYTES);
    memset(pool->set.name, 0, sizeof pool->set.name);
    memcpy(pool->set.name, name, strlen(name));
    memcpy(pool->root->name, pool->set.name, sizeof pool->root->name);
}

/* The set and the plan are complete. */
static void build_layers(struct pool *pool)
{
    pool->working = formation_stored_working_plan(pool);
    pool->space.reserves.granted_bytes = pool->root->plan.granted_bytes;
    pool->upkeep.stored = pool->root->upkeep;
    pool->set.traffic.upkeep_percent = pool->upkeep.stored.share_percent;
    struct journal *journal = pool->options.journal;
    pool->owed_flushes = journal ? &journal->owed_flushes : &pool->own_owed_flushes;
    if (pool->owed_flushes->pool_id != pool->root->head.pool_id[0])
        *pool->owed_flushes = (struct owed_flushes){ pool->root->head.pool_id[0] };

    struct layout layout = plan_layout(&pool->working);
    pool->raid = raid_create(&pool->set, &layout, pool->options.budget.repair_bytes);
    pool->raid->freed = pool->raid->suspected = &pool->progress;
    pool->raid->dead_cells_room_bytes = pool->options.budget.dead_cells_bytes;
    pool->raid->staging.limit = pool->options.budget.staging_bytes / STAGE_BLOCKS / BLOCK_BYTES;
    pool->raid->run_heavy = pool->options.run_heavy ?: run_unaided;
    pool->raid->repaired_blocks = &pool->counters->repaired_blocks;
    drive_set_for_each(drive, &pool->set) {
        drive_carry_account(drive, pool->options.drive_accounts);
        catch_up_begin(pool, drive);
    }
    if (pool->root->cache.copies)
        raid_open_cache(pool->raid, pool->root->cache.copies);
    pool->map = map_create(pool->raid, pool->options.budget.map_cache_bytes,
                           pool->options.budget.gather_bytes);
    pool->map->accepts_loss = pool->options.accept_damaged_log;
    pool->checkpointer.writers = page_writers_of(pool->raid);
    space_fit(pool, pool->root->plan.granted_bytes);
}

static void WAITS stop(struct pool *pool)
{
    pool->stopping = true;
    pool->serving = false;
    pool_interrupt(pool);
    pool_wake_all(pool);
    latch_wait(&pool->fibers);
    bypass_finish(pool);
    write_log_finish(pool);
    pool_stop_cache(pool);
}

static void WAITS free_pool(struct pool *pool)
{
    page_writer_free(&pool->checkpointer.writers.leaves);
    page_writer_free(&pool->checkpointer.writers.trunk);
    if (pool->map)
        map_destroy(pool->map);
    if (pool->raid)
        raid_destroy(pool->raid);
    drive_set_clear(&pool->set);
    bounce_pool_drop(pool->set.bounce);
    pool_free_records(pool);
    table_clear(&pool->unreadable);
    keys_free(pool);
    free(pool->root);
    free(pool);
}

/* Nothing is answered before a root names the cut and a fresh segment for the log. Otherwise a
 * commit from beyond the cut could turn up again, with a drive that comes back. Unless a root
 * already names `segment`, that takes a checkpoint. */
static int WAITS start(struct pool *pool, uint64_t sequence, struct segment *segment,
                       struct error *error)
{
    journal_open(&pool->journal, pool->options.journal, sequence);
    write_log_start(pool, sequence, segment);
    write_back_resume(pool);
    tasks_resume(pool);
    pool->checkpointer.wanted = pool->checkpointer.dirty = true;
    if (!segment)
        pool->root->log_tag = loop_random();
    if (!segment && checkpoint_take(pool))
        return pool_explain_failure(pool, error);
    ownership_note(pool);
    pool->log.tail = pool->options.journal ? &pool->options.journal->tail : NULL;
    tail_begin(pool->log.tail, pool->root->log_tag);
    if (pool_arrange_cache(pool))
        return pool_explain_failure(pool, error);
    pool->options.follower = NULL;
    bypass_start(pool);
    pool->set.impatient = false;
    pool->serving = true;
    pool_call_for_upkeep(pool);
    latch_spawn(&pool->fibers, steward_run, pool);
    latch_spawn(&pool->fibers, healer_run, pool);
    latch_spawn(&pool->fibers, checkpointer_run, pool);
    latch_spawn(&pool->fibers, mover_run, pool);
    latch_spawn(&pool->fibers, write_back_run, pool);
    return 0;
}

static int WAITS hand_over(struct pool *pool, int err, struct pool **result)
{
    if (err) {
        stop(pool);
        free_pool(pool);
    } else {
        pool->options.passphrase = NULL;
    }
    *result = err ? NULL : pool;
    return err;
}

static int WAITS create(struct pool *pool, const struct pool_shape *shape, struct device **devices,
                        unsigned count, struct error *error)
{
    int err =
        pool_foresee(shape, devices, count, &pool->plan, NULL, error) ?: keys_create(pool, error);
    if (err) {
        for (unsigned i = 0; i < count; i++)
            devices[i]->close(devices[i]);
        return err;
    }

    pool->set.tolerance = pool->plan.parity_columns;
    for (unsigned i = 0; i < count; i++)
        porch_enlist(&pool->set, i, DRIVE_DATA, devices[i])->span =
            i / (count / pool->plan.shape.spans);
    bool uncoverable[POOL_MAX_DRIVES] = { 0 };
    domains_renumber(&pool->set, DRIVE_DATA);
    domains_find_uncoverable(&pool->set, &pool->plan, &pool->plan, uncoverable);
    drive_set_for_each(drive, &pool->set)
        drive->domain.is_covered = !uncoverable[drive->domain.number];
    root_set_plan(pool->root, &pool->plan);
    pool->root->upkeep =
        (struct stored_upkeep){ POOL_DEFAULT_UPKEEP.share_percent,
                                .scrub_days = POOL_DEFAULT_UPKEEP.scrub_days, loop_unix_seconds() };
    build_layers(pool);
    pool->root->head.epoch = pool->root->head.promised_epoch = 1;
    pool->root->epoch_tag = loop_random();
    pool->has_catalog = true;
    if ((err = porch_format(pool, &pool->set, error) ?: keys_write_first(pool, error)))
        return err;
    ownership_take(pool, pool->root->head.epoch);
    return start(pool, 1, NULL, error);
}

int WAITS pool_create(struct pool_id id, const char *name, const struct pool_shape *shape,
                      struct device **devices, unsigned count, const struct pool_options *options,
                      struct pool **result, struct error *error)
{
    struct pool *pool = new_pool(options);
    memcpy(pool->root->head.pool_id, id.words, sizeof id.words);
    set_name(pool, name);
    return hand_over(pool, create(pool, shape, devices, count, error), result);
}

/* An old image of a drive is about to get this root, and would then pass for up to date. */
static void record_old_images(struct pool *pool)
{
    for (unsigned i = 0; i < pool->root->member_count; i++) {
        struct stored_member *member = &pool->root->members[i];
        const struct drive *drive = pool->set.drives[member->id];
        if (drive->state == DRIVE_ONLINE) {
            member->missed_from = drive->missed_from;
            member->missed_until = drive->missed_until;
        }
    }
}

/* An absent drive may hold a newer root than we have seen, from a write that was cut short, and we
 * are about to overwrite what only that root names. So ours must outrank it for good. First every
 * drive learns that the new epoch is taken, so that no later owner picks a lower one, whichever
 * drives it finds. Only then does any drive get a root of that epoch. After a takeover, that root
 * also says where the log resumes. */
static int WAITS take_new_epoch(struct pool *pool, struct log_position resumption)
{
    struct root *root = pool->root;
    WITH_MUTEX(&pool->root_mutex);
    ownership_take(pool, ++root->head.promised_epoch);
    record_old_images(pool);
    root_seal(&root->head);
    if (drive_set_flush(&pool->set) || pool->error || root_store(root, &pool->set, DRIVE_DATA))
        return pool_fail(pool, -ESHUTDOWN);

    memmove(&root->history[1], root->history, sizeof root->history - sizeof *root->history);
    root->history[0] = (struct past_epoch){ root->epoch_tag, root->head.generation };
    root->epoch_tag = loop_random();
    root->head.epoch = root->head.promised_epoch;
    if (resumption.segment) {
        root->log_tag = loop_random();
        root->checkpoint.resumed_sequence = resumption.sequence;
        root->checkpoint.resumed_segment = segment_describe(resumption.segment);
    }
    return pool_store_root(pool);
}

static void note_drives_at_open(struct pool *pool)
{
    const char *name = pool->set.name;
    pool->set.clock++;
    drive_set_for_each(drive, &pool->set) {
        drive->labels_due = !pool->taken_over;
        if (drive->state == DRIVE_MISSING && !pool->taken_over)
            event_note(EVENT_DRIVE_ABSENT, name, drive->path, "Pool %s: drive %u (%s) is missing.",
                       name, drive->id, drive->path);
        if (drive->state == DRIVE_ONLINE && drive->missed_until == NEVER && !pool->taken_over)
            event_note(EVENT_DRIVE_RETURNED, name, drive->path, "Pool %s: drive %u (%s) is back.",
                       name, drive->id, drive->path);
    }
}

static void note_lost_writes(struct pool *pool)
{
    event_note(EVENT_WRITES_LOST, pool->set.name, NULL,
               "Pool %s: its drives have lost writes that were answered but not flushed. The next "
               "flush of each volume will fail: check the file systems on them.",
               pool->set.name);
    for (unsigned number = 0; number < VOLUME_NUMBERS; number++)
        pool_owe_flush(pool, number, pool->volumes[number]);
}

static int WAITS open_read_only(struct pool *pool, struct error *error)
{
    uint64_t sequence;
    int err = pool_recover(pool, &sequence, error);
    pool->options.rename = NULL;
    pool->serving = !err;
    return err;
}

/* Both of these take a new epoch, and say where the log goes on. */

static int WAITS recover(struct pool *pool, struct log_position *cut, struct error *error)
{
    if (take_new_epoch(pool, (struct log_position){ 0 }))
        return pool_explain_failure(pool, error);
    int err = pool_recover(pool, &cut->sequence, error);
    /* After a crash, a drive's root cannot tell it from a recent image of itself. */
    raid_for_each_segment(segment, pool->raid)
        segment->use.suspect =
            pool->root->checkpoint.log_segment.id && segment->stamp + 1 >= pool->oldest_root_clock;
    return err;
}

static int WAITS take_over(struct pool *pool, struct digest *digest, struct log_position *cut,
                           struct error *error)
{
    int err = takeover_apply(pool, digest, error);
    if (err)
        return err;
    *cut = (struct log_position){ write_log_take_first_segment(pool),
                                  .sequence = digest->end_sequence };
    pool->taken_over = true;
    return take_new_epoch(pool, *cut) ? pool_explain_failure(pool, error) : 0;
}

static int WAITS open_assembled(struct pool *pool, struct error *error)
{
    build_layers(pool);
    /* One may have gone since they were counted, and no root must then be written without it. */
    absence_stop_if_too_many(pool);
    int err = pool->error ?: catalog_read(pool);
    if (err == -EBADMSG)
        return error_set(error, err,
                         "The catalog of pool %s is beyond repair with the drives that are here. "
                         "Bring back any that are missing, or restore the pool from a backup.",
                         pool->set.name);
    if (err)
        return pool_explain_failure(pool, error);

    space_note_merged(pool);
    space_fit(pool, pool->root->plan.granted_bytes);
    if (pool->set.read_only)
        return open_read_only(pool, error);
    pool->has_catalog = true;
    drive_set_for_each(drive, &pool->set)
        if (drive->counters->unwritable_offset)
            formation_retire_extent(drive, drive->counters->unwritable_offset);

    struct log_position cut = { 0 };
    struct digest *digest = takeover_find_digest(pool);
    err = digest ? take_over(pool, digest, &cut, error) : recover(pool, &cut, error);
    digest_free(digest);
    if (err)
        return err;
    note_drives_at_open(pool);
    const struct journal *journal = pool->options.journal;
    if (cut.sequence < MAX(pool->options.answered_below, journal ? journal->answered_below : 0))
        note_lost_writes(pool);
    if (pool->options.rename)
        set_name(pool, pool->options.rename);
    pool->options.rename = NULL;
    return start(pool, cut.sequence, cut.segment, error);
}

static int WAITS assemble(struct pool *pool, struct pool_id id, struct device **devices,
                          unsigned count, struct error *error)
{
    return pool_assemble(pool, id, devices, count, error) ?: keys_load(pool, error);
}

/* Only a pool that can be opened here is taken from its owner, who may write until it notices. */
static int WAITS take_from_owner(struct pool **pool, struct pool_id id, struct error *error)
{
    struct pool *contested = *pool;
    struct device *devices[POOL_MAX_DRIVES];
    event_note(EVENT_POOL_MOVED, contested->set.name, contested->options.host->name,
               "Taking pool %s over from host %s.", contested->set.name, contested->rival.name);
    unsigned count = ownership_evict(contested, devices);
    *pool = new_pool(&contested->options);
    free_pool(contested);
    return assemble(*pool, id, devices, count, error);
}

int WAITS pool_open(struct pool_id id, struct device **devices, unsigned count,
                    const struct pool_options *options, struct pool **result, struct error *error)
{
    struct pool *pool = new_pool(options);
    int err = assemble(pool, id, devices, count, error);
    if (!err && ownership_is_contested(pool))
        err = take_from_owner(&pool, id, error);
    return hand_over(pool, err ?: open_assembled(pool, error), result);
}

static int WAITS close_for(struct pool *pool, const struct host_id *owner)
{
    stop(pool);
    if (pool->set.read_only) {
        free_pool(pool);
        return 0;
    }
    int err = pool->error ?: checkpoint_take(pool);
    /* With nothing dirty, the pool is to open without its cache drives too. */
    if (!err && pool->root->cache.copies && !pool->raid->cache_segment_count)
        err = write_back_end(pool);
    if (!err && owner) {
        pool->root->owner = *owner;
        ownership_note(pool);
    }
    /* Once more, so that an image of a drive from before this checkpoint is two roots behind. */
    err = err ?: pool_store_root(pool);
    free_pool(pool);
    return err;
}

int WAITS pool_close(struct pool *pool)
{
    return close_for(pool, pool->options.host);
}

int WAITS pool_export(struct pool *pool)
{
    return close_for(pool, &(struct host_id){ 0 });
}

void WAITS pool_leave(struct pool *pool)
{
    /* A checkpoint under way may be long, and the next owner has no need of it. */
    struct page_writers *writers = &pool->checkpointer.writers;
    writers->leaves.error = writers->trunk.error = pool_fail(pool, -ESHUTDOWN);
    stop(pool);
    free_pool(pool);
}

int WAITS pool_erase(struct pool *pool, struct key_holders *left, struct error *error)
{
    stop(pool);
    pool->root->state = ROOT_DESTROYED;
    int err = pool->set.read_only || pool_store_root(pool) ? pool_explain_failure(pool, error) : 0;
    drive_set_for_each(drive, &pool->set)
        drive->key_due = pool->encrypted;
    /* A label that is left does no harm: its root says that the drive is free. An encrypted pool's
     * all stay, as proof that a key which turns up later is to be erased. */
    if (!err)
        (pool->encrypted ? label_erase_keys : label_erase_all)(&pool->set);
    *left = (struct key_holders){ 0 };
    drive_set_for_each(drive, &pool->set)
        left->drives[drive->id] = drive->key_due;
    free_pool(pool);
    return err;
}

int WAITS pool_destroy(struct pool *pool, struct error *error)
{
    return pool_erase(pool, &(struct key_holders){ 0 }, error);
}
