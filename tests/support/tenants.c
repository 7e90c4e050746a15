#include "tests/support/tenants.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "tests/support/check.h"

#define TURNAROUND_NS (30 * MICROSECOND_NS)

static const struct pool_id pool_id = { { 1, 2 } };

static struct device *open_paced(struct sim_drive **drive, const char *path, uint64_t bytes,
                                 struct pace pace)
{
    *drive = sim_drive_create(path, bytes);
    (*drive)->latency_ns = 0;
    return paced_device_open(sim_drive_open(*drive), pace);
}

struct arena *WAITS arena_open(struct pace pace, uint64_t drive_bytes)
{
    return arena_open_with(pace, drive_bytes,
                           (struct pool_options){ pool_budget(POOL_DEFAULT_MEMORY_BYTES) });
}

struct arena *WAITS arena_open_with(struct pace pace, uint64_t drive_bytes,
                                    struct pool_options options)
{
    return arena_open_wide(pace, ARENA_DRIVES, drive_bytes, options);
}

struct arena *WAITS arena_open_wide(struct pace pace, unsigned drive_count, uint64_t drive_bytes,
                                    struct pool_options options)
{
    struct arena *arena = NEW(struct arena);
    arena->options = options;
    arena->drive_count = drive_count;
    for (unsigned i = 0; i < drive_count; i++) {
        AUTO_FREE char *path = alloc_printf("d%u", i);
        arena->devices[i] = open_paced(&arena->drives[i], path, drive_bytes, pace);
    }

    struct error error;
    assert_int_equal(pool_create(pool_id, "tank", &(struct pool_shape){ RAID_6 }, arena->devices,
                                 drive_count, &options, &arena->pool, &error),
                     0);
    arena->table = lun_table_create(arena->pool, NULL, NULL);
    return arena;
}

void WAITS arena_hand_over(struct arena *arena, struct pace pace)
{
    arena_stop_all(arena);
    lun_table_destroy(arena->table);
    pool_leave(arena->pool);

    for (unsigned i = 0; i < arena->drive_count; i++)
        arena->devices[i] = paced_device_open(sim_drive_open(arena->drives[i]), pace);
    struct error error;
    assert_int_equal(pool_open(pool_id, arena->devices, arena->drive_count, &arena->options,
                               &arena->pool, &error),
                     0);
    arena->table = lun_table_create(arena->pool, NULL, NULL);
}

void WAITS arena_close(struct arena *arena)
{
    arena_stop_all(arena);
    lun_table_destroy(arena->table);
    assert_int_equal(pool_close(arena->pool), 0);
    for (unsigned i = 0; i < arena->drive_count; i++)
        sim_drive_destroy(arena->drives[i]);
    if (arena->ssd)
        sim_drive_destroy(arena->ssd);
    free(arena);
}

void WAITS arena_add_cache(struct arena *arena, struct pace pace, bool write_back)
{
    struct device *device = open_paced(&arena->ssd, "ssd", 256 * MIB, pace);
    struct error error;
    struct cache_policy policy = { write_back, .unmirrored = true };
    assert_int_equal(pool_add_cache(arena->pool, &device, 1, policy, &error), 0);
}

struct pool_report arena_report(const struct arena *arena)
{
    struct pool_report report;
    pool_describe(arena->pool, &report);
    return report;
}

uint64_t arena_usable_bytes(const struct arena *arena)
{
    return round_down(arena_report(arena).plan.usable_bytes, MIB);
}

void WAITS arena_await_aging(const struct arena *arena)
{
    while (arena_report(arena).moved_blocks < arena_usable_bytes(arena) / BLOCK_BYTES)
        fiber_sleep(10 * MILLISECOND_NS);
}

struct call {
    struct lun_request request;
    struct fiber *fiber;
    int result;
};

static void note_result(struct lun_request *request, int result)
{
    struct call *call = CONTAINER_OF(request, struct call, request);
    call->result = result;
    fiber_wake(call->fiber);
}

static int WAITS send_request(struct lun_user *user, enum request_operation operation,
                              uint64_t offset, uint64_t bytes)
{
    static _Alignas(BLOCK_BYTES) char zeros[REQUEST_MAX_DATA_BYTES];
    struct call call = {
        { { operation, operation == REQUEST_ZERO ? REQUEST_NO_HOLE : 0, offset, bytes, zeros },
          note_result },
        fiber_self(),
    };
    lun_submit(user, &call.request);
    fiber_park();
    return call.result;
}

struct lun *WAITS arena_add_empty_volume(struct arena *arena, uint64_t bytes)
{
    struct volume_settings settings = { .size_bytes = bytes };
    struct error error;
    snprintf(settings.name, sizeof settings.name, "v%u", arena->volume_count++);
    assert_int_equal(pool_create_volume(arena->pool, &settings, &error), 0);
    return lun_find(arena->table, settings.name);
}

static struct lun *WAITS add_volume(struct arena *arena, uint64_t bytes,
                                    enum request_operation fill)
{
    struct lun *lun = arena_add_empty_volume(arena, bytes);
    struct lun_user user = { 0 };
    assert_int_equal(lun_join(lun, &user), 0);
    uint64_t step = fill == REQUEST_WRITE ? MIB : GIB;
    for (uint64_t offset = 0; offset < bytes; offset += step)
        assert_int_equal(send_request(&user, fill, offset, MIN(step, bytes - offset)), 0);
    lun_leave(&user);
    pool_settle(arena->pool, NEVER);
    return lun;
}

struct lun *WAITS arena_add_volume(struct arena *arena, uint64_t bytes)
{
    return add_volume(arena, bytes, REQUEST_WRITE);
}

struct lun *WAITS arena_add_reserved_volume(struct arena *arena, uint64_t bytes)
{
    return add_volume(arena, bytes, REQUEST_ZERO);
}

void WAITS set_limits_of(struct lun *lun, struct qos_limits limits)
{
    struct volume_settings settings = lun_record(lun)->settings;
    struct error error;
    settings.limits = limits;
    assert_int_equal(lun_change(lun, &settings, &error), 0);
}

static void WAITS keep_sending(void *argument)
{
    struct tenant *tenant = argument;
    const struct habit *habit = &tenant->habit;
    uint64_t positions = lun_record(tenant->user.lun)->settings.size_bytes / habit->bytes;
    while (!tenant->stopping) {
        uint64_t position = (habit->sequential ? tenant->sent : loop_random()) % positions;
        tenant->sent++;
        int err =
            send_request(&tenant->user, habit->operation, position * habit->bytes, habit->bytes);
        assert_true(!err || tenant->stopping);
        tenant->operations += divide_up(habit->bytes, QOS_OPERATION_BYTES);
        fiber_sleep(TURNAROUND_NS);
    }
}

struct tenant *arena_start(struct arena *arena, struct lun *lun, struct habit habit)
{
    assert(arena->tenant_count < ARENA_MAX_TENANTS);
    struct tenant *tenant = &arena->tenants[arena->tenant_count++];
    *tenant = (struct tenant){ .habit = habit };
    assert_int_equal(lun_join(lun, &tenant->user), 0);
    for (unsigned i = 0; i < habit.depth; i++)
        latch_spawn(&tenant->senders, keep_sending, tenant);
    return tenant;
}

void WAITS tenant_stop(struct tenant *tenant)
{
    if (tenant->stopping)
        return;
    tenant->stopping = true;
    lun_cancel(&tenant->user);
    latch_wait(&tenant->senders);
    lun_leave(&tenant->user);
}

void WAITS arena_stop_all(struct arena *arena)
{
    for (; arena->tenant_count; arena->tenant_count--)
        tenant_stop(&arena->tenants[arena->tenant_count - 1]);
}

double WAITS arena_measure(struct arena *arena, uint64_t duration_ns)
{
    struct tenant *end = arena->tenants + arena->tenant_count;
    for (struct tenant *tenant = arena->tenants; tenant < end; tenant++)
        tenant->operations = 0;
    fiber_sleep(duration_ns);

    double total = 0;
    for (struct tenant *tenant = arena->tenants; tenant < end; tenant++)
        total += tenant->iops = (double)tenant->operations * SECOND_NS / (double)duration_ns;
    if (getenv("LUND_TEST_LOG")) {
        fprintf(stderr, "IOPS: %.0f =", total);
        for (struct tenant *tenant = arena->tenants; tenant < end; tenant++)
            fprintf(stderr, " %.0f", tenant->iops);
        fputc('\n', stderr);
    }
    return total;
}
