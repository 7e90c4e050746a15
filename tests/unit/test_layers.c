/* The map under hundreds of layers, so that the versions of one block fill several leaves. Entries
 * are reservations, told apart by their checksums. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "tests/support/map_stand.h"
#include "tests/support/virtual_test.h"

enum { FAMILY = 7, BLOCKS = 48, VIEWERS = 500 };

struct viewer {
    struct layer *layer;     /* NULL if the place is free. */
    uint64_t values[BLOCKS]; /* 0 for zeros. */
};

struct bench {
    struct map_stand stand;
    struct viewer viewers[VIEWERS]; /* The first is never destroyed. */
    uint64_t last_value;
    unsigned death_rate;
    bool merging;
};

static struct bench *set_up(void)
{
    struct bench *bench = NEW(struct bench);
    bench->stand = map_stand_open();
    bench->viewers[0].layer =
        lineage_add(&bench->stand.map->lineage, FAMILY, 0, NO_LAYER, LAYER_OPEN);
    return bench;
}

static void WAITS tear_down(struct bench **bench)
{
    map_stand_close(&(*bench)->stand);
    free(*bench);
}

static struct layer *add_child(struct bench *bench, const struct layer *parent)
{
    return lineage_add(&bench->stand.map->lineage, FAMILY, family_free_id(parent->family),
                       parent->id, LAYER_OPEN);
}

static void change_blocks(struct bench *bench, struct viewer *viewer)
{
    uint64_t first = loop_random() % 2 ? 0 : loop_random() % BLOCKS;
    uint64_t end = first + 1 + loop_random() % (BLOCKS - first);
    bool trims = loop_random() % 4 == 0;
    if (trims)
        map_punch(bench->stand.map,
                  (struct map_hole){ { map_key(FAMILY, first), map_key(FAMILY, end) },
                                     viewer->layer->id });
    for (uint64_t block = first; block < end; block++) {
        viewer->values[block] = trims ? 0 : ++bench->last_value;
        if (!trims)
            map_put(bench->stand.map,
                    (struct map_entry){ layer_key(viewer->layer, block), ADDRESS_RESERVED,
                                        viewer->values[block] });
    }
}

/* Takes a snapshot of a volume, or makes a clone of a snapshot. */
static void branch(struct bench *bench, struct viewer *from, struct viewer *to)
{
    *to = *from;
    if (from->layer->state == LAYER_OPEN) {
        lineage_set_state(&bench->stand.map->lineage, to->layer, LAYER_SEALED);
        from->layer = add_child(bench, to->layer);
    } else {
        to->layer = add_child(bench, from->layer);
    }
}

static void destroy(struct bench *bench, struct viewer *viewer)
{
    lineage_set_state(&bench->stand.map->lineage, viewer->layer, LAYER_DEAD);
    viewer->layer = NULL;
}

static struct viewer *any_viewer(struct bench *bench)
{
    struct viewer *viewer = &bench->viewers[loop_random() % VIEWERS];
    return viewer->layer && loop_random() % 4 ? viewer : bench->viewers;
}

static void change_at_random(struct bench *bench)
{
    struct viewer *viewer = any_viewer(bench), *place = &bench->viewers[loop_random() % VIEWERS];
    if (viewer->layer->state == LAYER_OPEN)
        change_blocks(bench, viewer);
    if (!place->layer)
        branch(bench, viewer, place);
    else if (place != bench->viewers && loop_random() % 100 < bench->death_rate)
        destroy(bench, place);
}

static void WAITS check_viewer(struct bench *bench, const struct viewer *viewer)
{
    struct map_view view;
    for (uint64_t block = 0; block < BLOCKS && viewer->layer;) {
        int err = map_look(bench->stand.map, viewer->layer, block, &view);
        if (err == -ESTALE)
            continue;
        assert_int_equal(err, 0);
        for (uint64_t end = MIN(block + view.count, BLOCKS); block < end; block++)
            assert_int_equal(view.entry.address ? view.entry.checksum : 0, viewer->values[block]);
    }
}

static void WAITS use_during_merge(void *argument)
{
    struct bench *bench = argument;
    while (bench->merging) {
        check_viewer(bench, any_viewer(bench));
        change_at_random(bench);
        fiber_sleep(500 * MICROSECOND_NS);
    }
}

static void WAITS checkpoint(struct bench *bench, bool busy, enum merge_scope scope)
{
    struct latch users = { 0 };
    map_freeze(bench->stand.map);
    bench->merging = busy;
    latch_spawn(&users, use_during_merge, bench);
    map_stand_merge(&bench->stand, scope);
    bench->merging = false;
    latch_wait(&users);
    lineage_prune(&bench->stand.map->lineage);
}

/* Returns how many merges it took. */
static unsigned WAITS sweep_and_count(struct bench *bench)
{
    unsigned merges = 0;
    do
        checkpoint(bench, false, MERGE_CHANGES);
    while (++merges, lineage_is_sweeping(&bench->stand.map->lineage));

    AUTO_FREE unsigned *viewer_counts = NEW_ARRAY(unsigned, bench->last_value + 1);
    uint64_t seen = 0, stored = 0;
    for (const struct viewer *viewer = bench->viewers; viewer < bench->viewers + VIEWERS; viewer++)
        for (uint64_t block = 0; viewer->layer && block < BLOCKS; block++)
            seen += viewer->values[block] && !viewer_counts[viewer->values[block]]++;
    family_for_each(layer, bench->viewers->layer->family)
        stored += layer->tally.blocks;
    assert_int_equal(stored, seen);

    for (const struct viewer *viewer = bench->viewers; viewer < bench->viewers + VIEWERS;
         viewer++) {
        uint64_t visible = 0, exclusive = 0;
        if (!viewer->layer)
            continue;
        for (uint64_t block = 0; block < BLOCKS; block++) {
            visible += viewer->values[block] != 0;
            exclusive += viewer->values[block] && viewer_counts[viewer->values[block]] == 1;
        }
        assert_int_equal(layer_visible_blocks(viewer->layer), visible);
        assert_int_equal(viewer->layer->tally.exclusive,
                         viewer->layer->state == LAYER_SEALED ? exclusive : 0);
        check_viewer(bench, viewer);
    }
    return merges;
}

VIRTUAL_TEST(every_layer_sees_what_it_should_and_only_that_is_kept)
{
    CLEANUP(tear_down) struct bench *bench = set_up();
    unsigned longest_sweep = 0;
    for (unsigned round = 0; round < 24; round++) {
        bench->death_rate = round < 8 ? 5 : 100;
        for (uint64_t changes = loop_random() % 400; changes; changes--)
            change_at_random(bench);
        checkpoint(bench, true, round % 7 == 6 ? MERGE_REWRITE : MERGE_CHANGES);
        if (round % 4 == 3) {
            unsigned merges = sweep_and_count(bench);
            longest_sweep = MAX(longest_sweep, merges);
        }
    }
    assert_true(longest_sweep > 3);

    for (struct viewer *viewer = bench->viewers + 1; viewer < bench->viewers + VIEWERS; viewer++)
        if (viewer->layer)
            destroy(bench, viewer);
    sweep_and_count(bench);
    assert_int_equal(bench->stand.map->lineage.layer_count, 1);
    assert_int_equal(bench->viewers->layer->tally.masks, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layer_sees_what_it_should_and_only_that_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
