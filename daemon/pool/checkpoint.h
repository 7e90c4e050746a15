/* Checkpoints. Each lets the log before it go, pays refunds, and frees the segments that died. */
#pragma once

#include "pool/pool.h"
#include "raid/pages.h"

struct checkpointer {
    struct page_writers writers;
    uint64_t started, finished;
    uint64_t log_sequence; /* Where the last one began. */
    /* The log's count of bytes at that time, and when the last durable one began. */
    uint64_t frozen_log_bytes, durable_log_bytes;
    bool wanted;
    bool dirty; /* Something has changed since then. */
    uint64_t last_change_ns, ended_ns;
    uint64_t rested_ns; /* When it has been idle for as long as the last one took. */
    struct condition wake;
};

/* Takes one now. No other is under way. A failure is the pool's. */
int WAITS checkpoint_take(struct pool *pool);

/* Takes them when they are asked for, and when the pool falls idle. */
void WAITS checkpointer_run(void *pool);

void checkpoint_request(struct pool *pool);
void checkpoint_note_change(struct pool *pool);

/* Waits until all changes so far are in a checkpoint, or until the deadline. */
int WAITS checkpoint_settle(struct pool *pool, uint64_t deadline_ns);

/* False while the map's active table is full. A checkpoint has then been asked for. */
bool checkpoint_table_has_room(struct pool *pool);
/* The same, for the log that recovery would have to go through. */
bool checkpoint_log_has_room(struct pool *pool);
