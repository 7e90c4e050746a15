#include "runtime/helper.h"

#include <sched.h>

#include "runtime/ring.h"
#include "runtime/sync.h"
#include "runtime/worker.h"

/* Less is done sooner than it is handed over. */
#define MIN_BYTES (256 * KIB)
#define IDLE_NS (100 * MILLISECOND_NS)

enum { BUSY_PERCENT = 70 };
/* A helper that finds no free core falls behind, and so leaves the rest to the loop. */
enum { MAX_CALLS = 3 };

static _Thread_local struct helper {
    struct worker *worker;
    bool kept, wanted;
    unsigned call_count;
    struct condition dismissed;
} helper;

struct job {
    heavy_work *work;
    void *argument;
};

static int do_job(void *argument)
{
    const struct job *job = argument;
    job->work(job->argument, true);
    return 0;
}

static bool has_second_core(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) > 1;
}

/* If no thread can be had, the loop does without. */
static void WAITS keep_helper(void *argument)
{
    struct worker *worker = NULL;
    if (has_second_core())
        worker_start("helper", &worker, &(struct error){});
    helper.worker = worker;
    while (helper.wanted || helper.call_count) {
        helper.wanted = false;
        condition_wait_until(&helper.dismissed, loop_now_ns() + IDLE_NS);
    }
    helper.worker = NULL;
    if (worker)
        worker_stop(worker);
    helper.kept = false;
}

void helper_dismiss(void)
{
    helper.wanted = false;
    condition_signal(&helper.dismissed);
}

void run_unaided(heavy_work *work, void *argument, size_t bytes)
{
    work(argument, false);
}

static bool WAITS hand_over(heavy_work *work, void *argument)
{
    if (!helper.worker || helper.call_count == MAX_CALLS)
        return false;
    helper.call_count++;
    int err = worker_try_call(helper.worker, do_job, &(struct job){ work, argument });
    helper.call_count--;
    return !err;
}

void WAITS run_with_helper(heavy_work *work, void *argument, size_t bytes)
{
    bool wanted = bytes >= MIN_BYTES && ring_busy_percent() >= BUSY_PERCENT;
    /* Bulk transfers keep other threads busy, and those need the core more. */
    if (bytes >= MIN_BYTES)
        ring_stop_spinning();
    helper.wanted |= wanted;
    if (wanted && !helper.kept) {
        helper.kept = true;
        fiber_spawn(keep_helper, NULL);
    }
    if (!wanted || !hand_over(work, argument))
        work(argument, false);
}
