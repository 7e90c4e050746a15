#include "drive/flush_size.h"
#include "tests/support/check.h"

/* Flushes at the size that it asks for, and returns how long the last took. */
static uint64_t settle(struct flush_size *size, uint64_t fixed_ns, uint64_t ns_per_mib)
{
    uint64_t took_ns = 0;
    for (int i = 0; i < 100; i++) {
        took_ns = fixed_ns + ns_per_mib * flush_size_bytes(size) / MIB;
        flush_size_adapt(size, took_ns, flush_size_bytes(size));
    }
    return took_ns;
}

static void quick_flushes_stay_large(void **state)
{
    struct flush_size size = {};
    settle(&size, MILLISECOND_NS, 0);
    assert_int_equal(flush_size_bytes(&size), MAX_FLUSH_BYTES);
}

static void flushes_that_take_time_by_the_byte_become_brief(void **state)
{
    struct flush_size size = {};
    assert_in_range(settle(&size, MILLISECOND_NS, MILLISECOND_NS), 5 * MILLISECOND_NS,
                    10 * MILLISECOND_NS);
    settle(&size, MILLISECOND_NS, 0);
    assert_int_equal(flush_size_bytes(&size), MAX_FLUSH_BYTES);
}

static void one_quick_flush_does_not_keep_them_long(void **state)
{
    struct flush_size size = {};
    flush_size_adapt(&size, 20 * MILLISECOND_NS, MAX_FLUSH_BYTES);
    assert_in_range(settle(&size, MILLISECOND_NS, MILLISECOND_NS / 2), 5 * MILLISECOND_NS,
                    10 * MILLISECOND_NS);
}

static void flushes_that_are_slow_at_any_size_stay_rare(void **state)
{
    struct flush_size size = {};
    flush_size_adapt(&size, SECOND_NS, MAX_FLUSH_BYTES);
    for (int i = 0; i < 10; i++) {
        settle(&size, 50 * MILLISECOND_NS, 0);
        assert_in_range(flush_size_bytes(&size), MAX_FLUSH_BYTES / 5, MAX_FLUSH_BYTES);
    }
}

static void small_flushes_of_hosts_change_nothing(void **state)
{
    struct flush_size size = {};
    for (int i = 0; i < 100; i++)
        flush_size_adapt(&size, 50 * MILLISECOND_NS, i * BLOCK_BYTES);
    assert_int_equal(flush_size_bytes(&size), MAX_FLUSH_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quick_flushes_stay_large),
        cmocka_unit_test(flushes_that_take_time_by_the_byte_become_brief),
        cmocka_unit_test(one_quick_flush_does_not_keep_them_long),
        cmocka_unit_test(flushes_that_are_slow_at_any_size_stay_rare),
        cmocka_unit_test(small_flushes_of_hosts_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
