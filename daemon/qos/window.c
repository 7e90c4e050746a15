#include "qos/window.h"

#include "qos/throttle.h"

enum {
    MIN_READS = 32,
    MAX_READS = 4096,
    MIN_WRITES = 64,
    /* The log is at its fastest with four full commits under way. */
    MAX_WRITES = 1536,
    /* A read's time over its drive's best. Below the first, the drives could take more at once;
     * above the second, the surplus only queues. */
    GROW_BELOW = 3,
    SHRINK_ABOVE = 4,
    HIT_SPEEDUP = 8,
    MAX_HIT_DISCOUNT = 64,
    HISTORY_READS = 64,
};

/* Fast drives, and the kernel on the way to them, gain from large batches long after they have
 * begun to queue. A read may take this long there, as long as no volume suffers for it. */
#define HARMLESS_NS (3 * MILLISECOND_NS)

/* A commit costs its drives' best time however little it holds. With this much of that time for
 * each write, the fixed cost is small beside the writes' own. */
#define COMMIT_NS_PER_WRITE (MICROSECOND_NS / 4)

/* Random reads leave some drives idle by chance. With n on d drives that each do one at a time,
 * those work n / (n + d - 1) of the time or more: here, 84% at the worst. */
static unsigned least_reads(const struct window *window)
{
    return MAX(MIN_READS, window->data_drives * 16 / 3);
}

struct window window_make(struct traffic *traffic, unsigned data_drives)
{
    struct window window = { traffic, data_drives, .writes = MAX_WRITES };
    window_narrow(&window);
    return window;
}

void window_narrow(struct window *window)
{
    window->reads = least_reads(window);
}

static void adapt_reads(struct window *window, const struct traffic_sample *sample,
                        enum fairness fairness)
{
    bool unfair = fairness != FAIR;
    bool underfed = sample->read_ns < GROW_BELOW * sample->best_read_ns;
    bool queueing = sample->read_ns > SHRINK_ABOVE * sample->best_read_ns;
    bool harmless = !unfair && sample->read_ns < sample->reads * HARMLESS_NS;
    if (fairness != WRITER_LAGS && (underfed || harmless)) {
        if (window->was_full && sample->reads >= window->reads)
            window->reads = MIN(window->reads + window->reads / 8, MAX_READS);
    } else if (queueing || fairness == WRITER_LAGS) {
        window->reads = MAX(window->reads - window->reads / (unfair ? 3 : 8), least_reads(window));
    }
}

void window_adapt(struct window *window, enum fairness fairness)
{
    struct traffic_sample sample = window->traffic->sample;
    window->traffic->sample = (struct traffic_sample){ 0 };

    adapt_reads(window, &sample, fairness);
    window->was_full = false;

    if (sample.writes) {
        uint64_t batch = sample.best_write_ns / sample.writes / COMMIT_NS_PER_WRITE;
        window->writes = MIN(MAX(batch, MIN_WRITES), MAX_WRITES);
        window->absorbs_writes = sample.cache_writes == sample.writes && sample.data_transfers;
    }
    window->hit_ns = sample.cache_reads && sample.data_transfers
                         ? sample.data_ns / sample.data_transfers / HIT_SPEEDUP
                         : 0;
}

void window_note_read(const struct window *window, struct read_history *history, uint64_t took_ns)
{
    history->all_ns += took_ns - history->all_ns / HISTORY_READS;
    history->hit_ns += (took_ns < window->hit_ns ? took_ns : 0) - history->hit_ns / HISTORY_READS;
}

uint64_t window_price(const struct window *window, const struct request *request,
                      const struct read_history *history)
{
    switch (request->operation) {
    case REQUEST_READ: {
        uint64_t price = divide_up(request->length, QOS_OPERATION_BYTES) * WINDOW / window->reads;
        /* The part of its time that a volume spends in the cache is none of the data drives'. */
        uint64_t discount = history->hit_ns ? price * history->hit_ns / history->all_ns : 0;
        return MAX(price - discount, price / MAX_HIT_DISCOUNT);
    }
    case REQUEST_WRITE:
        return MAX(WINDOW / window->writes, request->length * WINDOW / MAX_WRITES / BLOCK_BYTES);
    case REQUEST_FLUSH:
    case REQUEST_ZERO:
        return WINDOW / window->writes;
    default:
        return WINDOW / window->reads;
    }
}

uint64_t window_room_in_cache(const struct window *window, const struct request *request)
{
    if (request->operation == REQUEST_READ)
        return WINDOW / window->reads / 2;
    return window->absorbs_writes && request->operation != REQUEST_PREFETCH ? WINDOW / 4 : 0;
}

void window_limit_background(struct window *window, uint64_t room)
{
    window->traffic->background_depth = MAX(room * window->reads / window->data_drives / WINDOW, 1);
}

void window_free_background(struct window *window)
{
    window->traffic->background_depth = 0;
}
