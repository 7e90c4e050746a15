#include <stdlib.h>

#include "common/alloc.h"
#include "tests/support/map_stand.h"
#include "tests/support/virtual_test.h"

/* Enough for three levels. Entries are reservations, told apart by their checksums. */
enum { BLOCKS = 60000 };

struct bench {
    struct map_stand stand;
    struct layer *layer;
    uint64_t values[BLOCKS]; /* 0 where there is no entry. */
    bool merging;
};

static struct bench *set_up(void)
{
    struct bench *bench = NEW(struct bench);
    bench->stand = map_stand_open();
    bench->layer = lineage_add(&bench->stand.map->lineage, 1, 0, NO_LAYER, LAYER_OPEN);
    return bench;
}

static void WAITS tear_down(struct bench **bench)
{
    map_stand_close(&(*bench)->stand);
    free(*bench);
}

static void set_blocks(struct bench *bench, uint64_t first, uint64_t count, uint64_t value)
{
    uint64_t end = MIN(first + count, BLOCKS);
    if (!value)
        map_punch(bench->stand.map,
                  (struct map_hole){ { map_key(1, first), map_key(1, end) }, NO_LAYER });
    for (uint64_t block = first; block < end; block++) {
        bench->values[block] = value;
        if (value)
            map_put(bench->stand.map,
                    (struct map_entry){ map_key(1, block), ADDRESS_RESERVED, value });
    }
}

static void change_at_random(struct bench *bench)
{
    uint64_t count = 1 + loop_random() % (loop_random() % 40 ? 3 : 3000);
    set_blocks(bench, loop_random() % BLOCKS, count, loop_random() % 3 ? loop_random() | 1 : 0);
}

/* Returns the next block that may differ. */
static uint64_t WAITS check_block(struct bench *bench, uint64_t block)
{
    struct map_view view;
    int err;
    while ((err = map_look(bench->stand.map, bench->layer, block, &view)) == -ESTALE)
        continue;
    assert_int_equal(err, 0);
    struct map_entry entry = view.entry;
    uint64_t end = MIN(BLOCKS, block + view.count);
    for (; block < end; block++) {
        assert_int_equal(entry.checksum, bench->values[block]);
        assert_int_equal(entry.address, bench->values[block] ? ADDRESS_RESERVED : ADDRESS_NONE);
    }
    return end;
}

static void WAITS merge(struct bench *bench, enum merge_scope scope)
{
    uint64_t pages = map_stand_merge(&bench->stand, scope);
    assert_int_equal(pages, bench->stand.map->tally.pages);
}

static void WAITS freeze_and_merge(struct bench *bench, enum merge_scope scope)
{
    map_freeze(bench->stand.map);
    merge(bench, scope);
}

static void WAITS use_during_merge(void *argument)
{
    struct bench *bench = argument;
    while (bench->merging) {
        check_block(bench, loop_random() % BLOCKS);
        change_at_random(bench);
        fiber_sleep(200 * MICROSECOND_NS);
    }
}

VIRTUAL_TEST(the_map_agrees_with_an_array_during_and_after_merges)
{
    CLEANUP(tear_down) struct bench *bench = set_up();
    unsigned tallest = 0;
    set_blocks(bench, 0, BLOCKS, 1);
    for (unsigned round = 0; round < 40; round++) {
        for (uint64_t changes = loop_random() % 300; changes; changes--)
            change_at_random(bench);
        uint64_t entries = 0;
        for (uint64_t block = 0; block < BLOCKS; block++)
            entries += bench->values[block] != 0;
        map_freeze(bench->stand.map);

        struct latch users = { 0 };
        bench->merging = true;
        for (int i = 0; i < 4; i++)
            latch_spawn(&users, use_during_merge, bench);
        merge(bench, round % 10 == 9 ? MERGE_REWRITE : MERGE_CHANGES);
        bench->merging = false;
        latch_wait(&users);

        assert_int_equal(bench->layer->tally.blocks, entries);
        assert_true(bench->stand.map->tally.pages <= entries / (PAGE_ENTRIES / 2 - 1) + 3);
        for (uint64_t block = 0; round % 4 == 0 && block < BLOCKS;)
            block = check_block(bench, block);
        tallest = MAX(tallest, bench->stand.map->height);
    }
    assert_int_equal(tallest, 3);
    assert_true(page_cache_bytes(bench->stand.map->cache) <= 256 * KIB);

    set_blocks(bench, 0, BLOCKS, 0);
    freeze_and_merge(bench, MERGE_CHANGES);
    assert_int_equal(bench->stand.map->height, 0);
    assert_int_equal(bench->stand.map->tally.pages, 0);
}

VIRTUAL_TEST(pages_stay_half_full_when_nearly_all_is_trimmed)
{
    CLEANUP(tear_down) struct bench *bench = set_up();
    set_blocks(bench, 0, BLOCKS, 1);
    freeze_and_merge(bench, MERGE_CHANGES);
    for (uint64_t start = 0; start < 4; start++) {
        for (uint64_t leaf = start; leaf * PAGE_ENTRIES < BLOCKS; leaf += 4)
            set_blocks(bench, leaf * PAGE_ENTRIES, PAGE_ENTRIES - 1, 0);
        freeze_and_merge(bench, MERGE_CHANGES);
    }
    assert_int_equal(bench->layer->tally.blocks, BLOCKS / PAGE_ENTRIES);
    assert_true(bench->stand.map->tally.pages <= 6);
}

VIRTUAL_TEST(relocation_empties_the_segments_that_are_leaving)
{
    CLEANUP(tear_down) struct bench *bench = set_up();
    set_blocks(bench, 0, BLOCKS, 1);
    freeze_and_merge(bench, MERGE_CHANGES);
    struct segment *segment =
        raid_segment_at(bench->stand.sim->raid, bench->stand.map->root.address);
    uint32_t id = segment->id;
    page_writer_close_segment(&bench->stand.writers.leaves);
    page_writer_close_segment(&bench->stand.writers.trunk);
    segment->use.fate = SEGMENT_DUE;
    freeze_and_merge(bench, MERGE_RELOCATE);
    assert_null(raid_segment(bench->stand.sim->raid, id));
    for (uint64_t block = 0; block < BLOCKS;)
        block = check_block(bench, block);
}

static uint64_t WAITS address_of(struct bench *bench, uint64_t block)
{
    struct map_view view;
    map_look(bench->stand.map, bench->layer, block, &view);
    return view.entry.address;
}

VIRTUAL_TEST(the_blocks_of_a_lost_page_are_lost_and_not_zeros_until_they_are_changed)
{
    CLEANUP(tear_down) struct bench *bench = set_up();
    set_blocks(bench, 0, BLOCKS, 1);
    freeze_and_merge(bench, MERGE_CHANGES);
    /* The first row holds the first two leaves, which have long left the cache. */
    sim_raid_ruin_row(bench->stand.sim, cell_address((struct cell){ .segment_id = 1 }));

    set_blocks(bench, 10, 1, 2);
    set_blocks(bench, 20, 1, 0);
    const enum merge_scope scopes[] = { MERGE_CHANGES, MERGE_REWRITE, MERGE_CHANGES };
    for (size_t i = 0; i < ARRAY_COUNT(scopes); i++) {
        assert_int_equal(address_of(bench, 0), ADDRESS_LOST);
        assert_int_equal(address_of(bench, 2 * PAGE_ENTRIES - 1), ADDRESS_LOST);
        check_block(bench, 10);
        check_block(bench, 20);
        check_block(bench, 2 * PAGE_ENTRIES);
        freeze_and_merge(bench, scopes[i]);
        assert_int_equal(bench->stand.map->damaged, i == 0);
    }
    assert_int_equal(bench->layer->tally.blocks, BLOCKS - 2 * PAGE_ENTRIES + 1);
}

VIRTUAL_TEST(a_trimmed_range_does_not_fall_to_a_neighbour_that_is_lost)
{
    const uint64_t trimmed_counts[] = { 1, 10 * PAGE_ENTRIES, BLOCKS };
    for (size_t i = 0; i < ARRAY_COUNT(trimmed_counts); i++) {
        CLEANUP(tear_down) struct bench *bench = set_up();
        set_blocks(bench, 0, BLOCKS, 1);
        freeze_and_merge(bench, MERGE_CHANGES);
        sim_raid_ruin_row(bench->stand.sim, cell_address((struct cell){ .segment_id = 1 }));
        set_blocks(bench, 2 * PAGE_ENTRIES, trimmed_counts[i], 0);
        freeze_and_merge(bench, MERGE_CHANGES);
        assert_int_equal(address_of(bench, 2 * PAGE_ENTRIES - 1), ADDRESS_LOST);
        check_block(bench, 2 * PAGE_ENTRIES);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_map_agrees_with_an_array_during_and_after_merges),
        cmocka_unit_test(pages_stay_half_full_when_nearly_all_is_trimmed),
        cmocka_unit_test(a_trimmed_range_does_not_fall_to_a_neighbour_that_is_lost),
        cmocka_unit_test(relocation_empties_the_segments_that_are_leaving),
        cmocka_unit_test(the_blocks_of_a_lost_page_are_lost_and_not_zeros_until_they_are_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
