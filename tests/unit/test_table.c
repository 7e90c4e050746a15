#include "map/page.h"
#include "map/table.h"
#include "tests/support/check.h"

enum { KEYS = 3000, STEPS = 20000 };

/* Most are short, and a few reach over many chunks. */
static struct key_range random_range(uint64_t *seed)
{
    uint64_t start = random_below(seed, KEYS);
    uint64_t length = 1 + random_below(seed, random_below(seed, 50) ? 4 : 600);
    return (struct key_range){ start, MIN(start + length, KEYS) };
}

static void check_neighbours(const struct table *table, const uint64_t *values, uint64_t key)
{
    int64_t from = key, up_to = key;
    while (from < KEYS && !values[from])
        from++;
    while (up_to >= 0 && !values[up_to])
        up_to--;
    const struct map_entry *next = table_from(table, key), *previous = table_up_to(table, key);
    assert_int_equal(next ? next->key : KEYS, from);
    assert_int_equal(previous ? (int64_t)previous->key : -1, up_to);
    if (next)
        assert_int_equal(next->address, values[from]);
}

static void a_table_agrees_with_an_array(void **state)
{
    struct table table = { 0 };
    uint64_t seed = 1, values[KEYS] = { 0 }, count = 0, most_chunks = 0;
    for (uint64_t step = 1; step <= STEPS; step++) {
        struct key_range range = random_range(&seed);
        bool erases = !random_below(&seed, 4);
        if (erases)
            table_erase(&table, range.start, range.end);
        for (uint64_t key = range.start; key < range.end; key++) {
            count += (values[key] == 0) - erases;
            values[key] = erases ? 0 : step;
            if (!erases)
                table_put(&table, (struct map_entry){ key, step });
        }
        assert_int_equal(table.entry_count, count);
        check_neighbours(&table, values, random_below(&seed, KEYS));
        most_chunks = MAX(most_chunks, table.chunk_count);
    }
    assert_true(most_chunks > 10);
    table_erase(&table, 0, UINT64_MAX);
    assert_int_equal(table_bytes(&table), 0);
    table_clear(&table);
}

static void a_leaf_is_searched_alike_whether_dense_sparse_or_layered(void **state)
{
    uint64_t seed = 1;
    for (unsigned round = 0; round < 200; round++) {
        struct map_page leaf = { .count = random_below(&seed, PAGE_ENTRIES + 1) };
        uint64_t oddity = 1 + random_below(&seed, 200), key = 3 * KEY_STEP;
        for (unsigned i = 0; i < leaf.count; i++) {
            const uint64_t odd_steps[] = { 1, 2 * KEY_STEP };
            key += random_below(&seed, oddity) ? KEY_STEP : odd_steps[random_below(&seed, 2)];
            leaf.entries[i].key = key;
        }
        for (uint64_t block_key = 0; block_key < key + 2 * KEY_STEP; block_key += KEY_STEP)
            for (uint64_t wanted = block_key; wanted < block_key + 4; wanted++)
                assert_int_equal(leaf_search(&leaf, wanted),
                                 entries_search(leaf.entries, leaf.count, wanted));
    }
}

static void a_sequential_stream_fills_its_chunks(void **state)
{
    struct table table = { 0 };
    for (uint64_t key = 0; key < 100000; key++)
        table_put(&table, (struct map_entry){ key });
    assert_true(table_bytes(&table) < 100000 * sizeof(struct map_entry) * 103 / 100);
    table_clear(&table);
}

static void ranges_agree_with_a_bitmap_and_never_touch(void **state)
{
    struct table ranges = { 0 };
    bool inside[KEYS + 1] = { 0 };
    uint64_t seed = 2;
    for (unsigned step = 0; step < STEPS; step++) {
        struct key_range range = random_range(&seed);
        bool adds = random_below(&seed, 2);
        (adds ? ranges_add : ranges_remove)(&ranges, range);
        for (uint64_t key = range.start; key < range.end; key++)
            inside[key] = adds;

        uint64_t key = random_below(&seed, KEYS), start = key, end;
        while (start < KEYS && !inside[start])
            start++;
        for (end = start; inside[end];)
            end++;
        while (start < KEYS && start && inside[start - 1])
            start--;
        struct key_range found = ranges_from(&ranges, key);
        assert_int_equal(found.start, start < KEYS ? start : UINT64_MAX);
        assert_int_equal(found.end, start < KEYS ? end : UINT64_MAX);
    }
    table_clear(&ranges);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_agrees_with_an_array),
        cmocka_unit_test(a_leaf_is_searched_alike_whether_dense_sparse_or_layered),
        cmocka_unit_test(a_sequential_stream_fills_its_chunks),
        cmocka_unit_test(ranges_agree_with_a_bitmap_and_never_touch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
