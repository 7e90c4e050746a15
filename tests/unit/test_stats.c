/* Meters and their figures, alone and on a LUN. Virtual time makes the figures exact. */
#include <stdlib.h>
#include <string.h>

#include "common/alloc.h"
#include "common/tally_json.h"
#include "drive/set.h"
#include "export/lun.h"
#include "runtime/ring.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_test.h"

#define MS MILLISECOND_NS

/* `expected` is some fields of the meter's recent RATES, as JSON with ' for ". */
static void assert_recent(struct meter *meter, const char *expected)
{
    AUTO_FREE char *text = alloc_printf("{%s}", expected);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    struct tally recent;
    meter_read(meter, &recent);
    json_auto_t *rates = tally_rates(&recent), *fields = json_loads(text, 0, NULL);
    assert_non_null(fields);

    const char *key;
    json_t *value;
    json_object_foreach(fields, key, value) {
        if (!json_equal(value, json_object_get(rates, key)))
            fail_msg("%s is wrong in %s", key, json_dumps(rates, JSON_SHORT_REALS));
    }
}

/* One after another, each of 4 KiB. */
static void WAITS serve(struct meter *meter, enum io_kind kind, unsigned count, uint64_t latency_ns)
{
    while (count--) {
        struct metered_request request = { kind, BLOCK_BYTES, 1, meter_begin(meter) };
        fiber_sleep(latency_ns);
        meter_end(meter, request, 0);
    }
}

static void every_latency_is_reported_within_a_sixteenth(void **state)
{
    for (unsigned bucket = 0; bucket < LATENCY_BUCKETS; bucket++) {
        struct io_tally tally = { .requests = 1 };
        tally.buckets[bucket] = 1;
        uint64_t least = latency_bucket_start_us(bucket),
                 most = latency_bucket_start_us(bucket + 1) - 1;
        assert_int_equal(latency_bucket(least), bucket);
        assert_int_equal(latency_bucket(most), bucket);
        assert_in_range(latency_percentile_us(&tally, 500), most - most / 16, least + least / 16);
    }
    assert_int_equal(latency_bucket_start_us(0), 0);
    assert_int_equal(latency_bucket(UINT64_MAX), LATENCY_BUCKETS - 1);
}

VIRTUAL_TEST(percentiles_find_the_rare_slow_requests)
{
    AUTO_FREE struct meter *meter = NEW(struct meter);
    meter_start(meter);
    serve(meter, IO_READ, 900, 100 * MICROSECOND_NS);
    serve(meter, IO_READ, 90, 992 * MICROSECOND_NS);
    serve(meter, IO_WRITE, 9, 9728 * MICROSECOND_NS);
    serve(meter, IO_WRITE, 1, 102400 * MICROSECOND_NS);
    assert_recent(
        meter, "'latency_us': {'mean': 369, 'p50': 100, 'p90': 100, 'p99': 992, 'p999': 9728},"
               "'read_latency_us': {'mean': 181, 'p50': 100, 'p90': 100, 'p99': 992, 'p999': 992},"
               "'write_latency_us': {'mean': 18995, 'p50': 9728, 'p90': 9728, 'p99': 102400,"
               "'p999': 102400}, 'other_latency_us': null");
}

VIRTUAL_TEST(meter_goes_on_after_a_kill_in_the_middle_of_a_count)
{
    AUTO_FREE struct meter *meter = NEW(struct meter);
    meter_start(meter);
    serve(meter, IO_READ, 3, 100 * MICROSECOND_NS);
    uint64_t busy_ns = meter->total.busy_ns;
    meter_begin(meter);
    meter_hold(meter);
    meter->total.kinds[IO_READ].requests++;

    fiber_sleep(SECOND_NS);
    meter_resume(meter);
    struct tally recent;
    meter_read(meter, &recent);
    assert_int_equal(recent.kinds[IO_READ].requests, 3);
    assert_int_equal(latency_percentile_us(&recent.kinds[IO_READ], 999), 100);
    assert_int_equal(recent.busy_ns, busy_ns);
    assert_int_equal(recent.throttled_ns, 0);
}

VIRTUAL_TEST(recent_rates_forget_the_past_and_totals_do_not)
{
    AUTO_FREE struct meter *meter = NEW(struct meter);
    meter_start(meter);
    assert_recent(meter, "'seconds': 0.0, 'iops': 0.0, 'latency_us': null, 'cache_hit_rate': null");
    serve(meter, IO_READ, 5000, MS);
    assert_recent(meter, "'seconds': 3.0, 'busy': 1.0, 'writes_per_second': 0.0");

    fiber_sleep(3001 * MS);
    serve(meter, IO_WRITE, 250, 4 * MS);
    fiber_sleep(1499 * MS);
    assert_recent(meter, "'seconds': 2.5, 'iops': 100.0, 'reads_per_second': 0.0, 'busy': 0.4,"
                         "'writes_per_second': 100.0, 'write_bandwidth': 409600,"
                         "'bandwidth': 409600, 'read_latency_us': null");

    fiber_sleep(3600 * SECOND_NS);
    assert_recent(meter, "'seconds': 2.5, 'iops': 0.0, 'busy': 0.0, 'latency_us': null");
    assert_int_equal(meter->total.kinds[IO_READ].bytes, 5000 * BLOCK_BYTES);
    assert_int_equal(meter->total.kinds[IO_WRITE].requests, 250);
    assert_int_equal(meter->total.busy_ns, 6 * SECOND_NS);
    assert_int_equal(meter->total.elapsed_ns, 3610500 * MS);
}

VIRTUAL_TEST(requests_that_are_stuck_show_before_they_end)
{
    AUTO_FREE struct meter *meter = NEW(struct meter);
    meter_start(meter);
    for (int i = 0; i < 3; i++)
        meter_begin(meter);
    meter_hold(meter);
    fiber_sleep(99 * SECOND_NS);
    meter_release(meter);
    meter_begin(meter);
    fiber_sleep(2 * SECOND_NS);
    assert_recent(meter, "'seconds': 3.0, 'iops': 0.0, 'queue_depth': 3.667, 'throttled': 0.333");
    assert_int_equal(meter->total.throttled_ns, 99 * SECOND_NS);
}

VIRTUAL_TEST(failures_are_errors_but_cancellations_are_nothing)
{
    AUTO_FREE struct meter *meter = NEW(struct meter);
    meter_start(meter);
    const int results[] = { -EIO, -ENOSPC, -ECANCELED, -ESHUTDOWN };
    for (size_t i = 0; i < ARRAY_COUNT(results); i++)
        meter_end(meter, (struct metered_request){ IO_READ, MIB, 16, meter_begin(meter) },
                  results[i]);
    fiber_sleep(SECOND_NS);
    assert_recent(meter, "'errors_per_second': 2.0, 'iops': 0.0, 'bandwidth': 0, 'busy': 0.0");
}

static void tally_survives_json_and_every_counter_is_subtracted(void **state)
{
    struct tally tally, copy;
    uint64_t seed = 1, words[sizeof tally / sizeof(uint64_t)];
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        words[i] = random_below(&seed, TIB);
    memcpy(&tally, words, sizeof tally);

    json_auto_t *json = tally_to_json(&tally, true);
    tally_from_json(&copy, json);
    assert_memory_equal(&copy, &tally, sizeof tally);
    tally_subtract(&copy, &tally);
    assert_memory_equal(&copy, &(struct tally){ 0 }, sizeof copy);
}

struct alarm {
    struct ring_operation operation;
    struct latch pending;
    uint64_t rang_ns;
};

static void note_alarm(struct ring_operation *operation, int result)
{
    struct alarm *alarm = CONTAINER_OF(operation, struct alarm, operation);
    alarm->rang_ns = loop_now_ns();
    latch_lower(&alarm->pending);
}

static void WAITS await_alarm(void *waited_ns)
{
    struct alarm alarm = { .operation.done = note_alarm };
    struct __kernel_timespec delay = { .tv_nsec = 20 * MS };
    uint64_t start_ns = loop_now_ns();
    latch_raise(&alarm.pending);
    io_uring_prep_timeout(ring_entry(&alarm.operation), &delay, 0, 0);
    latch_wait(&alarm.pending);
    *(uint64_t *)waited_ns = alarm.rang_ns - start_ns;
}

static void completion_sees_the_time_after_the_sleep(void **state)
{
    uint64_t waited_ns = 0;
    assert_int_equal(ring_run(await_alarm, &waited_ns, &(struct error){ 0 }), 0);
    assert_in_range(waited_ns, 20 * MS, UINT64_MAX);
}

VIRTUAL_TEST(drive_counts_a_transfer_once_however_many_parts_it_takes)
{
    struct sim_drive *medium = sim_drive_create("d0", DRIVE_MIN_BYTES);
    AUTO_FREE struct drive_set *set = NEW(struct drive_set);
    struct drive *drive = drive_set_add(set, 0, DRIVE_DATA);
    drive_connect(drive, sim_drive_open(medium));
    AUTO_FREE void *data = alloc_blocks(256);

    medium->faults.short_transfers = 1;
    uint64_t start_ns = loop_now_ns();
    assert_int_equal(drive_read(drive, 0, MIB, data), 0);
    assert_true(drive->counters->reads > 1);
    assert_int_equal(drive->meter->total.kinds[IO_READ].latency_us,
                     (loop_now_ns() - start_ns) / MICROSECOND_NS);

    assert_int_equal(drive_write(drive, 0, 64 * KIB, data), 0);
    assert_int_equal(drive_flush(drive), 0);
    medium->faults.read_errors = 1;
    assert_int_equal(drive_read(drive, 0, BLOCK_BYTES, data), -EIO);
    fiber_sleep(start_ns + SECOND_NS - loop_now_ns());
    assert_recent(drive->meter, "'iops': 3.0, 'others_per_second': 1.0, 'errors_per_second': 1.0,"
                                "'read_bandwidth': 1048576, 'write_bandwidth': 65536");
    drive_set_clear(set);
    sim_drive_destroy(medium);
}

/* A host on tank/db, in a pool of one drive. */
struct rig {
    struct sim_drive *drive;
    struct pool *pool;
    struct lun_table *table;
    struct lun_user user;
    struct latch requests;
    struct meter *meter;
    void *data;
};

static void WAITS rig_start(struct rig *rig, struct qos_limits limits)
{
    *rig = (struct rig){ sim_drive_create("d0", DRIVE_MIN_BYTES),
                         .data = memset(alloc_blocks(256), 1, MIB) };
    struct error error;
    struct pool_options options = { .budget = pool_budget(POOL_MIN_MEMORY_BYTES) };
    struct device *device = sim_drive_open(rig->drive);
    assert_int_equal(pool_create((struct pool_id){ { 1, 2 } }, "tank",
                                 &(struct pool_shape){ RAID_0 }, &device, 1, &options, &rig->pool,
                                 &error),
                     0);
    assert_int_equal(
        pool_create_volume(rig->pool, &(struct volume_settings){ "db", 16 * MIB, .limits = limits },
                           &error),
        0);
    rig->table = lun_table_create(rig->pool, NULL, NULL);

    struct lun *lun = lun_find(rig->table, "db");
    assert_null(lun_meter(lun));
    assert_int_equal(lun_join(lun, &rig->user), 0);
    rig->meter = lun_meter(lun);
}

static void WAITS rig_end(struct rig *rig)
{
    latch_wait(&rig->requests);
    assert_int_equal(rig->meter->in_flight, 0);
    assert_int_equal(rig->meter->held, 0);
    lun_leave(&rig->user);
    lun_table_destroy(rig->table);
    assert_int_equal(pool_close(rig->pool), 0);
    sim_drive_destroy(rig->drive);
    free(rig->data);
}

static void release_request(struct lun_request *request, int result)
{
    latch_lower(&CONTAINER_OF(request->user, struct rig, user)->requests);
    free(request);
}

static void submit(struct rig *rig, enum request_operation operation, uint64_t length)
{
    struct lun_request *request = NEW(struct lun_request);
    *request =
        (struct lun_request){ { operation, .length = length, .data = rig->data }, release_request };
    latch_raise(&rig->requests);
    lun_submit(&rig->user, request);
}

static void WAITS sleep_until(struct rig *rig, uint64_t elapsed_ns)
{
    fiber_sleep(rig->meter->started_ns + elapsed_ns - loop_now_ns());
}

VIRTUAL_TEST(volume_without_limits_counts_operations_as_a_limit_would)
{
    struct rig rig;
    rig_start(&rig, (struct qos_limits){ 0 });
    submit(&rig, REQUEST_READ, 64 * KIB);
    submit(&rig, REQUEST_READ, 64 * KIB + SECTOR_BYTES);
    latch_wait(&rig.requests);
    submit(&rig, REQUEST_WRITE, MIB);
    submit(&rig, REQUEST_ZERO, 16 * MIB);
    submit(&rig, REQUEST_FLUSH, 0);
    sleep_until(&rig, SECOND_NS);
    assert_recent(rig.meter, "'iops': 21.0, 'reads_per_second': 2.0, 'writes_per_second': 1.0,"
                             "'others_per_second': 2.0, 'bandwidth': 1180160, 'throttled': 0.0");
    rig_end(&rig);
}

VIRTUAL_TEST(wait_for_a_limit_is_throttled_time_and_latency)
{
    struct rig rig;
    rig_start(&rig, (struct qos_limits){ .max_iops = 10 });
    /* Holes take no time to read, so these end at 0, 100, ... 1000 ms. */
    for (int i = 0; i < 11; i++)
        submit(&rig, REQUEST_READ, BLOCK_BYTES);
    sleep_until(&rig, 2 * SECOND_NS);
    assert_recent(rig.meter, "'iops': 5.5, 'throttled': 0.5, 'queue_depth': 2.75");
    assert_int_equal(rig.meter->total.kinds[IO_READ].latency_us, 11 * 500000);

    for (int i = 0; i < 5; i++)
        submit(&rig, REQUEST_READ, BLOCK_BYTES);
    fiber_sleep(50 * MS);
    lun_cancel(&rig.user);
    sleep_until(&rig, 3 * SECOND_NS);
    assert_recent(rig.meter, "'iops': 4.0, 'throttled': 0.35, 'errors_per_second': 0.0");
    rig_end(&rig);
}

VIRTUAL_TEST(burst_credit_is_spent_and_earned_back_while_idle)
{
    struct rig rig;
    rig_start(&rig, (struct qos_limits){ .max_iops = 10, .burst_iops = 110, .burst_seconds = 1 });
    assert_int_equal(lun_burst_credit(rig.user.lun), 100);
    submit(&rig, REQUEST_READ, MIB);
    assert_int_equal(lun_burst_credit(rig.user.lun), 84);
    fiber_sleep(SECOND_NS);
    assert_int_equal(lun_burst_credit(rig.user.lun), 94);
    fiber_sleep(SECOND_NS);
    assert_int_equal(lun_burst_credit(rig.user.lun), 100);

    for (int i = 0; i < 9; i++)
        submit(&rig, REQUEST_READ, MIB);
    latch_wait(&rig.requests);
    assert_int_equal(lun_burst_credit(rig.user.lun), 0);
    rig_end(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_latency_is_reported_within_a_sixteenth),
        cmocka_unit_test(percentiles_find_the_rare_slow_requests),
        cmocka_unit_test(meter_goes_on_after_a_kill_in_the_middle_of_a_count),
        cmocka_unit_test(recent_rates_forget_the_past_and_totals_do_not),
        cmocka_unit_test(requests_that_are_stuck_show_before_they_end),
        cmocka_unit_test(failures_are_errors_but_cancellations_are_nothing),
        cmocka_unit_test(tally_survives_json_and_every_counter_is_subtracted),
        cmocka_unit_test(completion_sees_the_time_after_the_sleep),
        cmocka_unit_test(drive_counts_a_transfer_once_however_many_parts_it_takes),
        cmocka_unit_test(volume_without_limits_counts_operations_as_a_limit_would),
        cmocka_unit_test(wait_for_a_limit_is_throttled_time_and_latency),
        cmocka_unit_test(burst_credit_is_spent_and_earned_back_while_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
