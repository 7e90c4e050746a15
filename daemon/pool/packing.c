#include "pool/packing.h"

#include "pool/internal.h"

enum { LARGE_COMMIT_BLOCKS = 64 };
/* Fewer say little of what will come: a lone writer may follow a large write with a small one. */
enum { MIN_CROWD_CHANGES = 4 };
/* With fewer, too large a share of the writers would be left for the next commit. */
enum { MIN_TRIMMED_CHANGES = 16 };

#define THRIFTY_NS (20 * MILLISECOND_NS)
#define LINGER_NS (300 * MICROSECOND_NS)

struct backlog {
    uint64_t changes, blocks;
};

/* It stops at `enough_blocks`. A change that has been begun counts in full, so that the end of a
 * large one does not wait for its start to land. */
static struct backlog measure_queue(const struct write_log *log, uint64_t enough_blocks)
{
    struct backlog backlog = { 0 };
    list_for_each(change, &log->queue, struct change, link) {
        backlog.changes++;
        backlog.blocks += change->type == RECORD_DATA ? change->count : 1;
        if (backlog.blocks >= enough_blocks)
            break;
    }
    return backlog;
}

void packing_note_cleaning(struct packing *packing)
{
    packing->thrifty_until_ns = loop_now_ns() + THRIFTY_NS;
}

static bool is_thrifty(const struct pool *pool)
{
    return loop_now_ns() < pool->log.packing.thrifty_until_ns && pool->log.head.segment &&
           pool->log.head.segment->kind == SEGMENT_COMMITS;
}

static void stop_lingering(struct timer *timer)
{
    struct write_log *log = CONTAINER_OF(timer, struct write_log, packing.linger);
    log->packing.has_lingered = true;
    condition_signal(&log->work);
}

bool packing_is_ready(struct pool *pool, uint64_t writing_blocks)
{
    struct packing *packing = &pool->log.packing;
    uint64_t queued = measure_queue(&pool->log, LARGE_COMMIT_BLOCKS).blocks;
    if (!queued || queued < MIN(writing_blocks, LARGE_COMMIT_BLOCKS))
        return false;
    if (!is_thrifty(pool) || queued >= packing->crowd_blocks || packing->has_lingered)
        return true;
    if (!writing_blocks && !packing->linger.heap_position)
        timer_start(&packing->linger, loop_now_ns() + LINGER_NS, stop_lingering);
    return false;
}

unsigned packing_begin_commit(struct pool *pool, uint64_t writing_blocks)
{
    struct packing *packing = &pool->log.packing;
    timer_stop(&packing->linger);
    packing->has_lingered = false;
    packing->crowd_blocks = 0;
    if (!is_thrifty(pool))
        return STRIPE_MAX_CELLS;
    struct backlog queued = measure_queue(&pool->log, STRIPE_MAX_CELLS);
    if (queued.changes >= MIN_CROWD_CHANGES)
        packing->crowd_blocks = MIN(queued.blocks + writing_blocks, LARGE_COMMIT_BLOCKS);
    if (queued.changes < MIN_TRIMMED_CHANGES)
        return STRIPE_MAX_CELLS;
    return commit_trim_to_rows(pool->log.head.segment, queued.blocks);
}
