/* The arithmetic of placement, against a search that tries every choice. */
#include <stdlib.h>

#include "raid/spread.h"
#include "tests/support/check.h"

enum { ROUNDS = 1500 };

static unsigned below(unsigned *seed, unsigned limit)
{
    return rand_r(seed) % limit;
}

static struct spread any_spread(unsigned *seed, unsigned most_drives, unsigned most_extents)
{
    struct spread spread = { 2 + below(seed, most_drives - 1) };
    unsigned domains = 1 + below(seed, spread.count);
    for (unsigned i = 0; i < spread.count; i++) {
        spread.domains[i] = POOL_MAX_DRIVES - 1 - below(seed, domains);
        spread.stocks[i] = below(seed, most_extents + 1);
    }
    unsigned width = 1 + below(seed, MIN(spread.count, POOL_MAX_WIDTH));
    spread_set_shape(&spread, width, below(seed, MIN(width, 4)));
    return spread;
}

/* `drives` has a bit for each. */
static bool is_a_segment(const struct spread *spread, unsigned drives)
{
    unsigned counts[POOL_MAX_DRIVES] = { 0 };
    for (unsigned i = 0; i < spread->count; i++)
        if (drives >> i & 1 && (!spread->stocks[i] || ++counts[spread->domains[i]] > spread->limit))
            return false;
    return (unsigned)__builtin_popcount(drives) == spread->width;
}

static void add_to_stocks(struct spread *spread, unsigned drives, int extents)
{
    for (unsigned i = 0; i < spread->count; i++)
        spread->stocks[i] += drives >> i & 1 ? extents : 0;
}

static uint64_t search(struct spread *spread, unsigned from)
{
    uint64_t most = 0;
    for (unsigned drives = from; drives < 1u << spread->count; drives++) {
        if (!is_a_segment(spread, drives))
            continue;
        add_to_stocks(spread, drives, -1);
        uint64_t count = 1 + search(spread, drives);
        most = MAX(most, count);
        add_to_stocks(spread, drives, 1);
    }
    return most;
}

static void the_capacity_is_the_most_that_any_placement_reaches(void **state)
{
    unsigned seed = 1, limited = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct spread spread = any_spread(&seed, 6, 3), unlimited = spread;
        assert_int_equal(spread_capacity(&spread), search(&spread, 1));
        unlimited.limit = unlimited.width;
        limited += spread_capacity(&spread) < spread_capacity(&unlimited);
    }
    assert_true(limited > 10);
}

static void take_and_check(struct spread *spread, const double *rank)
{
    unsigned chosen[POOL_MAX_WIDTH], counts[POOL_MAX_DRIVES] = { 0 };
    bool taken[POOL_MAX_DRIVES] = { 0 };
    struct spread before = *spread;
    if (rank)
        spread_take_best(spread, rank, chosen);
    else
        spread_take_thriftily(spread, chosen);
    for (unsigned place = 0; place < spread->width; place++) {
        unsigned i = chosen[place];
        assert_false(taken[i]);
        taken[i] = true;
        assert_true(before.stocks[i] && spread->stocks[i] == before.stocks[i] - 1);
        assert_true(++counts[spread->domains[i]] <= spread->limit);
    }
}

static void every_segment_that_is_counted_can_be_placed_within_the_limit(void **state)
{
    unsigned seed = 2, strandings = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct spread spread = any_spread(&seed, round % 16 ? 14 : POOL_MAX_DATA_DRIVES, 20);
        for (uint64_t left = spread_capacity(&spread); left; left--) {
            double rank[POOL_MAX_DRIVES];
            for (unsigned i = 0; i < spread.count; i++)
                rank[i] = below(&seed, 100);
            struct spread careless = spread;
            take_and_check(&careless, rank);
            strandings += spread_capacity(&careless) < left - 1;
            take_and_check(&spread, NULL);
            assert_int_equal(spread_capacity(&spread), left - 1);
        }
    }
    assert_true(strandings > 100);
}

static void the_limit_holds_only_where_the_drives_allow_it(void **state)
{
    static const struct {
        const char *domains;
        unsigned width, parities, limit;
    } cases[] = {
        { "aabbcc", 6, 2, 2 },       { "aabbcc", 6, 1, 6 },       { "aabbcc", 3, 1, 1 },
        { "aaabbbcccddd", 8, 2, 2 }, { "aaabbbcccddd", 9, 2, 9 }, { "aaaaabc", 4, 2, 2 },
        { "aaaaabc", 5, 2, 5 },      { "aab", 3, 2, 2 },          { "abc", 3, 0, 3 },
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        struct spread spread = { 0 };
        for (const char *domain = cases[i].domains; *domain; domain++)
            spread.domains[spread.count++] = *domain;
        spread_set_shape(&spread, cases[i].width, cases[i].parities);
        assert_int_equal(spread.limit, cases[i].limit);
    }
}

static void the_largest_drives_do_not_overflow(void **state)
{
    struct spread spread = { POOL_MAX_DATA_DRIVES };
    for (unsigned i = 0; i < spread.count; i++) {
        spread.domains[i] = i < 2 ? i : 2;
        spread.stocks[i] = DRIVE_MAX_BYTES;
    }
    spread_set_shape(&spread, 4, 2);
    assert_int_equal(spread_capacity(&spread), DRIVE_MAX_BYTES);
    spread_set_shape(&spread, POOL_MAX_WIDTH, 2);
    assert_int_equal(spread_capacity(&spread), 4 * DRIVE_MAX_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_capacity_is_the_most_that_any_placement_reaches),
        cmocka_unit_test(every_segment_that_is_counted_can_be_placed_within_the_limit),
        cmocka_unit_test(the_limit_holds_only_where_the_drives_allow_it),
        cmocka_unit_test(the_largest_drives_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
