#include <stdlib.h>

#include "common/alloc.h"
#include "pool/formation.h"
#include "pool/internal.h"

/* Enough to keep the mender's windows busy, where each holds a whole segment. */
enum { JOBS = 4 };
enum { WIPED_ROWS = 32, WIPED_COLUMNS = 3, MAX_FAILED_MENDS = 8 };
#define RETRY_NS (100 * MILLISECOND_NS)
#define SHARE_POLL_NS (50 * MILLISECOND_NS)
#define SAVE_EVERY_NS (10 * SECOND_NS)
/* Surveys that find nothing to start take a small part of the time. */
#define REST_NS_PER_SEGMENT (2 * MICROSECOND_NS)

struct job {
    struct pool *pool;
    struct need need;
    struct relocation relocation;
};

bool healer_list_checksums(const struct segment *segment, const struct commit_head *head,
                           uint64_t *checksums)
{
    const struct header *header = CONTAINER_OF(head, struct header, head);
    if (!header_is_sound(header))
        return false;
    for (const struct record *record = NULL; (record = header_next_record(header, record));)
        for (uint64_t i = 0; record->type == RECORD_DATA && i < record->count; i++)
            *checksums++ = record->payload[i];
    return true;
}

bool WAITS healer_await_share(struct pool *pool)
{
    uint64_t due_ns = traffic_upkeep_due_ns(&pool->set.traffic), now_ns = loop_now_ns();
    if (due_ns > now_ns)
        fiber_sleep(MIN(due_ns - now_ns, SHARE_POLL_NS));
    return due_ns <= loop_now_ns();
}

static bool WAITS await_turn(struct mender *mender)
{
    struct pool *pool = CONTAINER_OF(mender, struct pool, upkeep.healer.mender);
    while (pool_is_running(pool) && !pool->upkeep.healer.backs_off)
        if (healer_await_share(pool))
            return true;
    return false;
}

/* False if it can neither be retired nor done without. */
static bool give_up_extent(struct pool *pool, const struct segment *segment, unsigned column)
{
    struct drive *drive = raid_drive(pool->raid, segment, column);
    if (drive->state != DRIVE_ONLINE ||
        formation_retire_extent(drive, segment_offset(segment, column, 0)))
        return true;
    if (!drive_is_dispensable(drive))
        return false;
    drive_fail(drive, "it has too many bad regions", -EIO);
    return true;
}

/* A drive that has lost whole columns has probably lost others, and is no protection until it has
 * been gone over. */
static void note_wiped_column(struct pool *pool, struct drive *drive)
{
    if (++drive->wiped_columns % WIPED_COLUMNS != 0 || drive->missed_until ||
        !drive_is_dispensable(drive))
        return;
    drive_lapse(drive);
    drive->missed_from = 0;
}

static void act_on_findings(struct job *job, const struct mend_findings *findings, int err)
{
    struct pool *pool = job->pool;
    struct healer *healer = &pool->upkeep.healer;
    struct segment *segment = job->relocation.segment;
    struct segment_use *use = &segment->use;
    uint64_t wrong = 0;
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        wrong += findings->wrong_blocks[column];
        if (!err && use->rows_used >= WIPED_ROWS &&
            findings->wrong_blocks[column] == use->rows_used && !findings->bad_extents)
            note_wiped_column(pool, raid_drive(pool->raid, segment, column));
        bool has_gone = !err && job->relocation.moving >> column & 1;
        if (findings->bad_extents >> column & 1 && !has_gone)
            use->unmendable |= !give_up_extent(pool, segment, column);
    }

    use->damaged |= err == -EBADMSG;
    if (!err)
        use->suspect = use->unscrubbed = false;
    if (err == -EAGAIN && !findings->bad_extents && !healer->backs_off) {
        healer->retry_at_ns = loop_now_ns() + RETRY_NS;
        use->unmendable |= ++use->failed_mends == MAX_FAILED_MENDS;
    }
    if (!err && (wrong || job->need.task < TASK_SCRUB)) {
        checkpoint_note_change(pool);
        healer->durable_at = pool->checkpointer.started + 1;
    }
}

static void WAITS run_job(void *argument)
{
    AUTO_FREE struct job *job = argument;
    struct pool *pool = job->pool;
    struct segment *segment = job->relocation.segment;
    struct mend_findings findings;
    int err = mend_segment(&pool->upkeep.healer.mender, &job->relocation, &findings);
    if (pool_is_running(pool))
        act_on_findings(job, &findings, err);
    segment->use.in_hand = false;
    raid_unpin(pool->raid, segment);
    pool->upkeep.healer.job_ended = true;
    latch_lower(&pool->upkeep.healer.jobs);
    condition_broadcast(&pool->progress);
}

/* False if there is no extent for one of them. */
static bool place_columns(struct pool *pool, struct relocation *relocation)
{
    struct raid *raid = pool->raid;
    const struct segment *segment = relocation->segment;
    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++) {
        if (!need_moves_column(raid, segment, column))
            continue;
        struct drive *drive = relocation_find_heir(raid, segment, column);
        if (!drive && relocation_has_heir(raid, segment, column))
            continue;
        if (drive && !relocation_keeps_spread(raid, relocation, column, drive))
            drive = NULL;
        if (!drive && space_admits_segment(pool) &&
            geometry_equal(&segment->geometry, &raid->layout.geometry))
            drive = relocation_find_room(raid, relocation, column, NULL);
        if (!drive || !raid->placement.stocks[drive->id].free)
            return false;
        relocation_add(raid, relocation, column, drive);
    }
    return true;
}

static void start_job(struct pool *pool, const struct needs *needs)
{
    struct healer *healer = &pool->upkeep.healer;
    struct segment *segment = needs->to_mend;
    struct relocation relocation = relocation_begin(segment);
    healer->last_id = segment->id;
    if (needs->receiver) {
        relocation_add(pool->raid, &relocation, needs->column, needs->receiver);
    } else if (!segment_holds_pages(segment) && !place_columns(pool, &relocation)) {
        relocation_cancel(pool->raid, &relocation);
        segment->use.unmendable = true;
        /* A shortage may pass before many more have gone to the mover. */
        if (!space_admits_segment(pool))
            healer->retry_at_ns = loop_now_ns() + RETRY_NS;
        return;
    }
    struct job *job = NEW(struct job);
    *job = (struct job){ pool, needs->mend_need, relocation };
    segment->use.in_hand = true;
    raid_pin(segment);
    latch_raise(&healer->jobs);
    latch_spawn(&pool->fibers, run_job, job);
}

/* So that a restart does not lose much of the work. */
static void save_progress(struct pool *pool, const struct needs *needs)
{
    struct healer *healer = &pool->upkeep.healer;
    const struct checkpointer *checkpointer = &pool->checkpointer;
    if (checkpointer->started != checkpointer->finished)
        return;
    bool is_busy = needs->to_mend || needs->has_errands || healer->jobs.count;
    bool is_time = is_busy && loop_now_ns() >=
                                  MAX(healer->saved_at_ns, checkpointer->ended_ns) + SAVE_EVERY_NS;
    bool is_unsaved = needs->wants_checkpoint_last || checkpointer->finished < healer->durable_at;
    if (needs->wants_checkpoint_now || (is_unsaved && (is_time || !is_busy))) {
        checkpoint_request(pool);
    } else if (is_time && needs->tasks[TASK_SCRUB].ready) {
        healer->saved_at_ns = loop_now_ns();
        steward_ask_for_root(pool);
    }
}

/* True if it has started something. */
static bool take_stock(struct pool *pool)
{
    struct healer *healer = &pool->upkeep.healer;
    struct needs needs;
    needs_survey(pool, &needs);
    tasks_update(pool, &needs);
    save_progress(pool, &needs);

    healer->alert =
        needs.any || healer->jobs.count || pool->checkpointer.finished < healer->durable_at;
    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++)
        healer->alert |= tasks_is_under_way(pool, kind);
    healer->job_ended = false;
    healer->backs_off &= healer->jobs.count != 0;
    bool is_mending = healer->jobs.count || needs.to_mend;
    if (needs.has_errands != healer->has_errands || is_mending != healer->is_mending)
        condition_broadcast(&pool->progress);
    if (healer->has_misfits && !needs.has_misfits)
        steward_call(pool);
    healer->has_errands = needs.has_errands;
    healer->is_mending = is_mending;
    healer->has_misfits = needs.has_misfits;
    if (!is_mending)
        mender_rest(&healer->mender);

    if (!needs.to_mend || healer->jobs.count == JOBS || healer->backs_off ||
        loop_now_ns() < healer->retry_at_ns)
        return false;
    start_job(pool, &needs);
    return true;
}

void WAITS healer_run(void *argument)
{
    fiber_enter_background();
    fiber_set_upkeep(true);
    struct pool *pool = argument;
    struct healer *healer = &pool->upkeep.healer;
    healer->mender = (struct mender){ pool->raid, pool->options.budget.mend_bytes,
                                      healer_list_checksums, await_turn };
    while (pool_is_running(pool)) {
        healer->alert |= healer->suspicions != pool->raid->suspicions;
        healer->suspicions = pool->raid->suspicions;
        if (healer->alert && !pool->space.reforming && take_stock(pool)) {
            fiber_yield();
            continue;
        }
        uint64_t rested_ns = loop_now_ns() + pool->raid->id_limit * REST_NS_PER_SEGMENT;
        condition_wait_until(&pool->progress,
                             loop_now_ns() < healer->retry_at_ns ? healer->retry_at_ns : NEVER);
        if (healer->alert && !healer->job_ended && pool_is_running(pool) &&
            loop_now_ns() < rested_ns)
            fiber_sleep(rested_ns - loop_now_ns());
    }
    latch_wait(&healer->jobs);
    mender_rest(&healer->mender);
}
