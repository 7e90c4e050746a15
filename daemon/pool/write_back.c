#include "pool/write_back.h"

#include "common/units.h"
#include "drive/domain.h"
#include "pool/internal.h"

/* Shares of the cache's segments. Destaging starts at the first; between the other two, a rising
 * share of the writes bypasses the cache, so that it slows them down but never runs out. */
#define DESTAGE_FROM 0.25
#define BYPASS_FROM 0.5
#define BYPASS_ALL_FROM 0.85

/* A checkpoint is worth taking to free this share. */
#define CHECKPOINT_FROM 0.125

#define IDLE_NS (2 * SECOND_NS)

int write_back_check_drives(struct pool *pool, struct error *error)
{
    struct root *root = pool->root;
    bool is_gone = drive_set_cache_margin(&pool->set) < 0;
    /* The first root that counts the SSDs out says this too, so that the next open finishes it. */
    if (is_gone && pool->options.discard_cache && !root->cache.discarded_since)
        root->cache.discarded_since = MAX(root->checkpoint.unix_seconds, 1);
    pool->write_back.discarded_since = root->cache.discarded_since;
    if (root->cache.discarded_since)
        pool->set.cache_tolerance = POOL_MAX_CACHE_DRIVES;
    if (!is_gone || root->cache.discarded_since)
        return 0;

    error_set(error, 0, "Pool %s lacks its write-back cache: ", pool->set.name);
    pool_list_casualties(pool, error);
    error_append(
        error,
        ". Only the cache has what was written since the checkpoint of %s, and %s from "
        "before. Nothing was written. Bring a cache drive back; or, to lose all that, run: "
        "lunctl pool import %s --discard-cache",
        units_time(root->checkpoint.unix_seconds).text, units_size(root->cache.dirty_bytes).text,
        pool->set.name);
    return -ENOMEDIUM;
}

static bool should_write_back(const struct drive *drive)
{
    return drive->role == DRIVE_CACHE && drive->state == DRIVE_ONLINE && !drive->leaving;
}

unsigned write_back_possible_copies(const struct pool *pool)
{
    const struct stored_cache *cache = &pool->root->cache;
    unsigned count = 0;
    drive_set_for_each(drive, &pool->set)
        count += should_write_back(drive);
    if (!cache->write_back || (count == 1 && !cache->unmirrored))
        return 0;
    return MIN(count, MAX(2, pool->plan.parity_columns + 1));
}

void write_back_review(struct pool *pool)
{
    bool *active = &pool->write_back.active;
    *active &= pool->root->cache.copies == write_back_possible_copies(pool) &&
               domains_are_numbered(&pool->set, DRIVE_CACHE);
    drive_set_for_each(drive, &pool->set)
        if (drive->role == DRIVE_CACHE)
            *active &= drive->writes_back == should_write_back(drive) && !drive->missed_until;
}

void write_back_resume(struct pool *pool)
{
    if (pool->write_back.discarded_since) {
        raid_for_each_segment(segment, pool->raid)
            segment->use.discarded = segment->kind == SEGMENT_CACHE;
        drive_set_for_each(drive, &pool->set)
            drive->leaving |= drive->role == DRIVE_CACHE;
        pool->map->damaged = true;
        log_warning("Pool %s: its write-back cache is discarded.", pool->set.name);
    }
    pool->write_back.active = pool->root->cache.copies;
    pool->write_back.last_write_ns = loop_now_ns();
    write_back_review(pool);
}

/* In two domains or more, placement never puts all of a segment's copies in one. */
static void cover_domains(struct drive_set *set)
{
    domains_renumber(set, DRIVE_CACHE);
    const struct drive *first = NULL;
    bool is_spread = false;
    drive_set_for_each(drive, set) {
        if (drive->writes_back) {
            first = first ?: drive;
            is_spread |= drive->domain.number != first->domain.number;
        }
    }
    drive_set_for_each(drive, set)
        if (drive->role == DRIVE_CACHE)
            drive->domain.is_covered = is_spread && drive->writes_back;
}

int WAITS write_back_begin(struct pool *pool)
{
    WITH_MUTEX(&pool->root_mutex);
    unsigned copies = write_back_possible_copies(pool);
    if (!copies)
        return 0;
    drive_set_for_each(drive, &pool->set) {
        drive->writes_back = should_write_back(drive);
        if (drive->writes_back)
            drive->durable_before = pool->set.clock;
    }
    cover_domains(&pool->set);
    pool->root->cache.copies = copies;
    pool->set.cache_tolerance = copies - 1;
    raid_open_cache(pool->raid, copies);
    int err = pool_store_root(pool);
    if (err)
        return err;

    log_info("Pool %s writes back, with %u %s in its cache.", pool->set.name, copies,
             copies == 1 ? "copy" : "copies");
    pool->write_back.active = true;
    write_back_review(pool);
    pool_wake_all(pool);
    return 0;
}

int WAITS write_back_end(struct pool *pool)
{
    WITH_MUTEX(&pool->root_mutex);
    raid_close_cache(pool->raid);
    drive_set_for_each(drive, &pool->set) {
        if (drive->writes_back)
            drive->missed_from = drive->missed_until = 0;
        drive->writes_back = false;
    }
    pool->root->cache.copies = pool->root->cache.discarded_since = 0;
    pool->set.cache_tolerance = 0;
    if (!pool->stopping)
        log_info("Pool %s has nothing dirty in its cache.", pool->set.name);
    return pool_store_root(pool);
}

static double share_of_cache(const struct raid *raid, uint64_t segments)
{
    return (double)segments / (double)(raid->cache_segment_count + raid->free_cache_segments);
}

bool write_back_declines(struct pool *pool, const struct change *change)
{
    struct write_back *write_back = &pool->write_back;
    if (!write_back->active)
        return false;
    /* The destager of an idle pool has no timer. */
    if (loop_now_ns() - write_back->last_write_ns >= IDLE_NS)
        condition_broadcast(&pool->progress);
    write_back->last_write_ns = loop_now_ns();
    if (!change->cacheable)
        return true;

    double fill = share_of_cache(pool->raid, pool->raid->cache_segment_count);
    if (fill > BYPASS_FROM)
        write_back->owed_to_bypass +=
            MIN((fill - BYPASS_FROM) / (BYPASS_ALL_FROM - BYPASS_FROM), 1);
    if (write_back->owed_to_bypass < 1)
        return false;
    write_back->owed_to_bypass--;
    return true;
}

struct segment *write_back_take_segment(struct pool *pool)
{
    if (!pool->raid->free_cache_segments)
        return NULL;
    condition_broadcast(&pool->progress);
    return raid_allocate(pool->raid, SEGMENT_CACHE);
}

struct backlog {
    struct segment *oldest; /* Of those that are closed, and not destaged yet. */
    uint64_t waiting, destaged;
    const struct drive *awaited;
};

/* Its bad blocks wait for the absent cache drive until the user removes or replaces that. */
static const struct drive *awaited_drive(const struct raid *raid, const struct segment *segment)
{
    for (unsigned i = 0; segment->use.spared && i < geometry_width(&segment->geometry); i++) {
        const struct drive *drive = raid_drive(raid, segment, i);
        if (drive->state != DRIVE_ONLINE && !drive->leaving)
            return drive;
    }
    return NULL;
}

static struct backlog survey_backlog(const struct pool *pool)
{
    struct backlog backlog = { 0 };
    raid_for_each_segment(segment, pool->raid) {
        if (segment->kind != SEGMENT_CACHE || segment->use.stage == SEGMENT_OPEN)
            continue;
        const struct drive *awaited = awaited_drive(pool->raid, segment);
        if (segment->use.fate != SEGMENT_STAYING) {
            backlog.destaged++;
        } else if (awaited) {
            backlog.awaited = awaited;
        } else {
            backlog.waiting++;
            if (!backlog.oldest || segment->stamp < backlog.oldest->stamp)
                backlog.oldest = segment;
        }
    }
    return backlog;
}

static bool head_is_dirty(const struct pool *pool)
{
    const struct segment *head = pool->log.head.segment;
    return head && head->kind == SEGMENT_CACHE && head->use.logged_cells;
}

/* Under a light load, blocks are left for a while: they may be rewritten before they are moved. */
static void WAITS destage_or_wait(struct pool *pool)
{
    struct write_back *write_back = &pool->write_back;
    uint64_t idle_at_ns = write_back->last_write_ns + IDLE_NS;
    bool empties = !write_back->active || loop_now_ns() >= idle_at_ns;
    struct backlog backlog = survey_backlog(pool);

    if (pool->checkpointer.started == pool->checkpointer.finished && backlog.destaged &&
        (share_of_cache(pool->raid, backlog.destaged) >= CHECKPOINT_FROM ||
         (empties && !backlog.waiting)))
        checkpoint_request(pool);
    if (empties && head_is_dirty(pool)) {
        pool->log.segment_must_end = true;
        write_log_wake(pool);
    }

    if (backlog.oldest && (empties || share_of_cache(pool->raid, backlog.waiting) >= DESTAGE_FROM))
        evacuate(&write_back->destager, backlog.oldest);
    else
        condition_wait_until(&pool->progress, empties ? NEVER : idle_at_ns);
}

void WAITS write_back_run(void *argument)
{
    fiber_enter_background();
    struct pool *pool = argument;
    evacuator_init(&pool->write_back.destager, pool, &pool->counters->destaged_blocks);
    while (pool_is_running(pool)) {
        evacuator_heed_seal(&pool->write_back.destager);
        if (!pool_cache_is_arranged(pool))
            pool_arrange_cache(pool);
        else if (pool->root->cache.copies)
            destage_or_wait(pool);
        else
            condition_wait(&pool->progress);
    }
    evacuator_free(&pool->write_back.destager);
}

struct write_back_report write_back_describe(const struct pool *pool)
{
    const struct stored_cache *cache = &pool->root->cache;
    const struct raid *raid = pool->raid;
    struct write_back_report report = {
        .policy = { cache->write_back, cache->unmirrored },
        .state = pool->write_back.active ? WRITE_BACK_ACTIVE
                 : cache->copies         ? WRITE_BACK_DRAINING
                                         : WRITE_BACK_OFF,
        .copies = cache->copies ?: write_back_possible_copies(pool),
        .size_bytes = (raid->cache_segment_count + raid->free_cache_segments) *
                      raid->cache_geometry.rows * BLOCK_BYTES,
        .awaited = survey_backlog(pool).awaited,
        .destaged_blocks = pool->counters->destaged_blocks,
        .bypassed_blocks = pool->counters->bypassed_blocks,
    };
    raid_for_each_segment(segment, raid)
        if (segment->kind == SEGMENT_CACHE &&
            (pool->write_back.active || segment->use.fate == SEGMENT_STAYING))
            report.dirty_bytes += (uint64_t)BLOCK_BYTES *
                                  (segment->use.stage == SEGMENT_COUNTED
                                       ? segment->use.live_cells
                                       : MAX(segment->use.live_cells, segment->use.logged_cells));
    return report;
}
