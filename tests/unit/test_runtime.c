#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "runtime/buffer.h"
#include "runtime/helper.h"
#include "runtime/ring.h"
#include "runtime/sync.h"
#include "runtime/worker.h"
#include "tests/support/check.h"
#include "tests/support/virtual_time.h"

struct probe {
    struct timer timer;
    uint64_t fired_ns;
};

static void note_firing(struct timer *timer)
{
    CONTAINER_OF(timer, struct probe, timer)->fired_ns = loop_now_ns();
}

static void shuffle_timers(void *argument)
{
    struct probe probes[200] = { 0 };
    uint64_t due_ns[ARRAY_COUNT(probes)] = { 0 };
    for (int step = 0; step < 2000; step++) {
        size_t i = loop_random() % ARRAY_COUNT(probes);
        due_ns[i] = step % 3 ? loop_now_ns() + (1 + loop_random() % 999) * MILLISECOND_NS : 0;
        if (due_ns[i])
            timer_start(&probes[i].timer, due_ns[i], note_firing);
        else
            timer_stop(&probes[i].timer);
    }
    fiber_sleep(SECOND_NS);
    for (size_t i = 0; i < ARRAY_COUNT(probes); i++)
        assert_int_equal(probes[i].fired_ns, due_ns[i]);
}

static void timers_fire_at_their_last_deadline_unless_stopped(void **state)
{
    virtual_time_run(1, shuffle_timers, NULL);
}

struct borrowers {
    struct buffer_pool *pool;
    unsigned finished;
};

static void borrow(void *argument)
{
    struct borrowers *borrowers = argument;
    for (int round = 0; round < 50; round++) {
        size_t bytes = 1 + loop_random() % (BUFFER_MAX_BYTES >> loop_random() % 10);
        uint8_t mark = loop_random(), *buffer = buffer_acquire(borrowers->pool, bytes);
        assert_int_equal((uintptr_t)buffer % BLOCK_BYTES, 0);
        memset(buffer, mark, bytes);
        fiber_sleep(loop_random() % MILLISECOND_NS);
        for (size_t at = 0; at < bytes; at += BLOCK_BYTES)
            assert_int_equal(buffer[at], mark);
        buffer_release(borrowers->pool, buffer);
    }
    borrowers->finished++;
}

static void share_buffers(void *argument)
{
    struct borrowers borrowers = { buffer_pool_create(3 * BUFFER_MAX_BYTES) };
    struct latch latch = { 0 };
    for (int i = 0; i < 40; i++)
        latch_spawn(&latch, borrow, &borrowers);
    latch_wait(&latch);
    assert_int_equal(borrowers.finished, 40);

    for (int i = 0; i < 3; i++)
        assert_non_null(buffer_try_acquire(borrowers.pool, BUFFER_MAX_BYTES));
    assert_null(buffer_try_acquire(borrowers.pool, 1));
    buffer_pool_destroy(borrowers.pool);
}

static void buffers_never_overlap_and_all_come_back(void **state)
{
    virtual_time_run(2, share_buffers, NULL);
}

static int is_other_thread(void *thread)
{
    return !pthread_equal(*(pthread_t *)thread, pthread_self());
}

static void cross_threads(void *argument)
{
    struct error error;
    struct worker *worker;
    pthread_t self = pthread_self();
    ring_set_spin(*(uint64_t *)argument);
    assert_int_equal(worker_start("test", &worker, &error), 0);
    for (int i = 0; i < 100; i++)
        assert_int_equal(worker_call(worker, is_other_thread, &self), 1);
    assert_int_equal(run_blocking(is_other_thread, &self), 1);
    worker_stop(worker);

    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(ring_poll(ends[0], POLLIN, loop_now_ns() + MILLISECOND_NS), -ETIMEDOUT);
    close(ends[1]);
    assert_int_equal(ring_poll(ends[0], POLLIN, NEVER), POLLHUP);
    close(ends[0]);
}

static void calls_cross_threads_and_waits_time_out(void **state)
{
    struct error error;
    assert_int_equal(ring_run(cross_threads, &(uint64_t){ 0 }, &error), 0);
    assert_int_equal(ring_run(cross_threads, &(uint64_t){ MILLISECOND_NS }, &error), 0);
}

struct chores {
    pthread_t loop_thread;
    unsigned done, aside, misplaced;
};

static void do_chore(void *argument, bool aside)
{
    struct chores *chores = argument;
    chores->done++;
    chores->aside += aside;
    chores->misplaced += aside != is_other_thread(&chores->loop_thread);
}

/* A loop that never waits is as busy as can be. */
static unsigned WAITS count_helped_chores(size_t bytes, uint64_t duration_ns)
{
    struct chores chores = { pthread_self() };
    unsigned asked = 0;
    for (uint64_t end_ns = loop_now_ns() + duration_ns; !chores.aside && loop_now_ns() < end_ns;) {
        run_with_helper(do_chore, &chores, bytes);
        assert_int_equal(chores.done, ++asked);
        fiber_yield();
    }
    assert_int_equal(chores.misplaced, 0);
    return chores.aside;
}

static void seek_help(void *argument)
{
    cpu_set_t cores;
    assert_int_equal(sched_getaffinity(0, sizeof cores, &cores), 0);
    bool has_two = CPU_COUNT(&cores) > 1;
    assert_int_equal(count_helped_chores(MIB, (has_two ? 60 : 1) * SECOND_NS), has_two);
    assert_int_equal(count_helped_chores(BLOCK_BYTES, 50 * MILLISECOND_NS), 0);
}

/* The loop ends only when the helper has. */
static void a_busy_loop_gets_help_with_large_work_alone(void **state)
{
    struct error error;
    assert_int_equal(ring_run(seek_help, NULL, &error), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers_fire_at_their_last_deadline_unless_stopped),
        cmocka_unit_test(buffers_never_overlap_and_all_come_back),
        cmocka_unit_test(calls_cross_threads_and_waits_time_out),
        cmocka_unit_test(a_busy_loop_gets_help_with_large_work_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
