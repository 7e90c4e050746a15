/* When the log's queue becomes a commit. The pool is a shell, with only a queue and a segment. */
#include "common/alloc.h"
#include "pool/internal.h"
#include "tests/support/virtual_test.h"

enum { MOST_CHANGES = 32 };

struct shell {
    struct pool pool;
    struct change changes[MOST_CHANGES];
};

static struct pool *open_shell(struct shell *shell, bool is_cleaning)
{
    static struct segment segment = { .kind = SEGMENT_COMMITS, .geometry = { 4, 2, 128, 64 } };
    shell->pool.log.head.segment = &segment;
    if (is_cleaning)
        packing_note_cleaning(&shell->pool.log.packing);
    return &shell->pool;
}

static void set_queue(struct shell *shell, unsigned change_count, uint64_t blocks_each)
{
    shell->pool.log.queue = (struct list){ 0 };
    for (unsigned i = 0; i < change_count; i++) {
        shell->changes[i] = (struct change){ RECORD_DATA, .count = blocks_each };
        list_append(&shell->pool.log.queue, &shell->changes[i].link);
    }
}

VIRTUAL_TEST(a_commit_waits_only_for_larger_ones_while_nothing_is_cleaned)
{
    AUTO_FREE struct shell *shell = NEW(struct shell);
    struct pool *pool = open_shell(shell, false);
    assert_false(packing_is_ready(pool, 0));
    set_queue(shell, 32, 1);
    assert_true(packing_begin_commit(pool, 0) >= 32);
    set_queue(shell, 1, 1);
    assert_false(packing_is_ready(pool, 32));
    assert_true(packing_is_ready(pool, 0));
}

VIRTUAL_TEST(while_the_mover_cleans_a_crowd_is_awaited_and_fills_whole_rows)
{
    AUTO_FREE struct shell *shell = NEW(struct shell);
    struct pool *pool = open_shell(shell, true);
    set_queue(shell, 32, 1);
    assert_int_equal(packing_begin_commit(pool, 0), 31);
    set_queue(shell, 20, 1);
    assert_false(packing_is_ready(pool, 0));
    set_queue(shell, 32, 1);
    assert_true(packing_is_ready(pool, 0));
    assert_int_equal(packing_begin_commit(pool, 0), 31);
}

VIRTUAL_TEST(a_crowd_that_does_not_come_is_awaited_briefly_and_once)
{
    AUTO_FREE struct shell *shell = NEW(struct shell);
    struct pool *pool = open_shell(shell, true);
    set_queue(shell, 32, 1);
    packing_begin_commit(pool, 0);
    set_queue(shell, 1, 1);
    assert_false(packing_is_ready(pool, 0));
    assert_true(condition_wait_until(&pool->log.work, loop_now_ns() + MILLISECOND_NS / 2));
    assert_true(packing_is_ready(pool, 0));
    packing_begin_commit(pool, 0);
    assert_true(packing_is_ready(pool, 0));
}

VIRTUAL_TEST(a_lone_writer_is_neither_cut_nor_kept_waiting)
{
    AUTO_FREE struct shell *shell = NEW(struct shell);
    struct pool *pool = open_shell(shell, true);
    set_queue(shell, 1, 64);
    assert_true(packing_begin_commit(pool, 0) >= 64);
    set_queue(shell, 1, 1);
    assert_true(packing_is_ready(pool, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_waits_only_for_larger_ones_while_nothing_is_cleaned),
        cmocka_unit_test(while_the_mover_cleans_a_crowd_is_awaited_and_fills_whole_rows),
        cmocka_unit_test(a_crowd_that_does_not_come_is_awaited_briefly_and_once),
        cmocka_unit_test(a_lone_writer_is_neither_cut_nor_kept_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
