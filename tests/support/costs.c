#include "tests/support/costs.h"

#include "pool/members.h"
#include "pool/tasks.h"
#include "tests/support/check.h"
#include "tests/support/tenants.h"

static const struct pace flash = { 2, 50 * MICROSECOND_NS, 250 * MIB };
static const struct pace disk = { 1, 100 * MICROSECOND_NS, 150 * MIB, 8 * MILLISECOND_NS };
static const struct habit random_writes = { REQUEST_WRITE, 4 * KIB, 32 };

static struct write_cost count_so_far(const struct arena *arena)
{
    struct write_cost sum = { .moved_blocks = (double)arena_report(arena).moved_blocks };
    for (unsigned id = 0; id < arena->drive_count; id++) {
        const struct drive_counters *counters = pool_drive(arena->pool, id)->counters;
        sum.requests += (double)(counters->reads + counters->writes + counters->flushes);
        sum.read_kib += (double)counters->read_bytes / KIB;
        sum.written_kib += (double)counters->write_bytes / KIB;
        sum.seeks += (double)paced_device_seeks(arena->devices[id]);
    }
    return sum;
}

static void WAITS await_requests(const struct tenant *tenant, uint64_t count)
{
    for (uint64_t end = tenant->sent + count; tenant->sent < end;)
        fiber_sleep(10 * MILLISECOND_NS);
}

static void WAITS await_checkpoints(const struct arena *arena, uint64_t count)
{
    for (uint64_t end = arena_report(arena).checkpoints + count;
         arena_report(arena).checkpoints < end;)
        fiber_sleep(10 * MILLISECOND_NS);
}

static struct write_cost cost_since(const struct arena *arena, struct write_cost then,
                                    uint64_t write_count)
{
    struct write_cost now = count_so_far(arena);
    double writes = (double)write_count;
    return (struct write_cost){
        (now.requests - then.requests) / writes,         (now.read_kib - then.read_kib) / writes,
        (now.written_kib - then.written_kib) / writes,   (now.seeks - then.seeks) / writes,
        (now.moved_blocks - then.moved_blocks) / writes,
    };
}

struct write_cost WAITS cost_of_aged_writes(uint64_t drive_bytes)
{
    struct arena *arena = arena_open(flash, drive_bytes);
    uint64_t bytes = round_down(arena_usable_bytes(arena) / 5 * 4, MIB);
    const struct tenant *writer = arena_start(arena, arena_add_volume(arena, bytes), random_writes);
    await_requests(writer, 3 * bytes / BLOCK_BYTES);

    struct write_cost cost = count_so_far(arena);
    uint64_t sent = writer->sent;
    await_requests(writer, bytes / BLOCK_BYTES / 2);
    cost = cost_since(arena, cost, writer->sent - sent);
    arena_close(arena);
    return cost;
}

/* The leaves are as scattered as they get once nearly all have been rewritten. */
struct write_cost WAITS cost_of_a_large_map(uint64_t volume_bytes)
{
    struct pool_budget budget = pool_budget(POOL_DEFAULT_MEMORY_BYTES);
    budget.map_cache_bytes /= TIB / volume_bytes;
    budget.map_table_bytes /= TIB / volume_bytes;
    struct arena *arena = arena_open_with(disk, volume_bytes / 2, (struct pool_options){ budget });
    const struct tenant *writer =
        arena_start(arena, arena_add_reserved_volume(arena, volume_bytes), random_writes);
    await_checkpoints(arena, 6);

    struct write_cost cost = count_so_far(arena);
    uint64_t sent = writer->sent;
    await_checkpoints(arena, 4);
    cost = cost_since(arena, cost, writer->sent - sent);
    arena_close(arena);
    return cost;
}

static double WAITS read_sequentially(struct arena *arena, struct lun *lun)
{
    uint64_t mib = lun_record(lun)->settings.size_bytes / MIB, began_ns = loop_now_ns();
    struct tenant *reader = arena_start(arena, lun, (struct habit){ REQUEST_READ, MIB, 8, true });
    await_requests(reader, mib + reader->habit.depth);
    double rate = (double)(reader->sent - reader->habit.depth) * SECOND_NS /
                  (double)(loop_now_ns() - began_ns);
    arena_stop_all(arena);
    return rate;
}

static uint64_t WAITS requests_in(const struct arena *arena, uint64_t duration_ns)
{
    double before = count_so_far(arena).requests;
    fiber_sleep(duration_ns);
    return (uint64_t)(count_so_far(arena).requests - before);
}

struct reading_rates WAITS rates_of_sequential_reads(uint64_t volume_bytes)
{
    struct pool_options options = { pool_budget(POOL_DEFAULT_MEMORY_BYTES) };
    options.timeouts.defragment_ns = POOL_DEFAULT_TIMEOUTS.defragment_ns;
    struct arena *arena = arena_open_with(disk, TIB, options);
    struct lun *lun = arena_add_volume(arena, volume_bytes);
    struct reading_rates rates = { .fresh = read_sequentially(arena, lun) };

    await_requests(arena_start(arena, lun, random_writes), volume_bytes / BLOCK_BYTES);
    arena_stop_all(arena);
    rates.scattered = read_sequentially(arena, lun);

    fiber_sleep(options.timeouts.defragment_ns);
    while (requests_in(arena, 10 * SECOND_NS) && rates.busy_seconds < 86400)
        rates.busy_seconds += 10;
    rates.later_requests = requests_in(arena, 3600 * SECOND_NS);
    rates.rested = read_sequentially(arena, lun);
    arena_close(arena);
    return rates;
}

double WAITS cost_of_recovery(uint64_t max_log_bytes)
{
    struct pool_options options = { pool_budget(POOL_DEFAULT_MEMORY_BYTES) };
    options.budget.log_bytes = max_log_bytes;
    struct arena *arena = arena_open_with(flash, GIB, options);
    arena_add_empty_volume(arena, 64 * MIB);
    double most_kib = 0;
    for (unsigned round = 0; round < 3; round++) {
        struct lun *lun = lun_find(arena->table, "v0");
        await_requests(arena_start(arena, lun, random_writes), 24000 + 3000 * round);
        arena_hand_over(arena, flash);
        most_kib = MAX(most_kib, count_so_far(arena).read_kib);
    }
    arena_close(arena);
    return most_kib / KIB;
}

static double WAITS requests_per_second(struct arena *arena, struct lun *lun, struct habit habit)
{
    enum { SECONDS = 3 };
    const struct tenant *tenant = arena_start(arena, lun, habit);
    fiber_sleep(SECOND_NS);
    uint64_t sent = tenant->sent;
    fiber_sleep(SECONDS * SECOND_NS);
    sent = tenant->sent - sent;
    arena_stop_all(arena);
    pool_settle(arena->pool, NEVER);
    return (double)sent / SECONDS;
}

/* Of the drive that was written most. With no spare, the pool shuns it at once. */
static double WAITS rate_of_rebuild(struct arena *arena, struct device *spare)
{
    const struct drive *lost = NULL;
    for (unsigned id = 0; id < arena->drive_count; id++) {
        const struct drive *drive = pool_drive(arena->pool, id);
        if (drive && drive->state == DRIVE_ONLINE &&
            (!lost || drive->counters->write_bytes > lost->counters->write_bytes))
            lost = drive;
    }
    assert(lost);
    struct error error;
    pool_set_timeouts(arena->pool, (struct pool_timeouts){ .rebuild_ns = !spare });
    assert_int_equal(pool_fail_drive(arena->pool, lost->id, &error), 0);
    if (spare)
        assert_int_equal(pool_replace_drive(arena->pool, lost->id, spare, &error), 0);

    uint64_t began_ns = loop_now_ns();
    while (arena_report(arena).state != POOL_HEALTHY)
        fiber_sleep(10 * MILLISECOND_NS);
    uint64_t lost_bytes =
        pool_task(arena->pool, TASK_REBUILD).total_bytes / arena_report(arena).plan.data_columns;
    return (double)lost_bytes / MIB * SECOND_NS / (double)(loop_now_ns() - began_ns);
}

struct wide_rates WAITS rates_of_a_wide_pool(uint64_t volume_bytes)
{
    struct arena *arena = arena_open_wide(disk, POOL_MAX_DATA_DRIVES, volume_bytes / 4,
                                          (struct pool_options){ pool_budget(4 * GIB) });
    struct lun *lun = arena_add_empty_volume(arena, volume_bytes);
    struct habit stream = { REQUEST_WRITE, MIB, 64, true };
    await_requests(arena_start(arena, lun, stream), volume_bytes / MIB);
    arena_stop_all(arena);

    struct wide_rates rates = { .write_mib = requests_per_second(arena, lun, stream) };
    rates.read_mib = requests_per_second(arena, lun, (struct habit){ REQUEST_READ, MIB, 64, true });
    rates.read_iops =
        requests_per_second(arena, lun, (struct habit){ REQUEST_READ, 4 * KIB, 1024 });
    rates.write_iops =
        requests_per_second(arena, lun, (struct habit){ REQUEST_WRITE, 4 * KIB, 1024 });

    struct sim_drive *spare = sim_drive_create("spare", volume_bytes / 4);
    spare->latency_ns = 0;
    rates.rebuild_to_spare_mib =
        rate_of_rebuild(arena, paced_device_open(sim_drive_open(spare), disk));
    rates.rebuild_to_free_space_mib = rate_of_rebuild(arena, NULL);
    arena_close(arena);
    sim_drive_destroy(spare);
    return rates;
}
