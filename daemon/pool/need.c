#include "pool/need.h"

#include <limits.h>
#include <string.h>

#include "pool/catch_up.h"
#include "pool/domains.h"
#include "pool/internal.h"

/* With less than this part of it live, moving a segment is less work than mending it, even on a
 * disk. */
enum { MOVE_BELOW_ONE_IN = 64 };

static bool has_geometry_of(const struct pool_plan *plan, const struct segment *segment)
{
    struct layout layout = plan_layout(plan);
    struct geometry one = layout.geometry, other = one;
    if (segment->kind == SEGMENT_PAGES)
        one = other = layout_page_geometry(&layout);
    if (segment->kind == SEGMENT_TRUNK) {
        one = layout_trunk_geometry(&layout, 1);
        other = layout_trunk_geometry(&layout, layout_trunk_spans(&layout));
    }
    return geometry_equal(&one, &segment->geometry) || geometry_equal(&other, &segment->geometry);
}

static bool fits_plan(const struct pool *pool, const struct pool_plan *plan,
                      const struct segment *segment)
{
    if (!has_geometry_of(plan, segment))
        return false;
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++)
        if (raid_drive(pool->raid, segment, i)->span !=
            raid_drive(pool->raid, segment, i - i % plan->shape.width)->span)
            return false;
    return true;
}

bool need_moves_column(const struct raid *raid, const struct segment *segment, unsigned column)
{
    return raid->placement.seating.spans[segment->columns[column].drive_id] == NO_SPAN ||
           placement_is_retired(raid, segment->columns[column]) ||
           placement_is_crowded(raid, segment, column);
}

struct diagnosis {
    struct need need;
    bool ready, must_move;
};

static void add_task(struct diagnosis *diagnosis, enum task_kind task, bool ready)
{
    diagnosis->need.task = MIN(diagnosis->need.task, task);
    diagnosis->ready |= ready;
}

static void examine_column(const struct pool *pool, const struct segment *segment, unsigned column,
                           struct diagnosis *diagnosis)
{
    const struct raid *raid = pool->raid;
    const struct drive *drive = raid_drive(raid, segment, column);
    bool online = drive->state == DRIVE_ONLINE;
    bool behind = online && catch_up_is_owed(drive, segment);
    bool unsound = !online || behind || placement_is_retired(raid, segment->columns[column]);
    diagnosis->need.protection -= unsound;
    diagnosis->need.has_bad_extent |= placement_is_retired(raid, segment->columns[column]);
    if (!need_moves_column(raid, segment, column)) {
        if (behind)
            add_task(diagnosis, TASK_REBUILD, drive->missed_until != NEVER);
        return;
    }

    bool has_heir = relocation_has_heir(raid, segment, column);
    add_task(diagnosis,
             unsound    ? TASK_REBUILD
             : has_heir ? TASK_REPLACE
                        : TASK_RESHAPE,
             !has_heir || relocation_find_heir(raid, segment, column));
    diagnosis->must_move |=
        !has_heir && !geometry_equal(&segment->geometry, &raid->layout.geometry);
}

static bool is_nearly_empty(const struct segment *segment)
{
    return (uint64_t)segment->use.live_cells * MOVE_BELOW_ONE_IN <
           (uint64_t)segment->use.rows_used * segment->geometry.data_columns;
}

static enum remedy choose_remedy(const struct pool *pool, const struct segment *segment,
                                 const struct diagnosis *diagnosis)
{
    const struct segment_use *use = &segment->use;
    enum task_kind task = diagnosis->need.task;
    if (!diagnosis->ready || tasks_is_paused(pool, task) ||
        (use->spared && raid_awaits_a_drive(pool->raid, segment)))
        return REMEDY_NONE;
    if (segment_holds_pages(segment))
        return task < TASK_SCRUB || use->damaged ? REMEDY_RELOCATE : REMEDY_MEND;
    return diagnosis->must_move || use->damaged || use->spared || use->unmendable ||
                   (task < TASK_SCRUB && is_nearly_empty(segment))
               ? REMEDY_MOVE
               : REMEDY_MEND;
}

struct need need_of(const struct pool *pool, const struct segment *segment)
{
    const struct segment_use *use = &segment->use;
    struct diagnosis diagnosis = {
        { NO_TASK, REMEDY_NONE, (int)segment->geometry.parity_columns },
        .ready = use->suspect,
    };
    if (segment->kind == SEGMENT_CACHE)
        return diagnosis.need;

    for (unsigned column = 0; column < geometry_width(&segment->geometry); column++)
        examine_column(pool, segment, column, &diagnosis);
    if (!fits_plan(pool, &pool->working, segment) && !fits_plan(pool, &pool->plan, segment)) {
        diagnosis.need.misfit = diagnosis.must_move = true;
        add_task(&diagnosis, TASK_RESHAPE, true);
    }
    /* What only an absent drive can bring back is listed as lost, and holds up no scrub. */
    if ((use->damaged || use->unscrubbed) &&
        !(use->spared && raid_awaits_a_drive(pool->raid, segment)))
        add_task(&diagnosis, use->unscrubbed ? TASK_SCRUB : TASK_REBUILD, true);
    diagnosis.need.remedy = choose_remedy(pool, segment, &diagnosis);
    return diagnosis.need;
}

bool need_is_more_urgent(struct need need, struct need than)
{
    if (need.task != than.task)
        return need.task < than.task;
    return need.task < TASK_SCRUB && need.protection < than.protection;
}

static uint64_t bytes_of(const struct segment *segment)
{
    return (uint64_t)segment->use.rows_used * segment->geometry.data_columns * BLOCK_BYTES;
}

static void note_segment(const struct pool *pool, struct segment *segment, struct needs *needs)
{
    const struct segment_use *use = &segment->use;
    struct need need = need_of(pool, segment);
    needs->has_misfits |= need.misfit;
    if (need.task == NO_TASK && need.remedy == REMEDY_NONE)
        return;
    needs->any = needs->tasks[need.task].due = true;
    if (need.has_bad_extent && !segment_is_dead(segment))
        needs->bad_extent_protection = MIN(needs->bad_extent_protection, need.protection);
    if (need.task == TASK_SCRUB || (use->unscrubbed && !use->spared))
        needs->scrub_cursor = MIN(needs->scrub_cursor, segment->id);

    bool hurries = need.task != NO_TASK && !tasks_is_paused(pool, need.task);
    if (segment_is_dead(segment) || use->fate != SEGMENT_STAYING) {
        needs->wants_checkpoint_last |= hurries;
        return;
    }
    needs->tasks[need.task].bytes += bytes_of(segment);
    if (use->stage != SEGMENT_COUNTED) {
        bool closes_then = segment_holds_pages(segment) && raid_is_to_close(pool->raid, segment);
        needs->wants_checkpoint_now |= hurries && (use->stage != SEGMENT_OPEN || closes_then);
        needs->has_open_segments |= hurries && use->stage == SEGMENT_OPEN;
        return;
    }

    needs->tasks[need.task].ready |= need.remedy != REMEDY_NONE;
    needs->tasks[need.task].held_up |= need.remedy == REMEDY_NONE;
    needs->has_errands |= need.remedy == REMEDY_MOVE;
    needs->wants_checkpoint_now |= need.remedy == REMEDY_RELOCATE && space_spare_segments(pool) > 1;
    if (need.remedy == REMEDY_MEND && !use->in_hand &&
        (!needs->to_mend || need_is_more_urgent(need, needs->mend_need))) {
        needs->to_mend = segment;
        needs->mend_need = need;
    }
}

static void note_drive(const struct pool *pool, const struct drive *drive, struct needs *needs)
{
    bool online = drive->state == DRIVE_ONLINE;
    bool has_heir = drive->leaving && drive_set_holder(&pool->set, drive->slot);
    if (online && drive->missed_until) {
        needs->tasks[TASK_REBUILD].due = true;
        if (drive->missed_until == NEVER ? !needs->has_open_segments
                                         : !needs->tasks[TASK_REBUILD].bytes)
            needs->wants_checkpoint_now |= !tasks_is_paused(pool, TASK_REBUILD);
    }
    if (!online && (drive->leaving || (drive->shunned && !drive->vacant)))
        needs->tasks[TASK_REBUILD].due = true;
    if (has_heir && (online || tasks_is_under_way(pool, TASK_REPLACE)))
        needs->tasks[TASK_REPLACE].due = true;
    if ((online && (drive->shunned || (drive->leaving && !has_heir))) ||
        drive->former_span != NO_SPAN)
        needs->tasks[TASK_RESHAPE].due = true;
}

uint64_t needs_stranded_segments(const struct pool *pool, const struct prospect *prospect)
{
    uint64_t columns = 0;
    drive_set_for_each(drive, &pool->set) {
        const struct extent_stock *stock = &pool->raid->placement.stocks[drive->id];
        if (drive->role == DRIVE_DATA)
            columns += stock->columns - MIN(stock->columns, stock->leaving_columns);
    }
    uint64_t held = prospect->free_segments + divide_up(columns, pool->working.shape.width);
    return pool->working.segment_count - MIN(pool->working.segment_count, held);
}

/* Of the columns that have no bit in `tried`, the one whose drive lacks room most; or -1. */
static int find_tightest_column(const struct raid *raid, const struct prospect *prospect,
                                const struct segment *segment, uint32_t tried)
{
    uint64_t least = UINT64_MAX;
    int column = -1;
    for (unsigned i = 0; i < geometry_width(&segment->geometry); i++) {
        const struct extent_stock *stock = &raid->placement.stocks[segment->columns[i].drive_id];
        if (!(tried >> i & 1) && prospect->worth[segment->columns[i].drive_id] > 0 &&
            stock->free + stock->vacated < least) {
            least = stock->free + stock->vacated;
            column = (int)i;
        }
    }
    return column;
}

/* Finds a column that would make room on a drive that lacks it, by going to one that has too much.
 * Only domains can make that drive refuse one column and take another. */
static bool find_uneven_column(const struct raid *raid, const struct prospect *prospect,
                               struct segment *segment, struct needs *needs)
{
    struct relocation relocation = relocation_begin(segment);
    bool is_rationed = memchr(raid->placement.seating.is_rationed, true, POOL_MAX_DRIVES);
    uint32_t tried = 0;
    do {
        int column = find_tightest_column(raid, prospect, segment, tried);
        if (column < 0)
            return false;
        tried |= UINT32_C(1) << column;
        needs->column = column;
        needs->receiver = relocation_find_room(raid, &relocation, column, prospect->has_surplus);
    } while (!needs->receiver && is_rationed);
    return needs->receiver;
}

/* After a pool has grown by drives that its stripes do not need, the free extents are all on those.
 */
static void note_unevenness(const struct pool *pool, struct needs *needs)
{
    struct prospect prospect;
    placement_foresee(pool->raid, &prospect);
    uint64_t stranded = needs_stranded_segments(pool, &prospect);
    uint64_t tolerated = 1 + pool->working.segment_count / 200;
    if (stranded <= tolerated)
        return;

    /* The search goes on where the last one ended, since all before that have had their turn. */
    struct raid *raid = pool->raid;
    for (uint32_t step = 0; step < raid->id_limit; step++) {
        struct segment *segment =
            raid_segment(raid, (pool->upkeep.healer.last_id + 1 + step) % raid->id_limit);
        if (!segment || segment->released || segment->kind != SEGMENT_COMMITS ||
            segment->use.stage != SEGMENT_COUNTED || segment->use.fate != SEGMENT_STAYING ||
            segment->use.in_hand || segment->use.unmendable || segment->use.damaged ||
            !find_uneven_column(raid, &prospect, segment, needs))
            continue;
        needs->any = needs->tasks[TASK_RESHAPE].due = true;
        needs->tasks[TASK_RESHAPE].bytes = (stranded - tolerated) * bytes_of(segment);
        if (tasks_is_paused(pool, TASK_RESHAPE))
            break;
        needs->tasks[TASK_RESHAPE].ready = true;
        needs->to_mend = segment;
        needs->mend_need = (struct need){ TASK_RESHAPE, REMEDY_MEND };
        return;
    }
    needs->receiver = NULL;
}

void needs_survey(const struct pool *pool, struct needs *needs)
{
    *needs = (struct needs){ .scrub_cursor = UINT32_MAX, .bad_extent_protection = INT_MAX };
    raid_for_each_segment(segment, pool->raid)
        note_segment(pool, segment, needs);
    drive_set_for_each(drive, &pool->set) {
        if (drive->role == DRIVE_DATA)
            note_drive(pool, drive, needs);
        needs->tasks[TASK_SCRUB].due |= drive->labels_due && drive->state == DRIVE_ONLINE &&
                                        tasks_is_under_way(pool, TASK_SCRUB);
    }
    needs->tasks[TASK_REBUILD].due |= pool_is_rebuilding(pool);
    needs->tasks[TASK_RESHAPE].due |= domains_await_cover(pool);
    needs->tasks[TASK_SCRUB].due |= needs->scrub_cursor != UINT32_MAX;

    uint64_t other_bytes = 0;
    for (enum task_kind task = 0; task < TASK_KINDS; task++) {
        needs->any |= needs->tasks[task].due;
        other_bytes += task < TASK_SCRUB ? needs->tasks[task].bytes : 0;
    }
    if (!other_bytes)
        note_unevenness(pool, needs);
}
