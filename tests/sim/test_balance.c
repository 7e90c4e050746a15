/* How a rebuild and the hosts share drives of a finite speed, in virtual time.
 * LUND_TEST_LOG=1 prints every measurement. */
#include <stdlib.h>

#include "pool/members.h"
#include "pool/tasks.h"
#include "runtime/log.h"
#include "tests/support/tenants.h"
#include "tests/support/virtual_test.h"

#define DRIVE_BYTES (512 * MIB)
#define PERIOD_NS (5 * SECOND_NS)

static const struct pace disk = { 1, 4 * MILLISECOND_NS, 50 * MIB };

#define assert_at_least(value, least) assert_in_range((uint64_t)(value), (uint64_t)(least), NEVER)

struct repair {
    struct arena *arena;
    struct lun *db, *other;
    struct sim_drive *heir;
};

static struct repair WAITS open_degraded(uint64_t other_bytes)
{
    struct repair repair = { arena_open(disk, DRIVE_BYTES),
                             .heir = sim_drive_create("heir", DRIVE_BYTES) };
    repair.db = arena_add_volume(repair.arena, 32 * MIB);
    repair.other = arena_add_volume(repair.arena, other_bytes);
    assert_int_equal(pool_fail_drive(repair.arena->pool, 0, &(struct error){ 0 }), 0);
    return repair;
}

static void WAITS start_rebuild(const struct repair *repair)
{
    struct device *device = paced_device_open(sim_drive_open(repair->heir), disk);
    assert_int_equal(pool_replace_drive(repair->arena->pool, 0, device, &(struct error){ 0 }), 0);
}

static void WAITS close_repair(const struct repair *repair)
{
    arena_close(repair->arena);
    sim_drive_destroy(repair->heir);
}

struct rates {
    double iops, rebuilt_bytes;
};

static struct rates WAITS measure(const struct repair *repair)
{
    struct pool *pool = repair->arena->pool;
    fiber_sleep(PERIOD_NS / 5);
    uint64_t done_bytes = pool_task(pool, TASK_REBUILD).done_bytes;
    double iops = arena_measure(repair->arena, PERIOD_NS);
    done_bytes = pool_task(pool, TASK_REBUILD).done_bytes - done_bytes;
    struct rates rates = { iops, (double)done_bytes * SECOND_NS / PERIOD_NS };
    log_info("Rebuilt: %.1f MiB/s", rates.rebuilt_bytes / MIB);
    return rates;
}

static void WAITS set_share(const struct repair *repair, unsigned percent)
{
    struct upkeep_settings settings = { percent };
    assert_int_equal(pool_set_upkeep(repair->arena->pool, settings, &(struct error){ 0 }), 0);
}

static void WAITS check_balance(struct habit habit, bool with_minimum)
{
    struct repair repair = open_degraded(1400 * MIB);
    struct arena *arena = repair.arena;
    const struct tenant *db =
        arena_start(arena, repair.db, (struct habit){ habit.operation, 4 * KIB, 32 });
    arena_start(arena, repair.other, habit);
    struct rates degraded = measure(&repair);
    double minimum = with_minimum ? 0.5 * degraded.iops : 0;
    set_limits_of(repair.db, (struct qos_limits){ .min_iops = (uint64_t)minimum });

    start_rebuild(&repair);
    struct rates loaded = measure(&repair);
    assert_at_least(loaded.iops, 0.7 * degraded.iops);
    assert_at_least(db->iops, 0.95 * minimum);
    set_share(&repair, 5);
    struct rates gentle = measure(&repair);
    assert_at_least(gentle.iops, loaded.iops);
    assert_at_least(loaded.rebuilt_bytes, 2 * gentle.rebuilt_bytes);
    set_share(&repair, 100);
    measure(&repair);
    assert_at_least(db->iops, 0.95 * minimum);

    arena_stop_all(arena);
    fiber_sleep(PERIOD_NS / 5);
    struct task_report task = pool_task(arena->pool, TASK_REBUILD);
    uint64_t began_ns = loop_now_ns();
    while (task_is_under_way(pool_task(arena->pool, TASK_REBUILD).state))
        fiber_sleep(10 * MILLISECOND_NS);
    double idle_bytes = (double)(task.total_bytes - task.done_bytes) * SECOND_NS /
                        (double)(loop_now_ns() - began_ns);
    log_info("Idle: %.1f MiB/s", idle_bytes / MIB);
    /* Each byte that the new drive gets stands for four of data. A copy writes a MiB at a time. */
    if (habit.operation == REQUEST_READ)
        assert_at_least(idle_bytes / 4, 0.7 * MIB / (0.004 + 1.0 / 50));
    assert_at_least(loaded.rebuilt_bytes, 0.2 * idle_bytes);
    close_repair(&repair);
}

VIRTUAL_TEST(readers_and_a_rebuild_each_keep_their_part)
{
    check_balance((struct habit){ REQUEST_READ, 4 * KIB, 64 }, false);
}

VIRTUAL_TEST(minimums_hold_during_a_rebuild)
{
    check_balance((struct habit){ REQUEST_READ, 4 * KIB, 128 }, true);
}

VIRTUAL_TEST(writers_and_a_rebuild_each_keep_their_part)
{
    check_balance((struct habit){ REQUEST_WRITE, 4 * KIB, 32 }, false);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(readers_and_a_rebuild_each_keep_their_part),
        cmocka_unit_test(minimums_hold_during_a_rebuild),
        cmocka_unit_test(writers_and_a_rebuild_each_keep_their_part),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
