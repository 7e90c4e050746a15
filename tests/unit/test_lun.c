/* LUNs on a real pool, on simulated drives. */
#include <stdio.h>
#include <string.h>

#include "export/lun.h"
#include "pool/keys.h"
#include "pool/snapshots.h"
#include "tests/support/sim_drive.h"
#include "tests/support/virtual_test.h"

enum { DRIVE_COUNT = 2, REQUEST_COUNT = 10 };

struct rig {
    struct sim_drive *drives[DRIVE_COUNT];
    struct pool *pool;
    struct lun_table *table;
    struct lun *lun;
    struct volume_settings settings;
    struct error error;
};

struct host {
    struct lun_user user;
    struct lun_request requests[REQUEST_COUNT];
    unsigned succeeded, cancelled, resizes;
    bool stopped;
};

static const struct pool_id pool_id = { { 1, 2 } };

static void WAITS rig_start_with_key(struct rig *rig, uint64_t max_iops,
                                     const struct passphrase *passphrase)
{
    *rig = (struct rig){ .settings = { "db", 16 * MIB, .limits.max_iops = max_iops } };
    struct device *devices[DRIVE_COUNT];
    for (int i = 0; i < DRIVE_COUNT; i++) {
        rig->drives[i] = sim_drive_create(i ? "d1" : "d0", DRIVE_MIN_BYTES);
        devices[i] = sim_drive_open(rig->drives[i]);
    }
    struct pool_options options = { .budget = pool_budget(POOL_MIN_MEMORY_BYTES),
                                    .passphrase = passphrase,
                                    .key_cost = 4 };
    assert_int_equal(pool_create(pool_id, "tank", &(struct pool_shape){ RAID_1 }, devices,
                                 DRIVE_COUNT, &options, &rig->pool, &rig->error),
                     0);
    rig->table = lun_table_create(rig->pool, NULL, NULL);
    assert_null(lun_find(rig->table, "db"));
    assert_int_equal(pool_create_volume(rig->pool, &rig->settings, &rig->error), 0);
    rig->lun = lun_find(rig->table, "db");
    assert_string_equal(lun_name(rig->lun), "tank/db");
}

static void WAITS rig_start(struct rig *rig, uint64_t max_iops)
{
    rig_start_with_key(rig, max_iops, NULL);
}

static void WAITS rig_end(struct rig *rig)
{
    lun_table_destroy(rig->table);
    assert_int_equal(pool_close(rig->pool), 0);
    for (int i = 0; i < DRIVE_COUNT; i++)
        sim_drive_destroy(rig->drives[i]);
}

static struct host *host_of(struct lun_user *user)
{
    return CONTAINER_OF(user, struct host, user);
}

static void note_stop(struct lun_user *user)
{
    host_of(user)->stopped = true;
}

static void note_resize(struct lun_user *user)
{
    host_of(user)->resizes++;
}

static void note_result(struct lun_request *request, int result)
{
    struct host *host = host_of(request->user);
    host->succeeded += result == 0;
    host->cancelled += result == -ECANCELED;
    if (host->stopped && host->succeeded == REQUEST_COUNT)
        lun_leave(&host->user);
}

static int join(struct lun *lun, struct host *host, int number)
{
    *host = (struct host){ .user = { .stop = note_stop, .resized = note_resize } };
    snprintf(host->user.description, sizeof host->user.description, "host %d", number);
    return lun_join(lun, &host->user);
}

static void submit_flushes(struct host *host)
{
    for (int i = 0; i < REQUEST_COUNT; i++) {
        host->requests[i] = (struct lun_request){ { REQUEST_FLUSH }, note_result };
        lun_submit(&host->user, &host->requests[i]);
    }
    assert_int_equal(host->succeeded, 0);
}

VIRTUAL_TEST(cancel_ends_one_users_waiting_requests_and_no_others)
{
    struct rig rig;
    struct host leaving, staying;
    rig_start(&rig, 1);
    join(rig.lun, &leaving, 1);
    join(rig.lun, &staying, 2);
    submit_flushes(&leaving);
    submit_flushes(&staying);

    lun_cancel(&leaving.user);
    assert_int_equal(leaving.cancelled, 0);
    fiber_sleep(5 * SECOND_NS + SECOND_NS / 2);
    assert_int_equal(leaving.succeeded, 1);
    assert_int_equal(leaving.cancelled, REQUEST_COUNT - 1);
    assert_int_equal(staying.succeeded, 5);
    lun_leave(&leaving.user);
    rig_end(&rig);
}

VIRTUAL_TEST(stored_limits_that_make_no_sense_hold_nothing_up)
{
    const struct qos_limits wrong[] = {
        { .max_iops = 1, .burst_iops = 1, .burst_seconds = UINT64_MAX },
        { .min_iops = UINT64_MAX, .max_iops = 1 },
        { .max_iops = 2, .burst_iops = 1, .burst_seconds = 60 },
        { .max_iops = UINT64_MAX, .max_bytes_per_second = UINT64_MAX },
    };
    struct rig rig;
    rig_start(&rig, 0);
    for (size_t i = 0; i < ARRAY_COUNT(wrong); i++) {
        struct volume_settings settings = { { 'v', '0' + i }, MIB, .limits = wrong[i] };
        assert_int_equal(pool_create_volume(rig.pool, &settings, &rig.error), 0);
        struct host host;
        join(lun_find(rig.table, settings.name), &host, 1);
        submit_flushes(&host);
        fiber_sleep(SECOND_NS);
        assert_int_equal(host.succeeded, REQUEST_COUNT);
        lun_leave(&host.user);
    }
    rig_end(&rig);
}

VIRTUAL_TEST(close_waits_for_users_but_not_for_their_limits)
{
    struct rig rig;
    struct host host;
    rig_start(&rig, 1);
    join(rig.lun, &host, 1);
    submit_flushes(&host);
    uint64_t start_ns = loop_now_ns();
    rig_end(&rig);
    assert_int_equal(host.succeeded, REQUEST_COUNT);
    assert_true(loop_now_ns() - start_ns < SECOND_NS);
}

VIRTUAL_TEST(users_hear_of_growth_and_get_new_limits)
{
    struct rig rig;
    struct host host;
    rig_start(&rig, 1);
    join(rig.lun, &host, 1);
    submit_flushes(&host);
    rig.settings.limits.max_iops = 100;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    fiber_sleep(SECOND_NS / 2);
    assert_int_equal(host.succeeded, REQUEST_COUNT);
    assert_int_equal(host.resizes, 0);

    rig.settings.size_bytes *= 2;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    assert_int_equal(host.resizes, 1);
    lun_leave(&host.user);
    rig_end(&rig);
}

VIRTUAL_TEST(volume_is_not_pulled_from_under_its_users)
{
    struct rig rig;
    struct host hosts[11];
    rig_start(&rig, 0);
    for (int i = 0; i < 11; i++)
        join(rig.lun, &hosts[i], i);
    struct volume_settings smaller = { "db", MIB }, renamed = { "pg", 16 * MIB };
    assert_int_equal(lun_change(rig.lun, &smaller, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "shrunk while it is in use by host 0, host 1, "));
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), -EBUSY);
    assert_int_equal(lun_destroy(rig.lun, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "host 7 and 3 more."));
    assert_int_equal(lun_record(rig.lun)->settings.size_bytes, 16 * MIB);

    for (int i = 0; i < 11; i++)
        lun_leave(&hosts[i].user);
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), 0);
    assert_string_equal(lun_name(rig.lun), "tank/pg");
    assert_null(lun_find(rig.table, "db"));
    assert_int_equal(lun_destroy(lun_find(rig.table, "pg"), &rig.error), 0);
    assert_null(lun_find(rig.table, "pg"));
    rig_end(&rig);
}

static void WAITS apply_settings(void *argument)
{
    struct rig *rig = argument;
    assert_int_equal(lun_change(rig->lun, &rig->settings, &rig->error), 0);
}

static void WAITS destroy_lun(void *argument)
{
    struct rig *rig = argument;
    assert_int_equal(lun_destroy(rig->lun, &rig->error), 0);
}

VIRTUAL_TEST(nobody_joins_a_volume_that_is_shrinking_or_going)
{
    struct rig rig;
    struct host host;
    struct latch change = { 0 };
    rig_start(&rig, 0);
    rig.settings.size_bytes = MIB;
    latch_spawn(&change, apply_settings, &rig);
    fiber_await_turn_end();
    assert_int_equal(join(rig.lun, &host, 1), -EBUSY);
    latch_wait(&change);
    assert_int_equal(join(rig.lun, &host, 1), 0);
    lun_leave(&host.user);

    latch_spawn(&change, destroy_lun, &rig);
    fiber_await_turn_end();
    assert_null(lun_find(rig.table, "db"));
    rig_end(&rig);
    assert_int_equal(change.count, 0);
}

static struct lun *WAITS take_snapshot(struct rig *rig, unsigned number)
{
    struct snapshot_order order = { lun_record(rig->lun)->number };
    snprintf(order.name, sizeof order.name, "%u", number);
    assert_int_equal(pool_take_snapshots(rig->pool, &order, 1, &rig->error), 0);
    char name[VOLUME_NAME_MAX_BYTES + 1];
    snprintf(name, sizeof name, "db@%u", number);
    return lun_find(rig->table, name);
}

VIRTUAL_TEST(snapshot_in_use_keeps_its_volume_and_its_name)
{
    struct rig rig;
    struct host reader, writer;
    rig_start(&rig, 0);
    struct lun *snapshot = take_snapshot(&rig, 1);
    assert_int_equal(join(snapshot, &reader, 1), 0);
    struct volume_settings renamed = { "pg", 16 * MIB };
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), -EBUSY);
    assert_int_equal(lun_destroy(snapshot, &rig.error), -EBUSY);
    assert_int_equal(lun_destroy(rig.lun, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "while tank/db@1 is in use by host 1."));

    join(rig.lun, &writer, 2);
    assert_int_equal(lun_roll_back(snapshot, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "host 2"));
    lun_leave(&writer.user);
    assert_int_equal(lun_roll_back(snapshot, &rig.error), 0);

    lun_leave(&reader.user);
    HELD_LUN struct lun *held = lun_hold(snapshot);
    assert_int_equal(lun_change(rig.lun, &renamed, &rig.error), 0);
    assert_int_equal(lun_destroy(rig.lun, &rig.error), 0);
    assert_string_equal(lun_name(held), "tank/pg@1");
    assert_null(lun_find(rig.table, "pg@1"));
    rig_end(&rig);
}

VIRTUAL_TEST(snapshot_follows_the_limits_of_its_volume)
{
    struct rig rig;
    struct host reader;
    rig_start(&rig, 0);
    join(take_snapshot(&rig, 1), &reader, 1);
    rig.settings.limits.max_iops = 1;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    submit_flushes(&reader);
    fiber_sleep(5 * SECOND_NS + SECOND_NS / 2);
    assert_in_range(reader.succeeded, 5, 6);
    rig_end(&rig);
}

VIRTUAL_TEST(only_a_few_snapshots_without_users_stay_open)
{
    struct rig rig;
    struct host reader;
    rig_start(&rig, 0);
    join(take_snapshot(&rig, 0), &reader, 1);
    HELD_LUN struct lun *held = lun_hold(take_snapshot(&rig, 1));
    for (unsigned i = 2; i < 200; i++)
        assert_non_null(take_snapshot(&rig, i));

    unsigned open_count = 0;
    for (unsigned number = VOLUME_NUMBERS; number < RECORD_NUMBERS; number++)
        open_count += lun_peek(rig.table, number) != NULL;
    assert_in_range(open_count, 2, 70);
    assert_ptr_equal(lun_find(rig.table, "db@0"), reader.user.lun);
    assert_ptr_equal(lun_find(rig.table, "db@1"), held);
    lun_leave(&reader.user);
    rig_end(&rig);
}

static struct lun_user remote_writer(const char *address)
{
    struct lun_user user = { .initiator.kind = INITIATOR_NETWORK, .writes = true };
    assert_int_equal(address_parse(address, &user.initiator.address, &(struct error){}), 0);
    return user;
}

static void WAITS grant_range(struct rig *rig, enum access access)
{
    struct host_record host = { "rack", 1 };
    assert_int_equal(address_parse("192.0.2.0/24", host.ranges, &rig->error), 0);
    assert_int_equal(pool_set_host(rig->pool, 7, &host, &rig->error), 0);
    grants_set(&rig->settings.grants, 7, access);
    assert_int_equal(lun_change(rig->lun, &rig->settings, &rig->error), 0);
}

/* A connection joins after its handshake, and again after each takeover. */
VIRTUAL_TEST(promise_to_write_does_not_outlast_the_grant)
{
    struct rig rig;
    rig_start(&rig, 0);
    struct lun_user user = remote_writer("192.0.2.1");
    grant_range(&rig, ACCESS_WRITE);
    assert_int_equal(lun_promise_writing(rig.lun, &user.initiator, &rig.error), 0);
    grant_range(&rig, ACCESS_READ);
    assert_int_equal(lun_join(rig.lun, &user), -EACCES);
    user.writes = false;
    assert_int_equal(lun_join(rig.lun, &user), 0);
    lun_leave(&user);
    grant_range(&rig, ACCESS_NONE);
    assert_int_equal(lun_join(rig.lun, &user), -EACCES);
    rig_end(&rig);
}

VIRTUAL_TEST(of_hosts_that_arrive_together_one_writes)
{
    struct rig rig;
    rig_start(&rig, 0);
    grant_range(&rig, ACCESS_WRITE);
    struct lun_user slow = remote_writer("192.0.2.1"), other = remote_writer("192.0.2.2");
    assert_int_equal(lun_promise_writing(rig.lun, &slow.initiator, &rig.error), 0);
    assert_int_equal(lun_promise_writing(rig.lun, &other.initiator, &rig.error), -EBUSY);
    fiber_sleep(10 * SECOND_NS);
    assert_int_equal(lun_promise_writing(rig.lun, &other.initiator, &rig.error), 0);
    assert_int_equal(lun_join(rig.lun, &other), 0);
    assert_int_equal(lun_join(rig.lun, &slow), -EACCES);
    assert_int_equal(lun_claim_for_device(rig.lun, &rig.error), -EBUSY);

    lun_leave(&other);
    assert_int_equal(lun_claim_for_device(rig.lun, &rig.error), 0);
    assert_int_equal(lun_join(rig.lun, &slow), -EACCES);
    lun_end_claim(rig.lun);
    assert_int_equal(lun_join(rig.lun, &slow), 0);
    lun_leave(&slow);
    rig_end(&rig);
}

VIRTUAL_TEST(paused_device_counts_as_a_writer)
{
    struct rig rig;
    rig_start(&rig, 0);
    rig.settings.shared = true;
    grant_range(&rig, ACCESS_WRITE);
    struct lun *snapshot = take_snapshot(&rig, 1);
    struct lun_user other = remote_writer("192.0.2.1");
    assert_int_equal(lun_claim_for_device(rig.lun, &rig.error), 0);
    assert_int_equal(lun_roll_back(snapshot, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "lunctl detach tank/db"));

    assert_int_equal(lun_join(rig.lun, &other), 0);
    rig.settings.shared = false;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "its attached device"));
    lun_leave(&other);
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    lun_end_claim(rig.lun);
    assert_int_equal(lun_roll_back(snapshot, &rig.error), 0);
    rig_end(&rig);
}

VIRTUAL_TEST(volume_with_a_paused_device_grows_but_does_not_shrink)
{
    struct rig rig;
    rig_start(&rig, 0);
    assert_int_equal(lun_claim_for_device(rig.lun, &rig.error), 0);
    rig.settings.size_bytes += MIB;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);

    rig.settings.size_bytes -= MIB;
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), -EBUSY);
    assert_non_null(strstr(rig.error.text, "cannot be shrunk while it has a paused device"));
    assert_int_equal(lun_record(rig.lun)->settings.size_bytes, rig.settings.size_bytes + MIB);

    lun_end_claim(rig.lun);
    assert_int_equal(lun_change(rig.lun, &rig.settings, &rig.error), 0);
    rig_end(&rig);
}

static void WAITS reopen_locked(struct rig *rig)
{
    lun_table_destroy(rig->table);
    assert_int_equal(pool_close(rig->pool), 0);
    struct device *devices[] = { sim_drive_open(rig->drives[0]), sim_drive_open(rig->drives[1]) };
    struct pool_options options = { .budget = pool_budget(POOL_MIN_MEMORY_BYTES) };
    assert_int_equal(pool_open(pool_id, devices, DRIVE_COUNT, &options, &rig->pool, &rig->error),
                     0);
    rig->table = lun_table_create(rig->pool, NULL, NULL);
    rig->lun = lun_find(rig->table, "db");
}

static void submit_writes(struct host *host)
{
    static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
    for (int i = 0; i < REQUEST_COUNT; i++) {
        host->requests[i] = (struct lun_request){ { REQUEST_WRITE, .offset = i * sizeof block,
                                                    .length = sizeof block, .data = block },
                                                  note_result };
        lun_submit(&host->user, &host->requests[i]);
    }
}

VIRTUAL_TEST(requests_wait_while_the_pool_is_locked)
{
    struct rig rig;
    struct host leaving, staying;
    struct passphrase passphrase = {};
    rig_start_with_key(&rig, 0, &passphrase);
    reopen_locked(&rig);
    join(rig.lun, &leaving, 1);
    join(rig.lun, &staying, 2);
    submit_writes(&leaving);
    submit_writes(&staying);
    fiber_sleep(600 * SECOND_NS);
    lun_cancel(&leaving.user);
    fiber_sleep(SECOND_NS);
    assert_int_equal(leaving.cancelled, REQUEST_COUNT);
    assert_int_equal(staying.succeeded, 0);

    assert_int_equal(pool_unlock(rig.pool, &passphrase, &rig.error), 0);
    lun_table_wake(rig.table);
    fiber_sleep(SECOND_NS);
    assert_int_equal(staying.succeeded, REQUEST_COUNT);
    lun_leave(&leaving.user);
    lun_leave(&staying.user);
    rig_end(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cancel_ends_one_users_waiting_requests_and_no_others),
        cmocka_unit_test(close_waits_for_users_but_not_for_their_limits),
        cmocka_unit_test(users_hear_of_growth_and_get_new_limits),
        cmocka_unit_test(stored_limits_that_make_no_sense_hold_nothing_up),
        cmocka_unit_test(volume_is_not_pulled_from_under_its_users),
        cmocka_unit_test(nobody_joins_a_volume_that_is_shrinking_or_going),
        cmocka_unit_test(snapshot_in_use_keeps_its_volume_and_its_name),
        cmocka_unit_test(snapshot_follows_the_limits_of_its_volume),
        cmocka_unit_test(only_a_few_snapshots_without_users_stay_open),
        cmocka_unit_test(promise_to_write_does_not_outlast_the_grant),
        cmocka_unit_test(of_hosts_that_arrive_together_one_writes),
        cmocka_unit_test(paused_device_counts_as_a_writer),
        cmocka_unit_test(volume_with_a_paused_device_grows_but_does_not_shrink),
        cmocka_unit_test(requests_wait_while_the_pool_is_locked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
