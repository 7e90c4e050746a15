/* The arithmetic of QoS, in virtual time. Requests take no time, so only the limits set the pace.
 */
#include <string.h>

#include "qos/limits.h"
#include "qos/throttle.h"
#include "runtime/sync.h"
#include "tests/support/virtual_test.h"

/* A user that keeps a number of equal requests waiting. */
struct client {
    struct throttle *throttle;
    struct request request;
    struct qos_flow flow;
    bool stopping;
    struct latch senders;
    uint64_t released, last_ns, shortest_gap_ns, longest_gap_ns;
};

struct pending {
    struct qos_ticket ticket;
    struct client *client;
    bool over;
    struct condition ended;
};

static void end_pending(struct pending *pending)
{
    pending->over = true;
    condition_signal(&pending->ended);
}

static void note_release(struct qos_ticket *ticket)
{
    struct pending *pending = CONTAINER_OF(ticket, struct pending, ticket);
    struct client *client = pending->client;
    if (client->released++) {
        client->shortest_gap_ns = MIN(client->shortest_gap_ns, loop_now_ns() - client->last_ns);
        client->longest_gap_ns = MAX(client->longest_gap_ns, loop_now_ns() - client->last_ns);
    }
    client->last_ns = loop_now_ns();
    throttle_pay(client->throttle);
    end_pending(pending);
}

static void WAITS send_one(struct client *client)
{
    struct pending pending = { .client = client };
    throttle_submit(client->throttle, &client->flow, &pending.ticket, &client->request);
    while (!pending.over)
        condition_wait(&pending.ended);
}

static void WAITS keep_sending(void *argument)
{
    struct client *client = argument;
    while (!client->stopping)
        send_one(client);
}

static struct client make_client(struct throttle *throttle, enum request_operation operation,
                                 uint64_t bytes)
{
    return (struct client){ throttle, { operation, .length = bytes }, .shortest_gap_ns = NEVER };
}

static void start_client(struct client *client, unsigned depth)
{
    client->stopping = false;
    for (unsigned i = 0; i < depth; i++)
        latch_spawn(&client->senders, keep_sending, client);
}

static void WAITS stop_client(struct client *client)
{
    client->stopping = true;
    struct list tickets = throttle_withdraw(client->throttle, &client->flow);
    for (struct pending *pending; (pending = list_pop(&tickets, struct pending, ticket.link));)
        end_pending(pending);
    latch_wait(&client->senders);
}

static void set_limits(struct throttle *throttle, struct qos_limits limits)
{
    static struct meter meter;
    struct error error;
    assert_int_equal(qos_limits_check(&limits, &error), 0);
    throttle->release = note_release;
    throttle->meter = &meter;
    throttle_set(throttle, &limits);
}

/* What is released from now on, until and including the end. */
static uint64_t WAITS count_for(struct client *client, uint64_t duration_ns)
{
    uint64_t before = client->released;
    fiber_sleep(duration_ns);
    return client->released - before;
}

/* How many requests of one kind get through in `seconds`, after the first. */
static uint64_t WAITS measure(struct qos_limits limits, enum request_operation operation,
                              uint64_t bytes, unsigned seconds)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, limits);
    struct client client = make_client(&throttle, operation, bytes);
    start_client(&client, 32);
    uint64_t count = count_for(&client, seconds * SECOND_NS);
    stop_client(&client);
    return count - 1;
}

VIRTUAL_TEST(request_in_small_pieces_costs_what_it_would_whole)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ .max_iops = 10 });
    struct client client = make_client(&throttle, REQUEST_READ, 16 * KIB);
    uint64_t began_ns = loop_now_ns();
    for (; client.request.preceding_bytes < 100 * QOS_OPERATION_BYTES;
         client.request.preceding_bytes += client.request.length)
        send_one(&client);
    assert_in_range(loop_now_ns() - began_ns, 9800 * MILLISECOND_NS, 10100 * MILLISECOND_NS);
}

VIRTUAL_TEST(max_iops_hold_exactly_from_10_to_100000)
{
    for (uint64_t iops = 10; iops <= 100000; iops *= 10)
        assert_int_equal(measure((struct qos_limits){ iops }, REQUEST_READ, 4 * KIB, 3), 3 * iops);
    /* A second does not divide by these, and the remainders must not add up. */
    assert_int_equal(measure((struct qos_limits){ 7 }, REQUEST_READ, 4 * KIB, 1000), 7000);
    assert_in_range(measure((struct qos_limits){ 77777 }, REQUEST_READ, 4 * KIB, 2), 155554 - 8,
                    155554);
}

VIRTUAL_TEST(requests_are_evenly_spaced)
{
    for (unsigned depth = 1; depth <= 256; depth *= 16) {
        struct throttle throttle = { 0 };
        set_limits(&throttle, (struct qos_limits){ .max_iops = 500 });
        struct client client = make_client(&throttle, REQUEST_WRITE, 4 * KIB);
        start_client(&client, depth);
        assert_int_equal(count_for(&client, SECOND_NS), 501);
        assert_int_equal(client.shortest_gap_ns, 2 * MILLISECOND_NS);
        assert_int_equal(client.longest_gap_ns, 2 * MILLISECOND_NS);
        stop_client(&client);
    }
}

VIRTUAL_TEST(idle_time_earns_no_more_than_the_slack)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ .max_iops = 1000 });
    fiber_sleep(3600 * SECOND_NS);
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    start_client(&client, 64);
    assert_int_equal(count_for(&client, SECOND_NS), 1 + 10 + 1000);
    stop_client(&client);
}

VIRTUAL_TEST(uneven_client_still_gets_its_max)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ .max_iops = 1000 });
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    uint64_t start_ns = loop_now_ns();
    for (int i = 0; i <= 1000; i++) {
        if (i % 100 == 50)
            fiber_sleep(9 * MILLISECOND_NS);
        send_one(&client);
    }
    assert_int_equal(loop_now_ns() - start_ns, SECOND_NS);
}

VIRTUAL_TEST(request_counts_once_for_each_64_kib_begun)
{
    struct qos_limits limits = { .max_iops = 960 };
    assert_int_equal(measure(limits, REQUEST_WRITE, 512, 1), 960);
    assert_int_equal(measure(limits, REQUEST_WRITE, 64 * KIB, 1), 960);
    assert_int_equal(measure(limits, REQUEST_WRITE, 64 * KIB + 512, 1), 480);
    assert_int_equal(measure(limits, REQUEST_READ, 192 * KIB, 1), 320);
    assert_int_equal(measure(limits, REQUEST_PREFETCH, MIB, 1), 60);
}

VIRTUAL_TEST(flushes_and_trims_are_not_charged_by_size)
{
    struct qos_limits limits = { .max_iops = 100, .max_bytes_per_second = 4 * KIB };
    assert_int_equal(measure(limits, REQUEST_FLUSH, 0, 1), 100);
    assert_int_equal(measure(limits, REQUEST_ZERO, GIB, 1), 100);
    assert_int_equal(measure(limits, REQUEST_EXTENTS, GIB, 1), 100);
}

VIRTUAL_TEST(stricter_of_bandwidth_and_iops_sets_the_pace)
{
    struct qos_limits limits = { .max_bytes_per_second = 10 * MIB };
    assert_int_equal(measure(limits, REQUEST_READ, 4 * KIB, 2), 5120);
    assert_int_equal(measure(limits, REQUEST_WRITE, MIB, 2), 20);
    limits.max_iops = 1000;
    assert_int_equal(measure(limits, REQUEST_READ, 4 * KIB, 2), 2000);
    assert_int_equal(measure(limits, REQUEST_READ, 64 * KIB, 2), 320);
}

VIRTUAL_TEST(request_larger_than_a_seconds_allowance_completes)
{
    assert_int_equal(measure((struct qos_limits){ .max_iops = 1 }, REQUEST_READ, MIB, 160), 10);
    struct qos_limits limits = { .max_bytes_per_second = 4 * KIB };
    assert_int_equal(measure(limits, REQUEST_WRITE, MIB, 2560), 10);
}

static const struct qos_limits bursting = { .max_iops = 100,
                                            .burst_iops = 500,
                                            .burst_seconds = 4 };

VIRTUAL_TEST(burst_starts_full_and_lasts_its_seconds)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, bursting);
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    start_client(&client, 32);
    assert_int_equal(count_for(&client, SECOND_NS), 501);
    for (int second = 1; second < 4; second++)
        assert_int_equal(count_for(&client, SECOND_NS), 500);
    for (int second = 4; second < 8; second++)
        assert_int_equal(count_for(&client, SECOND_NS), 100);
    assert_int_equal(client.shortest_gap_ns, 2 * MILLISECOND_NS);
    stop_client(&client);
}

/* Runs flat out for long enough to spend all credit, and returns what that gave above the max. */
static uint64_t WAITS spend_credit(struct client *client, uint64_t max_iops)
{
    start_client(client, 32);
    uint64_t count = count_for(client, 20 * SECOND_NS);
    stop_client(client);
    return count - 20 * max_iops;
}

VIRTUAL_TEST(credit_is_earned_below_the_max_and_capped)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, bursting);
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    assert_int_equal(spend_credit(&client, 100), 1600 + 1);
    assert_int_equal(spend_credit(&client, 100), 0);

    fiber_sleep(3 * SECOND_NS);
    assert_int_equal(spend_credit(&client, 100), 300);

    for (int i = 0; i < 10 * 40; i++) {
        fiber_sleep(SECOND_NS / 40);
        send_one(&client);
    }
    assert_int_equal(spend_credit(&client, 100), 10 * (100 - 40));

    fiber_sleep(3600 * SECOND_NS);
    assert_int_equal(spend_credit(&client, 100), 1600 + 1 + 1);
}

VIRTUAL_TEST(change_does_not_give_back_spent_credit)
{
    struct throttle throttle = { 0 };
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    set_limits(&throttle, (struct qos_limits){ .max_iops = 100 });
    assert_int_equal(spend_credit(&client, 100), 1);

    set_limits(&throttle, (struct qos_limits){ 100, 500, 1 });
    set_limits(&throttle, bursting);
    assert_int_equal(spend_credit(&client, 100), 1600 + 1);

    set_limits(&throttle, bursting);
    assert_int_equal(spend_credit(&client, 100), 0);
    set_limits(&throttle, (struct qos_limits){ 50, 500, 4 });
    assert_int_equal(spend_credit(&client, 50), 1);
}

VIRTUAL_TEST(highest_limits_do_not_overflow)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ 1, QOS_MAX_IOPS, QOS_MAX_BURST_SECONDS,
                                               QOS_MAX_BYTES_PER_SECOND });
    fiber_sleep(SECOND_NS * 86400 * 3650);
    struct client client = make_client(&throttle, REQUEST_READ, MIB);
    uint64_t start_ns = loop_now_ns();
    for (int i = 0; i < 10000; i++)
        send_one(&client);
    assert_int_equal(loop_now_ns(), start_ns);
}

VIRTUAL_TEST(change_applies_at_once_and_without_a_pause)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ .max_iops = 4000 });
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    start_client(&client, 128);
    fiber_sleep(SECOND_NS);
    const uint64_t rates[] = { 2000, 1000, 10, 8000 };
    for (size_t i = 0; i < ARRAY_COUNT(rates); i++) {
        uint64_t before = client.released;
        set_limits(&throttle, (struct qos_limits){ .max_iops = rates[i] });
        assert_int_equal(client.released, before + 1);
        for (int window = 0; window < 5; window++)
            assert_int_equal(count_for(&client, 100 * MILLISECOND_NS), rates[i] / 10);
    }

    fiber_await_turn_end();
    client.stopping = true;
    uint64_t before = client.released;
    set_limits(&throttle, (struct qos_limits){ 0 });
    assert_int_equal(client.released, before + 128);
    stop_client(&client);
}

VIRTUAL_TEST(users_share_equally_whatever_their_depth_or_size)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, (struct qos_limits){ .max_iops = 4800 });
    struct client shallow = make_client(&throttle, REQUEST_READ, 4 * KIB), deep = shallow,
                  large = make_client(&throttle, REQUEST_WRITE, MIB);
    /* One that had the volume to itself owes nothing, and those that were idle are owed nothing. */
    start_client(&deep, 256);
    fiber_sleep(SECOND_NS);
    deep.released = 0;
    start_client(&shallow, 1);
    start_client(&large, 8);
    fiber_sleep(SECOND_NS);
    assert_in_range(shallow.released, 1600 - 16, 1600 + 16);
    assert_in_range(deep.released, 1600 - 16, 1600 + 16);
    assert_in_range(large.released, 100 - 1, 100 + 1);

    stop_client(&deep);
    stop_client(&large);
    fiber_sleep(SECOND_NS);
    assert_int_equal(count_for(&shallow, SECOND_NS), 4800);
    stop_client(&shallow);
}

VIRTUAL_TEST(unlimited_volume_never_waits_beside_a_throttled_one)
{
    struct throttle limited = { 0 }, unlimited = { 0 };
    set_limits(&limited, (struct qos_limits){ .max_iops = 10 });
    set_limits(&unlimited, (struct qos_limits){ 0 });
    struct client slow = make_client(&limited, REQUEST_READ, MIB),
                  fast = make_client(&unlimited, REQUEST_READ, MIB);
    start_client(&slow, 32);
    fiber_sleep(SECOND_NS);
    for (int i = 0; i < 100000; i++)
        send_one(&fast);
    assert_int_equal(fast.longest_gap_ns, 0);
    assert_int_equal(unlimited.timer.heap_position, 0);
    assert_int_equal(slow.released, 1);
    stop_client(&slow);
}

VIRTUAL_TEST(throttle_has_a_timer_only_while_requests_wait)
{
    struct throttle throttle = { 0 };
    set_limits(&throttle, bursting);
    assert_int_equal(throttle.timer.heap_position, 0);
    struct client client = make_client(&throttle, REQUEST_READ, 4 * KIB);
    for (int i = 0; i < 3; i++)
        send_one(&client);
    assert_int_equal(throttle.timer.heap_position, 0);

    start_client(&client, 4);
    fiber_sleep(SECOND_NS);
    assert_int_not_equal(throttle.timer.heap_position, 0);
    stop_client(&client);
    assert_int_equal(throttle.timer.heap_position, 0);
}

static void nonsense_is_refused_naming_the_values(void **state)
{
    const struct {
        struct qos_limits limits;
        const char *first, *second;
    } cases[] = {
        { { .max_iops = 500, .burst_iops = 499 }, "burst of 499", "max of 500" },
        { { .burst_iops = 800 }, "burst of 800", "--max-iops" },
        { { .max_iops = UINT64_MAX }, "--max-iops 18446744073709551615", "100000000" },
        { { 1, QOS_MAX_IOPS + 1 }, "--burst-iops 100000001", "100000000" },
        { { 1, 2, 86401 }, "--burst-seconds 86401", "86400" },
        { { .max_bytes_per_second = 200 }, "--max-bandwidth 200 ", "200M" },
        { { .max_bytes_per_second = 2 * TIB }, "--max-bandwidth 2199023255552", "1099511627776" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct error error;
        struct qos_limits limits = cases[i].limits;
        assert_int_equal(qos_limits_check(&limits, &error), -EINVAL);
        assert_non_null(strstr(error.text, cases[i].first));
        assert_non_null(strstr(error.text, cases[i].second));
        assert_memory_equal(&limits, &cases[i].limits, sizeof limits);
    }
}

static void only_a_burst_gets_default_seconds(void **state)
{
    struct error error;
    struct qos_limits limits = { .max_iops = 100 };
    assert_int_equal(qos_limits_check(&limits, &error), 0);
    assert_int_equal(limits.burst_seconds, 0);
    limits.burst_iops = 100;
    assert_int_equal(qos_limits_check(&limits, &error), 0);
    assert_int_equal(limits.burst_seconds, 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(request_in_small_pieces_costs_what_it_would_whole),
        cmocka_unit_test(max_iops_hold_exactly_from_10_to_100000),
        cmocka_unit_test(requests_are_evenly_spaced),
        cmocka_unit_test(idle_time_earns_no_more_than_the_slack),
        cmocka_unit_test(uneven_client_still_gets_its_max),
        cmocka_unit_test(request_counts_once_for_each_64_kib_begun),
        cmocka_unit_test(flushes_and_trims_are_not_charged_by_size),
        cmocka_unit_test(stricter_of_bandwidth_and_iops_sets_the_pace),
        cmocka_unit_test(request_larger_than_a_seconds_allowance_completes),
        cmocka_unit_test(burst_starts_full_and_lasts_its_seconds),
        cmocka_unit_test(credit_is_earned_below_the_max_and_capped),
        cmocka_unit_test(change_does_not_give_back_spent_credit),
        cmocka_unit_test(highest_limits_do_not_overflow),
        cmocka_unit_test(change_applies_at_once_and_without_a_pause),
        cmocka_unit_test(users_share_equally_whatever_their_depth_or_size),
        cmocka_unit_test(unlimited_volume_never_waits_beside_a_throttled_one),
        cmocka_unit_test(throttle_has_a_timer_only_while_requests_wait),
        cmocka_unit_test(nonsense_is_refused_naming_the_values),
        cmocka_unit_test(only_a_burst_gets_default_seconds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
