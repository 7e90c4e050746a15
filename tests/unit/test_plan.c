#include <string.h>

#include "pool/plan.h"
#include "tests/support/check.h"

static int plan_equal_drives(struct pool_shape shape, unsigned count, uint64_t bytes,
                             struct pool_plan *plan, struct error *error)
{
    uint64_t sizes[POOL_MAX_DATA_DRIVES + 1];
    for (unsigned i = 0; i < count; i++)
        sizes[i] = bytes;
    return pool_plan(&shape, sizes, NULL, count, plan, error);
}

static void most_of_the_nominal_capacity_is_usable(void **state)
{
    const uint64_t sizes[] = { 128 * MIB, 300 * MIB + 512, GIB, 4 * GIB, 960 * GIB, 20 * TIB };
    unsigned planned = 0;
    for (enum raid_level level = RAID_0; level <= RAID_60; level++) {
        for (unsigned count = 1; count <= POOL_MAX_DATA_DRIVES; count += 1 + count / 16 * 15) {
            for (size_t i = 0; i < ARRAY_COUNT(sizes); i++) {
                struct pool_plan plan;
                struct error error;
                if (plan_equal_drives((struct pool_shape){ level }, count, sizes[i], &plan, &error))
                    continue;
                planned++;
                double nominal = (double)(count * sizes[i]) * plan.data_columns / plan.shape.width;
                assert_true(plan.usable_bytes >= nominal * (sizes[i] >= 4 * GIB ? 0.80 : 0.65));
                assert_true(plan.usable_bytes < nominal);
                assert_in_range(plan.segment_count, 200, 65536);
                assert_true(plan_slack_segments(&plan) > 0);
            }
        }
    }
    assert_true(planned > 500);
}

static void levels_have_their_columns_and_spans(void **state)
{
    static const struct {
        struct pool_shape shape;
        unsigned drives, data, parity, spans;
    } cases[] = {
        { { RAID_0 }, 3, 3, 0, 1 },
        { { RAID_1 }, 3, 1, 2, 1 },
        { { RAID_5 }, 3, 2, 1, 1 },
        { { RAID_6 }, 24, 14, 2, 1 },
        { { RAID_7 }, 8, 5, 3, 1 },
        { { RAID_00 }, 4, 2, 0, 2 },
        { { RAID_10 }, 8, 1, 1, 4 },
        { { RAID_10, .width = 3 }, 6, 1, 2, 2 },
        { { RAID_60 }, 12, 4, 2, 2 },
        { { RAID_50, .spans = 3 }, 12, 3, 1, 3 },
        { { RAID_6, .width = 5 }, 9, 3, 2, 1 },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct pool_plan plan;
        struct error error;
        assert_int_equal(plan_equal_drives(cases[i].shape, cases[i].drives, GIB, &plan, &error), 0);
        assert_int_equal(plan.data_columns, cases[i].data);
        assert_int_equal(plan.parity_columns, cases[i].parity);
        assert_int_equal(plan.shape.spans, cases[i].spans);
    }
}

static void a_large_drive_counts_as_far_as_the_others_can_match_it(void **state)
{
    struct pool_plan plan;
    struct error error;
    const uint64_t sizes[] = { 100 * GIB, 10 * GIB, 10 * GIB, 20 * GIB };
    assert_int_equal(
        pool_plan(&(struct pool_shape){ RAID_5, .width = 3 }, sizes, NULL, 4, &plan, &error), 0);
    assert_int_equal(plan.nominal_bytes, 40 * GIB);
    assert_int_equal(pool_plan(&(struct pool_shape){ RAID_5 }, sizes, NULL, 4, &plan, &error), 0);
    assert_int_equal(plan.nominal_bytes, 30 * GIB);
}

static void a_shape_that_does_not_fit_is_refused_with_its_cause(void **state)
{
    static const struct {
        struct pool_shape shape;
        unsigned drives;
        const char *message;
    } cases[] = {
        { { RAID_6 }, 3, "needs at least 4 drives" },
        { { RAID_60 }, 7, "needs at least 8 drives" },
        { { RAID_10 }, 5, "sets of 2" },
        { { RAID_50 }, 7, "2 equal spans" },
        { { RAID_50, .spans = 4 }, 8, "3 drives in each span" },
        { { RAID_50, .spans = 1 }, 8, "use level 5" },
        { { RAID_5, .spans = 2 }, 8, "has no spans" },
        { { RAID_6, .width = 7 }, 6, "from 4 to 6" },
        { { RAID_1, .width = 2 }, 3, "all 3 drives" },
        { { RAID_1 }, 33, "at most 32" },
        { { RAID_0 }, 129, "at most 128" },
        { { RAID_5, .strip_bytes = 48 * KIB }, 3, "power of two" },
        { { RAID_5, .strip_bytes = 2 * MIB }, 3, "4K to 1M" },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct pool_plan plan;
        struct error error;
        assert_true(plan_equal_drives(cases[i].shape, cases[i].drives, GIB, &plan, &error) < 0);
        if (!strstr(error.text, cases[i].message))
            fail_msg("\"%s\" lacks \"%s\"", error.text, cases[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(most_of_the_nominal_capacity_is_usable),
        cmocka_unit_test(levels_have_their_columns_and_spans),
        cmocka_unit_test(a_large_drive_counts_as_far_as_the_others_can_match_it),
        cmocka_unit_test(a_shape_that_does_not_fit_is_refused_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
