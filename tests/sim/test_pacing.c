/* Writers that outrun the cleaner slow down and do not stop, in virtual time. */
#include "tests/support/tenants.h"
#include "tests/support/virtual_test.h"

static const struct pace flash = { 2, 100 * MICROSECOND_NS, 250 * MIB };
static const struct habit write_flood = { REQUEST_WRITE, 4 * KIB, 128 };

static uint64_t WAITS longest_pause_ms(const struct tenant *tenant, unsigned duration_ms)
{
    uint64_t longest = 0, pause = 0;
    for (unsigned step = 0; step < duration_ms; step++) {
        uint64_t before = tenant->operations;
        fiber_sleep(MILLISECOND_NS);
        pause = tenant->operations == before ? pause + 1 : 0;
        longest = MAX(longest, pause);
    }
    return longest;
}

VIRTUAL_TEST(writers_do_not_wait_for_the_moves_that_a_takeover_loses)
{
    struct arena *arena = arena_open(flash, 256 * MIB);
    struct lun *lun = arena_add_volume(arena, round_down(arena_usable_bytes(arena) / 8 * 7, MIB));
    const struct tenant *writer = arena_start(arena, lun, write_flood);
    arena_await_aging(arena);
    for (unsigned round = 0; round < 8; round++) {
        assert_in_range(longest_pause_ms(writer, 300 + 70 * round), 0, 15);
        arena_hand_over(arena, flash);
        writer = arena_start(arena, lun_find(arena->table, "v0"), write_flood);
    }
    arena_close(arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writers_do_not_wait_for_the_moves_that_a_takeover_loses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
