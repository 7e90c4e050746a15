/* What an aged, large or fragmented pool asks of its drives, in virtual time. */
#include <stdlib.h>

#include "pool/pool.h"
#include "tests/support/costs.h"
#include "tests/support/virtual_test.h"

VIRTUAL_TEST(a_write_to_an_aged_pool_costs_less_than_one_request)
{
    struct write_cost cost = cost_of_aged_writes(128 * MIB);
    assert_true(cost.moved_blocks > 0.3);
    assert_true(cost.moved_blocks < 1.25); /* It is 1.4 if commits are not packed. */
    assert_true(cost.requests < 1);
}

/* In a tiny pool, checkpoints come too often for that. */
VIRTUAL_TEST(a_write_to_an_aged_pool_costs_less_than_20_kib)
{
    struct write_cost cost = cost_of_aged_writes(GIB);
    assert_true(cost.moved_blocks > 0.3);
    assert_true(cost.read_kib + cost.written_kib < 20);
}

VIRTUAL_TEST(a_large_map_costs_hard_disks_few_seeks)
{
    struct write_cost cost = cost_of_a_large_map(32 * GIB);
    assert_true(cost.read_kib > 1);
    assert_true(cost.seeks < 0.2);
}

VIRTUAL_TEST(an_idle_pool_on_hard_disks_defragments_and_then_rests)
{
    struct reading_rates rates = rates_of_sequential_reads(128 * MIB);
    assert_true(rates.scattered < 0.1 * rates.fresh);
    assert_true(rates.rested > 0.7 * rates.fresh);
    assert_int_equal(rates.later_requests, 0);
}

VIRTUAL_TEST(max_log_bounds_what_recovery_reads)
{
    double bounded_mib = cost_of_recovery(POOL_MIN_LOG_BYTES);
    assert_true(bounded_mib < 48);
    assert_true(cost_of_recovery(POOL_DEFAULT_LOG_BYTES) > 2 * bounded_mib);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_to_an_aged_pool_costs_less_than_one_request),
        cmocka_unit_test(an_idle_pool_on_hard_disks_defragments_and_then_rests),
        cmocka_unit_test(max_log_bounds_what_recovery_reads),
    };
    const struct CMUnitTest long_tests[] = {
        cmocka_unit_test(a_write_to_an_aged_pool_costs_less_than_20_kib),
        cmocka_unit_test(a_large_map_costs_hard_disks_few_seeks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
