#include "pool/tasks.h"

#include "pool/internal.h"

#define SAMPLE_NS (500 * MILLISECOND_NS)
#define RATE_MEMORY_NS (10 * SECOND_NS)
enum { DAY_SECONDS = 86400 };
/* So many repairs suggest that a drive has more damage than the hosts have come across. */
enum { REPAIRS_BEFORE_SCRUB = 256 };

const char *task_name(enum task_kind kind)
{
    static const char *const names[TASK_KINDS] = { "rebuild", "replace", "reshape", "scrub" };
    assert(kind < TASK_KINDS);
    return names[kind];
}

bool tasks_is_paused(const struct pool *pool, enum task_kind kind)
{
    return kind != NO_TASK && pool->upkeep.stored.tasks[kind].state == TASK_PAUSED;
}

bool tasks_is_under_way(const struct pool *pool, enum task_kind kind)
{
    return kind != NO_TASK && task_is_under_way(pool->upkeep.stored.tasks[kind].state);
}

static void flag_unscrubbed(struct pool *pool, uint32_t cursor)
{
    raid_for_each_segment(segment, pool->raid)
        segment->use.unscrubbed = segment->kind != SEGMENT_CACHE && segment->id >= cursor;
}

void tasks_resume(struct pool *pool)
{
    struct upkeep *upkeep = &pool->upkeep;
    uint64_t lost = pool_count_lost_blocks(pool);
    for (enum task_kind kind = 0; kind < TASK_SCRUB; kind++)
        upkeep->progress[kind].lost_before =
            lost - MIN(lost, upkeep->stored.tasks[kind].lost_blocks);
    if (tasks_is_under_way(pool, TASK_SCRUB))
        flag_unscrubbed(pool, upkeep->stored.scrub_cursor);
    upkeep->counted_repairs = pool->counters->repaired_blocks;
}

static void begin(struct pool *pool, enum task_kind kind)
{
    pool->upkeep.stored.tasks[kind] =
        (struct stored_task){ .state = TASK_RUNNING, .started_at = loop_unix_seconds() };
    /* A scrub answers for all that is lost, and the others for what they find. */
    pool->upkeep.progress[kind] = (struct task_progress){
        .began_ns = loop_now_ns(),
        .lost_before =
            kind == TASK_SCRUB ? 0 : pool_count_lost_blocks(pool) - pool->unreadable.entry_count,
    };
    event_note(EVENT_TASK_STARTED, pool->set.name, task_name(kind), "Pool %s: %s has started.",
               pool->set.name, task_name(kind));
    steward_ask_for_root(pool);
}

void tasks_begin_scrub(struct pool *pool)
{
    struct upkeep *upkeep = &pool->upkeep;
    begin(pool, TASK_SCRUB);
    upkeep->stored.scrubbed_at = loop_unix_seconds();
    upkeep->stored.scrub_cursor = 0;
    upkeep->scrub_is_due = false;
    flag_unscrubbed(pool, 0);
    drive_set_for_each(drive, &pool->set)
        drive->labels_due = true;
    raid_seal(pool->raid);
    pool_call_for_upkeep(pool);
}

static const char *note_on_outcome(enum task_kind kind, const struct stored_task *task)
{
    if (task->state != TASK_FAILED)
        return "";
    return task->lost_blocks
               ? "Some blocks are beyond repair. To list them, run: lunctl pool lost POOL"
           : kind == TASK_REPLACE
               ? "The new drive has dropped out, so the old one stays."
               : "A drive has dropped out meanwhile, so the pool is still degraded.";
}

void tasks_end(struct pool *pool, enum task_kind kind, enum task_state outcome)
{
    struct stored_task *task = &pool->upkeep.stored.tasks[kind];
    if (!task_is_under_way(task->state))
        return;
    task->state = outcome;
    task->ended_at = loop_unix_seconds();
    if (kind == TASK_SCRUB)
        pool->upkeep.repairs_since_scrub = 0;
    if (kind == TASK_RESHAPE && outcome != TASK_CANCELLED)
        pool->upkeep.stored.reshape_cause = RESHAPE_FOR_GOOD;
    event_note(outcome == TASK_FAILED ? EVENT_TASK_FAILED : EVENT_TASK_ENDED, pool->set.name,
               task_name(kind), "Pool %s: %s %s. Blocks repaired: %ju; lost: %ju.%s%s",
               pool->set.name, task_name(kind),
               outcome == TASK_CANCELLED ? "is cancelled" : "has ended",
               (uintmax_t)task->repaired_blocks, (uintmax_t)task->lost_blocks,
               outcome == TASK_FAILED ? " " : "", note_on_outcome(kind, task));
    steward_ask_for_root(pool);
}

static void measure_rate(struct task_progress *progress, uint64_t remaining_bytes)
{
    uint64_t now_ns = loop_now_ns(), took_ns = now_ns - progress->sampled_at_ns;
    progress->remaining_bytes = remaining_bytes;
    if (progress->sampled_at_ns && remaining_bytes <= progress->sampled_bytes) {
        if (took_ns < SAMPLE_NS ||
            (remaining_bytes == progress->sampled_bytes && took_ns < RATE_MEMORY_NS))
            return;
        double rate =
            (double)(progress->sampled_bytes - remaining_bytes) * SECOND_NS / (double)took_ns;
        double weight = progress->bytes_per_second ? MIN((double)took_ns / RATE_MEMORY_NS, 1) : 1;
        progress->bytes_per_second =
            (uint64_t)(weight * rate + (1 - weight) * (double)progress->bytes_per_second);
    }
    progress->sampled_at_ns = now_ns;
    progress->sampled_bytes = remaining_bytes;
}

static enum task_state outcome_of(const struct pool *pool, enum task_kind kind)
{
    bool is_in_vain = false;
    drive_set_for_each(drive, &pool->set)
        is_in_vain |= kind == TASK_REBUILD && drive->missed_until && drive->absences &&
                      drive->out_since_ns > pool->upkeep.progress[kind].began_ns;
    return is_in_vain || pool->upkeep.stored.tasks[kind].lost_blocks ? TASK_FAILED : TASK_DONE;
}

/* Data that has left a bad extent is back on it after a crash, until a checkpoint says otherwise.
 */
static void note_bad_extents(struct pool *pool, int protection)
{
    struct upkeep *upkeep = &pool->upkeep;
    if (upkeep->relieved_at && pool->checkpointer.finished >= upkeep->relieved_at) {
        upkeep->bad_extent_protection = upkeep->relieved_protection;
        upkeep->relieved_at = 0;
    }
    if (!upkeep->has_bad_extents || protection <= upkeep->bad_extent_protection) {
        upkeep->bad_extent_protection = protection;
        upkeep->relieved_at = 0;
    } else if (upkeep->relieved_at) {
        upkeep->relieved_protection = MIN(upkeep->relieved_protection, protection);
    } else {
        upkeep->relieved_protection = protection;
        upkeep->relieved_at = pool->checkpointer.started + 1;
        checkpoint_request(pool);
    }
    upkeep->has_bad_extents = upkeep->bad_extent_protection <= POOL_MAX_WIDTH;
}

void tasks_update(struct pool *pool, const struct needs *needs)
{
    struct upkeep *upkeep = &pool->upkeep;
    uint64_t repairs = pool->counters->repaired_blocks - upkeep->counted_repairs;
    uint64_t lost = pool_count_lost_blocks(pool);
    upkeep->counted_repairs += repairs;
    upkeep->repairs_since_scrub += repairs;
    upkeep->stored.scrub_cursor = needs->scrub_cursor;
    note_bad_extents(pool, needs->bad_extent_protection);
    if (repairs && upkeep->repairs_since_scrub >= REPAIRS_BEFORE_SCRUB)
        steward_call(pool);
    bool is_durable =
        !upkeep->healer.jobs.count && pool->checkpointer.finished >= upkeep->healer.durable_at;

    for (enum task_kind kind = 0; kind < TASK_KINDS; kind++) {
        struct stored_task *task = &upkeep->stored.tasks[kind];
        struct task_progress *progress = &upkeep->progress[kind];
        bool is_due = needs->tasks[kind].due || (kind == TASK_REBUILD && upkeep->has_bad_extents);
        if (is_due && !task_is_under_way(task->state))
            begin(pool, kind);
        if (!task_is_under_way(task->state))
            continue;
        task->total_bytes = MAX(task->total_bytes, needs->tasks[kind].bytes);
        task->repaired_blocks += repairs;
        task->lost_blocks = lost - MIN(lost, progress->lost_before);
        progress->held_up = needs->tasks[kind].held_up && !needs->tasks[kind].ready &&
                            !needs->wants_checkpoint_now && !needs->has_open_segments;
        measure_rate(progress, needs->tasks[kind].bytes);

        bool others_go_on = false;
        for (enum task_kind other = 0; other < TASK_KINDS; other++)
            others_go_on |= other != kind && needs->tasks[other].ready;
        /* A drive that has just left may not be free yet. */
        if (!is_due && (is_durable || others_go_on) && !pool->shape_mutex.held)
            tasks_end(pool, kind, outcome_of(pool, kind));
    }
}

uint64_t tasks_next_scrub_at(const struct pool *pool)
{
    const struct upkeep *upkeep = &pool->upkeep;
    uint64_t now = loop_unix_seconds(), days = upkeep->stored.scrub_days;
    if (pool->set.read_only || (!days && !upkeep->scrub_is_due))
        return 0;
    if (upkeep->scrub_is_due || upkeep->repairs_since_scrub >= REPAIRS_BEFORE_SCRUB)
        return now;
    /* The clock may once have been far ahead. */
    return upkeep->stored.scrubbed_at > now + days * DAY_SECONDS
               ? now
               : upkeep->stored.scrubbed_at + days * DAY_SECONDS;
}

static void refresh(struct pool *pool)
{
    if (!pool_is_running(pool) || pool->set.read_only)
        return;
    /* Segments cannot be surveyed while a change of drives is recorded, but the drives show this.
     */
    if (pool_is_rebuilding(pool) && !tasks_is_under_way(pool, TASK_REBUILD)) {
        begin(pool, TASK_REBUILD);
        pool_call_for_upkeep(pool);
    }
    if (pool->space.reforming || pool->upkeep.surveyed_at_ns == loop_now_ns())
        return;
    pool->upkeep.surveyed_at_ns = loop_now_ns();
    struct needs needs;
    needs_survey(pool, &needs);
    tasks_update(pool, &needs);
    if (needs.any && !pool->upkeep.healer.alert)
        pool_call_for_upkeep(pool);
}

static const char *note_on_wait(const struct pool *pool, enum task_kind kind)
{
    if (pool->set.read_only)
        return "The pool is read-only.";
    if (pool->error)
        return "The pool has stopped.";
    return pool->upkeep.progress[kind].held_up
               ? "It needs a drive that is out. Bring that back, or replace it."
               : NULL;
}

struct task_report pool_task(struct pool *pool, enum task_kind kind)
{
    refresh(pool);
    const struct stored_task *task = &pool->upkeep.stored.tasks[kind];
    const struct task_progress *progress = &pool->upkeep.progress[kind];
    struct task_report report = {
        .state = task->state,
        .done_bytes = task->total_bytes - MIN(task->total_bytes, progress->remaining_bytes),
        .total_bytes = task->total_bytes,
        .seconds_left = NEVER,
        .started_at = task->started_at,
        .ended_at = task->ended_at,
        .repaired_blocks = task->repaired_blocks,
        .lost_blocks = task->lost_blocks,
        .note = note_on_outcome(kind, task),
    };
    if (task->state == TASK_RUNNING && note_on_wait(pool, kind)) {
        report.state = TASK_WAITING;
        report.note = note_on_wait(pool, kind);
    } else if (task->state == TASK_RUNNING && progress->bytes_per_second) {
        report.bytes_per_second = progress->bytes_per_second;
        report.seconds_left = divide_up(progress->remaining_bytes, progress->bytes_per_second);
    }
    return report;
}

static int check_under_way(struct pool *pool, enum task_kind kind, struct error *error)
{
    refresh(pool);
    int err = pool_check_changeable(pool, error);
    if (err || tasks_is_under_way(pool, kind))
        return err;
    return error_set(error, -ENOENT, "Pool %s has no %s under way.", pool->set.name,
                     task_name(kind));
}

static int WAITS save(struct pool *pool, struct error *error)
{
    pool_call_for_upkeep(pool);
    return pool_save_root(pool, error);
}

int WAITS pool_pause_task(struct pool *pool, enum task_kind kind, bool paused, struct error *error)
{
    int err = check_under_way(pool, kind, error);
    if (err)
        return err;
    pool->upkeep.stored.tasks[kind].state = paused ? TASK_PAUSED : TASK_RUNNING;
    pool->upkeep.progress[kind].sampled_at_ns = pool->upkeep.progress[kind].bytes_per_second = 0;
    pool->upkeep.healer.backs_off |= paused;
    return save(pool, error);
}

int WAITS pool_cancel_task(struct pool *pool, enum task_kind kind, struct error *error)
{
    WITH_MUTEX(&pool->shape_mutex);
    int err = check_under_way(pool, kind, error);
    if (!err && kind == TASK_REBUILD)
        return error_set(error, -EINVAL,
                         "A rebuild cannot be cancelled, since the data needs its redundancy. To "
                         "hold it, run: lunctl task pause %s rebuild",
                         pool->set.name);
    if (!err && kind == TASK_REPLACE)
        err = spares_turn_round(pool, NULL, error);
    if (!err && kind == TASK_RESHAPE)
        err = reshape_turn_round(pool, error);
    if (err)
        return err;
    if (kind == TASK_SCRUB)
        flag_unscrubbed(pool, UINT32_MAX);
    pool->upkeep.healer.backs_off = true;
    tasks_end(pool, kind, TASK_CANCELLED);
    return save(pool, error);
}

int WAITS pool_start_scrub(struct pool *pool, struct error *error)
{
    int err = pool_check_changeable(pool, error);
    if (err)
        return err;
    if (tasks_is_under_way(pool, TASK_SCRUB))
        pool->upkeep.stored.tasks[TASK_SCRUB].state = TASK_RUNNING;
    else
        tasks_begin_scrub(pool);
    return save(pool, error);
}

int WAITS pool_set_upkeep(struct pool *pool, struct upkeep_settings settings, struct error *error)
{
    int err = pool_check_changeable(pool, error);
    if (err)
        return err;
    pool->upkeep.stored.share_percent = pool->set.traffic.upkeep_percent = settings.share_percent;
    pool->upkeep.stored.scrub_days = settings.scrub_days;
    pool->upkeep.stored.discards = settings.discards;
    return save(pool, error);
}
