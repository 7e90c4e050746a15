/* How much work may be in the engine at once: enough to keep the drives busy, and no more, so that
 * the rest waits where the scheduler can still choose. Each request takes a part of the window,
 * its price, and the prices follow what the drives are seen to do. */
#pragma once

#include "drive/traffic.h"
#include "volume/request.h"

/* The whole window, in the unit of prices. */
#define WINDOW (UINT64_C(1) << 20)

struct window {
    struct traffic *traffic;
    unsigned data_drives;
    unsigned reads, writes; /* How many small requests of each kind fill it. */
    uint64_t hit_ns;        /* A read that is quicker came from the SSD cache; 0 if none does. */
    bool absorbs_writes;    /* Writes go to the SSDs alone, while reads use the data drives. */
    bool was_full;          /* The scheduler sets this whenever a request has to wait. */
};

/* The time that a volume's reads have lately taken. Ready when zeroed. */
struct read_history {
    uint64_t all_ns, hit_ns;
};

struct window window_make(struct traffic *traffic, unsigned data_drives);

/* Back to the smallest, from where it grows again if it can. */
void window_narrow(struct window *window);

enum fairness {
    FAIR,
    UNFAIR,      /* A volume with many requests gets less than is its due. */
    WRITER_LAGS, /* It is below its minimum, and each commit waits for the longest queue. */
};

/* Follows the drives' times since the last call. */
void window_adapt(struct window *window, enum fairness fairness);

void window_note_read(const struct window *window, struct read_history *history, uint64_t took_ns);

/* `history` is that of the request's volume. */
uint64_t window_price(const struct window *window, const struct request *request,
                      const struct read_history *history);

/* The room that remains for such requests whatever the minimums claim. Only those that the SSD
 * cache serves can use it. */
uint64_t window_room_in_cache(const struct window *window, const struct request *request);

/* Leaves the pool's own work a depth on each drive that suits this much of the window. */
void window_limit_background(struct window *window, uint64_t room);
void window_free_background(struct window *window);
