/* Minimums and shares over the real engine, on drives of a finite speed, in virtual time. The pool
 * "without QoS" is the same load on a single volume, which the scheduler never holds back.
 * LUND_TEST_LOG=1 prints every measurement. */
#include <stdlib.h>

#include "drive/guard.h"
#include "export/nbd/memory.h"
#include "peer/mirror.h"
#include "tests/support/tenants.h"
#include "tests/support/virtual_test.h"

/* A kind of drive, and how long a load on it takes to settle and to measure. */
struct kind {
    struct pace pace;
    uint64_t period_ns;
    unsigned enough; /* A queue depth that keeps six of them busy. */
};

#define DISK_PACE 1, 4 * MILLISECOND_NS, 150 * MIB
static const struct kind disk = { { DISK_PACE }, 3 * SECOND_NS, 32 };
/* Deep queues take many seconds to gather at the busiest disk, and until then do better. */
static const struct kind steady_disk = { { DISK_PACE }, 20 * SECOND_NS, 32 };
static const struct kind flash = { { 2, 100 * MICROSECOND_NS, 250 * MIB }, SECOND_NS / 8, 32 };
/* Slow to answer but very parallel, like storage across a network. */
static const struct kind remote = { { 16, 5 * MILLISECOND_NS, 100 * MIB }, SECOND_NS, 128 };
static const struct pace ssd = { 8, 100 * MICROSECOND_NS, 500 * MIB };
static const struct kind *const kinds[] = { &disk, &flash, &remote };

static const struct habit read_flood = { REQUEST_READ, 4 * KIB, 128 };
static const struct habit write_flood = { REQUEST_WRITE, 4 * KIB, 128 };
static const struct habit large_reads = { REQUEST_READ, MIB, 8 };
static const struct habit large_writes = { REQUEST_WRITE, MIB, 8 };

#define assert_at_least(value, least) assert_in_range((uint64_t)(value), (uint64_t)(least), NEVER)
#define assert_at_most(value, most) assert_in_range((uint64_t)(value), 0, (uint64_t)(most))
#define assert_near(value, target, error)                                                          \
    assert_in_range((uint64_t)(value), (uint64_t)((target) * (1 - (error))),                       \
                    (uint64_t)((target) * (1 + (error))))

/* A volume to protect, and others to flood. */
struct contest {
    const struct kind *kind;
    struct arena *arena;
    struct lun *db, *others[ARENA_MAX_TENANTS - 1];
    unsigned other_count;
};

static struct contest WAITS open_contest(const struct kind *kind, unsigned other_count)
{
    struct contest contest = { kind, arena_open(kind->pace, 512 * MIB),
                               .other_count = other_count };
    contest.db = arena_add_volume(contest.arena, 32 * MIB);
    for (unsigned i = 0; i < other_count; i++)
        contest.others[i] = arena_add_volume(contest.arena, (other_count > 3 ? 4 : 32) * MIB);
    return contest;
}

static double WAITS settle_and_measure(const struct contest *contest)
{
    fiber_sleep(contest->kind->period_ns / 2);
    return arena_measure(contest->arena, contest->kind->period_ns);
}

static double WAITS total_without_qos(const struct contest *contest, struct habit own,
                                      struct habit flood)
{
    arena_start(contest->arena, contest->db, own);
    for (unsigned i = 0; i < MIN(contest->other_count, 3); i++)
        arena_start(contest->arena, contest->db, flood);
    double total = settle_and_measure(contest);
    arena_stop_all(contest->arena);
    return total;
}

static double WAITS read_capacity(const struct contest *contest)
{
    return total_without_qos(contest, read_flood, read_flood);
}

/* Gives the tenant of the protected volume. Those of the floods follow it. */
static struct tenant *start_contest(const struct contest *contest, struct habit own,
                                    struct habit flood)
{
    struct tenant *db = arena_start(contest->arena, contest->db, own);
    for (unsigned i = 0; i < contest->other_count; i++)
        arena_start(contest->arena, contest->others[i], flood);
    return db;
}

static struct habit reads(unsigned depth)
{
    return (struct habit){ REQUEST_READ, 4 * KIB, depth };
}

static void WAITS set_minimum(struct lun *lun, double iops)
{
    set_limits_of(lun, (struct qos_limits){ .min_iops = (uint64_t)iops });
}

/* The volume falls well short of `minimum` without it, and gets it with it. Gives the total. */
static double WAITS check_floor(const struct contest *contest, struct habit own, struct habit flood,
                                double minimum)
{
    const struct tenant *db = start_contest(contest, own, flood);
    settle_and_measure(contest);
    assert_at_most(db->iops, 0.9 * minimum);

    set_minimum(contest->db, minimum);
    double total = settle_and_measure(contest);
    assert_at_least(db->iops, 0.95 * minimum);
    assert_int_equal(lun_table_minimums_percent(contest->arena->table), 100);
    return total;
}

VIRTUAL_TEST(minimum_holds_against_deeper_queues_and_the_total_stays)
{
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        /* Long enough for the window to grow and shrink several times. */
        struct kind patient = *kinds[i];
        patient.period_ns *= 6;
        struct contest contest = open_contest(&patient, 3);
        double capacity = read_capacity(&contest);
        double total = check_floor(&contest, reads(kinds[i]->enough), read_flood, 0.7 * capacity);
        assert_at_least(total, 0.85 * capacity);
        arena_close(contest.arena);
    }
}

VIRTUAL_TEST(minimum_holds_against_sixty_floods)
{
    struct contest contest = open_contest(&steady_disk, 60);
    double capacity = read_capacity(&contest);
    assert_at_least(check_floor(&contest, reads(32), reads(64), 0.7 * capacity), 0.85 * capacity);
    for (unsigned i = 1; i <= 60; i++)
        assert_at_least(contest.arena->tenants[i].operations, 1);
    arena_close(contest.arena);
}

VIRTUAL_TEST(minimum_of_reads_holds_against_writes_and_large_requests)
{
    /* On disks, the log's batching keeps small writes from being a threat in the first place. */
    const struct habit floods[] = { write_flood, large_writes, large_reads };
    for (size_t i = 1; i < 2 * ARRAY_COUNT(floods); i++) {
        /* Long enough to hold several checkpoints and flushes. */
        struct kind kind = i % 2 ? flash : steady_disk;
        kind.period_ns *= i % 2 && i > 1 ? 4 : 1;
        struct contest contest = open_contest(&kind, 3);
        double capacity = read_capacity(&contest);
        double flood_capacity = total_without_qos(&contest, floods[i / 2], floods[i / 2]);
        double total = check_floor(&contest, reads(32), floods[i / 2], 0.7 * capacity);
        /* Operations of different kinds do not add up, but parts of the pool's time do. */
        double own = contest.arena->tenants[0].iops;
        assert_at_least(100 * (own / capacity + (total - own) / flood_capacity), 85);
        arena_close(contest.arena);
    }
}

VIRTUAL_TEST(minimum_of_writes_holds_against_reads_and_large_writes)
{
    const struct habit own = { REQUEST_WRITE, 4 * KIB, 32 };
    const struct habit floods[] = { large_writes, large_reads, read_flood };
    for (size_t i = 0; i < 2 * ARRAY_COUNT(floods); i++) {
        struct contest contest = open_contest(i % 2 ? &flash : &disk, 3);
        arena_start(contest.arena, contest.db, own);
        double alone = settle_and_measure(&contest);
        arena_stop_all(contest.arena);
        check_floor(&contest, own, floods[i / 2], 0.7 * alone);
        arena_close(contest.arena);
    }
}

static void WAITS lose_a_drive(const struct contest *contest)
{
    sim_drive_disconnect(contest->arena->drives[0]);
    read_capacity(contest);
    assert_int_equal(arena_report(contest->arena).state, POOL_DEGRADED);
}

VIRTUAL_TEST(minimum_holds_in_a_degraded_pool)
{
    struct contest contest = open_contest(&steady_disk, 3);
    lose_a_drive(&contest);
    double capacity = read_capacity(&contest);
    assert_at_least(check_floor(&contest, reads(32), read_flood, 0.7 * capacity), 0.85 * capacity);
    arena_close(contest.arena);
}

/* Over the next ten seconds. */
static size_t depth_of(const struct drive *drive)
{
    return drive->device ? paced_device_depth(guard_inner(guard_of(drive->device))) : 0;
}

static size_t WAITS deepest_drive_queue(const struct arena *arena)
{
    size_t deepest = 0;
    for (int step = 0; step < 1000; step++) {
        fiber_sleep(10 * MILLISECOND_NS);
        for (unsigned id = 0; id < ARENA_DRIVES; id++)
            deepest = MAX(deepest, depth_of(pool_drive(arena->pool, id)));
    }
    return deepest;
}

static void WAITS check_floor_against_cleaner(bool degraded)
{
    struct contest contest = { &steady_disk, arena_open(disk.pace, 128 * MIB), .other_count = 1 };
    contest.db = arena_add_volume(contest.arena, 32 * MIB);
    struct lun *rival = arena_add_volume(contest.arena, 16 * MIB);
    contest.others[0] =
        arena_add_volume(contest.arena, arena_usable_bytes(contest.arena) - 80 * MIB);
    if (degraded)
        lose_a_drive(&contest);
    double capacity = read_capacity(&contest);
    arena_start(contest.arena, contest.others[0], write_flood);
    while (arena_report(contest.arena).moved_blocks < 20000)
        fiber_sleep(SECOND_NS);
    arena_stop_all(contest.arena);

    /* The cleaner alone takes too little for the minimum to matter. */
    arena_start(contest.arena, rival, reads(8));
    check_floor(&contest, reads(32), write_flood, 0.85 * capacity);
    uint64_t moved = arena_report(contest.arena).moved_blocks;
    settle_and_measure(&contest);
    assert_at_least(contest.arena->tenants[1].iops, 0.95 * 0.85 * capacity);
    assert_at_least(contest.arena->tenants[2].operations, 100);
    assert_at_least(arena_report(contest.arena).moved_blocks, moved + 500);
    assert_at_most(deepest_drive_queue(contest.arena), 48);
    arena_close(contest.arena);
}

VIRTUAL_TEST(minimum_holds_against_the_cleaner)
{
    check_floor_against_cleaner(false);
    check_floor_against_cleaner(true);
}

VIRTUAL_TEST(minimum_does_not_slow_the_cleaner_that_its_writes_wait_for)
{
    struct contest contest = { &remote, arena_open(remote.pace, 128 * MIB) };
    contest.db = arena_add_volume(contest.arena, arena_usable_bytes(contest.arena) - 32 * MIB);
    const struct tenant *writer = arena_start(contest.arena, contest.db, write_flood);
    arena_start(contest.arena, contest.db, reads(4));
    while (arena_report(contest.arena).moved_blocks < 200000)
        fiber_sleep(SECOND_NS);
    double total = arena_measure(contest.arena, 20 * SECOND_NS), without = writer->iops;
    set_minimum(contest.db, 10 * total);
    arena_measure(contest.arena, 20 * SECOND_NS);
    assert_at_least(writer->iops, 0.92 * without);
    arena_close(contest.arena);
}

VIRTUAL_TEST(minimum_of_writes_holds_when_the_cleaner_sets_the_pace)
{
    struct contest contest = { &(struct kind){ .period_ns = 2 * SECOND_NS },
                               arena_open(flash.pace, 256 * MIB), .other_count = 1 };
    uint64_t volume_bytes = round_down(arena_usable_bytes(contest.arena) / 16 * 7, MIB);
    contest.db = arena_add_volume(contest.arena, volume_bytes);
    contest.others[0] = arena_add_volume(contest.arena, volume_bytes);
    arena_start(contest.arena, contest.db, write_flood);
    arena_start(contest.arena, contest.others[0], write_flood);
    arena_await_aging(contest.arena);
    double capacity = settle_and_measure(&contest);
    arena_stop_all(contest.arena);
    check_floor(&contest, write_flood, (struct habit){ REQUEST_WRITE, 4 * KIB, 512 },
                0.7 * capacity);
    arena_close(contest.arena);
}

VIRTUAL_TEST(unused_minimum_goes_to_the_others_at_once)
{
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        struct contest contest = open_contest(kinds[i], 3);
        double capacity = read_capacity(&contest);
        set_minimum(contest.db, 0.7 * capacity);
        struct tenant *db = start_contest(&contest, reads(kinds[i]->enough), read_flood);
        settle_and_measure(&contest);
        tenant_stop(db);
        assert_at_least(arena_measure(contest.arena, 200 * MILLISECOND_NS), 0.8 * capacity);

        /* With one request at a time it can never have its minimum, and is no reason to wait. */
        arena_start(contest.arena, contest.db, reads(1));
        assert_at_least(settle_and_measure(&contest), 0.85 * capacity);
        assert_int_equal(lun_table_minimums_percent(contest.arena->table), 100);
        arena_close(contest.arena);
    }
}

VIRTUAL_TEST(sharing_costs_writers_little)
{
    const struct habit floods[] = { large_writes, write_flood };
    for (size_t i = 0; i < ARRAY_COUNT(kinds) * ARRAY_COUNT(floods); i++) {
        struct contest contest = open_contest(kinds[i / 2], 3);
        double without_qos = total_without_qos(&contest, floods[i % 2], floods[i % 2]);
        start_contest(&contest, floods[i % 2], floods[i % 2]);
        assert_at_least(settle_and_measure(&contest), 0.85 * without_qos);
        arena_close(contest.arena);
    }
}

static void WAITS check_equal_shares(const struct kind *kind, struct habit habit)
{
    struct contest contest = open_contest(kind, 1);
    const struct tenant *db = start_contest(&contest, habit, habit);
    for (int connection = 1; connection < 8; connection++)
        arena_start(contest.arena, contest.others[0], habit);
    double total = settle_and_measure(&contest);
    assert_near(db->iops, total / 2, 0.05);

    set_minimum(contest.db, 0.4 * total);
    double before = total;
    total = settle_and_measure(&contest);
    assert_at_least(total, 0.85 * before);
    double minimum = (double)lun_record(contest.db)->settings.limits.min_iops;
    assert_near(db->iops, minimum + (total - minimum) / 2, 0.05);
    arena_close(contest.arena);
}

VIRTUAL_TEST(beyond_minimums_volumes_share_equally_whatever_their_connections)
{
    check_equal_shares(&disk, reads(64));
    check_equal_shares(&disk, large_writes);
    check_equal_shares(&flash, reads(64));
    check_equal_shares(&flash, (struct habit){ REQUEST_WRITE, 4 * KIB, 512 });
}

VIRTUAL_TEST(oversubscribed_minimums_shrink_in_proportion_and_nobody_starves)
{
    struct contest contest = open_contest(&disk, 3);
    double capacity = read_capacity(&contest);
    set_minimum(contest.db, capacity);
    set_minimum(contest.others[0], capacity * 2 / 3);
    set_minimum(contest.others[1], capacity / 3);
    const struct tenant *tenants = start_contest(&contest, reads(32), read_flood);
    double total = settle_and_measure(&contest);
    assert_at_least(total, 0.85 * capacity);
    assert_near(tenants[0].iops, 3 * tenants[2].iops, 0.03);
    assert_near(tenants[1].iops, 2 * tenants[2].iops, 0.03);
    assert_at_least(tenants[3].iops, 0.015 * total);
    assert_near(lun_table_minimums_percent(contest.arena->table), 100 * tenants[0].iops / capacity,
                0.1);

    set_minimum(contest.db, 0);
    set_minimum(contest.others[0], 0);
    settle_and_measure(&contest);
    assert_int_equal(lun_table_minimums_percent(contest.arena->table), 100);
    arena_close(contest.arena);
}

VIRTUAL_TEST(change_takes_effect_within_100_ms_and_without_a_pause)
{
    struct contest contest = open_contest(&flash, 3);
    double capacity = read_capacity(&contest);
    const struct tenant *db = start_contest(&contest, read_flood, read_flood);
    const double minimums[] = { 0.7, 0.35, 0, 0.7 };
    for (size_t i = 0; i < ARRAY_COUNT(minimums); i++) {
        double minimum = minimums[i] * capacity;
        set_minimum(contest.db, minimum);
        /* While the window narrows, the reads that have gathered at one drive leave others idle. */
        double mean = 0;
        for (int step = 0; step < 10; step++) {
            double iops = arena_measure(contest.arena, 10 * MILLISECOND_NS);
            assert_at_least(iops, 0.3 * capacity);
            mean += iops / 10;
        }
        assert_at_least(mean, 0.85 * capacity);
        double total = arena_measure(contest.arena, 50 * MILLISECOND_NS);
        assert_near(db->iops, minimum + (total - minimum) / 4, 0.2);
        assert_at_least(db->iops, minimum);
    }
    arena_close(contest.arena);
}

VIRTUAL_TEST(throttled_volume_does_not_delay_the_others)
{
    struct contest contest = open_contest(&disk, 1);
    contest.kind = &(struct kind){ .period_ns = 30 * SECOND_NS };
    arena_start(contest.arena, contest.db, reads(16));
    double alone = settle_and_measure(&contest);
    set_limits_of(contest.others[0], (struct qos_limits){ .max_iops = 10, .min_iops = 10 });
    const struct tenant *slow = arena_start(contest.arena, contest.others[0], read_flood);
    assert_at_least(settle_and_measure(&contest), 0.97 * alone);
    assert_near(10 * slow->iops, 100, 0.05);
    arena_close(contest.arena);
}

/* The volume reads unwritten blocks, so its requests end as soon as they start. */
VIRTUAL_TEST(max_holds_for_requests_that_a_flood_has_kept_waiting)
{
    const uint64_t earlier_maxes[] = { 0, 100, 10000 };
    for (size_t i = 0; i < ARRAY_COUNT(earlier_maxes); i++) {
        struct contest contest = open_contest(&disk, 0);
        struct lun *capped = arena_add_empty_volume(contest.arena, GIB);
        set_minimum(contest.db, 10000);
        set_limits_of(capped, (struct qos_limits){ .max_iops = earlier_maxes[i] });
        struct tenant *flood = arena_start(contest.arena, contest.db, read_flood);
        const struct tenant *tenant = arena_start(contest.arena, capped, reads(512));
        settle_and_measure(&contest);
        assert_at_most(tenant->iops, 50);
        /* It waits for the flood, which is not to be blamed on its limits. */
        struct tally recent;
        meter_read(lun_meter(capped), &recent);
        assert_at_most(recent.throttled_ns, recent.elapsed_ns / 10);

        set_limits_of(capped, (struct qos_limits){ .max_iops = 100 });
        flood->stopping = true;
        arena_measure(contest.arena, SECOND_NS);
        assert_in_range(tenant->operations, 85, 102);
        flood->stopping = false;
        arena_close(contest.arena);
    }
}

VIRTUAL_TEST(writes_that_wait_for_space_hold_up_nobody)
{
    struct contest contest = { &disk, arena_open(disk.pace, 128 * MIB) };
    contest.db = arena_add_volume(contest.arena, 32 * MIB);
    arena_add_volume(contest.arena, arena_usable_bytes(contest.arena) - 32 * MIB);
    struct lun *stuck = arena_add_empty_volume(contest.arena, GIB);
    double capacity = read_capacity(&contest);

    set_minimum(stuck, capacity);
    const struct tenant *writer =
        arena_start(contest.arena, stuck, (struct habit){ REQUEST_WRITE, MIB, 64 });
    const struct tenant *db = arena_start(contest.arena, contest.db, read_flood);
    settle_and_measure(&contest);
    assert_int_equal(writer->operations, 0);
    assert_at_least(db->iops, 0.85 * capacity);
    assert_int_equal(lun_table_minimums_percent(contest.arena->table), 100);
    arena_close(contest.arena);
}

VIRTUAL_TEST(writes_that_wait_for_a_full_file_system_hold_up_no_reader)
{
    for (uint64_t minimum = 0; minimum <= 100; minimum += 100) {
        struct contest contest = open_contest(&disk, 1);
        double capacity = read_capacity(&contest);
        set_minimum(contest.others[0], 10000);
        set_minimum(contest.db, minimum);
        contest.arena->drives[0]->faults.room = SIM_ROOM_NONE;
        const struct tenant *writer =
            arena_start(contest.arena, contest.others[0], (struct habit){ REQUEST_WRITE, MIB, 64 });
        const struct tenant *db = arena_start(contest.arena, contest.db, read_flood);
        settle_and_measure(&contest);
        assert_int_equal(writer->operations, 0);
        assert_at_least(db->iops, 0.8 * capacity);
        contest.arena->drives[0]->faults.room = SIM_ROOM_PLENTY;
        settle_and_measure(&contest);
        assert_true(writer->operations > 0);
        arena_close(contest.arena);
    }
}

static void WAITS opt_out_of_cache(struct lun *lun)
{
    struct volume_settings settings = lun_record(lun)->settings;
    settings.uncached = true;
    assert_int_equal(lun_change(lun, &settings, &(struct error){ 0 }), 0);
}

VIRTUAL_TEST(minimum_holds_against_destaging)
{
    struct contest contest = open_contest(&steady_disk, 3);
    opt_out_of_cache(contest.db);
    double capacity = read_capacity(&contest);
    arena_add_cache(contest.arena, ssd, true);
    check_floor(&contest, reads(48), write_flood, 0.9 * capacity);

    uint64_t destaged = arena_report(contest.arena).write_back.destaged_blocks;
    settle_and_measure(&contest);
    assert_at_least(contest.arena->tenants[0].iops, 0.95 * 0.9 * capacity);
    assert_at_least(arena_report(contest.arena).write_back.destaged_blocks, destaged + 1000);
    arena_close(contest.arena);
}

VIRTUAL_TEST(writes_that_the_ssds_absorb_are_not_held_to_the_pace_of_the_disks)
{
    struct contest contest = open_contest(&disk, 1);
    opt_out_of_cache(contest.db);
    arena_add_cache(contest.arena, ssd, true);
    set_limits_of(contest.others[0], (struct qos_limits){ .max_iops = 300 });
    set_minimum(contest.db, 10000);
    const struct tenant *tenants = start_contest(&contest, read_flood, write_flood);
    settle_and_measure(&contest);
    assert_at_least(tenants[0].iops, 1000);
    assert_at_least(tenants[1].iops, 290);
    arena_close(contest.arena);
}

VIRTUAL_TEST(cache_hits_are_not_held_to_the_pace_of_the_disks)
{
    struct contest contest = open_contest(&disk, 2);
    contest.kind = &(struct kind){ .period_ns = SECOND_NS };
    double capacity = read_capacity(&contest);
    struct lun *hot = arena_add_volume(contest.arena, MIB);
    opt_out_of_cache(contest.db);
    opt_out_of_cache(contest.others[0]);
    opt_out_of_cache(contest.others[1]);
    arena_add_cache(contest.arena, ssd, false);
    const struct tenant *hits = arena_start(contest.arena, hot, reads(8));
    fiber_sleep(SECOND_NS);
    double alone = settle_and_measure(&contest);
    assert_at_least(alone, 20 * capacity);

    check_floor(&contest, reads(32), read_flood, 0.7 * capacity);
    assert_at_least(hits->iops, 0.85 * alone);
    arena_close(contest.arena);
}

/* Borrows for small requests until it is refused, and gives their number. Repays nothing. */
static unsigned borrow_all(struct nbd_account *account, struct nbd_loan **next)
{
    unsigned count = 0;
    for (; nbd_borrow(account, 4 * KIB, 12 * KIB, *next); (*next)++)
        count++;
    return count;
}

VIRTUAL_TEST(floods_leave_buffers_to_a_volume_with_a_minimum)
{
    enum { FLOODS = 60 };
    static struct nbd_loan loans[4096];
    struct nbd_loan *next = loans, *ends[FLOODS + 1];
    static struct nbd_account accounts[FLOODS + 1];
    struct nbd_account *db = &accounts[FLOODS];
    struct nbd_memory memory;
    struct arena *arena = arena_open(flash.pace, 128 * MIB);
    struct lun *lun = NULL;
    struct channel no_peer;
    channel_init(&no_peer);
    struct locker *locker = locker_create(&no_peer);
    nbd_memory_open(&memory, locker, (struct locker_key){ LOCKER_NBD_BUFFERS }, 64 * MIB);
    for (int i = 0; i <= FLOODS; i++) {
        nbd_account_open(&accounts[i], &memory, lun = arena_add_empty_volume(arena, MIB));
        borrow_all(&accounts[i], &next);
        ends[i] = next;
    }
    assert_int_equal(db->held_bytes, 0);
    set_minimum(lun, 100);
    assert_at_least(borrow_all(db, &next), 128);

    ends[FLOODS] = next;
    next = loans;
    for (int i = 0; i <= FLOODS; i++) {
        for (; next < ends[i]; next++) {
            nbd_return(&accounts[i], next);
            nbd_account_settle(&accounts[i]);
        }
        nbd_account_close(&accounts[i]);
    }
    nbd_memory_close(&memory);
    locker_destroy(locker);
    arena_close(arena);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(minimum_holds_against_deeper_queues_and_the_total_stays),
        cmocka_unit_test(minimum_of_writes_holds_against_reads_and_large_writes),
        cmocka_unit_test(minimum_holds_in_a_degraded_pool),
        cmocka_unit_test(minimum_holds_against_the_cleaner),
        cmocka_unit_test(unused_minimum_goes_to_the_others_at_once),
        cmocka_unit_test(beyond_minimums_volumes_share_equally_whatever_their_connections),
        cmocka_unit_test(oversubscribed_minimums_shrink_in_proportion_and_nobody_starves),
        cmocka_unit_test(change_takes_effect_within_100_ms_and_without_a_pause),
        cmocka_unit_test(throttled_volume_does_not_delay_the_others),
        cmocka_unit_test(max_holds_for_requests_that_a_flood_has_kept_waiting),
        cmocka_unit_test(writes_that_wait_for_space_hold_up_nobody),
        cmocka_unit_test(writes_that_wait_for_a_full_file_system_hold_up_no_reader),
        cmocka_unit_test(minimum_holds_against_destaging),
        cmocka_unit_test(writes_that_the_ssds_absorb_are_not_held_to_the_pace_of_the_disks),
        cmocka_unit_test(cache_hits_are_not_held_to_the_pace_of_the_disks),
        cmocka_unit_test(floods_leave_buffers_to_a_volume_with_a_minimum),
    };
    const struct CMUnitTest long_tests[] = {
        cmocka_unit_test(minimum_holds_against_sixty_floods),
        cmocka_unit_test(minimum_of_reads_holds_against_writes_and_large_requests),
        cmocka_unit_test(minimum_does_not_slow_the_cleaner_that_its_writes_wait_for),
        cmocka_unit_test(minimum_of_writes_holds_when_the_cleaner_sets_the_pace),
        cmocka_unit_test(sharing_costs_writers_little),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("LUND_TEST_FULL") ? cmocka_run_group_tests(long_tests, NULL, NULL) : 0);
}
