/* Making the log durable, and leaving proof of that in the log itself. Without the proof, recovery
 * could not tell a flushed commit that has since been damaged from one that a power cut tore. */
#include "pool/internal.h"

/* At this much unflushed log a flush starts, and at four times as much writers wait for it. */
enum { TAIL_COMMITS = 1024, TAIL_BLOCKS = 16384, TAIL_LIMIT = 4 };

enum { TAIL_HEADER_BYTES = TAIL_RING_BYTES / TAIL_LIMIT - 4 * BLOCK_BYTES };

#define MARKER_DELAY_NS (20 * MILLISECOND_NS)

static bool tail_exceeds(const struct write_log *log, unsigned times)
{
    return log->applied.sequence - log->flushed_below >= times * TAIL_COMMITS ||
           log->applied_blocks - log->flushed_blocks >= times * TAIL_BLOCKS ||
           tail_bytes(log->tail) >= times * TAIL_HEADER_BYTES;
}

bool write_log_tail_is_full(const struct write_log *log)
{
    return tail_exceeds(log, TAIL_LIMIT);
}

static bool flush_is_due(const struct pool *pool)
{
    return tail_exceeds(&pool->log, 1) ||
           (pool->log.content_below > pool->log.flushed_below &&
            pool->set.unflushed_bytes >= flush_size_bytes(&pool->set.flush_size));
}

void write_log_limit_tail(struct pool *pool)
{
    if (flush_is_due(pool))
        condition_signal(&pool->log.flush_wanted);
}

/* No commit has carried the news, so an empty one will. */
static void ask_for_marker(struct timer *timer)
{
    struct write_log *log = CONTAINER_OF(timer, struct write_log, marker_timer);
    log->marker_due = log->announced_below < log->flushed_below;
    condition_signal(&log->work);
}

static int WAITS flush_below(struct pool *pool, uint64_t sequence)
{
    struct write_log *log = &pool->log;
    WITH_MUTEX(&log->flushing);
    if (pool->error || log->flushed_below >= sequence)
        return pool->error;

    uint64_t covered = log->applied.sequence, covered_blocks = log->applied_blocks;
    uint64_t mark = tail_mark(log->tail);
    bool all_in_cache = log->data_drives_below <= log->flushed_below;
    if ((all_in_cache ? drive_set_flush_cache : drive_set_flush)(&pool->set))
        return pool_fail(pool, -ESHUTDOWN);
    /* Or a drive that lacks this data could come back, and be counted on for it. */
    int err = pool_record_failures(pool);
    if (err)
        return err;

    log->flushed_below = covered;
    log->flushed_blocks = covered_blocks;
    tail_forget(log->tail, mark);
    timer_start(&log->marker_timer, loop_now_ns() + MARKER_DELAY_NS, ask_for_marker);
    if (log->stalled)
        condition_broadcast(&pool->progress);
    return 0;
}

int WAITS pool_flush(struct pool *pool)
{
    return flush_below(pool, pool->log.content_below);
}

void pool_owe_flush(struct pool *pool, unsigned number, bool owed)
{
    uint8_t *bits = &pool->owed_flushes->bits[number / 8];
    *bits = (*bits & ~(1 << number % 8)) | owed << number % 8;
}

int WAITS pool_flush_volume(struct pool *pool, unsigned number)
{
    int err = pool_flush(pool);
    if (err || !(pool->owed_flushes->bits[number / 8] >> number % 8 & 1))
        return err;
    pool_owe_flush(pool, number, false);
    return -EIO;
}

void WAITS write_log_run_flusher(void *argument)
{
    struct pool *pool = argument;
    struct write_log *log = &pool->log;
    while (pool_is_running(pool)) {
        if (flush_is_due(pool))
            flush_below(pool, log->applied.sequence);
        else if (pool->serving && pool->recorded_failures != pool->drive_failures)
            pool_record_failures(pool);
        else
            condition_wait(&log->flush_wanted);
    }
}
