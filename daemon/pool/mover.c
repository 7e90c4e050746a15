/* Which segment to empty next, and when to ask for the checkpoint that frees it.
 *
 * A writer that is refused a segment always gets one in the end. Each time the mover finds nothing
 * to do for it, a checkpoint is taken, until none has anything left to count or free. By then every
 * closed segment has its true count, and they are more than the usable size can fill past
 * CLEANABLE_PERCENT: so one is worth cleaning, and the mover's reserve has room for it.
 */
#include "pool/evacuate.h"
#include "pool/internal.h"

struct survey {
    struct segment *best;     /* To clean: much to gain, and unlikely to empty by itself. */
    struct segment *emptiest; /* To clean when there is little room to work in. */
    struct segment *spared;   /* To clean only if there is no other. */
    struct segment *unhealed;
    int64_t uncounted; /* Closed since the last checkpoint, so they may be dead already. */
    bool unhealed_pages;
};

static void prefer_emptier(struct segment **choice, struct segment *segment)
{
    if (!*choice || segment->use.live_cells < (*choice)->use.live_cells)
        *choice = segment;
}

static struct survey take_survey(const struct pool *pool)
{
    struct survey survey = { 0 };
    double best_score = 0;
    raid_for_each_segment(segment, pool->raid) {
        const struct segment_use *use = &segment->use;
        bool unhealed = pool->rebuilding && raid_needs_healing(pool->raid, segment);
        if (segment->kind == SEGMENT_PAGES)
            survey.unhealed_pages |= unhealed;
        if (segment->kind != SEGMENT_COMMITS || use->stage == SEGMENT_OPEN ||
            use->fate != SEGMENT_STAYING)
            continue;
        if (use->stage != SEGMENT_COUNTED) {
            survey.uncounted++;
            continue;
        }
        if (unhealed && !use->spared)
            prefer_emptier(&survey.unhealed, segment);

        double fill = (double)use->live_cells / (double)geometry_cells(&segment->geometry);
        if (100 * fill > CLEANABLE_PERCENT)
            continue;
        prefer_emptier(use->spared ? &survey.spared : &survey.emptiest, segment);
        /* The room gained for the blocks read and written, times how long it may last. */
        double score = (1 - fill) / (1 + fill) * (double)(pool->set.clock + 1 - segment->stamp);
        if (!use->spared && score > best_score) {
            best_score = score;
            survey.best = segment;
        }
    }
    return survey;
}

/* Spare segments, once the next checkpoint has freed those that are leaving. */
static int64_t outlook(const struct pool *pool)
{
    return space_spare_segments(pool) + pool->space.leaving_segments;
}

static bool is_short(const struct pool *pool)
{
    return outlook(pool) <= pool->space.floor;
}

static struct segment *choose_victim(const struct pool *pool, const struct survey *survey)
{
    const struct space *space = &pool->space;
    if (is_short(pool) && survey->emptiest)
        return survey->emptiest;
    if (survey->unhealed)
        return survey->unhealed;
    if (outlook(pool) < space->target && survey->best)
        return survey->best;
    bool nothing_to_hope_for = !space->leaving_segments && !survey->uncounted &&
                               !pool->checkpointer.dirty &&
                               pool->checkpointer.started == pool->checkpointer.finished;
    return space->starving && nothing_to_hope_for ? survey->spared : NULL;
}

static bool wants_checkpoint(const struct pool *pool, const struct survey *survey, bool can_move)
{
    const struct space *space = &pool->space;
    int64_t spare = space_spare_segments(pool);
    /* This one's end will change the picture, and wake us. */
    if (pool->checkpointer.started != pool->checkpointer.finished)
        return false;
    if (!pool->log.reachable && space_admits_segment(pool))
        return true;
    /* Segments that hosts have overwritten come free without any moving. */
    if (outlook(pool) < space->target && 2 * survey->uncounted > space->target - space->floor)
        return true;
    if (space->leaving_segments && 2 * spare <= space->floor)
        return true;
    if (can_move)
        return false;
    if (pool->rebuilding && (space->leaving_segments || survey->unhealed_pages))
        return true;
    return space->starving &&
           (space->leaving_segments || survey->uncounted || pool->checkpointer.dirty);
}

void WAITS mover_run(void *argument)
{
    fiber_enter_background();
    struct pool *pool = argument;
    pool->mover.pool = pool;
    pool->mover.moved_blocks = &pool->counters->moved_blocks;
    while (pool_is_running(pool)) {
        struct survey survey = { 0 };
        pool->space.starving &= !space_admits_segment(pool);
        if (pool->rebuilding || outlook(pool) < pool->space.target)
            survey = take_survey(pool);
        struct segment *victim = choose_victim(pool, &survey);
        bool can_move = victim && evacuator_has_room(&pool->mover, victim);
        if (wants_checkpoint(pool, &survey, can_move))
            checkpoint_request(pool);
        pacing_set(pool, can_move && is_short(pool) && victim == survey.emptiest);
        if (can_move)
            evacuate(&pool->mover, victim);
        else
            condition_wait(&pool->progress);
    }
    pacing_set(pool, false);
    evacuator_free(&pool->mover);
}
