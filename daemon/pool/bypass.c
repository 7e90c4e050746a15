#include "pool/bypass.h"

#include <stdlib.h>

#include "common/alloc.h"
#include "pool/internal.h"

struct bypass_slot {
    struct batch batch;
    struct pool *pool;
    uint64_t number;
};

void bypass_append(struct pool *pool, struct change *change)
{
    list_append(&pool->bypass.queue, &change->link);
    condition_signal(&pool->bypass.work);
}

static void WAITS see_through(void *argument)
{
    struct bypass_slot *slot = argument;
    struct pool *pool = slot->pool;
    struct bypass *bypass = &pool->bypass;
    struct batch *batch = &slot->batch;
    int err = stripe_await(&batch->stripe);
    if (err)
        pool_fail(pool, err == -ENOSPC ? -ESHUTDOWN : err);

    /* In order, since a change that was split is answered with its last part. */
    while (bypass->recorded != slot->number)
        condition_wait(&bypass->turn);
    bypass->recorded++;
    condition_broadcast(&bypass->turn);
    err = write_log_append(pool, &(struct change){ RECORD_BYPASS, .bypassed = &batch->header });

    struct segment *segment = batch->stripe.segment;
    if (!commit_room(segment, commit_end_row(segment, &batch->header.head))) {
        segment->use.stage = SEGMENT_CLOSED;
        condition_broadcast(&pool->progress);
    }
    write_log_answer(&pool->log, &batch->changes, err);
    bypass->answered++;
    condition_signal(&bypass->work);
}

static void WAITS write_commit(struct pool *pool)
{
    struct bypass *bypass = &pool->bypass;
    struct bypass_slot *slot =
        &bypass->slots[bypass->submitted % pool->options.budget.commits_in_flight];
    struct batch *batch = &slot->batch;
    slot->pool = pool;
    slot->number = bypass->submitted++;
    batch->header =
        (struct header){ .head.row = bypass->row, .successor = segment_describe(bypass->segment) };
    batch_fill(batch, bypass->segment, &bypass->queue, STRIPE_MAX_CELLS);

    pacing_note_commit(pool, bypass->segment, &batch->header.head);
    pool->counters->bypassed_blocks += batch->header.head.block_count;
    bypass->row = commit_end_row(bypass->segment, &batch->header.head);
    if (!commit_room(bypass->segment, bypass->row)) {
        bypass->segment = NULL;
        bypass->row = 0;
    }
    batch_submit(pool, batch);
    latch_spawn(&pool->fibers, see_through, slot);
}

static bool has_work(const struct pool *pool)
{
    const struct bypass *bypass = &pool->bypass;
    const struct change *next = list_first(&bypass->queue, struct change, link);
    /* What a full cache has turned away goes one commit at a time. That makes for fuller commits,
     * and leaves the drives to the destager, whose commits are fuller still. */
    return next && bypass->submitted - bypass->answered <
                       (next->cacheable ? 1 : pool->options.budget.commits_in_flight);
}

static void close_segment(struct pool *pool)
{
    pool->bypass.segment->use.stage = SEGMENT_CLOSED;
    pool->bypass.segment = NULL;
    pool->bypass.row = 0;
    condition_broadcast(&pool->progress);
}

static void WAITS run_writer(void *argument)
{
    struct pool *pool = argument;
    struct bypass *bypass = &pool->bypass;
    for (;;) {
        fiber_await_turn_end();
        if (pool->stopping)
            return;
        if (pool->error)
            write_log_answer(&pool->log, &bypass->queue, pool->error);

        bool must_close = raid_is_to_close(pool->raid, bypass->segment);
        if (must_close && bypass->submitted == bypass->answered)
            close_segment(pool);
        else if (must_close || !has_work(pool))
            condition_wait(&bypass->work);
        else if (pacing_admits_commit(pool) &&
                 (bypass->segment || (bypass->segment = space_take_segment(pool))))
            write_commit(pool);
        else
            condition_wait(&pool->progress);
    }
}

void bypass_start(struct pool *pool)
{
    pool->bypass.slots = NEW_ARRAY(struct bypass_slot, pool->options.budget.commits_in_flight);
    latch_spawn(&pool->fibers, run_writer, pool);
}

void WAITS bypass_finish(struct pool *pool)
{
    struct bypass *bypass = &pool->bypass;
    for (unsigned i = 0; bypass->slots && i < pool->options.budget.commits_in_flight; i++)
        stripe_free(&bypass->slots[i].batch.stripe);
    free(bypass->slots);
    if (bypass->segment)
        bypass->segment->use.stage = SEGMENT_CLOSED;
}
