#include "qos/scheduler.h"

#include "qos/throttle.h"

#define TICK_NS (10 * MILLISECOND_NS)
/* How far a volume may fall behind its minimum and still make up for it. */
#define MAX_LAG_NS (500 * MILLISECOND_NS)
#define PRESSING_LAG_NS (5 * MILLISECOND_NS)
#define MAX_KEEP_NS (2 * MILLISECOND_NS)
#define STUCK_NS (200 * MILLISECOND_NS)

enum {
    TICKS_PER_ADAPTATION = 5,
    TICKS_PER_VERDICT = 100,
    TOLERATED_MISS_PERCENT = 5,
    /* A volume that is out of line for a moment, while its host answers, keeps its place. */
    SLACK_OPERATIONS = 64,
    /* With fewer jobs than this, a volume is its own bottleneck. */
    DEEP_JOBS = 16,
    /* However much is reserved, a shared job starts once this many reserved operations have passed
     * it for each TRICKLE_BYTES that it moves, or else after so many ticks. */
    TRICKLE_OPERATIONS = 50,
    TRICKLE_BYTES = 16 * 1024,
    TRICKLE_TICKS = 50,
};

static uint64_t pieces_of(const struct job *job, uint64_t piece_bytes)
{
    enum request_operation operation = job->request->operation;
    return operation == REQUEST_READ || operation == REQUEST_WRITE
               ? divide_up(job->request->length, piece_bytes)
               : 1;
}

static uint64_t operations_of(const struct job *job)
{
    return pieces_of(job, QOS_OPERATION_BYTES);
}

static bool is_change(const struct job *job)
{
    enum request_operation operation = job->request->operation;
    return operation == REQUEST_WRITE || operation == REQUEST_ZERO || operation == REQUEST_FLUSH;
}

static struct job *first_job(const struct share *share)
{
    return list_first(&share->waiting, struct job, link);
}

static uint64_t price_of(const struct share *share, const struct job *job)
{
    return window_price(&share->scheduler->window, job->request, &share->reads);
}

static uint64_t time_at_minimum(const struct share *share, uint64_t operations)
{
    return operations * SECOND_NS / share->min_iops;
}

static bool is_due(const struct share *share)
{
    return share->min_iops && share->due_ns <= loop_now_ns();
}

static bool is_well_behind(const struct share *share)
{
    return share->due_ns + PRESSING_LAG_NS <= loop_now_ns();
}

/* What the minimums leave of the window. */
static uint64_t shared_room(const struct scheduler *scheduler)
{
    return WINDOW - MIN(scheduler->claimed, WINDOW);
}

/* A share is in line exactly while it has jobs waiting, so these two enclose each change. */

static void leave_lines(struct share *share)
{
    if (list_is_empty(&share->waiting))
        return;
    line_leave(&share->scheduler->shared_line, &share->shared_place);
    if (share->min_iops)
        line_leave(&share->scheduler->reserved_line, &share->reserved_place);
}

static void join_lines(struct share *share)
{
    if (list_is_empty(&share->waiting))
        return;
    line_join(&share->scheduler->shared_line, &share->shared_place, SLACK_OPERATIONS);
    if (share->min_iops)
        line_join(&share->scheduler->reserved_line, &share->reserved_place,
                  time_at_minimum(share, SLACK_OPERATIONS));
}

static void unclaim(struct share *share, uint64_t amount)
{
    share->claimed -= amount;
    share->scheduler->claimed -= amount;
}

static void stop_keeping(struct share *share, uint64_t amount)
{
    unclaim(share, amount);
    share->kept -= amount;
    if (!share->kept)
        timer_stop(&share->keeping);
}

/* What a share is given out of turn does not move the line on, and sets it back only so far. */
static void charge(struct line *line, struct place *place, uint64_t amount, uint64_t slack,
                   bool in_turn)
{
    if (in_turn)
        line_charge(line, place, amount);
    else if (place->turn < line->turn + slack)
        place->turn += amount;
}

/* Small writes are cheap in bulk, but each waits as long as a read behind the others' work. So
 * once a volume is well behind, each of them keeps out as much as a read would. */
static uint64_t claim_of(const struct share *share, const struct job *job)
{
    if (job->request->operation == REQUEST_READ || !is_well_behind(share))
        return job->price;
    return MAX(job->price, WINDOW / share->scheduler->window.reads);
}

static void charge_reserved(struct share *share, struct job *job, bool in_turn)
{
    struct scheduler *scheduler = share->scheduler;
    uint64_t cost_ns = time_at_minimum(share, operations_of(job));
    share->due_ns += cost_ns;
    charge(&scheduler->reserved_line, &share->reserved_place, cost_ns,
           time_at_minimum(share, SLACK_OPERATIONS), in_turn);
    if (!list_is_empty(&scheduler->shared_line.places))
        scheduler->passed_operations += operations_of(job);

    job->state = JOB_RESERVED;
    job->claim = claim_of(share, job);
    stop_keeping(share, MIN(share->kept, job->claim));
    share->claimed += job->claim;
    scheduler->claimed += job->claim;
    share->reserved_load += job->price;
    scheduler->reserved_load += job->price;
}

static void charge_shared(struct share *share, struct job *job, bool in_turn)
{
    struct scheduler *scheduler = share->scheduler;
    charge(&scheduler->shared_line, &share->shared_place, operations_of(job), SLACK_OPERATIONS,
           in_turn);
    if (in_turn)
        scheduler->passed_operations = scheduler->passed_ticks = 0;
    job->state = JOB_SHARED;
    share->shared_load += job->price;
    scheduler->shared_load += job->price;
}

static void start_first_job(struct share *share, bool in_turn)
{
    leave_lines(share);
    struct job *job = list_pop(&share->waiting, struct job, link);
    job->started_ns = loop_now_ns();
    job->price = price_of(share, job);
    if (is_due(share))
        charge_reserved(share, job, in_turn);
    else
        charge_shared(share, job, in_turn);
    join_lines(share);

    struct scheduler *scheduler = share->scheduler;
    if (is_change(job)) {
        if (list_is_empty(&scheduler->changes))
            scheduler->progress_ns = loop_now_ns();
        list_append(&scheduler->changes, &job->link);
        share->change_count++;
        job->is_counted = true;
    }
    scheduler->starting = true;
    scheduler->start(job);
    scheduler->starting = false;
}

/* Reserved jobs fill at most the window, unless their volume has the pool to itself. */
static struct share *next_reserved(const struct scheduler *scheduler)
{
    if (scheduler->reserved_load >= WINDOW && scheduler->active_count > 1)
        return NULL;
    list_for_each(share, &scheduler->reserved_line.places, struct share, reserved_place.link)
        if (is_due(share))
            return share;
    return NULL;
}

static bool is_starving(const struct scheduler *scheduler, const struct job *job)
{
    return scheduler->passed_operations >= TRICKLE_OPERATIONS * pieces_of(job, TRICKLE_BYTES) ||
           scheduler->passed_ticks >= TRICKLE_TICKS;
}

static bool may_share(const struct share *share, const struct job *job)
{
    const struct scheduler *scheduler = share->scheduler;
    uint64_t room = shared_room(scheduler);
    /* A large job may overrun the room, unless most of the window is for minimums. */
    uint64_t needed = room > WINDOW / 2 ? 1 : price_of(share, job);
    return scheduler->shared_load + needed <= room || scheduler->active_count == 1 ||
           is_starving(scheduler, job);
}

/* One that is due waits for the reserved line, or oversubscribed minimums would get out of
 * proportion. */
static struct share *next_shared(const struct scheduler *scheduler)
{
    list_for_each(share, &scheduler->shared_line.places, struct share, shared_place.link)
        if (!is_due(share))
            return may_share(share, first_job(share)) ? share : NULL;
    return NULL;
}

static void serve_lines(struct scheduler *scheduler)
{
    for (struct share *share; (share = next_reserved(scheduler) ?: next_shared(scheduler));)
        start_first_job(share, true);
    scheduler->window.was_full |= !list_is_empty(&scheduler->shared_line.places);
}

/* Whatever the others have borrowed of the window, and however long their jobs take, a volume can
 * always use its own part. So a light one does not wait at all. */
static bool fits_own_part(const struct share *share, const struct job *job)
{
    const struct scheduler *scheduler = share->scheduler;
    uint64_t price = price_of(share, job);
    if (is_due(share))
        return (share->reserved_load + price) * scheduler->active_min_iops <=
               WINDOW * share->min_iops;
    uint64_t least = window_room_in_cache(&scheduler->window, job->request);
    return (share->shared_load + price) * scheduler->active_count <=
           MAX(shared_room(scheduler), least);
}

static void serve(struct share *share)
{
    serve_lines(share->scheduler);
    while (first_job(share) && fits_own_part(share, first_job(share)))
        start_first_job(share, false);
}

static void end_keeping(struct timer *timer)
{
    struct share *share = CONTAINER_OF(timer, struct share, keeping);
    stop_keeping(share, share->kept);
    serve_lines(share->scheduler);
}

/* A host sends its next request when it hears of the last. If others took the room meanwhile, a
 * volume whose requests end together would never catch up. */
static void keep_claim(struct share *share, const struct job *job)
{
    uint64_t keep_ns = MIN(2 * (loop_now_ns() - job->started_ns), MAX_KEEP_NS);
    if (!share->kept)
        timer_start(&share->keeping, loop_now_ns() + keep_ns, end_keeping);
    share->kept += job->claim;
}

/* Forgives what can no longer be made up. That is the pool's failure only if the volume had enough
 * requests: some that waited, or most of a window's worth under way. */
static void limit_lag(struct share *share, uint64_t elapsed_ns)
{
    struct scheduler *scheduler = share->scheduler;
    uint64_t lag_ns = loop_now_ns() - MIN(share->due_ns, loop_now_ns());
    uint64_t forgiven_ns = lag_ns - MIN(lag_ns, MAX_LAG_NS);
    share->due_ns += forgiven_ns;

    bool pressed = first_job(share) || share->claimed >= WINDOW / 4 * 3;
    double per_ns = (double)share->min_iops / SECOND_NS;
    scheduler->promised += per_ns * (double)(elapsed_ns - (pressed ? 0 : forgiven_ns));
    scheduler->missed += pressed ? per_ns * (double)forgiven_ns : 0;
}

static bool is_outpaced(const struct share *share)
{
    if (share->min_iops)
        return is_well_behind(share);
    return share->shared_place.turn + SLACK_OPERATIONS / 2 < share->scheduler->shared_line.turn;
}

static void give_verdict(struct scheduler *scheduler)
{
    scheduler->missed_percent =
        scheduler->missed > 0 ? (unsigned)(100 * scheduler->missed / scheduler->promised) : 0;
    scheduler->missed = scheduler->promised = 0;
}

static void leave(struct share *share, struct job *job);

/* While no change ends, as on a full file system, changes keep no drive busy. They leave the
 * window, or reads would wait for them. */
static void evict_stuck_changes(struct scheduler *scheduler)
{
    struct list stuck = scheduler->changes;
    scheduler->log_is_stuck |=
        !list_is_empty(&stuck) && loop_now_ns() - scheduler->progress_ns >= STUCK_NS;
    if (!scheduler->log_is_stuck)
        return;
    scheduler->changes = (struct list){ 0 };
    list_for_each(job, &stuck, struct job, link)
        leave(job->share, job);
}

static void tick(struct timer *timer)
{
    struct scheduler *scheduler = CONTAINER_OF(timer, struct scheduler, timer);
    timer_start(timer, loop_now_ns() + TICK_NS, tick);
    evict_stuck_changes(scheduler);
    window_free_background(&scheduler->window);
    enum fairness fairness = FAIR;
    list_for_each(share, &scheduler->active, struct share, link) {
        if (!share->most_jobs) {
            share_retire(share);
            continue;
        }
        /* If its jobs wait here, it has the whole window already, and needs a larger one. */
        if (share->most_jobs >= DEEP_JOBS && !share->has_waited && is_outpaced(share))
            fairness = MAX(fairness, share->min_iops && !share->most_reads ? WRITER_LAGS : UNFAIR);
        share->has_waited = first_job(share) && is_due(share);
        if (share->min_iops)
            limit_lag(share, loop_now_ns() - scheduler->ticked_ns);
        /* Not for one that waits mostly for writes, which need the room that the cleaner makes. */
        if (share->min_iops && share->most_reads > share->change_count)
            window_limit_background(&scheduler->window, shared_room(scheduler));
        share->most_reads = share->read_count;
        share->most_jobs = share->job_count;
    }
    scheduler->ticked_ns = loop_now_ns();

    if (++scheduler->ticks % TICKS_PER_ADAPTATION == 0)
        window_adapt(&scheduler->window, fairness);
    if (scheduler->ticks % TICKS_PER_VERDICT == 0)
        give_verdict(scheduler);
    if (!list_is_empty(&scheduler->shared_line.places))
        scheduler->passed_ticks++;
    list_for_each(share, &scheduler->active, struct share, link)
        serve(share);
}

static void activate(struct share *share)
{
    struct scheduler *scheduler = share->scheduler;
    share->active = true;
    share->due_ns = MAX(share->due_ns, loop_now_ns());
    list_append(&scheduler->active, &share->link);
    scheduler->active_min_iops += share->min_iops;
    if (!scheduler->active_count++) {
        scheduler->ticked_ns = loop_now_ns();
        timer_start(&scheduler->timer, loop_now_ns() + TICK_NS, tick);
    }
}

void share_retire(struct share *share)
{
    struct scheduler *scheduler = share->scheduler;
    assert(!share->job_count);
    if (!share->active)
        return;
    share->active = false;
    stop_keeping(share, share->kept);
    list_remove(&scheduler->active, &share->link);
    scheduler->active_min_iops -= share->min_iops;
    if (--scheduler->active_count)
        return;
    timer_stop(&scheduler->timer);
    window_free_background(&scheduler->window);
    scheduler->missed = 0;
    give_verdict(scheduler);
}

void share_set_minimum(struct share *share, uint64_t min_iops)
{
    if (min_iops == share->min_iops)
        return;
    if (share->active && min_iops > share->min_iops)
        window_narrow(&share->scheduler->window);
    leave_lines(share);
    if (share->active)
        share->scheduler->active_min_iops += min_iops - share->min_iops;
    share->min_iops = min_iops;
    share->due_ns = loop_now_ns();
    share->reserved_place.turn = share->scheduler->reserved_line.turn;
    join_lines(share);
    serve(share);
}

void share_submit(struct share *share, struct job *job, const struct request *request)
{
    if (!share->active)
        activate(share);
    share->job_count++;
    share->read_count += request->operation == REQUEST_READ;
    share->most_reads = MAX(share->most_reads, share->read_count);
    share->most_jobs = MAX(share->most_jobs, share->job_count);
    *job = (struct job){ .share = share, .request = request, .state = JOB_WAITING };

    bool in_line = first_job(share);
    list_append(&share->waiting, &job->link);
    if (!in_line)
        join_lines(share);
    if (share->scheduler->starting)
        return;
    serve(share);
    share->has_waited |= first_job(share) && is_due(share);
}

static void give_back(struct share *share, const struct job *job)
{
    struct scheduler *scheduler = share->scheduler;
    if (job->request->operation == REQUEST_READ)
        window_note_read(&scheduler->window, &share->reads, loop_now_ns() - job->started_ns);
    if (job->state == JOB_SHARED) {
        share->shared_load -= job->price;
        scheduler->shared_load -= job->price;
        return;
    }
    share->reserved_load -= job->price;
    scheduler->reserved_load -= job->price;
    if (is_due(share))
        keep_claim(share, job);
    else
        unclaim(share, job->claim);
}

static void leave(struct share *share, struct job *job)
{
    share->job_count--;
    share->read_count -= job->request->operation == REQUEST_READ;
    if (job->state == JOB_WAITING) {
        leave_lines(share);
        list_remove(&share->waiting, &job->link);
        join_lines(share);
    } else {
        give_back(share, job);
        serve(share);
    }
    job->state = JOB_OVER;
}

void share_finish(struct share *share, struct job *job)
{
    if (!job->request)
        return; /* It never got past its limits. */
    share->change_count -= job->is_counted;
    job->is_counted = false;
    if (job->state != JOB_WAITING && is_change(job)) {
        share->scheduler->progress_ns = loop_now_ns();
        share->scheduler->log_is_stuck = false;
        if (job->state != JOB_OVER)
            list_remove(&share->scheduler->changes, &job->link);
    }
    if (job->state != JOB_OVER)
        leave(share, job);
}

unsigned scheduler_minimums_percent(const struct scheduler *scheduler)
{
    return scheduler->missed_percent > TOLERATED_MISS_PERCENT ? 100 - scheduler->missed_percent
                                                              : 100;
}
