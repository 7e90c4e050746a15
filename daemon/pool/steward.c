/* The steward takes one step at a time, and looks at the whole pool again after each. */
#include <stdlib.h>

#include "common/alloc.h"
#include "drive/watchdog.h"
#include "pool/domains.h"
#include "pool/formation.h"
#include "pool/internal.h"
#include "pool/keys.h"
#include "pool/members.h"

/* The calendar's clock can jump. */
#define LONGEST_SLEEP_NS (3600 * SECOND_NS)

struct round {
    struct pool *pool;
    uint64_t next_ns;
    struct error error;
};

void steward_call(struct pool *pool)
{
    pool->upkeep.steward_is_called = true;
    condition_signal(&pool->upkeep.steward_wake);
}

void steward_ask_for_root(struct pool *pool)
{
    pool->upkeep.root_is_due = true;
    steward_call(pool);
}

static bool has_come(struct round *round, uint64_t time_ns)
{
    if (time_ns > loop_now_ns())
        round->next_ns = MIN(round->next_ns, time_ns);
    return time_ns <= loop_now_ns();
}

static bool is_wanting(const struct drive *drive)
{
    return drive->role == DRIVE_DATA && drive->state != DRIVE_ONLINE && !drive->leaving;
}

uint64_t steward_spare_due_ns(const struct pool *pool, const struct drive *drive)
{
    uint64_t wait_ns = pool->options.timeouts.rebuild_ns;
    if (!is_wanting(drive))
        return NEVER;
    return drive->trouble >= TROUBLE_HUNG ? 0 : wait_ns ? drive->out_since_ns + wait_ns : NEVER;
}

/* A little later, since the controller may have a global spare for it. */
static uint64_t shunning_due_ns(const struct pool *pool, const struct drive *drive)
{
    uint64_t wait_ns = pool->options.timeouts.rebuild_ns;
    return is_wanting(drive) && !drive->shunned && wait_ns
               ? drive->out_since_ns + wait_ns + wait_ns / 4
               : NEVER;
}

static bool WAITS see_to_device(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    if (watchdog_has_lost(drive)) {
        drive_set_for_each(other, &pool->set)
            if (watchdog_has_lost(other))
                drive_take_out(other, TROUBLE_VANISHED, "its connection is lost");
        return true;
    }
    if (drive->state == DRIVE_FAILED && drive->device) {
        absence_release_device(pool, drive);
        return true;
    }
    if (!watchdog_has_answered(drive) || !has_come(round, drive->retry_at_ns) ||
        pool->set.starved_count)
        return false;
    late_writes_forgive(drive, drive->out_since_ns);
    absence_readmit(pool, drive_disconnect(drive), false, &round->error);
    return true;
}

static bool WAITS find_stand_in(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    if (!has_come(round, steward_spare_due_ns(pool, drive)))
        return false;
    const struct drive *spare = spares_find(pool, drive, SPARE_EXPOSES);
    if (spare)
        return !spares_replace(pool, drive, spare, NULL, false, &round->error);
    if (!spares_find_predecessor(&pool->set, drive) ||
        spares_turn_round(pool, drive, &round->error))
        return false;
    tasks_end(pool, TASK_REPLACE, TASK_FAILED);
    return true;
}

static bool WAITS shun(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    if (!has_come(round, shunning_due_ns(pool, drive)))
        return false;
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    formation->set.drives[drive->id]->shunned = true;
    if (formation_check(formation, &round->error) ||
        !formation_has_room_to_shun(pool, &formation->working) ||
        formation_adopt(formation, NULL, &round->error))
        return false;
    event_note(EVENT_POOL_LAYOUT, pool->set.name, drive->path,
               "Pool %s has no spare for drive %u (%s), and rebuilds its data into free space, in "
               "stripes of %u+%u.",
               pool->set.name, drive->id, drive->path, pool->working.data_columns,
               pool->working.parity_columns);
    return true;
}

/* Redundancy goes before surviving a domain. It comes after the step that shuns. */
static bool WAITS take_any_spare(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    if (drive->shunned || !has_come(round, steward_spare_due_ns(pool, drive)) ||
        (pool->options.timeouts.rebuild_ns && !has_come(round, shunning_due_ns(pool, drive))))
        return false;
    const struct drive *spare = spares_find(pool, drive, SPARE_NEEDLESS);
    return spare && spare != spares_find(pool, drive, SPARE_EXPOSES) &&
           !spares_replace(pool, drive, spare, NULL, false, &round->error);
}

static bool WAITS recall_spare(struct round *round, struct drive *drive)
{
    return spares_should_yield(round->pool, drive) &&
           !spares_turn_round(round->pool, drive, &round->error);
}

static bool WAITS update_standing(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    bool online = drive->state == DRIVE_ONLINE;
    bool is_empty = drive->role == DRIVE_DATA && !pool->raid->placement.stocks[drive->id].held;
    bool goes = drive->leaving && is_empty, returns = drive->shunned && online;
    if (!goes && !returns && !(drive->shunned && !drive->vacant && is_empty))
        return false;
    if (goes && !keys_allow_leaving(pool))
        return false;

    AUTO_FREE struct formation *formation = formation_sketch(pool);
    struct drive *copy = formation->set.drives[drive->id];
    if (goes && drive->displaced && online) {
        copy->role = DRIVE_SPARE;
        copy->leaving = copy->displaced = copy->vacant = false;
        copy->span = 0;
        copy->former_span = NO_SPAN;
    } else if (goes) {
        formation->set.drives[drive->id] = NULL;
    } else {
        copy->shunned = copy->vacant = !returns;
    }
    return !formation_adopt(formation, NULL, &round->error);
}

/* What has destroyed a label may have destroyed more, as when a file is cut short and regrown. */
static int WAITS distrust(struct pool *pool, const struct drive *drive)
{
    if (drive->role != DRIVE_DATA || drive->vacant)
        return 0;
    if (!tasks_is_under_way(pool, TASK_SCRUB))
        tasks_begin_scrub(pool);
    return pool_store_root(pool);
}

static void WAITS verify_labels(struct pool *pool, struct drive *drive)
{
    WITH_MUTEX(&pool->root_mutex);
    if (!pool_has_drive(pool, drive))
        return;
    const struct root_head *root = &pool->root->head;
    struct label_findings findings = label_verify(drive, root);
    if (pool->error || drive->state != DRIVE_ONLINE ||
        (!findings.wrong_labels && !findings.wrong_roots))
        return;
    if ((findings.wrong_labels && distrust(pool, drive)) || label_repair(drive, root))
        return;
    if (label_verify(drive, root).wrong_roots == 2 && drive_is_dispensable(drive))
        drive_fail(drive, "it does not keep what is written to it", -EIO);
    /* The others may have gone without a root for lack of room under them. */
    unsigned repairs = findings.wrong_labels + (drive_is_vital(drive) ? findings.wrong_roots : 0);
    if (!repairs || drive->state != DRIVE_ONLINE)
        return;
    pool->counters->repaired_blocks += repairs;
    event_note(EVENT_BLOCK_REPAIRED, pool->set.name, drive->path,
               "Pool %s: repaired the labels of drive %u (%s).", pool->set.name, drive->id,
               drive->path);
}

static bool WAITS see_to_labels(struct round *round, struct drive *drive)
{
    struct pool *pool = round->pool;
    if (!drive->labels_due || drive->state != DRIVE_ONLINE || pool->set.starved_count)
        return false;
    if (drive->device->size_bytes > drive->size_bytes)
        reshape_take_growth(pool, &round->error);
    unsigned retired_count = drive->retired_count;
    verify_labels(pool, drive);
    /* A region that went bad meanwhile is a reason to look again. */
    drive->labels_due = drive->retired_count != retired_count;
    if (tasks_is_under_way(pool, TASK_SCRUB))
        pool_call_for_upkeep(pool);
    return true;
}

static bool WAITS end_migration(struct round *round)
{
    struct pool *pool = round->pool;
    bool any = false;
    drive_set_for_each(drive, &pool->set)
        any |= drive->former_span != NO_SPAN;
    if (!any)
        return false;
    raid_for_each_segment(segment, pool->raid)
        if (need_of(pool, segment).misfit)
            return false;
    AUTO_FREE struct formation *formation = formation_sketch(pool);
    drive_set_for_each(drive, &formation->set)
        drive->former_span = NO_SPAN;
    return !formation_adopt(formation, NULL, &round->error);
}

static bool WAITS see_to_drives(struct round *round)
{
    static bool WAITS (*const steps[])(struct round *, struct drive *) = {
        see_to_device, recall_spare,   update_standing, find_stand_in,
        shun,          take_any_spare, see_to_labels,
    };
    WITH_MUTEX(&round->pool->shape_mutex);
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++)
        drive_set_for_each(drive, &round->pool->set)
            if (pool_is_running(round->pool) && steps[i](round, drive))
                return true;
    return pool_is_running(round->pool) &&
           (end_migration(round) || domains_follow_paths(round->pool) ||
            domains_cover(round->pool));
}

/* By the last checkpoint: what came after is charged as if nothing were overwritten. */
static void watch_fullness(struct pool *pool)
{
    static const unsigned thresholds[] = { 0, 80, 90, 95 };
    uint64_t percent =
        100 * space_merged_blocks(pool) / MAX(pool->plan.usable_bytes / BLOCK_BYTES, 1);
    unsigned announced = pool->upkeep.stored.fullness, passed = 0;
    for (size_t i = 0; i < ARRAY_COUNT(thresholds); i++)
        if (percent + (thresholds[i] <= announced ? 2 : 0) >= thresholds[i])
            passed = thresholds[i];
    if (passed > announced)
        event_note(EVENT_POOL_FILLING, pool->set.name,
                   (const char *[]){ "80%", "90%", "95%" }[(passed >= 90) + (passed >= 95)],
                   "Pool %s has passed %u%% full. Free some space, or add drives.", pool->set.name,
                   passed);
    pool->upkeep.root_is_due |= passed != announced;
    pool->upkeep.stored.fullness = passed;
}

static void watch_calendar(struct round *round)
{
    uint64_t at = tasks_next_scrub_at(round->pool), now = loop_unix_seconds();
    if (!at || tasks_is_under_way(round->pool, TASK_SCRUB))
        return;
    if (at <= now)
        tasks_begin_scrub(round->pool);
    else
        has_come(round, loop_now_ns() + MIN((at - now) * SECOND_NS, LONGEST_SLEEP_NS));
}

void WAITS steward_run(void *argument)
{
    fiber_enter_background();
    struct pool *pool = argument;
    struct upkeep *upkeep = &pool->upkeep;
    for (uint64_t wanted_bytes = 0; pool_is_running(pool);) {
        struct round round = { pool, NEVER };
        upkeep->steward_is_called = false;
        if (see_to_drives(&round) || !pool_is_running(pool))
            continue;
        if (upkeep->healer.alert)
            condition_broadcast(&pool->progress);
        watch_fullness(pool);
        watch_calendar(&round);
        if (wanted_bytes != pool_wanted_spare_bytes(pool))
            pool_report_change(pool);
        wanted_bytes = pool_wanted_spare_bytes(pool);

        upkeep->root_is_due |= has_come(&round, keys_due_ns(pool));
        if (upkeep->root_is_due) {
            WITH_MUTEX(&pool->root_mutex);
            if (upkeep->root_is_due)
                pool_store_root(pool);
        } else if (!upkeep->steward_is_called) {
            condition_wait_until(&upkeep->steward_wake, round.next_ns);
        }
    }
}
