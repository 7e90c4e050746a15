/* Whom the evidence of crashes condemns, and how long the others wait. */
#include "export/probation.h"
#include "tests/support/virtual_test.h"

enum { TAG = 7 };

struct court {
    struct crash_evidence evidence;
    struct probation probation;
};

static const struct request poison = { REQUEST_WRITE, .offset = MIB, .length = BLOCK_BYTES },
                            slow = { REQUEST_READ, .offset = MIB, .length = BLOCK_BYTES },
                            other = { REQUEST_WRITE, .offset = 0, .length = BLOCK_BYTES };

static void kill_owner(struct court *court)
{
    probation_start(&court->probation, &court->evidence, "tank");
}

static void crash_owner(struct court *court)
{
    court->evidence.crashed = true;
    kill_owner(court);
}

/* Returns how long the request has waited. */
static uint64_t WAITS enter(struct court *court, const struct request *request)
{
    uint64_t began_ns = loop_now_ns();
    assert_int_equal(probation_enter(&court->probation, "tank/db", TAG, request), 0);
    return loop_now_ns() - began_ns;
}

static bool WAITS is_condemned(struct court *court, uint64_t tag, const struct request *request)
{
    int err = probation_enter(&court->probation, "tank/db", tag, request);
    if (!err)
        probation_leave(&court->probation, request);
    return err == -EIO;
}

VIRTUAL_TEST(only_the_very_request_is_condemned_and_only_for_a_time)
{
    struct court court = { 0 };
    crash_owner(&court);
    assert_int_equal(enter(&court, &poison), PROBATION_PAUSE_NS);
    crash_owner(&court);
    assert_true(is_condemned(&court, TAG, &poison));
    assert_false(is_condemned(&court, TAG + 1, &poison));
    assert_false(is_condemned(&court, TAG, &slow) || is_condemned(&court, TAG, &other));

    fiber_sleep(CONDEMNED_NS / 2);
    kill_owner(&court);
    assert_true(is_condemned(&court, TAG, &poison));
    assert_false(crash_evidence_is_stale(&court.evidence));
    fiber_sleep(CONDEMNED_NS / 2);
    assert_false(is_condemned(&court, TAG, &poison));
    assert_true(crash_evidence_is_stale(&court.evidence));
}

VIRTUAL_TEST(request_that_has_ended_or_was_killed_is_not_blamed_for_a_later_crash)
{
    struct court court = { 0 };
    crash_owner(&court);
    enter(&court, &other);
    probation_leave(&court.probation, &other);
    crash_owner(&court);
    enter(&court, &poison);
    kill_owner(&court);
    crash_owner(&court);
    assert_false(is_condemned(&court, TAG, &other) || is_condemned(&court, TAG, &poison));
}

VIRTUAL_TEST(slow_request_holds_others_up_for_one_turn_and_gets_nobody_condemned_at_once)
{
    struct court court = { 0 };
    crash_owner(&court);
    enter(&court, &slow);
    assert_int_equal(enter(&court, &poison), PROBATION_TURN_NS);
    crash_owner(&court);

    enter(&court, &slow);
    assert_int_equal(enter(&court, &poison), 2 * PROBATION_TURN_NS);
    crash_owner(&court);
    assert_true(is_condemned(&court, TAG, &poison));
    assert_false(is_condemned(&court, TAG, &slow));
}

VIRTUAL_TEST(requests_run_together_again_once_probation_is_over)
{
    struct court court = { 0 };
    crash_owner(&court);
    fiber_sleep(10 * PROBATION_NS);
    enter(&court, &slow);
    assert_int_equal(enter(&court, &other), PROBATION_TURN_NS);
    probation_leave(&court.probation, &other);

    fiber_sleep(PROBATION_NS);
    assert_int_equal(enter(&court, &other) + enter(&court, &poison), 0);
}

static void WAITS interrupt(void *probation)
{
    probation_interrupt(probation);
}

VIRTUAL_TEST(closing_waits_for_no_turn)
{
    struct court court = { 0 };
    crash_owner(&court);
    uint64_t began_ns = loop_now_ns();
    fiber_spawn(interrupt, &court.probation);
    assert_int_equal(probation_enter(&court.probation, "tank/db", TAG, &other), -ESHUTDOWN);
    assert_int_equal(loop_now_ns(), began_ns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_very_request_is_condemned_and_only_for_a_time),
        cmocka_unit_test(request_that_has_ended_or_was_killed_is_not_blamed_for_a_later_crash),
        cmocka_unit_test(
            slow_request_holds_others_up_for_one_turn_and_gets_nobody_condemned_at_once),
        cmocka_unit_test(requests_run_together_again_once_probation_is_over),
        cmocka_unit_test(closing_waits_for_no_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
