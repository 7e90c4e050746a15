/* Which segment to empty next, and when to ask for the checkpoint that frees it.
 *
 * A writer that is refused a segment always gets one in the end. Each time the mover finds nothing
 * to do for it, a checkpoint is taken, until none has anything left to count or free. By then every
 * closed segment has its true count, and they are more than the usable size can fill past
 * CLEANABLE_PERCENT: so one is worth cleaning, and the mover's reserve has room for it.
 *
 * Besides cleaning, it runs errands: it empties the segments that need it, whatever that gains.
 * With nothing else to do, it defragments.
 */
#include "pool/evacuate.h"
#include "pool/internal.h"

struct survey {
    struct prospect prospect;
    /* Spare segments: once the next checkpoint has freed those that are leaving, and as wanted. */
    int64_t outlook, target;
    struct segment *best;     /* To clean: much to gain, and unlikely to empty by itself. */
    struct segment *emptiest; /* To clean when there is little room to work in. */
    struct segment *spared;   /* To clean only if there is no other. */
    struct segment *uneven;   /* The same: it is full, but moving it evens out the drives. */
    struct segment *errand;
    struct need errand_need;
    double best_score, least_fill;
    int64_t uncounted; /* Closed since the last checkpoint, so they may be dead already. */
};

/* How many new segments its extents would help to make. */
static double worth_of(const struct raid *raid, const struct prospect *prospect,
                       const struct segment *segment, bool *is_usual)
{
    unsigned width = geometry_width(&segment->geometry);
    double worth = 0;
    *is_usual = width == geometry_width(&raid->layout.geometry);
    for (unsigned i = 0; i < width; i++) {
        if (!placement_is_retired(raid, segment->columns[i]))
            worth += prospect->worth[segment->columns[i].drive_id];
        *is_usual &= !need_moves_column(raid, segment, i) &&
                     raid_drive(raid, segment, i)->span == raid_drive(raid, segment, 0)->span;
    }
    return *is_usual ? worth
                     : MIN(worth, (double)divide_up(width, geometry_width(&raid->layout.geometry)));
}

/* The room gained for each block that is moved, times how long it may last. */
static double score_of(const struct pool *pool, const struct segment *segment, double fill)
{
    return (1 - fill) / (fill + 0.01) * (double)(pool->set.clock + 1 - segment->stamp);
}

/* True of nearly all, which saves finding out what their extents are worth. */
static bool is_outdone(const struct pool *pool, const struct segment *segment,
                       const struct survey *survey)
{
    const struct geometry *usual = &pool->raid->layout.geometry;
    double least_fill = segment->use.live_cells / (double)geometry_cells(usual);
    return survey->best && least_fill >= survey->least_fill &&
           score_of(pool, segment, least_fill) <= survey->best_score &&
           geometry_width(&segment->geometry) <= geometry_width(usual);
}

static void consider_cleaning(const struct pool *pool, struct segment *segment,
                              struct survey *survey)
{
    if (is_outdone(pool, segment, survey))
        return;
    const struct segment_use *use = &segment->use;
    bool is_usual;
    double worth = worth_of(pool->raid, &survey->prospect, segment, &is_usual);
    double room = (is_usual ? 1 : worth) * (double)geometry_cells(&pool->raid->layout.geometry);
    if (is_usual && worth > 1.01 && !use->spared)
        survey->uneven = segment;
    if (100.0 * use->live_cells > CLEANABLE_PERCENT * room || room <= 0)
        return;

    double fill = use->live_cells / room;
    if (use->spared) {
        if (!survey->spared || use->live_cells < survey->spared->use.live_cells)
            survey->spared = segment;
        return;
    }
    if (!survey->emptiest || fill < survey->least_fill) {
        survey->least_fill = fill;
        survey->emptiest = segment;
    }
    double score = score_of(pool, segment, fill);
    if (score > survey->best_score) {
        survey->best_score = score;
        survey->best = segment;
    }
}

/* A segment whose bad blocks an absent drive might bring back goes last of all. */
static void consider_errand(const struct pool *pool, struct segment *segment, struct survey *survey)
{
    struct need need = need_of(pool, segment);
    const struct segment *rival = survey->errand;
    if (need.remedy != REMEDY_MOVE || (segment->use.spared && pool->upkeep.healer.is_mending))
        return;
    if (rival && rival->use.spared != segment->use.spared
            ? rival->use.spared
            : !rival || need_is_more_urgent(need, survey->errand_need) ||
                  (!need_is_more_urgent(survey->errand_need, need) &&
                   segment->use.live_cells < rival->use.live_cells)) {
        survey->errand = segment;
        survey->errand_need = need;
    }
}

static int64_t floor_of(const struct pool *pool)
{
    return MAX(pool->space.reserves.floor, space_aim(pool));
}

/* A pool with room to spare cleans further ahead, so that each checkpoint frees more. */
static int64_t target_of(const struct pool *pool)
{
    const struct reserves *reserves = &pool->space.reserves;
    uint64_t roomy_blocks = reserves->granted_bytes / BLOCK_BYTES / 2;
    uint64_t unused_blocks = roomy_blocks - MIN(space_merged_blocks(pool), roomy_blocks);
    return reserves->target +
           (int64_t)(unused_blocks / 2 / geometry_cells(&pool->raid->layout.geometry));
}

static bool wants_room(const struct pool *pool, const struct survey *survey)
{
    return survey->outlook < MAX(survey->target, floor_of(pool) + 1);
}

static void take_survey(const struct pool *pool, struct survey *survey)
{
    *survey = (struct survey){ .outlook = space_spare_segments(pool), .target = target_of(pool) };
    bool has_errands = pool->upkeep.healer.has_errands;
    if (!wants_room(pool, survey) && !has_errands)
        return;
    placement_foresee(pool->raid, &survey->prospect);
    survey->outlook += (int64_t)(survey->prospect.free_segments - pool->raid->free_segments);

    bool cleans = wants_room(pool, survey);
    raid_for_each_segment(segment, pool->raid) {
        const struct segment_use *use = &segment->use;
        if (segment->kind != SEGMENT_COMMITS || use->stage == SEGMENT_OPEN ||
            use->fate != SEGMENT_STAYING || use->in_hand)
            continue;
        survey->uncounted += use->stage != SEGMENT_COUNTED;
        if (use->stage == SEGMENT_COUNTED && cleans)
            consider_cleaning(pool, segment, survey);
        if (use->stage == SEGMENT_COUNTED && has_errands)
            consider_errand(pool, segment, survey);
    }
}

static bool is_short(const struct pool *pool, const struct survey *survey)
{
    return survey->outlook <= floor_of(pool);
}

static bool has_segments_to_free(const struct pool *pool)
{
    return pool->space.leaving_segments || !list_is_empty(&pool->raid->placement.vacated);
}

static bool may_hope(const struct pool *pool, const struct survey *survey)
{
    return has_segments_to_free(pool) || survey->uncounted ||
           pool->checkpointer.started != pool->checkpointer.finished;
}

static struct segment *choose_victim(const struct pool *pool, const struct survey *survey)
{
    if (is_short(pool, survey) && survey->emptiest)
        return survey->emptiest;
    if (survey->errand && survey->outlook >= pool->space.reserves.mover)
        return survey->errand;
    if (wants_room(pool, survey) && survey->best)
        return survey->best;
    if (!pool->space.starving || may_hope(pool, survey) || pool->checkpointer.dirty)
        return NULL;
    return survey->uneven && needs_stranded_segments(pool, &survey->prospect) ? survey->uneven
                                                                              : survey->spared;
}

static bool wants_checkpoint(const struct pool *pool, const struct survey *survey, bool can_move)
{
    const struct space *space = &pool->space;
    const struct reserves *reserves = &space->reserves;
    /* This one's end will change the picture, and wake us. */
    if (pool->checkpointer.started != pool->checkpointer.finished)
        return false;
    if (!pool->log.reachable && space_admits_segment(pool))
        return true;
    /* Segments that hosts have overwritten come free without any moving. Under scattered writes
     * none do, and each checkpoint rewrites much of the map. */
    int64_t lead = survey->target - reserves->floor;
    if (wants_room(pool, survey) && survey->uncounted > (space->segments_die ? lead : 4 * lead))
        return true;
    if (has_segments_to_free(pool) &&
        (3 * space_spare_segments(pool) <= reserves->floor + 2 * reserves->mover + 1 ||
         (space_aim(pool) && !is_short(pool, survey))))
        return true;
    if (can_move)
        return false;
    if (survey->errand || space_aim(pool) || space->starving)
        return may_hope(pool, survey) || (space->starving && pool->checkpointer.dirty);
    return false;
}

static void note_exhaustion(struct pool *pool, bool exhausted)
{
    if (exhausted && !pool->space.exhausted)
        condition_broadcast(&pool->progress);
    pool->space.exhausted = exhausted;
}

static void WAITS move_or_wait(struct pool *pool)
{
    struct survey survey;
    pool->space.starving &= !space_admits_segment(pool);
    take_survey(pool, &survey);
    struct segment *victim = choose_victim(pool, &survey);
    bool can_move = victim && evacuator_has_room(&pool->mover, victim);
    bool is_urgent = is_short(pool, &survey) && victim == survey.emptiest;
    if (wants_checkpoint(pool, &survey, can_move))
        checkpoint_request(pool);
    note_exhaustion(pool, space_aim(pool) && !can_move && !may_hope(pool, &survey));
    pacing_set(pool, can_move && is_urgent);
    fiber_set_upkeep(victim == survey.errand && !is_urgent);
    if (can_move)
        evacuate(&pool->mover, victim);
    else if (loop_now_ns() >= defragment_due_ns(pool))
        defragment_step(pool);
    else
        condition_wait_until(&pool->progress, defragment_due_ns(pool));
}

void WAITS mover_run(void *argument)
{
    fiber_enter_background();
    struct pool *pool = argument;
    evacuator_init(&pool->mover, pool, &pool->counters->moved_blocks);
    while (pool_is_running(pool)) {
        evacuator_heed_seal(&pool->mover);
        if (pool->space.reforming)
            condition_wait(&pool->progress);
        else
            move_or_wait(pool);
    }
    pacing_set(pool, false);
    evacuator_free(&pool->mover);
}
