/* The scheduler's arithmetic, in virtual time, before a server that does exactly CAPACITY
 * operations a second, one after another. */
#include <stdlib.h>

#include "common/alloc.h"
#include "qos/scheduler.h"
#include "qos/throttle.h"
#include "runtime/sync.h"
#include "tests/support/virtual_test.h"

enum { CAPACITY = 10000, DRIVES = 6, WINDOW_READS = 32, VOLUMES = 1028, SECONDS = 4 };

struct client {
    struct share share;
    struct request request;
    uint64_t operations;
};

struct rig {
    struct scheduler scheduler;
    struct traffic traffic;
    struct client clients[VOLUMES];
    uint64_t free_at_ns;
    unsigned in_server, most_in_server;
    bool stopping;
    struct latch senders;
};

struct call {
    struct job job;
    bool started;
    struct condition starting;
};

static void note_start(struct job *job)
{
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->started = true;
    condition_signal(&call->starting);
}

static struct rig *rig_open(void)
{
    struct rig *rig = NEW(struct rig);
    rig->scheduler = (struct scheduler){ note_start, window_make(&rig->traffic, DRIVES) };
    for (int i = 0; i < VOLUMES; i++)
        rig->clients[i].share.scheduler = &rig->scheduler;
    return rig;
}

static void WAITS rig_close(struct rig *rig)
{
    rig->stopping = true;
    latch_wait(&rig->senders);
    for (int i = 0; i < VOLUMES; i++)
        share_retire(&rig->clients[i].share);
    const struct scheduler *scheduler = &rig->scheduler;
    assert_int_equal(scheduler->reserved_load + scheduler->shared_load + scheduler->claimed, 0);
    assert_int_equal(scheduler->active_min_iops + rig->traffic.background_depth, 0);
    free(rig);
}

static void WAITS keep_sending(void *argument)
{
    struct client *client = argument;
    struct rig *rig = CONTAINER_OF(client->share.scheduler, struct rig, scheduler);
    uint64_t operations = divide_up(client->request.length, QOS_OPERATION_BYTES);
    while (!rig->stopping) {
        struct call call = { 0 };
        share_submit(&client->share, &call.job, &client->request);
        while (!call.started)
            condition_wait(&call.starting);

        rig->in_server++;
        rig->most_in_server = MAX(rig->most_in_server, rig->in_server);
        rig->free_at_ns = MAX(rig->free_at_ns, loop_now_ns()) + operations * SECOND_NS / CAPACITY;
        fiber_sleep(rig->free_at_ns - loop_now_ns());
        rig->in_server--;
        client->operations += operations;
        share_finish(&client->share, &call.job);
    }
}

static void start_reading(struct rig *rig, int index, uint64_t min_iops, unsigned depth,
                          uint64_t bytes)
{
    struct client *client = &rig->clients[index];
    client->request = (struct request){ REQUEST_READ, .length = bytes };
    share_set_minimum(&client->share, min_iops);
    for (unsigned i = 0; i < depth; i++)
        latch_spawn(&rig->senders, keep_sending, client);
}

static void WAITS measure(struct rig *rig)
{
    fiber_sleep(2 * SECOND_NS);
    rig->most_in_server = 0;
    for (int i = 0; i < VOLUMES; i++)
        rig->clients[i].operations = 0;
    fiber_sleep(SECONDS * SECOND_NS);
}

/* To half a percent of the capacity. */
#define assert_iops(rig, index, iops)                                                              \
    assert_in_range((rig)->clients[index].operations / SECONDS, (iops)-CAPACITY / 200,             \
                    (iops) + CAPACITY / 200)

VIRTUAL_TEST(each_gets_its_minimum_and_an_equal_part_of_the_rest)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 5000, 32, 4 * KIB);
    start_reading(rig, 1, 1000, 500, 4 * KIB);
    start_reading(rig, 2, 0, 1000, 4 * KIB);
    start_reading(rig, 3, 0, 16, 4 * KIB);
    measure(rig);
    assert_iops(rig, 0, 6000);
    assert_iops(rig, 1, 2000);
    assert_iops(rig, 2, 1000);
    assert_iops(rig, 3, 1000);
    assert_int_equal(scheduler_minimums_percent(&rig->scheduler), 100);
    rig_close(rig);
}

VIRTUAL_TEST(large_requests_count_once_for_each_64_kib_begun)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 4000, 64, 65 * KIB);
    start_reading(rig, 1, 0, 64, MIB);
    start_reading(rig, 2, 0, 64, 4 * KIB);
    measure(rig);
    assert_iops(rig, 0, 6000);
    assert_iops(rig, 1, 2000);
    assert_iops(rig, 2, 2000);
    rig_close(rig);
}

VIRTUAL_TEST(backlog_waits_in_the_scheduler_unless_a_volume_is_alone)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 0, 500, 4 * KIB);
    measure(rig);
    assert_int_equal(rig->most_in_server, 500);
    start_reading(rig, 1, 0, 500, 4 * KIB);
    measure(rig);
    assert_int_equal(rig->most_in_server, WINDOW_READS);
    rig_close(rig);
}

VIRTUAL_TEST(minimums_shrink_in_proportion_and_leave_a_fiftieth)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 14000, 32, 4 * KIB);
    start_reading(rig, 1, 4000, 1000, 4 * KIB);
    start_reading(rig, 2, 2000, 100, 4 * KIB);
    start_reading(rig, 3, 0, 100, 4 * KIB);
    start_reading(rig, 4, 0, 10, 4 * KIB);
    measure(rig);
    assert_iops(rig, 0, 6860);
    assert_iops(rig, 1, 1960);
    assert_iops(rig, 2, 980);
    assert_iops(rig, 3, 100);
    assert_iops(rig, 4, 100);
    assert_in_range(scheduler_minimums_percent(&rig->scheduler), 49, 50);
    rig_close(rig);
}

VIRTUAL_TEST(volume_that_asks_for_little_is_no_sign_of_oversubscription)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 9000, 1, 4 * KIB);
    start_reading(rig, 1, 5000, 100, 4 * KIB);
    measure(rig);
    assert_int_equal(scheduler_minimums_percent(&rig->scheduler), 100);
    assert_iops(rig, 1, CAPACITY - rig->clients[0].operations / SECONDS);
    rig_close(rig);
}

VIRTUAL_TEST(idle_volumes_with_minimums_take_nothing_and_save_up_nothing)
{
    struct rig *rig = rig_open();
    for (int i = 4; i < VOLUMES; i++)
        share_set_minimum(&rig->clients[i].share, 2000);
    assert_int_equal(rig->scheduler.timer.heap_position, 0);
    start_reading(rig, 0, 0, 100, 4 * KIB);
    measure(rig);
    assert_iops(rig, 0, CAPACITY);
    assert_int_equal(rig->scheduler.active_count, 1);

    start_reading(rig, 4, 2000, 100, 4 * KIB);
    fiber_sleep(SECOND_NS / 5);
    assert_in_range(rig->clients[4].operations, 1100, 1300);

    rig->stopping = true;
    fiber_sleep(SECOND_NS / 10);
    assert_int_equal(rig->scheduler.timer.heap_position, 0);
    rig_close(rig);
}

VIRTUAL_TEST(minimum_that_was_missed_in_a_stall_is_made_up_for_half_a_second)
{
    struct rig *rig = rig_open();
    start_reading(rig, 0, 5000, 100, 4 * KIB);
    start_reading(rig, 1, 0, 100, 4 * KIB);
    measure(rig);
    rig->free_at_ns += 2 * SECOND_NS;
    fiber_sleep(2 * SECOND_NS);
    rig->clients[0].operations = 0;
    fiber_sleep(SECONDS * SECOND_NS);
    /* It is owed 2,500, and would have had half of those anyway. */
    assert_iops(rig, 0, 7500 + 2500 / 2 / SECONDS);
    rig_close(rig);
}

/* Lets the window learn from drives on which every read takes `took_ns`. */
static unsigned adapt(struct window *window, uint64_t best_ns, uint64_t took_ns, bool unfair)
{
    const uint64_t reads = 5000;
    for (int round = 0; round < 10; round++) {
        window->traffic->sample =
            (struct traffic_sample){ reads, reads * took_ns, reads * best_ns };
        window->was_full = true;
        window_adapt(window, unfair ? UNFAIR : FAIR);
    }
    return window->reads;
}

static void window_grows_until_the_drives_queue_and_someone_suffers(void **state)
{
    struct window window = window_make(&(struct traffic){ 0 }, DRIVES);
    assert_int_equal(adapt(&window, 4 * MILLISECOND_NS, 24 * MILLISECOND_NS, false), WINDOW_READS);
    assert_true(adapt(&window, 4 * MILLISECOND_NS, 5 * MILLISECOND_NS, true) > 3 * WINDOW_READS);
    assert_int_equal(adapt(&window, 4 * MILLISECOND_NS, 24 * MILLISECOND_NS, false), WINDOW_READS);
    assert_true(adapt(&window, 50 * MICROSECOND_NS, MILLISECOND_NS, false) > 3 * WINDOW_READS);
    assert_int_equal(adapt(&window, 50 * MICROSECOND_NS, MILLISECOND_NS, true), WINDOW_READS);
    assert_int_equal(window_make(window.traffic, 24).reads, 128);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gets_its_minimum_and_an_equal_part_of_the_rest),
        cmocka_unit_test(large_requests_count_once_for_each_64_kib_begun),
        cmocka_unit_test(backlog_waits_in_the_scheduler_unless_a_volume_is_alone),
        cmocka_unit_test(minimums_shrink_in_proportion_and_leave_a_fiftieth),
        cmocka_unit_test(volume_that_asks_for_little_is_no_sign_of_oversubscription),
        cmocka_unit_test(idle_volumes_with_minimums_take_nothing_and_save_up_nothing),
        cmocka_unit_test(minimum_that_was_missed_in_a_stall_is_made_up_for_half_a_second),
        cmocka_unit_test(window_grows_until_the_drives_queue_and_someone_suffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
